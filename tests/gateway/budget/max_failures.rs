//! A workflow whose calls keep failing is stopped, and starts again when the outage ends.

use crate::harness::{Api, Call, Config, Envelope, Gateway, Provider, Reply, eventually};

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
