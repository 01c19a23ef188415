//! A write is held back during a wind-down, and after a service that it needs has failed.

use serde_json::json;

use super::{Services, call, silence, two_steps};
use crate::harness::{Envelope, Reply, eventually};

#[tokio::test]
async fn from_read_only_from_reads_pass_and_writes_are_refused_for_children_too() {
    let services =
        Services::start("services.prices.read_only = ['POST /search', 'post /quotes/*']").await;
    let Services { gateway, prices, .. } = &services;
    let parent = two_steps("run").sign();
    let child = gateway.child(&parent, json!({})).await;
    let booking = call("POST /prices/book", &parent).header("idempotency-key", "1");
    gateway.send(&booking).await.assert_ok();
    gateway.send(&call("POST /prices/book", &child)).await.assert_ok();

    services.wind_down(&parent).await;

    for envelope in [&parent, &child] {
        for line in ["GET /prices/book", "POST /prices/search?q=1", "POST /prices/quotes/7"] {
            let response = gateway.send(&call(line, envelope)).await;
            assert_eq!(response.assert_ok().header("x-fuseline-read-only"), Some("true"));
        }
        for line in [
            "POST /prices/book",
            "POST /prices/search/save",
            "DELETE /prices/search",
            "GET /prices/book?_method=POST",
            "POST /prices/search?a=1;%5Fmethod=DELETE",
        ] {
            gateway.send(&call(line, envelope)).await.assert_error(400, "read_only");
        }
    }
    let repeat = gateway.send(&booking).await;
    assert_eq!(repeat.assert_ok().header("x-fuseline-replayed"), Some("true"));
    assert_eq!(prices.calls(), 8);

    gateway.operator().grant("default/run", json!({"iterations": 10})).await;
    gateway.send(&call("POST /prices/book", &parent)).await.assert_ok();
}

#[tokio::test]
async fn a_write_is_suppressed_while_the_last_call_that_it_needs_has_failed() {
    let Services { gateway, prices, notify, .. } = &Services::start("retry.retries = 0").await;
    let (envelope, other) = (Envelope::generous("run"), Envelope::generous("other"));
    let write = call("POST /notify", &envelope);
    gateway.send(&write).await.assert_ok();

    for failure in [401, 403, 408, 429, 500].map(Reply::error).into_iter().chain([Reply::hang_up()])
    {
        for (reply, is_suppressed) in [
            (failure, true),
            (Reply::error(404), true),
            (super::done(), false),
            (Reply::error(404), false),
        ] {
            prices.once(reply.clone());
            gateway.send(&call("GET /prices/a", &envelope)).await;
            let (before, response) = (notify.calls(), gateway.send(&write).await);
            assert_eq!(notify.calls() == before, is_suppressed, "{reply:?}");
            if is_suppressed {
                assert!(response.assert_error(400, "suppressed").contains("`prices`"));
                gateway.send(&call("GET /notify", &envelope)).await.assert_ok();
                gateway.send(&call("POST /notify", &other)).await.assert_ok();
            }
        }
    }

    let records = gateway.operator().decisions("default/run").await;
    let record = records.iter().find(|record| record["reason"] == "suppressed").unwrap();
    assert_eq!([&record["service"], &record["needs"]], ["notify", "prices"], "{record}");
}

#[tokio::test]
async fn an_abandoned_call_suppresses_children_until_they_have_their_own_success() {
    let Services { mut gateway, prices, notify: _notify, .. } = Services::start("").await;
    let parent = Envelope::generous("run");
    let child = gateway.child(&parent, json!({})).await;
    prices.once(silence());
    let abandoned = gateway.spawn(1, &call("GET /prices/a", &parent));
    prices.called(1).await;

    drop(abandoned);

    let write = call("POST /notify", &child);
    eventually("the child is suppressed", async || gateway.send(&write).await.status == 400).await;
    gateway.crash_and_restart().await;
    gateway.send(&write).await.assert_error(400, "suppressed");
    gateway.send(&call("GET /prices/a", &child)).await.assert_ok();
    gateway.send(&write).await.assert_ok();
    gateway.send(&call("POST /notify", &parent)).await.assert_error(400, "suppressed");
}
