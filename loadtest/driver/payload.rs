//! The bytes of the workloads: requests from 1 KB up, a reply and a stream's events.

use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Value, json};

/// Like most agents' Chat requests it sets no output cap, so the gateway has to edit one in.
pub struct Request {
    pub size: String,
    pub path: &'static str,
    pub plain: Bytes,
    pub streamed: Bytes,
    /// What the provider answers to the plain form.
    pub reply: &'static str,
    /// The messages and tools as they are sent.
    content: String,
    /// The same as Chat has them.
    meaning: Value,
}

#[derive(Clone, Copy)]
pub enum Form {
    Plain,
    Streamed,
}

/// What a proxy is held to, in both directions.
#[derive(Clone, Copy, PartialEq)]
pub enum Fidelity {
    Bytes,
    /// For one that translates, or that decodes JSON and writes it anew.
    Meaning,
}

impl Request {
    pub fn small() -> Arc<Self> {
        let question = "Which of these two flights gets me to Lisbon before noon? ".repeat(16);
        Self::chat("1 KB", json!({ "messages": [{ "role": "user", "content": question }] }))
    }

    /// Twenty tools, and a history of calls whose results are source code, dense with escapes.
    pub fn agent() -> Arc<Self> {
        Self::chat("100 KB", history(AGENT_TURNS))
    }

    /// The agent's request with a longer history.
    pub fn large(megabytes: usize) -> Arc<Self> {
        Self::chat(&format!("{megabytes} MB"), history(megabytes * TURNS_PER_MEGABYTE))
    }

    /// The agent's request in the Messages API.
    pub fn agent_in_messages() -> Arc<Self> {
        Self::messages(REPLY)
    }

    /// The same, for a provider that answers in Messages too.
    pub fn agent_for_bedrock() -> Arc<Self> {
        Self::messages(MESSAGES_REPLY)
    }

    fn messages(reply: &'static str) -> Arc<Self> {
        let chat = history(AGENT_TURNS);
        let each = |field: &str| chat[field].as_array().into_iter().flatten();
        let messages: Value = each("messages").map(turn_in_messages).collect();
        let tools: Value = each("tools").map(tool_in_messages).collect();
        let sent = json!({ "messages": messages, "tools": tools, "max_tokens": 4096 });
        Self::new("98 KB", MESSAGES_PATH, &sent, chat, reply)
    }

