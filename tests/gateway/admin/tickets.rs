//! What opens a ticket, what closes it, and how an operator finds it.

use rustix::process::Resource;
use serde_json::{Value, json};

use crate::harness::{Api, Call, Envelope, Gateway, Pair, Reply, ToolCall, eventually};

fn spent(workflow: &str) -> Envelope {
    Envelope::new(workflow).claim("max_iterations", 0)
}

async fn refuse(gateway: &Gateway, envelope: &Envelope) {
    let response = gateway.send(&Call::new(Api::Chat, &envelope.sign())).await;
    response.assert_error(400, "iterations_spent");
}

/// Minutes from opening to due time, on a clock of 24 hours.
fn span(ticket: &Value) -> i32 {
    let minute = |key: &str| {
        let part = |at: usize| ticket[key].as_str().unwrap()[at..at + 2].parse::<i32>().unwrap();
        part(11) * 60 + part(14)
    };
    (minute("due_at") - minute("opened_at") - 1).rem_euclid(24 * 60) + 1
}

#[tokio::test]
async fn each_kind_of_ticket_has_its_priority_and_an_impact_makes_it_critical() {
    let stuck: Vec<_> = (0..5).map(|id| (ToolCall::new("search").id(id), "None.".into())).collect();
    for (action, claim, reason, usual) in [
        ("observe", "max_failures", "loop_detected", ("low", 24 * 60)),
        ("stop", "max_failures", "loop_detected", ("medium", 240)),
        ("observe", "max_usd", "usd_spent", ("medium", 240)),
    ] {
        let settings =
            format!("loops.action = '{action}'\nprices.'*' = {{ input = 1, output = 1 }}");
        let Pair { gateway, .. } = &Pair::without_fallback(&settings).await;
        for impact in ["none", "payment", "security", "compliance"] {
            let envelope = Envelope::new(impact).claim(claim, u8::from(claim != "max_usd"));
            let (envelope, (priority, minutes)) = match impact {
                "none" => (envelope, usual),
                _ => (envelope.claim("impact", impact), ("critical", 5)),
            };
            let steps = if reason == "loop_detected" { &stuck[..] } else { &[] };
            gateway.send(&Api::Chat.call_after(&envelope.sign(), steps)).await;

            let ticket = gateway.operator().ticket(impact).await;
            assert!(ticket["reason"] == reason && ticket["priority"] == priority, "{ticket}");
            assert_eq!(span(&ticket), minutes, "{ticket}");
        }
        let critical =
            async || gateway.metrics().await.sum("tickets_open", &[("priority", "critical")]);
        eventually("they are counted", async || critical().await == 3.0).await;
    }
}

#[tokio::test]
async fn a_bad_provider_key_opens_one_ticket_for_all_workflows() {
    let no_credit = json!({"error": {"type": "insufficient_quota", "code": "insufficient_quota"}});
    for reply in [Reply::error(401), Reply::json(429, &no_credit)] {
        let Pair { gateway, primary, .. } = &Pair::start("").await;
        let operator = gateway.operator();
        primary.always(reply);
        for workflow in ["a", "b", "c"] {
            let call = Call::new(Api::Chat, &Envelope::generous(workflow));
            gateway.send(&call).await.assert_served_by("fallback");
        }

        let ticket = operator.ticket("").await;
        assert!(ticket["upstream"] == "primary" && ticket["priority"] == "high", "{ticket}");
        assert_eq!(span(&ticket), 30);
        operator.approve(&ticket, json!({"iterations": 5})).await;
        assert_eq!(operator.status("default/a").await["limits"]["max_iterations"], 1_000_000);
    }
}

#[tokio::test]
async fn a_thousand_refusals_open_one_ticket_which_survives_a_crash_and_is_decided_once() {
    let Pair { gateway, .. } = &mut Pair::without_fallback("").await;
    let envelope = spent("run").sign();
    for _ in 0..20 {
        for response in gateway.spawn(50, &Call::new(Api::Chat, &envelope)).join_all().await {
            response.assert_error(400, "iterations_spent");
        }
    }
    let ticket = gateway.operator().ticket("run").await;
    gateway.crash_and_restart().await;
    let operator = gateway.operator();
    assert_eq!(operator.tickets("").await, std::slice::from_ref(&ticket));

    let path = format!("/tickets/{}", ticket["id"].as_str().unwrap());
    let approval = format!("{path}/approve");
    let approve = || operator.post(&approval, json!({"iterations": 1}));
    let responses = tokio::join!(approve(), approve(), approve(), approve(), approve(), approve());
    let mut statuses = <[_; 6]>::from(responses).map(|response| response.status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409]);
    assert_eq!(gateway.status(&envelope).await.limits["max_iterations"], 1);

    gateway.send(&Call::new(Api::Chat, &envelope)).await.assert_ok();
    refuse(gateway, &spent("run")).await;
    assert_ne!(operator.ticket("run").await["id"], ticket["id"]);
    operator.post(&format!("{path}/deny"), "{}").await.assert_error(409, "ticket_closed");
    for id in ["nothing", "0123456789abcdef-000000", "-", "%C3%A9-1"] {
        operator.post(&format!("/tickets/{id}/deny"), "{}").await.assert_error(404, "not_found");
    }
}

