//! Google's Gemini API. It accepts every request key in camelCase and in snake_case.

use std::fmt::Write as _;

use super::reader::Progress;
use super::request::{Options, choices, unambiguous, whole_number};
use super::usage::count;
use super::{Api, Endpoint, Operation, ProviderError, Signal};
use crate::budget::Usage;
use crate::error::Refusal;
use crate::wire::json::{Splice, Value, quote};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PathFacts {
    pub model: String,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Single,
    Events,
    /// Streaming without `alt=sse` yields one JSON array, which is relayed when it is whole.
    Array,
}

pub(super) fn endpoint(path: &str, query: &str) -> Option<Endpoint> {
    let call = path.strip_prefix("/v1/models/").or_else(|| path.strip_prefix("/v1beta/models/"))?;
    let call = percent_encoding::percent_decode_str(call).decode_utf8().ok()?;
    let (model, method) = call.rsplit_once(':')?;
    let as_events = query.split('&').any(|pair| pair == "alt=sse");
    let (operation, delivery) = match method {
        "generateContent" => (Operation::Generate, Delivery::Single),
        "streamGenerateContent" if as_events => (Operation::Generate, Delivery::Events),
        "streamGenerateContent" => (Operation::Generate, Delivery::Array),
        "countTokens" => (Operation::CountTokens, Delivery::Single),
        _ => return None,
    };
    let in_path = Some(PathFacts { model: model.to_owned(), delivery });
    Some(Endpoint { api: Api::Gemini, operation, in_path })
}

pub(super) fn write_path(
    endpoint: &Endpoint,
    model: &str,
    out: &mut String,
) -> Option<&'static str> {
    // The name is escaped as one segment, so that it cannot lead to another path.
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
    let delivery = endpoint.in_path.as_ref().map_or(Delivery::Single, |facts| facts.delivery);
    let method = match delivery {
        _ if endpoint.operation == Operation::CountTokens => "countTokens",
        Delivery::Single => "generateContent",
        Delivery::Events | Delivery::Array => "streamGenerateContent",
    };
    let _ =
        write!(out, "/models/{}:{method}", percent_encoding::utf8_percent_encode(model, ESCAPED));
    (delivery == Delivery::Events).then_some("alt=sse")
}

pub(super) fn options(root: Value<'_>) -> Result<Options, Refusal> {
    let config = root.get(spelling(root, CONFIG)?);
    unambiguous(config)?;
    Ok(Options {
        output_cap: whole_number(config, spelling(config, CAP)?)?.filter(|cap| *cap > 0),
        choices: choices(config, spelling(config, ["candidateCount", "candidate_count"])?)?,
        omits_usage: false,
    })
}

/// The body may repeat the path's model, and the two must agree.
pub(super) fn rename<'a>(splice: &mut Splice<'a>, root: Value<'a>, model: &str) {
    let counted = root.get("generateContentRequest").or(root.get("generate_content_request"));
    for named in [root.get("model"), counted.get("model")] {
        splice.replace(named, quote(&format!("models/{model}")));
    }
}

pub(super) fn cap<'a>(splice: &mut Splice<'a>, root: Value<'a>, cap: u64) {
    let key = spelling(root, CONFIG).unwrap_or(CONFIG[0]);
    match root.get(key) {
        config if config.is_object() => {
            splice.set(config, spelling(config, CAP).unwrap_or(CAP[0]), cap.to_string());
        }
        _ => splice.set(root, key, format!(r#"{{"maxOutputTokens":{cap}}}"#)),
    }
}

/// A member under whichever of its two spellings it has.
pub(super) fn either<'a>(object: Value<'a>, [camel, snake]: [&str; 2]) -> Value<'a> {
    object.get(camel).or(object.get(snake))
}

/// The spelling that `object` uses for a key, and camelCase if it has neither.
fn spelling(object: Value<'_>, [camel, snake]: [&'static str; 2]) -> Result<&'static str, Refusal> {
    match (object.get(camel).exists(), object.get(snake).exists()) {
        (true, true) => Err(Refusal::invalid(format!(
            "The request has a duplicate key: both `{camel}` and `{snake}`. Send one."
        ))),
        (false, true) => Ok(snake),
        (_, false) => Ok(camel),
    }
}

pub(super) fn read_event(progress: &mut Progress, chunk: Value<'_>) -> Signal {
    let mut signal = Signal::Quiet;
    for candidate in chunk.get("candidates").items() {
        let parts = candidate.get("content").get("parts").items();
        for (key, value) in parts.flat_map(Value::members) {
            let content = match key.contents() {
                b"text" | b"functionCall" | b"executableCode" => progress.saw(value),
                _ => value.is_object(),
            };
            if content {
                signal = Signal::Content;
            }
        }
        progress.choices.note(candidate.get("index"), candidate.get("finishReason"));
    }
    progress.finished |= chunk.get("promptFeedback").get("blockReason").is_filled();
    progress.report(Some(usage(chunk.get("usageMetadata"))));
    signal
}

pub(super) fn read_reply(progress: &mut Progress, reply: Value<'_>) -> Signal {
    if reply.is_object() {
        read_event(progress, reply);
        let answered = reply.get("candidates").is_filled() || progress.finished;
        return if answered { Signal::End } else { Signal::Garbled };
    }
    for chunk in reply.items() {
        read_event(progress, chunk);
        if let Some(error) = ProviderError::inside(chunk) {
            return Signal::Error(error);
        }
    }
    if progress.is_complete() { Signal::End } else { Signal::Unfinished }
}

/// Counts of zero are omitted.
fn usage(metadata: Value<'_>) -> Usage {
    let field = |key| count(metadata.get(key)).unwrap_or(0);
    Usage::from_total(
        field("promptTokenCount") + field("toolUsePromptTokenCount"),
        field("cachedContentTokenCount"),
        0,
        field("candidatesTokenCount") + field("thoughtsTokenCount"),
    )
}

const CONFIG: [&str; 2] = ["generationConfig", "generation_config"];
const CAP: [&str; 2] = ["maxOutputTokens", "max_output_tokens"];
