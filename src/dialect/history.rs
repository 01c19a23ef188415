//! The tool calls in a request's history, each with its result.

use super::Api;
use super::gemini::either;
use crate::policy::ToolUse;
use crate::wire::json::Value;

enum Entry<'a> {
    Call {
        id: Value<'a>,
        name: Value<'a>,
        arguments: Value<'a>,
    },
    Result {
        id: Value<'a>,
        result: Value<'a>,
    },
    /// A person has spoken, so what came before is another task.
    Prompt,
}

/// Newest first, back to the latest prompt. A turn is read only when the iterator reaches it.
pub(super) fn tool_uses<'a>(api: Api, root: Value<'a>) -> impl Iterator<Item = ToolUse<'a>> {
    let (key, read): (_, fn(Value<'a>, &mut Vec<Entry<'a>>)) = match api {
        Api::Chat => ("messages", chat),
        Api::Responses => ("input", responses),
        Api::Messages => ("messages", messages),
        Api::Gemini => ("contents", gemini),
    };
    let mut turns = root.get(key).items_backwards();
    let (mut entries, mut results) = (Vec::new(), Vec::new());
    let next = move || {
        loop {
            match entries.pop() {
                None => read(turns.next()?, &mut entries),
                Some(Entry::Result { id, result }) if results.len() < MAX_PARALLEL => {
                    results.push((id, result))
                }
                Some(Entry::Call { id, name, arguments }) => {
                    // Where ids are absent or reused, calls and results pair up by their order.
                    let at = results.iter().position(|(own, _)| own.contents() == id.contents());
                    let at = at.or((!results.is_empty()).then_some(0))?;
                    return Some(ToolUse { name, arguments, result: results.remove(at).1 });
                }
                Some(_) => return None,
            }
        }
    };
    std::iter::from_fn(next)
}

fn chat<'a>(message: Value<'a>, entries: &mut Vec<Entry<'a>>) {
    match message.get("role").contents() {
        b"tool" | b"function" => {
            entries.push(Entry::Result {
                id: message.get("tool_call_id"),
                result: message.get("content"),
            });
        }
        b"assistant" => {
            let legacy = Some(message.get("function_call")).filter(|call| call.is_object());
            entries.extend(message.get("tool_calls").items().chain(legacy).map(|call| {
                let function = call.get("function").or(call.get("custom")).or(call);
                let arguments = function.get("arguments").or(function.get("input"));
                Entry::Call { id: call.get("id"), name: function.get("name"), arguments }
            }));
        }
        b"user" => entries.push(Entry::Prompt),
        _ => {}
    }
}

fn responses<'a>(item: Value<'a>, entries: &mut Vec<Entry<'a>>) {
    let (kind, id) = (item.get("type"), item.get("call_id"));
    if kind.contents().ends_with(b"_call_output") {
        entries.push(Entry::Result { id, result: item.get("output") });
    } else if kind.contents().ends_with(b"_call") && id.is_set() && !kind.is("tool_search_call") {
        let arguments = ["input", "action", "operation"]
            .iter()
            .fold(item.get("arguments"), |found, key| found.or(item.get(key)));
        entries.push(Entry::Call { id, name: item.get("name").or(kind), arguments });
    } else if item.get("role").is("user") {
        entries.push(Entry::Prompt);
    }
}

fn messages<'a>(message: Value<'a>, entries: &mut Vec<Entry<'a>>) {
    for block in message.get("content").items() {
        entries.push(match block.get("type").contents() {
            b"tool_use" => Entry::Call {
                id: block.get("id"),
                name: block.get("name"),
                arguments: block.get("input"),
            },
            b"tool_result" => {
                Entry::Result { id: block.get("tool_use_id"), result: block.get("content") }
            }
            _ => continue,
        });
    }
    if entries.is_empty() && message.get("role").is("user") {
        entries.push(Entry::Prompt);
    }
}

fn gemini<'a>(content: Value<'a>, entries: &mut Vec<Entry<'a>>) {
    for part in content.get("parts").items() {
        let call = either(part, ["functionCall", "function_call"]);
        let response = either(part, ["functionResponse", "function_response"]);
        if call.is_object() {
            let name = call.get("name");
            entries.push(Entry::Call { id: name, name, arguments: call.get("args") });
        } else if response.is_object() {
            entries
                .push(Entry::Result { id: response.get("name"), result: response.get("response") });
        }
    }
    if entries.is_empty() && !content.get("role").is("model") {
        entries.push(Entry::Prompt);
    }
}

const MAX_PARALLEL: usize = 256;
