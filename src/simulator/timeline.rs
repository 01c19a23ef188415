//! Lays out one reply as a sequence of beats: waits, tokens, bytes and a fault.
//!
//! Nothing here waits or does I/O. A stream's events are written only as they are played, so a
//! long reply costs no more memory than its text.

use std::iter::{once, repeat_n};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::script::{Fault, Script, Strike};
use super::stats::Outcome;
use super::wire::{Step, Writer, error};

pub(super) struct Timeline {
    pub(super) beats: Beats,
    /// The `Content-Length` to announce.
    pub(super) length: Option<usize>,
}

impl Timeline {
    pub(super) fn plan(writer: Writer, script: &Script, strike: Option<Strike>) -> Self {
        let pace = Duration::from_millis(script.pace_ms.into());
        let Self { beats, length } = match writer.call.stream {
            true => streamed(writer, pace, strike),
            false => unstreamed(&writer, pace, strike),
        };
        let delay = Beat::Wait(Duration::from_millis(script.delay_ms.into()));
        Self { beats: Box::new(once(delay).chain(beats)), length }
    }
}

pub(super) type Beats = Box<dyn Iterator<Item = Beat> + Send>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Beat {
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

fn streamed(mut writer: Writer, pace: Duration, strike: Option<Strike>) -> Timeline {
    let mut steps = writer.steps();
    let mut struck_at = None;
    if let Some(Strike { fault, after_content }) = strike {
        let index = if after_content { writer.halfway(&steps) } else { 1 };
        // A garbled stream goes on to a proper end, which a careless reader takes for success.
        if fault != Fault::Garbled {
            steps.truncate(index + 1);
        }
        struck_at = Some((index, fault));
    }

    let mut lose_token = false;
    let beats = steps.into_iter().enumerate().flat_map(move |(index, step)| {
        let mut beats = Vec::new();
        if let Some((_, fault)) = struck_at.filter(|&(at, _)| at == index) {
            beats.push(Beat::Outcome(Outcome::Fault(fault)));
            beats.extend(match fault {
                Fault::Reset => Some(Beat::Reset),
                Fault::Stall => Some(Beat::Hang),
                Fault::Garbled => Some(Beat::Send(writer.garbled_event())),
                Fault::ErrorEvent => Some(Beat::Send(writer.error_event())),
                Fault::EarlyEnd | Fault::Status(_) => None,
            });
            if fault != Fault::Garbled {
                return beats;
            }
            lose_token = true;
        }
        match step {
            Step::Token { part, token } => {
                beats.extend((part + token > 0).then_some(Beat::Wait(pace)));
                beats.push(Beat::Token);
                if std::mem::take(&mut lose_token) {
                    return beats;
                }
            }
            Step::Close if strike.is_none() => beats.push(Beat::Outcome(Outcome::Completed)),
            _ => {}
        }
        beats.push(Beat::Send(writer.events(step)));
        beats
    });
    Timeline { beats: Box::new(once(Beat::Headers).chain(beats)), length: None }
}

/// As at a real provider, the whole answer is generated before the headers go out.
fn unstreamed(writer: &Writer, pace: Duration, strike: Option<Strike>) -> Timeline {
    let generates = strike.is_none_or(|strike| strike.after_content);
    let tokens = if generates { writer.answer.tokens() as usize } else { 0 };
    let generation = repeat_n([Beat::Wait(pace), Beat::Token], tokens).flatten().skip(1);

    let body = Bytes::from(writer.document().to_string());
    let half = body.slice(..if generates { body.len() / 2 } else { 0 });
    let whole = |body: Bytes| (Some(body.len()), vec![Beat::Headers, Beat::Send(body)]);
    let broken = |ending| match generates {
        true => (Some(body.len()), vec![Beat::Headers, Beat::Send(half.clone()), ending]),
        false => (None, vec![ending]),
    };
    let (length, delivery) = match strike.map(|strike| strike.fault) {
        None | Some(Fault::Status(_)) => whole(body.clone()),
        Some(Fault::Reset) => broken(Beat::Reset),
        Some(Fault::Stall) => broken(Beat::Hang),
        Some(Fault::EarlyEnd) => whole(half.clone()),
        Some(Fault::Garbled) => whole([&half[..], b"<html>Bad gateway</html>"].concat().into()),
        Some(Fault::ErrorEvent) => {
            let api = writer.call.endpoint.api();
            let error = error::body(api, StatusCode::INTERNAL_SERVER_ERROR, error::SCRIPTED);
            whole(error.to_string().into())
        }
    };
    let outcome = strike.map_or(Outcome::Completed, |strike| Outcome::Fault(strike.fault));
    let beats = generation.chain(once(Beat::Outcome(outcome))).chain(delivery);
    Timeline { beats: Box::new(beats), length }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::simulator::answer::Answer;
    use crate::simulator::call::tests::read;
    use crate::simulator::script::Behaviour;
    use crate::simulator::wire::Stamp;

    /// Each API's streaming path, and what marks its stream as finished.
    const APIS: [(&str, &str); 4] = [
        ("/v1/chat/completions", r#""finish_reason":""#),
        ("/v1/responses", "response.completed"),
        ("/v1/messages", "message_stop"),
        ("/v1/models/m:streamGenerateContent?alt=sse", "finishReason"),
    ];

    struct Played {
        beats: Vec<Beat>,
        wire: String,
        tokens: usize,
    }

    fn play(uri: &str, mut body: Value, script: &Script, strike: Option<Strike>) -> Played {
        body["model"] = json!("m");
        body["max_tokens"] = json!(100);
        let call = read(uri, &body).unwrap();
        let answer = Answer::to(&call, script);
        let writer = Writer::new(call, answer, Stamp { id: 1, created: 2 });
        let beats: Vec<_> = Timeline::plan(writer, script, strike).beats.collect();
        let sent = beats.iter().filter_map(|beat| match beat {
            Beat::Send(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        });
        let tokens = beats.iter().filter(|beat| **beat == Beat::Token).count();
        Played { wire: sent.collect(), tokens, beats }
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
                    let strike = Strike { fault, after_content };
                    let played = play(uri, json!({"stream": true}), &four_words(), Some(strike));
                    let Played { wire, beats, tokens } = &played;
                    let case = format!("{uri} {strike:?}: {wire}");
                    assert_eq!(*tokens, if after_content { 2 } else { 0 }, "{case}");
                    assert_eq!(wire.contains("north"), after_content, "{case}");
                    assert!(!wire.contains("south") && !wire.contains(finished), "{case}");
                    assert_eq!(
                        wire.contains(error::SCRIPTED),
                        fault == Fault::ErrorEvent,
                        "{case}"
                    );
                    assert_eq!(beats.contains(&Beat::Reset), fault == Fault::Reset, "{case}");
                    assert_eq!(beats.contains(&Beat::Hang), fault == Fault::Stall, "{case}");
                }
            }
        }
    }

    #[test]
    fn a_garbled_stream_loses_a_token_and_looks_finished() {
        for (uri, finished) in APIS {
            let strike = Strike { fault: Fault::Garbled, after_content: true };
            let played = play(uri, json!({"stream": true}), &four_words(), Some(strike));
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
            let strike = Strike { fault: Fault::EarlyEnd, after_content: true };
            let wire = play(uri, json!({"stream": true}), &script, Some(strike)).wire;
            assert!(wire.contains(r#""name":"pay""#) && !wire.contains(finished), "{uri}: {wire}");
        }
    }

    #[test]
    fn an_unstreamed_fault_costs_tokens_only_after_content() {
        let reset = |after_content| {
            let strike = Strike { fault: Fault::Reset, after_content };
            let played = play(APIS[0].0, json!({}), &four_words(), Some(strike));
            assert!(serde_json::from_str::<Value>(&played.wire).is_err());
            (played.tokens, played.beats.contains(&Beat::Headers))
        };
        assert_eq!([reset(false), reset(true)], [(0, false), (4, true)]);
    }
}
