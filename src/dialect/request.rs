//! A client's request: validated once, never changed, and edited afresh for each attempt.

use bytes::Bytes;

use super::estimate::InputSize;
use super::quirks::Quirks;
use super::usage::MAX_COUNT;
use super::{
    Api, Dropped, Endpoint, Masked, Operation, Provenance, chat, gemini, history, masking, mend,
    messages, responses, state,
};
use crate::error::Refusal;
use crate::policy::{Mask, ToolUse};
use crate::wire::json::{Document, Splice, Value, quote};

#[derive(Debug)]
pub struct Request {
    pub endpoint: Endpoint,
    pub model: String,
    /// Whether the reply is a stream of events.
    pub streams: bool,
    pub options: Options,
    pub input: InputSize,
    /// Whether a mask has taken out tools that the client declared.
    pub has_lost_tools: bool,
    document: Document,
}

/// What a generation asks for, in terms common to the APIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub output_cap: Option<u64>,
    pub choices: u64,
    /// Chat streams report usage only on request.
    pub omits_usage: bool,
}

/// How one attempt differs from the client's request.
#[derive(Clone, Copy, Debug)]
pub struct Edits<'a> {
    pub model: &'a str,
    /// No more output than this may be asked for.
    pub output_cap: Option<u64>,
    pub quirks: &'a Quirks,
    /// Whether the config chose the model, so that the caller could not write for it.
    pub is_substitute: bool,
    pub provenance: Provenance,
}

impl Request {
    pub fn parse(endpoint: Endpoint, body: Bytes) -> Result<Self, Refusal> {
        let body = if body.starts_with("\u{feff}".as_bytes()) { body.slice(3..) } else { body };
        let document = Document::parse(body).map_err(|error| {
            Refusal::invalid(format!("The request body is not acceptable JSON: {error}."))
        })?;
        let root = document.root();
        if !root.is_object() {
            return Err(Refusal::invalid("The request body must be a JSON object."));
        }
        unambiguous(root)?;
        exactly_spelled(root)?;

        let generates = endpoint.operation == Operation::Generate;
        let (model, streams) = match &endpoint.in_path {
            Some(facts) => (facts.model.clone(), facts.delivery == gemini::Delivery::Events),
            None => {
                let model = root.get("model").as_str().unwrap_or_default().into_owned();
                (model, generates && flag(root, "stream")?)
            }
        };
        if model.is_empty() || model.len() > MAX_MODEL_LENGTH || model.contains(char::is_control) {
            return Err(Refusal::invalid(format!(
                "The request needs a `model`: a string of 1 to {MAX_MODEL_LENGTH} printable characters."
            )));
        }

        let options = match endpoint.api {
            _ if !generates => Options::default(),
            Api::Chat => chat::options(root, streams)?,
            Api::Responses => responses::options(root)?,
            Api::Messages => messages::options(root)?,
            Api::Gemini => gemini::options(root)?,
        };
        Ok(Self {
            endpoint,
            model,
            streams,
            options,
            input: InputSize::of(root),
            has_lost_tools: false,
            document,
        })
    }

