//! A gateway in front of a primary and a fallback, and the decisions that it records.

use serde_json::Value;

use super::{Config, Gateway, Provider, Response, eventually};

pub struct Pair {
    pub gateway: Gateway,
    pub primary: Provider,
    pub fallback: Provider,
}

impl Pair {
    /// Both providers start healthy. `settings` is merged over [`Config::with_fallback`].
    pub async fn start(settings: &str) -> Self {
        let (primary, fallback) = (Provider::healthy(), Provider::healthy());
        let config = Config::with_fallback(&primary, &fallback).with(settings);
        Self { gateway: Gateway::start(&config).await, primary, fallback }
    }

    /// The same on the default settings for outages.
    pub async fn on_defaults(settings: &str) -> Self {
        let (primary, fallback) = (Provider::healthy(), Provider::healthy());
        let config = Config::with_fallback(&primary, &fallback).on_defaults().with(settings);
        Self { gateway: Gateway::start(&config).await, primary, fallback }
    }

    /// Waits until this many calls are waiting for a target to recover.
    pub async fn waiting(&self, calls: usize) {
        let waiting = async || self.gateway.metrics().await.sum("waiting_calls", &[]);
        eventually(&format!("{calls} calls wait"), async || waiting().await == calls as f64).await;
    }

    /// The same as [`Self::start`], with a route that has the primary alone.
    pub async fn without_fallback(settings: &str) -> Self {
        Self::start(&format!("routes.'*'.targets = [{{ upstream = 'primary' }}]\n{settings}")).await
    }

    pub fn calls(&self) -> (usize, usize) {
        (self.primary.calls(), self.fallback.calls())
    }

    /// Requires that a call's records are these, each as "decision reason", and returns them.
    pub async fn assert_decisions(&self, response: &Response, expected: &[&str]) -> Vec<Value> {
        let id = response.header("x-fuseline-request-id").unwrap();
        let records = || -> Vec<Value> {
            let log = self.gateway.stderr();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.filter(|record| record["request_id"] == id).collect()
        };
        let what = format!("{expected:?} are recorded");
        eventually(&what, async || records().len() >= expected.len()).await;
        let records = records();
        let summary = |record: &Value| {
            ["decision", "reason"].map(|key| record[key].as_str().unwrap()).join(" ")
        };
        assert_eq!(records.iter().map(summary).collect::<Vec<_>>(), expected);
        records
    }

    /// Waits until the workflow holds no reservation.
    pub async fn settled(&self, envelope: &str) {
        let held = async || self.gateway.status(envelope).await.held.counts();
        eventually("nothing is held", async || held().await == (0, 0, 0)).await;
    }

    /// Waits until the gateway has hung up on `count` of the primary's replies.
    pub async fn hung_up(&self, count: usize) {
        eventually("the upstream call is closed", async || self.primary.abandoned() == count).await;
    }
}
