//! The right to send one request to one upstream, the sending of it, and the report of how it went.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request};
use parking_lot::Mutex;

use super::circuit::BreakerPermit;
use super::limiter::LimiterPermit;
use super::sender::{Sender, Timeout};
use super::{Failure, Upstream};
use crate::budget::{Usage, Usd};
use crate::resilience::health::Report;
use crate::runtime::clock;
use crate::transport::{Payload, Reply};

/// It borrows nothing from its call, so a call can run several at once. Dropping it frees its slot,
/// and tells its breaker that it showed nothing unless [`AttemptPermit::report`] has said otherwise.
pub struct AttemptPermit {
    pub upstream: Arc<Upstream>,
    /// Its index among the executor's targets.
    pub target: usize,
    /// Whether this call has already failed at this target.
    pub is_retry: bool,
    // The breaker is declared first, so that it is released before a waiting call takes the slot.
    // A health check needs no permit from it.
    breaker: Option<BreakerPermit>,
    slot: LimiterPermit,
    /// What it takes from the retry budget. A first attempt adds to it.
    retry_cost: f64,
    sent_at: Arc<Mutex<Option<Instant>>>,
}

impl AttemptPermit {
    pub(super) fn new(
        upstream: &Arc<Upstream>,
        target: usize,
        (slot, breaker): (LimiterPermit, Option<BreakerPermit>),
        is_retry: bool,
        retry_cost: f64,
    ) -> Self {
        let (upstream, sent_at) = (Arc::clone(upstream), Arc::default());
        Self { upstream, target, is_retry, breaker, slot, retry_cost, sent_at }
    }

    /// Whether its outcome decides a half-open breaker.
    pub fn is_probe(&self) -> bool {
        self.breaker.as_ref().is_some_and(|permit| permit.is_probe)
    }

    /// Sends `request` and waits for the head of its reply. `timeout` runs from when a connection
    /// is ready, which is also when `last_headers` can add to the request.
    pub fn send<'a>(
        &self,
        request: Request<Payload>,
        timeout: Timeout,
        last_headers: impl Fn(&mut HeaderMap) + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        let (upstream, sent_at) = (Arc::clone(&self.upstream), Arc::clone(&self.sent_at));
        upstream.limiter.charge_retry_budget(self.retry_cost, clock::now());
        if self.is_retry {
            upstream.metrics.retries.inc();
        }
        Sender { upstream, sent_at, timeout, last_headers }.send(request)
    }

    /// When the request went out. `None` if the upstream cannot have read it.
    pub fn sent_at(&self) -> Option<Instant> {
        *self.sent_at.lock()
    }

    /// Records how long the upstream took to begin its answer.
    pub fn record_latency(&self) {
        let waited = self.sent_at().map(|sent| clock::now().duration_since(sent));
        self.upstream.metrics.first_content.observe(waited.unwrap_or_default().as_secs_f64());
    }

    /// Tells the breaker that an answer has begun, which closes it if this attempt is its probe.
    pub fn confirm(&mut self) {
        self.breaker.iter_mut().for_each(BreakerPermit::confirm);
    }

    /// Tells the breaker, the rate limits and the metrics how it ended. `error` describes a failure.
    /// Says whether that was an isolated one.
    pub fn report(
        &mut self,
        report: Report,
        error: Option<String>,
        usage: &Usage,
        cost: Usd,
    ) -> bool {
        let is_isolated = self.breaker.as_mut().is_some_and(|permit| permit.report(report, error));
        if self.sent_at().is_some() {
            self.slot.used(usage.input().saturating_add(usage.output));
        }
        self.upstream.metrics.count(report.outcome(), usage, cost);
        is_isolated
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt as _;

    use super::*;
    use crate::upstream::sender::MAX_STALE_CONNECTIONS;
    use crate::upstream::testing::TestUpstream;

    const TIMEOUT: Timeout = Timeout(Duration::from_secs(30), "headers");

    #[tokio::test]
    async fn a_connection_that_closed_before_the_request_is_replaced_within_the_attempt() {
        let mut server = TestUpstream::new(MAX_STALE_CONNECTIONS - 1);
        let attempt = server.attempt();
        let answer = async {
            let mut connection = server.request().await;
            connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            std::future::pending().await
        };
        let reply = tokio::select! {
            reply = attempt.send(Request::default(), TIMEOUT, |_| {}) => reply,
            never = answer => never,
        };
        assert_eq!(reply.map(|it| it.status).unwrap(), 204);
    }

    #[tokio::test]
    async fn only_a_request_that_was_written_counts_as_sent() {
        let attempt = TestUpstream::new(MAX_STALE_CONNECTIONS).attempt();
        let result = attempt.send(Request::default(), TIMEOUT, |_| {}).await;
        assert!(matches!(result, Err(Failure::Reset)) && attempt.sent_at().is_none());

        let mut server = TestUpstream::new(0);
        let attempt = server.attempt();
        let hang_up = async { drop(server.request().await) };
        let (result, ()) = tokio::join!(attempt.send(Request::default(), TIMEOUT, |_| {}), hang_up);
        assert!(matches!(result, Err(Failure::Reset)) && attempt.sent_at().is_some());
    }
}
