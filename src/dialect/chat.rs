//! OpenAI Chat Completions, and the many servers that imitate it.

use super::reader::Progress;
use super::request::{Options, choices, flag, unambiguous, unmeterable, whole_number};
use super::usage::count;
use super::{CapField, Edits, ProviderError, Request, Signal};
use crate::budget::Usage;
use crate::error::Refusal;
use crate::wire::json::{Splice, Value};

pub(super) fn options(root: Value<'_>, streams: bool) -> Result<Options, Refusal> {
    // OpenRouter's own fallbacks, which would answer from a model that was not checked or priced.
    if root.get("models").is_filled() {
        return Err(unmeterable("models"));
    }
    // Servers differ on which name wins, so the largest is the one to plan for.
    let mut output_cap = None;
    for key in CAP_KEYS {
        let cap = match root.get(key).as_f64() {
            // Local servers read -1 as "no limit".
            Some(-1.0) => return Ok(Options { output_cap: None, ..uncapped(root, streams)? }),
            _ => whole_number(root, key)?,
        };
        output_cap = output_cap.max(cap);
    }
    // Only llama.cpp reads `n_predict`, and some servers read a cap of zero as none.
    let binds = root.get("max_tokens").or(root.get("max_completion_tokens")).is_set();
    Ok(Options {
        output_cap: output_cap.filter(|cap| binds && *cap > 0),
        ..uncapped(root, streams)?
    })
}

fn uncapped(root: Value<'_>, streams: bool) -> Result<Options, Refusal> {
    let stream_options = root.get("stream_options");
    unambiguous(stream_options)?;
    let omits_usage = streams && !flag(stream_options, "include_usage")?;
    Ok(Options { output_cap: None, choices: choices(root, "n")?, omits_usage })
}

pub(super) fn edit<'a>(splice: &mut Splice<'a>, request: &'a Request, edits: &Edits<'_>) {
    let root = request.root();
    if !edits.quirks.stream_options {
        splice.remove(root, "stream_options");
    } else if request.options.omits_usage {
        match root.get("stream_options") {
            options if options.is_object() => splice.set(options, "include_usage", "true"),
            _ => splice.set(root, "stream_options", r#"{"include_usage":true}"#),
        }
    }

    let lowered = edits.output_cap.filter(|cap| request.exceeds(*cap));
    let Some(cap) = lowered.or(request.options.output_cap) else { return };
    for key in CAP_KEYS {
        let own = root.get(key);
        if own.is_set() && own.as_u64().is_none_or(|own| own == 0 || own > cap) {
            splice.replace(own, cap.to_string());
        }
    }

    let named = |field: CapField| root.get(field.key()).is_set();
    let field = match edits.quirks.output_cap_field {
        Some(field) => field,
        None if named(CapField::MaxTokens) || named(CapField::MaxCompletionTokens) => return,
        None => CapField::usual_for(edits.model),
    };
    if !named(field) {
        splice.remove(root, field.other().key());
        splice.set(root, field.key(), cap.to_string());
    }
}

impl CapField {
    pub fn key(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::MaxTokens => Self::MaxCompletionTokens,
            Self::MaxCompletionTokens => Self::MaxTokens,
        }
    }

    /// OpenAI's reasoning models reject the old name, and Ollama silently ignores the new one.
    pub fn usual_for(model: &str) -> Self {
        match model.as_bytes() {
            [b'g', b'p', b't', b'-', b'0'..=b'9', ..] | [b'o', b'0'..=b'9', ..] => {
                Self::MaxCompletionTokens
            }
            _ => Self::MaxTokens,
        }
    }
}

pub(super) fn read_event(progress: &mut Progress, chunk: Value<'_>) -> Signal {
    let choices = chunk.get("choices");
    let mut signal = Signal::Quiet;
    for choice in choices.items() {
        if read_message(progress, choice.get("delta")) {
            signal = Signal::Content;
        }
        let finish_reason = choice.get("finish_reason");
        if is_breakdown(finish_reason) {
            return Signal::Error(ProviderError::describe(choice));
        }
        progress.choices.note(choice.get("index"), finish_reason);
    }

    let reported = chunk.get("usage");
    progress.report(usage(if reported.is_set() {
        reported
    } else {
        chunk.get("x_groq").get("usage")
    }));
    if reported.is_set() && !choices.is_filled() {
        progress.choices.expect_no_more();
        return Signal::UsageOnly;
    }
    signal
}

pub(super) fn read_reply(progress: &mut Progress, reply: Value<'_>) -> Signal {
    let choices = reply.get("choices");
    let mut signal = if choices.first().is_object() { Signal::End } else { Signal::Garbled };
    for choice in choices.items() {
        read_message(progress, choice.get("message"));
        if is_breakdown(choice.get("finish_reason")) || choice.get("error").is_filled() {
            signal = Signal::Error(ProviderError::describe(choice));
        }
    }
    progress.report(usage(reply.get("usage")));
    signal
}

pub(super) fn read_embeddings(progress: &mut Progress, reply: Value<'_>) -> Signal {
    let reported = reply.get("usage");
    let input = count(reported.get("prompt_tokens").or(reported.get("total_tokens")));
    progress.report(input.map(|input| Usage::from_total(input, 0, 0, 0)));
    if reply.get("data").is_array() { Signal::End } else { Signal::Garbled }
}

/// OpenRouter, vLLM and DeepSeek each have a finish reason that says the server gave up.
fn is_breakdown(finish_reason: Value<'_>) -> bool {
    matches!(finish_reason.contents(), b"error" | b"abort" | b"insufficient_system_resource")
}

/// Notes the output in a message or a delta, and says whether it held any.
fn read_message(progress: &mut Progress, message: Value<'_>) -> bool {
    const TEXT_KEYS: [&str; 4] = ["content", "reasoning_content", "reasoning", "refusal"];
    let mut any = false;
    for (key, value) in message.members().filter(|(_, value)| value.is_filled()) {
        if TEXT_KEYS.iter().any(|name| key.is(name)) {
            any |= progress.saw(value);
        } else if key.is("tool_calls") || key.is("function_call") {
            let functions = value.items().map(|call| call.get("function").or(call.get("custom")));
            for (_, part) in functions.chain([value]).flat_map(Value::members) {
                progress.saw(part);
            }
            any = true;
        } else {
            any |= key.is("audio") || key.is("images") || key.is("reasoning_details");
        }
    }
    any
}

fn usage(usage: Value<'_>) -> Option<Usage> {
    let input = count(usage.get("prompt_tokens"))?;
    // xAI and Google leave reasoning out of `completion_tokens`, but not out of the total.
    let beyond_input = count(usage.get("total_tokens")).map(|total| total.saturating_sub(input));
    let output = count(usage.get("completion_tokens")).max(beyond_input)?;
    let details = usage.get("prompt_tokens_details");
    let cache_read = count(details.get("cached_tokens").or(usage.get("prompt_cache_hit_tokens")));
    let cache_write = count(details.get("cache_write_tokens"));
    Some(Usage::from_total(input, cache_read.unwrap_or(0), cache_write.unwrap_or(0), output))
}

const CAP_KEYS: [&str; 3] = ["max_tokens", "max_completion_tokens", "n_predict"];
