//! Takes tools out of a Messages request, with the tool references and thinking blocks that a
//! changed tool list makes invalid.

use super::Messages;
use super::request::{disable_thinking, is_thinking};
use crate::dialect::tool_list::{ToolListFilter, ToolListFormat, add_notice, text_block};
use crate::policy::Mask;
use crate::wire::json::{Splice, Value, quote};

impl ToolListFormat for Messages {
    fn restrict<'a>(&self, splice: &mut Splice<'a>, tools: &mut ToolListFilter, root: Value<'a>) {
        let name =
            |tool: Value<'a>| tool.get("name").or(tool.get("type")).as_str().unwrap_or_default();
        let declared = root.get("tools");
        let mut kept = Vec::new();
        splice.retain(declared, |_, tool| {
            tools.keeps(&[&name(tool)]).then(|| kept.push(tool)).is_some()
        });
        if root.get("mcp_servers").is_filled() && !tools.keeps(&["mcp_toolset"]) {
            splice.remove(root, "mcp_servers");
        }

        let choice = root.get("tool_choice");
        if choice.get("type").is("tool") && !tools.may_force(&[&name(choice)]) {
            splice.set(choice, "type", r#""auto""#);
            splice.remove(choice, "name");
        }
        if !tools.removed.is_empty() {
            if kept.is_empty() {
                splice.remove(root, "tools");
                splice.remove(root, "tool_choice");
            }
            // At least one tool must be loaded, and nothing may be left that could load the rest.
            if kept.iter().all(|tool| tool.get("defer_loading").as_bool() == Some(true)) {
                kept.iter().for_each(|tool| splice.remove(*tool, "defer_loading"));
            }
            drop_stale_references(splice, root, &tools.mask);
        }

        let notice = tools.notice();
        if let Some(notice) = notice
            && !add_notice(splice, root.get("system"), notice)
        {
            splice.set(root, "system", quote(notice));
        }
        // A list that is the same from the first turn on leaves the blocks valid.
        if notice.is_some() || tools.follows_wind_down {
            drop_thinking(splice, root);
        }
    }
}

fn drop_stale_references<'a>(splice: &mut Splice<'a>, root: Value<'a>, mask: &Mask) {
    let is_stale = |block: Value<'_>| {
        block.get("type").is("tool_reference")
            && !mask.permits(&block.get("tool_name").as_str().unwrap_or_default())
    };
    for block in root.get("messages").items().flat_map(|message| message.get("content").items()) {
        let content = block.get("content");
        splice.retain(content.get("tool_references"), |_, reference| !is_stale(reference));
        // A result holds either references or other blocks, and may not be empty.
        if content.is_filled() && content.items().any(is_stale) && content.items().all(is_stale) {
            splice.replace(content, format!("[{}]", text_block("These tools are not available.")));
        } else {
            splice.retain(content, |_, reference| !is_stale(reference));
        }
    }
}

/// A thinking block is bound to the system text and the tools that its turn was sent.
fn drop_thinking<'a>(splice: &mut Splice<'a>, root: Value<'a>) {
    let messages = root.get("messages");
    splice.retain(messages, |splice, message| {
        let content = message.get("content");
        splice.retain(content, |_, block| !is_thinking(block)) > 0
            || !content.items().any(is_thinking)
    });

    // Manual thinking requires the block at the start of a turn that tool results continue.
    let last = messages.items().filter(|message| message.get("role").is("user")).last();
    let continues = last.is_some_and(|it| {
        it.get("content").items().any(|block| block.get("type").is("tool_result"))
    });
    if continues && root.get("thinking").get("type").is("enabled") {
        disable_thinking(splice, root);
    }
}
