//! A disconnect ends the upstream call. What was generated is charged, and no breaker counts it.

use std::time::Duration;

use crate::harness::{Answer, Api, Call, Envelope, Gate, Pair, Reply};

#[tokio::test]
async fn a_disconnect_before_content_closes_the_upstream_call_and_spares_the_breaker() {
    let opening = Reply::stream().send(Answer::new(Api::Chat).events().opening).stall();
    let silent = Reply::stream().held(&Gate::default());
    for (streamed, reply) in [(false, silent.clone()), (true, silent), (true, opening)] {
        let pair = Pair::start("breaker.failures = 1").await;
        pair.primary.once(reply);
        let client = pair.gateway.spawn(1, &call().streamed_if(streamed));
        pair.primary.called(1).await;

        drop(client);

        pair.hung_up(1).await;
        pair.gateway.logged("client_left").await;
        pair.settled(&envelope()).await;
        assert!(pair.gateway.status(&envelope()).await.used.input_tokens > 0);
        pair.gateway.send(&call()).await.assert_served_by("primary");
        assert_eq!(pair.calls(), (2, 0));
    }
}

#[tokio::test]
async fn a_disconnect_during_a_backoff_starts_no_further_attempt() {
    for streamed in [false, true] {
        let pair =
            Pair::without_fallback("retry = { base_delay = '10m', max_delay = '10m' }").await;
        pair.primary.once(Reply::error(500));
        let client = pair.gateway.spawn(1, &call().streamed_if(streamed));
        pair.gateway.logged("provider_error").await;

        drop(client);

        pair.gateway.logged("client_left").await;
        pair.settled(&envelope()).await;
        assert_eq!(pair.calls(), (1, 0));
    }
}

#[tokio::test]
async fn a_disconnect_between_the_finish_reason_and_the_usage_is_charged_the_reported_usage() {
    let pair = Pair::start("").await;
    let (events, gate) = (Answer::new(Api::Chat).usage(700, 9000).events().all(), Gate::default());
    let (answer, usage) = events.split_at(events.len() - 2);
    pair.primary.once(Reply::stream().send(answer).wait(&gate).send(usage));
    let mut stream = pair.gateway.open(&call().streamed()).await;
    stream.read_until(&answer.concat()).await;

    drop(stream);
    // Nothing shows that the gateway has seen the client go, and oversleeping changes nothing.
    tokio::time::sleep(Duration::from_millis(200)).await;
    gate.open();

    pair.settled(&envelope()).await;
    assert_eq!(pair.gateway.status(&envelope()).await.used.counts(), (1, 700, 9000));
}

#[tokio::test]
async fn a_probe_whose_client_disconnects_frees_the_slot() {
    let pair = Pair::start("breaker = { failures = 1, cooldown = '200ms' }").await;
    pair.primary.once(Reply::error(500));
    pair.primary.once(Reply::stream().held(&Gate::default()));
    pair.gateway.send(&call()).await.assert_served_by("fallback");
    tokio::time::sleep(Duration::from_millis(200)).await;
    let client = pair.gateway.spawn(1, &call());
    pair.primary.called(2).await;

    drop(client);

    pair.gateway.logged("client_left").await;
    pair.gateway.send(&call()).await.assert_served_by("primary");
}

fn envelope() -> String {
    Envelope::generous("run")
}

fn call() -> Call {
    Call::new(Api::Chat, &envelope())
}
