//! Whatever a peer sends, what the gateway keeps of it is bounded by the config.

use std::io::Write;

use crate::harness::{
    Answer, Api, Call, Config, Connection, Envelope, Gate, Gateway, Protocol, Provider, RawClient,
    Reply, eventually,
};

const MIB: usize = 1 << 20;

fn call() -> Call {
    Call::new(Api::Chat, &Envelope::generous("run"))
}

fn padded(size: usize) -> Call {
    let head = r#"{"model":"m","messages":[],"user":""#;
    call().body(format!("{head}{}\"}}", "x".repeat(size - head.len() - 2)))
}

async fn start(settings: &str) -> (Provider, Gateway) {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider).with(settings)).await;
    (provider, gateway)
}

async fn buffered(gateway: &Gateway) -> usize {
    gateway.metrics().await.value("buffered_bytes", &[]) as usize
}

async fn buffers_empty(gateway: &Gateway) {
    eventually("the buffers are empty", async || buffered(gateway).await == 0).await;
}

#[tokio::test]
async fn a_client_that_sends_all_of_a_large_body_before_reading_gets_its_413() {
    let (provider, gateway) = start("limits.request_body = '64KiB'").await;
    let (envelope, body) = (Envelope::generous("run"), "x".repeat(16 * MIB));

    for (framing, body) in [
        (format!("content-length: {}", body.len()), body.clone()),
        (format!("content-length: {}", 1u64 << 60), String::new()),
        ("transfer-encoding: chunked".into(), format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len())),
    ] {
        let mut wire = RawClient::post(gateway.address, &envelope, &framing).await;
        wire.write(body).await;
        assert!(wire.read_until("request_too_large").await.starts_with("HTTP/1.1 413"));
    }
    let mut http2 = Connection::plain(gateway.address, Protocol::Http2).await;
    http2.send(&padded(16 * MIB)).await.assert_error(413, "request_too_large");
    http2.send(&padded(65_537)).await.assert_error(413, "request_too_large");
    http2.send(&padded(65_536)).await.assert_ok();
    assert_eq!(provider.calls(), 1);
    buffers_empty(&gateway).await;
}

