//! OpenAI Responses.

use super::reader::Progress;
use super::request::{Options, flag, unmeterable, whole_number};
use super::usage::count;
use super::{ProviderError, Signal};
use crate::budget::Usage;
use crate::error::Refusal;
use crate::wire::json::{Splice, Value};

pub(super) fn options(root: Value<'_>) -> Result<Options, Refusal> {
    if flag(root, "background")? {
        return Err(unmeterable("background: true"));
    }
    if let Some(field) = names_translated_answer(root) {
        return Err(Refusal::invalid(format!(
            "`{field}` names an answer that came from another API, where nothing was stored. \
             Send the whole history as `input` instead."
        )));
    }
    // Some servers read a cap of zero as none.
    let output_cap = whole_number(root, "max_output_tokens")?.filter(|cap| *cap > 0);
    Ok(Options { output_cap, ..Options::default() })
}

fn names_translated_answer(root: Value<'_>) -> Option<&'static str> {
    if is_translated_id(root.get("previous_response_id")) {
        return Some("previous_response_id");
    }
    let mut references = root.get("input").items().filter(|item| super::state::is_reference(*item));
    references.any(|item| is_translated_id(item.get("id"))).then_some("item_reference")
}

/// What follows the prefix in each id that translation makes up. No provider knows such an id.
pub const TRANSLATED: &str = "fuseline";

pub fn is_translated_id(id: Value<'_>) -> bool {
    let id = id.contents();
    memchr::memchr(b'_', id)
        .is_some_and(|prefix| id[prefix + 1..].starts_with(TRANSLATED.as_bytes()))
}

pub(super) fn cap<'a>(splice: &mut Splice<'a>, root: Value<'a>, cap: u64) {
    splice.set(root, "max_output_tokens", cap.to_string());
}

/// Calls `judge` with the names that a tool, a choice of it or a call to it goes by.
pub(super) fn with_names(
    tool: Value<'_>,
    namespace: Option<&str>,
    judge: &mut dyn FnMut(&[&str]) -> bool,
) -> bool {
    let kind = tool.get("type").as_str().unwrap_or_default();
    let is_named = matches!(&*kind, "function" | "custom" | "function_call" | "custom_tool_call");
    match (tool.get("name").as_str().filter(|_| is_named), namespace) {
        _ if kind.starts_with("computer") => judge(&["computer", "computer_use_preview"]),
        _ if kind.starts_with("mcp") => judge(&["mcp"]),
        (Some(name), Some(namespace)) => judge(&[&name, &format!("{namespace}.{name}")]),
        (Some(name), None) => judge(&[&name]),
        (None, _) => {
            let kind = kind.strip_suffix("_call").unwrap_or(&kind);
            // A version is a date, as in `web_search_2025_08_26`.
            judge(&[kind, kind.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_')])
        }
    }
}

pub(super) fn read_event(progress: &mut Progress, name: &[u8], event: Value<'_>) -> Signal {
    if let Some(sequence) = count(event.get("sequence_number")) {
        progress.next_sequence = sequence + 1;
    }
    // Some servers send no event names, so the type in the data comes first.
    let kind = Some(event.get("type").contents()).filter(|kind| !kind.is_empty()).unwrap_or(name);
    let content = match kind {
        b"response.completed" | b"response.incomplete" | b"response.failed" | b"response.done" => {
            let response = event.get("response");
            progress.report(usage(response.get("usage")));
            progress.finished = true;
            return match kind {
                b"response.failed" => Signal::Error(ProviderError::describe(response)),
                _ => ending(response),
            };
        }
        b"error" => return Signal::Error(ProviderError::describe(event)),
        b"response.output_item.added" => {
            let kind = event.get("item").get("type").contents();
            progress.has_begun = true;
            let is_call = kind.ends_with(b"_call");
            let client_runs = matches!(kind, b"function_call" | b"custom_tool_call");
            progress.thinking = kind == b"reasoning" || (is_call && !client_runs);
            is_call
        }
        b"response.output_item.done" => {
            progress.thinking = false;
            let item = event.get("item");
            let mut parts = item.get("content").items().chain(item.get("summary").items());
            item.get("type").contents().ends_with(b"_call")
                || parts.any(|part| part.get("text").or(part.get("refusal")).is_filled())
        }
        _ if kind.ends_with(b".delta") => progress.saw(event.get("delta")),
        _ => kind.ends_with(b".partial_image"),
    };
    if content { Signal::Content } else { Signal::Quiet }
}

pub(super) fn read_reply(progress: &mut Progress, response: Value<'_>) -> Signal {
    let output = response.get("output");
    for item in output.items() {
        progress.saw(item.get("arguments").or(item.get("input")));
        for part in item.get("content").items() {
            progress.saw(part.get("text"));
        }
    }
    progress.report(usage(response.get("usage")));
    match ending(response) {
        Signal::End if !output.is_array() => Signal::Garbled,
        signal => signal,
    }
}

fn ending(response: Value<'_>) -> Signal {
    match response.get("status").contents() {
        b"failed" => Signal::Error(ProviderError::describe(response)),
        b"queued" | b"in_progress" | b"cancelled" => Signal::Unfinished,
        _ => ProviderError::inside(response).map_or(Signal::End, Signal::Error),
    }
}

fn usage(usage: Value<'_>) -> Option<Usage> {
    let details = usage.get("input_tokens_details");
    Some(Usage::from_total(
        count(usage.get("input_tokens"))?,
        count(details.get("cached_tokens")).unwrap_or(0),
        count(details.get("cache_write_tokens")).unwrap_or(0),
        count(usage.get("output_tokens"))?,
    ))
}
