//! On default settings, a call waits out an outage unless waiting cannot help.

use serde_json::json;

use crate::harness::{
    Answer, Api, Call, Config, Envelope, Gate, Gateway, Pair, Provider, Reply, eventually,
};

const ALONE: &str = "routes.'*'.targets = [{ upstream = 'primary' }]";

fn chat() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

fn pause(seconds: &str) -> Reply {
    Reply::error(429).header("retry-after", seconds)
}

async fn paused(gateway: &Gateway) -> f64 {
    gateway.metrics().await.sum("upstream_paused", &[("upstream", "primary")])
}

#[tokio::test]
async fn twenty_calls_that_meet_a_rate_limit_are_all_answered() {
    for is_streamed in [false, true] {
        let Pair { gateway, primary, .. } = &Pair::on_defaults(ALONE).await;
        let gate = Gate::default();
        (0..20).for_each(|_| primary.once(pause("1").held(&gate)));
        let calls = gateway.spawn(20, &chat().streamed_if(is_streamed));
        primary.called(20).await;
        gate.open();

        for response in calls.join_all().await {
            response.assert_served_by("primary");
        }
        assert_eq!(primary.calls(), 40);
        let status = gateway.operator().status("default/run").await;
        assert_eq!((&status["used"]["iterations"], &status["failures"]), (&json!(20), &json!(0)));
    }
}

#[tokio::test]
async fn calls_wait_on_an_open_breaker_visibly_while_single_probes_test_it() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults(ALONE).await;
    let gate = Gate::default();
    primary.always(Reply::error(503).held(&gate));
    let calls = gateway.spawn(20, &chat());
    primary.called(20).await;
    gate.open();

    pair.waiting(20).await;
    let upstreams = gateway.operator().get("/upstreams").await.json();
    assert!(
        upstreams["upstreams"][1]["breakers"][0]["waiting"].as_u64() >= Some(19),
        "{upstreams}"
    );
    assert!(gateway.metrics().await.value("buffered_bytes", &[]) > 0.0);
    primary.called(22).await;
    primary.recover();

    for response in calls.join_all().await {
        response.assert_served_by("primary");
    }
    assert!(primary.calls() <= 50, "{}", primary.calls());
    let decisions = gateway.operator().decision_summaries("default/run").await;
    assert_eq!(decisions.iter().filter(|it| *it == "held waiting").count(), 20);
    pair.waiting(0).await;
}

#[tokio::test]
async fn a_waiting_stream_gets_keep_alives_and_ends_when_its_client_leaves() {
    let pair @ Pair { gateway, primary, .. } =
        &Pair::on_defaults(&format!("{ALONE}\ntimeouts.heartbeat = '20ms'")).await;
    primary.always(pause("100"));
    let mut stream = gateway.open(&chat().streamed()).await;
    pair.waiting(1).await;
    stream.read_until(": keep-alive").await;

    drop(stream);

    pair.waiting(0).await;
    pair.settled(&Envelope::generous("run")).await;
    let used = gateway.status(&Envelope::generous("run")).await.used;
    assert_eq!((primary.calls(), used.iterations), (1, 0));
}

#[tokio::test]
async fn attempts_that_are_billed_are_not_repeated_for_the_whole_wait() {
    let settings = format!("{ALONE}\nretry.base_delay = '1ms'");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::stream().send(Answer::new(Api::Chat).events().opening));

    gateway.send(&chat().streamed()).await.assert_error(503, "upstreams_unavailable");

    assert_eq!(primary.calls(), 3);
}

#[tokio::test]
async fn a_config_without_retries_gets_none_for_an_isolated_failure() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("retry.retries = 0").await;
    primary.once(Reply::error(500));

    gateway.send(&chat()).await.assert_served_by("fallback");

    assert_eq!(pair.calls(), (1, 1));
}

#[tokio::test]
async fn a_rejected_key_is_not_said_to_pass_with_time() {
    let Pair { gateway, primary, .. } = &Pair::on_defaults(ALONE).await;
    primary.always(Reply::error(401));

    let message = gateway.send(&chat()).await.assert_error(503, "upstreams_unavailable");

    assert!(message.ends_with("An operator must fix the gateway's key or account."), "{message}");
}

#[tokio::test]
async fn a_wait_that_runs_out_explains_itself() {
    let settings = format!("{ALONE}\nretry.wait = '2s'\nbreaker.failures = 1");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::error(503));

    let response = gateway.send(&chat()).await;

    let message = response.assert_error(503, "upstreams_unavailable");
    for part in [
        "primary/test-model: provider error (HTTP 503). The gateway will next try it in ",
        "The call waited ",
        "No fallback is configured",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert!(matches!(response.header("retry-after"), Some("1" | "2" | "3" | "4")));
}

#[tokio::test]
async fn a_refusal_by_an_open_breaker_names_its_cause_and_the_real_time_of_the_next_probe() {
    let pair = Pair::without_fallback("breaker = { failures = 1, cooldown = '10m' }").await;
    pair.primary.always(Reply::error(503));
    pair.gateway.send(&chat()).await;

    let response = pair.gateway.send(&chat()).await;

    let message = response.assert_error(503, "upstreams_unavailable");
    assert!(
        message.contains("breaker is open. Its last error was: provider error (HTTP 503)"),
        "{message}"
    );
    let delay: u64 = response.header("retry-after").unwrap().parse().unwrap();
    assert!((500..=600).contains(&delay), "{delay}");
}

