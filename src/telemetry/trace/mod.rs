//! OpenTelemetry traces: a server span for each call, and under it a client span for each attempt.
//!
//! A span holds names and numbers only. It is given no path, header or message, and of a reply it
//! reads nothing but the model's name.
//!
//! [`context`] reads and writes `traceparent`, [`conventions`] has the attribute values,
//! and [`export`] sends the finished spans, as [`otlp`] messages.

mod attempt;
mod context;
mod conventions;
mod export;
mod otlp;

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Method};
use parking_lot::Mutex;

pub use self::attempt::AttemptSpan;
use self::context::{Context, TRACEPARENT, TRACESTATE};
pub use self::export::Exporter;
use self::otlp::{Attributes as _, Event, Kind, Span};
use super::{Decision, DecisionReason, Details, RequestId};
use crate::budget::{AccountId, Usd};
use crate::config;
use crate::dialect::{Endpoint, Request};
use crate::error::Reason;
use crate::runtime::clock;

/// The spans of one sampled call. They are queued for export when it is dropped.
pub struct Trace {
    exporter: Exporter,
    /// The ids of the trace and of the call's own span.
    context: Context,
    request_id: RequestId,
    /// The start time on both clocks, so that a jump of the wall clock changes no duration.
    began: (Instant, u64),
    /// Whether `sample_ratio` would have chosen it too.
    is_in_ratio: bool,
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
    result: Option<CallResult>,
    cost: Option<Usd>,
    /// The spans of finished attempts. The route and the retry policy limit their number.
    ended: Vec<Span>,
}

struct CallResult {
    reason: DecisionReason,
    is_error: bool,
    limit: Option<String>,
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
        let (parent, is_in_ratio) = (Context::of(headers), fastrand::f64() < settings.sample_ratio);
        let context = parent.map_or_else(|| Context::root(is_in_ratio), Context::child);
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
            is_in_ratio,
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
        (decision, reason): (Decision, DecisionReason),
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
        state.result = Some(CallResult { reason, is_error, limit: details.limit.map(Into::into) });
    }

    /// The call's operation, and whether it streams.
    fn operation(&self) -> (&'static str, bool) {
        let state = self.state.lock();
        (state.operation, state.streams)
    }

    fn add_attempt(
        &self,
        mut span: Span,
        (upstream, is_fallback): (&str, bool),
        cost: Option<Usd>,
    ) {
        let state = &mut *self.state.lock();
        span.attributes.set("fuseline.attempt", state.ended.len() as u64 + 1);
        // The call's span ends up with the values of its last attempt.
        for attributes in [&mut span.attributes, &mut state.call.attributes] {
            attributes.set("fuseline.upstream", upstream);
            attributes.set("fuseline.fallback", is_fallback);
        }
        state.cost = cost.map(|cost| cost.plus(state.cost.unwrap_or_default())).or(state.cost);
        state.ended.push(span);
    }

    fn event(&self, decision: Decision, reason: DecisionReason, details: &Details<'_>) -> Event {
        let mut attributes = Vec::new();
        attributes.set("fuseline.reason", reason.as_str());
        attributes.set_some("fuseline.upstream", details.upstream);
        attributes.set_some("gen_ai.request.model", details.model);
        attributes.set_some("fuseline.limit", details.limit);
        let name = format!("fuseline.{}", decision.as_str());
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
        // An unauthenticated caller must not be able to fill the queue by asking to be sampled.
        let refusals = [Reason::EnvelopeMissing, Reason::EnvelopeInvalid].map(DecisionReason::from);
        if !self.is_in_ratio
            && state.result.as_ref().is_some_and(|it| refusals.contains(&it.reason))
        {
            return;
        }
        state.end_call(now);
        for mut span in state.ended.into_iter().chain([state.call]) {
            let (attributes, account) = (&mut span.attributes, state.account.as_ref());
            attributes.set("fuseline.request_id", self.request_id.as_str());
            attributes.set_some("fuseline.tenant", account.map(AccountId::tenant));
            attributes.set_some("fuseline.workflow", account.map(AccountId::workflow));
            attributes.set_some("fuseline.iteration", state.iteration);
            self.exporter.enqueue(&span);
        }
    }
}

impl State {
    fn end_call(&mut self, now: u64) {
        let (attributes, result) = (&mut self.call.attributes, self.result.as_ref());
        attributes.set("fuseline.attempts", self.ended.len() as u64);
        attributes.set_some("fuseline.total_cost_usd", self.cost.map(Usd::dollars));
        attributes.set_some("fuseline.reason", result.map(|it| it.reason.as_str()));
        attributes.set_some("fuseline.limit", result.and_then(|it| it.limit.as_deref()));
        self.call.finish(result.filter(|it| it.is_error).map(|it| it.reason.as_str()), now);
    }
}
