//! What is known of each provider. A preset is only data, and every part of it can be overridden.

use serde::Deserialize;

use super::KeyHeader;
use crate::api::{Api, CapField};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
    Ollama,
    /// The built-in stand-in, reached without a network.
    Simulator,
}

#[derive(Default)]
pub(super) struct Preset {
    pub base_url: Option<&'static str>,
    pub apis: &'static [Api],
    pub api_key_env: Option<&'static str>,
    pub quirks: Quirks,
}

/// How a provider departs from the API that it speaks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// Where the key goes, if not where the API usually has it.
    pub auth_header: Option<KeyHeader>,
    /// The one name under which it reads a Chat request's output cap.
    pub output_cap_field: Option<CapField>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QuirksTable {
    auth_header: Option<KeyHeader>,
    output_cap_field: Option<CapField>,
}

impl QuirksTable {
    pub fn over(&self, quirks: Quirks) -> Quirks {
        Quirks {
            auth_header: self.auth_header.or(quirks.auth_header),
            output_cap_field: self.output_cap_field.or(quirks.output_cap_field),
        }
    }
}

impl Provider {
    /// The variable that each preset reads its key from.
    pub fn key_variables() -> impl Iterator<Item = &'static str> {
        let all = <Self as clap::ValueEnum>::value_variants();
        all.iter().filter_map(|provider| provider.preset().api_key_env)
    }

    pub fn preset(self) -> Preset {
        let hosted = |base_url, apis, api_key_env| Preset {
            base_url: Some(base_url),
            apis,
            api_key_env: Some(api_key_env),
            quirks: Quirks::default(),
        };
        let capped_by = |field| Quirks { output_cap_field: Some(field), ..Quirks::default() };
        match self {
            Self::OpenAi => Preset {
                quirks: capped_by(CapField::MaxCompletionTokens),
                ..hosted(
                    "https://api.openai.com/v1",
                    &[Api::Chat, Api::Responses],
                    "OPENAI_API_KEY",
                )
            },
            Self::Anthropic => {
                hosted("https://api.anthropic.com/v1", &[Api::Messages], "ANTHROPIC_API_KEY")
            }
            Self::Gemini => hosted(
                "https://generativelanguage.googleapis.com/v1beta",
                &[Api::Gemini],
                "GEMINI_API_KEY",
            ),
            Self::Ollama => Preset {
                base_url: Some("http://127.0.0.1:11434/v1"),
                apis: &[Api::Chat],
                api_key_env: None,
                quirks: capped_by(CapField::MaxTokens),
            },
            Self::Simulator => Preset {
                base_url: Some("http://simulator/v1"),
                apis: &[Api::Chat, Api::Responses, Api::Messages, Api::Gemini],
                ..Preset::default()
            },
        }
    }
}
