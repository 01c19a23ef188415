//! Google Gemini.

use serde_json::{Value, json};

use super::{Step, Writer};
use crate::simulator::answer::{Finish, Part};

pub(super) fn document(writer: &Writer) -> Value {
    let whole = |part: &Part| match part.callee {
        Some(_) => function_call(part),
        None => Some(json!({"text": part.content()})),
    };
    last_chunk(writer, writer.answer.parts.iter().filter_map(whole).collect())
}

pub(super) fn events(writer: &Writer, step: Step) -> Vec<Value> {
    let parts = &writer.answer.parts;
    let event = match step {
        Step::Token { part, token } if parts[part].callee.is_none() => {
            Some(chunk(writer, vec![json!({"text": parts[part].tokens[token]})], token as u64 + 1))
        }
        Step::End { part } => {
            let produced = parts[..=part].iter().map(|part| part.tokens.len() as u64).sum();
            function_call(&parts[part]).map(|call| chunk(writer, vec![call], produced))
        }
        Step::Close => Some(last_chunk(writer, vec![json!({"text": ""})])),
        Step::Open | Step::Start { .. } | Step::Token { .. } => None,
    };
    event.into_iter().collect()
}

/// A call is sent whole or not at all.
fn function_call(part: &Part) -> Option<Value> {
    let callee = part.callee.as_ref().filter(|_| !part.cut)?;
    Some(json!({"functionCall": {"name": callee.name, "args": part.arguments()}}))
}

fn last_chunk(writer: &Writer, parts: Vec<Value>) -> Value {
    let mut chunk = chunk(writer, parts, writer.answer.tokens());
    chunk["candidates"][0]["finishReason"] = json!(match writer.answer.finish {
        Finish::Stop | Finish::ToolCalls => "STOP",
        Finish::Length => "MAX_TOKENS",
    });
    chunk
}

/// Every chunk carries the usage so far.
fn chunk(writer: &Writer, parts: Vec<Value>, output: u64) -> Value {
    let input = writer.call.input_tokens;
    json!({
        "candidates": [{"content": {"parts": parts, "role": "model"}, "index": 0}],
        "usageMetadata": {
            "promptTokenCount": input,
            "candidatesTokenCount": output,
            "totalTokenCount": input + output,
        },
        "modelVersion": writer.call.model,
        "responseId": writer.id(""),
    })
}
