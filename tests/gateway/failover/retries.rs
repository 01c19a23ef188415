//! When a target is asked again, how long that waits, and when it is left alone.
//!
//! Waits are checked from below only, since a slow machine can lengthen any of them.

use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use crate::harness::{Api, Call, Envelope, Pair, Reply};

#[tokio::test]
async fn the_backoff_doubles_and_each_retry_is_recorded() {
    let pair = Pair::without_fallback("retry = { retries = 3, base_delay = '100ms' }").await;
    (0..3).for_each(|_| pair.primary.once(Reply::error(503)));

    let start = Instant::now();
    let response = pair.gateway.send(&call()).await;

    assert!(start.elapsed() >= Duration::from_millis(50 + 100 + 200));
    let mut decisions = ["failed provider_error", "retried provider_error"].repeat(3);
    decisions.push("served ok");
    pair.assert_decisions(response.assert_ok(), &decisions).await;
}

#[tokio::test]
async fn every_form_of_retry_after_is_waited_for() {
    let pair = Pair::without_fallback("breaker.min_calls = 100").await;
    let in_body = |error| Reply::json(429, &json!({"error": error}));
    let forms = [
        (1000, Reply::error(429).header("retry-after", "1").header("retry-after-ms", "0")),
        (300, Reply::error(503).header("retry-after", "0.3")),
        (300, Reply::error(429).header("retry-after-ms", "300").header("retry-after", "3000")),
        (300, in_body(json!({"details": [{"retryDelay": "0.3s"}]}))),
        (300, in_body(json!({"message": "Please try again in 300ms."}))),
        (0, Reply::error(429).header("retry-after", "soon")),
        (0, Reply::error(429).header("retry-after", "-5")),
    ];
    for (millis, reply) in forms {
        pair.primary.once(reply.clone());
        let start = Instant::now();
        let response = pair.gateway.send(&call()).await;
        assert_eq!(response.assert_ok().header("x-fuseline-attempts"), Some("2"));
        assert!(start.elapsed() >= Duration::from_millis(millis), "{reply:?}");
    }

    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(2));
    pair.primary.once(Reply::error(429).header("retry-after", &date));
    pair.gateway.send(&call()).await.assert_ok();
    assert!(SystemTime::now() >= httpdate::parse_http_date(&date).unwrap());
}

#[tokio::test]
async fn a_target_that_asked_for_a_pause_gets_no_call_from_anyone() {
    let pair = Pair::start("").await;
    pair.primary.once(Reply::error(429).header("retry-after", "600"));
    pair.gateway.send(&call()).await.assert_served_by("fallback");

    let response = pair.gateway.send(&Call::new(Api::Messages, &Envelope::generous("other"))).await;

    pair.assert_decisions(&response, &["skipped paused", "fell_back paused", "served ok"]).await;
    assert_eq!(pair.calls(), (1, 2));
}

#[tokio::test]
async fn no_wait_starts_that_would_pass_max_delay_or_the_deadline() {
    for (delay, call) in [("600", call()), ("25", call().header("x-fuseline-timeout-ms", "20000"))]
    {
        let pair = Pair::without_fallback("").await;
        pair.primary.once(Reply::error(429).header("retry-after", delay));

        let response = pair.gateway.send(&call).await;

        response.assert_error(503, "upstreams_unavailable");
        assert_eq!(pair.calls(), (1, 0));
    }
}

#[tokio::test]
async fn the_retry_budget_stops_a_storm() {
    let pair = Pair::without_fallback(
        "retry = { retries = 100, max_delay = '1ms' }
        breaker = { failures = 1000, min_calls = 1000 }",
    )
    .await;
    pair.primary.always(Reply::error(500));

    let start = Instant::now();
    pair.gateway.send(&call()).await.assert_error(503, "upstreams_unavailable");

    let allowed = 11..=12 + start.elapsed().as_secs() as usize;
    assert!(allowed.contains(&pair.primary.calls()), "{:?}", pair.calls());
    pair.gateway.logged("retry_budget_spent").await;
}

#[tokio::test]
async fn before_fallback_retries_the_primary_that_many_times() {
    let pair = Pair::start("retry.before_fallback = 2").await;
    pair.primary.always(Reply::error(500));

    let response = pair.gateway.send(&call()).await;

    let mut decisions = ["failed provider_error", "retried provider_error"].repeat(2);
    decisions.extend(["failed provider_error", "fell_back provider_error", "served ok"]);
    pair.assert_decisions(&response, &decisions).await;
    assert_eq!(pair.calls(), (3, 1));
}

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}
