//! Filters the tool calls of a Gemini reply, whose calls come whole and unnumbered.

use super::Gemini;
use crate::dialect::reader::Event;
use crate::dialect::tool_calls::{EditOutcome, Positions, SeenCalls, ToolCallFormat};
use crate::wire::json::{Splice, Value};

impl ToolCallFormat for Gemini {
    fn find_calls(&self, calls: &mut SeenCalls, event: Event<'_>, mentions: &mut Positions) {
        for candidate in event.data.get("candidates").items() {
            let choice = candidate.get("index").as_u64().unwrap_or(0);
            let found = parts(candidate).items().map(|part| part.get("functionCall"));
            for call in found.filter(|it| it.is_set()) {
                // Vertex can stream a call's arguments, in further parts that have no name.
                let latest = calls.seen.iter().rposition(|call| call.choice == choice);
                let continued = latest.filter(|_| !call.get("name").is_filled());
                mentions.push(continued.unwrap_or_else(|| {
                    calls.add_named(choice, None, call.get("name"));
                    calls.seen.len() - 1
                }));
            }
            if candidate.get("finishReason").is_filled() {
                calls.finish(choice);
            }
        }
    }

    fn filter_event<'a>(
        &self,
        splice: &mut Splice<'a>,
        calls: &mut SeenCalls,
        chunk: Value<'a>,
        mentions: &[usize],
    ) -> EditOutcome {
        let mut positions = mentions.iter();
        for parts in chunk.get("candidates").items().map(parts) {
            let left = splice.retain(parts, |splice, part| {
                if !part.get("functionCall").is_set() {
                    return true;
                }
                // Gemini signs only the first of parallel calls, and wants that signature back.
                let signature = part.get("thoughtSignature");
                let is_allowed = positions.next().is_some_and(|at| !calls.is_forbidden(*at));
                if !is_allowed && signature.is_string() {
                    calls.carried_over = Some(String::from_utf8_lossy(signature.raw()).into());
                } else if is_allowed
                    && let Some(spare) = calls.carried_over.take()
                    && !signature.is_set()
                {
                    splice.set(part, "thoughtSignature", spare);
                }
                is_allowed
            });
            // A turn with no parts is refused when it comes back as history.
            if left == 0 && parts.is_filled() {
                splice.push(parts, r#"{"text":""}"#);
            }
        }
        calls.outcome(mentions)
    }

    fn filter_reply<'a>(&self, splice: &mut Splice<'a>, calls: &mut SeenCalls, reply: Value<'a>) {
        for chunk in reply.items().chain(Some(reply).filter(|it| it.is_object())) {
            let mut mentions = Positions::new();
            self.find_calls(calls, Event { name: b"", data: chunk }, &mut mentions);
            self.filter_event(splice, calls, chunk, &mentions);
        }
        calls.finish(0);
    }
}

fn parts(candidate: Value<'_>) -> Value<'_> {
    candidate.get("content").get("parts")
}
