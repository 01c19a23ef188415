//! The gateway's own errors and keep-alives, in the form that each API's clients understand.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};

use super::Api;
use crate::error::{Kind, Reason, Refusal};
use crate::wire::sse::write_event;

pub fn body(api: Api, refusal: &Refusal) -> Value {
    api.dialect().error_body(refusal)
}

/// The events that end a stream that has begun.
pub fn event(api: Api, refusal: &Refusal, sequence: u64) -> Bytes {
    let mut out = Vec::new();
    api.dialect().write_error_event(refusal, sequence, &mut out);
    out.into()
}

pub fn keep_alive(api: Api, client: &HeaderMap) -> &'static [u8] {
    api.dialect().keep_alive(client)
}

/// The `error` object, in one shape that serves both OpenAI's and Anthropic's clients.
pub(super) fn details(refusal: &Refusal) -> Value {
    let kind = match (refusal.reason.kind(), refusal.reason) {
        (Kind::Terminal, _) => "billing_error",
        (_, Reason::NotFound | Reason::NoRoute) => "not_found_error",
        (_, Reason::RequestTooLarge) => "request_too_large",
        (Kind::Mistake, _) => "invalid_request_error",
        (Kind::Unauthenticated, _) => "authentication_error",
        (_, Reason::RateLimited) => "rate_limit_error",
        (Kind::Temporary | Kind::Uncertain, _) => "api_error",
        (Kind::Expired, _) => "timeout_error",
    };
    with_reason(json!({ "type": kind, "code": code(refusal), "param": null }), refusal)
}

pub(super) fn code(refusal: &Refusal) -> &str {
    match refusal.reason.kind() {
        // With `billing_error`, this stops Claude Code and Codex from sending the request again.
        Kind::Terminal => "insufficient_quota",
        _ => refusal.code.as_deref().unwrap_or(refusal.reason.as_str()),
    }
}

/// Adds the members that the `error` object has in every API.
pub(super) fn with_reason(mut details: Value, refusal: &Refusal) -> Value {
    details["message"] = refusal.message.as_str().into();
    details["reason"] = refusal.reason.as_str().into();
    if let Some(limit) = refusal.limit {
        details["limit"] = limit.into();
    }
    details
}

pub(super) fn write(out: &mut Vec<u8>, name: &str, data: &Value) {
    write_event(out, name, data.to_string().as_bytes());
}
