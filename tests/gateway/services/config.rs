//! A reload adds, changes and removes services, and a bad one is pointed at.

use super::{Services, call, config, done};
use crate::harness::{Authority, Config, Envelope, FALLBACK_KEY, Gate, Gateway, Home, Provider};

#[tokio::test]
async fn a_reload_changes_services_and_lets_calls_in_flight_finish() {
    let Services { gateway, prices, notify, model } = &Services::start("").await;
    let (envelope, gate) = (Envelope::generous("run"), Gate::default());
    prices.once(done().held(&gate));
    let in_flight = gateway.spawn(1, &call("POST /prices/a", &envelope));
    prices.called(1).await;

    let mail = format!(
        "services.mail = {{ base_url = '{}', api_key_env = 'FALLBACK_KEY' }}",
        notify.base_url()
    );
    gateway.reload(&Config::single(model).with(&mail)).await;
    gateway
        .reload_broken(config(model, prices, notify).with("services.notify.needs = ['x']"))
        .await;

    gateway.send(&call("GET /prices/a", &envelope)).await.assert_error(404, "not_found");
    gateway.send(&call("GET /mail", &envelope)).await.assert_served_by("mail");
    assert_eq!(notify.last().header("authorization"), Some(&*format!("Bearer {FALLBACK_KEY}")));
    gate.open();
    in_flight.join_all().await[0].assert_served_by("prices");
}

#[tokio::test]
async fn a_mistake_in_a_service_is_named() {
    let mock = Provider::healthy();
    for (mistake, word) in [
        ("prices.base_url = 'ftp://127.0.0.1'", "http"),
        ("prices.kind = 'grpc'", "mcp"),
        ("prices.needs = ['absent']", "needs"),
        ("prices.read_only = ['/search']", "POST /search"),
        ("prices.read_only = ['POST search']", "POST /search"),
        ("prices = { kind = 'mcp', read_only = ['POST /search'] }", "tool"),
        ("prices.api_key_header = 'x token'", "header"),
        ("prices.need = []", "need"),
        ("mail.kind = 'http'", "base_url"),
        (&format!("'a/b'.base_url = '{}'", mock.base_url()), "name"),
    ] {
        let home = Home::new(config(&mock, &mock, &mock).with(&format!("services.{mistake}")));
        let check = home.run(&["check"]).await;
        let error = check.failure();
        assert!(error.contains("gateway.toml:") && error.contains(word), "{mistake}: {error}");
    }
}

#[tokio::test]
async fn a_ca_file_and_a_total_timeout_apply_to_their_own_service() {
    let (authority, model) = (Authority::generate(), Provider::healthy());
    let mock = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    mock.always(done());
    let settings = "services.prices = { ca_file = 'ca.pem', timeouts.total = '1m' }";
    let home = Home::new(config(&model, &mock, &mock).with(settings));
    let gateway = Gateway::start_in(home.file("ca.pem", authority.pem())).await;
    let envelope = Envelope::generous("run");

    gateway.send(&call("GET /prices", &envelope)).await.assert_ok();
    gateway.send(&call("GET /notify", &envelope)).await.assert_error(503, "upstreams_unavailable");

    let left: u64 = mock.last().header("x-fuseline-timeout-ms").unwrap().parse().unwrap();
    assert!(left <= 60_000, "{left}");
    assert_eq!(mock.calls(), 1);
}
