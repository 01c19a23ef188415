//! `fuseline status`, `kill` and `grant`, as a person reads them.

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Call, Envelope, Pair, Reply, unix_time};

#[tokio::test]
async fn status_names_the_limit_behind_every_refusal_and_what_each_model_cost() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback(SETTINGS).await;
    let operator = gateway.operator();
    let function = json!({"name": "pay", "arguments": "{}"});
    let turn = [
        json!({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}),
        json!({"role": "tool", "tool_call_id": "1", "content": "declined"}),
    ];
    let tool = json!({"type": "function", "function": {"name": "pay"}});

    for has_spent in [false, true] {
        for (reason, limit, claim, value) in [
            ("iterations_spent", "max_iterations", "max_iterations", json!(0)),
            ("tokens_spent", "max_tokens", "max_tokens", json!(0)),
            ("tokens_spent", "max_input_tokens", "max_input_tokens", json!(0)),
            ("tokens_spent", "max_output_tokens", "max_output_tokens", json!(0)),
            ("usd_spent", "max_usd", "max_usd", json!(0)),
            ("failures_spent", "max_failures", "max_failures", json!(1)),
            ("deadline_passed", "exp", "exp", json!(unix_time() - 1)),
            ("model_forbidden", "models", "models", json!([])),
            ("model_unpriced", "unpriced", "max_usd", json!(1)),
            ("tool_forbidden", "tools", "tools", json!([])),
            ("loop_detected", "loops", "max_iterations", json!(10)),
            ("workflow_killed", "kill", "max_iterations", json!(10)),
        ] {
            let sub = format!("{reason}-{limit}-{has_spent}");
            if has_spent {
                gateway.send(&Call::new(Api::Chat, &Envelope::generous(&sub))).await.assert_ok();
            }
            let mut call = Call::new(Api::Chat, &Envelope::new(&sub).claim(claim, value).sign());
            match reason {
                "model_unpriced" => call = call.model("unpriced"),
                "tool_forbidden" => {
                    call = call.set("/tools", json!([tool])).set("/tool_choice", tool.clone());
                }
                "loop_detected" => {
                    call = call
                        .set("/messages", Value::from_iter(turn.iter().cycle().take(10).cloned()));
                }
                "failures_spent" => {
                    primary.once(Reply::error(400));
                    gateway.send(&call).await;
                }
                "workflow_killed" => {
                    operator.mint(json!({"sub": sub, "exp": unix_time() + 600})).await;
                    operator.kill(&format!("default/{sub}")).await;
                }
                _ => {}
            }
            gateway.send(&call).await.assert_error(400, reason);

            let shown = without_padding(operator.run(&format!("status {sub}")).await.success());

            let cause = match reason {
                "model_unpriced" => format!("\n primary/{limit}: "),
                _ => format!(" ({limit}) at "),
            };
            assert!(shown.contains(&format!("Last refusal: {reason} ")), "{shown}");
            assert!(shown.contains(&cause), "{shown}");
            assert_eq!(shown.contains("test-model 1 7 5 $0.0005"), has_spent, "{shown}");
        }
    }
}

#[tokio::test]
async fn status_says_when_the_limit_is_an_ancestors_or_the_tenants() {
    let Pair { gateway, primary, .. } = &Pair::without_fallback(SETTINGS).await;
    primary.always(Answer::new(Api::Chat).usage(1, 10_000).reply(false));

    for (tenant, max_usd, reason, owner) in
        [("default", 1, "usd_spent", "run"), ("acme", 5, "tenant_budget_spent", "tenant acme")]
    {
        let parent = Envelope::new("run").claim("tenant", tenant).claim("max_usd", max_usd).sign();
        for (sub, has_spent) in [("first", true), ("second", false)] {
            let call = Call::new(Api::Chat, &gateway.child(&parent, json!({"sub": sub})).await);
            if has_spent {
                gateway.send(&call).await.assert_ok();
            }
            gateway.send(&call).await.assert_error(400, reason);

            let shown = gateway.operator().run(&format!("status {tenant}/run~{sub}")).await;

            let shown = without_padding(shown.success());
            assert!(shown.contains(&format!("Stopped by: max_usd of {owner} ")), "{shown}");
            assert!(shown.contains(&format!("refusal: {reason} (max_usd of {owner})")), "{shown}");
            assert_eq!(shown.contains("test-model 1 1 10000 $1.00"), has_spent, "{shown}");
        }
    }
}

