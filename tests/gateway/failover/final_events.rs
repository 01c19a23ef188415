//! Streams whose last events say something other than what they seem to.

use serde_json::json;

use crate::harness::{Answer, Api, Call, Envelope, Pair, Reply};

fn call(api: Api) -> Call {
    Call::new(api, &Envelope::generous("run")).streamed().with_usage()
}

#[tokio::test]
async fn a_finish_reason_that_says_the_server_gave_up_is_no_finish() {
    let pair = Pair::start("routes.'*'.delivery = 'whole'\nbreaker.failures = 99").await;
    for reason in ["error", "abort", "insufficient_system_resource"] {
        for streamed in [false, true] {
            let wire = Answer::new(Api::Chat)
                .wire(streamed)
                .replace(r#""stop""#, &json!(reason).to_string());
            pair.primary.once(Reply::stream().send([wire]));
            let call = Call::new(Api::Chat, &Envelope::generous("run")).streamed_if(streamed);
            pair.gateway.send(&call).await.assert_served_by("fallback");
        }
    }
}

#[tokio::test]
async fn message_stop_inside_an_open_block_is_a_cut() {
    let pair = Pair::start("").await;
    let events = Answer::new(Api::Messages).events();
    let stop = events.closing.last();
    pair.primary.once(Reply::stream().send(events.through_first_content()).send(stop));

    let response = pair.gateway.send(&call(Api::Messages)).await;
    assert_eq!(response.error().unwrap()["reason"], "upstreams_unavailable");
    assert!(!response.body.contains("message_stop"));
}

#[tokio::test]
async fn a_last_event_gets_the_blank_line_that_it_lacks() {
    let pair = Pair::start("").await;
    for api in [Api::Responses, Api::Messages] {
        let wire = Answer::new(api).wire(true);
        pair.primary.once(Reply::stream().send([wire.trim_end()]));
        assert_eq!(pair.gateway.send(&call(api)).await.body, wire);
    }
}

#[tokio::test]
async fn no_error_follows_a_complete_answer() {
    let pair = Pair::start("").await;
    let wire = Answer::new(Api::Messages).wire(true);
    let late = ["event: error\ndata: {\"type\":\"error\",\"error\":{}}\n\n", "data: {\"cut"];
    pair.primary.once(Reply::stream().send([&wire]).send(late));
    assert_eq!(pair.gateway.send(&call(Api::Messages)).await.body, wire);
}

#[tokio::test]
async fn the_deadline_does_not_spoil_an_answer_that_lacks_only_its_usage() {
    let pair = Pair::start("").await;
    let events = Answer::new(Api::Chat).events();
    let finished = [&events.opening[..], &events.content, &events.closing[..1]].concat();
    pair.primary.once(Reply::stream().send(&finished).stall());

    let call = call(Api::Chat).header("x-fuseline-timeout-ms", "1500");
    assert_eq!(pair.gateway.send(&call).await.body, finished.concat());
}

#[tokio::test]
async fn a_providers_code_survives_when_its_error_must_become_an_event() {
    let pair = Pair::start("").await;
    let begun = Answer::new(Api::Chat).events().through_first_content();
    let error = json!({"error": {"code": "context_length_exceeded", "message": "Too long."}});
    pair.primary.once(Reply::stream().send(begun).send([format!("data: {error}\n\n")]));

    let response = pair.gateway.send(&call(Api::Chat)).await;
    assert_eq!(response.error().unwrap()["code"], "context_length_exceeded");
}

#[tokio::test]
async fn an_error_during_hidden_reasoning_is_charged() {
    let pair = Pair::start("").await;
    let opened = json!({"type": "response.output_item.added", "item": {"type": "reasoning"}});
    let error = json!({"type": "error", "code": "server_error"});
    pair.primary.once(Reply::stream().send([opened, error].map(|it| format!("data: {it}\n\n"))));

    let response = pair.gateway.send(&call(Api::Responses)).await;
    let decisions = ["failed provider_error", "fell_back provider_error", "served ok"];
    assert!(
        pair.assert_decisions(&response, &decisions).await[0]["input_tokens"].as_u64() > Some(0)
    );
}

#[tokio::test]
async fn no_attempt_starts_that_has_no_time_to_finish() {
    let pair = Pair::start("").await;
    let call = call(Api::Chat).header("x-fuseline-timeout-ms", "15");
    pair.gateway.send(&call).await.assert_error(504, "timeout");
    assert_eq!(pair.calls(), (0, 0));
}
