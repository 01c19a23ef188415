//! Lays out one reply as a sequence of actions: waits, tokens, bytes and a fault.
//!
//! Nothing here waits or does I/O. A stream's events are written only as they are played, so a
//! long reply costs no more memory than its text.

use std::iter::{once, repeat_n};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::script::{Fault, InjectedFault, Script};
use super::stats::Outcome;
use super::wire::{Step, Writer, error};

pub(super) struct Timeline {
    pub(super) actions: Actions,
    /// The `Content-Length` to announce.
    pub(super) length: Option<usize>,
}

impl Timeline {
    pub(super) fn plan(writer: Writer, script: &Script, injected: Option<InjectedFault>) -> Self {
        let pace = Duration::from_millis(script.pace_ms.into());
        let Self { actions, length } = match writer.call.stream {
            true => streamed(writer, pace, injected),
            false => unstreamed(&writer, pace, injected),
        };
        let delay = Action::Wait(Duration::from_millis(script.delay_ms.into()));
        Self { actions: Box::new(once(delay).chain(actions)), length }
    }
}

pub(super) type Actions = Box<dyn Iterator<Item = Action> + Send>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Wait(Duration),
    /// The model produces one token, whether or not it is ever sent.
    Token,
    Headers,
    Send(Bytes),
    /// From here on, this is how the call ended.
    Outcome(Outcome),
    Hang,
    Reset,
}

fn streamed(mut writer: Writer, pace: Duration, injected: Option<InjectedFault>) -> Timeline {
    let mut steps = writer.steps();
    let mut fault_at = None;
    if let Some(InjectedFault { fault, after_content }) = injected {
        let index = if after_content { writer.halfway(&steps) } else { 1 };
        // A garbled stream goes on to a proper end, which a careless reader takes for success.
        if fault != Fault::Garbled {
            steps.truncate(index + 1);
        }
        fault_at = Some((index, fault));
    }

    let mut lose_token = false;
    let actions = steps.into_iter().enumerate().flat_map(move |(index, step)| {
        let mut actions = Vec::new();
        if let Some((_, fault)) = fault_at.filter(|&(at, _)| at == index) {
            actions.push(Action::Outcome(Outcome::Fault(fault)));
            actions.extend(match fault {
                Fault::Reset => Some(Action::Reset),
                Fault::Stall => Some(Action::Hang),
                Fault::Garbled => Some(Action::Send(writer.garbled_event())),
                Fault::ErrorEvent => Some(Action::Send(writer.error_event())),
                Fault::EarlyEnd | Fault::Status(_) => None,
            });
            if fault != Fault::Garbled {
                return actions;
            }
            lose_token = true;
        }
        match step {
            Step::Token { part, token } => {
                actions.extend((part + token > 0).then_some(Action::Wait(pace)));
                actions.push(Action::Token);
                if std::mem::take(&mut lose_token) {
                    return actions;
                }
            }
            Step::Close if injected.is_none() => actions.push(Action::Outcome(Outcome::Completed)),
            _ => {}
        }
        actions.push(Action::Send(writer.events(step)));
        actions
    });
    Timeline { actions: Box::new(once(Action::Headers).chain(actions)), length: None }
}

