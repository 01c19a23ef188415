//! Health, metrics and logs tell an operator what happened, and never what was said.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{
    Answer, Api, Call, Config, Connection, Envelope, FALLBACK_KEY, Gateway, Home, PRIMARY_KEY,
    Protocol, Provider, Reply, SECRET, eventually,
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
async fn an_open_stream_is_counted_until_its_client_disconnects() {
    let begun = Answer::new(Api::Chat).events().through_first_content();
    let provider = Provider::replying(Reply::stream().send(begun).stall());
    let gateway = Gateway::start(&Config::single(&provider)).await;

    let stream = gateway.open(&Call::new(Api::Chat, &Envelope::generous("run")).streamed()).await;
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

#[tokio::test]
async fn tool_arguments_queries_and_broken_replies_are_not_written_down() {
    let provider = Provider::healthy();
    let config = Config::single(&provider).with("retry.retries = 0\nbreaker.failures = 100");
    let mut gateway = Gateway::start_in(Home::new(config).env("FUSELINE_LOG", "trace")).await;
    let tools = json!([{"id": "1", "function": {"name": "f", "arguments": "marker-argument"}}]);
    let message = json!({"role": "assistant", "tool_calls": tools});
    let call = Call::new(Api::Chat, &Envelope::generous("run"))
        .path("/v1/chat/completions?q=marker-query")
        .set("/messages", json!([message]));
    let error =
        json!({"error": {"message": "marker-text", "type": "marker-type", "code": "marker-code"}});
    let answer = json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]});
    let begun = Answer::new(Api::Chat).saying(&["marker-reply"]).events().through_first_content();

    let errors = [200, 400, 401, 500].map(|status| Reply::json(status, &error));
    for reply in errors.into_iter().chain([Reply::json(200, &answer)]) {
        provider.once(reply);
        gateway.send(&call).await;
    }
    for ending in [format!("data: {error}\n\n"), "data: {marker-garbled\n\n".to_owned()] {
        provider.once(Reply::stream().send(&begun).send([ending]));
        gateway.send(&call.clone().streamed()).await;
    }
    assert_eq!(provider.calls(), 7);
    gateway.send(&call.clone().body("{marker-body")).await.assert_error(400, "invalid_request");
    gateway.send(&call.bearer("sk-marker-key")).await.assert_error(401, "envelope_missing");
    let metrics = format!("{:?}", gateway.metrics().await);
    gateway.signal(Signal::TERM);
    gateway.exited().await;

    let state = contents(&gateway.home.path("fuseline-state"));
    let written = [gateway.stderr(), gateway.stdout(), metrics, state].concat();
    assert!(written.contains("served") && !written.contains("marker-"), "{written}");
}

#[tokio::test]
async fn a_log_reader_that_stalls_costs_lines_and_no_calls() {
    let provider = Provider::healthy();
    // A long name makes long lines, so that few calls fill the pipe and the gateway's own buffer.
    let name = "m".repeat(64 * 1024);
    let route = format!("routes.'*'.targets = [{{ upstream = 'primary', model = '{name}' }}]");
    let home = Home::new(Config::single(&provider).with(&route));
    let mut command = tokio::process::Command::from(home.command());
    command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
    let listening = loop {
        let record: Value = log.next_line().await.unwrap().unwrap().parse().unwrap();
        if record["message"] == "listening" {
            break record;
        }
    };
    let connect = |port: &str| {
        Connection::plain(listening[port].as_str().unwrap().parse().unwrap(), Protocol::Http1)
    };
    let (mut agents, mut admin) = (connect("listen").await, connect("admin_listen").await);

    eventually("lines are dropped", async || {
        for _ in 0..20 {
            agents.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();
        }
        let metrics = admin.send(&Call::get("/metrics")).await.body;
        let mut counts = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("fuseline_log_lines_dropped_total "));
        counts.any(|count| count != "0")
    })
    .await;
}

fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}
