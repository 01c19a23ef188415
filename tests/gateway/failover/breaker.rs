//! The breaker opens on a provider's faults, and only on those, and lets one probe test the way back.

use std::time::{Duration, Instant};

use crate::harness::{Api, Call, Config, Envelope, Gate, Gateway, MODEL, Provider, Reply};

const CLOSED: f64 = 0.0;
const OPEN: f64 = 1.0;
const HALF_OPEN: f64 = 2.0;

const COOLDOWN: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_rate_limited_primary_sees_five_of_a_hundred_calls() {
    let (primary, fallback) = (Provider::replying(Reply::error(429)), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback).with("breaker.cooldown = '1h'");
    let gateway = Gateway::start(&config).await;

    for number in 1..=100 {
        let response = gateway.send(&call()).await;
        let attempts = if number <= 5 { "2" } else { "1" };
        response.assert_served_by("fallback");
        assert_eq!(response.header("x-fuseline-attempts"), Some(attempts), "call {number}");
    }

    assert_eq!((primary.calls(), fallback.calls()), (5, 100));
    assert_eq!(state(&gateway, "*").await, OPEN);
}

#[tokio::test]
async fn after_the_cooldown_fifty_concurrent_calls_send_one_probe() {
    let (primary, _fallback, gateway) = cooled_down().await;
    let gate = Gate::default();
    let held = gate.clone();
    primary.answer_with(move |request| request.healthy_reply().held(&held));

    let mut calls = gateway.spawn(50, &call());
    for _ in 0..49 {
        calls.join_next().await.unwrap().unwrap().assert_served_by("fallback");
    }
    primary.called(6).await;
    assert_eq!(state(&gateway, MODEL).await, HALF_OPEN);

    gate.open();
    calls.join_next().await.unwrap().unwrap().assert_served_by("primary");
    assert_eq!(primary.calls(), 6);
    assert_eq!(state(&gateway, MODEL).await, CLOSED);
    gateway.send(&call()).await.assert_served_by("primary");
}

#[tokio::test]
async fn a_failed_probe_opens_the_breaker_until_another_succeeds() {
    let (primary, _fallback, gateway) = cooled_down().await;

    let before_probe = Instant::now();
    gateway.send(&call()).await.assert_served_by("fallback");
    assert_eq!(primary.calls(), 6);
    gateway.send(&call()).await.assert_served_by("fallback");
    assert!(primary.calls() == 6 || before_probe.elapsed() >= COOLDOWN, "it probed again too soon");
    assert_ne!(state(&gateway, MODEL).await, CLOSED);

    primary.recover();
    tokio::time::sleep(COOLDOWN).await;
    gateway.send(&call()).await.assert_served_by("primary");
    assert_eq!(state(&gateway, MODEL).await, CLOSED);
}

#[tokio::test]
async fn a_probe_that_proves_nothing_frees_the_slot() {
    let (primary, _fallback, gateway) = cooled_down().await;
    primary.once(Reply::error(400));
    primary.recover();

    assert_eq!(gateway.send(&call()).await.status, 400);
    assert_ne!(state(&gateway, MODEL).await, CLOSED);
    gateway.send(&call()).await.assert_served_by("primary");
}

#[tokio::test]
async fn a_share_of_failures_opens_it_without_a_run_of_them() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback)
        .with("breaker = { min_calls = 10, window = '1h', cooldown = '1h' }")
        .with(&format!(
            "routes.{MODEL}.targets = [{{ upstream = 'primary' }}, {{ upstream = 'fallback' }}]"
        ));
    let gateway = Gateway::start(&config).await;

    for _ in 0..5 {
        gateway.send(&call()).await.assert_served_by("primary");
        primary.once(Reply::error(500));
        gateway.send(&call()).await.assert_served_by("fallback");
    }

    gateway.send(&call()).await.assert_served_by("fallback");
    assert_eq!(primary.calls(), 10);
}

#[tokio::test]
async fn failures_older_than_the_window_are_forgotten() {
    let (primary, fallback) = (Provider::replying(Reply::error(500)), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback)
        .with("breaker = { window = '200ms', cooldown = '1h' }");
    let gateway = Gateway::start(&config).await;

    for _ in 0..2 {
        for _ in 0..4 {
            gateway.send(&call()).await.assert_served_by("fallback");
        }
        // Time passing is itself the condition, and oversleeping changes nothing.
        tokio::time::sleep(Duration::from_millis(400)).await;
    }

    assert_eq!(primary.calls(), 8);
    assert_eq!(state(&gateway, "*").await, CLOSED);
}

#[tokio::test]
async fn callers_mistakes_leave_it_closed() {
    let (primary, fallback) = (Provider::replying(Reply::error(400)), Provider::healthy());
    let gateway = Gateway::start(&Config::with_fallback(&primary, &fallback)).await;

    for number in 0..50 {
        let careless = Call::new(Api::Chat, &Envelope::generous(&format!("careless-{number}")));
        assert_eq!(gateway.send(&careless).await.status, 400);
    }

    primary.recover();
    gateway.send(&call()).await.assert_served_by("primary");
    assert_eq!((primary.calls(), fallback.calls()), (51, 0));
}

#[tokio::test]
async fn an_overloaded_model_does_not_shut_out_its_sibling() {
    let provider = Provider::healthy();
    provider.answer_with(|request| match &*request.model() {
        "large" => Reply::error(529),
        _ => request.healthy_reply(),
    });
    let config = Config::single(&provider).with(
        "breaker.cooldown = '1h'
        routes.'*'.targets = [
            { upstream = 'primary', model = 'large' },
            { upstream = 'primary', model = 'small' },
        ]",
    );
    let gateway = Gateway::start(&config).await;

    for _ in 0..10 {
        assert_eq!(
            gateway.send(&call()).await.assert_ok().header("x-fuseline-model"),
            Some("small")
        );
    }

    assert_eq!(provider.calls(), 5 + 10);
    assert_eq!(state(&gateway, "large").await, OPEN);
    assert_eq!(state(&gateway, "small").await, CLOSED);
}

/// A gateway whose primary failed five times, a whole cooldown ago, and is still failing.
async fn cooled_down() -> (Provider, Provider, Gateway) {
    let (primary, fallback) = (Provider::replying(Reply::error(429)), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback).with(&format!(
        "breaker.cooldown = '{}ms'
        routes.'*'.targets = [{{ upstream = 'primary', model = '{MODEL}' }}, {{ upstream = 'fallback' }}]",
        COOLDOWN.as_millis()
    ));
    let gateway = Gateway::start(&config).await;
    for _ in 0..5 {
        gateway.send(&call()).await.assert_served_by("fallback");
    }
    // Time passing is itself the condition, and oversleeping changes nothing.
    tokio::time::sleep(COOLDOWN).await;
    (primary, fallback, gateway)
}

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

/// The primary's breaker for `model`. A model that the config does not name shares the one for `*`.
async fn state(gateway: &Gateway, model: &str) -> f64 {
    gateway.metrics().await.value("breaker_state", &[("upstream", "primary"), ("model", model)])
}
