//! An error that concerns one caller or one request costs no other caller anything.

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Call, Envelope, Pair, Reply, eventually};

fn call(api: Api, workflow: &str) -> Call {
    Call::new(api, &Envelope::generous(workflow))
}

fn failed(code: &str) -> String {
    let error = json!({"code": code, "message": "Stopped by the model's provider."});
    let event =
        json!({"type": "response.failed", "response": {"status": "failed", "error": error}});
    format!("event: response.failed\ndata: {event}\n\n")
}

fn anthropic(kind: &str, code: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": "No.", "details": {"error_code": code}}})
}

#[tokio::test]
async fn a_safety_stop_is_passed_on_once_and_misalignment_opens_a_ticket() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("breaker.failures = 1").await;
    let events = Answer::new(Api::Responses).events();
    for code in ["bio_policy", "cyber_policy", "misalignment_policy_violation"] {
        let body = json!({"error": {"code": code, "message": "Stopped."}});
        primary.once(Reply::json(403, &body));
        let response = gateway.send(&call(Api::Responses, code)).await;
        assert_eq!((response.status, response.json()), (403, body));

        for before in [events.opening.clone(), events.through_first_content()] {
            primary.once(Reply::stream().send(before).send([failed(code)]));
            let body = gateway.send(&call(Api::Responses, code).streamed()).await.body;
            let last = body.trim_end().rsplit_once("data: ").unwrap().1;
            let error = &serde_json::from_str::<Value>(last).unwrap()["response"]["error"];
            assert_eq!(
                (&error["code"], &error["message"]),
                (&json!(code), &json!("Stopped by the model's provider."))
            );
        }
    }

    assert_eq!(pair.calls(), (9, 0));
    gateway.send(&call(Api::Responses, "bystander")).await.assert_served_by("primary");
    eventually("a ticket opens", async || !gateway.operator().tickets("").await.is_empty()).await;
    let tickets = gateway.operator().tickets("").await;
    let summary = |it: &Value| {
        ["workflow", "reason", "priority"].map(|key| it[key].as_str().unwrap().to_owned())
    };
    assert_eq!(
        Vec::from_iter(tickets.iter().map(summary)),
        [["misalignment_policy_violation", "safety_stop", "high"]]
    );
}

#[tokio::test]
async fn a_bad_image_or_a_blocked_prompt_is_relayed() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("breaker.failures = 1").await;
    let codes = "image_too_small image_parse_error invalid_image_mode image_file_too_large \
        unsupported_image_media_type empty_image_file image_file_not_found data_residency_mismatch";
    for code in codes.split(' ') {
        primary.once(Reply::stream().send([failed(code)]));
        assert_eq!(gateway.send(&call(Api::Responses, "run").streamed()).await.body, failed(code));
    }
    let blocked = json!({"error": {"code": 403, "message": "Request blocked: prompt injection patterns detected"}});
    primary.once(Reply::json(403, &blocked));
    assert_eq!(gateway.send(&call(Api::Chat, "run")).await.json(), blocked);

    gateway.send(&call(Api::Chat, "bystander")).await.assert_served_by("primary");
    assert_eq!(pair.calls(), (10, 0));
}

#[tokio::test]
async fn a_disabled_feature_or_a_limit_on_one_requests_schemas_affects_only_that_request() {
    let Pair { gateway, primary, .. } = &Pair::on_defaults("breaker.failures = 1").await;
    for (status, kind, code) in [
        (403, "permission_error", "organization_media_urls_disabled"),
        (403, "permission_error", "organization_mcp_servers_disabled"),
        (429, "rate_limit_error", "schema_compilation_rate_limit_exceeded"),
    ] {
        primary.once(Reply::json(status, &anthropic(kind, code)).header("retry-after", "50"));
        gateway.send(&call(Api::Messages, "run")).await.assert_served_by("fallback");
        gateway.send(&call(Api::Messages, "bystander")).await.assert_served_by("primary");
    }
    assert!(gateway.operator().tickets("").await.is_empty());
}

#[tokio::test]
async fn a_rate_limit_on_one_tier_pauses_only_that_tier() {
    for (api, field, value) in
        [(Api::Messages, "/speed", "fast"), (Api::Responses, "/service_tier", "flex")]
    {
        let settings = "routes.'*'.targets = [{ upstream = 'primary' }]\nbreaker.failures = 1";
        let Pair { gateway, primary, .. } = &Pair::on_defaults(settings).await;
        let special = call(api, "run").set(field, value);
        primary.once(Reply::error(429).header("retry-after", "50"));

        // The client hears at once, since it may rather drop the tier than wait.
        let response = gateway.send(&special).await;
        assert_eq!((response.status, response.header("retry-after")), (429, Some("50")));
        gateway.send(&special).await.assert_error(429, "rate_limited");

        gateway.send(&call(api, "bystander")).await.assert_served_by("primary");
        assert_eq!(primary.calls(), 2);
    }
}

#[tokio::test]
async fn a_contracts_spend_limit_is_an_empty_account() {
    let pair @ Pair { gateway, primary, .. } = &Pair::on_defaults("").await;
    primary.once(Reply::json(429, &anthropic("rate_limit_error", "contract_spend_limit_reached")));

    let response = gateway.send(&call(Api::Messages, "run")).await;

    pair.assert_decisions(
        &response,
        &["failed out_of_credit", "fell_back out_of_credit", "served ok"],
    )
    .await;
    eventually("a ticket opens", async || gateway.operator().tickets("").await.len() == 1).await;
}
