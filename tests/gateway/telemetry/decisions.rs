//! Each workflow's decisions are kept, and hold nothing of what was said.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Call, Envelope, Gate, PRIMARY_KEY, Pair, Reply, eventually};

#[tokio::test]
async fn every_kind_of_decision_can_be_read_back_and_none_holds_a_prompt() {
    let Pair { gateway, primary, fallback } = &Pair::start(
        "retry.before_fallback = 1
        routes.'*'.targets = [
            { upstream = 'primary', tools = false }, { upstream = 'fallback' },
        ]",
    )
    .await;
    let operator = gateway.operator();
    let envelope = Envelope::new("run").claim("max_tokens", 3000).claim("tools", ["get_*"]).sign();
    let prompt = json!({"role": "user", "content": MARKER});
    let call = Call::new(Api::Chat, &envelope).set("/messages", json!([prompt]));
    let answer = Answer::new(Api::Chat).saying(&[MARKER]).reply(false);
    fallback.always(answer.clone());

    primary.always(Reply::json(500, &json!({"error": {"message": MARKER}})));
    let first = gateway.send(&call).await;
    first.assert_served_by("fallback");

    let tool =
        |name| json!({"type": "function", "function": {"name": name, "description": MARKER}});
    let function = json!({"name": "get_user", "arguments": json!({"name": MARKER}).to_string()});
    let turn = [
        json!({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}),
        json!({"role": "tool", "tool_call_id": "1", "content": MARKER}),
    ];
    let history: Value = [prompt].into_iter().chain(turn.into_iter().cycle().take(10)).collect();
    let looping =
        call.clone().set("/messages", history).set("/tools", ["get_user", "pay"].map(tool));
    gateway.send(&looping).await.assert_ok();

    let gate = Gate::default();
    primary.always(answer.held(&gate));
    let calls = gateway.spawn(2, &call);
    operator.wait_until_held("default/run").await;
    gate.open();
    calls.join_all().await;
    operator.grant("default/run", json!({"tokens": 7})).await;
    operator.kill("default/run").await;
    gateway.send(&call).await.assert_error(400, "workflow_killed");

    let records = operator.decisions("default/run").await;
    let find = |kind: &str| {
        let record = records.iter().find(|record| record["decision"] == kind);
        record.unwrap_or_else(|| panic!("nothing was {kind}: {records:#?}"))
    };
    for kind in ["served", "failed", "retried", "fell_back", "clamped"] {
        assert_eq!(find(kind)["request_id"].as_str(), first.header("x-fuseline-request-id"));
    }
    for kind in ["skipped", "masked", "observed", "held", "granted", "killed", "refused"] {
        assert!(["at", "request_id", "reason"].iter().all(|key| find(kind)[key].is_string()));
    }
    assert_eq!(find("granted")["grant"]["tokens"], 7);
    gateway.logged("workflow_killed").await;
    let kept = contents(&gateway.home.path("fuseline-state"));
    assert!(kept.contains("workflow_killed"));
    for secret in [MARKER, PRIMARY_KEY, &envelope] {
        assert!(!kept.contains(secret) && !gateway.stderr().contains(secret), "{secret} is kept");
    }
}

#[tokio::test]
async fn decisions_reach_the_disk_unasked_and_go_on_in_order_after_a_crash() {
    let mut pair = Pair::without_fallback("").await;
    let gateway = &mut pair.gateway;
    let call = Call::new(Api::Chat, &Envelope::new("run").claim("max_iterations", 1).sign());
    gateway.send(&call).await.assert_ok();
    let folder = gateway.home.path("fuseline-state/decisions");
    eventually("the record is written", async || contents(&folder).contains("served")).await;

    gateway.crash_and_restart().await;
    gateway.send(&call).await.assert_error(400, "iterations_spent");

    let path = "/workflows/default/run/decisions?limit=1";
    let pages = gateway.operator().pages(path, "decisions").await;
    let kinds: Vec<_> = pages.iter().map(|page| &page[0]["decision"]).collect();
    assert_eq!(kinds, ["served", "refused"]);
}

/// Everything in a folder, at any depth.
fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    }
}

const MARKER: &str = "marker-of-a-private-matter";
