//! A model's answer, written the way each provider writes it.

use serde_json::{Value, json};

use super::{Api, Reply};

#[derive(Clone, Debug)]
pub struct Answer {
    api: Api,
    deltas: Vec<String>,
    input_tokens: u64,
    output_tokens: u64,
    usage_chunk: bool,
}

/// A stream cut at the two points where a gateway's behaviour changes. Each string is one event.
#[derive(Clone, Debug)]
pub struct Events {
    /// What precedes the first content. Gemini has none.
    pub opening: Vec<String>,
    pub content: Vec<String>,
    /// The finish reason, usage and terminator.
    pub closing: Vec<String>,
}

impl Answer {
    pub const INPUT_TOKENS: u64 = 7;
    pub const OUTPUT_TOKENS: u64 = 5;

    pub fn new(api: Api) -> Self {
        Self {
            api,
            deltas: ["Hello", ", 世界", " 🌍"].map(String::from).into(),
            input_tokens: Self::INPUT_TOKENS,
            output_tokens: Self::OUTPUT_TOKENS,
            usage_chunk: true,
        }
    }

    /// The text, one delta per streamed event.
    pub fn saying(self, deltas: &[&str]) -> Self {
        Self { deltas: deltas.iter().map(|&delta| delta.to_owned()).collect(), ..self }
    }

