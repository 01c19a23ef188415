//! The gateway's own errors and keep-alives, in the form that each API's clients understand.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};

use super::Api;
use crate::error::{Kind, Reason, Refusal};
use crate::wire::sse::write_event;

/// The body of an error reply. One shape serves OpenAI's and Anthropic's clients alike.
pub fn body(api: Api, refusal: &Refusal) -> Value {
    match api {
        // Google's SDK notices an error in a stream only if `error` is the first key.
        Api::Gemini => json!({ "error": details(api, refusal) }),
        _ => json!({ "type": "error", "error": details(api, refusal) }),
    }
}

/// What ends a stream that has begun. `sequence` numbers the events of a Responses stream.
pub fn event(api: Api, refusal: &Refusal, sequence: u64) -> Bytes {
    let mut out = Vec::new();
    let mut write = |name, data: Value| write_event(&mut out, name, data.to_string().as_bytes());
    match api {
        Api::Chat | Api::Gemini => write("", json!({ "error": details(api, refusal) })),
        Api::Messages => write("error", body(api, refusal)),
        // The SDKs raise only on the nested object, and Codex reads only `response.failed`.
        Api::Responses => {
            let error = details(api, refusal);
            let (code, message) = (&error["code"], &error["message"]);
            write(
                "error",
                json!({
                    "type": "error", "sequence_number": sequence,
                    "code": code, "message": message, "param": null, "error": error,
                }),
            );
            // Codex sends the request again unless it knows the code.
            let code =
                if refusal.reason.kind() == Kind::Mistake && code != "context_length_exceeded" {
                    &json!("invalid_prompt")
                } else {
                    code
                };
            write(
                "response.failed",
                json!({
                    "type": "response.failed", "sequence_number": sequence + 1,
                    "response": {
                        "id": "resp_failed", "object": "response", "status": "failed", "output": [],
                        "error": { "code": code, "message": message, "reason": error["reason"] },
                    },
                }),
            );
        }
    }
    out.into()
}

/// Proves liveness without being part of the answer.
pub fn keep_alive(api: Api, client: &HeaderMap) -> &'static [u8] {
    const COMMENT: &[u8] = b": keep-alive\n\n";
    match api {
        Api::Chat => COMMENT,
        // The stream helpers of OpenAI's SDKs fail on a `ping`, while Codex counts only events.
        Api::Responses if client.contains_key("x-stainless-lang") => COMMENT,
        Api::Messages | Api::Responses => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
        // Google's SDK fails on a comment.
        Api::Gemini => b"\n",
    }
}

fn details(api: Api, refusal: &Refusal) -> Value {
    let reason = refusal.reason;
    let (kind, status) = match (reason.kind(), reason) {
        // This pair is what stops Claude Code and Codex from sending the request again.
        (Kind::Terminal, _) => ("billing_error", "FAILED_PRECONDITION"),
        (_, Reason::NotFound | Reason::NoRoute) => ("not_found_error", "NOT_FOUND"),
        (_, Reason::RequestTooLarge) => ("request_too_large", "INVALID_ARGUMENT"),
        (Kind::Mistake, _) => ("invalid_request_error", "INVALID_ARGUMENT"),
        (Kind::Unauthenticated, _) => ("authentication_error", "UNAUTHENTICATED"),
        (_, Reason::RateLimited) => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        (Kind::Temporary, _) => ("api_error", "UNAVAILABLE"),
        (Kind::Uncertain, _) => ("api_error", "UNKNOWN"),
        (Kind::Expired, _) => ("timeout_error", "DEADLINE_EXCEEDED"),
    };
    let mut details = match api {
        Api::Gemini => json!({ "code": reason.status().as_u16(), "status": status }),
        _ if reason.kind() == Kind::Terminal => {
            json!({ "type": kind, "code": "insufficient_quota", "param": null })
        }
        _ => {
            let code = refusal.code.as_deref().unwrap_or(reason.as_str());
            json!({ "type": kind, "code": code, "param": null })
        }
    };
    details["message"] = refusal.message.as_str().into();
    details["reason"] = reason.as_str().into();
    if let Some(limit) = refusal.limit {
        details["limit"] = limit.into();
    }
    details
}
