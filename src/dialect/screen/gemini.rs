//! Gemini, whose calls come whole and unnumbered.

use super::{Calls, Mentions, Remains};
use crate::wire::json::{Splice, Value};

pub(super) fn note(calls: &mut Calls, chunk: Value<'_>, mentions: &mut Mentions) {
    for candidate in chunk.get("candidates").items() {
        let choice = candidate.get("index").as_u64().unwrap_or(0);
        for call in
            parts(candidate).items().map(|part| part.get("functionCall")).filter(|it| it.is_set())
        {
            // Vertex can stream a call's arguments, in further parts that have no name.
            let latest = calls.seen.iter().rposition(|call| call.choice == choice);
            mentions.push(latest.filter(|_| !call.get("name").is_filled()).unwrap_or_else(|| {
                calls.judge(choice, None, call.get("name"));
                calls.seen.len() - 1
            }));
        }
        if candidate.get("finishReason").is_filled() {
            calls.finish(choice);
        }
    }
}

pub(super) fn edit<'a>(
    calls: &mut Calls,
    chunk: Value<'a>,
    mentions: &[usize],
    splice: &mut Splice<'a>,
) -> Remains {
    let mut places = mentions.iter();
    for parts in chunk.get("candidates").items().map(parts) {
        let left = splice.retain(parts, |splice, part| {
            if !part.get("functionCall").is_set() {
                return true;
            }
            let signature = part.get("thoughtSignature");
            let is_allowed = places.next().is_some_and(|place| !calls.is_forbidden(*place));
            if !is_allowed && signature.is_string() {
                calls.spare_signature = Some(String::from_utf8_lossy(signature.raw()).into());
            } else if is_allowed
                && let Some(spare) = calls.spare_signature.take()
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
    let is_emptied =
        !mentions.is_empty() && mentions.iter().all(|place| calls.is_forbidden(*place));
    if is_emptied { Remains::Husk } else { Remains::Answer }
}

pub(super) fn whole<'a>(calls: &mut Calls, reply: Value<'a>, splice: &mut Splice<'a>) {
    for chunk in reply.items().chain(Some(reply).filter(|it| it.is_object())) {
        let mut mentions = Mentions::new();
        note(calls, chunk, &mut mentions);
        edit(calls, chunk, &mentions, splice);
    }
    calls.finish(0);
}

fn parts(candidate: Value<'_>) -> Value<'_> {
    candidate.get("content").get("parts")
}