#[tokio::test]
async fn what_waiting_cannot_fix_fails_without_waiting() {
    let no_credit = Reply::json(429, &json!({"error": {"code": "insufficient_quota"}}));
    let no_model = Reply::json(404, &json!({"error": {"code": "model_not_found"}}));
    for (provider, status) in [
        (Provider::replying(Reply::error(401)), 503),
        (Provider::replying(no_credit), 503),
        (Provider::replying(no_model), 404),
        (Provider::unreachable(), 503),
    ] {
        let config = Config::single(&provider).on_defaults().with("retry.base_delay = '1ms'");
        let gateway = Gateway::start(&config).await;
        // Enough to open the breaker.
        for _ in 0..7 {
            assert_eq!(gateway.send(&chat()).await.status, status);
        }
        let decisions = gateway.operator().decision_summaries("default/run").await;
        assert!(!decisions.contains(&"held waiting".into()), "{decisions:?}");
    }
}

#[tokio::test]
async fn a_request_that_fails_while_others_succeed_is_not_waited_out() {
    let settings = format!("{ALONE}\nretry.base_delay = '50ms'");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.answer_with(|request| match request.body.contains("poison") {
        true => Reply::error(500),
        false => request.healthy_reply(),
    });
    let mut poisoned = gateway.spawn(1, &chat().set("/user", "poison"));

    let mut response = None;
    eventually("the call gives up", async || {
        gateway.send(&chat()).await.assert_ok();
        response = poisoned.try_join_next();
        response.is_some()
    })
    .await;

    response.unwrap().unwrap().assert_error(503, "upstreams_unavailable");
}

#[tokio::test]
async fn an_hours_pause_shows_and_an_operator_can_end_it() {
    let Pair { gateway, primary, .. } = &Pair::on_defaults(ALONE).await;
    primary.once(pause("3600"));
    let response = gateway.send(&chat()).await;
    let message = response.assert_error(503, "upstreams_unavailable");
    assert!(message.contains("asked the gateway to wait another 3"), "{message}");
    let next_test: u64 = response.header("retry-after").unwrap().parse().unwrap();
    assert!((60..=120).contains(&next_test), "{next_test}");
    assert_eq!(paused(gateway).await, 1.0);

    let finished = gateway.operator().run("reset primary").await;

    assert!(finished.success().starts_with("primary takes calls again"), "{finished:?}");
    gateway.send(&chat()).await.assert_served_by("primary");
    assert_eq!(paused(gateway).await, 0.0);
    let unknown = gateway.operator().post("/upstreams/nobody/reset", "").await;
    assert!(unknown.assert_error(404, "not_found").contains("fallback, primary"));
}

#[tokio::test]
async fn a_new_key_ends_a_pause_and_a_waiting_call_takes_it_up() {
    let pair @ Pair { gateway, primary, fallback } = &Pair::on_defaults(ALONE).await;
    primary.once(pause("110"));
    let call = gateway.spawn(1, &chat());
    pair.waiting(1).await;
    let config = Config::with_fallback(primary, fallback).on_defaults().with(ALONE);
    gateway.reload(&config.clone().with("limits.connections = 999")).await;
    assert_eq!((paused(gateway).await, primary.calls()), (1.0, 1));

    gateway.reload(&config.with("upstreams.primary.api_key_env = 'FALLBACK_KEY'")).await;

    call.join_all().await[0].assert_served_by("primary");
    assert_eq!(primary.last().header("authorization"), Some("Bearer sk-key-of-the-fallback"));
    assert_eq!(paused(gateway).await, 0.0);
}

#[tokio::test]
async fn an_isolated_failure_is_retried_and_any_further_one_falls_back() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("").await;
    primary.once(Reply::error(500));
    let response = gateway.send(&chat()).await;
    response.assert_served_by("primary");
    pair.assert_decisions(
        &response,
        &["failed provider_error", "retried provider_error", "served ok"],
    )
    .await;

    primary.once(Reply::error(500));
    gateway.send(&chat()).await.assert_served_by("fallback");
    assert_eq!(pair.calls(), (3, 1));
}

#[tokio::test]
async fn with_a_working_fallback_five_failures_open_the_breaker_and_nothing_probes_early() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("").await;
    primary.always(Reply::error(503));
    for _ in 0..30 {
        gateway.send(&chat()).await.assert_served_by("fallback");
    }
    assert_eq!(pair.calls(), (5, 30));
}

#[tokio::test]
async fn a_workflow_keeps_its_target_in_a_weighted_tier_on_every_node() {
    let tier = "routes.'*'.targets = [{ upstream = 'primary', weight = 1 }, { upstream = 'fallback', weight = 1 }]";
    let nodes = [Pair::on_defaults(tier).await, Pair::on_defaults(tier).await];
    for workflow in 0..12 {
        let call = Call::new(Api::Chat, &Envelope::generous(&format!("run-{workflow}")));
        let first = nodes[0].gateway.send(&call).await;
        for node in nodes.iter().cycle().take(5) {
            node.gateway
                .send(&call)
                .await
                .assert_served_by(first.header("x-fuseline-upstream").unwrap());
        }
    }
    assert!(matches!(nodes[0].calls(), (1.., 1..)));
}
