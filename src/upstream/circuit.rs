//! An upstream's breakers, one for each model, and the guard that reports an attempt to one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::resilience::Readiness;
use crate::resilience::breaker::{Admission, Breaker, Outcome, Policy, State};
use crate::runtime::clock;

pub struct Circuits {
    models: RwLock<Models>,
    /// For models that the config does not name and that have not yet answered. Callers choose such
    /// names freely, so they must not each get a breaker and a metric series.
    shared: Arc<Circuit>,
}

#[derive(Default)]
struct Models {
    named: BTreeMap<String, Arc<Circuit>>,
    learned: BTreeMap<String, Arc<Circuit>>,
}

impl Circuits {
    pub(super) fn new(upstream: &str) -> Arc<Self> {
        Arc::new(Self { models: RwLock::default(), shared: Circuit::new(upstream, ANY_MODEL) })
    }

    pub(super) fn declare(&self, names: &[&str]) {
        let models = &mut *self.models.write();
        let mut earlier = std::mem::take(&mut models.named);
        for name in names.iter().filter(|name| **name != ANY_MODEL) {
            models.named.entry((*name).to_owned()).or_insert_with(|| {
                let kept = earlier.remove(*name).or_else(|| models.learned.remove(*name));
                kept.unwrap_or_else(|| Circuit::new(&self.shared.upstream, name))
            });
        }
    }

    pub fn find(&self, model: &str) -> Arc<Circuit> {
        let models = self.models.read();
        Arc::clone(
            models.named.get(model).or_else(|| models.learned.get(model)).unwrap_or(&self.shared),
        )
    }

    /// Gives a model that has answered a breaker of its own, while there is room.
    pub fn learn(&self, model: &str) {
        let is_due = |models: &Models| {
            let is_known = models.named.contains_key(model) || models.learned.contains_key(model);
            !is_known && model != ANY_MODEL && models.learned.len() < MAX_LEARNED
        };
        if is_due(&self.models.read()) {
            let mut models = self.models.write();
            if is_due(&models) {
                models.learned.insert(model.to_owned(), Circuit::new(&self.shared.upstream, model));
            }
        }
    }

    pub fn all(&self) -> Vec<Arc<Circuit>> {
        let models = self.models.read();
        models
            .named
            .values()
            .chain(models.learned.values())
            .chain([&self.shared])
            .cloned()
            .collect()
    }
}

pub struct Circuit {
    pub upstream: String,
    pub model: String,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    breaker: Breaker,
    /// The end of a pause that the provider asked for.
    paused_until: Option<Instant>,
    /// Whether it has opened or closed since the other nodes were last told.
    unpublished: Option<bool>,
    /// Until when another node is taken to be probing.
    remote_probe_until: Option<Instant>,
    /// The serial of the latest probe for which this node may hold the cluster's probe lock.
    probe_lock: Option<u64>,
}

impl Circuit {
    fn new(upstream: &str, model: &str) -> Arc<Self> {
        Arc::new(Self {
            upstream: upstream.to_owned(),
            model: model.to_owned(),
            health: Mutex::default(),
        })
    }

    pub fn state(&self, policy: &Policy, now: Instant) -> State {
        self.health.lock().breaker.state(policy, now)
    }

    /// What is left of a pause that the provider asked for.
    pub fn pause_left(&self, now: Instant) -> Option<Duration> {
        self.health.lock().paused_until?.checked_duration_since(now)
    }

    pub fn readiness(&self, policy: &Policy, now: Instant) -> Readiness {
        let health = self.health.lock();
        match (health.breaker.state(policy, now), health.paused_until) {
            (State::Open { since }, _) => Readiness::Open { until: since + policy.cooldown },
            (State::HalfOpen { probing: true }, _) => Readiness::Open { until: now },
            (State::HalfOpen { .. }, _) if health.remote_probe_until > Some(now) => {
                Readiness::Open { until: now }
            }
            (_, Some(until)) if now < until => Readiness::Paused { until },
            _ => Readiness::Ready,
        }
    }

    pub fn admit(self: Arc<Self>, policy: Policy, now: Instant) -> Option<BreakerPermit> {
        let (admission, is_probe) = self.change(&policy, now, |breaker| {
            Some((breaker.admit(&policy, now)?, breaker.state(&policy, now) != State::Closed))
        })?;
        Some(BreakerPermit { circuit: self, admission: Some(admission), policy, is_probe })
    }

    pub fn apply_remote(&self, is_open: bool, at: Instant) {
        self.health.lock().breaker.apply_remote(is_open, at);
    }

    /// Whether it has opened or closed, if it has since this was last asked.
    pub fn take_unpublished(&self) -> Option<bool> {
        self.health.lock().unpublished.take()
    }

    pub fn defer_probe_until(&self, until: Instant) {
        self.health.lock().remote_probe_until = Some(until);
    }

    /// Notes that this node may hold the cluster's lock for the probe with this serial.
    pub fn note_probe_lock(&self, serial: u64) {
        let probe_lock = &mut self.health.lock().probe_lock;
        *probe_lock = Some(serial).max(*probe_lock);
    }

    pub fn take_probe_lock(&self) -> Option<u64> {
        self.health.lock().probe_lock.take()
    }

    fn change<T>(&self, policy: &Policy, now: Instant, apply: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut health = self.health.lock();
        let before = health.breaker.state(policy, now).as_str();
        let result = apply(&mut health.breaker);
        let after = health.breaker.state(policy, now);
        let state = after.as_str();
        if state != before && !matches!(after, State::HalfOpen { .. }) {
            health.unpublished = Some(after != State::Closed);
        }
        drop(health);
        if state != before {
            tracing::warn!(
                upstream = self.upstream,
                model = self.model,
                state,
                "breaker changed state"
            );
        }
        result
    }
}

/// One admitted attempt. Dropping it reports a neutral outcome, which frees a probe's slot.
pub struct BreakerPermit {
    circuit: Arc<Circuit>,
    admission: Option<Admission>,
    policy: Policy,
    pub is_probe: bool,
}

impl BreakerPermit {
    /// Reports the attempt's first content.
    pub fn confirm(&mut self) {
        if let Some(admission) = &mut self.admission {
            let now = clock::now();
            self.circuit.change(&self.policy, now, |breaker| breaker.confirm(admission, now));
        }
    }

    pub fn pause_until(&self, until: Instant) {
        let paused_until = &mut self.circuit.health.lock().paused_until;
        *paused_until = Some(until).max(*paused_until);
    }

    /// Only the first report counts.
    pub fn report(&mut self, outcome: Outcome) {
        if let Some(admission) = self.admission.take() {
            let (policy, now) = (&self.policy, clock::now());
            self.circuit
                .change(policy, now, |breaker| breaker.record(admission, outcome, policy, now));
        }
    }
}

impl Drop for BreakerPermit {
    fn drop(&mut self) {
        self.report(Outcome::Neutral);
    }
}

/// The name of the breaker that models share until they have their own. A service has only this one.
pub const ANY_MODEL: &str = "*";
const MAX_LEARNED: usize = 64;
