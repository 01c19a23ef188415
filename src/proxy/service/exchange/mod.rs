//! One request to a service, and the record of how it ended. [`attempts`] sends it, and [`relay`]
//! passes its reply on.

mod attempts;
mod relay;

use std::pin::Pin;

use http::HeaderValue;

use super::Order;
use super::needs::{self, Pending, Verdict};
use crate::api::Api;
use crate::config::ServiceKind;
use crate::proxy::interruption::Interruption;
use crate::proxy::once::{Fate, outcome_unknown};
use crate::proxy::respond::{self, Response};
use crate::proxy::trail::Trail;
use crate::refusal::{Reason, Refusal};
use crate::telemetry::{CallOutcome, Decision, Details};

pub(super) struct Exchange {
    trail: Trail,
    order: Order,
    attempts: u32,
    /// Whether the service may have read the request.
    is_sent: bool,
    /// Whether its end has been recorded. If it is dropped before that, its client has left.
    is_closed: bool,
    pending: Option<Pending>,
    _presence: Box<dyn Send + Sync>,
}

type Interrupted = Pin<Box<dyn Future<Output = Interruption> + Send>>;

impl Exchange {
    pub async fn begin(trail: Trail, order: Order, presence: Box<dyn Send + Sync>) -> Self {
        let mut exchange = Self {
            trail,
            order,
            attempts: 0,
            is_sent: false,
            is_closed: false,
            pending: None,
            _presence: presence,
        };
        if exchange.trail.receipt.is_some() && exchange.bears_on_needs() {
            exchange.pending = Some(needs::begin(&exchange.trail, exchange.order.service).await);
        }
        exchange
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

    /// Ends a call that got a reply. `said` is what an MCP response in it says of itself.
    async fn conclude(&mut self, status: u16, said: Verdict) {
        let fate = match status {
            // A write that reports an error may have done part of its work.
            ..=399 if said == Verdict::Failed && !self.order.is_write => Fate::NotDone,
            ..=399 => Fate::Done,
            // A server that fails may have failed after it acted.
            500.. if self.order.is_write => Fate::Unknown,
            _ => Fate::NotDone,
        };
        let verdict = match status {
            ..=399 if self.order.service(&self.trail).kind == ServiceKind::Http => {
                Verdict::Succeeded
            }
            // Under MCP only a tool's result counts, since a client pings and lists in between.
            ..=399 if self.calls_a_tool() => said,
            401 | 403 | 408 | 429 | 500.. => Verdict::Failed,
            // A request that was wrong says nothing of the service.
            _ => Verdict::Inconclusive,
        };
        self.close(fate, verdict).await;
        self.record_reply(status);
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
        self.close(fate, Verdict::Failed).await;
        self.trail.note_refusal_with(&refusal, self.details());
        let mut response = self.trail.stamp(respond::refusal(Api::Chat, &refusal));
        if fate == Fate::Unknown {
            response.headers_mut().insert(respond::SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response
    }

    /// This comes before the client hears, so that its next request finds it done.
    async fn close(&mut self, fate: Fate, verdict: Verdict) {
        self.is_closed = true;
        self.trail.sign(fate);
        if self.bears_on_needs() {
            needs::end(&self.trail, self.order.service, self.pending, verdict).await;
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
            let (trail, service, call) = (self.trail.clone(), self.order.service, self.pending);
            runtime.spawn(async move { needs::end(&trail, service, call, Verdict::Failed).await });
        }
    }
}
