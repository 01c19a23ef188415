//! The bytes of the workloads: Chat requests of 1 KB and 100 KB, a reply and a stream's events.

use std::sync::Arc;

use bytes::Bytes;
use memchr::memmem;
use serde_json::{Value, json};

/// Like most agents' requests it sets no output cap, so the gateway has to edit one in.
pub struct Request {
    pub size: &'static str,
    pub plain: Bytes,
    pub streamed: Bytes,
    /// The messages and tools, which no proxy may change.
    content: String,
}

pub enum Form {
    Plain,
    Streamed,
}

impl Request {
    pub fn small() -> Arc<Self> {
        let question = "Which of these two flights gets me to Lisbon before noon? ".repeat(16);
        let messages = json!([{ "role": "user", "content": question }]);
        Self::new("1 KB", format!(r#""messages":{messages}"#))
    }

    /// Twenty tools, and a history of calls whose results are source code, dense with escapes.
    pub fn agent() -> Arc<Self> {
        let tools: Value = (0..20).map(tool).collect();
        let task = json!({ "role": "user", "content": "Find out why the parser drops a line." });
        let messages: Value = [task].into_iter().chain((0..AGENT_TURNS).flat_map(turn)).collect();
        Self::new("100 KB", format!(r#""messages":{messages},"tools":{tools}"#))
    }

    /// The form of this request that `body` is, if its content arrived intact.
    pub fn recognise(&self, body: &[u8]) -> Option<Form> {
        let (before, rest) = body.split_at(memmem::find(body, br#""messages":"#)?);
        let after = rest.strip_prefix(self.content.as_bytes())?;
        let streams = |fields| memmem::find(fields, br#""stream":true"#).is_some();
        Some(if streams(before) || streams(after) { Form::Streamed } else { Form::Plain })
    }

    fn new(size: &'static str, content: String) -> Arc<Self> {
        let body = |options| Bytes::from(format!(r#"{{"model":"{MODEL}",{content}{options}}}"#));
        let plain = body("");
        let streamed = body(r#","stream":true,"stream_options":{"include_usage":true}"#);
        Arc::new(Self { size, plain, streamed, content })
    }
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

pub const MODEL: &str = "loadtest";

pub const REPLY: &str = concat!(
    r#"{"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion","#,
    r#""created":1767225600,"model":"loadtest","choices":[{"index":0,"message":{"#,
    r#""role":"assistant","content":"The earlier flight lands at 10:40, so it gets you to Lisbon "#,
    r#"well before noon. The later one lands at ten past three.","refusal":null},"logprobs":null,"#,
    r#""finish_reason":"stop"}],"usage":{"prompt_tokens":240,"completion_tokens":24,"#,
    r#""total_tokens":264},"service_tier":"default"}"#,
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
}
