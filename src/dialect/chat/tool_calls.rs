//! Filters the tool calls of a Chat reply. A name can arrive in pieces, and calls can interleave.

use super::Chat;
use crate::dialect::reader::Event;
use crate::dialect::tool_calls::{
    EditOutcome, MAX_NAME_AND_ID, Positions, SeenCalls, ToolCall, ToolCallFormat,
};
use crate::wire::json::{Splice, Value};

impl ToolCallFormat for Chat {
    fn find_calls(&self, calls: &mut SeenCalls, event: Event<'_>, mentions: &mut Positions) {
        for choice in event.data.get("choices").items() {
            let number = choice.get("index").as_u64().unwrap_or(0);
            mentions.extend(
                fragments(delta_or_message(choice))
                    .map(|fragment| track_call(calls, number, fragment)),
            );
            if choice.get("finish_reason").is_filled() {
                calls.finish(number);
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
        let mut positions = mentions.iter().copied();
        for choice in chunk.get("choices").items() {
            retain_calls(splice, delta_or_message(choice), |splice, fragment| {
                let Some(at) = positions.next().filter(|at| !calls.is_forbidden(*at)) else {
                    return false;
                };
                let (call, earlier) = (&calls.seen[at], calls.seen[..at].iter());
                let gone = earlier.filter(|it| {
                    it.is_allowed == Some(false)
                        && it.choice == call.choice
                        && it.index < call.index
                });
                if let Some(index) = call.index {
                    splice.replace(
                        fragment.get("index"),
                        index.saturating_sub(gone.count() as u64).to_string(),
                    );
                }
                true
            });
        }
        calls.outcome(mentions)
    }

    fn filter_reply<'a>(&self, splice: &mut Splice<'a>, calls: &mut SeenCalls, reply: Value<'a>) {
        for (number, choice) in (0..).zip(reply.get("choices").items()) {
            retain_calls(splice, choice.get("message"), |_, call| {
                calls.add_named(number, None, function(call).get("name"))
            });
            calls.finish(number);
        }
    }
}

/// Adds a fragment to the call that it continues, or starts one. Returns that call's position.
fn track_call(calls: &mut SeenCalls, choice: u64, fragment: Value<'_>) -> usize {
    let (index, id) = (fragment.get("index").as_u64(), fragment.get("id").contents());
    let name = function(fragment).get("name").as_str().unwrap_or_default();
    let arguments = function(fragment).get("arguments").or(function(fragment).get("input"));
    // Some servers give every call the same index, or none, and tell them apart by id alone.
    let latest = calls.seen.iter().rposition(|call| call.choice == choice && call.index == index);
    let continued = latest.filter(|at| {
        let own = &calls.seen[*at];
        let has_other_id = !id.is_empty() && !own.id.is_empty() && own.id != id;
        if name.is_empty() {
            return !has_other_id || index.is_some();
        }
        // Others send no id either. Then a new name with new arguments is another call.
        let starts_afresh = own.is_allowed.is_some() && arguments.contents().starts_with(b"{");
        !has_other_id && (name == own.name || !starts_afresh)
    });
    let at = continued.unwrap_or_else(|| {
        calls.add(ToolCall { choice, index, id: id.into(), ..ToolCall::default() })
    });

    let call = &mut calls.seen[at];
    // Some servers repeat the name in every fragment.
    if !name.is_empty() && name != call.name {
        let is_too_late = call.is_allowed == Some(true);
        if call.name.len() + name.len() <= MAX_NAME_AND_ID {
            call.name.push_str(&name);
        } else {
            call.is_allowed = Some(false);
        }
        // The client has been given a name, which it will extend or replace with this one.
        if is_too_late && !(calls.mask.permits(&call.name) && calls.mask.permits(&name)) {
            (call.is_allowed, calls.is_rejected) = (Some(false), true);
        }
    }
    if arguments.is_filled() && !call.name.is_empty() {
        call.is_allowed.get_or_insert_with(|| calls.mask.permits(&call.name));
    }
    at
}

/// Filters the calls of a message or a delta, in the order of [`fragments`].
fn retain_calls<'a>(
    splice: &mut Splice<'a>,
    message: Value<'a>,
    mut keep: impl FnMut(&mut Splice<'a>, Value<'a>) -> bool,
) {
    let (list, legacy) = (message.get("tool_calls"), message.get("function_call"));
    if splice.retain(list, &mut keep) == 0 && list.is_filled() {
        splice.remove(message, "tool_calls");
    }
    if legacy.is_filled() && !keep(splice, legacy) {
        splice.remove(message, "function_call");
    }
}

fn fragments(delta: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let legacy = Some(delta.get("function_call")).filter(|call| call.is_filled());
    delta.get("tool_calls").items().chain(legacy)
}

fn delta_or_message(choice: Value<'_>) -> Value<'_> {
    choice.get("delta").or(choice.get("message"))
}

fn function(call: Value<'_>) -> Value<'_> {
    call.get("function").or(call.get("custom")).or(call)
}
