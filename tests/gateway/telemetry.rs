//! Health, metrics and logs tell an operator what happened, and never what was said.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{
    Answer, Api, Call, Config, Envelope, FALLBACK_KEY, Gateway, Home, PRIMARY_KEY, Provider, Reply,
    SECRET, eventually,
};

#[tokio::test]
async fn health_routes_are_open_on_the_admin_port() {
    let gateway = Gateway::start(&Config::single(&Provider::healthy())).await;

    for path in ["/healthz", "/readyz"] {
        gateway.admin(&Call::get(path)).await.assert_ok();
    }
    assert_eq!(gateway.admin(&Call::get("/nothing-here")).await.status, 404);
}

#[tokio::test]
async fn metrics_count_requests_attempts_and_tokens() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let gateway = Gateway::start(&Config::with_fallback(&primary, &fallback)).await;
    let call =
        Call::new(Api::Chat, &Envelope::new("a-workflow-id").claim("max_iterations", 2).sign());

    primary.once(Reply::error(400));
    primary.once(Reply::error(500));
    assert_eq!(gateway.send(&call).await.status, 400);
    gateway.send(&call).await.assert_served_by("fallback");
    gateway.send(&call.clone().streamed()).await.assert_served_by("primary");
    gateway.send(&call).await.assert_error(400, "iterations_spent");

    let metrics = gateway.metrics().await;
    let requests = |outcome| metrics.sum("requests_total", &[("route", "*"), ("outcome", outcome)]);
    assert_eq!(["ok", "caller_error", "refused", "failed"].map(requests), [2.0, 1.0, 1.0, 0.0]);
    let attempts =
        |outcome| metrics.sum("attempts_total", &[("upstream", "primary"), ("outcome", outcome)]);
    assert_eq!(["success", "failure", "neutral"].map(attempts), [1.0; 3]);
    assert_eq!(metrics.sum("fallbacks_total", &[]), 1.0);
    assert_eq!(metrics.sum("refusals_total", &[("reason", "iterations_spent")]), 1.0);
    let tokens = 2 * (Answer::INPUT_TOKENS + Answer::OUTPUT_TOKENS);
    assert_eq!(metrics.sum("tokens_total", &[]), tokens as f64);
    assert!(metrics.sum("overhead_seconds_count", &[]) >= 2.0);
    assert!(metrics.sum("first_content_seconds_count", &[]) >= 1.0);
    assert!(!format!("{metrics:?}").contains("a-workflow-id"));
}

#[tokio::test]
async fn an_open_stream_is_counted_until_its_client_leaves() {
    let begun = Answer::new(Api::Chat).events().through_first_content();
    let provider = Provider::replying(Reply::stream().send(begun).stall());
    let gateway = Gateway::start(&Config::single(&provider)).await;

    let stream = gateway.open(&Call::new(Api::Chat, &Envelope::ample("run")).streamed()).await;
    assert_eq!(gateway.metrics().await.value("active_streams", &[]), 1.0);
    drop(stream);

    eventually("the call is counted as cancelled", async || {
        let metrics = gateway.metrics().await;
        metrics.value("active_streams", &[]) == 0.0
            && metrics.sum("requests_total", &[("outcome", "cancelled")]) == 1.0
    })
    .await;
}

#[tokio::test]
async fn logs_are_json_and_nothing_written_holds_content_or_keys() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let home = Home::new(Config::with_fallback(&primary, &fallback)).env("FUSELINE_LOG", "trace");
    let mut gateway = Gateway::start_in(home).await;
    let envelope = Envelope::new("run").claim("max_iterations", 2).sign();
    let call = Call::new(Api::Responses, &envelope).set("/input", "private-prompt");
    let echo = r#"{"error":{"message":"Could not process private-prompt"}}"#;

    for streamed in [false, true] {
        primary.once(Reply::new(500, "application/json").send([echo]));
        fallback.once(Answer::new(Api::Responses).saying(&["private-reply"]).reply(streamed));
        gateway.send(&call.clone().streamed_if(streamed)).await.assert_served_by("fallback");
    }
    gateway.send(&call).await.assert_error(400, "iterations_spent");
    let metrics = format!("{:?}", gateway.metrics().await);
    gateway.signal(Signal::TERM);
    gateway.exited().await;

    let log = gateway.stderr();
    assert!(log.contains("iterations_spent"), "a refusal leaves a record");
    for line in log.lines() {
        assert!(line.parse::<Value>().is_ok_and(|record| record.is_object()), "{line}");
    }
    let written =
        [log, gateway.stdout(), metrics, contents(&gateway.home.path("fuseline-state"))].concat();
    for private in ["private-prompt", "private-reply", PRIMARY_KEY, FALLBACK_KEY, SECRET, &envelope]
    {
        assert!(!written.contains(private), "{private} was written down");
    }
}

fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}
