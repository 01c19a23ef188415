//! Attribute values as OpenTelemetry's semantic conventions spell them. No I/O and no clock.
//!
//! The GenAI names are those of <https://github.com/open-telemetry/semantic-conventions-genai>, v0.1.0.

use std::borrow::Cow;

use http::Method;
use http::uri::Scheme;

use crate::config::Address;
use crate::dialect::{Api, Endpoint, Operation};
use crate::wire::json::Value;

/// The conventions have no names for compacting and counting, and allow one's own.
pub(super) fn operation(endpoint: &Endpoint) -> &'static str {
    match (endpoint.operation, endpoint.api) {
        (Operation::Generate, Api::Gemini) => "generate_content",
        (Operation::Generate, _) => "chat",
        (Operation::Embed, _) => "embeddings",
        (Operation::Compact, _) => "compact",
        (Operation::CountTokens, _) => "count_tokens",
    }
}

/// Without a preset, all that is known of a provider is whose API it speaks.
pub(super) fn provider(preset: Option<&'static str>, api: Api) -> &'static str {
    match (preset, api) {
        (Some("azure"), _) => "azure.ai.openai",
        (Some("mistral"), _) => "mistral_ai",
        (Some("xai"), _) => "x_ai",
        (Some("gemini"), _) | (None, Api::Gemini) => "gcp.gemini",
        (Some(name), _) => name,
        (None, Api::Messages) => "anthropic",
        (None, Api::Chat | Api::Responses) => "openai",
    }
}

pub(super) fn method(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];
    known.into_iter().find(|known| method == known).unwrap_or("_OTHER")
}

pub(super) fn server(address: &Address) -> Option<(&str, u16)> {
    let Address::Network { origin, .. } = address else { return None };
    let default = if origin.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
    Some((origin.host()?.trim_matches(['[', ']']), origin.port_u16().unwrap_or(default)))
}

/// Looks in a reply or an opening event of any API. A provider can write anything there, so what
/// does not look like a name is left out.
pub(super) fn response_model(reply: Value<'_>) -> Option<Cow<'_, str>> {
    let objects = [reply, reply.get("response"), reply.get("message")];
    let fields = objects.into_iter().map(|it| it.get("model")).chain([reply.get("modelVersion")]);
    fields.filter_map(Value::as_str).find(|name| {
        (1..=128).contains(&name.len())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:/@".contains(&it))
    })
}
