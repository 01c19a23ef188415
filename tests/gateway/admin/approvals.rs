//! With `on_exhausted: "ask"`, a call past a ceiling waits for a person.

use serde_json::json;

use crate::harness::{Answer, Api, Call, Envelope, Pair, Reply, ToolCall, eventually, unix_time};

const PRICES: &str = "prices.'*' = { input = 1, output = 100 }";

fn needing_approval(workflow: &str) -> Envelope {
    Envelope::new(workflow).claim("on_exhausted", "ask")
}

fn spent(workflow: &str) -> Envelope {
    needing_approval(workflow).claim("max_iterations", 0)
}

#[tokio::test]
async fn an_approval_resumes_a_call_and_a_denial_ends_it() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback(PRICES).await;
    let operator = gateway.operator();
    for (claim, reason, amounts) in [
        ("max_iterations", "iterations_spent", json!({"iterations": 1})),
        ("max_tokens", "tokens_spent", json!({"tokens": 5000})),
        ("max_output_tokens", "tokens_spent", json!({"tokens": 5000})),
        ("max_usd", "usd_spent", json!({"usd": 1})),
    ] {
        for (api, streamed) in Api::with_and_without_streaming() {
            for is_approved in [true, false] {
                let workflow = format!("{claim}-{api:?}-{streamed}-{is_approved}");
                let (envelope, calls) =
                    (needing_approval(&workflow).claim(claim, 0).sign(), primary.calls());
                let held = gateway.spawn(1, &Call::new(api, &envelope).streamed_if(streamed));
                let ticket = operator.ticket(&workflow).await;
                assert!(ticket["waiting"] == true && ticket["limit"] == claim, "{ticket}");
                assert_eq!(gateway.status(&envelope).await.state, "waiting", "{workflow}");
                assert_eq!(primary.calls(), calls);

                if is_approved {
                    operator.approve(&ticket, amounts.clone()).await;
                    held.join_all().await[0].assert_ok();
                } else {
                    operator.deny(&ticket).await;
                    held.join_all().await[0].assert_error_in(api, 400, reason);
                    gateway.send(&Call::new(api, &envelope)).await.assert_error(400, reason);
                    assert_eq!(gateway.status(&envelope).await.state, "stopped");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_grant_that_is_too_small_is_followed_by_another_ticket() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    let mut held = gateway.spawn(3, &Call::new(Api::Chat, &spent("run").sign()));

    for served in 1..=3 {
        operator.approve(&operator.ticket("run").await, json!({"iterations": 1})).await;
        held.join_next().await.unwrap().unwrap().assert_ok();
        assert_eq!(primary.calls(), served);
    }
    assert_eq!(operator.tickets("").await.len(), 3);
}

#[tokio::test]
async fn a_call_that_a_token_ceiling_cannot_fit_shows_as_waiting() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let envelope = needing_approval("run").claim("max_tokens", 100).sign();
    let call = Call::new(Api::Responses, &envelope).set("/input", "word ".repeat(1000));
    let held = gateway.spawn(1, &call);

    let ticket = gateway.operator().ticket("run").await;
    assert_eq!(gateway.status(&envelope).await.state, "waiting");
    gateway.operator().approve(&ticket, json!({"tokens": 10_000})).await;

    held.join_all().await[0].assert_ok();
    assert_eq!(gateway.status(&envelope).await.state, "active");
}

#[tokio::test]
async fn an_approval_lifts_a_failure_stop_and_a_loop_stop() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback("loops.action = 'stop'").await;
    let failing =
        Call::new(Api::Chat, &needing_approval("failures_spent").claim("max_failures", 1).sign());
    primary.once(Reply::error(400));
    gateway.send(&failing).await;
    let stuck: Vec<_> = (0..5).map(|id| (ToolCall::new("search").id(id), "None.".into())).collect();
    let looping = Api::Chat.call_after(&needing_approval("loop_detected").sign(), &stuck);

    for (reason, call) in [("failures_spent", failing), ("loop_detected", looping)] {
        let held = gateway.spawn(1, &call);
        let ticket = gateway.operator().ticket(reason).await;
        assert!(ticket["reason"] == reason && ticket["waiting"] == true, "{ticket}");
        gateway.operator().approve(&ticket, json!({})).await;
        held.join_all().await[0].assert_ok();
    }
}

#[tokio::test]
async fn a_child_waits_on_its_parents_ticket_which_a_direct_grant_or_a_kill_decides() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    let parent = needing_approval("run").claim("max_iterations", 3).sign();
    gateway.spawn(3, &Call::new(Api::Chat, &parent)).join_all().await;
    let child = gateway.child(&parent, json!({"sub": "a"})).await;
    for act in ["approve", "grant", "kill"] {
        let held = gateway.spawn(1, &Call::new(Api::Chat, &child));
        let ticket = operator.ticket("run").await;
        assert_eq!(gateway.status(&child).await.state, "waiting");

        match act {
            "approve" => operator.approve(&ticket, json!({"iterations": 1})).await,
            "grant" => operator.grant("default/run", json!({"iterations": 1})).await,
            _ => operator.kill("default/run").await,
        };

        let response = &held.join_all().await[0];
        let reason = (act == "kill").then_some("workflow_killed");
        assert_eq!(response.header("x-fuseline-reason"), reason, "{response:#?}");
        assert!(operator.tickets("state=open").await.is_empty());
    }
}

