//! Routes pick the targets, and a provider's fault reaches the client only when none can answer.

use crate::harness::{
    Answer, Api, Call, Config, Envelope, FALLBACK_KEY, FALLBACK_MODEL, Gateway, MODEL, PRIMARY_KEY,
    Provider, Reply,
};

#[tokio::test]
async fn the_fallback_gets_the_same_request_with_its_own_model_and_key() {
    let (primary, fallback) = (Provider::replying(Reply::error(503)), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback).with("breaker.failures = 100");
    let gateway = Gateway::start(&config).await;

    for (api, streamed) in Api::with_and_without_streaming() {
        let envelope = Envelope::generous(&format!("{api:?}-{streamed}"));
        let call = Call::new(api, &envelope).streamed_if(streamed).with_usage();
        let response = gateway.send(&call).await;

        assert_eq!(response.assert_served_by("fallback").body, Answer::new(api).wire(streamed));
        assert_eq!(response.header("x-fuseline-fallback"), Some("true"));
        assert_eq!(response.header("x-fuseline-model"), Some(FALLBACK_MODEL));
        assert_eq!(response.header("x-fuseline-attempts"), Some("2"));

        let (first, second) = (primary.last(), fallback.last());
        assert_eq!(second.target(), first.target().replace(MODEL, FALLBACK_MODEL));
        assert_eq!(second.body, call.text().replace(MODEL, FALLBACK_MODEL));
        assert!(second.head.contains(FALLBACK_KEY) && !second.head.contains(PRIMARY_KEY));

        // One iteration for the call, and nothing for the attempt that was rejected.
        let used = gateway.status(&envelope).await.used;
        assert_eq!(used.counts(), (1, Answer::INPUT_TOKENS, Answer::OUTPUT_TOKENS));
    }
}

#[tokio::test]
async fn every_kind_of_provider_fault_falls_back() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback).with("breaker.failures = 100");
    let gateway = Gateway::start(&config).await;
    let json = || Reply::new(200, "application/json");
    let statuses = [408, 429, 500, 502, 503, 504, 529, 401].map(Reply::error);
    let broken = [
        json().send([r#"{"choices":["#]).reset(),
        json().send([r#"{"error":{"type":"server_error","message":"It broke."}}"#]),
        Reply::new(200, "text/html").send(["<html>Maintenance</html>"]),
    ];

    for (earlier, fault) in broken.into_iter().chain(statuses).enumerate() {
        primary.once(fault);
        let response = gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await;
        response.assert_served_by("fallback");
        assert_eq!(primary.calls(), earlier + 1);
    }
}

#[tokio::test]
async fn a_primary_that_refuses_connections_falls_back() {
    let (primary, fallback) = (Provider::unreachable(), Provider::healthy());
    let gateway = Gateway::start(&Config::with_fallback(&primary, &fallback)).await;

    gateway
        .send(&Call::new(Api::Chat, &Envelope::generous("run")))
        .await
        .assert_served_by("fallback");
}

#[tokio::test]
async fn the_last_target_is_retried_within_one_iteration() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let envelope = Envelope::generous("run");
    provider.once(Reply::error(500));
    provider.once(Reply::error(503));

    let response = gateway.send(&Call::new(Api::Chat, &envelope)).await;

    assert_eq!(response.assert_ok().header("x-fuseline-attempts"), Some("3"));
    assert_eq!(gateway.status(&envelope).await.used.iterations, 1);
}

#[tokio::test]
async fn when_no_target_answers_the_error_names_each_and_nothing_is_spent() {
    let (primary, fallback) = (Provider::replying(Reply::error(429)), Provider::unreachable());
    let gateway = Gateway::start(&Config::with_fallback(&primary, &fallback)).await;
    let envelope = Envelope::generous("run");

    for (api, streamed) in Api::with_and_without_streaming() {
        let response = gateway.send(&Call::new(api, &envelope).streamed_if(streamed)).await;

        let message = response.assert_error_in(api, 503, "upstreams_unavailable");
        assert!(message.contains("primary") && message.contains("fallback"), "{message}");
        assert!(response.header("retry-after").is_some());
    }
    let status = gateway.status(&envelope).await;
    assert_eq!((status.used.counts(), status.held.counts()), ((0, 0, 0), (0, 0, 0)));
}

#[tokio::test]
async fn an_exact_route_wins_and_then_the_longest_glob() {
    let provider = Provider::healthy();
    let config = Config::single(&provider).with(
        "[routes]
        'gpt-*'.targets = [{ upstream = 'primary', model = 'short-glob' }]
        'gpt-5*'.targets = [{ upstream = 'primary', model = 'long-glob' }]
        'gpt-5'.targets = [{ upstream = 'primary', model = 'exact' }]",
    );
    let gateway = Gateway::start(&config).await;
    let cases =
        [("gpt-5", "exact"), ("gpt-5-mini", "long-glob"), ("gpt-4", "short-glob"), ("o3", "o3")];

    for api in Api::ALL {
        for (asked, sent) in cases {
            gateway
                .send(&Call::new(api, &Envelope::generous("run")).model(asked))
                .await
                .assert_ok();
            assert_eq!(provider.last().model(), sent);
        }
    }
}

#[tokio::test]
async fn an_upstream_without_its_key_is_skipped_with_a_warning() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback)
        .with("upstreams.primary.api_key_env = 'UNSET_KEY'");
    let gateway = Gateway::start(&config).await;

    gateway
        .send(&Call::new(Api::Chat, &Envelope::generous("run")))
        .await
        .assert_served_by("fallback");

    assert_eq!(primary.connections(), 0);
    gateway.logged("UNSET_KEY").await;
}
