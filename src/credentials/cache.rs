//! One credential, and the refresh that every call shares.
//!
//! A refresh runs as a task of its own, so it goes on if the call that started it is cancelled.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::error::{CredentialError, Fault};
use super::exchange::Exchanger;
use super::schedule::{Rejection, Schedule, Step};
use super::{Credential, Issued, aws, entra, google};
use crate::config::identity;
use crate::runtime::clock;
use crate::telemetry::RefreshMetrics;
use crate::time::Timestamp;

pub(super) struct Cache {
    upstream: String,
    source: Source,
    exchanger: Exchanger,
    metrics: RefreshMetrics,
    schedule: Mutex<Schedule<Credential>>,
    /// The result of the latest refresh. It is sent and subscribed to under the lock of
    /// `schedule`, so a call that is told to wait cannot miss it.
    results: watch::Sender<Result<Credential, CredentialError>>,
}

pub(super) enum Source {
    /// With the region whose STS is asked.
    Aws(identity::aws::Chain, String),
    Google(Box<identity::google::Account>),
    /// With the resource that the token is for.
    Entra(identity::entra::Principal, &'static str),
}

impl Cache {
    pub fn new(
        upstream: &str,
        source: Source,
        exchanger: Exchanger,
        metrics: RefreshMetrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            upstream: upstream.to_owned(),
            source,
            exchanger,
            metrics,
            schedule: Mutex::new(Schedule::new()),
            results: watch::Sender::new(Err(too_slow())),
        })
    }

    /// `patience` counts from the start of the refresh, so while one hangs, later calls fail at once.
    pub async fn credential(
        self: &Arc<Self>,
        rejected: Option<(&Credential, Rejection)>,
        patience: Duration,
    ) -> Result<Credential, CredentialError> {
        let (since, mut results) = {
            let mut schedule = self.schedule.lock();
            let (step, starts) = schedule.next(rejected, clock::now());
            if starts {
                tokio::spawn(Arc::clone(self).refresh(patience.saturating_mul(OVERTIME)));
            }
            match step {
                Step::Use(credential) => return Ok(credential),
                Step::Fail(error) => return Err(error),
                Step::Wait(since) => (since, self.results.subscribe()),
            }
        };
        clock::before(since + patience, results.changed()).await.ok_or_else(too_slow)?.ok();
        results.borrow().clone()
    }

    pub fn failure(&self) -> Option<CredentialError> {
        self.schedule.lock().failure()
    }

    async fn refresh(self: Arc<Self>, limit: Duration) {
        // In a task of its own, a panic in one of AWS's crates is a failure like any other.
        let mut fetch = JoinSet::new();
        fetch.spawn(Arc::clone(&self).fetch());
        let result = match clock::before(clock::now() + limit, fetch.join_next()).await {
            Some(Some(Ok(result))) => result,
            Some(_) => Err(CredentialError::invalid("the refresh ended unexpectedly")),
            None => Err(too_slow()),
        };
        let upstream = &self.upstream;
        match &result {
            Ok(issued) => {
                self.metrics.ok.inc();
                let lifetime_seconds = issued.lifetime.map(|lifetime| lifetime.as_secs());
                tracing::debug!(upstream, lifetime_seconds, "credentials refreshed");
            }
            Err(error) => {
                self.metrics.failed.inc();
                tracing::warn!(upstream, %error, "credentials could not be refreshed");
            }
        }
        let mut schedule = self.schedule.lock();
        let _earlier = self.results.send_replace(schedule.finish(result, clock::now()));
    }

    async fn fetch(self: Arc<Self>) -> Result<Issued, CredentialError> {
        let exchanger = &self.exchanger;
        match &self.source {
            Source::Aws(chain, region) => {
                let keys = aws::keys(chain, region, exchanger).await?;
                let lifetime = keys.expiry().map(|at| Timestamp::from(at).since(clock::wall()));
                Ok(Issued { credential: Credential::Aws(keys), lifetime })
            }
            Source::Google(account) => google::token(account, exchanger).await.map(bearer),
            Source::Entra(principal, resource) => {
                entra::token(principal, resource, exchanger).await.map(bearer)
            }
        }
    }
}

fn bearer(Issued { credential, lifetime }: Issued<HeaderValue>) -> Issued {
    Issued { credential: Credential::Bearer(credential), lifetime }
}

fn too_slow() -> CredentialError {
    CredentialError::new(Fault::Outage, "their source did not answer within the `connect` timeout")
}

/// A refresh may take this many times as long as calls wait for it, so that a slow source still
/// serves the calls that come later.
const OVERTIME: u32 = 4;
