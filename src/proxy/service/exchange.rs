//! Sends one request to a service, as often as is safe, and passes its reply on.

use std::pin::Pin;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, header};

use super::{Order, fields, mcp, needs};
use crate::api::{Api, ProviderError};
use crate::breaker::Outcome;
use crate::budget::Latitude;
use crate::buffers::{Overflow, Purpose};
use crate::config::ServiceKind;
use crate::proxy::admit::TIMEOUT;
use crate::proxy::failure::Failure;
use crate::proxy::interruption::Interruption;
use crate::proxy::once::{Fate, outcome_unknown};
use crate::proxy::outlet::{self, KeepAlive, Outlet};
use crate::proxy::respond::{self, Response};
use crate::proxy::trail::Trail;
use crate::proxy::{headers, tools};
use crate::refusal::{Reason, Refusal};
use crate::route::{Plan, Step};
use crate::telemetry::{CallOutcome, Decision, Details};
use crate::upstream::{ConnectError, Payload, Reply, SendError, Upstream};
use crate::wire::sse::{self, Event, Framer};
use crate::{clock, cluster};

pub(super) struct Exchange {
    trail: Trail,
    order: Order,
    attempts: u32,
    /// Whether the service may have read the request.
    is_sent: bool,
    /// Whether its end has been recorded. If it is dropped before that, its client has left.
    is_closed: bool,
    _presence: Box<dyn Send + Sync>,
}

/// A reply's head, and its body unless that is a stream.
type Received = (Reply, Option<Bytes>);
type Interrupted = Pin<Box<dyn Future<Output = Interruption> + Send>>;

impl Exchange {
    pub fn new(trail: Trail, order: Order, presence: Box<dyn Send + Sync>) -> Self {
        Self { trail, order, attempts: 0, is_sent: false, is_closed: false, _presence: presence }
    }

    pub async fn run(mut self, mut interrupted: Interrupted) -> Response {
        let received = tokio::select! {
            biased;
            received = self.try_until_answered() => received,
            interruption = &mut interrupted => Err(interruption.into()),
        };
        match received {
            Ok((reply, Some(body))) => self.relay_whole(reply, body).await,
            Ok((reply, None)) => self.relay_events(reply, interrupted).await,
            Err(refusal) => self.fail(refusal).await,
        }
    }

