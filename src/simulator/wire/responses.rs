//! OpenAI Responses.

use serde_json::{Value, json};

use super::{Step, Writer, error};
use crate::simulator::answer::{Finish, Part};

pub(super) fn document(writer: &Writer) -> Value {
    let cut = writer.answer.finish == Finish::Length;
    let mut response = response(writer, if cut { "incomplete" } else { "completed" });
    if cut {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    let parts = 0..writer.answer.parts.len();
    response["output"] = parts.map(|part| finished_item(writer, part)).collect();
    response["usage"] = usage(writer);
    response
}

pub(super) fn compaction(writer: &Writer) -> Value {
    json!({
        "id": writer.id("resp_"),
        "object": "response.compaction",
        "created_at": writer.metadata.created,
        "output": [
            {"id": writer.id("cmp_"), "type": "compaction", "encrypted_content": writer.id("")},
        ],
        "usage": usage(writer),
    })
}

pub(super) fn events(writer: &Writer, step: Step) -> Vec<Value> {
    let parts = &writer.answer.parts;
    match step {
        Step::Open => ["response.created", "response.in_progress"]
            .map(|name| json!({"type": name, "response": response(writer, "in_progress")}))
            .into(),
        Step::Start { part } => {
            let mut events =
                vec![item_event("added", part, item(writer, part, "in_progress", None))];
            if parts[part].callee.is_none() {
                events.push(inner_event(writer, part, "content_part.added", "part", text_part("")));
            }
            events
        }
        Step::Token { part, token } => {
            let name = format!("{}.delta", ItemNames::of(&parts[part]).event);
            vec![inner_event(writer, part, &name, "delta", json!(parts[part].tokens[token]))]
        }
        Step::End { part } => {
            let (names, content) = (ItemNames::of(&parts[part]), parts[part].content());
            let name = format!("{}.done", names.event);
            let mut events = vec![inner_event(writer, part, &name, names.field, json!(content))];
            if parts[part].callee.is_none() {
                let text = text_part(&content);
                events.push(inner_event(writer, part, "content_part.done", "part", text));
            }
            events.push(item_event("done", part, finished_item(writer, part)));
            events
        }
        Step::Close => {
            let cut = writer.answer.finish == Finish::Length;
            let name = if cut { "response.incomplete" } else { "response.completed" };
            vec![json!({"type": name, "response": document(writer)})]
        }
    }
}

/// The SDKs raise on the first of these events, and Codex reads only the second.
pub(super) fn failure(writer: &Writer) -> Vec<Value> {
    let (code, message) = ("server_error", error::SCRIPTED);
    let mut failed = response(writer, "failed");
    failed["error"] = json!({"code": code, "message": message});
    let error = json!({"type": code, "code": code, "message": message, "param": null});
    vec![
        json!({"type": "error", "error": error}),
        json!({"type": "response.failed", "response": failed}),
    ]
}

/// The names that the API uses for one kind of output item.
struct ItemNames {
    item: &'static str,
    id_prefix: &'static str,
    event: &'static str,
    field: &'static str,
}

impl ItemNames {
    fn of(part: &Part) -> Self {
        let (item, id_prefix, event, field) = match &part.callee {
            None => ("message", "msg_", "output_text", "text"),
            Some(callee) if callee.free_text => {
                ("custom_tool_call", "ctc_", "custom_tool_call_input", "input")
            }
            Some(_) => ("function_call", "fc_", "function_call_arguments", "arguments"),
        };
        Self { item, id_prefix, event, field }
    }
}

fn response(writer: &Writer, status: &str) -> Value {
    json!({
        "id": writer.id("resp_"),
        "object": "response",
        "created_at": writer.metadata.created,
        "status": status,
        "error": null,
        "incomplete_details": null,
        "max_output_tokens": writer.call.output_cap,
        "model": writer.call.model,
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": null,
    })
}

fn finished_item(writer: &Writer, index: usize) -> Value {
    let part = &writer.answer.parts[index];
    item(writer, index, if part.cut { "incomplete" } else { "completed" }, Some(&part.content()))
}

fn item(writer: &Writer, index: usize, status: &str, content: Option<&str>) -> Value {
    let part = &writer.answer.parts[index];
    let names = ItemNames::of(part);
    let id = writer.part_id(names.id_prefix, index);
    let mut item = json!({"id": id, "type": names.item, "status": status});
    let Some(callee) = &part.callee else {
        item["role"] = json!("assistant");
        item["content"] = content.into_iter().map(text_part).collect();
        return item;
    };
    item["call_id"] = json!(writer.part_id("call_", index));
    item["name"] = json!(callee.name);
    item[names.field] = json!(content.unwrap_or_default());
    if let Some(namespace) = &callee.namespace {
        item["namespace"] = json!(namespace);
    }
    item
}

fn item_event(stage: &str, index: usize, item: Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
}

/// An event about the inside of an item.
fn inner_event(writer: &Writer, index: usize, name: &str, field: &str, value: Value) -> Value {
    let part = &writer.answer.parts[index];
    let mut event = json!({
        "type": format!("response.{name}"),
        "item_id": writer.part_id(ItemNames::of(part).id_prefix, index),
        "output_index": index,
        field: value,
    });
    if part.callee.is_none() {
        event["content_index"] = json!(0);
    }
    if name.starts_with("output_text") {
        event["logprobs"] = json!([]);
    }
    event
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "annotations": [], "logprobs": [], "text": text})
}

fn usage(writer: &Writer) -> Value {
    let (input, output) = (writer.call.input_tokens, writer.answer.tokens());
    json!({
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input + output,
    })
}
