//! A request in the neutral form that every translated API is read into and written from.

mod adapt;
pub mod claude;
mod files;
mod options;
mod tools;
mod turns;

use std::cell::OnceCell;

use bytes::Bytes;
use foldhash::HashMap;

pub use self::options::{CacheMark, Effort, Format, Schema, StopStrings, Strictness};
pub use self::tools::{Alias, Choice, Tool, flat_name};
use super::text::{self, Text};
use super::{Deferred, Inexpressible};
use crate::dialect::Dropped;
use crate::wire::json::{Document, Value};

#[derive(Debug, Default)]
pub struct Prompt<'a> {
    pub items: Vec<Item<'a>>,
    pub tools: Vec<Tool<'a>>,
    /// The tools that a target knows by another name, or in another form, than the client does.
    pub aliases: Vec<Alias>,
    pub choice: Option<Choice<'a>>,
    pub is_serial: bool,
    pub streams: bool,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: StopStrings<'a>,
    pub effort: Option<Effort>,
    /// Whether the client asked to see the model's reasoning.
    pub shows_reasoning: bool,
    pub format: Option<Format<'a>>,
    /// Whether a final assistant message is to be continued, and not followed by another.
    pub has_prefill: bool,
    /// Whether the tools came as Chat's `functions`, whose client expects a `function_call`.
    pub has_legacy_functions: bool,
    /// Asks the provider to cache the whole prompt.
    pub cache_mark: Option<CacheMark>,
    /// Whether the target is the same Claude model that the request was written for.
    pub keeps_thinking: bool,
    /// Whether the target is that model, in the API that takes its `betas`.
    pub keeps_betas: bool,
    pub betas: Vec<String>,
    pub deferred: Deferred,
    pub dropped: Dropped,
    /// The positions of `tools` by name, and how many declarations and changes they came from.
    names: HashMap<Text<'a>, usize>,
    declarations: usize,
    /// Gemini's signatures, by the ids of their calls.
    signatures: HashMap<Text<'a>, &'a str>,
    /// Room for a body that the prompt borrows from in place of the client's.
    rewritten: Option<&'a OnceCell<Document>>,
}