#[tokio::test]
async fn a_person_finds_a_stopped_run_grants_it_more_and_kills_it() {
    let Pair { gateway, .. } = &Pair::without_fallback(SETTINGS).await;
    let operator = gateway.operator();
    assert_eq!(operator.run("status").await.success(), "No workflow is known.");
    let envelope = Envelope::new("run").claim("tenant", "acme").claim("exp", 4_102_444_800_u64);
    let call =
        Call::new(Api::Chat, &envelope.claim("max_iterations", 2).claim("max_usd", 1).sign());
    gateway.send(&call).await.assert_ok();
    gateway.send(&call.clone().model("test-mini")).await.assert_ok();
    gateway.send(&Call::new(Api::Chat, &Envelope::new("other").sign())).await.assert_ok();

    assert_eq!(
        operator.run("status").await.success(),
        "\
WORKFLOW       STATE    ITERATIONS  TOKENS  COST             STOPPED BY
acme/run       stopped  2 of 2      24      $0.001 of $1.00  max_iterations
default/other  active   1 of 10     12      $0.0005          -"
    );
    assert!(operator.run("status --limit 1").await.success().ends_with("--cursor acme/run"));
    let rest = operator.run("status --cursor acme/run").await;
    assert!(rest.success().contains("default/other") && !rest.success().contains("acme"));

    assert_eq!(
        operator.run("grant run --tenant acme --iterations 3 --usd 0.5").await.success(),
        "\
acme/run: active
Deadline:     2100-01-01T00:00:00.000Z

            USED    HELD   LIMIT  GRANTED
iterations  2       0      5      3
tokens      24      0      -      -
  input     14      0      -      -
  output    10      0      -      -
cost        $0.001  $0.00  $1.50  $0.50

MODEL       CALLS  INPUT  OUTPUT  COST
test-model  1      7      5       $0.0005
test-mini   1      7      5       $0.0005"
    );
    gateway.send(&call).await.assert_ok();

    let killed = operator.run("kill acme/run").await;
    assert!(
        killed.success().starts_with("acme/run: killed\nStopped by:   kill (workflow_killed)\n")
    );
    gateway.send(&call).await.assert_error(400, "workflow_killed");
    for line in ["status acme/run --json", "kill acme/run --json", "grant acme/run --json"] {
        let status: Value = serde_json::from_str(operator.run(line).await.success()).unwrap();
        assert_eq!(status["state"], "killed");
        assert_eq!(status["used"]["iterations"], 3);
    }
}

#[tokio::test]
async fn a_mistake_is_named() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();

    for (line, named) in [
        ("status nobody", "nobody"),
        ("kill acme/run", "acme"),
        ("grant run --iterations -1", "--iterations"),
        ("grant run --tokens 1.5", "--tokens"),
        ("grant run --tokens 18446744073709551615", "tokens"),
        ("grant run --usd -1", "--usd"),
        ("grant run --usd NaN", "--usd"),
        ("status --limit 0", "limit"),
    ] {
        let finished = gateway.operator().run(line).await;
        let first_line = finished.stderr.lines().next().unwrap_or_default();
        assert!(finished.code != Some(0) && first_line.contains(named), "{finished:#?}");
    }
    assert_eq!(gateway.operator().decision_summaries("default/run").await, ["served ok"]);
}

/// The text without the padding of its columns.
fn without_padding(text: &str) -> String {
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

const SETTINGS: &str = "
prices.'test-*' = { input = 0, output = 100 }
loops.action = 'stop'
tenants.acme = { max_usd = 1, period = 'month' }
";