    async fn try_until_answered(&mut self) -> Result<Received, Refusal> {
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
            let is_retry = match plan.next(now, |_| upstream.standing(settings, "*", 0, now)) {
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

            let due = now + settings.timeouts.unstreamed;
            let received = clock::before(due, self.attempt(upstream, due))
                .await
                .unwrap_or(Err(Failure::Silent("unstreamed")));
            let (outcome, retry_after) = judge(&received);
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
        let lease = upstream.pool.checkout(&timeouts).await.map_err(Failure::Unreachable)?;
        let mut request = self.request(due)?;
        upstream.pool.address_to(&mut request);
        let was_sent = std::mem::replace(&mut self.is_sent, true);
        let sent = clock::now();
        let mut reply = lease.send(request).await.map_err(|error| {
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
        let left = deadline.at.min(due).duration_since(clock::now());
        request.headers_mut().insert(TIMEOUT, (left.as_millis() as u64).into());
        // Some servers refuse a POST that does not state its length.
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(method) {
            request.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }

    async fn relay_whole(mut self, reply: Reply, mut body: Bytes) -> Response {
        let (status, mut has_failed) = (reply.status.as_u16(), None);
        if let Some(answer) = self.read_mcp(&body).filter(|_| reply.status.is_success()) {
            (body, has_failed) = (answer.edited.unwrap_or(body), answer.has_failed);
        }
        let fate = match status {
            ..400 => Fate::Done,
            // A server that fails may have failed after it acted.
            500.. if self.order.is_write => Fate::Unknown,
            _ => Fate::NotDone,
        };
        let has_failed = match status {
            ..=399 => self.verdict(has_failed),
            401 | 403 | 408 | 429 | 500.. => Some(true),
            // The request was wrong, which says nothing of the service.
            _ => None,
        };
        self.close(fate, has_failed).await;
        self.record_reply(status);
        let mut response = Response::new(respond::whole(body));
        (*response.status_mut(), *response.headers_mut()) = (reply.status, self.headers(&reply));
        response
    }

    async fn relay_events(mut self, mut reply: Reply, interrupted: Interrupted) -> Response {
        let keep_alive = KeepAlive {
            bytes: b": keep-alive\n\n",
            every: self.order.service(&self.trail).upstream.timeouts.heartbeat,
        };
        let (mut outlet, inlet) = outlet::channel(
            HeaderMap::new(),
            keep_alive,
            self.trail.snapshot.config.limits.slow_client,
        );
        outlet.open(self.headers(&reply));
        if self.order.is_write {
            self.trail.sign(Fate::Unknown);
        }
        tokio::spawn(async move {
            let departure = outlet.departure();
            let passed = tokio::select! {
                biased;
                passed = self.pass_events(&mut reply, &mut outlet) => passed.is_ok(),
                () = departure => return,
                _ = interrupted => false,
            };
            if !self.is_closed && passed {
                self.close(Fate::Done, self.verdict(Some(self.order.mcp.is_some()))).await;
                self.record_reply(200);
            } else if !self.is_closed {
                self.fail(Refusal::new(
                    Reason::UpstreamsUnavailable,
                    "The service's stream broke off.",
                ))
                .await;
            }
            // A stream that broke is aborted, since a service's events have no form for an error.
            if passed {
                outlet.end().await;
            }
        });
        inlet.response().await
    }

    async fn pass_events(&mut self, reply: &mut Reply, outlet: &mut Outlet) -> Result<(), Failure> {
        let mut framer = Framer::new(self.trail.snapshot.config.limits.event);
        let mut partial = self.trail.gateway.buffers.claim(Purpose::Reply);
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            framer.push(chunk);
            while let Some(frame) = framer.next_frame().map_err(|_| Overflow::Body)? {
                outlet.send(self.read_event(frame).await).await?;
            }
            partial.resize(framer.buffered())?;
        }
        match framer.take_rest() {
            rest if rest.is_empty() => Ok(()),
            rest => Ok(outlet.send(self.read_event(rest).await).await?),
        }
    }

    async fn read_event(&mut self, frame: Bytes) -> Bytes {
        let Event::Data { data, .. } = Event::parse(&frame) else { return frame };
        let Some(answer) = self.read_mcp(&data) else { return frame };
        // The client may hang up as soon as it has its response.
        if answer.has_failed.is_some() && self.order.mcp.is_some() && !self.is_closed {
            self.close(Fate::Done, self.verdict(answer.has_failed)).await;
            self.record_reply(200);
        }
        answer.edited.map_or(frame.clone(), |json| sse::with_data(&frame, &json))
    }

    fn read_mcp(&self, json: &[u8]) -> Option<mcp::Answer> {
        let (config, service) = (&self.trail.snapshot.config, self.order.service(&self.trail));
        let (mask, mut hidden) = (tools::mask(&self.trail, self.order.latitude), Vec::new());
        let shows = |tool: &str| {
            let may_call = mcp::is_listed(&mask, service, tool)
                && (mask.latitude == Latitude::Full || mcp::only_reads(config, service, tool));
            hidden.extend(
                (!may_call && hidden.len() < 16).then(|| tool.chars().take(64).collect::<String>()),
            );
            may_call || config.envelope.observes
        };
        let answer = (service.kind == ServiceKind::Mcp)
            .then(|| mcp::Answer::read(Bytes::copy_from_slice(json), shows))?;
        if !hidden.is_empty() {
            let decision =
                if config.envelope.observes { Decision::Observed } else { Decision::Masked };
            self.trail.record(
                decision,
                mask.cause(),
                Details { tools: Some(&hidden), ..self.details() },
            );
        }
        Some(answer)
    }

    /// What a successful reply says of the service's health. Under MCP only a tool's result counts,
    /// since a client pings and lists in between.
    fn verdict(&self, mcp_has_failed: Option<bool>) -> Option<bool> {
        match self.order.service(&self.trail).kind {
            ServiceKind::Http => Some(false),
            ServiceKind::Mcp => mcp_has_failed.filter(|_| self.calls_a_tool()),
        }
    }

    async fn fail(&mut self, mut refusal: Refusal) -> Response {
        let fate = self.fate_if_cut();
        if fate == Fate::Unknown && refusal.reason != Reason::OutcomeUnknown {
            refusal.message = outcome_unknown(&format!(
                "the request was sent, but ended in `{}`",
                refusal.reason.as_str()
            ))
            .message;
            refusal.retry_after = None;
        }
        self.close(fate, Some(true)).await;
        self.trail.note_refusal_with(&refusal, self.details());
        let mut response = self.trail.stamp(respond::refusal(Api::Chat, &refusal));
        if fate == Fate::Unknown {
            response.headers_mut().insert(respond::SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response
    }

    /// This comes before the client hears, so that its next request finds it done.
    async fn close(&mut self, fate: Fate, has_failed: Option<bool>) {
        self.is_closed = true;
        self.trail.sign(fate);
        if let Some(has_failed) = has_failed.filter(|_| self.bears_on_needs()) {
            needs::note(&self.trail, self.order.service(&self.trail), has_failed).await;
        }
    }

    fn record_reply(&self, status: u16) {
        let (decision, reason, outcome) = match status {
            ..400 => (Decision::Served, "ok", CallOutcome::Ok),
            408 | 429 | 500.. => (Decision::Failed, "service_failed", CallOutcome::Failed),
            _ => (Decision::Failed, "caller_error", CallOutcome::CallerError),
        };
        self.trail.meters().count(outcome);
        self.trail.record(decision, reason, Details { status: Some(status), ..self.details() });
    }

    fn fate_if_cut(&self) -> Fate {
        if self.order.is_write && self.is_sent { Fate::Unknown } else { Fate::NotDone }
    }

    fn calls_a_tool(&self) -> bool {
        self.order.mcp.as_ref().is_some_and(|message| message.tool.is_some())
    }

    /// An MCP client's listening stream and its goodbye fetch nothing.
    fn bears_on_needs(&self) -> bool {
        self.order.service(&self.trail).kind == ServiceKind::Http || self.order.mcp.is_some()
    }

    fn headers(&self, reply: &Reply) -> HeaderMap {
        let mut relayed = fields::relayed(&reply.headers, self.order.method == Method::HEAD);
        relayed.insert(headers::REQUEST_ID, self.trail.id_header());
        relayed.insert(headers::UPSTREAM, headers::text(&self.order.service(&self.trail).name));
        relayed.insert(headers::ATTEMPTS, self.attempts.into());
        if self.order.latitude != Latitude::Full && !self.trail.snapshot.config.envelope.observes {
            relayed.insert(headers::READ_ONLY, HeaderValue::from_static("true"));
        }
        relayed
    }

    fn details(&self) -> Details<'_> {
        Details { attempt: Some(self.attempts), ..self.order.details(&self.trail) }
    }
}

/// An agent that gave up on a call has none of what it would have fetched.
impl Drop for Exchange {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        self.trail.meters().count(CallOutcome::Cancelled);
        self.trail.record(Decision::Failed, "client_left", self.details());
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && self.bears_on_needs()
        {
            let (trail, service) = (self.trail.clone(), self.order.service);
            runtime.spawn(async move {
                needs::note(&trail, &trail.snapshot.config.services[service], true).await
            });
        }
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
