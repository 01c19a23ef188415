//! The noisy-neighbour drill for what a node shares in memory. One workflow takes all that it can of
//! one resource, and then another tenant and a workflow of its own tenant must still be answered.

use serde_json::json;
use tokio::task::JoinSet;

use crate::harness::{
    Answer, Api, Call, Config, Envelope, Gate, Gateway, Provider, Reply, Response, eventually,
};

fn noisy() -> Envelope {
    Envelope::new("runaway").claim("tenant", "noisy").claim("max_iterations", 1_000_000)
}

/// A call with a prompt of this many bytes.
fn call(envelope: &Envelope, model: &str, bytes: usize) -> Call {
    let prompt = json!([{"role": "user", "content": "x".repeat(bytes)}]);
    Call::new(Api::Chat, &envelope.sign()).model(model).set("/messages", prompt)
}

fn bystanders(bytes: usize) -> [Call; 2] {
    ["quiet", "noisy"]
        .map(|tenant| call(&Envelope::new("bystander").claim("tenant", tenant), "quiet", bytes))
}

/// It answers bystanders, and gives the noisy workflow `reply`.
fn provider(reply: Reply) -> Provider {
    let provider = Provider::healthy();
    provider.answer_with(move |request| match &*request.model() {
        "quiet" => request.healthy_reply(),
        _ => reply.clone(),
    });
    provider
}

async fn assert_answered(gateway: &Gateway, calls: &[Call]) {
    for call in calls {
        gateway.send(call).await.assert_ok();
    }
}

async fn until_metric(gateway: &Gateway, name: &str, is_reached: impl Fn(f64) -> bool) {
    eventually(name, async || is_reached(gateway.metrics().await.sum(name, &[]))).await;
}

/// Sends `call` again and again, each time once the last has arrived, until one is refused.
async fn flood(
    gateway: &Gateway,
    call: &Call,
    arrived: impl AsyncFn(usize) -> bool,
) -> (Vec<JoinSet<Response>>, Response) {
    let mut open = Vec::new();
    loop {
        let mut latest = gateway.spawn(1, call);
        tokio::select! {
            refused = latest.join_next() => return (open, refused.unwrap().unwrap()),
            () = eventually("the call arrives", async || arrived(open.len() + 1).await) => {}
        }
        open.push(latest);
    }
}

