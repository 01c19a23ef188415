//! A health check tells a hung provider from a thinking model, and `hedge` does not wait to find out.

use crate::harness::{Answer, Api, Call, Envelope, Gate, Pair, Provider, Reply, eventually};

/// Long enough that a healthy mock answers a check in time on a busy machine.
const SUSPECT: &str = "timeouts.suspect = '1s'";
const APIS: [Api; 4] = [Api::Chat, Api::Responses, Api::Messages, Api::Gemini];

fn call(api: Api) -> Call {
    Call::new(api, &Envelope::generous("run"))
}

fn checks(provider: &Provider) -> Vec<String> {
    provider.bodies().into_iter().filter(|body| body.contains(r#""ping""#)).collect()
}

/// Answers a health check at once, and anything else when `gate` opens.
fn think(provider: &Provider, gate: &Gate) {
    let gate = gate.clone();
    provider.answer_with(move |request| match request.body.contains(r#""ping""#) {
        true => request.healthy_reply(),
        false => request.healthy_reply().held(&gate),
    });
}

async fn decided(pair: &Pair, decision: &str) {
    let decisions = async || pair.gateway.operator().decision_summaries("default/run").await;
    eventually(decision, async || decisions().await.iter().any(|it| it == decision)).await;
}

#[tokio::test]
async fn a_hung_primary_is_left_after_one_check_and_later_calls_skip_it() {
    let opening = Answer::new(Api::Chat).events().opening;
    for (hang, is_streamed) in [
        (Reply::stream().held(&Gate::default()), false),
        (Reply::stream().held(&Gate::default()), true),
        (Reply::stream().send(opening).stall(), true),
    ] {
        let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults(SUSPECT).await;
        primary.always(hang);
        let call = call(Api::Chat).streamed_if(is_streamed);

        for response in gateway.spawn(20, &call).join_all().await {
            response.assert_served_by("fallback");
        }
        let calls = primary.calls();
        gateway.send(&call).await.assert_served_by("fallback");

        assert_eq!((checks(primary).len(), primary.calls()), (1, calls));
        pair.hung_up(calls).await;
        pair.settled(&Envelope::generous("run")).await;
        assert_eq!(gateway.status(&Envelope::generous("run")).await.used.iterations, 21);
    }
}

#[tokio::test]
async fn a_thinking_model_keeps_its_call_and_the_check_is_charged_without_an_iteration() {
    let thinks = async |api, is_streamed| {
        let pair @ Pair { gateway, primary, fallback } = &Pair::on_defaults(SUSPECT).await;
        let gate = Gate::default();
        think(primary, &gate);
        let calls = gateway.spawn(1, &call(api).streamed_if(is_streamed));
        primary.called(2).await;
        let check = primary.last();
        decided(pair, "checked ok").await;
        gate.open();

        calls.join_all().await[0].assert_served_by("primary");
        assert_eq!((check.output_cap(), check.is_streamed()), (Some(16), is_streamed), "{api:?}");
        assert_eq!(primary.bodies().iter().filter(|body| body.contains("Say hello")).count(), 1);
        assert_eq!(fallback.calls(), 0);
        pair.settled(&Envelope::generous("run")).await;
        let answers = primary.calls() as u64;
        let used = gateway.status(&Envelope::generous("run")).await.used.counts();
        assert_eq!(used, (1, answers * Answer::INPUT_TOKENS, answers * Answer::OUTPUT_TOKENS));
    };
    for api in APIS {
        tokio::join!(thinks(api, false), thinks(api, true));
    }
}

#[tokio::test]
async fn a_hung_target_is_probed_by_a_check_so_that_no_call_waits_on_it() {
    let settings = format!("{SUSPECT}\nbreaker.cooldown = '200ms'");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::stream().stall());
    let served_by = async || {
        gateway
            .send(&call(Api::Chat))
            .await
            .assert_ok()
            .header("x-fuseline-upstream")
            .map(String::from)
    };

    eventually("it has been probed twice", async || {
        served_by().await.is_some() && checks(primary).len() >= 3
    })
    .await;
    assert_eq!(primary.calls() - checks(primary).len(), 1);

    primary.recover();
    eventually("it serves again", async || served_by().await.unwrap() == "primary").await;
}

#[tokio::test]
async fn a_check_closes_a_breaker_whose_probe_is_slow() {
    let settings = "routes.'*'.targets = [{ upstream = 'primary' }]\nbreaker.failures = 1";
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults(settings).await;
    let gate = Gate::default();
    think(primary, &gate);
    primary.once(Reply::error(503));
    let first = gateway.spawn(1, &call(Api::Chat));
    primary.called(2).await;

    let others = gateway.spawn(3, &call(Api::Chat));
    // The failure, the probe, the check and the three that waited.
    primary.called(6).await;
    gate.open();

    for response in first.join_all().await.into_iter().chain(others.join_all().await) {
        response.assert_ok();
    }
    assert_eq!((checks(primary).len(), pair.calls()), (1, (6, 0)));
}

#[tokio::test]
async fn a_hang_is_noticed_although_its_calls_fill_max_concurrent() {
    let settings = format!("{SUSPECT}\nupstreams.primary.max_concurrent = 2");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::stream().stall());

    for response in gateway.spawn(2, &call(Api::Chat)).join_all().await {
        response.assert_served_by("fallback");
    }
}

