//! A gateway that runs out of descriptors or disk blames nobody, loses nothing and heals itself.
#![cfg(target_os = "linux")]

use rustix::process::{Resource, Signal};

use crate::harness::{
    Answer, Api, Authority, Call, Config, Envelope, Gate, Gateway, Home, Provider, eventually,
};

#[tokio::test]
async fn running_out_of_descriptors_opens_no_breaker() {
    for host in ["127.0.0.1", "localhost"] {
        let authority = Authority::generate();
        let provider = Provider::healthy_over_tls(&authority.issue(host));
        let config = Config::single(&provider).with(&format!(
            "breaker = {{ failures = 1, cooldown = '1h' }}
            upstreams.primary.base_url = '{}'",
            provider.base_url().replace("127.0.0.1", host)
        ));
        let home = Home::new(config).file("ca.pem", authority.pem()).env("SSL_CERT_FILE", "ca.pem");
        let gateway = Gateway::start_in(home).await;
        let envelope = Envelope::generous("run");
        let call = Call::new(Api::Chat, &envelope);
        let mut connection = gateway.connect().await;
        connection.send(&Call::get("/")).await.assert_error(404, "not_found");

        gateway.limit(Resource::Nofile, Some(3));
        let waiting = gateway.spawn(1, &call);
        gateway.logged("cannot accept connections").await;
        for _ in 0..3 {
            connection.send(&call).await.assert_error(503, "overloaded");
        }
        gateway.limit(Resource::Nofile, None);

        waiting.join_all().await[0].assert_ok();
        assert_eq!(gateway.status(&envelope).await.used.iterations, 1);
    }
}

#[tokio::test]
async fn roots_that_could_not_be_read_for_want_of_a_descriptor_are_read_later() {
    let authority = Authority::generate();
    let provider = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    let config = Config::single(&provider).with("breaker = { failures = 1, cooldown = '1h' }");
    let home = Home::new(config).file("ca.pem", authority.pem()).env("SSL_CERT_FILE", "ca.pem");
    let gateway = Gateway::start_in(home).await;
    let mut connection = gateway.connect().await;
    connection.send(&Call::get("/")).await.assert_error(404, "not_found");

    // On the way up, one limit leaves room for the socket and none for the file.
    for limit in 3..1000 {
        gateway.limit(Resource::Nofile, Some(limit));
        let call = Call::new(Api::Chat, &Envelope::generous(&format!("run-{limit}")));
        let response = connection.send(&call).await;
        if response.status == 200 {
            break;
        }
        response.assert_error(503, "overloaded");
    }
    assert_eq!(provider.calls(), 1);
}

#[tokio::test]
async fn a_charge_made_on_a_full_disk_is_written_once_there_is_room() {
    let (provider, gate) = (Provider::healthy(), Gate::default());
    provider.once(Answer::new(Api::Chat).reply(false).held(&gate));
    let mut gateway = Gateway::start(&Config::single(&provider)).await;
    let envelope = Envelope::generous("run");
    let call = Call::new(Api::Chat, &envelope);
    let in_flight = gateway.spawn(1, &call);
    provider.called(1).await;

    gateway.limit(Resource::Fsize, Some(0));
    gate.open();
    in_flight.join_all().await[0].assert_ok();
    gateway.send(&call).await.assert_error(503, "store_unavailable");
    assert_eq!(gateway.metrics().await.value("store_up", &[]), 0.0);
    assert_eq!(gateway.admin(&Call::get("/readyz")).await.status, 503);
    assert_eq!(provider.calls(), 1);

    gateway.limit(Resource::Fsize, None);
    gateway.logged("the ledger is being written again").await;
    gateway.admin(&Call::get("/readyz")).await.assert_ok();
    gateway.crash_and_restart().await;
    let used = gateway.status(&envelope).await.used;
    assert_eq!(used.counts(), (1, Answer::INPUT_TOKENS, Answer::OUTPUT_TOKENS));
}

#[tokio::test]
async fn calls_allowed_on_a_full_disk_are_counted_as_unmetered() {
    let provider = Provider::healthy();
    let config = Config::single(&provider).with("store.on_outage = 'allow'");
    let mut gateway = Gateway::start(&config).await;
    let envelope = Envelope::generous("run");
    let call = Call::new(Api::Chat, &envelope);

    gateway.limit(Resource::Fsize, Some(0));
    gateway.send(&call).await.assert_ok();
    gateway.admin(&Call::get("/readyz")).await.assert_ok();
    gateway.limit(Resource::Fsize, None);

    eventually("the store is up", async || gateway.metrics().await.value("store_up", &[]) == 1.0)
        .await;
    gateway.send(&call).await.assert_ok();
    assert_eq!(gateway.metrics().await.value("unmetered_calls_total", &[]), 1.0);
    assert_eq!(gateway.status(&envelope).await.used.iterations, 1);
    gateway.signal(Signal::TERM);
    assert!(gateway.exited().await.success());
}