#[tokio::test]
async fn calls_that_wait_for_approval_leave_buffers_for_others() {
    const SIZE: usize = 400_000;
    let provider = Provider::healthy();
    let gateway =
        Gateway::start(&Config::single(&provider).with("limits.buffered_total = '64MiB'")).await;
    let spent = noisy().claim("max_iterations", 0).claim("on_exhausted", "ask");
    let mut waiting = gateway.spawn(160, &call(&spent, "noisy", SIZE));

    let held = async || gateway.stderr().matches(r#""decision":"held""#).count();
    let refused =
        async || gateway.metrics().await.sum("refusals_total", &[("reason", "overloaded")]);
    eventually("each waits or is refused", async || held().await + refused().await as usize == 160)
        .await;
    assert!((100..160).contains(&held().await), "{}", held().await);

    assert_answered(&gateway, &bystanders(SIZE)).await;
    waiting.abort_all();
}

#[tokio::test]
async fn replies_that_are_held_back_leave_buffers_for_others() {
    let text = "x".repeat(100_000);
    let begun = Answer::new(Api::Chat).saying(&[&text]).events().through_first_content();
    let provider = provider(Reply::stream().send(begun).stall());
    let settings = "limits.buffered_total = '4MiB'\nroutes.'*'.delivery = 'whole'";
    let gateway = Gateway::start(&Config::single(&provider).with(settings)).await;

    let buffered = async |calls| {
        gateway.metrics().await.sum("buffered_bytes", &[]) > (calls * text.len()) as f64
    };
    let (_open, refused) = flood(&gateway, &call(&noisy(), "noisy", 1).streamed(), buffered).await;

    refused.assert_error(503, "overloaded");
    assert_answered(&gateway, &bystanders(30_000)[..1]).await;
}

#[tokio::test]
async fn calls_that_never_end_leave_connections_for_others() {
    let provider = provider(Reply::stream().stall());
    let gateway = Gateway::start(&Config::single(&provider).with("limits.connections = 100")).await;

    let arrived = async |calls| provider.calls() == calls;
    let (open, refused) = flood(&gateway, &call(&noisy(), "noisy", 1), arrived).await;

    assert!(refused.assert_error(503, "overloaded").contains("its whole share"));
    assert_eq!((open.len(), refused.header("connection")), (85, Some("close")));
    assert_answered(&gateway, &bystanders(1)).await;
}

#[tokio::test]
async fn keyed_calls_that_outlive_their_clients_leave_room_for_others() {
    let provider = provider(Reply::stream().stall());
    let gateway = Gateway::start(&Config::single(&provider).with("limits.connections = 40")).await;
    let keyed = |call: Call, key: usize| call.header("idempotency-key", &key.to_string());

    for running in 0.. {
        let call = keyed(call(&noisy(), "noisy", 1), running);
        tokio::select! {
            refused = gateway.send(&call) => {
                assert!(refused.assert_error(503, "overloaded").contains("Idempotency-Key"));
                assert_eq!(running, 34);
                break;
            }
            () = provider.called(running + 1) => {}
        }
    }

    assert_answered(&gateway, &bystanders(1).map(|call| keyed(call, 0))).await;
}

#[tokio::test]
async fn a_long_queue_for_an_upstreams_slots_keeps_others_waiting_for_one_round() {
    let provider = provider(Reply::stream().stall());
    let gate = Gate::default();
    for _ in 0..3 {
        provider.once(Answer::new(Api::Chat).reply(false).held(&gate));
    }
    let settings = "upstreams.primary.max_concurrent = 3\nretry.max_delay = '5m'";
    let gateway = Gateway::start(&Config::single(&provider).with(settings)).await;
    let _flood = gateway.spawn(40, &call(&noisy(), "noisy", 1));
    until_metric(&gateway, "queued_calls", |calls| calls == 37.0).await;
    let waiting = bystanders(1).map(|call| gateway.spawn(1, &call));
    until_metric(&gateway, "queued_calls", |calls| calls == 39.0).await;

    // The noisy workflow never gives back a slot that it gets from here on.
    gate.open();

    for call in waiting {
        call.join_all().await[0].assert_ok();
    }
}

#[tokio::test]
async fn a_long_queue_for_an_upstreams_rate_keeps_others_waiting_for_one_round() {
    let provider = Provider::healthy();
    let settings = "upstreams.primary.rpm = 120\nretry.max_delay = '5m'";
    let gateway = Gateway::start(&Config::single(&provider).with(settings)).await;
    let _flood = gateway.spawn(320, &call(&noisy(), "noisy", 1));
    until_metric(&gateway, "queued_calls", |calls| calls > 150.0).await;

    assert_answered(&gateway, &bystanders(1)).await;

    assert!(gateway.metrics().await.sum("queued_calls", &[]) > 100.0);
}

#[tokio::test]
async fn a_spent_retry_budget_still_pays_for_the_retries_of_others() {
    let provider = provider(Reply::error(500));
    let settings = "retry.budget = 0.01\nbreaker = { failures = 10000, min_calls = 10000 }";
    let gateway = Gateway::start(&Config::single(&provider).with(settings)).await;
    let failing = call(&noisy().claim("max_failures", 10_000), "noisy", 1);

    for bystander in bystanders(1) {
        let spent = || gateway.stderr().matches("retry_budget_spent").count();
        let before = spent();
        while spent() == before {
            gateway.send(&failing).await.assert_error(503, "upstreams_unavailable");
        }
        provider.once(Reply::error(500));
        provider.once(Reply::error(500));
        gateway.send(&bystander).await.assert_ok();
    }
}
