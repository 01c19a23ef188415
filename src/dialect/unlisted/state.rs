//! Whether a field or an item may name something that one provider holds.

use super::{is_data, parts, words};
use crate::dialect::names::snake_case;
use crate::dialect::{Api, FieldKind};
use crate::wire::json::Value;

/// The first field or item of a request that names state, or is not known and may do so.
pub fn find_state(api: Api, root: Value<'_>) -> Option<&str> {
    let in_field = |(key, value)| state_in_field(api, key, value);
    let mut entries = root.get(api.profile().history_key).items();
    let name = root.members().find_map(in_field);
    let name = name.or_else(|| entries.find_map(|entry| state_in_entry(api, entry)))?;
    // The name comes from a client, and goes into a record.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-:".contains(&byte));
    Some(if is_plain && name.len() <= 64 { name } else { "unknown" })
}

/// Whether the key speaks of state, or the value has the form of an id and the key does not say
/// that it is only a label.
pub fn may_name_state(key: &str, value: Value<'_>) -> bool {
    holds_id(KeyHint::of(key), value)
}

fn state_in_field<'a>(api: Api, key: Value<'a>, value: Value<'a>) -> Option<&'a str> {
    let name = key.as_str()?;
    let is_state = api.field_kind(&name, value) == FieldKind::State
        || (SETTINGS.contains(&&*snake_case(&name)) && has_state_member(value));
    is_state.then(|| key.escaped())
}

fn state_in_entry<'a>(api: Api, entry: Value<'a>) -> Option<&'a str> {
    let mut items = [entry].into_iter().chain(parts(entry).items());
    let item = items.find_map(|item| state_in_item(api, item));
    item.map(Value::escaped).or_else(|| state_in_message(api, entry))
}

/// Returns the name that the item goes by.
fn state_in_item<'a>(api: Api, item: Value<'a>) -> Option<Value<'a>> {
    let is_state = |name: Value<'_>, value: Value<'_>| {
        let Some(name) = name.as_str().filter(|name| !name.is_empty()) else { return false };
        match api.known_item(&name) {
            Some(kind) => kind == FieldKind::State,
            None => may_name_state(&name, value),
        }
    };
    if api.names().items_are_keys && !parts(item).exists() {
        return item.members().find(|(key, value)| is_state(*key, *value)).map(|(key, _)| key);
    }
    Some(item.get("type")).filter(|kind| is_state(*kind, item))
}

/// This runs for each message of a history, so it reads no more of a text than its first bytes.
fn state_in_message<'a>(api: Api, message: Value<'a>) -> Option<&'a str> {
    let (role, content) = (message.get("role"), message.get("content"));
    if !role.exists() {
        return None;
    }
    // Kimi names a stored context in a message of its own, and Qwen names an uploaded file.
    if role.is("cache") {
        return Some("cache");
    }
    let text = content.first().get("text").or(content);
    if role.is("system") && text.contents().starts_with(b"fileid:") {
        return Some("fileid");
    }
    let is_state = |(key, value): &(Value<'_>, Value<'_>)| {
        let name = key.decoded();
        !MESSAGE_KEYS.iter().any(|known| known.as_bytes() == &*name)
            && is_state_member(key.escaped(), *value)
            && api.known_field(&snake_case(key.escaped())) != Some(FieldKind::Hint)
    };
    message.members().find(is_state).map(|(key, _)| key.escaped())
}

fn has_state_member(value: Value<'_>) -> bool {
    let in_member = |(key, member): (Value<'_>, Value<'_>)| {
        let key = snake_case(key.escaped());
        !is_data(&key) && (is_state_member(&key, member) || has_state_member(member))
    };
    value.members().any(in_member) || value.items().any(has_state_member)
}

/// A known object has many ids that name no state, so there the key and the value must agree.
fn is_state_member(key: &str, value: Value<'_>) -> bool {
    speaks_of_state(&snake_case(key))
        && match KeyHint::of(key) {
            KeyHint::Id => holds_id(KeyHint::Id, value),
            _ => holds_id(KeyHint::Nothing, value),
        }
}

/// What a key says of the values below it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KeyHint {
    /// They describe the call or its caller, whatever their form.
    Label,
    Nothing,
    /// Any string may name state.
    State,
    /// So may a number.
    Id,
}

