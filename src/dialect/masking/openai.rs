//! Chat and Responses.

use serde_json::json;

use super::{Sieve, Work, add_notice};
use crate::dialect::responses::with_names;
use crate::policy::Mask;
use crate::wire::json::{Splice, Value, quote};

pub(super) fn chat<'a>(work: &mut Work<'a>, root: Value<'a>) {
    let Work { splice, tools } = work;
    let declared = root.get("tools");
    let kept = splice.retain(declared, |_, tool| with_chat_names(tool, |names| tools.keeps(names)));
    let choice = root.get("tool_choice");
    let subset = choice.get("allowed_tools").get("tools");
    if subset.is_array() {
        let permits = |_: &mut _, tool| with_chat_names(tool, |names| tools.mask.permits_as(names));
        if splice.retain(subset, permits) == 0 {
            splice.replace(choice, r#""none""#);
        }
    } else if choice.is_object() && !with_chat_names(choice, |names| tools.may_force(names)) {
        splice.replace(choice, r#""auto""#);
    }
    if kept == 0 && declared.is_filled() {
        TOOL_KEYS.iter().for_each(|key| splice.remove(root, key));
    }

    let (functions, forced) = (root.get("functions"), root.get("function_call"));
    let kept = splice.retain(functions, |_, it| with_chat_names(it, |names| tools.keeps(names)));
    if forced.is_object() && !with_chat_names(forced, |names| tools.may_force(names)) {
        splice.replace(forced, r#""auto""#);
    }
    if kept == 0 && functions.is_filled() {
        splice.remove(root, "functions");
        splice.remove(root, "function_call");
    }
    if root.get("web_search_options").is_set() && !tools.keeps(&["web_search"]) {
        splice.remove(root, "web_search_options");
    }

    // Many chat templates allow only one system message, and only in the first place.
    let Some(notice) = tools.notice() else { return };
    let (messages, first) = (root.get("messages"), root.get("messages").first());
    let is_system = matches!(first.get("role").contents(), b"system" | b"developer");
    if !(is_system && add_notice(splice, first.get("content"), notice)) {
        splice.prepend(messages, json!({ "role": "system", "content": notice }).to_string());
    }
}

pub(super) fn responses<'a>(work: &mut Work<'a>, root: Value<'a>) {
    let Work { splice, tools } = work;
    let left = Remainder::of(root, tools.mask);
    let kept = sift(splice, tools, left, root.get("tools"), None);
    let mut kept_in_input = 0;
    splice.retain(root.get("input"), |splice, item| {
        let kind = item.get("type");
        if !kind.is("additional_tools") && !kind.is("tool_search_output") {
            return true;
        }
        let kept = sift(splice, tools, left, item.get("tools"), None);
        kept_in_input += kept;
        // A search's output must stay, to answer its call.
        kept > 0 || !item.get("tools").is_filled() || kind.is("tool_search_output")
    });

    let choice = root.get("tool_choice");
    let names_of = |tool: Value<'_>, judge: &mut dyn FnMut(&[&str]) -> bool| {
        with_names(tool, tool.get("namespace").as_str().as_deref(), judge)
    };
    if choice.get("type").is("allowed_tools") {
        let permits = |_: &mut _, tool| {
            names_of(tool, &mut |names| tools.mask.permits_as(names)) && !left.strands(tool)
        };
        if splice.retain(choice.get("tools"), permits) == 0 {
            splice.replace(choice, r#""none""#);
        }
    } else if choice.is_object()
        && (!names_of(choice, &mut |names| tools.may_force(names)) || left.strands(choice))
    {
        splice.replace(choice, r#""auto""#);
    }
    if kept == 0 && !tools.removed.is_empty() {
        let keys = if kept_in_input == 0 { &TOOL_KEYS[..] } else { &TOOL_KEYS[..1] };
        keys.iter().for_each(|key| splice.remove(root, key));
    }

    if let Some(notice) = tools.notice()
        && !add_notice(splice, root.get("instructions"), notice)
    {
        splice.set(root, "instructions", quote(notice));
    }
}

/// Filters a list of Responses tools, and returns how many are left.
fn sift<'a>(
    splice: &mut Splice<'a>,
    tools: &mut Sieve<'_>,
    left: Remainder,
    list: Value<'a>,
    namespace: Option<&str>,
) -> usize {
    splice.retain(list, |splice, tool| {
        if left.has_lost && !left.has_search {
            splice.remove(tool, "defer_loading");
        }
        if tool.get("type").is("namespace") {
            let name = tool.get("name").as_str();
            return sift(splice, tools, left, tool.get("tools"), name.as_deref()) > 0;
        }
        with_names(tool, namespace, &mut |names| tools.keeps(names)) && !left.strands(tool)
    })
}

/// What a mask leaves of a Responses request's tools. OpenAI accepts neither a hosted search
/// without a deferred tool, nor a deferred tool without a search.
#[derive(Clone, Copy, Default)]
struct Remainder {
    has_lost: bool,
    has_search: bool,
    has_client_search: bool,
    has_deferred: bool,
}

impl Remainder {
    fn of(root: Value<'_>, mask: &Mask) -> Self {
        let mut left = Self::default();
        let added = root.get("input").items().filter(|it| it.get("type").is("additional_tools"));
        added.chain([root]).for_each(|holder| left.note(holder.get("tools"), None, mask));
        left
    }

    fn note(&mut self, list: Value<'_>, namespace: Option<&str>, mask: &Mask) {
        for tool in list.items() {
            if tool.get("type").is("namespace") {
                self.note(tool.get("tools"), tool.get("name").as_str().as_deref(), mask);
            } else if !with_names(tool, namespace, &mut |names| mask.permits_as(names)) {
                self.has_lost = true;
            } else if tool.get("type").is("tool_search") {
                self.has_search = true;
                self.has_client_search |= tool.get("execution").is("client");
            } else {
                self.has_deferred |= tool.get("defer_loading").as_bool() == Some(true);
            }
        }
    }

    /// Whether this is a hosted search, or a choice of it, that has nothing left to find.
    fn strands(self, tool: Value<'_>) -> bool {
        let is_needed = self.has_deferred || self.has_client_search;
        self.has_lost && !is_needed && tool.get("type").is("tool_search")
    }
}

/// A tool without a name goes by its type.
fn with_chat_names(tool: Value<'_>, judge: impl FnOnce(&[&str]) -> bool) -> bool {
    let function = tool.get("function").or(tool.get("custom")).or(tool);
    judge(&[&function.get("name").or(tool.get("type")).as_str().unwrap_or_default()])
}

/// None of these is accepted without a tool.
const TOOL_KEYS: [&str; 3] = ["tools", "tool_choice", "parallel_tool_calls"];
