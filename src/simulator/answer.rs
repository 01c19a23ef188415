//! What the simulated model says, token by token, before any API gives it a form.
//!
//! A token is a word of text or four characters of tool arguments. An answer never holds more
//! tokens than the request's output cap.

use serde_json::Value;

use super::call::{Call, Endpoint, Tool, ToolInput};
use super::schema::{EXAMPLE_TEXT, example_arguments};
use super::script::{Behaviour, Script};

pub(super) struct Answer {
    pub(super) parts: Vec<Part>,
    pub(super) finish: Finish,
}

impl Answer {
    pub(super) fn to(call: &Call, script: &Script) -> Self {
        if !matches!(call.endpoint, Endpoint::Generate(_) | Endpoint::Compact) {
            return Self { parts: Vec::new(), finish: Finish::Stop };
        }
        let whole = match tool_call(call, script) {
            Some(part) => {
                Self { parts: vec![part; script.parallel.unwrap_or(1)], finish: Finish::ToolCalls }
            }
            None => Self { parts: vec![text(script)], finish: Finish::Stop },
        };
        whole.capped(call.output_cap.and_then(|cap| cap.try_into().ok()).unwrap_or(usize::MAX))
    }

    pub(super) fn tokens(&self) -> u64 {
        self.parts.iter().map(|part| part.tokens.len() as u64).sum()
    }

    fn capped(mut self, mut room: usize) -> Self {
        for part in &mut self.parts {
            if part.tokens.len() > room {
                part.tokens.truncate(room);
                part.cut = true;
                self.finish = Finish::Length;
            }
            room -= part.tokens.len();
        }
        self.parts.retain(|part| !part.tokens.is_empty());
        self
    }
}

/// A run of text, or one tool call.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) callee: Option<Callee>,
    pub(super) tokens: Vec<String>,
    /// The output cap fell inside it.
    pub(super) cut: bool,
}

impl Part {
    pub(super) fn content(&self) -> String {
        self.tokens.concat()
    }

    /// For the APIs that carry arguments as an object. Arguments that were cut become `{}`.
    pub(super) fn arguments(&self) -> Value {
        Value::Object(serde_json::from_str(&self.content()).unwrap_or_default())
    }
}

#[derive(Clone)]
pub(super) struct Callee {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) free_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finish {
    Stop,
    ToolCalls,
    Length,
}

fn text(script: &Script) -> Part {
    let words: Vec<_> = script.text.as_deref().unwrap_or(GREETING).split(' ').collect();
    let count = script.tokens.unwrap_or(words.len());
    let mut bytes = 0;
    let repeated = words.iter().cycle().take(count).take_while(|word| {
        bytes += word.len() + 1;
        bytes <= MAX_REPEATED_TEXT
    });
    let spaced = |(index, word)| format!("{}{word}", if index == 0 { "" } else { " " });
    Part { callee: None, tokens: repeated.enumerate().map(spaced).collect(), cut: false }
}

fn tool_call(call: &Call, script: &Script) -> Option<Part> {
    let wants_tool = match script.behaviour {
        Behaviour::Text => false,
        Behaviour::ToolOnce => !call.has_tool_result,
        Behaviour::Loop => true,
    };
    if !wants_tool || !call.endpoint.generates() || (call.forbids_tools && !script.undeclared) {
        return None;
    }

    let is_named = |tool: &&Tool| Some(&tool.name) == script.tool.as_ref();
    let invented = script.tool.clone().filter(|_| script.undeclared).map(|name| Tool {
        name,
        namespace: None,
        input: ToolInput::Schema(Value::Null),
    });
    let first = call.tools.iter().find(|tool| !matches!(tool.input, ToolInput::BuiltIn));
    let tool = call.tools.iter().find(is_named).or(invented.as_ref()).or(first)?;

    let input = match (&tool.input, script.arguments.as_ref().filter(|_| is_named(&tool))) {
        (ToolInput::FreeText, Some(Value::String(text))) if !text.is_empty() => text.clone(),
        (_, Some(arguments @ Value::Object(_))) => arguments.to_string(),
        (ToolInput::FreeText, _) => EXAMPLE_TEXT.to_owned(),
        (ToolInput::Schema(schema), _) => example_arguments(schema).to_string(),
        (ToolInput::BuiltIn, _) => "{}".to_owned(),
    };
    let characters: Vec<_> = input.chars().collect();
    let callee = Callee {
        name: tool.name.clone(),
        namespace: tool.namespace.clone(),
        free_text: matches!(tool.input, ToolInput::FreeText),
    };
    let tokens = characters.chunks(4).map(String::from_iter).collect();
    Some(Part { callee: Some(callee), tokens, cut: false })
}

