//! A workflow whose calls keep failing is stopped, and starts again when the outage ends.

use std::time::Instant;

use serde_json::json;

use crate::harness::{Api, Call, Config, Envelope, Gate, Gateway, Provider, Reply, eventually};

#[tokio::test]
async fn failures_in_a_row_stop_the_workflow_and_cost_no_iteration() {
    for (provider_status, client_status) in [(500, 503), (400, 400)] {
        let provider = Provider::replying(Reply::error(provider_status));
        let gateway = start(&provider, "1h").await;
        let envelope = three_failures("run");

        for _ in 0..3 {
            assert_eq!(gateway.send(&Call::new(Api::Chat, &envelope)).await.status, client_status);
        }
        provider.recover();
        gateway.send(&Call::new(Api::Chat, &envelope)).await.assert_error(400, "failures_spent");

        assert_eq!(provider.calls(), 3);
        assert_eq!(gateway.status(&envelope).await.used.counts(), (0, 0, 0));
        gateway.send(&Call::new(Api::Chat, &three_failures("other"))).await.assert_ok();
    }
}

#[tokio::test]
async fn a_completed_generation_resets_the_count() {
    let provider = Provider::healthy();
    let gateway = start(&provider, "1h").await;
    let call = Call::new(Api::Chat, &three_failures("run"));

    for _ in 0..3 {
        for _ in 0..2 {
            provider.once(Reply::error(500));
            gateway.send(&call).await.assert_error(503, "upstreams_unavailable");
        }
        gateway.send(&call).await.assert_ok();
    }
}

#[tokio::test]
async fn a_stopped_workflow_outlives_the_outage() {
    let provider = Provider::replying(Reply::error(500));
    let gateway = start(&provider, "200ms").await;
    let call = Call::new(Api::Chat, &three_failures("run"));
    let stopped =
        async || gateway.send(&call).await.header("x-fuseline-reason") == Some("failures_spent");
    eventually("the workflow is stopped", stopped).await;

    provider.recover();

    eventually("a call is let through", async || gateway.send(&call).await.status == 200).await;
    gateway.send(&call).await.assert_ok();
}

/// One attempt per call and a breaker that stays closed, so only the failure ceiling acts.
async fn start(provider: &Provider, cooldown: &str) -> Gateway {
    let config = Config::single(provider).with(&format!(
        "retry.retries = 0
        breaker = {{ failures = 1000, min_calls = 1000, cooldown = '{cooldown}' }}"
    ));
    Gateway::start(&config).await
}

fn three_failures(workflow: &str) -> String {
    Envelope::new(workflow).claim("max_failures", 3).sign()
}

#[tokio::test]
async fn a_childs_failures_stop_only_that_child() {
    let provider = Provider::replying(Reply::error(400));
    let gateway = Gateway::start(&Config::single(&provider).on_defaults()).await;
    let parent = Envelope::generous("run");
    let (child, sibling) =
        (gateway.child(&parent, json!({})).await, gateway.child(&parent, json!({})).await);
    for _ in 0..32 {
        assert_eq!(
            gateway.send(&Call::new(Api::Chat, &child)).await.header("x-fuseline-reason"),
            None
        );
    }
    provider.recover();

    gateway.send(&Call::new(Api::Chat, &child)).await.assert_error(400, "failures_spent");
    for envelope in [&sibling, &parent] {
        gateway.send(&Call::new(Api::Chat, envelope)).await.assert_ok();
    }
}

#[tokio::test]
async fn a_parents_own_failures_stop_its_children_too() {
    let provider = Provider::replying(Reply::error(400));
    let gateway = start(&provider, "1h").await;
    let parent = Envelope::new("run").claim("max_failures", 1).sign();
    let child = gateway.child(&parent, json!({})).await;
    gateway.send(&Call::new(Api::Chat, &parent)).await;

    gateway.send(&Call::new(Api::Chat, &child)).await.assert_error(400, "failures_spent");
}

#[tokio::test]
async fn calls_that_fail_together_count_once_and_one_that_tried_nothing_does_not_count() {
    let gate = Gate::default();
    let provider = Provider::replying(Reply::error(500).held(&gate));
    let gateway = Gateway::start(&Config::single(&provider).with("retry.retries = 0")).await;
    let envelope =
        Envelope::new("run").claim("max_failures", 3).claim("max_iterations", 100).sign();
    let call = Call::new(Api::Chat, &envelope);
    let calls = gateway.spawn(20, &call);
    provider.called(20).await;
    // The count is kept in milliseconds, so the calls must have run for one.
    let arrived = Instant::now();
    eventually("a millisecond has passed", async || arrived.elapsed().as_millis() > 0).await;
    gate.open();
    calls.join_all().await;

    for _ in 0..5 {
        gateway.send(&call).await.assert_error(503, "upstreams_unavailable");
    }
    assert_eq!(provider.calls(), 20);
    assert_eq!(gateway.operator().status("default/run").await["failures"], 1);
}
