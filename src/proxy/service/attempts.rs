//! Sends a request to a service, as often as is safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};

use super::ServiceRequest;
use crate::dialect::ProviderError;
use crate::error::{Reason, Refusal};
use crate::idempotency::outcome_unknown;
use crate::proxy::context::RequestContext;
use crate::proxy::deadline::TIMEOUT;
use crate::resilience::health::{FailureKind, Report};
use crate::resilience::{Failed, Readiness, RetryPolicy};
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::telemetry::{AttemptSpan, Decision, DecisionReason, Details};
use crate::transport::{ConnectError, Payload, Reply};
use crate::upstream::{
    ANY_MODEL, AttemptPermit, Executor, Failure, Step, TargetRef, Timeout, Upstream,
};

/// The attempts of one call. What they did is still known if [`Attempts::run`] is cancelled.
#[derive(Default)]
pub(super) struct Attempts {
    count: u32,
    /// Whether the service may have read the request in an attempt that has ended.
    was_sent: bool,
    running: Option<AttemptPermit>,
}

/// A reply's head, and its body unless that is a stream.
type Received = (Reply, Option<Bytes>);

impl Attempts {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the service may have read the request.
    pub fn is_sent(&self) -> bool {
        self.was_sent || self.running.as_ref().is_some_and(|it| it.sent_at().is_some())
    }

    /// Gives up the permits of the attempt that is running, if one is.
    pub fn release(&mut self) {
        (self.was_sent, self.running) = (self.is_sent(), None);
    }

    /// Returns the first reply that is no failure, or else the last.
    pub async fn run(
        &mut self,
        context: &RequestContext,
        request: &ServiceRequest,
    ) -> Result<Received, Refusal> {
        let upstream = &context.snapshot.services[request.service];
        // An agent can work around a tool that fails, so it hears of that soon and is not kept waiting.
        let policy = RetryPolicy { wait: Duration::ZERO, ..context.snapshot.config.retry };
        let last_start = request.deadline.last_start();
        let target = TargetRef { upstream, model: ANY_MODEL, scope: None };
        let mut executor = Executor::new(
            &context.gateway.store,
            context.owner(),
            [target],
            [0],
            policy,
            0,
            last_start,
        );
        let disabled = upstream.settings.disabled.clone();
        executor.plan.rule_out(|_| disabled.is_some());
        let mut last = Err(disabled
            .unwrap_or("its circuit breaker is open, or it asked the gateway to wait".into()));
        loop {
            match executor.next() {
                Step::Try(wanted) => {
                    let Some(attempt) = executor.acquire(wanted).await else { continue };
                    let (received, report) = self.attempt(attempt, context, request).await;
                    let timed_out = matches!(received, Err(Failure::TimedOut(_)));
                    last = received.map_err(|failure| failure.to_string());
                    let Report::Failure { retry_after, .. } = report else { break };
                    if timed_out || (request.is_write && self.was_sent) {
                        break;
                    }
                    executor.failed(0, Failed { retry_after, ..Failed::default() });
                }
                Step::Wait(wait) => executor.wait(wait).await,
                Step::RetryBudgetSpent(_) | Step::GiveUp => break,
                Step::OutOfTime => return Err(request.deadline.refusal()),
            }
        }
        last.map_err(|why| {
            let (name, now) = (&request.service(context).name, clock::now());
            if request.is_write && self.was_sent {
                return outcome_unknown(&format!("the request was sent to `{name}`, but {why}"));
            }
            let message =
                format!("The service `{name}` could not answer: {why}. Try again shortly.");
            let refusal = Refusal::new(Reason::UpstreamsUnavailable, message);
            match executor.readiness(0, false, now) {
                Readiness::Paused { until, .. } => refusal.retry_after(until - now),
                _ => refusal,
            }
        })
    }

    async fn attempt(
        &mut self,
        attempt: AttemptPermit,
        context: &RequestContext,
        request: &ServiceRequest,
    ) -> (Result<Received, Failure>, Report) {
        self.count += 1;
        if attempt.is_retry {
            let details = Details { attempt: Some(self.count), ..request.details(context) };
            context.record(Decision::Retried, DecisionReason::ServiceFailed, details);
        }
        let settings = Arc::clone(&attempt.upstream.settings);
        let span = context.trace.as_ref().map(|trace| AttemptSpan::for_service(trace, &settings));
        let attempt = self.running.insert(attempt);

        // Unlike a model's, this timeout includes connecting.
        let timeout = Timeout(settings.timeouts.unstreamed, "unstreamed");
        let due = clock::now() + timeout.0;
        let exchange = async {
            let mut outbound = outbound(request)?;
            span.as_ref().inspect(|span| span.propagate(outbound.headers_mut()));
            let reply =
                attempt.send(outbound, timeout, time_left(due.min(request.deadline.at))).await?;
            attempt.record_latency();
            read(reply, context, request).await
        };
        let received =
            clock::before(due, exchange).await.unwrap_or(Err(Failure::TimedOut(timeout.1)));

        let report = classify(&received, &attempt.upstream);
        attempt.report(report, None, &Default::default(), Default::default());
        self.release();
        match (span, &received) {
            (Some(mut span), Ok((reply, _))) => {
                span.read_status(reply.status);
                span.end((reply.status.as_u16() >= 400).then(|| reply.status.as_str()));
            }
            (Some(span), Err(failure)) => span.end(Some(failure.reason().as_str())),
            (None, _) => {}
        }
        (received, report)
    }
}

fn outbound(request: &ServiceRequest) -> Result<Request<Payload>, Failure> {
    let ServiceRequest { method, target, headers, body, .. } = request;
    let mut outbound =
        Request::new(Payload::from(Vec::from_iter((!body.is_empty()).then(|| body.clone()))));
    *outbound.method_mut() = method.clone();
    *outbound.uri_mut() =
        target.parse().map_err(|_| ConnectError::Network("its URL is not valid".into()))?;
    *outbound.headers_mut() = headers.clone();
    // Some servers refuse a POST that does not state its length.
    if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
        outbound.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
    }
    Ok(outbound)
}

/// Tells the service how long it has.
fn time_left(due: Instant) -> impl Fn(&mut http::HeaderMap) {
    move |headers| {
        headers.insert(TIMEOUT, (due.duration_since(clock::now()).as_millis() as u64).into());
    }
}

async fn read(
    mut reply: Reply,
    context: &RequestContext,
    request: &ServiceRequest,
) -> Result<Received, Failure> {
    let kind = reply.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    if reply.status == 200
        && kind.to_ascii_lowercase().starts_with(b"text/event-stream")
        && request.method != Method::HEAD
    {
        return Ok((reply, None));
    }
    let mut body = context.memory.buffer(Purpose::Reply, context.snapshot.config.limits.reply_body);
    reply.read_to_end(&mut body).await?;
    Ok((reply, Some(body.take())))
}

/// A 401 or 403 may be about the one thing that was asked for, so it opens no breaker for others.
fn classify(received: &Result<Received, Failure>, upstream: &Upstream) -> Report {
    match received {
        Ok((reply, _)) => match reply.status.as_u16() {
            ..400 => Report::Success,
            status @ (408 | 429 | 500 | 502..) => {
                let error = ProviderError::from_reply(status, &reply.headers, b"", clock::wall());
                Report::Failure { kind: FailureKind::Provider, retry_after: error.retry_after }
            }
            _ => Report::Neutral,
        },
        Err(Failure::Overflow(_) | Failure::Unreachable(ConnectError::Exhausted)) => {
            Report::Neutral
        }
        Err(failure) => failure.report(upstream),
    }
}
