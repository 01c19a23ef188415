//! One request's identity, and the records and counts that it leaves.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method};

use super::headers::REQUEST_ID;
use super::once::{Fate, Receipt};
use super::respond::{self, Response};
use crate::api::{Api, Endpoint};
use crate::budget::{AccountId, Chain};
use crate::clock;
use crate::envelope::Claims;
use crate::gateway::{Gateway, Snapshot};
use crate::refusal::{Kind, Reason, Refusal};
use crate::telemetry::{CallOutcome, Decision, Details, RequestId, RouteMeters, Trace};

#[derive(Clone)]
pub(super) struct Trail {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    pub id: RequestId,
    /// Set once the envelope has been verified.
    pub claims: Option<Arc<Claims>>,
    /// Set once the model or the service has been matched. It indexes the snapshot's `routes`.
    pub route: Option<usize>,
    /// Set if the request is executed for an `Idempotency-Key`.
    pub receipt: Option<Receipt>,
    /// Set if the request is a sampled call. Its span ends with the last clone of the trail.
    pub trace: Option<Arc<Trace>>,
}

impl Trail {
    pub fn begin(gateway: Arc<Gateway>) -> Self {
        Self {
            snapshot: gateway.snapshot(),
            gateway,
            id: RequestId::random(),
            claims: None,
            route: None,
            receipt: None,
            trace: None,
        }
    }

    /// `endpoint` is `None` for a call to a service.
    pub fn begin_trace(&mut self, call: (&Method, Option<&Endpoint>), headers: &mut HeaderMap) {
        if let Some(settings) = &self.snapshot.config.traces {
            self.trace = Trace::begin((settings, &self.gateway.exporter), self.id, call, headers);
        }
    }

    pub fn trace(&self, tell: impl FnOnce(&Trace)) {
        if let Some(trace) = &self.trace {
            tell(trace);
        }
    }

    pub fn account(&self) -> Option<&AccountId> {
        self.claims.as_ref().map(|claims| &claims.own.id)
    }

    /// Empty if the request has no envelope.
    pub fn chain(&self) -> Chain {
        let chain = |claims| self.snapshot.config.chain(claims, clock::wall());
        self.claims.as_deref().map(chain).unwrap_or_default()
    }

    pub fn record(&self, decision: Decision, reason: &'static str, details: Details<'_>) {
        self.trace(|it| it.note(self.account(), (decision, reason), &details));
        self.gateway.record((self.account(), self.id), decision, reason, details);
    }

    /// Records a refusal that was not made, because limits are only observed.
    pub fn observe(&self, refusal: &Refusal) {
        self.record(
            Decision::Observed,
            refusal.reason.as_str(),
            details(refusal, Details::default()),
        );
    }

    /// Refuses, unless limits are only observed.
    pub fn enforce(&self, refusal: Refusal) -> Result<(), Refusal> {
        if !self.snapshot.config.envelope.observes {
            return Err(refusal);
        }
        self.observe(&refusal);
        Ok(())
    }

    pub fn sign(&self, fate: Fate) {
        self.receipt.as_ref().inspect(|receipt| receipt.set(fate));
    }

    pub fn meters(&self) -> &RouteMeters {
        self.route.map_or(&self.snapshot.unrouted, |route| &self.snapshot.routes[route])
    }

    /// Counts and records a request that ends in one of the gateway's own errors.
    pub fn note_refusal(&self, refusal: &Refusal) {
        self.note_refusal_with(refusal, Details::default());
    }

    pub fn note_refusal_with(&self, refusal: &Refusal, more: Details<'_>) {
        let (decision, outcome) = match refusal.reason {
            Reason::UpstreamsUnavailable | Reason::Timeout | Reason::OutcomeUnknown => {
                (Decision::Failed, CallOutcome::Failed)
            }
            reason if reason.kind() == Kind::Mistake => {
                (Decision::Refused, CallOutcome::CallerError)
            }
            _ => (Decision::Refused, CallOutcome::Refused),
        };
        self.meters().count(outcome);
        self.gateway.metrics.count_refusal(refusal.reason);
        self.record(decision, refusal.reason.as_str(), details(refusal, more));
    }

    pub fn refuse(&self, api: Api, refusal: &Refusal) -> Response {
        self.note_refusal(refusal);
        self.stamp(respond::refusal(api, refusal))
    }

    pub fn stamp(&self, mut response: Response) -> Response {
        response.headers_mut().insert(REQUEST_ID, self.id_header());
        response
    }

    pub fn id_header(&self) -> HeaderValue {
        HeaderValue::from_str(self.id.as_str()).expect("hex digits are a valid header value")
    }
}

fn details<'a>(refusal: &'a Refusal, more: Details<'a>) -> Details<'a> {
    let ancestor = refusal.ancestor.as_ref().map(AccountId::workflow);
    Details { limit: refusal.limit, ancestor, ..more }
}
