//! Calls to upstreams and services: their connections, breakers and limits, and the attempts that
//! are made on them.
//!
//! An upstream's state is keyed by its name and handed from one config to the next, so a reload
//! forgets nothing.

mod attempt;
mod circuit;
pub mod cluster;
mod executor;
mod failure;
mod limiter;
#[cfg(test)]
pub mod testing;
mod traffic;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub use self::attempt::{Attempt, Timeout};
pub use self::circuit::ANY_MODEL;
use self::circuit::Circuits;
pub use self::executor::{Executor, Step, Target, Wait};
pub use self::failure::{Failure, ProviderFailure};
use self::limiter::Limiter;
pub use self::traffic::Traffic;
use crate::config;
use crate::resilience::Readiness;
use crate::resilience::breaker::State;
use crate::telemetry::{Metrics, UpstreamMetrics};
use crate::transport::{LocalServer, Pool};

pub struct Upstream {
    pub settings: Arc<config::Upstream>,
    pub circuits: Arc<Circuits>,
    pub limiter: Arc<Limiter>,
    pub pool: Arc<Pool>,
    pub metrics: UpstreamMetrics,
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Upstream {
    /// `named` are the models that get a breaker of their own from the start. `earlier` is the
    /// upstream of the same name under the previous config.
    pub fn new(
        settings: &Arc<config::Upstream>,
        named: &[&str],
        earlier: Option<&Self>,
        metrics: &Metrics,
        simulator: &LocalServer,
    ) -> Arc<Self> {
        let circuits =
            earlier.map_or_else(|| Circuits::new(&settings.name), |it| Arc::clone(&it.circuits));
        circuits.declare(named);
        let pool = match earlier.filter(|it| it.settings.address == settings.address) {
            Some(earlier) => Arc::clone(&earlier.pool),
            None => Pool::new(settings.address.clone(), Some(Arc::clone(simulator))),
        };
        Arc::new(Self {
            settings: Arc::clone(settings),
            circuits,
            limiter: earlier.map_or_else(Arc::default, |it| Arc::clone(&it.limiter)),
            pool,
            metrics: metrics.upstream(&settings.name),
            traffic: earlier.map_or_else(Arc::default, |it| Arc::clone(&it.traffic)),
        })
    }

    /// Whether a call for `model` of about `tokens` could be sent now.
    pub fn readiness(&self, model: &str, tokens: u64, now: Instant) -> Readiness {
        match self.circuits.find(model).readiness(&self.settings.breaker, now) {
            Readiness::Ready => self.limiter.readiness(self.settings.capacity, tokens, now),
            readiness => readiness,
        }
    }

    /// Whether any of its breakers is open or half-open.
    pub fn is_tripped(&self, now: Instant) -> bool {
        self.circuits.all().iter().any(|it| it.state(&self.settings.breaker, now) != State::Closed)
    }
}
