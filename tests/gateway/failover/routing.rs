//! Which target a call goes to, and with whose key.

use serde_json::json;

use crate::harness::{Answer, Api, Call, Envelope, FALLBACK_KEY, Gate, Pair, Provider, Reply};

#[tokio::test]
async fn an_envelope_can_forbid_fallback() {
    let pair = Pair::start("").await;
    pair.primary.always(Reply::error(500));
    let envelope = Envelope::new("run").claim("fallback", false).sign();

    let response = pair.gateway.send(&Call::new(Api::Chat, &envelope)).await;

    response.assert_error(503, "upstreams_unavailable");
    assert_eq!(pair.calls(), (3, 0));
    pair.gateway.logged("fallback_forbidden").await;
}

#[tokio::test]
async fn a_weighted_tier_shares_the_load_and_covers_for_its_members() {
    let pair = Pair::start(
        "routes.'*'.targets = [{ upstream = 'primary', weight = 4 }, { upstream = 'fallback', weight = 1 }]",
    )
    .await;
    for run in 0..200 {
        let envelope = Envelope::new(&format!("run-{run}")).sign();
        let response = pair.gateway.send(&Call::new(Api::Chat, &envelope)).await;
        assert_eq!(response.assert_ok().header("x-fuseline-fallback"), Some("false"));
    }
    // Six standard deviations on either side of 40.
    assert!((6..=74).contains(&pair.fallback.calls()), "{:?}", pair.calls());

    pair.primary.always(Reply::error(500));
    for _ in 0..10 {
        pair.gateway.send(&call()).await.assert_served_by("fallback");
    }
}

#[tokio::test]
async fn a_full_upstream_spills_to_the_next_until_it_has_room() {
    let pair = Pair::start("upstreams.primary.max_concurrent = 1").await;
    let gate = Gate::default();
    pair.primary.once(Answer::new(Api::Chat).reply(false).held(&gate));
    let first = pair.gateway.spawn(1, &call());
    pair.primary.called(1).await;

    let response = pair.gateway.send(&call()).await;

    pair.assert_decisions(&response, &["skipped full", "fell_back full", "served ok"]).await;
    gate.open();
    first.join_all().await[0].assert_served_by("primary");
    pair.gateway.send(&call()).await.assert_served_by("primary");
}

#[tokio::test]
async fn calls_queue_for_a_full_upstream_that_has_no_fallback() {
    let pair = Pair::without_fallback("upstreams.primary.max_concurrent = 1").await;
    for response in pair.gateway.spawn(20, &call()).join_all().await {
        response.assert_served_by("primary");
    }
}

#[tokio::test]
async fn rpm_and_tpm_spill_before_the_provider_has_to_refuse() {
    for limit in ["rpm = 1", "tpm = 1000"] {
        let pair = Pair::start(&format!("upstreams.primary.{limit}")).await;
        pair.primary.always(Answer::new(Api::Chat).usage(2000, 5).reply(false));

        pair.gateway.send(&call()).await.assert_served_by("primary");
        let response = pair.gateway.send(&call()).await;

        pair.assert_decisions(
            &response,
            &["skipped throttled", "fell_back throttled", "served ok"],
        )
        .await;
        assert_eq!(pair.calls(), (1, 1), "{limit}");
    }
}

#[tokio::test]
async fn a_passed_through_key_fails_alone_and_never_reaches_the_fallback() {
    let primary = Provider::healthy();
    let pair = Pair::start(&format!(
        "breaker.failures = 1
        upstreams.own = {{ base_url = '{}', apis = ['chat'], auth = 'passthrough' }}
        routes.'*'.targets = [{{ upstream = 'own' }}, {{ upstream = 'fallback' }}]",
        primary.base_url()
    ))
    .await;
    let call = Call::new(Api::Chat, "sk-the-callers")
        .header("x-fuseline-envelope", &Envelope::generous("run"));

    for status in [401, 429] {
        primary.once(Reply::error(status).header("retry-after", "600"));
        assert_eq!(pair.gateway.send(&call).await.status, status);
    }
    pair.gateway.send(&call).await.assert_served_by("own");
    assert_eq!(primary.last().header("authorization"), Some("Bearer sk-the-callers"));
    assert_eq!(primary.last().header("x-fuseline-envelope"), None);

    primary.once(Reply::error(500));
    pair.gateway.send(&call).await.assert_served_by("fallback");
    let head = pair.fallback.last().head;
    assert!(head.contains(FALLBACK_KEY) && !head.contains("sk-the-callers"), "{head}");
}