#[tokio::test]
async fn a_call_on_a_hung_primary_probes_a_failing_fallback_early() {
    let settings = format!("{SUSPECT}\nbreaker = {{ failures = 1, cooldown = '1h' }}");
    let Pair { gateway, primary, fallback } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::stream().stall());
    fallback.once(Reply::error(503));

    gateway.send(&call(Api::Chat)).await.assert_served_by("fallback");
}

#[tokio::test]
async fn a_hung_attempt_gives_up_the_budget_that_the_fallback_needs() {
    let Pair { gateway, primary, .. } = &Pair::on_defaults(SUSPECT).await;
    primary.always(Reply::stream().stall());
    let envelope = Envelope::new("run").claim("max_output_tokens", 1500).sign();

    gateway
        .send(&Call::new(Api::Chat, &envelope).output_cap(1000))
        .await
        .assert_served_by("fallback");
}

#[tokio::test]
async fn a_hedge_reserves_both_attempts_and_the_client_sees_the_first_with_content() {
    for winner in ["primary", "fallback"] {
        let pair @ Pair { gateway, primary, fallback } =
            &Pair::on_defaults("routes.'*'.hedge = '50ms'\ntimeouts.suspect = '0s'").await;
        let gates = [Gate::default(), Gate::default()];
        for (provider, gate, text) in
            [(primary, &gates[0], "primary"), (fallback, &gates[1], "fallback")]
        {
            let events = Answer::new(Api::Chat).saying(&[text]).events();
            provider.always(
                Reply::stream()
                    .send(&events.opening)
                    .wait(gate)
                    .send(events.content)
                    .send(events.closing),
            );
        }
        let envelope = Envelope::new("run").claim("max_tokens", 100_000).sign();
        let calls = gateway
            .spawn(1, &Call::new(Api::Chat, &envelope).output_cap(100).streamed().with_usage());
        fallback.called(1).await;
        let held = gateway.status(&envelope).await.held;
        assert_eq!((held.iterations, held.output_tokens), (1, 200));

        gates[usize::from(winner == "fallback")].open();

        let response = &calls.join_all().await[0];
        assert_eq!(
            response.assert_served_by(winner).body,
            Answer::new(Api::Chat).saying(&[winner]).wire(true)
        );
        pair.assert_decisions(response, &["fell_back hedge", "failed lost_race", "served ok"])
            .await;
        eventually("the loser is closed", async || primary.abandoned() + fallback.abandoned() == 1)
            .await;
        pair.settled(&envelope).await;
        let used = gateway.status(&envelope).await.used;
        assert!(used.iterations == 1 && used.input_tokens > Answer::INPUT_TOKENS, "{used:?}");
    }
}

#[tokio::test]
async fn a_hedge_that_fails_leaves_the_first_attempt_running() {
    for status in [400, 500] {
        let pair @ Pair { gateway, primary, fallback } =
            &Pair::on_defaults("routes.'*'.hedge = '50ms'").await;
        let gate = Gate::default();
        think(primary, &gate);
        fallback.always(Reply::error(status));
        let calls = gateway.spawn(1, &call(Api::Chat));
        fallback.called(1).await;
        decided(pair, if status == 400 { "failed caller_error" } else { "failed provider_error" })
            .await;
        gate.open();

        calls.join_all().await[0].assert_served_by("primary");
        assert_eq!(fallback.calls(), 1);
    }
}

#[tokio::test]
async fn a_hang_is_noticed_although_a_hedge_answers_every_call_first() {
    let settings = format!("{SUSPECT}\nroutes.'*'.hedge = '50ms'");
    let Pair { gateway, primary, .. } = &Pair::on_defaults(&settings).await;
    primary.always(Reply::stream().stall());
    let attempts = async || {
        gateway
            .send(&call(Api::Chat))
            .await
            .assert_ok()
            .header("x-fuseline-attempts")
            .map(String::from)
    };

    eventually("the primary is skipped", async || attempts().await.unwrap() == "1").await;
}

#[tokio::test]
async fn a_server_that_runs_one_request_at_a_time_gets_no_check() {
    let settings = "timeouts.suspect = '10ms'\nupstreams.primary.provider = 'ollama'\nroutes.'*'.hedge = '500ms'";
    let Pair { gateway, primary, .. } = &Pair::on_defaults(settings).await;
    primary.always(Reply::stream().stall());

    gateway.send(&call(Api::Chat)).await.assert_served_by("fallback");
    assert_eq!(primary.calls(), 1);
}

#[tokio::test]
async fn a_tool_or_a_compaction_that_the_provider_runs_may_be_silent_for_long() {
    let block = r#"{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use","id":"s","name":"advisor","input":{}}}"#;
    for (api, silence_follows) in [
        (Api::Responses, vec![r#"{"type":"response.compaction.compacting"}"#]),
        (Api::Messages, vec![block, r#"{"type":"content_block_stop","index":0}"#]),
    ] {
        // The deadline ends the call, where the shorter timeouts would have ended the attempt.
        let settings =
            "retry.retries = 0\ntimeouts = { first_content = '1s', idle = '1s', total = '2s' }";
        let Pair { gateway, primary, .. } = &Pair::without_fallback(settings).await;
        let events = silence_follows.iter().map(|data| format!("data: {data}\n\n"));
        primary
            .always(Reply::stream().send(Answer::new(api).events().opening).send(events).stall());

        let response = gateway.send(&call(api).streamed()).await;
        assert_eq!(response.error().unwrap()["reason"], "timeout", "{api:?}");
    }
}