impl KeyHint {
    fn of(key: &str) -> Self {
        let key = snake_case(key);
        let subject = words(&key).filter(|word| !matches!(*word, "id" | "ids")).last();
        let is_state = speaks_of_state(&key);
        match words(&key).last() {
            _ if key.ends_with("user_agent") => Self::Label,
            _ if !is_state && subject.is_some_and(|it| LABEL_WORDS.contains(&it)) => Self::Label,
            Some("id" | "ids") if !key.contains("token_id") => Self::Id,
            // A position in a stored history is a number.
            Some("turn") if is_state && !key.contains("per_turn") => Self::Id,
            _ if is_state => Self::State,
            _ => Self::Nothing,
        }
    }

    /// The hint for the member `key` of an object that has this one.
    fn inside(self, key: &str) -> Self {
        match (self, Self::of(key)) {
            (Self::Label, _) if key == "id" => self,
            (_, Self::Nothing) => self,
            (Self::Nothing, own) => own,
            (_, own) => self.max(own),
        }
    }
}

fn speaks_of_state(key: &str) -> bool {
    words(key).any(|word| STATE_WORDS.contains(&word))
}

fn holds_id(hint: KeyHint, value: Value<'_>) -> bool {
    if value.is_object() || value.is_array() {
        let in_member = |(key, member): (Value<'_>, Value<'_>)| {
            let is_tag = key.is("type") && hint <= KeyHint::Nothing;
            let is_text = member.is_string() && (key.is("text") || key.is("content"));
            !is_tag && !is_text && holds_id(hint.inside(&key.as_str().unwrap_or_default()), member)
        };
        return value.members().any(in_member) || value.items().any(|item| holds_id(hint, item));
    }
    if !value.is_string() {
        return hint == KeyHint::Id && value.is_set() && value.as_bool().is_none();
    }
    match hint {
        _ if !value.is_filled() || value.contents().starts_with(b"data:") => false,
        KeyHint::Label => false,
        KeyHint::Nothing => value.as_str().is_some_and(|text| looks_like_id(&text)),
        KeyHint::State | KeyHint::Id => true,
    }
}

/// Ids mix letters and digits, or are long, or have a well-known prefix. Names, dates, versions,
/// file names and sentences are not ids.
fn looks_like_id(text: &str) -> bool {
    if text.contains(' ') || !text.is_ascii() {
        return false;
    }
    if let Some((scheme, _)) = text.split_once("://") {
        return !matches!(scheme, "http" | "https") || text.contains("/files/");
    }
    let pieces = || text.split(|letter: char| !letter.is_ascii_alphanumeric());
    let has_pieces = pieces().nth(1).is_some();
    let is_mixed = text.contains(|letter: char| letter.is_ascii_digit())
        && text.contains(|letter: char| letter.is_ascii_alphabetic());
    let has_prefix = has_pieces && pieces().next().is_some_and(|it| ID_PREFIXES.contains(&it));
    let is_short_word = !has_pieces && text.len() < MIN_ID_LENGTH;
    pieces().any(|piece| piece.len() > MAX_WORD_LENGTH)
        || (!text.contains('.') && (has_prefix || (is_mixed && !is_short_word)))
}

#[rustfmt::skip]
const STATE_WORDS: &[&str] = &[
    "agent", "assistant", "cached", "checkpoint", "container", "continuation", "continue",
    "conversation", "cursor", "file", "files", "handle", "history", "memory", "parent", "previous",
    "ref", "reference", "resume", "resumption", "session", "snapshot", "state", "store", "stored",
    "thread", "token",
];
/// A key that ends in one of these, with or without `id`, holds a label.
#[rustfmt::skip]
const LABEL_WORDS: &[&str] = &[
    "account", "app", "application", "choice", "client", "correlation", "customer", "date",
    "device", "encoding", "experiment", "filename", "format", "guardrail",
    "guardrails", "label", "labels", "language", "locale", "model", "models", "org",
    "organization", "project", "region", "request", "span", "tag", "tags", "team", "tenant",
    "timestamp", "timezone", "title", "trace", "traceparent", "user", "version",
];
#[rustfmt::skip]
const ID_PREFIXES: &[&str] = &[
    "asst", "cachedContents", "ckpt", "conv", "ctx", "file", "files", "mem", "msg", "resp", "rs",
    "thread", "vs",
];
/// The known fields that hold a provider's settings, as opposed to an application's data.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "background_options", "compaction", "context_management", "generation_config", "multi_agent",
    "options", "output_config", "prompt_cache_options", "reasoning", "stream_options", "text",
    "thinking",
];
/// The usual members of a message, which need no closer look.
const MESSAGE_KEYS: &[&str] =
    &["role", "content", "parts", "type", "tool_calls", "tool_call_id", "name", "id", "agent"];
const MIN_ID_LENGTH: usize = 8;
const MAX_WORD_LENGTH: usize = 16;