#[tokio::test]
async fn one_targets_edits_do_not_reach_the_next() {
    let pair = Pair::start(
        "upstreams.primary.headers = { x-private = 'yes' }
        routes.'*'.targets = [
            { upstream = 'primary', model = 'small', max_output_tokens = 100 },
            { upstream = 'fallback' },
        ]",
    )
    .await;
    pair.primary.once(Reply::error(500));
    let call = call().output_cap(5000);

    pair.gateway.send(&call).await.assert_served_by("fallback");

    assert_eq!(pair.primary.last().output_cap(), Some(100));
    assert_eq!(pair.fallback.last().body, call.text());
    assert_eq!(pair.fallback.last().header("x-private"), None);
}

#[tokio::test]
async fn token_counts_do_not_keep_a_failing_models_breaker_closed() {
    let pair = Pair::start("breaker = { failures = 3, cooldown = '1h' }\nroutes.test-model.targets = [{ upstream = 'primary' }, { upstream = 'fallback' }]").await;
    let generate = Call::new(Api::Messages, &Envelope::generous("run"));
    let count = generate.clone().path("/v1/messages/count_tokens");
    for _ in 0..3 {
        pair.primary.once(Reply::json(200, &json!({"input_tokens": 7})));
        pair.gateway.send(&count).await.assert_served_by("primary");
        pair.primary.once(Reply::error(529));
        pair.gateway.send(&generate).await.assert_served_by("fallback");
    }

    pair.gateway.send(&generate).await.assert_served_by("fallback");
    assert_eq!(pair.primary.calls(), 6);
}

#[tokio::test]
async fn a_success_from_before_the_breaker_opened_does_not_close_it() {
    let pair = Pair::start("breaker = { failures = 1, cooldown = '1h' }\nroutes.test-model.targets = [{ upstream = 'primary' }, { upstream = 'fallback' }]").await;
    let gate = Gate::default();
    pair.primary.once(Answer::new(Api::Chat).reply(false).held(&gate));
    pair.primary.once(Reply::error(500));
    let slow = pair.gateway.spawn(1, &call());
    pair.primary.called(1).await;
    pair.gateway.send(&call()).await.assert_served_by("fallback");

    gate.open();
    slow.join_all().await[0].assert_served_by("primary");

    pair.gateway.send(&call()).await.assert_served_by("fallback");
}

#[tokio::test]
async fn an_unknown_model_that_the_config_named_moves_on_and_spares_the_breaker() {
    let pair = Pair::start(
        "breaker.failures = 1
        routes.'*'.targets = [{ upstream = 'primary', model = 'retired' }, { upstream = 'fallback' }]",
    )
    .await;
    pair.primary.always(Reply::json(404, &json!({"error": {"code": "model_not_found"}})));

    for _ in 0..2 {
        let response = pair.gateway.send(&call()).await;
        let decisions = ["failed unknown_model", "fell_back unknown_model", "served ok"];
        pair.assert_decisions(&response, &decisions).await;
    }
}

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

#[tokio::test]
async fn auth_can_be_set_to_its_default() {
    let Pair { gateway, primary, .. } = &Pair::start("upstreams.primary.auth = 'key'").await;
    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();
    assert_eq!(primary.last().header("authorization"), Some("Bearer sk-key-of-the-primary"));
}
