//! Presets: what `presets.toml` says of each provider, which a config's own keys override.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::dialect::model_quirks::Models;
use crate::dialect::quirks::{IdRule, Quirks, ReasoningContent, ToolChoices};
use crate::dialect::{Api, CapField, KeyHeader};
use crate::wire::glob::Glob;

/// The name of a preset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Provider(&'static str);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Preset {
    pub base_url: Option<String>,
    pub apis: Vec<Api>,
    pub api_key_env: Option<String>,
    /// Whether the server usually runs one request at a time.
    pub one_at_a_time: bool,
    quirks: QuirksTable,
}

/// The manual's page on providers says what each key means.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QuirksTable {
    pub auth_header: Option<KeyHeader>,
    output_cap_field: Option<CapField>,
    chat_path: Option<String>,
    tool_ids: Option<IdRule>,
    tool_choice: Option<ToolChoices>,
    reasoning_content: Option<ReasoningContent>,
    writes_reasoning: Option<bool>,
    signed_thinking: Option<bool>,
    foreign_reasoning: Option<bool>,
    thought_signatures: Option<bool>,
    function_ids: Option<bool>,
    stream_options: Option<bool>,
    developer_role: Option<bool>,
    refused_hints: Option<Vec<String>>,
    betas: Option<Vec<Glob>>,
    refused_betas: Option<Vec<Glob>>,
    late_system: Option<bool>,
    user_after_tool: Option<bool>,
    attachments: Option<bool>,
    json_schema: Option<bool>,
    cache_control: Option<bool>,
    caps_reasoning: Option<bool>,
    fixed_sampling: Option<Models>,
    reasoning_models: Option<Models>,
    refuses_effort: Option<Models>,
    always_reasons: Option<Models>,
    tools_need_responses: Option<Models>,
    refuses_stop: Option<Models>,
    refuses_forced_tool: Option<Models>,
}

impl Provider {
    pub const SIMULATOR: Self = Self("simulator");

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn all() -> impl Iterator<Item = Self> {
        PRESETS.keys().filter(|name| *name != ANY).map(|name| Self(name))
    }
}

impl Preset {
    pub fn of(provider: Option<Provider>) -> &'static Self {
        &PRESETS[provider.map_or(ANY, |provider| provider.0)]
    }

    /// Returns the header for the key, if it is not the API's usual one, and the other quirks.
    pub fn quirks(&self, own: &QuirksTable) -> (Option<KeyHeader>, Quirks) {
        let layers = [own, &self.quirks];
        macro_rules! first {
            ($key:ident) => {
                layers.iter().find_map(|layer| layer.$key.as_ref()).cloned()
            };
        }
        let quirks = Quirks {
            output_cap_field: first!(output_cap_field),
            chat_path: first!(chat_path).unwrap_or_default(),
            tool_ids: first!(tool_ids),
            tool_choice: first!(tool_choice).unwrap_or(ToolChoices::All),
            reasoning_content: first!(reasoning_content),
            writes_reasoning: first!(writes_reasoning).unwrap_or(false),
            signed_thinking: first!(signed_thinking).unwrap_or(false),
            foreign_reasoning: first!(foreign_reasoning),
            thought_signatures: first!(thought_signatures).unwrap_or(false),
            function_ids: first!(function_ids).unwrap_or(true),
            stream_options: first!(stream_options).unwrap_or(true),
            developer_role: first!(developer_role).unwrap_or(true),
            refused_hints: first!(refused_hints).unwrap_or_default(),
            betas: first!(betas),
            refused_betas: first!(refused_betas).unwrap_or_default(),
            late_system: first!(late_system).unwrap_or(true),
            user_after_tool: first!(user_after_tool).unwrap_or(true),
            attachments: first!(attachments).unwrap_or(true),
            json_schema: first!(json_schema).unwrap_or(true),
            cache_control: first!(cache_control).unwrap_or(false),
            caps_reasoning: first!(caps_reasoning).unwrap_or(true),
            fixed_sampling: first!(fixed_sampling).unwrap_or_default(),
            reasoning_models: first!(reasoning_models).unwrap_or_default(),
            refuses_effort: first!(refuses_effort).unwrap_or_default(),
            always_reasons: first!(always_reasons).unwrap_or_default(),
            tools_need_responses: first!(tools_need_responses).unwrap_or_default(),
            refuses_stop: first!(refuses_stop).unwrap_or_default(),
            refuses_forced_tool: first!(refuses_forced_tool).unwrap_or_default(),
        };
        (first!(auth_header), quirks)
    }
}

impl<'de> Deserialize<'de> for Provider {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::all().find(|known| known.0.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let known: Vec<_> = Self::all().map(Self::name).collect();
            D::Error::custom(format!("expected one of {}", known.join(", ")))
        })
    }
}

static PRESETS: LazyLock<BTreeMap<String, Preset>> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).expect("the presets are valid"));

/// The table for an upstream that names no preset.
const ANY: &str = "any";
