//! Reads a Responses reply, whole or event by event, into an answer.

use crate::dialect::translate::answer::{Answer, Kind, Stop};
use crate::dialect::translate::text::PARAGRAPH;
use crate::wire::json::Value;

/// A stream says everything up to three times: in deltas, when an item is done, and at its end.
/// Servers differ in which they send, so the first that comes is taken.
#[derive(Debug, Default)]
pub(in crate::dialect::translate) struct Items {
    /// Whether the open item has had a delta of text, and whether one of reasoning.
    has_text: bool,
    has_reasoning: bool,
    has_any: bool,
}

impl Items {
    pub fn read_event(&mut self, kind: &[u8], event: Value<'_>, answer: &mut Answer) {
        let (index, item, delta) =
            (event.get("output_index").as_u64(), event.get("item"), event.get("delta"));
        match kind.strip_prefix(b"response.").unwrap_or_default() {
            b"output_text.delta" => self.say(Kind::Text, delta, answer),
            b"refusal.delta" => self.say(Kind::Refusal, delta, answer),
            b"reasoning_text.delta" | b"reasoning_summary_text.delta" => {
                self.say(Kind::Reasoning, delta, answer)
            }
            b"reasoning_summary_part.added" if self.has_reasoning => {
                answer.say_escaped(Kind::Reasoning, PARAGRAPH)
            }
            b"function_call_arguments.delta" => match answer.find_call(index) {
                Some(place) => answer.argue(place, delta),
                None => answer.is_garbled = true,
            },
            b"output_item.added" if item.get("type").is("function_call") => {
                self.has_any = true;
                answer.begin_call(index, item.get("call_id"), item.get("name"));
            }
            b"output_item.done" => self.read_item(index, item, answer),
            b"completed" | b"incomplete" | b"done" => {
                self.read_response(event.get("response"), answer)
            }
            _ => {}
        }
    }

    pub fn read_response(&mut self, response: Value<'_>, answer: &mut Answer) {
        if !self.has_any {
            for (index, item) in (0..).zip(response.get("output").items()) {
                self.read_item(Some(index), item, answer);
            }
        }
        let details = response.get("usage").get("output_tokens_details");
        answer.reasoning_tokens = details.get("reasoning_tokens").as_u64().unwrap_or(0);
        if response.get("status").is("incomplete") {
            let is_filtered = response.get("incomplete_details").get("reason").is("content_filter");
            answer.stop = if is_filtered { Stop::Filtered } else { Stop::Length };
        }
    }

    fn say(&mut self, kind: Kind, delta: Value<'_>, answer: &mut Answer) {
        self.has_any = true;
        *(if kind == Kind::Reasoning { &mut self.has_reasoning } else { &mut self.has_text }) =
            true;
        answer.say(kind, delta);
    }

    fn read_item(&mut self, index: Option<u64>, item: Value<'_>, answer: &mut Answer) {
        self.has_any = true;
        match item.get("type").escaped() {
            "message" => {
                if item.get("phase").is_filled() {
                    answer.dropped.add("phase");
                }
                let was_streamed = std::mem::take(&mut self.has_text);
                for part in item.get("content").items() {
                    if !was_streamed {
                        answer.say(Kind::Text, part.get("text"));
                        answer.say(Kind::Refusal, part.get("refusal"));
                    }
                    if part.get("annotations").is_filled() {
                        answer.dropped.add("annotations");
                    }
                }
            }
            "reasoning" if std::mem::take(&mut self.has_reasoning) => {}
            "reasoning" => {
                for (number, part) in
                    item.get("summary").items().chain(item.get("content").items()).enumerate()
                {
                    answer.say_escaped(Kind::Reasoning, if number > 0 { PARAGRAPH } else { "" });
                    answer.say(Kind::Reasoning, part.get("text"));
                }
            }
            "function_call" => {
                let (id, name) = (item.get("call_id"), item.get("name"));
                // Without an index, as from llama.cpp, the id tells the calls apart.
                let begun = answer.blocks.iter().rposition(|it| {
                    it.is_call()
                        && it.call.index == index
                        && (index.is_some() || it.call.id == id.escaped())
                });
                let place = begun.unwrap_or_else(|| answer.begin_call(index, id, name));
                if answer.blocks[place].call.name.is_empty() {
                    answer.blocks[place].call.name = name.escaped().into();
                }
                if answer.blocks[place].text.is_empty() {
                    answer.argue(place, item.get("arguments"));
                }
            }
            other => answer.dropped.add(other),
        }
    }
}
