//! What a request may be billed for beyond its own text, in terms common to the APIs.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use super::content::{Content, Media};
use super::premium::Premium;
use super::usage::MAX_COUNT;
use super::{Edits, Request, openrouter};
use crate::error::Refusal;
use crate::wire::json::{Splice, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    /// Whether the provider adds a history or a prompt that it holds.
    pub stored_history: bool,
    /// Present if the body does not bound the tokens of some attachment. It is a hash of all such
    /// attachments, so it is the same for the same ones.
    pub attachments: Option<u64>,
    /// Whether any attachment may hold sound, as a video does.
    pub has_audio: bool,
    pub has_image: bool,
    /// The tools that the provider runs.
    pub tools: Vec<ProviderTool>,
    /// The models that may answer in place of the one that is asked for.
    pub other_models: Vec<SecondModel>,
    pub premium: Premium,
    /// The longest that it asks for.
    pub cache_lifetime: CacheLifetime,
    /// Whether the provider carries on with it after the connection has closed.
    pub is_background: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderTool {
    /// Its name in `[fees]`: a neutral one such as `web_search`, or else its own type.
    pub name: String,
    /// The limit that the request sets on its uses.
    pub max_uses: Option<u64>,
    /// The kind of limit that [`Edits::max_tool_uses`] sets for it. `None` if the API has none.
    pub use_limit: Option<UseLimit>,
    /// Present if it runs a model of its own.
    pub advisor: Option<Advisor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UseLimit {
    PerTool,
    /// One limit counts the uses of all the tools of this kind together.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advisor {
    pub model: SecondModel,
    /// The limit that the request sets on the output of each use.
    pub output_cap: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecondModel {
    Named(String),
    /// The provider or the first model chooses it. This is the option that allows that.
    Unnamed(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheLifetime {
    #[default]
    Usual,
    OneHour,
    TwelveHours,
}

/// Where an API's requests ask for more than text.
pub trait ExtrasFormat {
    /// Reads a value that is [`Content::Tools`], wherever in the request it lies.
    fn read_tools(&self, tools: Value<'_>, extras: &mut Extras);

    /// Reads the request's own options. All its tools have been read by then.
    fn read_extras(&self, root: Value<'_>, extras: &mut Extras);

    /// Applies [`Edits::max_tool_uses`] and [`Edits::tool_output_cap`].
    fn limit_tools<'a>(&self, splice: &mut Splice<'a>, request: &'a Request, edits: &Edits<'_>);
}

impl Extras {
    /// Takes in one finding of the walk over the body.
    pub(super) fn note(&mut self, format: &dyn ExtrasFormat, value: Value<'_>, content: Content) {
        if let Content::Inline(media) | Content::Linked(media) = content {
            self.has_audio |= matches!(media, Media::Audio | Media::Video);
            self.has_image |= matches!(media, Media::Image | Media::Document);
        }
        match content {
            Content::Linked(Media::Image) => {}
            // A document is compressed, so its size says little about its tokens.
            Content::Linked(_) | Content::Inline(Media::Document) => self.add_attachment(value),
            Content::Tools => format.read_tools(value, self),
            Content::CacheLifetime(lifetime) => {
                self.cache_lifetime = self.cache_lifetime.max(lifetime);
            }
            Content::Inline(_)
            | Content::Tokens
            | Content::StateToken
            | Content::ToolData
            | Content::Citations => {}
        }
    }

    /// Adds what the request's own options say, after the walk.
    pub(super) fn finish(
        mut self,
        format: &dyn ExtrasFormat,
        root: Value<'_>,
        model: &str,
    ) -> Result<Self, Refusal> {
        self.premium = Premium::of(root);
        format.read_extras(root, &mut self);
        if let Some(search) = ProviderTool::implied_by(model)
            && !self.tools.iter().any(|tool| tool.name == search.name)
        {
            self.add_tool(search);
        }
        if self.tools.len().max(self.other_models.len()) > MAX_ENTRIES {
            return Err(Refusal::invalid(format!(
                "A request may have at most {MAX_ENTRIES} provider-run tools, and as many models."
            )));
        }
        Ok(self)
    }

    /// Whether all that it may be billed for is one model's tokens, at their list price.
    pub fn has_only_tokens(&self) -> bool {
        self.tools.is_empty() && self.other_models.is_empty() && self.premium == Premium::default()
    }

    /// Every model that may be billed, other than the one that is asked for.
    pub fn second_models(&self) -> impl Iterator<Item = &SecondModel> {
        let advisors = self.tools.iter().filter_map(|tool| tool.advisor.as_ref());
        self.other_models.iter().chain(advisors.map(|advisor| &advisor.model))
    }

    pub(super) fn add_tool(&mut self, tool: ProviderTool) {
        if self.tools.len() <= MAX_ENTRIES {
            self.tools.push(tool);
        }
    }

    pub(super) fn add_model(&mut self, model: SecondModel) {
        if self.other_models.len() <= MAX_ENTRIES {
            self.other_models.push(model);
        }
    }

    /// Reads a tool that has a `type`. `describe` is asked about the API's own types, which it gets
    /// without their versions, and answers `None` for those that are known to run in the client.
    pub(super) fn read_typed_tool(
        &mut self,
        tool: Value<'_>,
        describe: impl FnOnce(&str) -> Option<ProviderTool>,
    ) {
        for key in ["cache_control", "caching"] {
            self.cache_lifetime =
                self.cache_lifetime.max(CacheLifetime::of(tool.get(key).get("ttl")));
        }
        let kind = tool.get("type");
        if matches!(&*kind.decoded(), b"" | b"function" | b"custom")
            || openrouter::read_tool(tool, self)
        {
            return;
        }
        if let Some(tool) = describe(without_version(&kind.as_str().unwrap_or_default())) {
            self.add_tool(tool);
        }
    }

    /// Its length and its two ends tell one file from another, at a cost that does not grow with it.
    fn add_attachment(&mut self, value: Value<'_>) {
        let (bytes, mut hasher) = (value.raw(), DefaultHasher::new());
        let end = bytes.len().min(HASHED_BYTES);
        (self.attachments, bytes.len(), &bytes[..end], &bytes[bytes.len() - end..])
            .hash(&mut hasher);
        self.attachments = Some(hasher.finish());
    }
}

impl ProviderTool {
    pub(super) fn new(name: &str) -> Self {
        Self { name: shortened(name), max_uses: None, use_limit: None, advisor: None }
    }

    /// A tool whose own `limit` member bounds its uses.
    pub(super) fn with_limit(name: &str, limit: Value<'_>) -> Self {
        Self { max_uses: count(limit), use_limit: Some(UseLimit::PerTool), ..Self::new(name) }
    }

    /// The search that some models make whether or not they are given a tool.
    pub fn implied_by(model: &str) -> Option<Self> {
        let model = model.as_bytes();
        let name = &model[model.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1)..];
        let marks_search = |at: usize| match name[at] {
            b':' => name[at..].starts_with(b":online"),
            b'-' => {
                name[at..].starts_with(b"-search-preview") || name[at..].starts_with(b"-search-api")
            }
            _ => false,
        };
        let searches = name.starts_with(b"sonar")
            || matches!(name, b"compound" | b"compound-mini")
            || (0..name.len()).any(marks_search);
        searches.then(|| Self::new(WEB_SEARCH))
    }
}

impl SecondModel {
    /// `option` is the part of the request that holds `name`.
    pub(super) fn of(name: Value<'_>, option: &'static str) -> Self {
        match name.as_str().filter(|name| !name.is_empty() && name.len() <= MAX_NAME_LENGTH) {
            Some(name) => Self::Named(name.into_owned()),
            None => Self::Unnamed(option),
        }
    }
}

impl CacheLifetime {
    /// A lifetime that is not known counts as the longest.
    pub(super) fn of(ttl: Value<'_>) -> Self {
        match ttl.as_str().as_deref() {
            None | Some("5m" | "30m") => Self::Usual,
            Some("1h") => Self::OneHour,
            Some(_) => Self::TwelveHours,
        }
    }
}

/// A version is a date, as in `web_search_20250305` and `web_search_2025_08_26`.
pub(super) fn without_version(kind: &str) -> &str {
    let name = kind.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    if kind[name.len()..].starts_with("_20") { name } else { kind }
}

/// A limit that a request sets. Some servers read zero as no limit.
pub(super) fn count(limit: Value<'_>) -> Option<u64> {
    limit.as_u64().filter(|limit| *limit > 0).map(|limit| limit.min(MAX_COUNT))
}

/// Sets the member `key` to `limit`, unless it is that low already.
pub(super) fn lower<'a>(splice: &mut Splice<'a>, object: Value<'a>, key: &str, limit: Option<u64>) {
    if let Some(limit) = limit
        && object.get(key).as_u64().is_none_or(|own| own > limit)
    {
        splice.set(object, key, limit.to_string());
    }
}

/// A name from a request, at a length that is fit to keep and to quote.
pub(super) fn shortened(name: &str) -> String {
    match name.len() {
        ..=MAX_NAME_LENGTH => name.to_owned(),
        _ => name.chars().take(MAX_NAME_LENGTH).collect(),
    }
}

pub(super) const WEB_SEARCH: &str = "web_search";
pub(super) const WEB_FETCH: &str = "web_fetch";
pub(super) const CODE_EXECUTION: &str = "code_execution";
pub(super) const TOOL_SEARCH: &str = "tool_search";
pub(super) const MCP: &str = "mcp";

/// The smallest output cap that Anthropic accepts for an advisor.
pub const MIN_ADVISOR_CAP: u64 = 1_024;
const MAX_ENTRIES: usize = 256;
const MAX_NAME_LENGTH: usize = 256;
const HASHED_BYTES: usize = 2_048;

#[cfg(test)]
mod tests;
