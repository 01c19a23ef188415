//! What the gateway knows of each provider API. No I/O and no clock.
//!
//! One module per API reads its requests, events and replies. The rest of the gateway sees only
//! [`Request`], [`Reader`] and [`ProviderError`].

mod chat;
mod dropped;
pub mod error;
pub mod estimate;
mod fault;
mod gemini;
mod history;
mod masking;
mod mend;
mod messages;
pub mod premium;
pub mod quirks;
mod reader;
mod request;
mod responses;
mod screen;
mod state;
pub mod translate;
mod usage;

use std::fmt;

use serde::Deserialize;

pub use self::dropped::Dropped;
pub use self::fault::{Class, ProviderError};
pub use self::masking::Masked;
pub use self::mend::Provenance;
pub use self::reader::{Reader, Signal};
pub use self::request::{Edits, Request};
pub use self::responses::{TRANSLATED, is_translated_id};
pub use self::screen::ToolCallFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl Api {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Generate,
    /// Runs the model over a history to shorten it. It accepts no output cap.
    Compact,
    CountTokens,
    Embed,
}

impl Operation {
    pub fn takes_iteration(self) -> bool {
        matches!(self, Self::Generate | Self::Compact)
    }

    pub fn spends_tokens(self) -> bool {
        self != Self::CountTokens
    }
}

/// What a `POST` path asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub api: Api,
    pub operation: Operation,
    /// Gemini names the model and the choice to stream in the path, not in the body.
    in_path: Option<gemini::PathFacts>,
}

impl Endpoint {
    pub fn parse(path: &str, query: &str) -> Option<Self> {
        let (api, operation) = match path {
            "/v1/chat/completions" => (Api::Chat, Operation::Generate),
            "/v1/embeddings" => (Api::Chat, Operation::Embed),
            "/v1/responses" => (Api::Responses, Operation::Generate),
            "/v1/responses/compact" => (Api::Responses, Operation::Compact),
            "/v1/responses/input_tokens" => (Api::Responses, Operation::CountTokens),
            "/v1/messages" => (Api::Messages, Operation::Generate),
            "/v1/messages/count_tokens" => (Api::Messages, Operation::CountTokens),
            _ => return gemini::endpoint(path, query),
        };
        Some(Self { api, operation, in_path: None })
    }

    pub fn generation(api: Api) -> Self {
        Self { api, operation: Operation::Generate, in_path: None }
    }

    /// Whether an upstream that speaks `apis` serves this endpoint as it is.
    pub fn is_served_by(&self, apis: &[Api]) -> bool {
        apis.contains(&self.api)
            || (self.operation == Operation::Embed && apis.contains(&Api::Responses))
    }

    /// Appends the path below an upstream's base URL, and returns the query that it needs.
    pub fn write_path(&self, model: &str, out: &mut String) -> Option<&'static str> {
        out.push_str(match (self.api, self.operation) {
            (Api::Gemini, _) => return gemini::write_path(self, model, out),
            (_, Operation::Embed) => "/embeddings",
            (Api::Chat, _) => "/chat/completions",
            (Api::Responses, Operation::Generate) => "/responses",
            (Api::Responses, Operation::Compact) => "/responses/compact",
            (Api::Responses, Operation::CountTokens) => "/responses/input_tokens",
            (Api::Messages, Operation::CountTokens) => "/messages/count_tokens",
            (Api::Messages, _) => "/messages",
        });
        None
    }
}

/// The two names of a Chat request's output cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    MaxTokens,
    MaxCompletionTokens,
}
