//! Under an `Idempotency-Key`, a write that may have happened is never sent again.

use rustix::process::Resource;

use super::{Services, call, done, silence};
use crate::harness::{Call, Envelope, Gate, Reply, eventually, unix_time};

const REPLAYED: &str = "x-fuseline-replayed";

fn booking(workflow: &str, key: &str) -> Call {
    call("POST /prices/book", &Envelope::generous(workflow))
        .header("idempotency-key", key)
        .body("1")
}

#[tokio::test]
async fn twenty_writes_at_once_and_one_after_a_crash_are_sent_once() {
    let Services { mut gateway, prices, .. } = Services::start("").await;
    let (write, gate) = (booking("run", "step-1"), Gate::default());
    prices.once(Reply::new(201, "text/plain").header("location", "/7").send(["seven"]).held(&gate));

    let calls = gateway.spawn(20, &write);
    prices.called(1).await;
    gate.open();
    let mut responses = calls.join_all().await;
    gateway.crash_and_restart().await;
    responses.push(gateway.send(&write).await);

    for response in &responses {
        let found = (response.status, response.header("location"), &*response.body);
        assert_eq!(found, (201, Some("/7"), "seven"));
    }
    assert_eq!(responses.iter().filter(|it| it.header(REPLAYED) == Some("true")).count(), 20);
    for changed in
        [write.clone().body("2"), write.clone().method("PUT"), write.path("/services/notify/book")]
    {
        gateway.send(&changed).await.assert_error(422, "idempotency_conflict");
    }
    assert_eq!(prices.calls(), 1);

    let derived = || prices.last().header("idempotency-key").unwrap().to_owned();
    let first = derived();
    assert_eq!(gateway.send(&booking("other", "step-1")).await.assert_ok().header(REPLAYED), None);
    assert!(first != derived() && !first.contains("step-1"), "{first}");
}

#[tokio::test]
async fn a_write_outlives_its_client_streamed_or_not() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    for (index, begun) in [Reply::stream(), Reply::new(200, "text/plain")].into_iter().enumerate() {
        let (write, gate) = (booking("run", &index.to_string()), Gate::default());
        prices.once(begun.send(["data: 1\n\n"]).wait(&gate).send(["data: 2\n\n"]));
        let mut first = gateway.spawn(1, &write);
        prices.called(index + 1).await;
        first.shutdown().await;
        gate.open();

        for _ in 0..2 {
            assert_eq!(gateway.send(&write).await.assert_ok().body, "data: 1\n\ndata: 2\n\n");
        }
        assert_eq!(prices.calls(), index + 1);
    }
}

#[tokio::test]
async fn a_write_whose_outcome_is_unknown_is_not_sent_again() {
    let Services { mut gateway, prices, .. } = Services::start("").await;
    let gate = Gate::default();
    let write = |key| booking("run", key);

    prices.once(Reply::error(500));
    assert_eq!(gateway.send(&write("500")).await.status, 500);
    prices.once(Reply::hang_up());
    gateway.send(&write("reset")).await.assert_error(502, "outcome_unknown");
    prices.once(silence());
    let hurried = write("timeout").header("x-fuseline-timeout-ms", "1000");
    assert!(gateway.send(&hurried).await.assert_error(504, "timeout").contains("unknown"));
    prices.once(Reply::stream().send(["data: 1\n\n"]).wait(&gate).reset());
    let stream = gateway.open(&write("stream")).await;
    gate.open();
    assert!(stream.ends_abruptly().await);
    prices.once(silence());
    let mut doomed = gateway.spawn(1, &write("crash"));
    prices.called(5).await;
    doomed.shutdown().await;

    for key in ["500", "reset", "timeout", "stream"] {
        gateway.send(&write(key)).await.assert_error(502, "outcome_unknown");
    }
    gateway.crash_and_restart().await;
    for key in ["500", "reset", "timeout", "stream", "crash"] {
        let response = gateway.send(&write(key)).await;
        response.assert_error(502, "outcome_unknown");
        assert_eq!(response.header("x-should-retry"), Some("false"), "{key}");
    }
    assert_eq!(prices.calls(), 5);
}

#[tokio::test]
async fn a_4xx_a_suppression_and_a_failed_read_free_the_key() {
    let Services { gateway, prices, notify, .. } = &Services::start("retry.retries = 0").await;
    for (method, status) in [("POST", 400), ("POST", 409), ("POST", 429), ("GET", 500)] {
        let request = booking("run", &status.to_string()).method(method);
        let notice = booking("run", &format!("notice-{status}")).path("/services/notify");
        prices.once(Reply::error(status));
        prices.once(done());

        assert_eq!(gateway.send(&request).await.status, status);
        if status >= 429 {
            gateway.send(&notice).await.assert_error(400, "suppressed");
        }
        assert_eq!(gateway.send(&request).await.assert_ok().header(REPLAYED), None);
        gateway.send(&notice).await.assert_ok();
    }
    assert_eq!((prices.calls(), notify.calls()), (8, 4));
}

