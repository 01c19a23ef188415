//! Tickets are announced in order, in three formats, and apart from any call.

use aws_lc_rs::hmac;
use serde_json::json;

use crate::harness::{
    Api, Authority, Call, Config, Envelope, Gate, Gateway, Home, Provider, Reply, ToolCall,
    WebhookReceiver, eventually,
};

const HOOK_SECRET: &str = "0123456789abcdef0123456789abcdef";

/// Each hook is its URL and its further settings.
fn home(provider: &Provider, hooks: &[(&str, &str)], settings: &str) -> Home {
    let table = |(number, (_, more)): (usize, &(&str, &str))| {
        format!(
            "[[escalation.webhooks]]\nurl_env = 'HOOK_{number}'\nsecret_env = 'HOOK_SECRET'\n{more}\n"
        )
    };
    let tables: String = hooks.iter().enumerate().map(table).collect();
    let home = Home::new(Config::single(provider).with(&tables).with(settings));
    let hooks = hooks.iter().enumerate();
    hooks
        .fold(home, |home, (number, (url, _))| home.env(&format!("HOOK_{number}"), url))
        .env("HOOK_SECRET", HOOK_SECRET)
}

fn spent(workflow: &str) -> Envelope {
    Envelope::new(workflow).claim("max_iterations", 0)
}

async fn refuse(gateway: &Gateway, envelope: Envelope) {
    let response = gateway.send(&Call::new(Api::Chat, &envelope.sign())).await;
    response.assert_error(400, "iterations_spent");
}

#[tokio::test]
async fn each_ticket_event_is_sent_in_each_format() {
    const WORKFLOW: &str = "@channel:smile:_x_example.com";
    let (provider, [signed, slack, pager]) =
        (Provider::healthy(), [(); 3].map(|()| WebhookReceiver::start()));
    let with_query = format!("{}/hook/?token=a%2Fb", signed.server.base_url());
    let hooks = [
        (&*with_query, ""),
        (slack.server.base_url().trim_end_matches("/v1"), "format = 'slack'"),
        (pager.server.base_url(), "format = 'pagerduty'"),
    ];
    let gateway = Gateway::start_in(home(&provider, &hooks, "")).await;
    let operator = gateway.operator();

    refuse(&gateway, spent(WORKFLOW)).await;
    let needing_approval = spent(WORKFLOW).claim("impact", "payment").claim("on_exhausted", "ask");
    let held = gateway.spawn(1, &Call::new(Api::Chat, &needing_approval.sign()));
    signed.bodies(2).await;
    let ticket = operator.ticket(WORKFLOW).await;
    operator.approve(&ticket, json!({"iterations": 1})).await;
    held.join_all().await[0].assert_ok();
    refuse(&gateway, spent(WORKFLOW)).await;
    let denied = operator.deny(&operator.ticket(WORKFLOW).await).await;

    let events = ["opened", "raised", "approved", "opened", "denied"];
    assert_eq!(signed.events(5).await, events.map(|event| format!("ticket.{event} {WORKFLOW}")));
    let last = signed.server.last();
    assert_eq!((last.target(), &last.json()["ticket"]), ("/v1/hook/?token=a%2Fb", &denied));
    let key = hmac::Key::new(hmac::HMAC_SHA256, HOOK_SECRET.as_bytes());
    let tag = hmac::sign(&key, last.body.as_bytes());
    let hex: Vec<_> = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(last.header("x-fuseline-signature"), Some(&*format!("sha256={}", hex.concat())));

    for (body, event) in slack.bodies(5).await.iter().zip(events) {
        let text = body["text"].as_str().unwrap();
        assert!(text.contains(WORKFLOW) && text.contains(event), "{text}");
        let plain = json!({"type": "plain_text", "text": text, "emoji": false});
        assert_eq!(body["blocks"], json!([{"type": "section", "text": plain}]));
        assert!(body["mrkdwn"] == false && !body.to_string().contains(HOOK_SECRET));
    }
    assert_eq!(slack.server.last().target(), "/");

    let severities = [Some("warning"), Some("critical"), None, Some("warning"), None];
    let ids = [&ticket, &ticket, &ticket, &denied, &denied].map(|ticket| &ticket["id"]);
    for ((body, severity), id) in pager.bodies(5).await.iter().zip(severities).zip(ids) {
        assert!(body["routing_key"] == HOOK_SECRET && body["dedup_key"] == *id, "{body}");
        assert_eq!(body["event_action"], severity.map_or("resolve", |_| "trigger"));
        assert_eq!(body["payload"]["severity"].as_str(), severity);
        for field in ["summary", "source"] {
            assert_eq!(body["payload"][field].is_string(), severity.is_some(), "{body}");
        }
    }
    assert!(!gateway.stderr().contains(HOOK_SECRET) && !gateway.stderr().contains("token=a"));
}