/// Reads grow longer on such a connection.
#[tokio::test]
async fn large_bodies_on_one_connection_arrive_whole_and_count_against_the_limits() {
    let (provider, gateway) = start("limits.request_body = '300KiB'").await;
    let mut connection = Connection::plain(gateway.address, Protocol::Http1).await;
    for size in [60_000, 100_000, 20_000, 300 << 10, 900].repeat(4) {
        connection.send(&padded(size)).await.assert_ok();
        assert_eq!(provider.last().body, padded(size).text());
    }
    buffers_empty(&gateway).await;

    let gate = Gate::default();
    provider.always(Answer::new(Api::Chat).reply(false).held(&gate));
    let call = padded(20_000);
    let (response, ()) = tokio::join!(connection.send(&call), async {
        provider.called(21).await;
        assert!(buffered(&gateway).await >= 20_000);
        gate.open();
    });
    response.assert_ok();
    assert_eq!(connection.send(&call.header("cookie", &"a".repeat(70_000))).await.status, 431);
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn a_head_that_does_not_end_gets_431_at_once() {
    let (_provider, gateway) = start("limits.slow_client = '1h'").await;
    let mut wire = RawClient::connect(gateway.address).await;
    wire.write(format!("POST /v1/chat/completions HTTP/1.1\r\nx: {}", " ".repeat(64 << 10))).await;
    wire.read_until("HTTP/1.1 431").await;
}

#[tokio::test]
async fn json_may_be_128_levels_deep() {
    let (provider, gateway) = start("").await;
    provider.always(Answer::new(Api::Chat).reply(false));
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        call().body(format!(r#"{{"model":"m","messages":{open}{close}}}"#))
    };

    gateway.send(&nested(128)).await.assert_ok();
    for depth in [129, 200_000] {
        gateway.send(&nested(depth)).await.assert_error(400, "invalid_request");
    }
}

#[tokio::test]
async fn a_head_past_64_kib_gets_431() {
    let (provider, gateway) = start("").await;

    for protocol in [Protocol::Http1, Protocol::Http2] {
        for (size, status) in [(60_000, 200), (70_000, 431)] {
            let call = call().header("cookie", &"a".repeat(size));
            let response = Connection::plain(gateway.address, protocol).await.send(&call).await;
            assert_eq!(response.status, status, "{size} bytes over {protocol:?}");
        }
    }
    assert_eq!(provider.calls(), 2);
}

#[tokio::test]
async fn compressed_bodies_are_decoded_within_the_limit() {
    let (provider, gateway) = start("limits.request_body = '64KiB'").await;
    let gzip: fn(&str) -> Vec<u8> = |text| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd: fn(&str) -> Vec<u8> = |text| zstd::encode_all(text.as_bytes(), 1).unwrap();

    for (name, encode) in [("gzip", gzip), ("zstd", zstd)] {
        let send = async |body: &[u8]| {
            gateway.send(&call().header("content-encoding", name).body(body.to_vec())).await
        };
        let good = encode(call().text());
        send(&good).await.assert_ok();
        assert_eq!(provider.last().body, call().text());
        assert_eq!(provider.last().header("content-encoding"), None);

        let bomb = encode(padded(2 * MIB).text());
        assert!(bomb.len() < 65_536);
        send(&bomb).await.assert_error(413, "request_too_large");
        for corrupt in [&good[..good.len() - 3], call().text().as_bytes(), &[]] {
            send(corrupt).await.assert_error(400, "invalid_request");
        }
    }
    assert_eq!(provider.calls(), 2);
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn an_oversized_reply_or_endless_event_fails_the_attempt() {
    let (primary, fallback) = (Provider::healthy(), Provider::healthy());
    let config = Config::with_fallback(&primary, &fallback).with(
        "limits = { reply_body = '64KiB', event = '16KiB' }
        routes.whole.delivery = 'whole'
        routes.whole.targets = [{ upstream = 'primary' }, { upstream = 'fallback' }]",
    );
    let gateway = Gateway::start(&config).await;
    let delta = "x".repeat(1024);
    let long = Answer::new(Api::Chat).saying(&[delta.as_str(); 100]);
    let endless = ["data: ".to_owned(), delta.repeat(20)];

    for (call, reply) in [
        (call(), long.reply(false)),
        (call(), long.reply(false).split(4096)),
        (call().model("whole").streamed(), long.reply(true)),
        (call().streamed(), Reply::stream().send(&endless).stall()),
    ] {
        primary.once(reply);
        gateway.send(&call).await.assert_served_by("fallback");
    }
    primary.once(long.reply(true));
    gateway.send(&call().streamed()).await.assert_served_by("primary");

    let begun = long.events().through_first_content();
    primary.once(Reply::stream().send(begun).send(endless).stall());
    let response = gateway.send(&call().streamed()).await;
    assert!(response.error().is_some() && !response.body.contains("[DONE]"), "{response:#?}");
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn bodies_past_the_total_are_refused_and_admitted_calls_finish() {
    let (provider, gateway) = start("limits.buffered_total = '4MiB'").await;
    let gate = Gate::default();
    provider.always(Answer::new(Api::Chat).reply(false).held(&gate));
    let (sent, size, mut refused) = (200, MIB / 8, 0);

    let mut calls = gateway.spawn(sent, &padded(size));
    eventually("every call is refused or sent on", async || {
        while let Some(response) = calls.try_join_next() {
            response.unwrap().assert_error(503, "overloaded");
            refused += 1;
        }
        refused + provider.calls() == sent
    })
    .await;
    // Requests may take seven eighths of the total.
    let (held, admitted) = (buffered(&gateway).await, provider.calls());
    assert!(admitted > 0 && (admitted * size..=7 * MIB / 2).contains(&held), "{admitted}: {held}");

    gate.open();
    for response in calls.join_all().await {
        response.assert_ok();
    }
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn heads_that_announce_huge_bodies_do_not_use_up_the_allowance() {
    let (_provider, gateway) = start("limits.buffered_total = '64MiB'").await;
    let framing = format!("content-length: {}\r\nexpect: 100-continue", 32 * MIB);

    let mut heads = Vec::new();
    for _ in 0..100 {
        let mut wire = RawClient::post(gateway.address, &Envelope::generous("run"), &framing).await;
        assert!(wire.read_until("\r\n\r\n").await.starts_with("HTTP/1.1 100"));
        heads.push(wire);
    }
    gateway.send(&padded(MIB)).await.assert_ok();
    drop(heads);
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn a_connection_too_many_is_told_why() {
    let (_provider, gateway) = start("limits.connections = 2").await;
    let (mut first, mut second) = (gateway.connect().await, gateway.connect().await);
    second.send(&call()).await.assert_ok();

    gateway.send(&call()).await.assert_error(503, "overloaded");
    first.send(&call()).await.assert_ok();
    gateway.admin(&Call::get("/healthz")).await.assert_ok();

    drop(second);
    eventually("there is room again", async || gateway.send(&call()).await.status == 200).await;
}

#[tokio::test]
async fn a_client_that_stops_sending_is_dropped() {
    let (provider, gateway) = start("limits.slow_client = '1s'").await;
    let envelope = Envelope::generous("run");
    let mut stalled = Vec::new();
    let http2_preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    for start in ["", "POST /v1/chat/completions HTTP/1.1\r\nhost:", &http2_preface[..20]] {
        let mut wire = RawClient::connect(gateway.address).await;
        wire.write(start).await;
        stalled.push(wire);
    }
    let mut http1 = RawClient::post(gateway.address, &envelope, "content-length: 100").await;
    http1.write("{").await;

    let http2 = RawClient::post_unfinished_over_http2(gateway.address, &envelope).await;
    assert!(http2.assert_error(400, "invalid_request").contains("too slowly"));
    assert!(http1.read_until("too slowly").await.starts_with("HTTP/1.1 400"));
    for wire in stalled.into_iter().chain([http1]) {
        wire.closed().await;
    }
    assert_eq!(provider.calls(), 0);
    buffers_empty(&gateway).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_charged_and_its_stream_never_ends_cleanly() {
    let (provider, gateway) = start("limits.slow_client = '1s'").await;
    let events = Answer::new(Api::Chat).saying(&[&"x".repeat(MIB / 16)]).events();
    // Far more than the sockets between the provider and the client hold.
    let flood = std::iter::repeat_n(&events.content[0], 1024);
    provider.always(Reply::stream().send(flood).send(&events.closing));

    for (earlier, protocol) in [Protocol::Http1, Protocol::Http2].into_iter().enumerate() {
        let envelope = Envelope::generous(&format!("{protocol:?}"));
        let mut connection = Connection::plain(gateway.address, protocol).await;
        let stream = connection.open(&Call::new(Api::Chat, &envelope).streamed()).await;

        eventually("the upstream call is closed", async || provider.abandoned() > earlier).await;
        let is_charged = async || gateway.status(&envelope).await.used.output_tokens > 0;
        eventually("the call is charged", is_charged).await;
        assert!(stream.ends_abruptly().await, "{protocol:?}");
    }
    buffers_empty(&gateway).await;
    assert_eq!(gateway.metrics().await.sum("attempts_total", &[("outcome", "failure")]), 0.0);
}

#[tokio::test]
async fn a_full_store_refuses_new_workflows_and_keeps_the_old() {
    let (_provider, gateway) = start("store = { max_workflows = 2, on_outage = 'allow' }").await;
    let send = async |name| gateway.send(&Call::new(Api::Chat, &Envelope::generous(name))).await;

    send("first").await.assert_ok();
    send("second").await.assert_ok();
    send("third").await.assert_error(503, "overloaded");
    send("first").await.assert_ok();

    assert_eq!(gateway.status(&Envelope::generous("first")).await.used.iterations, 2);
    assert_eq!(gateway.metrics().await.value("workflows", &[]), 2.0);
}

#[tokio::test]
async fn model_names_and_paths_do_not_multiply_breakers_or_series() {
    let (_provider, gateway) = start("").await;
    let mut connection = gateway.connect().await;
    let mut series = Vec::new();

    for names in [0..80, 80..160] {
        for name in names {
            connection.send(&call().model(&format!("model-{name}"))).await.assert_ok();
            connection.send(&Call::get(&format!("/{name}"))).await.assert_error(404, "not_found");
        }
        series.push(gateway.admin(&Call::get("/metrics")).await.body.lines().count());
    }
    assert_eq!(series[0], series[1]);

    let (_provider, gateway) = start("").await;
    gateway.send(&call().model(&"long".repeat(10_000))).await;
    assert!(!gateway.admin(&Call::get("/metrics")).await.body.contains("longlong"));
}