const GREETING: &str = "Hello from the Fuseline simulator. No model was called and nothing was \
    spent, but this reply has the same form as a real provider's.";
/// Keeps a huge word, repeated many times, from exhausting memory.
const MAX_REPEATED_TEXT: usize = 64 << 20;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::simulator::call::tests::read;

    /// The parts of the answer to a Chat request, with tool calls as `name arguments`.
    fn answer_to(script: &Value, mut request: Value) -> (Vec<String>, Finish) {
        request["model"] = json!("m");
        let script = Script::from_json(script.to_string().as_bytes()).unwrap();
        let answer = Answer::to(&read("/v1/chat/completions", &request).unwrap(), &script);
        let show = |part: &Part| match &part.callee {
            Some(callee) => format!("{} {}", callee.name, part.content()),
            None => part.content(),
        };
        (answer.parts.iter().map(show).collect(), answer.finish)
    }

    fn tools(names: &[&str]) -> Value {
        let schema = json!({"required": ["q"], "properties": {"q": {"type": "integer"}}});
        let tool =
            |name| json!({"type": "function", "function": {"name": name, "parameters": schema}});
        names.iter().map(tool).collect()
    }

    #[test]
    fn text_is_repeated_to_length_and_cut_at_the_cap() {
        let script = json!({"text": "a b", "tokens": 5});
        let with_cap = |cap: u64| answer_to(&script, json!({"max_tokens": cap}));
        assert_eq!(with_cap(5), (vec!["a b a b a".into()], Finish::Stop));
        assert_eq!(with_cap(4), (vec!["a b a b".into()], Finish::Length));
        assert_eq!(with_cap(0), (vec![], Finish::Length));
    }

    #[test]
    fn a_loop_falls_back_to_a_declared_tool_and_then_to_text() {
        let script =
            json!({"behaviour": "loop", "tool": "pay", "arguments": {"n": 2}, "text": "hi"});
        let offered = |names| answer_to(&script, json!({"tools": tools(names)})).0;
        assert_eq!(offered(&["get", "pay"]), [r#"pay {"n":2}"#]);
        assert_eq!(offered(&["get"]), [r#"get {"q":1}"#]);
        assert_eq!(offered(&[]), ["hi"]);
        assert_eq!(
            answer_to(&script, json!({"tools": tools(&["pay"]), "tool_choice": "none"})).0,
            ["hi"]
        );
    }

    #[test]
    fn an_undeclared_tool_is_called_whatever_is_offered() {
        let script = json!({"behaviour": "loop", "tool": "pay", "undeclared": true});
        let request = json!({"tools": tools(&["get"]), "tool_choice": "none"});
        assert_eq!(answer_to(&script, request), (vec!["pay {}".into()], Finish::ToolCalls));
    }

    #[test]
    fn tool_once_answers_after_a_result() {
        let script = json!({"behaviour": "tool-once"});
        let after = |role| json!({"tools": tools(&["get"]), "messages": [{"role": role}]});
        assert_eq!(answer_to(&script, after("user")).1, Finish::ToolCalls);
        assert_eq!(answer_to(&script, after("tool")).1, Finish::Stop);
    }

    #[test]
    fn the_cap_spans_parallel_calls() {
        let script = json!({"behaviour": "loop", "parallel": 3});
        let (parts, finish) =
            answer_to(&script, json!({"tools": tools(&["get"]), "max_tokens": 3}));
        assert_eq!(parts, [r#"get {"q":1}"#, r#"get {"q""#]);
        assert_eq!(finish, Finish::Length);
    }
}
