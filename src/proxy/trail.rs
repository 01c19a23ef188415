//! One request's identity, and the records and counts that it leaves.

use std::sync::Arc;

use http::HeaderValue;

use super::headers::REQUEST_ID;
use super::respond::{self, Response};
use crate::api::Api;
use crate::clock;
use crate::gateway::{Gateway, Snapshot};
use crate::refusal::{Kind, Reason, Refusal};
use crate::store::AccountId;
use crate::telemetry::{CallOutcome, Decision, Details, Record, RequestId, RouteMeters, log};

pub(super) struct Trail {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    pub id: RequestId,
    /// Set once the envelope has been verified.
    pub account: Option<AccountId>,
    /// Set once the model has been matched.
    pub route: Option<usize>,
}

impl Trail {
    pub fn begin(gateway: Arc<Gateway>) -> Self {
        Self {
            snapshot: gateway.snapshot(),
            gateway,
            id: RequestId::random(),
            account: None,
            route: None,
        }
    }

    pub fn record(&self, decision: Decision, reason: &'static str, details: Details<'_>) {
        if !tracing::enabled!(tracing::Level::INFO) {
            return;
        }
        let record = Record {
            at: clock::wall(),
            tenant: self.account.as_ref().map(AccountId::tenant),
            workflow: self.account.as_ref().map(AccountId::workflow),
            request_id: self.id,
            decision,
            reason,
            details,
        };
        log::write_line(&record.to_line());
    }

    pub fn meters(&self) -> &RouteMeters {
        self.route.map_or(&self.snapshot.unrouted, |route| &self.snapshot.routes[route])
    }

    /// Counts and records a request that ends in one of the gateway's own errors.
    pub fn note_refusal(&self, refusal: &Refusal) {
        let (decision, outcome) = match refusal.reason {
            Reason::UpstreamsUnavailable | Reason::Timeout => {
                (Decision::Failed, CallOutcome::Failed)
            }
            reason if reason.kind() == Kind::Mistake => {
                (Decision::Refused, CallOutcome::CallerError)
            }
            _ => (Decision::Refused, CallOutcome::Refused),
        };
        self.meters().count(outcome);
        self.gateway.metrics.count_refusal(refusal.reason);
        self.record(
            decision,
            refusal.reason.as_str(),
            Details { limit: refusal.limit, ..Details::default() },
        );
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
