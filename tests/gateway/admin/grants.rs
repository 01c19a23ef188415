//! What a grant raises and what it leaves alone, and that grants and kills outlive a crash.

use serde_json::json;

use crate::harness::{Answer, Api, Call, Envelope, Pair, Reply, unix_time};

#[tokio::test]
async fn a_grant_raises_the_ceilings_that_exist_and_adds_none() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let (operator, exp) = (gateway.operator(), unix_time() + 600);

    for (sub, mut claims, mut raised) in [
        (
            "iterations",
            json!({"max_iterations": 10}),
            json!({"max_iterations": 16, "read_only_from": 14}),
        ),
        (
            "tokens",
            json!({"max_tokens": 3, "max_input_tokens": 2, "max_output_tokens": 1}),
            json!({"max_tokens": 203, "max_input_tokens": 202, "max_output_tokens": 201}),
        ),
        ("dollars", json!({"max_usd": 0.1}), json!({"max_usd": 0.3})),
    ] {
        (claims["sub"], claims["exp"]) = (sub.into(), exp.into());
        (raised["max_failures"], raised["exp"]) = (32.into(), exp.into());
        let envelope = operator.mint(claims).await;

        for _ in 0..2 {
            let amounts = json!({"iterations": 3, "tokens": 100, "usd": 0.1});
            operator.grant(&format!("default/{sub}"), amounts).await;
        }

        assert_eq!(gateway.status(&envelope).await.limits, raised);
    }
}

#[tokio::test]
async fn only_a_grant_to_the_account_whose_limit_tripped_lets_a_child_go_on() {
    let Pair { gateway, .. } = &Pair::without_fallback(PRICES).await;
    let operator = gateway.operator();

    for (claim, reason, amounts) in [
        ("max_iterations", "iterations_spent", json!({"iterations": 2})),
        ("max_tokens", "tokens_spent", json!({"tokens": 5000})),
        ("max_usd", "usd_spent", json!({"usd": 1})),
    ] {
        let parent = Envelope::new(claim).claim(claim, 0).sign();
        let child = gateway.child(&parent, json!({"sub": "a"})).await;
        let call = Call::new(Api::Chat, &child);
        gateway.send(&call).await.assert_error(400, reason);

        let status = operator.grant(&format!("default/{claim}~a"), amounts.clone()).await;
        assert_eq!(status["stopped_by"]["workflow"], claim, "{status}");
        gateway.send(&call).await.assert_error(400, reason);

        operator.grant(&format!("default/{claim}"), amounts).await;
        assert_eq!(gateway.status(&child).await.state, "active", "{claim}");
        gateway.send(&call).await.assert_ok();
    }
}

#[tokio::test]
async fn a_grant_clears_a_failure_stop_and_lifts_neither_a_kill_nor_a_deadline() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    let plenty = json!({"iterations": 100, "tokens": 100_000, "usd": 100});
    let call = Call::new(Api::Chat, &Envelope::new("run").claim("max_failures", 1).sign());
    primary.once(Reply::error(400));
    gateway.send(&call).await;
    gateway.send(&call).await.assert_error(400, "failures_spent");

    assert_eq!(operator.grant("default/run", json!({})).await["state"], "active");
    gateway.send(&call).await.assert_ok();

    operator.kill("default/run").await;
    assert_eq!(operator.grant("default/run", plenty.clone()).await["state"], "killed");
    gateway.send(&call).await.assert_error(400, "workflow_killed");

    let late = Call::new(Api::Chat, &Envelope::new("late").claim("exp", unix_time() - 1).sign());
    gateway.send(&late).await.assert_error(400, "deadline_passed");
    assert_eq!(operator.grant("default/late", plenty).await["stopped_by"]["limit"], "exp");
    gateway.send(&late).await.assert_error(400, "deadline_passed");
}

#[tokio::test]
async fn a_waiting_call_is_woken_by_a_grant_and_ended_by_a_kill() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    let begun = Answer::new(Api::Chat).events().through_first_content();

    for (sub, status) in [("granted", 200), ("killed", 400)] {
        let id = format!("default/{sub}");
        let envelope = Envelope::new(sub).claim("max_tokens", 1500).sign();
        let call = Call::new(Api::Chat, &envelope).output_cap(1000);
        primary.once(Reply::stream().send(begun.clone()).stall());
        let _holder = gateway.open(&call.clone().streamed()).await;
        let waiting = gateway.spawn(1, &call);
        operator.wait_until_held(&id).await;

        match sub {
            "granted" => operator.grant(&id, json!({"tokens": 1000})).await,
            _ => operator.kill(&id).await,
        };

        assert_eq!(waiting.join_all().await[0].status, status);
    }
    assert_eq!(primary.calls(), 3);
}

#[tokio::test]
async fn grants_and_kills_survive_a_crash_with_their_records() {
    let mut pair = Pair::without_fallback("").await;
    let gateway = &mut pair.gateway;
    let parent = Envelope::new("run").claim("max_iterations", 0).sign();
    let child = gateway.child(&parent, json!({})).await;
    let call = Call::new(Api::Chat, &parent);

    gateway.operator().grant("default/run", json!({"iterations": 1})).await;
    gateway.crash_and_restart().await;
    gateway.send(&call).await.assert_ok();
    gateway.send(&call).await.assert_error(400, "iterations_spent");
    gateway.operator().kill("default/run").await;
    gateway.crash_and_restart().await;

    assert_eq!(
        gateway.operator().decision_summaries("default/run").await,
        ["granted operator", "served ok", "refused iterations_spent", "killed operator"]
    );
    for envelope in [child, Envelope::generous("run")] {
        gateway.send(&Call::new(Api::Chat, &envelope)).await.assert_error(400, "workflow_killed");
    }
}

const PRICES: &str = "prices.'*' = { input = 0, output = 100 }";