    pub fn root(&self) -> Value<'_> {
        self.document.root()
    }

    pub fn index_size(&self) -> usize {
        self.document.index_size()
    }

    /// Whether the model is offered any tool.
    pub fn declares_tools(&self) -> bool {
        let root = self.root();
        root.get("tools").is_filled()
            || root.get("functions").is_filled()
            || root.get("input").items().any(|item| item.get("tools").is_filled())
    }

    /// Whether a `cache_control` may have the `ttl` of an hour. Text cannot hold these bytes, since
    /// its quotes are escaped.
    pub fn may_cache_for_an_hour(&self) -> bool {
        memchr::memmem::find(self.root().raw(), br#""1h""#).is_some()
    }

    /// The field that leans on what one provider account remembers, if any does.
    pub fn provider_state(&self) -> Option<&'static str> {
        state::held_by_provider(self.endpoint.api, self.root())
    }

    /// The tool calls since the latest prompt, newest first.
    pub fn tool_uses(&self) -> impl Iterator<Item = ToolUse<'_>> {
        history::tool_uses(self.endpoint.api, self.root())
    }

    /// The body without the tools that `mask` forbids, or `None` if it needs no change.
    pub fn masked(&self, mask: &Mask, follows_wind_down: bool) -> Option<Masked> {
        masking::apply(self.endpoint.api, &self.document, mask, follows_wind_down)
    }

    /// The body of one attempt: the client's bytes, but for the edits.
    pub fn edited(&self, edits: &Edits<'_>, dropped: &mut Dropped) -> Vec<Bytes> {
        let root = self.root();
        let mut splice = Splice::default();
        if edits.model != self.model {
            match self.endpoint.api {
                Api::Gemini => gemini::rename(&mut splice, root, edits.model),
                _ => splice.set(root, "model", quote(edits.model)),
            }
        }
        if self.endpoint.operation == Operation::Generate {
            mend::mend(self.endpoint.api, root, edits, &mut splice, dropped);
            let lowered = edits.output_cap.filter(|cap| self.exceeds(*cap));
            match (self.endpoint.api, lowered) {
                (Api::Chat, _) => chat::edit(&mut splice, self, edits),
                (_, None) => {}
                (Api::Responses, Some(cap)) => responses::cap(&mut splice, root, cap),
                (Api::Messages, Some(cap)) => messages::cap(&mut splice, root, cap),
                (Api::Gemini, Some(cap)) => gemini::cap(&mut splice, root, cap),
            }
        }
        splice.apply(self.document.text())
    }

    /// Whether the client allows more output than `cap`.
    pub fn exceeds(&self, cap: u64) -> bool {
        self.options.output_cap.is_none_or(|own| own > cap)
    }

    /// Frees the body, once no further attempt can need it.
    pub fn release_body(&mut self) {
        self.document = Document::default();
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { output_cap: None, choices: 1, omits_usage: false }
    }
}

/// With a key given twice, the gateway and the provider might each act on a different value.
pub(super) fn unambiguous(object: Value<'_>) -> Result<(), Refusal> {
    match object.duplicate_key() {
        None => Ok(()),
        Some(key) => {
            let key: String = key.chars().take(64).collect();
            Err(Refusal::invalid(format!(
                "The request has a duplicate key, `{key}`. Send it once."
            )))
        }
    }
}

/// Go's decoder ignores case, so there a `"Stream"` would count although the gateway had missed it.
fn exactly_spelled(root: Value<'_>) -> Result<(), Refusal> {
    const GOVERNED: [&str; 9] = [
        "n",
        "stream",
        "tools",
        "functions",
        "tool_choice",
        "background",
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
    ];
    let keys = root.members().filter_map(|(key, _)| key.as_str());
    for key in keys.filter(|key| key.contains(|letter: char| letter.is_ascii_uppercase())) {
        if let Some(meant) = GOVERNED.iter().find(|name| name.eq_ignore_ascii_case(&key)) {
            return Err(Refusal::invalid(format!("`{key}` must be spelled `{meant}`.")));
        }
    }
    Ok(())
}

/// The fields that the gateway acts on are typed strictly, since lax servers coerce them.
pub(super) fn whole_number(object: Value<'_>, key: &str) -> Result<Option<u64>, Refusal> {
    let value = object.get(key);
    match value.as_u64() {
        Some(number) => Ok(Some(number.min(MAX_COUNT))),
        None if !value.is_set() => Ok(None),
        None => Err(Refusal::invalid(format!("`{key}` must be a whole number, zero or more."))),
    }
}

pub(super) fn flag(object: Value<'_>, key: &str) -> Result<bool, Refusal> {
    let value = object.get(key);
    match value.as_bool() {
        Some(flag) => Ok(flag),
        None if !value.is_set() => Ok(false),
        None => Err(Refusal::invalid(format!("`{key}` must be true or false."))),
    }
}

pub(super) fn choices(object: Value<'_>, key: &str) -> Result<u64, Refusal> {
    match whole_number(object, key)? {
        Some(count) if count > MAX_CHOICES => {
            Err(Refusal::invalid(format!("`{key}` must be at most {MAX_CHOICES}.")))
        }
        count => Ok(count.unwrap_or(1).max(1)),
    }
}

pub(super) fn unmeterable(option: &str) -> Refusal {
    Refusal::invalid(format!(
        "`{option}` spends money that the gateway cannot meter. Send the request without it."
    ))
}

const MAX_MODEL_LENGTH: usize = 256;
const MAX_CHOICES: u64 = 128;
