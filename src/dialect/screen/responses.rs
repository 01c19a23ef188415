//! Responses, which names a call when it begins, when it is done, and again in the last event.

use super::{Call, Calls, Mentions, Remains};
use crate::dialect::responses::with_names;
use crate::policy::Mask;
use crate::wire::json::{Splice, Value};

pub(super) fn note(calls: &mut Calls, kind: &[u8], event: Value<'_>, mentions: &mut Mentions) {
    let (item, index) = (event.get("item"), event.get("output_index").as_u64());
    let id = event.get("item_id").or(identity(item)).contents();
    let mut place = find(calls, index, id);
    if is_call(item) {
        let is_whole = kind == b"response.output_item.done" || !lacks_name(item);
        place = Some(absorb(calls, place, index, item, is_whole));
    }
    mentions.extend(place);

    if matches!(
        kind,
        b"response.completed" | b"response.incomplete" | b"response.done" | b"response.failed"
    ) {
        for (index, item) in
            (0..).zip(event.get("response").get("output").items()).filter(|(_, it)| is_call(*it))
        {
            let place = find(calls, None, identity(item).contents())
                .or_else(|| find(calls, Some(index), b""));
            absorb(calls, place, Some(index), item, true);
        }
        calls.finish(0);
    }
}

pub(super) fn edit<'a>(
    calls: &Calls,
    event: Value<'a>,
    mentions: &[usize],
    dropped: u64,
    splice: &mut Splice<'a>,
) -> Remains {
    if mentions.iter().any(|place| calls.is_forbidden(*place)) {
        return Remains::Nothing;
    }
    calls.renumber(splice, event.get("output_index"));
    let sequence = event.get("sequence_number");
    if let Some(number) = sequence.as_u64().filter(|_| dropped > 0) {
        splice.replace(sequence, number.saturating_sub(dropped).to_string());
    }
    let output = event.get("response").get("output");
    splice.retain(output, |_, item| !is_call(item) || permits(&calls.mask, item));
    Remains::Answer
}

pub(super) fn whole<'a>(calls: &mut Calls, response: Value<'a>, splice: &mut Splice<'a>) {
    splice.retain(response.get("output"), |_, item| {
        !is_call(item) || {
            let place = absorb(calls, None, None, item, true);
            !calls.is_forbidden(place)
        }
    });
    calls.finish(0);
}

/// llama.cpp sends no `output_index`.
fn find(calls: &Calls, index: Option<u64>, id: &[u8]) -> Option<usize> {
    calls.seen.iter().rposition(|call| match (call.index, index) {
        (Some(own), Some(index)) => own == index,
        _ => !id.is_empty() && call.id == id,
    })
}

fn absorb(
    calls: &mut Calls,
    place: Option<usize>,
    index: Option<u64>,
    item: Value<'_>,
    is_whole: bool,
) -> usize {
    let place = place.unwrap_or_else(|| {
        calls.add(Call { index, id: identity(item).contents().into(), ..Call::default() })
    });
    let (is_allowed, call) = (permits(&calls.mask, item), &mut calls.seen[place]);
    if is_whole && call.is_allowed != Some(false) {
        // A call that changes its name has been announced under the old one already.
        calls.is_void |= call.is_allowed == Some(true) && !is_allowed;
        call.name = item
            .get("name")
            .or(item.get("type"))
            .as_str()
            .unwrap_or_default()
            .chars()
            .take(128)
            .collect();
        call.is_allowed = Some(is_allowed);
    }
    place
}

/// Whether an item asks the client to act. What the provider ran is done, and hiding it undoes nothing.
fn is_call(item: Value<'_>) -> bool {
    match item.get("type").contents() {
        b"web_search_call"
        | b"file_search_call"
        | b"code_interpreter_call"
        | b"image_generation_call"
        | b"mcp_call" => false,
        kind => {
            (kind.ends_with(b"_call") && !item.get("execution").is("server"))
                || kind == b"mcp_approval_request"
        }
    }
}

fn lacks_name(item: Value<'_>) -> bool {
    matches!(item.get("type").contents(), b"function_call" | b"custom_tool_call")
        && !item.get("name").is_filled()
}

fn identity(item: Value<'_>) -> Value<'_> {
    item.get("id").or(item.get("call_id"))
}

fn permits(mask: &Mask, item: Value<'_>) -> bool {
    with_names(item, item.get("namespace").as_str().as_deref(), &mut |names| mask.permits_as(names))
}
