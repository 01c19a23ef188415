//! A spent envelope is refused in the one form that makes every known client stop.

use crate::harness::{Api, Call, Config, Envelope, Gateway, Provider, unix_time};

#[tokio::test]
async fn the_terminal_refusal_has_its_exact_form_in_every_api() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let spent = [
        ("iterations_spent", Envelope::new("a").claim("max_iterations", 0)),
        ("tokens_spent", Envelope::new("b").claim("max_tokens", 0)),
        ("deadline_passed", Envelope::new("c").claim("exp", unix_time() - 1)),
    ];

    for (api, streamed) in Api::with_and_without_streaming() {
        for (reason, envelope) in &spent {
            let response =
                gateway.send(&Call::new(api, &envelope.sign()).streamed_if(streamed)).await;

            response.assert_error_in(api, 400, reason);
            assert_eq!(response.header("x-should-retry"), Some("false"));
            assert_eq!(response.header("retry-after"), None);
            let error = response.error().unwrap();
            if api == Api::Gemini {
                assert_eq!(error["status"], "FAILED_PRECONDITION");
            } else {
                assert_eq!(error["type"], "billing_error");
                assert_eq!(error["code"], "insufficient_quota");
            }
        }
    }
    assert_eq!(provider.connections(), 0);
}

#[tokio::test]
async fn the_message_names_the_limit_and_its_value() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let call = Call::new(Api::Chat, &Envelope::new("run").claim("max_iterations", 3).sign());
    for _ in 0..3 {
        gateway.send(&call).await.assert_ok();
    }

    let message = gateway.send(&call).await.assert_error(400, "iterations_spent");

    assert!(message.contains("max_iterations") && message.contains('3'), "{message}");
}