/// One piece of the conversation. APIs differ in how they group these into messages.
#[derive(Debug)]
pub enum Item<'a> {
    System(Text<'a>),
    User(Part<'a>),
    Assistant(Text<'a>),
    /// Plain and unsigned.
    Reasoning(&'a str),
    /// Claude's signed reasoning. It is read only under [`Prompt::keeps_thinking`].
    Sealed {
        text: &'a str,
        seal: claude::Seal,
    },
    ToolCall {
        id: Text<'a>,
        name: Text<'a>,
        arguments: Arguments<'a>,
    },
    Result {
        id: Text<'a>,
        parts: Parts<'a>,
        is_error: bool,
    },
    /// Asks the provider to cache all that comes before it.
    CacheMark {
        mark: CacheMark,
        is_assistants: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

pub type Parts<'a> = smallvec::SmallVec<[Part<'a>; 1]>;

#[derive(Debug)]
pub enum Part<'a> {
    Text(Text<'a>),
    Image { source: Source<'a>, detail: &'a str },
    File { source: Source<'a>, name: &'a str },
}

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Url(&'a str),
    Base64 { media_type: &'a str, data: &'a str },
}

#[derive(Clone, Copy, Debug)]
pub enum Arguments<'a> {
    /// The contents of a string that should hold JSON.
    Text(&'a str),
    Object(&'a str),
    /// The free text of a custom tool.
    Custom(&'a str),
}

impl<'a> Prompt<'a> {
    pub(super) fn new(rewritten: &'a OnceCell<Document>) -> Self {
        Self { rewritten: Some(rewritten), ..Self::default() }
    }

    /// Parses a body that a reader has rewritten, and keeps it for as long as the prompt lives.
    pub fn keep(&mut self, body: Bytes) -> Result<Value<'a>, Inexpressible> {
        match (self.rewritten.take(), Document::parse(body)) {
            (Some(room), Ok(document)) => Ok(room.get_or_init(|| document).root()),
            _ => Err(Inexpressible::new("body", "is too large or too deeply nested")),
        }
    }

    pub fn add_signature(&mut self, call_id: Text<'a>, signature: &'a str) {
        if !signature.is_empty() {
            self.signatures.entry(call_id).or_insert(signature);
        }
    }

    pub fn signature(&self, call_id: &str) -> Option<&'a str> {
        self.signatures.get(call_id).copied()
    }

    /// Adds one part of a message.
    pub fn add_part(&mut self, role: Role, part: Part<'a>) -> Result<(), Inexpressible> {
        self.items.push(match (role, part) {
            (Role::System | Role::Assistant, Part::Text(text)) if text.is_empty() => return Ok(()),
            (Role::System, Part::Text(text)) => Item::System(text),
            (Role::Assistant, Part::Text(text)) => Item::Assistant(text),
            (Role::Assistant, _) => {
                return Err(Inexpressible::new("content", "has an attachment of the assistant's"));
            }
            // Most APIs take only text in a system message.
            (Role::User | Role::System, part) => Item::User(part),
        });
        Ok(())
    }

    /// Marks the latest item, if `holder` asks for that.
    pub fn add_cache_mark(&mut self, holder: Value<'_>) {
        if let Some(mark) = CacheMark::read(holder) {
            self.mark_latest(mark);
        }
    }

    pub fn mark_latest(&mut self, mark: CacheMark) {
        let is_assistants = self.items.last().is_some_and(Item::is_assistants);
        self.items.push(Item::CacheMark { mark, is_assistants });
    }

    /// Adds to the end of the opening system text.
    pub fn add_instruction(&mut self, text: String) {
        let opening = self.items.len() - self.split().1.len();
        self.items.insert(opening, Item::System(text.into()));
    }

    /// Appends the sampling options and `stream`, under the keys that most APIs use.
    pub fn write_options(&self, out: &mut String) {
        for (key, value) in [("temperature", self.temperature), ("top_p", self.top_p)] {
            value.inspect(|value| add!(out, r#""{key}":{value}"#));
        }
        if self.streams {
            add!(out, r#""stream":true"#);
        }
    }

    /// Notes that the target is not given the history's reasoning, if it has any.
    pub fn note_dropped_reasoning(&mut self) {
        if self.items.iter().any(|item| matches!(item, Item::Reasoning(_))) {
            self.dropped.add("reasoning");
        }
    }

    /// The system text that the prompt opens with, and the rest of it.
    pub fn split(&self) -> (impl Iterator<Item = &str> + Clone, &[Item<'a>]) {
        let opening = self.items.iter().take_while(|item| item.may_open_prompt()).count();
        (self.items[..opening].iter().filter_map(Item::text), &self.items[opening..])
    }
}

impl<'a> Item<'a> {
    pub fn is_assistants(&self) -> bool {
        match self {
            Self::Assistant(_)
            | Self::Reasoning(_)
            | Self::Sealed { .. }
            | Self::ToolCall { .. } => true,
            Self::System(_) | Self::User(_) | Self::Result { .. } => false,
            Self::CacheMark { is_assistants, .. } => *is_assistants,
        }
    }

    fn may_open_prompt(&self) -> bool {
        matches!(self, Self::System(_) | Self::CacheMark { .. })
    }

    pub fn parts(&self) -> &[Part<'a>] {
        match self {
            Self::User(part) => std::slice::from_ref(part),
            Self::Result { parts, .. } => parts,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::System(text) | Self::Assistant(text) | Self::User(Part::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl Role {
    pub fn read(field: &str, role: Value<'_>) -> Result<Self, Inexpressible> {
        match role.contents() {
            b"user" => Ok(Self::User),
            b"assistant" => Ok(Self::Assistant),
            b"system" | b"developer" => Ok(Self::System),
            _ => Err(Inexpressible::unmatched(field)),
        }
    }
}

impl Part<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Refuses a member that should be a list. Otherwise it would be read as empty and silently lost.
pub fn expect_list(root: Value<'_>, key: &str) -> Result<(), Inexpressible> {
    match root.get(key) {
        list if list.is_filled() && !list.is_array() => {
            Err(Inexpressible::new(key, "must be a list"))
        }
        _ => Ok(()),
    }
}

/// The parts of a message's content, of which a string is one.
pub fn content_parts<'a>(
    field: &str,
    content: Value<'a>,
) -> Result<impl Iterator<Item = Value<'a>> + use<'a>, Inexpressible> {
    let is_one_part = content.is_string() || content.get("type").is_string();
    if content.is_set() && !content.is_array() && !is_one_part {
        return Err(Inexpressible::unmatched(field));
    }
    Ok(content.items().chain(is_one_part.then_some(content)))
}

pub fn finite(number: Value<'_>) -> Option<f64> {
    number.as_f64().filter(|number| number.is_finite())
}

/// Writes a result's text as one string, for an API that has no flag for a failure.
pub fn write_result_text(out: &mut String, parts: &[Part<'_>], is_error: bool) {
    let texts = parts.iter().filter_map(Part::text);
    text::join(out, failure_label(parts, is_error).into_iter().chain(texts), r"\n");
}

/// What goes before a failed result that does not itself say that it failed.
pub fn failure_label(parts: &[Part<'_>], is_error: bool) -> Option<&'static str> {
    let says_so =
        |text: &str| text.chars().take(40).collect::<String>().to_lowercase().contains("error");
    (is_error && !parts.iter().find_map(Part::text).is_some_and(says_so)).then_some("Error:")
}

impl<'a> Source<'a> {
    pub fn of_url(url: &'a str) -> Self {
        let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        inline.map_or(Self::Url(url), |(media_type, data)| Self::Base64 { media_type, data })
    }
}

impl std::fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url),
            Self::Base64 { media_type, data } => write!(f, "data:{media_type};base64,{data}"),
        }
    }
}

impl<'a> Arguments<'a> {
    /// Some clients send as an object what their API has as a string.
    pub fn of(value: Value<'a>) -> Self {
        if value.is_object() { Self::Object(value.json()) } else { Self::Text(value.escaped()) }
    }

    pub fn as_text(self) -> Text<'a> {
        match self {
            Self::Text("") => "{}".into(),
            Self::Text(text) => text.into(),
            _ => text::escape(&self.as_object()).into(),
        }
    }

    pub fn as_object(self) -> Text<'a> {
        match self {
            Self::Object(json) => json.into(),
            Self::Custom(input) => format!(r#"{{"input":"{input}"}}"#).into(),
            Self::Text(text) if text::is_blank(text) => "{}".into(),
            // A call that was cut off stays in the history, where its result explains the error.
            Self::Text(text) => text::object_in(text)
                .unwrap_or_else(|| format!(r#"{{"invalid_json":"{text}"}}"#))
                .into(),
        }
    }
}
