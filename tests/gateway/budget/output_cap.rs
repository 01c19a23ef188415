//! Under a token ceiling, the provider is told to stop before the budget does.

use serde_json::json;

use crate::harness::{Api, Call, Config, Envelope, Gateway, Provider};

#[tokio::test]
async fn the_cap_sent_is_what_the_budget_allows() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let cases = [
        ("fits", 1_000_000, 300, 300),
        ("half-of-what-is-free", 10_000, 128_000, 5000),
        ("the-floor", 3000, 128_000, 2048),
        ("what-is-left", 500, 128_000, 500),
        ("the-least", 16, 128_000, 16),
    ];

    for (api, streamed) in Api::with_and_without_streaming() {
        for (case, budget, asked, sent) in cases {
            let envelope = output_budget(&format!("{api:?}-{streamed}-{case}"), budget);
            let call = Call::new(api, &envelope).streamed_if(streamed).with_usage();
            gateway.send(&call.clone().output_cap(asked)).await.assert_ok();
            assert_eq!(provider.last().body, call.output_cap(sent).text(), "{case}");
        }
    }
}

#[tokio::test]
async fn a_budget_too_small_for_any_answer_is_refused() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for api in Api::ALL {
        gateway
            .send(&Call::new(api, &output_budget("run", 15)))
            .await
            .assert_error(400, "tokens_spent");
    }
    assert_eq!(provider.calls(), 0);
}

#[tokio::test]
async fn a_request_without_a_cap_gets_the_default() {
    let provider = Provider::healthy();
    let gateway =
        Gateway::start(&Config::single(&provider).with("envelope.default_output_cap = 777")).await;

    // Messages is absent because it requires a cap.
    for api in [Api::Chat, Api::Responses, Api::Gemini] {
        gateway.send(&Call::new(api, &output_budget("run", 1_000_000))).await.assert_ok();
        assert_eq!(provider.last().output_cap(), Some(777), "{api:?}");
    }
}

#[tokio::test]
async fn a_targets_maximum_bounds_the_cap() {
    let provider = Provider::healthy();
    let config = Config::single(&provider)
        .with("routes.'*'.targets = [{ upstream = 'primary', max_output_tokens = 4096 }]");
    let gateway = Gateway::start(&config).await;

    for api in Api::ALL {
        let call = Call::new(api, &output_budget("run", 1_000_000)).output_cap(128_000);
        gateway.send(&call).await.assert_ok();
        assert_eq!(provider.last().output_cap(), Some(4096), "{api:?}");
    }
}

#[tokio::test]
async fn no_spelling_of_the_cap_escapes() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for api in Api::ALL {
        for (index, field) in api.output_cap_fields().iter().enumerate() {
            let call = Call::new(api, &output_budget(&format!("{api:?}-{index}"), 500));
            gateway.send(&call.set(field, 128_000)).await.assert_ok();
            assert_eq!(provider.last().output_cap(), Some(500), "{field}");
        }
    }
    let both = Call::new(Api::Chat, &output_budget("both", 500))
        .output_cap(100)
        .set("/max_tokens", 128_000);
    gateway.send(&both).await.assert_ok();
    assert!(provider.last().output_cap().unwrap() <= 500, "{}", provider.last().body);
}

#[tokio::test]
async fn several_choices_share_the_budget() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for (api, field) in [(Api::Chat, "/n"), (Api::Gemini, "/generationConfig/candidateCount")] {
        let call = Call::new(api, &output_budget(&format!("{api:?}"), 1000));
        gateway.send(&call.output_cap(1000).set(field, 4)).await.assert_ok();
        assert_eq!(provider.last().output_cap(), Some(250), "{api:?}");
    }
}

#[tokio::test]
async fn a_thinking_budget_stays_below_the_lowered_cap() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let call = Call::new(Api::Messages, &output_budget("run", 10_000))
        .output_cap(64_000)
        .set("/thinking", json!({"type": "enabled", "budget_tokens": 32_000}));

    gateway.send(&call).await.assert_ok();

    let sent = provider.last().json();
    assert_eq!(sent["max_tokens"], 5000);
    assert!((1024..5000).contains(&sent["thinking"]["budget_tokens"].as_u64().unwrap()), "{sent}");
}

/// A ceiling on output alone, so that the expected caps do not depend on the input estimate.
fn output_budget(workflow: &str, tokens: u64) -> String {
    Envelope::new(workflow).claim("max_output_tokens", tokens).sign()
}