    /// The form of this request that `body` is, if its content arrived byte for byte.
    pub fn recognise(&self, body: &[u8]) -> Option<Form> {
        let (before, rest) = body.split_at(memmem::find(body, br#""messages":"#)?);
        let after = rest.strip_prefix(self.content.as_bytes())?;
        let streams = |fields| memmem::find(fields, br#""stream":true"#).is_some();
        Some(if streams(before) || streams(after) { Form::Streamed } else { Form::Plain })
    }

    /// The form of this request that `body` is, if it says the same in Chat. This is slow.
    pub fn recognise_meaning(&self, body: &[u8]) -> Option<Form> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let form = if body["stream"] == true { Form::Streamed } else { Form::Plain };
        includes(&body, &self.meaning).then_some(form)
    }

    fn chat(size: &str, fields: Value) -> Arc<Self> {
        Self::new(size, CHAT_PATH, &fields.clone(), fields, REPLY)
    }

    fn new(
        size: &str,
        path: &'static str,
        fields: &Value,
        meaning: Value,
        reply: &'static str,
    ) -> Arc<Self> {
        let object = fields.to_string();
        let content = object[1..object.len() - 1].to_owned();
        let body = |options| Bytes::from(format!(r#"{{"model":"{MODEL}",{content}{options}}}"#));
        let plain = body("");
        let streamed = body(r#","stream":true,"stream_options":{"include_usage":true}"#);
        Arc::new(Self { size: size.to_owned(), path, plain, streamed, reply, content, meaning })
    }
}

/// Whether `actual` is `expected`, but for added members and missing nulls.
fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (_, Value::Object(members)) => members.iter().all(|(key, it)| includes(&actual[key], it)),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(actual, expected)| includes(actual, expected))
        }
        _ => actual == expected,
    }
}

fn history(turns: usize) -> Value {
    let tools: Value = (0..20).map(tool).collect();
    let task = json!({ "role": "user", "content": "Find out why the parser drops a line." });
    let messages: Value = [task].into_iter().chain((0..turns).flat_map(turn)).collect();
    json!({ "messages": messages, "tools": tools })
}

fn turn_in_messages(message: &Value) -> Value {
    let call = &message["tool_calls"][0];
    if let Some(arguments) = call["function"]["arguments"].as_str() {
        let input: Value = arguments.parse().unwrap_or_default();
        let name = &call["function"]["name"];
        let block = json!({ "type": "tool_use", "id": call["id"], "name": name, "input": input });
        json!({ "role": "assistant", "content": [block] })
    } else if let Some(id) = message.get("tool_call_id") {
        let result = &message["content"];
        let block = json!({ "type": "tool_result", "tool_use_id": id, "content": result });
        json!({ "role": "user", "content": [block] })
    } else {
        message.clone()
    }
}

fn tool_in_messages(tool: &Value) -> Value {
    let function = &tool["function"];
    json!({
        "name": function["name"],
        "description": function["description"],
        "input_schema": function["parameters"],
    })
}

fn tool(number: usize) -> Value {
    json!({ "type": "function", "function": {
        "name": format!("read_source_{number}"),
        "description": "Reads a range of lines from a file in the repository. ".repeat(4),
        "parameters": {
            "type": "object",
            "properties": {
                "path": { "type": "string", "description": "Relative to the repository's root." },
                "first_line": { "type": "integer", "minimum": 1 },
            },
            "required": ["path"],
        },
    }})
}

/// A tool call and its result. Each differs from the others, so the history is not a loop.
fn turn(number: usize) -> [Value; 2] {
    let id = format!("call_{number:024}");
    let function = json!({
        "name": format!("read_source_{}", number % 20),
        "arguments": json!({ "path": format!("parser/stage_{number}.go") }).to_string(),
    });
    let source: String = (0..12).map(|part| go_function(number, part)).collect();
    let call = json!({ "id": id, "type": "function", "function": function });
    [
        json!({ "role": "assistant", "content": null, "tool_calls": [call] }),
        json!({ "role": "tool", "tool_call_id": id, "content": source }),
    ]
}

fn go_function(stage: usize, part: usize) -> String {
    format!(
        "func split{stage}x{part}(line string) ([]string, error) {{\n\
         \tif line == \"\" {{\n\
         \t\treturn nil, errors.New(\"empty line\")\n\
         \t}}\n\
         \treturn strings.Split(line, \"\\t\"), nil\n\
         }}\n\n"
    )
}

const AGENT_TURNS: usize = 39;
const TURNS_PER_MEGABYTE: usize = 432;

pub const CHAT_PATH: &str = "/v1/chat/completions";
const MESSAGES_PATH: &str = "/v1/messages";

/// What is left of `REPLY` and of `EVENT`, however they are rewritten.
pub const REPLY_TEXT: &str = "before noon. The later one lands at ten past three.";
pub const EVENT_TEXT: &str = r#"" flight""#;

pub const MODEL: &str = "loadtest";

const REPLY: &str = concat!(
    r#"{"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion","#,
    r#""created":1767225600,"model":"loadtest","choices":[{"index":0,"message":{"#,
    r#""role":"assistant","content":"The earlier flight lands at 10:40, so it gets you to Lisbon "#,
    r#"well before noon. The later one lands at ten past three.","refusal":null},"logprobs":null,"#,
    r#""finish_reason":"stop"}],"usage":{"prompt_tokens":240,"completion_tokens":24,"#,
    r#""total_tokens":264},"service_tier":"default"}"#,
);

const MESSAGES_REPLY: &str = concat!(
    r#"{"id":"msg_bdrk_0123456789abcdefghijklmn","type":"message","role":"assistant","#,
    r#""model":"loadtest","content":[{"type":"text","text":"The earlier flight lands at 10:40, "#,
    r#"so it gets you to Lisbon well before noon. The later one lands at ten past three."}],"#,
    r#""stop_reason":"end_turn","stop_sequence":null,"usage":{"input_tokens":240,"#,
    r#""cache_creation_input_tokens":0,"cache_read_input_tokens":0,"output_tokens":24}}"#,
);

pub const EVENT: &str = concat!(
    r#"data: {"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","#,
    r#""created":1767225600,"model":"loadtest","service_tier":"default","choices":[{"index":0,"#,
    r#""delta":{"content":" flight"},"logprobs":null,"finish_reason":null}],"usage":null}"#,
    "\n\n",
);

pub const LAST_EVENTS: &str = concat!(
    r#"data: {"object":"chat.completion.chunk","#,
    r#""choices":[{"index":0,"delta":{},"finish_reason":"stop"}],"usage":null}"#,
    "\n\n",
    r#"data: {"object":"chat.completion.chunk","choices":[],"#,
    r#""usage":{"prompt_tokens":240,"completion_tokens":100,"total_tokens":340}}"#,
    "\n\ndata: [DONE]\n\n",
);

pub const RATE_LIMITED: &str =
    r#"{"error":{"message":"Rate limit reached.","type":"requests","code":"rate_limit_exceeded"}}"#;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_as_documented() {
        for (actual, documented) in [
            (Request::small().plain.len(), 1_000),
            (Request::agent().plain.len(), 100_000),
            (Request::agent_in_messages().plain.len(), 98_000),
            (Request::large(1).plain.len(), 1_000_000),
            (Request::large(10).plain.len(), 10_000_000),
            (REPLY.len(), 450),
            (EVENT.len(), 260),
        ] {
            assert!(actual.abs_diff(documented) * 50 <= documented, "{actual} for {documented}");
        }
    }

    #[test]
    fn a_damaged_request_is_not_recognised() {
        let request = Request::agent();
        assert!(matches!(request.recognise(&request.plain), Some(Form::Plain)));
        assert!(matches!(request.recognise(&request.streamed), Some(Form::Streamed)));

        let mut damaged = request.plain.to_vec();
        damaged[50_000] ^= 1;
        assert!(request.recognise(&damaged).is_none());
    }

    #[test]
    fn a_translation_must_keep_every_turn() {
        let request = Request::agent_in_messages();
        assert!(request.recognise_meaning(&Request::agent().plain).is_some());
        assert!(request.recognise_meaning(&request.plain).is_none());
        let shorter = history(AGENT_TURNS - 1).to_string();
        assert!(request.recognise_meaning(shorter.as_bytes()).is_none());
    }
}