/// As at a real provider, the whole answer is generated before the headers go out.
fn unstreamed(writer: &Writer, pace: Duration, injected: Option<InjectedFault>) -> Timeline {
    let generates = injected.is_none_or(|injected| injected.after_content);
    let tokens = if generates { writer.answer.tokens() as usize } else { 0 };
    let generation = repeat_n([Action::Wait(pace), Action::Token], tokens).flatten().skip(1);

    let body = Bytes::from(writer.document().to_string());
    let half = body.slice(..if generates { body.len() / 2 } else { 0 });
    let whole = |body: Bytes| (Some(body.len()), vec![Action::Headers, Action::Send(body)]);
    let broken = |ending| match generates {
        true => (Some(body.len()), vec![Action::Headers, Action::Send(half.clone()), ending]),
        false => (None, vec![ending]),
    };
    let (length, delivery) = match injected.map(|injected| injected.fault) {
        None | Some(Fault::Status(_)) => whole(body.clone()),
        Some(Fault::Reset) => broken(Action::Reset),
        Some(Fault::Stall) => broken(Action::Hang),
        Some(Fault::EarlyEnd) => whole(half.clone()),
        Some(Fault::Garbled) => whole([&half[..], b"<html>Bad gateway</html>"].concat().into()),
        Some(Fault::ErrorEvent) => {
            let api = writer.call.endpoint.api();
            let error = error::body(api, StatusCode::INTERNAL_SERVER_ERROR, error::SCRIPTED);
            whole(error.to_string().into())
        }
    };
    let outcome = injected.map_or(Outcome::Completed, |injected| Outcome::Fault(injected.fault));
    let actions = generation.chain(once(Action::Outcome(outcome))).chain(delivery);
    Timeline { actions: Box::new(actions), length }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::simulator::answer::Answer;
    use crate::simulator::call::tests::read;
    use crate::simulator::script::Behaviour;
    use crate::simulator::wire::Metadata;

    /// Each API's streaming path, and what marks its stream as finished.
    const APIS: [(&str, &str); 4] = [
        ("/v1/chat/completions", r#""finish_reason":""#),
        ("/v1/responses", "response.completed"),
        ("/v1/messages", "message_stop"),
        ("/v1/models/m:streamGenerateContent?alt=sse", "finishReason"),
    ];

    struct Played {
        actions: Vec<Action>,
        wire: String,
        tokens: usize,
    }

    fn play(
        uri: &str,
        mut body: Value,
        script: &Script,
        injected: Option<InjectedFault>,
    ) -> Played {
        body["model"] = json!("m");
        body["max_tokens"] = json!(100);
        let call = read(uri, &body).unwrap();
        let answer = Answer::to(&call, script);
        let writer = Writer::new(call, answer, Metadata { id: 1, created: 2 });
        let actions: Vec<_> = Timeline::plan(writer, script, injected).actions.collect();
        let sent = actions.iter().filter_map(|action| match action {
            Action::Send(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        });
        let tokens = actions.iter().filter(|action| **action == Action::Token).count();
        Played { wire: sent.collect(), tokens, actions }
    }

    fn four_words() -> Script {
        Script { text: Some("north east south west".into()), ..Script::default() }
    }

    fn events(wire: &str) -> Vec<serde_json::Result<Value>> {
        let data = wire.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]").map(serde_json::from_str).collect()
    }

    #[test]
    fn a_healthy_stream_finishes_with_its_usage() {
        let usage_at = [
            (1, "/usage/completion_tokens"),
            (1, "/response/usage/output_tokens"),
            (2, "/usage/output_tokens"),
            (1, "/usageMetadata/candidatesTokenCount"),
        ];
        for ((uri, finished), (from_end, pointer)) in APIS.into_iter().zip(usage_at) {
            let body = json!({"stream": true, "stream_options": {"include_usage": true}});
            let played = play(uri, body, &four_words(), None);
            let events: Vec<_> = events(&played.wire).into_iter().map(Result::unwrap).collect();
            assert!(played.wire.contains(finished), "{uri}");
            assert_eq!(events[events.len() - from_end].pointer(pointer), Some(&json!(4)), "{uri}");
            assert_eq!(played.tokens, 4);
        }
    }

    #[test]
    fn chat_streams_usage_only_when_asked() {
        let played = play(APIS[0].0, json!({"stream": true}), &four_words(), None);
        assert!(played.wire.ends_with("data: [DONE]\n\n") && !played.wire.contains("usage"));
    }

    #[test]
    fn a_broken_stream_stops_where_it_is_told_and_never_finishes() {
        for (uri, finished) in APIS {
            for fault in [Fault::Reset, Fault::EarlyEnd, Fault::Stall, Fault::ErrorEvent] {
                for after_content in [false, true] {
                    let injected = InjectedFault { fault, after_content };
                    let played = play(uri, json!({"stream": true}), &four_words(), Some(injected));
                    let Played { wire, actions, tokens } = &played;
                    let case = format!("{uri} {injected:?}: {wire}");
                    assert_eq!(*tokens, if after_content { 2 } else { 0 }, "{case}");
                    assert_eq!(wire.contains("north"), after_content, "{case}");
                    assert!(!wire.contains("south") && !wire.contains(finished), "{case}");
                    assert_eq!(
                        wire.contains(error::SCRIPTED),
                        fault == Fault::ErrorEvent,
                        "{case}"
                    );
                    assert_eq!(actions.contains(&Action::Reset), fault == Fault::Reset, "{case}");
                    assert_eq!(actions.contains(&Action::Hang), fault == Fault::Stall, "{case}");
                }
            }
        }
    }

    #[test]
    fn a_garbled_stream_loses_a_token_and_looks_finished() {
        for (uri, finished) in APIS {
            let injected = InjectedFault { fault: Fault::Garbled, after_content: true };
            let played = play(uri, json!({"stream": true}), &four_words(), Some(injected));
            assert_eq!(events(&played.wire).iter().filter(|event| event.is_err()).count(), 1);
            assert!(
                played.wire.contains(finished) && !played.wire.contains(r#"" south""#),
                "{uri}"
            );
        }
    }

    #[test]
    fn after_content_means_after_a_tool_call_has_shown() {
        let tool = Some("pay".to_owned());
        let script = Script { behaviour: Behaviour::Loop, tool, undeclared: true, ..four_words() };
        for (uri, finished) in APIS {
            let injected = InjectedFault { fault: Fault::EarlyEnd, after_content: true };
            let wire = play(uri, json!({"stream": true}), &script, Some(injected)).wire;
            assert!(wire.contains(r#""name":"pay""#) && !wire.contains(finished), "{uri}: {wire}");
        }
    }

    #[test]
    fn an_unstreamed_fault_costs_tokens_only_after_content() {
        let reset = |after_content| {
            let injected = InjectedFault { fault: Fault::Reset, after_content };
            let played = play(APIS[0].0, json!({}), &four_words(), Some(injected));
            assert!(serde_json::from_str::<Value>(&played.wire).is_err());
            (played.tokens, played.actions.contains(&Action::Headers))
        };
        assert_eq!([reset(false), reset(true)], [(0, false), (4, true)]);
    }
}
