//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{Step, Writer};
use crate::simulator::answer::{Finish, Part};

pub(super) fn document(writer: &Writer) -> Value {
    let parts = &writer.answer.parts;
    let calls = parts.iter().enumerate().filter_map(|(index, part)| {
        Some(tool_call(writer, index, &part.callee.as_ref()?.name, &part.content()))
    });
    let calls: Vec<_> = calls.collect();
    let mut message = json!({"role": "assistant", "content": null, "refusal": null});
    if calls.is_empty() {
        message["content"] = parts.iter().map(Part::content).collect::<String>().into();
    } else {
        message["tool_calls"] = calls.into();
    }
    let choice = json!({
        "index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(writer),
    });
    let mut document = completion(writer, "chat.completion", vec![choice]);
    document["usage"] = usage(writer);
    document
}

pub(super) fn events(writer: &Writer, step: Step) -> Vec<Value> {
    let parts = &writer.answer.parts;
    let delta = match step {
        Step::Open => {
            let content = parts.iter().all(|part| part.callee.is_none()).then_some("");
            json!({"role": "assistant", "content": content, "refusal": null})
        }
        Step::Start { part } => {
            let Some(callee) = &parts[part].callee else { return Vec::new() };
            let mut call = tool_call(writer, part, &callee.name, "");
            call["index"] = part.into();
            json!({"tool_calls": [call]})
        }
        Step::Token { part, token } => match (&parts[part].callee, &parts[part].tokens[token]) {
            (None, text) => json!({"content": text}),
            (Some(_), text) => {
                json!({"tool_calls": [{"index": part, "function": {"arguments": text}}]})
            }
        },
        Step::End { .. } => return Vec::new(),
        Step::Close => json!({}),
    };

    let finish = (step == Step::Close).then(|| finish_reason(writer));
    let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
    let chunk = |choices, usage| {
        let mut chunk = completion(writer, "chat.completion.chunk", choices);
        if writer.call.include_usage {
            chunk["usage"] = usage;
        }
        chunk
    };
    let mut chunks = vec![chunk(vec![choice], Value::Null)];
    if step == Step::Close && writer.call.include_usage {
        chunks.push(chunk(Vec::new(), usage(writer)));
    }
    chunks
}

fn completion(writer: &Writer, object: &str, choices: Vec<Value>) -> Value {
    json!({
        "id": writer.id("chatcmpl-"),
        "object": object,
        "created": writer.metadata.created,
        "model": writer.call.model,
        "choices": choices,
    })
}

fn tool_call(writer: &Writer, part: usize, name: &str, arguments: &str) -> Value {
    json!({
        "id": writer.part_id("call_", part),
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    })
}

fn finish_reason(writer: &Writer) -> &'static str {
    match writer.answer.finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_calls",
        Finish::Length => "length",
    }
}

fn usage(writer: &Writer) -> Value {
    let (input, output) = (writer.call.input_tokens, writer.answer.tokens());
    json!({
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": input + output,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    })
}
