//! The little of the Model Context Protocol that a gateway must know. No I/O and no clock.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use serde_json::json;

use super::needs::CallResult;
use crate::budget::ToolAccess;
use crate::config::{Config, Service};
use crate::error::Refusal;
use crate::policy::Mask;
use crate::transport::respond::{self, Response};
use crate::wire::json::{Document, Splice, Value};

/// What a client has posted.
pub(super) struct Message {
    /// Its id, as JSON.
    id: String,
    /// The tool that it calls, if it is a `tools/call`.
    pub tool: Option<String>,
}

/// What a server has sent, in a reply or in one event of it.
pub(super) struct Answer {
    /// The message, if it had to change.
    pub edited: Option<Bytes>,
    /// Inconclusive unless it is the response to a request.
    pub result: CallResult,
}

impl Message {
    /// Whatever the gateway and the server could read differently is refused.
    pub fn read(headers: &HeaderMap, body: &Bytes) -> Result<Self, Refusal> {
        let wrong = |what: &str| Refusal::invalid(format!("An MCP request must {what}."));
        if headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(wrong("not be compressed"));
        }
        let document =
            Document::parse(body.clone()).map_err(|error| wrong(&format!("be JSON ({error})")))?;
        let (root, params) = (document.root(), document.root().get("params"));
        if !root.is_object() {
            return Err(wrong("be one JSON-RPC message, and not a batch"));
        }
        let is_known = |key: Value<'_>| {
            ["jsonrpc", "id", "method", "params", "result", "error"].iter().any(|it| key.is(it))
        };
        if !root.members().all(|(key, _)| is_known(key))
            || root.duplicate_key().or(params.duplicate_key()).is_some()
        {
            return Err(wrong("have only JSON-RPC's own keys, each once"));
        }
        let has_content = root.get("method").is_set()
            || root.get("result").exists()
            || root.get("error").is_set();
        if !root.get("jsonrpc").is("2.0") || !has_content {
            return Err(wrong("be JSON-RPC 2.0, with a method, a result or an error"));
        }

        // A response has no method.
        let method = match root.get("method") {
            method if method.is_set() => {
                method.as_str().ok_or_else(|| wrong("have a string as its method"))?
            }
            _ => "".into(),
        };
        let tool =
            method.trim().eq_ignore_ascii_case("tools/call").then(|| params.get("name").as_str());
        let tool = tool
            .map(|name| name.map(String::from).ok_or_else(|| wrong("name the tool that it calls")))
            .transpose()?;
        // A name that is not ASCII travels encoded, and the server compares those itself.
        let differs = |header, own: &str| {
            headers.get_all(header).iter().any(|it| it != own && own.is_ascii() && !own.is_empty())
        };
        if differs("mcp-method", &method)
            || differs("mcp-name", tool.as_deref().unwrap_or_default())
        {
            return Err(wrong("have headers that agree with its body"));
        }
        Ok(Self {
            id: Some(root.get("id").json())
                .filter(|id| !id.is_empty())
                .unwrap_or("null")
                .to_owned(),
            tool,
        })
    }

    pub fn tool_error(&self, refusal: &Refusal) -> Response {
        let text = format!("{} ({})", refusal.message, refusal.reason.as_str());
        let result = json!({ "content": [{ "type": "text", "text": text }], "isError": true, "resultType": "complete" });
        let body = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, self.id);
        let mut response = respond::typed(http::StatusCode::OK, "application/json", body);
        response
            .headers_mut()
            .insert(respond::REASON, HeaderValue::from_static(refusal.reason.as_str()));
        response
    }
}

impl Answer {
    /// Takes out of a list of tools those that `shows` rejects.
    pub fn read(json: Bytes, mut shows: impl FnMut(&str) -> bool) -> Self {
        let Ok(document) = Document::parse(json) else {
            return Self { edited: None, result: CallResult::Inconclusive };
        };
        let (root, mut splice) = (document.root(), Splice::default());
        let result = root.get("result");
        if result.get("tools").is_array() {
            splice.retain(result.get("tools"), |_, tool| {
                shows(&tool.get("name").as_str().unwrap_or_default())
            });
            // The list depends on who asks and when, whatever the server thinks.
            if result.get("ttlMs").as_u64() > Some(0) {
                splice.replace(result.get("ttlMs"), "0");
            }
        }
        let is_error = root.get("error").is_set() || result.get("isError").as_bool() == Some(true);
        Self {
            result: match (is_error, result.is_set()) {
                (true, _) => CallResult::Failed,
                (false, true) => CallResult::Succeeded,
                (false, false) => CallResult::Inconclusive,
            },
            edited: (!splice.is_empty()).then(|| splice.apply(document.text()).concat().into()),
        }
    }
}

/// Whether a path below a service can be the one that speaks the protocol.
pub(super) fn is_endpoint(path: &str) -> bool {
    matches!(path, "" | "/" | "/mcp")
}

/// A server's own `readOnlyHint` is not asked: a call does not carry it, and it is only a hint.
pub(super) fn only_reads(config: &Config, service: &Service, tool: &str) -> bool {
    service.lists(None, tool)
        || names(service, tool).iter().any(|name| config.read_only.contains(name))
}

/// Whether the envelope's `tools` allows it.
pub(super) fn is_listed(mask: &Mask, service: &Service, tool: &str) -> bool {
    let [own, qualified] = names(service, tool);
    Mask { tool_access: ToolAccess::Full, ..mask.clone() }.permits_as(&[&own, &qualified])
}

/// Its own name, and the one under which agents offer it to their model.
fn names(service: &Service, tool: &str) -> [String; 2] {
    [tool.to_owned(), format!("mcp__{}__{tool}", service.name)]
}
