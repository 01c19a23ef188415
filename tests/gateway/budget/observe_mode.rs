//! `mode = "observe"` records what limits would do, and does none of it.

use serde_json::json;

use crate::harness::{Answer, Api, Call, Envelope, Key, Pair, Reply};

#[tokio::test]
async fn each_limit_leaves_a_record_and_the_bytes_alone() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback(SETTINGS).await;
    let tools = json!([{"type": "function", "function": {"name": "pay"}}]);

    for (claim, value, reason) in [
        ("max_iterations", json!(0), "iterations_spent"),
        ("max_tokens", json!(0), "tokens_spent"),
        ("max_usd", json!(0), "usd_spent"),
        ("max_output_tokens", json!(100), "clamped"),
        ("models", json!(["other"]), "model_forbidden"),
        ("tools", json!([]), "tools"),
        ("read_only_from", json!(1), "read_only_from"),
        ("tenant", json!("broke"), "tenant_budget_spent"),
    ] {
        let envelope = Envelope::new(claim).claim(claim, value).sign();
        for streamed in [false, true] {
            let call = Call::new(Api::Chat, &envelope).set("/tools", tools.clone());
            let call = call.streamed_if(streamed).with_usage();

            let response = gateway.send(&call).await;

            assert_eq!(primary.last().body, call.text(), "{claim}");
            assert_eq!(response.body, Answer::new(Api::Chat).wire(streamed), "{claim}");
            assert_eq!(response.header("x-fuseline-read-only"), None);
        }

        let status = gateway.status(&envelope).await;
        assert_eq!((&*status.state, status.used.counts()), ("active", (2, 14, 10)), "{claim}");
        let decisions =
            gateway.operator().decision_summaries(&format!("{}/{claim}", status.tenant)).await;
        assert_eq!(decisions, [&format!("observed {reason}"), "served ok"].repeat(2));
    }
}

#[tokio::test]
async fn signatures_and_kills_still_hold() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback(SETTINGS).await;
    let foreign = Envelope::new("run").sign_with(&Key::hs256("another-secret-of-32-bytes-or-more"));
    gateway.send(&Call::new(Api::Chat, &foreign)).await.assert_error(401, "envelope_invalid");
    gateway.send(&Call::anonymous(Api::Chat)).await.assert_error(401, "envelope_missing");
    let call = Call::new(Api::Chat, &Envelope::generous("run"));
    primary.once(
        Reply::stream().send(Answer::new(Api::Chat).events().through_first_content()).stall(),
    );
    let stream = gateway.open(&call.clone().streamed()).await;

    assert_eq!(gateway.operator().kill("default/run").await["state"], "killed");

    assert_eq!(stream.finish().await.error().unwrap()["reason"], "workflow_killed");
    gateway.send(&call).await.assert_error(400, "workflow_killed");
    assert_eq!(primary.calls(), 1);
}

const SETTINGS: &str = "
envelope.mode = 'observe'
prices.'*' = { input = 0, output = 100 }
tenants.broke.max_usd = 0
";
