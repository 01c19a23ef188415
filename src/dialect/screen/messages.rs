//! Messages, where a block opens with its whole name.

use super::{Calls, Remains};
use crate::wire::json::{Splice, Value};

pub(super) fn note(calls: &mut Calls, kind: &[u8], event: Value<'_>) {
    let block = event.get("content_block");
    if is_call(block) {
        calls.judge(0, event.get("index").as_u64(), block.get("name"));
    }
    // A call that a provider's own code made comes whole, in the opening event.
    for (index, block) in (0..).zip(event.get("message").get("content").items()) {
        if is_call(block) {
            calls.judge(0, Some(index), block.get("name"));
        }
    }
    if kind == b"message_stop" || event.get("delta").get("stop_reason").is_filled() {
        calls.finish(0);
    }
}

pub(super) fn edit<'a>(calls: &Calls, event: Value<'a>, splice: &mut Splice<'a>) -> Remains {
    let permits = |block: Value<'_>| {
        !is_call(block) || calls.mask.permits(&block.get("name").as_str().unwrap_or_default())
    };
    let index = event.get("index");
    let is_of_forbidden =
        index.is_set() && calls.forbidden().any(|call| call.index == index.as_u64());
    if is_of_forbidden || !permits(event.get("content_block")) {
        return Remains::Nothing;
    }
    calls.renumber(splice, index);
    splice.retain(event.get("message").get("content"), |_, block| permits(block));
    Remains::Answer
}

pub(super) fn whole<'a>(calls: &mut Calls, message: Value<'a>, splice: &mut Splice<'a>) {
    splice.retain(message.get("content"), |_, block| {
        !is_call(block) || calls.judge(0, None, block.get("name"))
    });
    calls.finish(0);
}

fn is_call(block: Value<'_>) -> bool {
    block.get("type").is("tool_use")
}
