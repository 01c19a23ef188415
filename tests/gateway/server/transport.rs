//! HTTP versions and TLS toward clients; verified, pooled connections toward providers.

use http::Version;

use crate::harness::{
    Answer, Api, Authority, Call, Config, Connection, Envelope, Gate, Gateway, Home, Protocol,
    Provider, Reply,
};

const PROTOCOLS: [(Protocol, Version); 2] =
    [(Protocol::Http1, Version::HTTP_11), (Protocol::Http2, Version::HTTP_2)];

#[tokio::test]
async fn clients_may_speak_either_http_version_in_the_clear() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for (protocol, version) in PROTOCOLS {
        assert_serves_every_api(Connection::plain(gateway.address, protocol).await, version).await;
    }
}

#[tokio::test]
async fn clients_may_speak_either_http_version_over_tls() {
    let provider = Provider::healthy();
    let authority = Authority::generate();
    let identity = authority.issue("127.0.0.1");
    let config = Config::single(&provider)
        .with("server.tls = { cert_file = 'cert.pem', key_file = 'key.pem' }");
    let home =
        Home::new(config).file("cert.pem", identity.certificate).file("key.pem", identity.key);
    let gateway = Gateway::start_in(home).await;

    for (protocol, version) in PROTOCOLS {
        assert_serves_every_api(
            Connection::tls(gateway.address, protocol, &authority).await,
            version,
        )
        .await;
    }
}

async fn assert_serves_every_api(mut connection: Connection, version: Version) {
    for (api, streamed) in Api::with_and_without_streaming() {
        let call = Call::new(api, &Envelope::generous("run")).streamed_if(streamed).with_usage();
        let response = connection.send(&call).await;
        assert_eq!((response.version, response.body), (version, Answer::new(api).wire(streamed)));
    }
}

#[tokio::test]
async fn an_open_stream_does_not_block_its_http2_connection() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let (gate, events) = (Gate::default(), Answer::new(Api::Messages).events());
    let begun = Reply::stream().send(events.through_first_content());
    provider.once(begun.wait(&gate).send(events.after_first_content()));
    let call = Call::new(Api::Messages, &Envelope::generous("run")).streamed();
    let mut connection = Connection::plain(gateway.address, Protocol::Http2).await;

    let slow = connection.open(&call).await;
    connection.send(&call).await.assert_ok();

    gate.open();
    assert_eq!(slow.finish().await.body, events.all().concat());
}

#[tokio::test]
async fn an_upstream_signed_by_the_ca_file_is_trusted() {
    let authority = Authority::generate();
    let provider = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    let gateway = Gateway::start_in(trusting(&authority, &provider)).await;

    assert_serves_every_api(gateway.connect().await, Version::HTTP_11).await;
}

#[tokio::test]
async fn an_upstream_that_cannot_prove_its_name_is_sent_nothing() {
    let authority = Authority::generate();
    let genuine = Provider::healthy_over_tls(&authority.issue("127.0.0.1"));
    let misnamed = Provider::healthy_over_tls(&authority.issue("other.example"));

    for (provider, home) in [
        (&genuine, Home::new(Config::single(&genuine))),
        (&genuine, trusting(&Authority::generate(), &genuine)),
        (&misnamed, trusting(&authority, &misnamed)),
    ] {
        let gateway = Gateway::start_in(home).await;
        let connections = provider.connections();
        let response = gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await;

        response.assert_error(503, "upstreams_unavailable");
        assert!(provider.connections() > connections, "the handshake was never tried");
        assert_eq!(provider.calls(), 0);
    }
}

fn trusting(authority: &Authority, provider: &Provider) -> Home {
    let config = Config::single(provider).with("upstreams.primary.ca_file = 'ca.pem'");
    Home::new(config).file("ca.pem", authority.pem())
}

#[tokio::test]
async fn upstream_connections_are_reused_across_clients_and_reloads() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for round in 0..10 {
        for (api, streamed) in Api::with_and_without_streaming() {
            gateway
                .send(&Call::new(api, &Envelope::generous("run")).streamed_if(streamed))
                .await
                .assert_ok();
        }
        gateway.reload(&Config::single(&provider).with(&format!("retry.retries = {round}"))).await;
    }

    // A call may start just before the previous one's connection is back in the pool.
    assert!(provider.connections() < 10, "80 calls took {} connections", provider.connections());
}
