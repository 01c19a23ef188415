//! A route whose names start with a prefix that only chooses the route, as in `lab/qwen`.

use serde_json::json;

use crate::harness::{Api, Call, Config, Envelope, Gateway, Home, MODEL, Provider, Reply};

fn config(lab: &Provider, route: &str) -> Config {
    Config::single(lab).upstream("lab", lab).with(&format!(
        "routes.'{route}' = {{ strip_prefix = 'lab/', targets = [{{ upstream = 'lab' }}] }}"
    ))
}

#[tokio::test]
async fn the_prefix_is_not_sent_or_priced() {
    let lab = Provider::healthy();
    let prices = "prices.qwen = { input = 1, output = 1 }";
    let gateway = Gateway::start(&config(&lab, "lab/*").with(prices)).await;
    let envelope = Envelope::new("run").claim("max_usd", 1).sign();

    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let call = Call::new(api, &envelope).model("lab/qwen");
        gateway.send(&call).await.assert_served_by("lab");
        assert_eq!(lab.last().model(), "qwen");
    }
    let unlimited = Envelope::generous("other");
    for (asked, sent) in [("lab/lab/qwen", "lab/qwen"), ("lab/", "lab/"), (MODEL, MODEL)] {
        gateway.send(&Call::new(Api::Chat, &unlimited).model(asked)).await.assert_ok();
        assert_eq!(lab.last().model(), sent);
    }
}

#[tokio::test]
async fn models_are_listed_by_the_names_that_reach_them() {
    let list = json!({"object": "list", "data": [{"id": "qwen3"}, {"id": "llama"}]});
    let lab = Provider::replying(Reply::json(200, &list));
    let gateway = Gateway::start(&config(&lab, "lab/qwen*")).await;

    let call = Call::get("/v1/models").bearer(&Envelope::generous("run"));
    let list = gateway.send(&call).await.assert_ok().json();

    let ids: Vec<_> = list["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(ids, ["lab/qwen3", "llama", "qwen3"]);
}

#[tokio::test]
async fn the_prefix_must_start_a_glob() {
    for route in ["desk/*", "lab/qwen", "l*/"] {
        let check = Home::new(config(&Provider::healthy(), route)).run(&["check"]).await;
        assert!(check.failure().contains("`strip_prefix` must be the start"), "{check:#?}");
    }
}
