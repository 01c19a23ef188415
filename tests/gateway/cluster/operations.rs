//! An operator may talk to any node, and may change or add one without losing anything.

use rustix::process::Signal;
use serde_json::json;

use super::redis_proxy::RedisProxy;
use super::{Cluster, OPEN, breaker, chat, paused_stream, settled};
use crate::harness::{
    Answer, Api, Call, Envelope, Gate, PRIMARY_KEY, SECRET, ToolCall, eventually, unix_time,
};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_kill_on_one_node_ends_a_childs_stream_on_another() {
    let cluster = Cluster::new("");
    let [one, other] = cluster.nodes().await;
    let parent = Envelope::generous("run");
    let child = one.child(&parent, json!({})).await;
    cluster.primary.always(paused_stream(&Gate::default()));
    let mut streams = Vec::new();
    for envelope in [&parent, &child] {
        streams.push(other.open(&chat(envelope).streamed()).await);
    }

    one.operator().kill("default/run").await;

    other.send(&chat(&child)).await.assert_error(400, "workflow_killed");
    for stream in streams {
        assert_eq!(stream.finish().await.error().unwrap()["reason"], "workflow_killed");
    }
    eventually("the upstream calls are closed", async || cluster.primary.abandoned() == 2).await;
    assert_eq!(settled(&one, &parent).await.iterations, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_held_on_one_node_is_approved_or_denied_on_another() {
    let cluster = Cluster::new("");
    let [holder, other] = cluster.nodes().await;
    let operator = other.operator();
    let envelope =
        Envelope::new("run").claim("max_iterations", 0).claim("on_exhausted", "ask").sign();

    let held = holder.spawn(1, &chat(&envelope));
    let ticket = operator.ticket("run").await;
    assert_eq!((&*other.status(&envelope).await.state, cluster.primary.calls()), ("waiting", 0));
    operator.approve(&ticket, json!({"iterations": 1})).await;
    held.join_all().await[0].assert_ok();

    let held = holder.spawn(1, &chat(&envelope));
    operator.deny(&operator.ticket("run").await).await;
    held.join_all().await[0].assert_error(400, "iterations_spent");
    assert_eq!((holder.operator().tickets("").await.len(), cluster.primary.calls()), (2, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn grants_status_and_decisions_are_the_same_on_every_node() {
    let cluster = Cluster::new("");
    let nodes @ [first, second, third] = &cluster.nodes().await;
    let envelope = first
        .operator()
        .mint(json!({"sub": "run", "max_iterations": 1, "exp": unix_time() + 3600}))
        .await;

    first.send(&chat(&envelope)).await.assert_ok();
    second.send(&chat(&envelope)).await.assert_error(400, "iterations_spent");
    third.operator().grant("default/run", json!({"iterations": 1})).await;
    second.send(&chat(&envelope)).await.assert_ok();

    for node in nodes {
        assert_eq!(settled(node, &envelope).await.counts(), (2, 14, 10));
        let operator = node.operator();
        assert_eq!(operator.status("default/run").await["limits"]["max_iterations"], 2);
        let listed = async || operator.pages("/workflows?limit=10", "workflows").await.concat();
        eventually("the workflow is listed", async || listed().await.len() == 1).await;
        let count = async |decision| {
            let records = operator.decisions("default/run").await;
            records.iter().filter(|record| record["decision"] == decision).count()
        };
        let counts =
            async || [count("served").await, count("refused").await, count("granted").await];
        eventually("every node's decisions are there", async || counts().await == [2, 1, 1]).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn spend_a_breaker_and_a_stream_outlast_a_reload_and_a_new_node() {
    let cluster = Cluster::new("breaker = { failures = 1, cooldown = '1h' }");
    let old = cluster.node().await;
    let (gate, envelope) =
        (Gate::default(), Envelope::new("run").claim("max_iterations", 5).sign());
    cluster.trip(&old, &envelope).await;
    for _ in 0..3 {
        old.send(&chat(&envelope)).await.assert_served_by("fallback");
    }
    cluster.fallback.once(paused_stream(&gate));
    let stream = old.open(&chat(&envelope).streamed()).await;

    old.reload(&cluster.config.clone().with("loops.repeats = 9")).await;
    let new = cluster.node().await;

    for node in [&old, &new] {
        let status = node.status(&envelope).await;
        assert_eq!((status.used.iterations, status.held.iterations), (4, 1));
        eventually("the breaker is open", async || breaker(node).await == OPEN).await;
    }
    gate.open();
    assert!(stream.finish().await.assert_ok().body.contains("and ended."));
    new.send(&chat(&envelope)).await.assert_error(400, "iterations_spent");
    assert_eq!(cluster.primary.calls(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_is_sent_no_prompt_reply_argument_or_key() {
    const MARKER: &str = "the-marker";
    let cluster = Cluster::new("");
    let proxy = RedisProxy::start(&cluster.redis).await;
    let mut node = cluster.node_through(&proxy.url).await;
    let envelope = Envelope::new("the-workflow").claim("max_iterations", 2).sign();
    let arguments = json!({"query": MARKER});
    let answer = Answer::new(Api::Chat)
        .saying(&[MARKER])
        .calling(&[ToolCall::new("search").arguments(arguments)]);
    let call = |key: &str| -> Call {
        chat(&envelope)
            .set("/messages", json!([{"role": "user", "content": MARKER}]))
            .header("idempotency-key", &format!("{MARKER}-{key}"))
    };

    for (key, streamed) in [("whole", false), ("streamed", true)] {
        cluster.primary.once(answer.reply(streamed));
        assert!(
            node.send(&call(key).streamed_if(streamed)).await.assert_ok().body.contains(MARKER)
        );
    }
    node.send(&call("refused")).await.assert_error(400, "iterations_spent");
    node.operator().ticket("the-workflow").await;
    node.signal(Signal::TERM);
    node.exited().await;

    assert!(proxy.has_forwarded("decisions:the-workflow"));
    for secret in [MARKER, &envelope, PRIMARY_KEY, SECRET] {
        assert!(!proxy.has_forwarded(secret), "{secret}");
    }
}
