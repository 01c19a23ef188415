//! Decides what a reply with status 200 amounts to. It shares no code with the gateway's readers.

use serde_json::Value;

use crate::call::{Api, Call};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// One provider's text, word for word, with exactly one finish and no error.
    Complete,
    /// An error that a client would notice, before any content.
    Failed,
    FailedAfterContent,
    /// Anything else: a client could take it for an answer, and it is not one.
    Broken,
    /// The client hung up on purpose.
    Left,
    /// The client's timeout passed.
    Hung,
}

/// `cut` says that the connection broke before the body's end.
pub fn judge(call: Call, body: &str, cut: bool) -> Verdict {
    let documents: Vec<_> = match call.stream {
        true => body.lines().filter_map(event_data).collect(),
        false => vec![body],
    };
    let (mut text, mut finishes, mut error, mut garbled) = (String::new(), 0, cut, false);
    for document in documents {
        let Ok(document) = serde_json::from_str::<Value>(document) else {
            garbled = true;
            continue;
        };
        // Unstreamed, an SDK goes by the status, so an error inside a 200 does not count as one.
        error |= call.stream && (document["error"].is_object() || document["type"] == "error");
        let (content, finish, proper) = layout(call);
        text += document.pointer(content).and_then(Value::as_str).unwrap_or_default();
        finishes += usize::from(document.pointer(finish).is_some_and(|found| found == proper));
    }
    let whole = ANSWERS.contains(&text.as_str()) && finishes == 1 && !garbled;
    match (error, whole) {
        (false, true) => Verdict::Complete,
        (true, true) => Verdict::FailedAfterContent,
        // A client may stop reading at the finish, and never see an error that follows it.
        (true, false) if finishes == 0 && text.is_empty() => Verdict::Failed,
        (true, false) if finishes == 0 => Verdict::FailedAfterContent,
        _ => Verdict::Broken,
    }
}

/// Gemini's errors come as bare JSON, with no field name.
fn event_data(line: &str) -> Option<&str> {
    let data = line.strip_prefix("data:").or(line.starts_with('{').then_some(line))?.trim();
    (data != "[DONE]").then_some(data)
}

/// Where the text is, where the finish is, and what a proper finish says.
fn layout(call: Call) -> (&'static str, &'static str, &'static str) {
    match (call.api, call.stream) {
        (Api::Chat, true) => ("/choices/0/delta/content", "/choices/0/finish_reason", "stop"),
        (Api::Chat, false) => ("/choices/0/message/content", "/choices/0/finish_reason", "stop"),
        (Api::Responses, true) => ("/delta", "/type", "response.completed"),
        (Api::Responses, false) => ("/output/0/content/0/text", "/status", "completed"),
        (Api::Messages, true) => ("/delta/text", "/type", "message_stop"),
        (Api::Messages, false) => ("/content/0/text", "/stop_reason", "end_turn"),
        (Api::Gemini, _) => {
            ("/candidates/0/content/parts/0/text", "/candidates/0/finishReason", "STOP")
        }
    }
}

/// The primary's and the fallback's. No word repeats, so a gap, an echo or a splice shows.
pub const ANSWERS: [&str; 2] =
    ["ant bee cat dog eel fox gnu hen", "ash bay elm fig fir oak rye yew"];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_one_whole_answer_is_complete() {
        let call = Call { api: Api::Messages, stream: true, ..Call::draw(0) };
        let text = |text: &str| format!("data: {}\n\n", json!({"delta": {"text": text}}));
        let (stop, error) = ("data: {\"type\":\"message_stop\"}\n\n", "data: {\"error\":{}}\n\n");
        for (body, verdict) in [
            (text(ANSWERS[0]) + stop, Verdict::Complete),
            (text(ANSWERS[0]), Verdict::Broken),
            (text("ant bee") + stop, Verdict::Broken),
            (text("ant bee") + stop + error, Verdict::Broken),
            (text("ant ") + &text(ANSWERS[1]) + stop, Verdict::Broken),
            (text(ANSWERS[0]) + "data: {\n\n" + stop, Verdict::Broken),
            (text("ant bee") + error, Verdict::FailedAfterContent),
            (error.to_owned(), Verdict::Failed),
        ] {
            assert_eq!(judge(call, &body, false), verdict, "{body}");
        }
    }
}
