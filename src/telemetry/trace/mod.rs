//! OpenTelemetry traces: a server span for each call, and under it a client span for each attempt.
//!
//! A span holds names and numbers only. It is given no path, header or message, and of a reply it
//! reads nothing but the model's name.
//!
//! [`context`] is what travels in `traceparent`, [`conventions`] has OpenTelemetry's words for ours,
//! and [`export`] sends the finished spans, as [`otlp`] messages.

mod context;
mod conventions;
mod export;
mod otlp;

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use self::context::{Context, TRACEPARENT, TRACESTATE};
pub use self::export::Exporter;
use self::otlp::{Attributes as _, Event, Kind, Span};
use super::{Decision, Details, RequestId};
use crate::api::{Api, Endpoint, Request, Usage};
use crate::budget::{AccountId, Usd};
use crate::refusal::Reason;
use crate::wire::json::{Parser, Value};
use crate::wire::sse;
use crate::{clock, config};

/// The spans of one sampled call. They are queued for export when it is dropped.
pub struct Trace {
    exporter: Exporter,
    /// Its `span` is the call's own.
    context: Context,
    request_id: RequestId,
    /// One moment on both clocks, so that a step of the wall clock changes no duration.
    began: (Instant, u64),
    /// Whether `sample_ratio` would have chosen it too.
    is_drawn: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    call: Span,
    /// The GenAI operation, or for a service the method.
    operation: &'static str,
    streams: bool,
    account: Option<AccountId>,
    iteration: Option<u64>,
    /// The latest decision that could be the call's last.
    verdict: Option<Verdict>,
    cost: Option<Usd>,
    current: Option<Attempt>,
    /// As many as the route and the retry policy allow.
    ended: Vec<Span>,
}

struct Verdict {
    reason: &'static str,
    is_error: bool,
    limit: Option<String>,
}

struct Attempt {
    span: Span,
    context: Context,
    upstream: String,
    is_fallback: bool,
    events_read: u8,
    has_model: bool,
}

impl Trace {
    /// `endpoint` is `None` for a call to a service.
    ///
    /// A call that is not sampled has no trace. It leaves `headers` with a `traceparent` that says
    /// so, which goes upstream like any other.
    pub fn begin(
        (settings, exporter): (&config::Traces, &Exporter),
        request_id: RequestId,
        (method, endpoint): (&Method, Option<&Endpoint>),
        headers: &mut HeaderMap,
    ) -> Option<Arc<Self>> {
        let (parent, is_drawn) = (Context::of(headers), fastrand::f64() < settings.sample_ratio);
        let context = parent.map_or_else(|| Context::root(is_drawn), Context::child);
        if parent.is_none() {
            headers.remove(TRACESTATE);
            headers.insert(TRACEPARENT, context.to_header());
        }
        if !context.is_sampled() {
            return None;
        }

        let (began, method) = ((clock::now(), clock::unix_nanos()), conventions::method(method));
        let operation = endpoint.map_or(method, conventions::operation);
        let mut call = Span::new(Kind::Server, context, parent, operation.to_owned(), began.1);
        call.attributes.set("http.request.method", method);
        if let Some(endpoint) = endpoint {
            call.attributes.set("gen_ai.operation.name", operation);
            call.attributes.set("fuseline.api", endpoint.api.as_str());
        }
        let state = Mutex::new(State { call, operation, ..State::default() });
        Some(Arc::new(Self {
            exporter: exporter.clone(),
            context,
            request_id,
            began,
            is_drawn,
            state,
        }))
    }

    pub fn name_model(&self, request: &Request) {
        let state = &mut *self.state.lock();
        state.streams = request.streams;
        state.call.name = format!("{} {}", state.operation, request.model);
        state.call.attributes.set("gen_ai.request.model", &*request.model);
        state.call.attributes.set("gen_ai.request.stream", request.streams);
    }

    pub fn name_service(&self, name: &str) {
        let state = &mut *self.state.lock();
        state.call.name = format!("{} /services/{name}", state.operation);
        state.call.attributes.set("fuseline.service", name);
    }