#[tokio::test]
async fn each_webhook_gets_tickets_from_its_own_priority_up() {
    let (provider, authority) = (Provider::healthy(), Authority::generate());
    let (all, usual) = (WebhookReceiver::start(), WebhookReceiver::start());
    let urgent = WebhookReceiver::on(Provider::healthy_over_tls(&authority.issue("127.0.0.1")));
    let hooks = [
        (all.server.base_url(), "min_priority = 'low'"),
        (usual.server.base_url(), ""),
        (urgent.server.base_url(), "min_priority = 'high'\nca_file = 'ca.pem'"),
    ];
    let home = home(&provider, &hooks, "loops.action = 'observe'");
    let gateway = Gateway::start_in(home.file("ca.pem", authority.pem())).await;

    let stuck: Vec<_> = (0..5).map(|id| (ToolCall::new("search").id(id), "None.".into())).collect();
    gateway.send(&Api::Chat.call_after(&Envelope::generous("low"), &stuck)).await.assert_ok();
    all.bodies(1).await;
    refuse(&gateway, spent("medium")).await;
    refuse(&gateway, spent("critical").claim("impact", "security")).await;

    let events = ["low", "medium", "critical"].map(|it| format!("ticket.opened {it}"));
    for (skipped, receiver) in [all, usual, urgent].iter().enumerate() {
        assert_eq!(receiver.events(3 - skipped).await, events[skipped..]);
    }
}

#[tokio::test]
async fn each_result_is_counted_from_zero_so_that_an_alert_sees_the_first() {
    let provider = Provider::healthy();
    let gateway = Gateway::start_in(home(&provider, &[(provider.base_url(), "")], "")).await;

    let metrics = gateway.metrics().await;

    for result in ["delivered", "failed", "dropped"] {
        assert_eq!(metrics.value("webhooks_total", &[("result", result)]), 0.0);
    }
}

#[tokio::test]
async fn a_temporary_failure_is_retried_in_order_and_a_rejection_is_not() {
    let (provider, receiver) = (Provider::healthy(), WebhookReceiver::start());
    let gateway = Gateway::start_in(home(&provider, &[(receiver.server.base_url(), "")], "")).await;
    let failures = [408, 429, 503].map(|status| Reply::error(status).header("retry-after", "0"));
    for reply in [Reply::error(400), Reply::hang_up()].into_iter().chain(failures) {
        receiver.server.once(reply);
    }

    for workflow in ["rejected", "retried", "next"] {
        refuse(&gateway, spent(workflow)).await;
    }

    assert_eq!(receiver.events(2).await, ["ticket.opened retried", "ticket.opened next"]);
    assert_eq!(receiver.server.calls(), 7);

    receiver.server.always(Reply::error(500).header("retry-after", "0"));
    refuse(&gateway, spent("lost")).await;
    let failed = async || gateway.metrics().await.sum("webhooks_total", &[("result", "failed")]);
    eventually("it is given up", async || failed().await == 2.0).await;
    assert_eq!(receiver.server.calls(), 17);
}

#[tokio::test]
async fn a_dead_webhook_holds_up_no_call_and_no_other_webhook() {
    let (provider, receiver, gate) =
        (Provider::healthy(), WebhookReceiver::start(), Gate::default());
    let (silent, absent) =
        (Provider::replying(Reply::error(500).held(&gate)), Provider::unreachable());
    let hooks = [&silent, &absent, &receiver.server].map(|server| (server.base_url(), ""));
    let gateway = Gateway::start_in(home(&provider, &hooks, "")).await;

    let mut connection = gateway.connect().await;
    for number in 0..1030 {
        let call = Call::new(Api::Chat, &spent(&format!("run-{number}")).sign());
        connection.send(&call).await.assert_error(400, "iterations_spent");
    }
    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();

    assert_eq!(receiver.bodies(1030).await.len(), 1030);
    // Each dead one has one announcement under way, and 1,024 waiting.
    assert_eq!(gateway.metrics().await.sum("webhooks_total", &[("result", "dropped")]), 10.0);
}

#[tokio::test]
async fn an_overdue_ticket_is_announced_again_and_again_also_after_a_restart() {
    let (provider, receiver) = (Provider::healthy(), WebhookReceiver::start());
    let hooks = [(receiver.server.base_url(), "")];
    let mut gateway =
        Gateway::start_in(home(&provider, &hooks, "escalation.due.medium = '100ms'")).await;
    refuse(&gateway, spent("in-time").claim("impact", "payment")).await;
    refuse(&gateway, spent("late")).await;
    receiver.bodies(3).await;

    gateway.crash_and_restart().await;

    let events = receiver.events(receiver.server.calls() + 1).await;
    assert!(events[2..].iter().all(|event| event == "ticket.overdue late"), "{events:?}");
    assert_eq!(gateway.operator().ticket("late").await["overdue"], true);
}