    pub fn usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..self }
    }

    /// Whether a Chat stream has the chunk that `include_usage` asks for.
    pub fn usage_chunk(self, usage_chunk: bool) -> Self {
        Self { usage_chunk, ..self }
    }

    pub fn reply(&self, streamed: bool) -> Reply {
        if streamed {
            Reply::stream().send(self.events().all())
        } else {
            Reply::json(200, &self.body())
        }
    }

    /// The whole body of [`Self::reply`].
    pub fn wire(&self, streamed: bool) -> String {
        if streamed { self.events().all().concat() } else { self.body().to_string() }
    }

    pub fn events(&self) -> Events {
        match self.api {
            Api::Chat => self.chat_events(),
            Api::Responses => self.responses_events(),
            Api::Messages => self.messages_events(),
            Api::Gemini => self.gemini_events(),
        }
    }

    fn body(&self) -> Value {
        let text = self.deltas.concat();
        let usage = self.usage_object();
        match self.api {
            Api::Chat => json!({
                "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "mock",
                "choices": [{
                    "index": 0,
                    "message": {"role": "assistant", "content": text},
                    "finish_reason": "stop",
                }],
                "usage": usage,
            }),
            Api::Responses => json!({
                "id": "resp_1", "object": "response", "created_at": 1, "model": "mock",
                "status": "completed", "error": null,
                "output": [{
                    "id": "msg_1", "type": "message", "role": "assistant", "status": "completed",
                    "content": [{"type": "output_text", "text": text, "annotations": []}],
                }],
                "usage": usage,
            }),
            Api::Messages => json!({
                "id": "msg_1", "type": "message", "role": "assistant", "model": "mock",
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn", "stop_sequence": null,
                "usage": usage,
            }),
            Api::Gemini => self.gemini_ending(&text),
        }
    }

    fn usage_object(&self) -> Value {
        let (input, output) = (self.input_tokens, self.output_tokens);
        let total = input + output;
        match self.api {
            Api::Chat => {
                json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": total})
            }
            Api::Responses => {
                json!({"input_tokens": input, "output_tokens": output, "total_tokens": total})
            }
            Api::Messages => json!({"input_tokens": input, "output_tokens": output}),
            Api::Gemini => json!({
                "promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": total,
            }),
        }
    }

    fn chat_events(&self) -> Events {
        let chunk = |choices: Value, usage: Value| {
            let chunk = json!({
                "id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "mock",
                "choices": choices, "usage": usage,
            });
            format!("data: {chunk}\n\n")
        };
        let choice = |delta: Value, finish: Option<&str>| {
            chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]), Value::Null)
        };
        let mut closing = vec![choice(json!({}), Some("stop"))];
        closing.extend(self.usage_chunk.then(|| chunk(json!([]), self.usage_object())));
        closing.push("data: [DONE]\n\n".to_owned());
        Events {
            opening: vec![choice(json!({"role": "assistant", "content": ""}), None)],
            content: self.each_delta(|text| choice(json!({"content": text}), None)),
            closing,
        }
    }

    fn responses_events(&self) -> Events {
        let mut sequence = 0..;
        let mut event = |kind: &str, mut fields: Value| {
            fields["sequence_number"] = sequence.next().into();
            named(&format!("response.{kind}"), fields)
        };
        let in_part = |key: &str, value: Value| json!({"item_id": "msg_1", "output_index": 0, "content_index": 0, key: value});
        let response = self.body();
        let item = &response["output"][0];
        let part = &item["content"][0];
        let begun = with(&response, json!({"status": "in_progress", "output": [], "usage": null}));
        let empty_item = with(item, json!({"status": "in_progress", "content": []}));
        Events {
            opening: vec![
                event("created", json!({"response": begun})),
                event("output_item.added", json!({"output_index": 0, "item": empty_item})),
                event("content_part.added", in_part("part", with(part, json!({"text": ""})))),
            ],
            content: self
                .each_delta(|text| event("output_text.delta", in_part("delta", text.into()))),
            closing: vec![
                event("output_text.done", in_part("text", part["text"].clone())),
                event("content_part.done", in_part("part", part.clone())),
                event("output_item.done", json!({"output_index": 0, "item": item})),
                event("completed", json!({"response": response})),
            ],
        }
    }

    fn messages_events(&self) -> Events {
        let usage = json!({"input_tokens": self.input_tokens, "output_tokens": 1});
        let begun = with(&self.body(), json!({"content": [], "stop_reason": null, "usage": usage}));
        let ending = json!({
            "delta": {"stop_reason": "end_turn", "stop_sequence": null},
            "usage": {"output_tokens": self.output_tokens},
        });
        let block = json!({"index": 0, "content_block": {"type": "text", "text": ""}});
        Events {
            opening: vec![
                named("message_start", json!({"message": begun})),
                named("content_block_start", block),
            ],
            content: self.each_delta(|text| {
                let delta = json!({"type": "text_delta", "text": text});
                named("content_block_delta", json!({"index": 0, "delta": delta}))
            }),
            closing: vec![
                named("content_block_stop", json!({"index": 0})),
                named("message_delta", ending),
                named("message_stop", json!({})),
            ],
        }
    }

    fn gemini_events(&self) -> Events {
        let event = |chunk: Value| format!("data: {chunk}\r\n\r\n");
        Events {
            opening: Vec::new(),
            content: self.each_delta(|text| event(gemini_chunk(text))),
            closing: vec![event(self.gemini_ending(""))],
        }
    }

    fn gemini_ending(&self, text: &str) -> Value {
        let mut chunk = gemini_chunk(text);
        chunk["candidates"][0]["finishReason"] = "STOP".into();
        chunk["usageMetadata"] = self.usage_object();
        chunk
    }

    fn each_delta(&self, event: impl FnMut(&str) -> String) -> Vec<String> {
        self.deltas.iter().map(String::as_str).map(event).collect()
    }
}

impl Events {
    pub fn all(&self) -> Vec<String> {
        [&self.opening[..], &self.content, &self.closing].concat()
    }

    /// The opening and the first content event: the least that commits a gateway to this answer.
    pub fn through_first_content(&self) -> Vec<String> {
        [&self.opening, &self.content[..1]].concat()
    }

    pub fn after_first_content(&self) -> Vec<String> {
        [&self.content[1..], &self.closing].concat()
    }
}

fn gemini_chunk(text: &str) -> Value {
    json!({
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "index": 0}],
        "modelVersion": "mock",
    })
}

/// An event whose name is repeated as its `type`, as in Responses and Messages.
fn named(name: &str, fields: Value) -> String {
    format!("event: {name}\ndata: {}\n\n", with(&json!({"type": name}), fields))
}

fn with(object: &Value, fields: Value) -> Value {
    let (Value::Object(mut object), Value::Object(fields)) = (object.clone(), fields) else {
        panic!("only objects can be merged");
    };
    object.extend(fields);
    Value::Object(object)
}