#[tokio::test]
async fn a_held_stream_gets_heartbeats_and_then_its_answer_or_its_refusal() {
    let Pair { gateway, .. } = &Pair::without_fallback("timeouts.heartbeat = '20ms'").await;
    let operator = gateway.operator();
    for (api, is_keyed) in Api::with_and_without_streaming() {
        let workflow = format!("{api:?}-{is_keyed}");
        for is_approved in [true, false] {
            let mut call = Call::new(api, &spent(&workflow).sign()).streamed().with_usage();
            if is_keyed {
                call = call.header("idempotency-key", &is_approved.to_string());
            }
            let mut stream = gateway.open(&call).await;
            stream.read_until("\n").await;
            let ticket = operator.ticket(&workflow).await;

            if is_approved {
                operator.approve(&ticket, json!({"iterations": 1})).await;
                let response = stream.finish().await;
                let last = Answer::new(api).events().all().pop().unwrap();
                assert!(response.assert_ok().body.contains(&last), "{response:#?}");
            } else {
                operator.deny(&ticket).await;
                assert_eq!(stream.finish().await.error().unwrap()["reason"], "iterations_spent");
            }
        }
    }
}

#[tokio::test]
async fn a_held_call_gets_its_refusal_at_its_deadline() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let envelope = spent("run").claim("exp", unix_time() + 4).sign();
    let call = Call::new(Api::Chat, &envelope);
    let keyed = call.clone().header("idempotency-key", "step");

    for held in [call.clone().streamed(), call, keyed].map(|call| gateway.spawn(1, &call)) {
        for response in held.join_all().await {
            response.assert_error(400, "iterations_spent");
            assert_eq!(response.header("x-should-retry"), Some("false"));
        }
    }
}

#[tokio::test]
async fn a_tenants_ceiling_is_not_waited_for() {
    let Pair { gateway, .. } = &Pair::without_fallback(&format!(
        "{PRICES}\ntenants.acme = {{ max_usd = 0, period = 'month' }}"
    ))
    .await;
    let call = Call::new(Api::Chat, &needing_approval("run").claim("tenant", "acme").sign());

    let response = gateway.send(&call).await;

    assert_eq!(response.header("x-fuseline-reason"), Some("tenant_budget_spent"));
    assert_eq!(gateway.operator().ticket("run").await["waiting"], false);
}

#[tokio::test]
async fn a_workflow_stops_waiting_at_the_held_calls_deadline() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let (envelope, operator) = (spent("run").sign(), gateway.operator());
    let call = Call::new(Api::Chat, &envelope);
    let mut left = gateway.spawn(1, &call.clone().header("x-fuseline-timeout-ms", "2000"));
    let ticket = operator.ticket("run").await;
    left.shutdown().await;

    let state = async || gateway.status(&envelope).await.state;
    eventually("it has stopped", async || state().await == "stopped").await;
    assert_eq!(operator.ticket("run").await["waiting"], false);

    let held = gateway.spawn(1, &call);
    eventually("it waits again", async || state().await == "waiting").await;
    operator.approve(&ticket, json!({"iterations": 1})).await;
    held.join_all().await[0].assert_ok();
}
