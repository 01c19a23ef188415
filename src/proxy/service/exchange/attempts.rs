//! Sends a request to a service, as often as is safe.

use std::time::Instant;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};

use super::Exchange;
use crate::api::ProviderError;
use crate::breaker::Outcome;
use crate::buffers::Purpose;
use crate::proxy::deadline::TIMEOUT;
use crate::proxy::failure::Failure;
use crate::proxy::once::outcome_unknown;
use crate::proxy::service::Order;
use crate::refusal::{Reason, Refusal};
use crate::route::{Plan, Step};
use crate::telemetry::Decision;
use crate::upstream::{ConnectError, Payload, Reply, SendError, Upstream};
use crate::{clock, cluster};

/// A reply's head, and its body unless that is a stream.
type Received = (Reply, Option<Bytes>);

impl Exchange {
    pub(super) async fn try_until_answered(&mut self) -> Result<Received, Refusal> {
        let snapshot = std::sync::Arc::clone(&self.trail.snapshot);
        let settings = &snapshot.config.services[self.order.service].upstream;
        let upstream = &snapshot.upstreams[snapshot.config.upstreams.len() + self.order.service];
        let mut plan = Plan::new([0], snapshot.config.retry, self.order.deadline.last_start());
        let mut last = Err(settings
            .disabled
            .clone()
            .unwrap_or("its breaker is open, or it asked for a pause".into()));
        while settings.disabled.is_none() {
            let now = clock::now();
            if now > self.order.deadline.last_start() {
                return Err(self.order.deadline.refusal());
            }
            let is_retry = match plan.next(now, |_| upstream.readiness(settings, "*", 0, now)) {
                Step::Try { is_retry, .. } if !is_retry || upstream.load.may_retry(now) => is_retry,
                Step::Wait { until, .. } => {
                    clock::sleep_until(until).await;
                    continue;
                }
                _ => break,
            };
            let (store, circuit) = (&self.trail.gateway.store, upstream.circuits.find("*"));
            let Some(mut permit) = cluster::admit(store, circuit, settings.breaker, now).await
            else {
                continue;
            };
            let _slot = upstream.load.occupy(settings.capacity, 0, now);
            self.begin_attempt(upstream, is_retry, now);
            self.trail.trace(|it| it.begin_service_attempt(settings));

            let due = now + settings.timeouts.unstreamed;
            let received = clock::before(due, self.attempt(upstream, due))
                .await
                .unwrap_or(Err(Failure::Silent("unstreamed")));
            let (outcome, retry_after) = judge(&received);
            self.trail.trace(|it| {
                it.end_service_attempt(
                    received.as_ref().map(|(reply, _)| reply.status).map_err(Failure::reason),
                )
            });
            permit.report(outcome);
            upstream.meters.count(outcome, &Default::default(), Default::default());
            let is_hopeless = matches!(received, Err(Failure::Silent(_)));
            last = received.map_err(|failure| failure.to_string());
            if outcome != Outcome::Failure || is_hopeless || (self.order.is_write && self.is_sent) {
                break;
            }
            plan.failed(0, retry_after, fastrand::f64(), clock::now());
        }
        last.map_err(|why| {
            let name = &self.order.service(&self.trail).name;
            match self.order.is_write && self.is_sent {
                true => outcome_unknown(&format!("the request was sent to `{name}`, but {why}")),
                false => Refusal::new(
                    Reason::UpstreamsUnavailable,
                    format!("The service `{name}` could not answer: {why}. Try again shortly."),
                ),
            }
        })
    }

    fn begin_attempt(&mut self, upstream: &Upstream, is_retry: bool, now: Instant) {
        self.attempts += 1;
        upstream.load.count_attempt(is_retry, self.trail.snapshot.config.retry.budget, now);
        if is_retry {
            upstream.meters.retries.inc();
            self.trail.record(Decision::Retried, "service_failed", self.details());
        }
    }

    async fn attempt(&mut self, upstream: &Upstream, due: Instant) -> Result<Received, Failure> {
        let timeouts = self.order.service(&self.trail).upstream.timeouts;
        let loan = upstream.pool.checkout(&timeouts).await.map_err(Failure::Unreachable)?;
        let mut request = self.request(due)?;
        upstream.pool.address_to(&mut request);
        let was_sent = std::mem::replace(&mut self.is_sent, true);
        let sent = clock::now();
        let mut reply = loan.send(request).await.map_err(|error| {
            self.is_sent = was_sent || matches!(error, SendError::Broken);
            Failure::Reset
        })?;
        upstream.meters.first_content.observe(clock::now().duration_since(sent).as_secs_f64());

        let kind = reply.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        if reply.status == 200
            && kind.to_ascii_lowercase().starts_with(b"text/event-stream")
            && self.order.method != Method::HEAD
        {
            return Ok((reply, None));
        }
        let mut body = self
            .trail
            .gateway
            .buffers
            .buffer(Purpose::Reply, self.trail.snapshot.config.limits.reply_body);
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            body.extend(&chunk)?;
        }
        Ok((reply, Some(body.take())))
    }

    fn request(&self, due: Instant) -> Result<Request<Payload>, Failure> {
        let Order { method, target, headers, body, deadline, .. } = &self.order;
        let mut request =
            Request::new(Payload::from(Vec::from_iter((!body.is_empty()).then(|| body.clone()))));
        *request.method_mut() = method.clone();
        *request.uri_mut() = target.parse().map_err(|_| {
            Failure::Unreachable(ConnectError::Network("its URL is not valid".into()))
        })?;
        *request.headers_mut() = headers.clone();
        self.trail.trace(|it| it.pass_on(request.headers_mut()));
        let left = deadline.at.min(due).duration_since(clock::now());
        request.headers_mut().insert(TIMEOUT, (left.as_millis() as u64).into());
        // Some servers refuse a POST that does not state its length.
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
            request.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }
}

/// A 401 or 403 may be about the one thing that was asked for, so it opens no breaker for others.
fn judge(received: &Result<Received, Failure>) -> (Outcome, Option<std::time::Duration>) {
    match received {
        Ok((reply, _)) => match reply.status.as_u16() {
            ..400 => (Outcome::Success, None),
            status @ (408 | 429 | 500 | 502..) => (
                Outcome::Failure,
                ProviderError::from_reply(status, &reply.headers, b"", clock::wall()).retry_after,
            ),
            _ => (Outcome::Neutral, None),
        },
        Err(Failure::Overflow(_) | Failure::Unreachable(ConnectError::Exhausted)) => {
            (Outcome::Neutral, None)
        }
        Err(_) => (Outcome::Failure, None),
    }
}
