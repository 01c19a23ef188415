//! Reads are retried, a write is sent once, and breakers, deadlines and kills apply to both.

use super::{Services, call, config, silence};
use crate::harness::{Envelope, Provider, Reply, eventually, unix_time};

#[tokio::test]
async fn a_read_is_retried_and_a_write_is_sent_once() {
    let cut = Reply::new(200, "text/plain").send(["half"]).reset();
    // A reply, and then the status and the number of requests for a read and for a write.
    for (reply, read, write) in [
        (Reply::error(500), (500, 3), (500, 1)),
        (Reply::error(503), (503, 3), (503, 1)),
        (Reply::error(408), (408, 3), (408, 1)),
        (Reply::error(429), (429, 3), (429, 1)),
        (Reply::error(401), (401, 1), (401, 1)),
        (Reply::error(404), (404, 1), (404, 1)),
        (Reply::error(501), (501, 1), (501, 1)),
        (Reply::hang_up(), (503, 3), (502, 1)),
        (cut, (503, 3), (502, 1)),
    ] {
        let Services { gateway, prices, .. } =
            &Services::start("services.prices.read_only = ['POST /search']").await;
        prices.always(reply.clone());
        for (line, expected) in [
            ("GET /prices/a", read),
            ("POST /prices/search", read),
            ("POST /prices/a", write),
            ("PUT /prices/search", write),
            ("DELETE /prices/a", write),
            ("GET /prices/a?_method=DELETE", write),
        ] {
            let before = prices.calls();
            let response = gateway.send(&call(line, &Envelope::generous("run"))).await;
            assert_eq!((response.status, prices.calls() - before), expected, "{line}: {reply:?}");
            if response.status == 502 {
                response.assert_error(502, "outcome_unknown");
                assert_eq!(response.header("x-should-retry"), Some("false"));
            }
        }
    }
}

#[tokio::test]
async fn a_retry_can_save_a_read_and_silence_is_not_retried() {
    let Services { gateway, prices, .. } =
        &Services::start("services.prices.timeouts.unstreamed = '1s'").await;
    let envelope = Envelope::generous("run");
    let (read, write) = (call("GET /prices/a", &envelope), call("POST /prices/a", &envelope));
    prices.once(Reply::error(500));
    prices.once(Reply::hang_up());
    assert_eq!(gateway.send(&read).await.assert_ok().header("x-fuseline-attempts"), Some("3"));

    prices.always(silence());
    let (read, write) = tokio::join!(gateway.send(&read), gateway.send(&write));

    read.assert_error(503, "upstreams_unavailable");
    write.assert_error(502, "outcome_unknown");
    assert_eq!(prices.calls(), 5);
}

#[tokio::test]
async fn a_write_that_could_not_connect_is_retried_and_frees_its_key() {
    let Services { gateway, prices, notify, model } = &Services::start("").await;
    let down = Provider::unreachable();
    gateway.reload(&config(model, &down, notify)).await;
    let write = call("POST /prices/a", &Envelope::generous("run")).header("idempotency-key", "1");

    gateway.send(&write).await.assert_error(503, "upstreams_unavailable");
    let decisions = gateway.operator().decision_summaries("default/run").await;
    assert_eq!(
        decisions.iter().filter(|it| *it == "retried service_failed").count(),
        2,
        "{decisions:?}"
    );

    gateway.reload(&config(model, prices, notify)).await;
    gateway.send(&write).await.assert_ok();
    assert_eq!(prices.calls(), 1);
}

#[tokio::test]
async fn a_breaker_opens_for_one_service_survives_a_reload_and_closes_on_a_probe() {
    let settings = "retry.retries = 0
        services.prices.breaker = { failures = 2, cooldown = '1h' }
        services.notify.breaker = { failures = 1, cooldown = '50ms' }";
    let Services { gateway, prices, notify, model } = &Services::start(settings).await;
    let send = async |line| gateway.send(&call(line, &Envelope::generous("run"))).await;
    for status in [401, 403, 404, 404, 500, 500] {
        prices.once(Reply::error(status));
        assert_eq!(send("GET /prices/a").await.status, status);
    }

    send("POST /prices/a").await.assert_error(503, "upstreams_unavailable");
    gateway.reload(&config(model, prices, notify).with(settings)).await;
    send("GET /prices/a").await.assert_error(503, "upstreams_unavailable");
    assert_eq!(prices.calls(), 6);

    notify.once(Reply::error(500));
    assert_eq!(send("GET /notify").await.status, 500);
    eventually("a probe passes", async || send("GET /notify").await.status == 200).await;
}

#[tokio::test]
async fn the_service_is_told_the_nearest_deadline_and_is_cut_off_at_it() {
    const TIMEOUT: &str = "x-fuseline-timeout-ms";
    let Services { gateway, prices, .. } =
        &Services::start("services.prices.timeouts.unstreamed = '5m'").await;
    let read = call("GET /prices/a", &Envelope::generous("run"));
    let brief = Envelope::new("brief").claim("exp", unix_time() + 120).sign();

    for (request, most) in [
        (read.clone(), 300_000),
        (read.clone().bearer(&brief), 120_000),
        (read.clone().header(TIMEOUT, "60000"), 60_000),
    ] {
        gateway.send(&request).await.assert_ok();
        let left: u64 = prices.last().header(TIMEOUT).unwrap().parse().unwrap();
        assert!((most / 2..=most).contains(&left), "{left} of {most}");
    }

    prices.always(silence());
    gateway.send(&read.header(TIMEOUT, "200")).await.assert_error(504, "timeout");
    eventually("the call is closed", async || prices.abandoned() == prices.calls() - 3).await;
}

#[tokio::test]
async fn a_kill_ends_calls_and_streams_in_flight() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    let envelope = Envelope::generous("run");
    prices.once(Reply::stream().send(["data: 1\n\n"]).stall());
    prices.always(silence());
    let stream = gateway.open(&call("GET /prices/feed", &envelope)).await;
    let read = gateway.spawn(1, &call("GET /prices/a", &envelope));
    let write = gateway.spawn(1, &call("POST /prices/a", &envelope));
    prices.called(3).await;

    gateway.operator().kill("default/run").await;

    assert!(stream.ends_abruptly().await);
    read.join_all().await[0].assert_error(400, "workflow_killed");
    let message = write.join_all().await[0].assert_error(400, "workflow_killed");
    assert!(message.contains("outcome is unknown"), "{message}");
    eventually("the calls are closed", async || prices.abandoned() == 3).await;
}

#[tokio::test]
async fn a_retry_after_pauses_the_service_for_every_caller() {
    let Services { gateway, prices, notify, .. } = &Services::start("").await;
    prices.once(Reply::error(429).header("retry-after", "600"));
    assert_eq!(
        gateway.send(&call("GET /prices/a", &Envelope::generous("first"))).await.status,
        429
    );

    let envelope = Envelope::generous("second");
    let paused = gateway.send(&call("GET /prices/b", &envelope)).await;

    paused.assert_error(503, "upstreams_unavailable");
    let left: u64 = paused.header("retry-after").unwrap().parse().unwrap();
    assert!((60..=120).contains(&left), "a long pause is tested after two minutes, not {left} s");
    gateway.send(&call("GET /notify", &envelope)).await.assert_ok();
    assert_eq!((prices.calls(), notify.calls()), (1, 1));
}
