//! Under an `Idempotency-Key`, a write that may have happened is never sent again.

use super::{Rig, call, done, silence};
use crate::harness::{Call, Envelope, Gate, Reply};

const REPLAYED: &str = "x-fuseline-replayed";

fn booking(workflow: &str, key: &str) -> Call {
    call("POST /prices/book", &Envelope::ample(workflow)).header("idempotency-key", key).body("1")
}

#[tokio::test]
async fn twenty_writes_at_once_and_one_after_a_crash_are_sent_once() {
    let Rig { mut gateway, prices, .. } = Rig::start("").await;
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
    let Rig { gateway, prices, .. } = &Rig::start("").await;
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
    let Rig { mut gateway, prices, .. } = Rig::start("").await;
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
    assert!(stream.breaks_off().await);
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
    let Rig { gateway, prices, notify, .. } = &Rig::start("retry.retries = 0").await;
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
