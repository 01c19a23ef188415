//! Reads a Messages reply, whole or event by event, into an answer.

use crate::dialect::translate::answer::{Answer, Kind, Stop};
use crate::wire::json::Value;

pub(in crate::dialect::translate) fn read_event(
    kind: &[u8],
    event: Value<'_>,
    answer: &mut Answer,
) {
    let (index, delta) = (event.get("index").as_u64(), event.get("delta"));
    match kind {
        b"message_start" => read_reply(event.get("message"), answer),
        b"content_block_start" => read_block(index, event.get("content_block"), answer),
        b"content_block_delta" => match delta.get("type").contents() {
            b"text_delta" => answer.say(Kind::Text, delta.get("text")),
            b"thinking_delta" => answer.say(Kind::Reasoning, delta.get("thinking")),
            b"citations_delta" => answer.dropped.add("citations"),
            b"input_json_delta" => {
                answer
                    .find_call(index)
                    .inspect(|place| answer.argue(*place, delta.get("partial_json")));
            }
            _ => {}
        },
        b"content_block_stop" => {
            if let Some(place) = answer.find_call(index) {
                answer.blocks[place].call.has_ended = true;
            }
        }
        b"message_delta" => read_ending(delta, event.get("usage"), answer),
        _ => {}
    }
}

pub(in crate::dialect::translate) fn read_reply(message: Value<'_>, answer: &mut Answer) {
    message.get("content").items().for_each(|block| read_block(None, block, answer));
    read_ending(message, message.get("usage"), answer);
    // An unstreamed call that was cut off is still an object, with only the members that were whole.
    let ends_in_call =
        message.get("content").items().last().is_some_and(|block| block.get("type").is("tool_use"));
    if let Some(last) = answer.blocks.last_mut().filter(|_| ends_in_call) {
        last.call.is_cut = answer.stop != Stop::Done;
    }
}

fn read_block(index: Option<u64>, block: Value<'_>, answer: &mut Answer) {
    match block.get("type").escaped() {
        "text" => answer.say(Kind::Text, block.get("text")),
        "thinking" => answer.say(Kind::Reasoning, block.get("thinking")),
        "tool_use" => {
            let place = answer.begin_call(index, block.get("id"), block.get("name"));
            // In a stream the block opens with an empty object, which its deltas replace.
            if block.get("input").is_filled() || index.is_none() {
                answer.argue(place, block.get("input"));
            }
        }
        other => answer.dropped.add(other),
    }
    if block.get("citations").is_filled() {
        answer.dropped.add("citations");
    }
}

fn read_ending(holder: Value<'_>, usage: Value<'_>, answer: &mut Answer) {
    let thinking_tokens = usage.get("output_tokens_details").get("thinking_tokens");
    answer.reasoning_tokens = thinking_tokens.as_u64().unwrap_or(answer.reasoning_tokens);
    match holder.get("stop_reason").contents() {
        b"max_tokens" | b"model_context_window_exceeded" | b"pause_turn" => {
            answer.stop = Stop::Length
        }
        b"refusal" => answer.stop = Stop::Filtered,
        _ => {}
    }
}
