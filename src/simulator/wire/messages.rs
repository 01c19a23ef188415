//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Step, Writer};
use crate::simulator::answer::{Finish, Part};

pub(super) fn document(writer: &Writer) -> Value {
    let block = |(index, part): (_, &Part)| {
        let mut block = empty_block(writer, index);
        match part.callee {
            Some(_) => block["input"] = part.arguments(),
            None => block["text"] = part.content().into(),
        }
        block
    };
    let mut message = empty_message(writer, writer.answer.tokens());
    message["content"] = writer.answer.parts.iter().enumerate().map(block).collect();
    message["stop_reason"] = stop_reason(writer).into();
    message
}

pub(super) fn events(writer: &Writer, step: Step) -> Vec<Value> {
    let parts = &writer.answer.parts;
    match step {
        Step::Open => {
            let message = empty_message(writer, writer.answer.tokens().min(1));
            vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})]
        }
        Step::Start { part } => {
            let block = empty_block(writer, part);
            vec![json!({"type": "content_block_start", "index": part, "content_block": block})]
        }
        Step::Token { part, token } => {
            let delta = match (&parts[part].callee, &parts[part].tokens[token]) {
                (None, text) => json!({"type": "text_delta", "text": text}),
                (Some(_), text) => json!({"type": "input_json_delta", "partial_json": text}),
            };
            vec![json!({"type": "content_block_delta", "index": part, "delta": delta})]
        }
        // Anthropic leaves a tool call open when the cap falls inside it.
        Step::End { part } if parts[part].cut && parts[part].callee.is_some() => Vec::new(),
        Step::End { part } => vec![json!({"type": "content_block_stop", "index": part})],
        Step::Close => vec![
            json!({
                "type": "message_delta",
                "delta": {"stop_reason": stop_reason(writer), "stop_sequence": null},
                "usage": usage(writer, writer.answer.tokens()),
            }),
            json!({"type": "message_stop"}),
        ],
    }
}

fn empty_message(writer: &Writer, output_tokens: u64) -> Value {
    json!({
        "id": writer.id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": writer.call.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": usage(writer, output_tokens),
    })
}

fn empty_block(writer: &Writer, part: usize) -> Value {
    match &writer.answer.parts[part].callee {
        None => json!({"type": "text", "text": ""}),
        Some(callee) => {
            let id = writer.part_id("toolu_", part);
            json!({"type": "tool_use", "id": id, "name": callee.name, "input": {}})
        }
    }
}

fn stop_reason(writer: &Writer) -> &'static str {
    match writer.answer.finish {
        Finish::Stop => "end_turn",
        Finish::ToolCalls => "tool_use",
        Finish::Length => "max_tokens",
    }
}

fn usage(writer: &Writer, output_tokens: u64) -> Value {
    json!({
        "input_tokens": writer.call.input_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "output_tokens": output_tokens,
    })
}
