//! Filters the tool calls of a Messages reply, where a block opens with its whole name.

use super::Messages;
use super::response::EventType;
use crate::dialect::reader::Event;
use crate::dialect::tool_calls::{EditOutcome, Positions, SeenCalls, ToolCallFormat};
use crate::wire::json::{Splice, Value};

impl ToolCallFormat for Messages {
    fn find_calls(&self, calls: &mut SeenCalls, event: Event<'_>, _: &mut Positions) {
        let (kind, event) = (EventType::of(event), event.data);
        let block = event.get("content_block");
        if is_call(block) {
            calls.add_named(0, event.get("index").as_u64(), block.get("name"));
        }
        // A call that a provider's own code made comes whole, in the opening event.
        for (index, block) in (0..).zip(event.get("message").get("content").items()) {
            if is_call(block) {
                calls.add_named(0, Some(index), block.get("name"));
            }
        }
        if kind == EventType::MessageStop || event.get("delta").get("stop_reason").is_filled() {
            calls.finish(0);
        }
    }

    fn filter_event<'a>(
        &self,
        splice: &mut Splice<'a>,
        calls: &mut SeenCalls,
        event: Value<'a>,
        _: &[usize],
    ) -> EditOutcome {
        let permits = |block: Value<'_>| {
            !is_call(block) || calls.mask.permits(&block.get("name").as_str().unwrap_or_default())
        };
        let index = event.get("index");
        let is_of_forbidden =
            index.is_set() && calls.forbidden().any(|call| call.index == index.as_u64());
        if is_of_forbidden || !permits(event.get("content_block")) {
            return EditOutcome::Removed;
        }
        calls.renumber(splice, index);
        splice.retain(event.get("message").get("content"), |_, block| permits(block));
        EditOutcome::Kept
    }

    fn filter_reply<'a>(&self, splice: &mut Splice<'a>, calls: &mut SeenCalls, message: Value<'a>) {
        splice.retain(message.get("content"), |_, block| {
            !is_call(block) || calls.add_named(0, None, block.get("name"))
        });
        calls.finish(0);
    }
}

fn is_call(block: Value<'_>) -> bool {
    block.get("type").is("tool_use")
}
