//! How a provider, or one of its models, departs from the API that it speaks.

use std::borrow::Cow;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::model_quirks::{ModelQuirk, ModelTable, Models};
use crate::wire::glob::Glob;
use crate::wire::json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(Default))]
pub struct Quirks {
    /// The one name under which it reads a Chat request's output cap.
    pub output_cap_field: Option<CapField>,
    /// What comes between the base URL and the paths of Chat and embeddings.
    pub chat_path: String,
    pub tool_ids: Option<IdRule>,
    pub tool_choice: ToolChoices,
    pub reasoning_content: Option<ReasoningContent>,
    /// Whether it writes `reasoning` in a Chat message, and so accepts that key in a history.
    pub writes_reasoning: bool,
    /// Whether it refuses a thinking block without a signature, whoever wrote it.
    pub signed_thinking: bool,
    /// Whether it takes reasoning that another upstream of the same API signed or encrypted.
    pub foreign_reasoning: Option<bool>,
    /// Whether a Chat tool call needs one of Gemini's signatures.
    pub thought_signatures: bool,
    /// Whether it takes an `id` on Gemini's function calls and their results.
    pub function_ids: bool,
    /// Whether it takes `stream_options`.
    pub stream_options: bool,
    /// Whether it knows the role `developer` in Chat.
    pub developer_role: bool,
    /// Fields of a Chat request that it refuses, and that an answer can do without.
    pub refused_hints: Vec<String>,
    /// The betas of Messages that it takes, if not all, and those that it refuses all the same.
    pub betas: Option<Vec<Glob>>,
    pub refused_betas: Vec<Glob>,
    /// Whether a system message may come after the first message.
    pub late_system: bool,
    /// Whether a user's message may come straight after a tool's in Chat.
    pub user_after_tool: bool,
    pub attachments: bool,
    pub json_schema: bool,
    /// Whether it caches a prompt only when it is asked to.
    pub cache_control: bool,
    /// Whether its output cap bounds reasoning too.
    pub caps_reasoning: bool,
    /// Models that refuse `temperature` and `top_p`.
    pub fixed_sampling: Models,
    /// Models that take a reasoning effort.
    pub reasoning_models: Models,
    /// Models that refuse any reasoning effort.
    pub refuses_effort: Models,
    /// Models that refuse the effort `none`.
    pub always_reasons: Models,
    /// Models that take tools in Chat only with reasoning off.
    pub tools_need_responses: Models,
    /// Models that refuse stop strings.
    pub refuses_stop: Models,
    /// Models that cannot be made to call a tool.
    pub refuses_forced_tool: Models,
}

/// The two names of a Chat request's output cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    MaxTokens,
    MaxCompletionTokens,
}

/// What a tool call's id may look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdRule {
    Any,
    /// At most 40 characters.
    Short,
    /// At most 64 letters, digits, `_` and `-`.
    Plain,
    /// Exactly nine letters and digits.
    Nine,
}

/// Which forms of `tool_choice` it obeys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoices {
    #[default]
    All,
    Strings,
    None,
}

/// What it wants of `reasoning_content` in a Chat history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningContent {
    Refused,
    Accepted,
    /// On every turn that has tool calls.
    Required,
}

impl Quirks {
    /// Takes from the catalogue each list of models that the config does not give.
    pub fn use_catalogue(&mut self, table: &Arc<ModelTable>) {
        for (models, quirk) in [
            (&mut self.fixed_sampling, ModelQuirk::FixedSampling),
            (&mut self.reasoning_models, ModelQuirk::ReasoningModels),
            (&mut self.refuses_effort, ModelQuirk::RefusesEffort),
            (&mut self.always_reasons, ModelQuirk::AlwaysReasons),
            (&mut self.tools_need_responses, ModelQuirk::ToolsNeedResponses),
            (&mut self.refuses_stop, ModelQuirk::RefusesStop),
            (&mut self.refuses_forced_tool, ModelQuirk::RefusesForcedTool),
        ] {
            if *models == Models::Unset {
                *models = Models::Catalogued(quirk, table.clone());
            }
        }
    }

    /// Whether a Chat request with tools must, and can, turn this model's reasoning off.
    pub fn needs_reasoning_off(&self, model: &str) -> bool {
        self.tools_need_responses.contains(model) && !self.always_reasons.contains(model)
    }

    /// Whether `model` is known to refuse an effort that a request has.
    pub fn refuses_this_effort(&self, model: &str, effort: Value<'_>) -> bool {
        effort.is_set() && self.takes_no_effort(model)
            || effort.is("none") && self.always_reasons.contains(model)
    }

    /// Being listed in `reasoning_models` wins, so that the config can overrule the catalogue with it.
    pub fn takes_no_effort(&self, model: &str) -> bool {
        self.refuses_effort.contains(model) && !self.reasoning_models.contains(model)
    }

    /// The field of a request that `model` is known to refuse, and that cannot be left out.
    pub fn refused_field(&self, model: &str, root: Value<'_>) -> Option<&'static str> {
        if self.refuses_forced_tool.contains(model) && forces_a_tool(root) {
            return Some("tool_choice");
        }
        let stop = || ["stop", "stop_sequences"].into_iter().find(|key| root.get(key).is_filled());
        self.refuses_stop.contains(model).then(stop).flatten()
    }
}

fn forces_a_tool(root: Value<'_>) -> bool {
    let (choice, in_converse) = (root.get("tool_choice"), root.get("toolConfig").get("toolChoice"));
    let mode = choice.get("allowed_tools").or(choice).get("mode").or(choice.get("type")).or(choice);
    !matches!(mode.contents(), b"" | b"auto" | b"none")
        || in_converse.get("any").or(in_converse.get("tool")).is_set()
}

impl IdRule {
    pub fn allows(self, id: &str) -> bool {
        match self {
            Self::Any => !id.is_empty(),
            Self::Short => (1..=40).contains(&id.len()),
            Self::Plain => is_plain(id),
            Self::Nine => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        }
    }

    /// `id` if it is allowed, and otherwise one that follows from it alone.
    pub fn fit(self, id: &str) -> Cow<'_, str> {
        if self.allows(id) { id.into() } else { self.derive(id).into() }
    }

    /// The same on every turn and every node, so that nothing needs to be stored.
    pub fn derive(self, seed: &str) -> String {
        match self {
            Self::Nine => letters(seed, 9),
            _ => format!("call_{}", letters(seed, 24)),
        }
    }
}

/// Whether every API takes this as an id or as a tool's name.
pub fn is_plain(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A hash of `seed`, as up to 32 letters and digits.
pub fn letters(seed: &str, count: usize) -> String {
    const ALPHABET: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let hash = digest(&SHA256, seed.as_bytes());
    hash.as_ref()
        .iter()
        .take(count)
        .map(|byte| char::from(ALPHABET[usize::from(*byte) % 62]))
        .collect()
}

/// The `extra_content` in which Google's Chat endpoint keeps a call's signature.
pub fn signature_content(signature: &str) -> String {
    format!(r#"{{"google":{{"thought_signature":"{signature}"}}}}"#)
}

/// The signature in the `extra_content` of a Chat call.
pub fn signature_of(call: Value<'_>) -> Value<'_> {
    call.get("extra_content").get("google").get("thought_signature")
}

/// What goes between a tool's message and a user's, where one may not follow the other.
pub const FILLER_MESSAGE: &str = r#"{"role":"assistant","content":"Noted."}"#;