#[tokio::test]
async fn a_keyed_read_suppresses_writes_until_it_has_its_answer() {
    let Services { gateway, prices, notify, .. } = &Services::start("").await;
    let notice = call("POST /notify", &Envelope::generous("run"));
    let read = |key| booking("run", key).method("GET");
    let (gates, statuses) = ([Gate::default(), Gate::default()], [200, 404]);

    prices.once(done().held(&gates[0]));
    let mut abandoned = gateway.spawn(1, &read("abandoned"));
    prices.called(1).await;
    abandoned.shutdown().await;
    gateway.send(&notice).await.assert_error(400, "suppressed");
    prices.once(Reply::error(404).held(&gates[1]));
    assert_eq!(gateway.send(&read("deferred").header("prefer", "respond-async")).await.status, 202);

    for ((gate, status), key) in gates.iter().zip(statuses).zip(["abandoned", "deferred"]) {
        gateway.send(&notice).await.assert_error(400, "suppressed");
        gate.open();
        assert_eq!(gateway.send(&read(key)).await.status, status);
    }
    gateway.send(&notice).await.assert_ok();
    assert_eq!((prices.calls(), notify.calls()), (2, 1));
}

#[tokio::test]
async fn only_the_envelope_is_left_out_of_a_requests_query() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    let write = |key, value: &str| {
        Call::post(&format!("/services/prices?key={value}")).header("idempotency-key", key)
    };
    let envelope = Envelope::generous("run");
    gateway.send(&write("a", "eyJpZCI6MX0").bearer(&envelope)).await.assert_ok();
    let other = gateway.send(&write("a", "eyJpZCI6Mn0").bearer(&envelope)).await;
    other.assert_error(422, "idempotency_conflict");

    for lifetime in [100, 200] {
        let renewed = Envelope::new("run").claim("exp", unix_time() + lifetime).sign();
        gateway.send(&write("b", &renewed)).await.assert_ok();
    }
    assert_eq!(prices.calls(), 2);
}

#[tokio::test]
async fn a_write_that_is_under_way_is_recorded_for_a_day() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    prices.once(silence());
    let _write = gateway.spawn(1, &booking("run", "step"));
    prices.called(1).await;

    let mut records = std::fs::read_dir(gateway.home.path("fuseline-state/calls")).unwrap();
    let record = std::fs::read(records.next().unwrap().unwrap().path()).unwrap();
    let expires = u64::from_le_bytes(*record.first_chunk().unwrap()) / 1000;
    assert!(expires >= unix_time() + 24 * 3600, "{expires}");
}

#[tokio::test]
async fn a_deadline_that_passes_before_a_write_is_sent_frees_its_key() {
    let Services { gateway, prices, .. } = &Services::start("").await;
    for key in 0..30 {
        let write = booking("run", &key.to_string());
        let hurried = gateway.send(&write.clone().header("x-fuseline-timeout-ms", "1")).await;
        assert!(!hurried.assert_error(504, "timeout").contains("unknown"));
        gateway.send(&write).await.assert_ok();
    }
    assert_eq!(prices.calls(), 30);
}

#[tokio::test]
async fn an_outcome_that_the_store_could_not_take_is_stored_later() {
    let Services { gateway, prices, notify: _notify, .. } = &Services::start("").await;
    let (write, gate) = (booking("run", "step"), Gate::default());
    prices.once(done().held(&gate));
    let first = gateway.spawn(1, &write);
    prices.called(1).await;

    gateway.limit(Resource::Fsize, Some(0));
    gate.open();
    first.join_all().await[0].assert_ok();
    gateway.limit(Resource::Fsize, None);

    for request in [write, call("POST /notify", &Envelope::generous("run"))] {
        eventually("the end is stored", async || gateway.send(&request).await.status == 200).await;
    }
    assert_eq!(prices.calls(), 1);
}

#[tokio::test]
async fn a_reply_being_recorded_and_a_replay_count_as_buffered() {
    let Services { gateway, prices, notify, model } = &Services::start("").await;
    let buffered = async || gateway.metrics().await.value("buffered_bytes", &[]) as usize;
    let (write, gate) = (booking("run", "step"), Gate::default());
    let event = format!("data: {}\n\n", "x".repeat(100_000));
    prices.once(Reply::stream().send([&event; 20]).send(["data: last\n\n"]).wait(&gate));

    let mut stream = gateway.open(&write).await;
    stream.read_until("last").await;
    assert!(buffered().await >= 20 * event.len());
    gate.open();
    stream.finish().await.assert_ok();
    eventually("the buffers are empty", async || buffered().await == 0).await;

    let config = super::config(model, prices, notify);
    gateway.reload(&config.with("limits.buffered_total = '1MiB'")).await;
    gateway.send(&write).await.assert_error(503, "overloaded");
    assert_eq!(prices.calls(), 1);
}
