//! Finds what a request leaves to one provider account to remember.

use super::Api;
use super::gemini::either;
use crate::wire::json::Value;

/// The field that leans on such state, if any does.
pub(super) fn held_by_provider<'a>(api: Api, root: Value<'a>) -> Option<&'static str> {
    let at_top = |keys: &[&'static str]| keys.iter().copied().find(|key| root.get(key).is_filled());
    let mut blocks =
        root.get("messages").items().flat_map(|message| message.get("content").items());
    match api {
        Api::Chat => {
            blocks.any(|part| part.get("file").get("file_id").is_filled()).then_some("file_id")
        }
        Api::Messages => at_top(&["container"]).or_else(|| {
            let is_stored = |block: Value<'_>| {
                block.get("source").get("file_id").or(block.get("file_id")).is_filled()
            };
            blocks
                .any(|block| is_stored(block) || block.get("content").items().any(is_stored))
                .then_some("file_id")
        }),
        Api::Responses => at_top(&["previous_response_id", "conversation", "prompt"])
            .or_else(|| root.get("input").items().find_map(in_item))
            .or_else(|| root.get("tools").items().find_map(in_tool)),
        Api::Gemini => at_top(&["cachedContent", "cached_content"]).or_else(|| {
            let mut parts =
                root.get("contents").items().flat_map(|content| content.get("parts").items());
            let uri = |part: Value<'a>| {
                either(either(part, ["fileData", "file_data"]), ["fileUri", "file_uri"]).as_str()
            };
            parts
                .any(|part| uri(part).is_some_and(|uri| uri.contains("files/")))
                .then_some("fileData")
        }),
    }
}

/// Whether a Responses item is only the id of one that was stored.
pub(super) fn is_reference(item: Value<'_>) -> bool {
    match item.get("type").contents() {
        b"item_reference" => true,
        b"" => !item.get("role").is_set() && item.get("id").is_set(),
        _ => false,
    }
}

fn in_item(item: Value<'_>) -> Option<&'static str> {
    match item.get("type").contents() {
        _ if is_reference(item) => Some("item_reference"),
        b"compaction" => Some("compaction"),
        _ => item
            .get("content")
            .or(item.get("output"))
            .items()
            .any(|part| part.get("file_id").is_filled())
            .then_some("file_id"),
    }
}

fn in_tool(tool: Value<'_>) -> Option<&'static str> {
    let container = tool.get("container");
    if tool.get("vector_store_ids").is_filled() {
        return Some("vector_store_ids");
    }
    (container.is_string() || container.get("file_ids").is_filled()).then_some("container")
}
