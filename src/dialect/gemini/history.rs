//! Reads the `contents` of a Gemini request.

use super::Gemini;
use super::request::either;
use crate::dialect::history::{Entry, HistoryFormat};
use crate::wire::json::Value;

impl HistoryFormat for Gemini {
    fn read_turn<'a>(&self, content: Value<'a>, entries: &mut Vec<Entry<'a>>) {
        for part in content.get("parts").items() {
            let call = either(part, ["functionCall", "function_call"]);
            let response = either(part, ["functionResponse", "function_response"]);
            if call.is_object() {
                let name = call.get("name");
                entries.push(Entry::Call { id: name, name, arguments: call.get("args") });
            } else if response.is_object() {
                entries.push(Entry::Result {
                    id: response.get("name"),
                    result: response.get("response"),
                });
            }
        }
        if entries.is_empty() && !content.get("role").is("model") {
            entries.push(Entry::Prompt);
        }
    }
}
