//! The living side of an upstream: its connections, breakers and load.
//!
//! All of it is keyed by the upstream's name and handed from one config to the next, so a reload
//! forgets nothing.

mod circuit;
mod connect;
mod load;
mod pool;
mod traffic;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub use self::circuit::{Circuit, Circuits, Permit};
pub use self::connect::ConnectError;
pub use self::load::{Load, Slot};
pub use self::pool::{Payload, Pool, Reply, SendError};
pub use self::traffic::Traffic;
use crate::config;
use crate::route::Readiness;
use crate::telemetry::{Metrics, UpstreamMeters};

pub struct Upstream {
    pub circuits: Arc<Circuits>,
    pub load: Arc<Load>,
    pub pool: Arc<Pool>,
    pub meters: UpstreamMeters,
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Upstream {
    /// `named` are the models that get a breaker of their own from the start.
    pub fn new(
        settings: &config::Upstream,
        named: &[&str],
        earlier: Option<&Self>,
        metrics: &Metrics,
    ) -> Self {
        let circuits =
            earlier.map_or_else(|| Circuits::new(&settings.name), |it| Arc::clone(&it.circuits));
        circuits.declare(named);
        let pool = earlier.map(|it| &it.pool).filter(|pool| *pool.address() == settings.address);
        Self {
            circuits,
            load: earlier.map_or_else(Arc::default, |it| Arc::clone(&it.load)),
            pool: pool.map_or_else(|| Pool::new(settings.address.clone()), Arc::clone),
            meters: metrics.upstream(&settings.name),
            traffic: earlier.map_or_else(Arc::default, |it| Arc::clone(&it.traffic)),
        }
    }

    /// Whether a call for `model` of about `tokens` could be sent now.
    pub fn readiness(
        &self,
        settings: &config::Upstream,
        model: &str,
        tokens: u64,
        now: Instant,
    ) -> Readiness {
        match self.circuits.find(model).readiness(&settings.breaker, now) {
            Readiness::Ready => self.load.readiness(settings.capacity, tokens, now),
            readiness => readiness,
        }
    }
}