#[tokio::test]
async fn a_denial_stands_until_a_direct_grant_which_approves_as_a_kill_denies() {
    let Pair { gateway, .. } = &mut Pair::without_fallback("").await;
    let (envelope, call) = (spent("run"), Call::new(Api::Chat, &spent("run").sign()));
    let states = async |gateway: &Gateway| -> Value {
        gateway.operator().tickets("").await.iter().map(|it| it["state"].clone()).collect()
    };
    refuse(gateway, &envelope).await;
    gateway.operator().deny(&gateway.operator().ticket("run").await).await;
    gateway.crash_and_restart().await;
    refuse(gateway, &envelope).await;
    assert_eq!(states(gateway).await, json!(["denied"]));

    let operator = gateway.operator();
    for expected in [json!(["open", "denied"]), json!(["open", "approved", "denied"])] {
        operator.grant("default/run", json!({"iterations": 1})).await;
        gateway.send(&call).await.assert_ok();
        refuse(gateway, &envelope).await;
        operator.grant("default/run", json!({"tokens": 1})).await;
        assert_eq!(states(gateway).await, expected);
    }
    operator.kill("default/run").await;
    assert_eq!(states(gateway).await, json!(["denied", "approved", "denied"]));
}

#[tokio::test]
async fn tickets_are_paged_most_pressing_first_and_decided_from_the_command_line() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    assert_eq!(operator.run("tickets").await.success(), "There is no ticket to show.");
    for workflow in ["a", "b", "c", "d"] {
        refuse(gateway, &spent(workflow)).await;
    }
    refuse(gateway, &spent("urgent").claim("impact", "payment").claim("tenant", "acme")).await;

    let pages = operator.pages("/tickets?limit=2", "tickets").await;
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 1]);
    assert_eq!(pages.concat(), operator.tickets("").await);
    assert_eq!(operator.tickets("tenant=acme").await, pages[0][..1]);
    for query in ["state=shut", "limit=0", "cursor=x"] {
        operator.get(&format!("/tickets?{query}")).await.assert_error(400, "invalid_request");
    }

    let id = async |workflow| operator.ticket(workflow).await["id"].as_str().unwrap().to_owned();
    let (a, b) = (id("a").await, id("b").await);
    let approved = operator.run(&format!("tickets approve {a} --iterations 5")).await;
    assert!(approved.success().contains("approved, with 5 iterations"), "{approved:?}");
    assert_eq!(operator.status("default/a").await["limits"]["max_iterations"], 5);
    assert!(operator.run(&format!("tickets deny {b}")).await.success().ends_with("denied"));
    assert!(
        operator.run(&format!("tickets deny {a}")).await.failure().contains("approved already")
    );
    for (line, rows) in [("tickets", 3), ("tickets --all", 5), ("tickets list --limit 1", 1)] {
        let listed = operator.run(line).await;
        assert_eq!(listed.success().matches("iterations_spent").count(), rows, "{listed:?}");
        assert!(listed.success().lines().nth(1).unwrap().contains("critical"), "{listed:?}");
    }
    let page: Value = operator.run("tickets --json").await.success().parse().unwrap();
    assert_eq!(page["tickets"], json!(operator.tickets("state=open").await));
}

#[tokio::test]
async fn an_approval_that_the_store_cannot_take_leaves_the_ticket_open() {
    let Pair { gateway, .. } = &Pair::without_fallback("").await;
    let operator = gateway.operator();
    refuse(gateway, &spent("run")).await;
    let ticket = operator.ticket("run").await;
    let path = format!("/tickets/{}/approve", ticket["id"].as_str().unwrap());

    gateway.limit(Resource::Fsize, Some(0));
    operator.post(&path, json!({"iterations": 1})).await.assert_error(503, "store_unavailable");
    gateway.limit(Resource::Fsize, None);

    operator.approve(&ticket, json!({"iterations": 1})).await;
    assert_eq!(operator.status("default/run").await["limits"]["max_iterations"], 1);
}