    /// The last decision that can end a call is its outcome. Those of other kinds become events.
    pub fn note(
        &self,
        account: Option<&AccountId>,
        (decision, reason): (Decision, &'static str),
        details: &Details<'_>,
    ) {
        let state = &mut *self.state.lock();
        state.account = state.account.take().or_else(|| account.cloned());
        state.iteration = details.iteration.or(state.iteration);
        let is_error = match decision {
            Decision::Served => false,
            Decision::Refused | Decision::Failed => true,
            Decision::Replayed => details.status.is_some_and(|status| status >= 400),
            _ => return state.call.add_event(self.event(decision, reason, details)),
        };
        state.verdict = Some(Verdict { reason, is_error, limit: details.limit.map(Into::into) });
    }

    /// `api` is the one that the target is spoken to in.
    pub fn begin_model_attempt(
        &self,
        upstream: &config::Upstream,
        (api, model): (Api, &str),
        is_fallback: bool,
    ) {
        let state = &mut *self.state.lock();
        let mut attempt = self.attempt(format!("{} {model}", state.operation), upstream);
        let attributes = &mut attempt.span.attributes;
        attributes.set("gen_ai.operation.name", state.operation);
        attributes.set("gen_ai.provider.name", conventions::provider(upstream.preset, api));
        attributes.set("gen_ai.request.model", model);
        attributes.set("gen_ai.request.stream", state.streams);
        attributes.set("fuseline.api", api.as_str());
        state.current = Some(Attempt { is_fallback, ..attempt });
    }

    pub fn begin_service_attempt(&self, upstream: &config::Upstream) {
        let state = &mut *self.state.lock();
        let mut attempt = self.attempt(state.operation.to_owned(), upstream);
        attempt.span.attributes.set("http.request.method", state.operation);
        state.current = Some(attempt);
    }

    /// Makes the current attempt the parent of whatever its receiver does.
    pub fn pass_on(&self, headers: &mut HeaderMap) {
        if let Some(attempt) = &self.state.lock().current {
            headers.insert(TRACEPARENT, attempt.context.to_header());
        }
    }

    pub fn read_status(&self, status: StatusCode) {
        if let Some(attempt) = &mut self.state.lock().current {
            attempt.span.attributes.set("http.response.status_code", u64::from(status.as_u16()));
        }
    }

    pub fn read_reply(&self, reply: Value<'_>) {
        if let Some(attempt) = &mut self.state.lock().current {
            attempt.read_model(reply);
        }
    }

    /// Only a stream's first few events are parsed, since every API names its model at the start.
    pub fn read_frame(&self, frame: &[u8]) {
        let current = &mut self.state.lock().current;
        if let Some(attempt) = current
            && !attempt.has_model
            && attempt.events_read < MAX_EVENTS_READ
            && let sse::Event::Data { data, .. } = sse::Event::parse(frame)
        {
            attempt.events_read += 1;
            if attempt.events_read == 1 {
                let seconds = (self.now() - attempt.span.start) as f64 / 1e9;
                attempt.span.attributes.set("gen_ai.response.time_to_first_chunk", seconds);
            }
            if let Ok(event) = Parser::default().parse(&data) {
                attempt.read_model(event);
            }
        }
    }

    /// Usage is on attempts alone, so that a backend that sums it over a trace counts it once.
    pub fn end_model_attempt(
        &self,
        (decision, reason): (Decision, &'static str),
        usage: &Usage,
        details: &Details<'_>,
    ) {
        let state = &mut *self.state.lock();
        let Some(Attempt { span: Span { attributes, .. }, .. }) = &mut state.current else {
            return;
        };
        attributes.set("gen_ai.usage.input_tokens", usage.input());
        attributes.set("gen_ai.usage.output_tokens", usage.output);
        attributes.set("gen_ai.usage.cache_read.input_tokens", usage.cache_read);
        let written = usage.cache_write + usage.cache_write_1h;
        attributes.set("gen_ai.usage.cache_write.input_tokens", written);
        attributes.set_some("fuseline.estimated", details.estimated);
        attributes.set_some("fuseline.cost_usd", details.usd.map(Usd::dollars));
        if let Some(cost) = details.usd {
            state.cost = Some(cost.plus(state.cost.unwrap_or_default()));
        }
        state.end_attempt((decision != Decision::Served).then_some(reason), self.now());
    }

    /// `outcome` is the service's status, or the reason why it gave none.
    pub fn end_service_attempt(&self, outcome: Result<StatusCode, &'static str>) {
        let error = match &outcome {
            Ok(status) => {
                self.read_status(*status);
                (status.as_u16() >= 400).then(|| status.as_str())
            }
            Err(reason) => Some(*reason),
        };
        self.state.lock().end_attempt(error, self.now());
    }

    fn attempt(&self, name: String, upstream: &config::Upstream) -> Attempt {
        let context = self.context.child();
        let mut span = Span::new(Kind::Client, context, Some(self.context), name, self.now());
        if let Some((host, port)) = conventions::server(&upstream.address) {
            span.attributes.set("server.address", host);
            span.attributes.set("server.port", u64::from(port));
        }
        let upstream = upstream.name.clone();
        Attempt { span, context, upstream, is_fallback: false, events_read: 0, has_model: false }
    }

    fn event(&self, decision: Decision, reason: &'static str, details: &Details<'_>) -> Event {
        let mut attributes = Vec::new();
        attributes.set("fuseline.reason", reason);
        attributes.set_some("fuseline.upstream", details.upstream);
        attributes.set_some("gen_ai.request.model", details.model);
        attributes.set_some("fuseline.limit", details.limit);
        let name = serde_json::to_value(decision).unwrap_or_default();
        let name = format!("fuseline.{}", name.as_str().unwrap_or_default());
        Event { time: self.now(), name, attributes }
    }

    /// In nanoseconds since the Unix epoch.
    fn now(&self) -> u64 {
        self.began.1.saturating_add(clock::now().duration_since(self.began.0).as_nanos() as u64)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let (now, mut state) = (self.now(), std::mem::take(self.state.get_mut()));
        // A stranger must not get to fill the queue, and the collector's bill, by asking to be sampled.
        let refusals = [Reason::EnvelopeMissing, Reason::EnvelopeInvalid].map(Reason::as_str);
        if !self.is_drawn && state.verdict.as_ref().is_some_and(|it| refusals.contains(&it.reason))
        {
            return;
        }
        state.end_attempt(Some("interrupted"), now);
        state.end_call(now);
        for mut span in state.ended.into_iter().chain([state.call]) {
            let (attributes, account) = (&mut span.attributes, state.account.as_ref());
            attributes.set("fuseline.request_id", self.request_id.as_str());
            attributes.set_some("fuseline.tenant", account.map(AccountId::tenant));
            attributes.set_some("fuseline.workflow", account.map(AccountId::workflow));
            attributes.set_some("fuseline.iteration", state.iteration);
            self.exporter.offer(&span);
        }
    }
}

impl State {
    fn end_attempt(&mut self, error: Option<&str>, now: u64) {
        let Some(Attempt { mut span, upstream, is_fallback, .. }) = self.current.take() else {
            return;
        };
        span.attributes.set("fuseline.attempt", self.ended.len() as u64 + 1);
        // The call is left with those of its last attempt.
        for attributes in [&mut span.attributes, &mut self.call.attributes] {
            attributes.set("fuseline.upstream", &*upstream);
            attributes.set("fuseline.fallback", is_fallback);
        }
        span.finish(error, now);
        self.ended.push(span);
    }

    fn end_call(&mut self, now: u64) {
        let (attributes, verdict) = (&mut self.call.attributes, self.verdict.as_ref());
        attributes.set("fuseline.attempts", self.ended.len() as u64);
        attributes.set_some("fuseline.total_cost_usd", self.cost.map(Usd::dollars));
        attributes.set_some("fuseline.reason", verdict.map(|it| it.reason));
        attributes.set_some("fuseline.limit", verdict.and_then(|it| it.limit.as_deref()));
        self.call.finish(verdict.filter(|it| it.is_error).map(|it| it.reason), now);
    }
}

impl Attempt {
    fn read_model(&mut self, reply: Value<'_>) {
        let model = conventions::response_model(reply);
        self.has_model = model.is_some();
        self.span.attributes.set_some("gen_ai.response.model", model.as_deref());
    }
}

const MAX_EVENTS_READ: u8 = 3;
