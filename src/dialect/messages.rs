//! Anthropic Messages.

use super::reader::Progress;
use super::request::{Options, unmeterable, whole_number};
use super::usage::count;
use super::{ProviderError, Signal};
use crate::budget::Usage;
use crate::error::Refusal;
use crate::wire::json::{Splice, Value};

pub(super) fn options(root: Value<'_>) -> Result<Options, Refusal> {
    if root.get("fallbacks").is_filled() {
        return Err(unmeterable("fallbacks"));
    }
    Ok(Options { output_cap: whole_number(root, "max_tokens")?, ..Options::default() })
}

pub(super) fn cap<'a>(splice: &mut Splice<'a>, root: Value<'a>, cap: u64) {
    splice.set(root, "max_tokens", cap.to_string());

    // A thinking budget must be at least 1,024 and below the cap. Half leaves room to answer.
    let budget = root.get("thinking").get("budget_tokens");
    if budget.as_u64().is_some_and(|budget| budget >= cap) {
        if cap > MIN_THINKING_BUDGET {
            splice.replace(budget, (cap / 2).max(MIN_THINKING_BUDGET).to_string());
        } else {
            disable_thinking(splice, root);
        }
    }
    // The advisor tool runs a model of its own.
    for nested in root.get("tools").items().map(|tool| tool.get("max_tokens")) {
        if nested.as_u64().is_some_and(|nested| nested > cap) {
            splice.replace(nested, cap.to_string());
        }
    }
}

pub(super) fn is_thinking(block: Value<'_>) -> bool {
    matches!(block.get("type").contents(), b"thinking" | b"redacted_thinking")
}

pub(super) fn disable_thinking<'a>(splice: &mut Splice<'a>, root: Value<'a>) {
    splice.remove(root, "thinking");
    // An edit that clears thinking is refused in a request that has none.
    let edits = root.get("context_management").get("edits");
    splice.retain(edits, |_, edit| !edit.get("type").contents().starts_with(b"clear_thinking"));
}

pub(super) fn read_event(progress: &mut Progress, name: &[u8], event: Value<'_>) -> Signal {
    let kind = Some(event.get("type").contents()).filter(|kind| !kind.is_empty()).unwrap_or(name);
    let content = match kind {
        b"content_block_delta" => {
            let mut parts = event.get("delta").members();
            let output = parts.find(|(key, _)| !key.is("type") && !key.is("signature"));
            output.is_some_and(|(_, part)| progress.saw(part))
        }
        b"content_block_start" => {
            let block = event.get("content_block");
            (progress.has_begun, progress.in_block) = (true, true);
            let kind = block.get("type").contents();
            progress.thinking = matches!(kind, b"thinking" | b"redacted_thinking" | b"compaction");
            match kind {
                b"text" | b"thinking" | b"compaction" => read_block(progress, block),
                _ => true,
            }
        }
        b"content_block_stop" => {
            (progress.thinking, progress.in_block) = (false, false);
            false
        }
        b"message_start" => {
            read_usage(progress, event.get("message").get("usage"));
            false
        }
        b"message_delta" => {
            read_usage(progress, event.get("usage"));
            progress.finished |= event.get("delta").get("stop_reason").is_filled();
            false
        }
        // Some proxies add this marker to a stream that broke off behind them.
        b"message_stop" if progress.in_block && !progress.finished => return Signal::Unfinished,
        b"message_stop" => {
            progress.finished = true;
            return Signal::End;
        }
        b"error" => return Signal::Error(ProviderError::describe(event)),
        _ => false,
    };
    if content { Signal::Content } else { Signal::Quiet }
}

pub(super) fn read_reply(progress: &mut Progress, message: Value<'_>) -> Signal {
    let content = message.get("content");
    for block in content.items() {
        read_block(progress, block);
    }
    read_usage(progress, message.get("usage"));
    if content.is_array() { Signal::End } else { Signal::Garbled }
}

fn read_block(progress: &mut Progress, block: Value<'_>) -> bool {
    progress.saw(block.get("text").or(block.get("thinking")).or(block.get("input")))
}

fn read_usage(progress: &mut Progress, reported: Value<'_>) {
    // The top-level counts leave out compaction and advisor steps.
    let steps = reported.get("iterations").items().map(|step| merge(Usage::default(), step));
    let merged =
        || reported.is_filled().then(|| merge(progress.usage.unwrap_or_default(), reported));
    let usage = steps.reduce(Usage::plus).or_else(merged);
    progress.report(usage);
}

/// Each count that is given replaces the earlier one, and the others stay.
fn merge(earlier: Usage, reported: Value<'_>) -> Usage {
    let field = |key, earlier| count(reported.get(key)).unwrap_or(earlier);
    let writes = field("cache_creation_input_tokens", earlier.cache_write + earlier.cache_write_1h);
    let long_lived = count(reported.get("cache_creation").get("ephemeral_1h_input_tokens"));
    let cache_write_1h = long_lived.unwrap_or(earlier.cache_write_1h).min(writes);
    Usage {
        fresh_input: field("input_tokens", earlier.fresh_input),
        cache_read: field("cache_read_input_tokens", earlier.cache_read),
        cache_write: writes - cache_write_1h,
        cache_write_1h,
        output: field("output_tokens", earlier.output),
    }
}

const MIN_THINKING_BUDGET: u64 = 1024;
