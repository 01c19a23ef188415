//! Reads a Chat reply, whole or event by event, into an answer.

use crate::dialect::translate::answer::{Answer, Kind, Stop};
use crate::wire::json::Value;

/// Reads a chunk or a whole reply. `key` is where a choice holds what was said.
pub(in crate::dialect::translate) fn read_answer(reply: Value<'_>, key: &str, answer: &mut Answer) {
    let details = reply.get("usage").get("completion_tokens_details");
    answer.reasoning_tokens =
        details.get("reasoning_tokens").as_u64().unwrap_or(answer.reasoning_tokens);
    for choice in reply.get("choices").items() {
        if choice.get("index").as_u64() > Some(0) {
            answer.dropped.add("choices");
            continue;
        }
        let message = choice.get(key);
        let reasoning = message.get("reasoning_content");
        answer.say(
            Kind::Reasoning,
            if reasoning.is_filled() { reasoning } else { message.get("reasoning") },
        );
        read_content(message.get("content"), answer);
        answer.say(Kind::Refusal, message.get("refusal"));
        for call in message.get("tool_calls").items() {
            read_call(call, key == "message", answer);
        }
        if message
            .get("tool_calls")
            .items()
            .chain([message])
            .any(|it| it.get("extra_content").is_filled())
        {
            answer.dropped.add("thought_signature");
        }
        for extra in ["annotations", "audio", "images"]
            .into_iter()
            .filter(|key| message.get(key).is_filled())
        {
            answer.dropped.add(extra);
        }
        match choice.get("finish_reason").contents() {
            b"length" | b"model_length" => answer.stop = Stop::Length,
            b"content_filter" => answer.stop = Stop::Filtered,
            _ => {}
        }
    }
}

/// Mistral sends a list of parts.
fn read_content(content: Value<'_>, answer: &mut Answer) {
    answer.say(Kind::Text, content);
    for part in content.items() {
        part.get("thinking")
            .items()
            .for_each(|thought| answer.say(Kind::Reasoning, thought.get("text")));
        answer.say(Kind::Text, part.get("text"));
    }
}

fn read_call(fragment: Value<'_>, is_whole: bool, answer: &mut Answer) {
    let (index, id, function) =
        (fragment.get("index").as_u64(), fragment.get("id"), fragment.get("function"));
    let name = function.get("name");
    // Some servers give every call the same index, or none. A new id or a second name then starts the next.
    let continued = answer.find_call(index).filter(|place| {
        let block = &answer.blocks[*place];
        let is_new = match id.is_filled() && !block.call.id.is_empty() {
            true => id.escaped() != block.call.id,
            false => index.is_none() && !block.text.is_empty(),
        };
        !(is_whole || (is_new && name.is_filled()))
    });
    let place = continued.unwrap_or_else(|| answer.begin_call(index, id, name));

    // The name may come in pieces before the arguments, or again with each of them.
    let block = &mut answer.blocks[place];
    if (block.text.is_empty() || block.call.name.is_empty()) && block.call.name != name.escaped() {
        block.call.name.push_str(name.escaped());
        answer.size += name.contents().len();
    }
    if block.call.id.is_empty() {
        block.call.id = id.escaped().into();
    }
    answer.argue(place, function.get("arguments"));
}
