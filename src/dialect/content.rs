//! The one walk over a request's body, which finds all that is not ordinary text.

use super::Api;
use super::extras::CacheLifetime;
use crate::wire::json::Value;

/// What an API says that a member of a request holds.
#[derive(Clone, Copy)]
pub enum Content {
    /// Base64 that the provider decodes.
    Inline(Media),
    /// An attachment that the provider fetches, by its URL or its id.
    Linked(Media),
    /// Encrypted reasoning, or token ids.
    Tokens,
    /// What a provider restores its own state from. Its length says nothing of the tokens in that.
    StateToken,
    /// A tool's arguments, results or schema, which reach the model as text whatever they look like.
    ToolData,
    /// The definition of a tool, or of several.
    Tools,
    /// A request for citations, which the provider explains to the model.
    Citations,
    CacheLifetime(CacheLifetime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Media {
    Text,
    Image,
    Audio,
    Video,
    /// A PDF, or a file of any other type.
    Document,
}

/// Reports each such value, in the order of the text.
pub fn walk<'a>(container: Value<'a>, found: &mut impl FnMut(Value<'a>, Content)) {
    container.walk(|object, key, value| {
        let content = match key.contents() {
            b"arguments" => value.is_object().then_some(Content::ToolData),
            name if is_ordinary(name) => None,
            _ => ask(object, key, value),
        };
        content.map(|content| found(value, content)).is_none()
    });
}

/// The keys that make up most of a long history. No API needs to be asked about them.
#[inline(always)]
pub fn is_ordinary(key: &[u8]) -> bool {
    matches!(
        key,
        b"role"
            | b"type"
            | b"text"
            | b"content"
            | b"parts"
            | b"id"
            | b"name"
            | b"function"
            | b"output"
            | b"call_id"
            | b"tool_calls"
            | b"tool_call_id"
            | b"tool_use_id"
            | b"model"
            | b"messages"
    )
}

/// Every API is asked, because compatible servers accept one API's parts in another's request.
fn ask<'a>(owner: Value<'a>, key: Value<'a>, value: Value<'a>) -> Option<Content> {
    match &*key.decoded() {
        b"tools" | b"functions" => Some(Content::Tools),
        key if key.ends_with(b"_tools")
            && value.first().is_object()
            && key != b"executed_tools" =>
        {
            Some(Content::Tools)
        }
        b"definition"
            if value.get("type").is_string() || owner.get("type").is("tool_definition") =>
        {
            Some(Content::Tools)
        }
        b"schema" | b"properties" | b"metadata" => Some(Content::ToolData),
        b"ttl" => Some(Content::CacheLifetime(CacheLifetime::of(value))),
        b"data" if value.is_string() && !owner.get("type").is("text") => {
            let keys = Api::ALL.iter().flat_map(|api| api.profile().media_type_keys);
            match keys.map(|key| owner.get(key)).find(|found| found.is_filled()) {
                Some(media_type) => Some(Content::Inline(Media::of(media_type.contents()))),
                // Sound may have a `format` and no media type. So may encrypted reasoning.
                None if owner.get("type").is("reasoning.encrypted") => Some(Content::Tokens),
                None => owner.get("format").is_filled().then_some(Content::Inline(Media::Audio)),
            }
        }
        key => Api::ALL.iter().find_map(|api| api.dialect().content(owner, key, value)),
    }
}

impl Content {
    pub fn of_data_url(url: Value<'_>) -> Option<Self> {
        url.contents().strip_prefix(b"data:").map(|rest| Self::Inline(Media::of(rest)))
    }

    /// `media` is what the URL leads to, unless it is a data URL, which states its own type.
    pub fn of_url(url: Value<'_>, media: Media) -> Option<Self> {
        Self::of_data_url(url)
            .or((url.is_string() && url.is_filled()).then_some(Self::Linked(media)))
    }
}

impl Media {
    /// Reads text that begins with a media type.
    pub fn of(media_type: &[u8]) -> Self {
        [
            ("text", Self::Text),
            ("image", Self::Image),
            ("audio", Self::Audio),
            ("video", Self::Video),
        ]
        .into_iter()
        .find(|(name, _)| media_type.starts_with(name.as_bytes()))
        .map_or(Self::Document, |(_, media)| media)
    }
}
