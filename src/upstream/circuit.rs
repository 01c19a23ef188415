//! The health of each of an upstream's models, shared between calls, and the guards that report to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::resilience::Readiness;
use crate::resilience::breaker::{Policy, State};
use crate::resilience::health::{CheckResult, Health, Permit, Report, Scope};
use crate::resilience::silence::Liveness;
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
                let circuit = Circuit::new(&self.shared.upstream, model);
                circuit.shared.lock().health = self.shared.read(Health::split_off);
                models.learned.insert(model.to_owned(), circuit);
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

/// One model's [`Health`], with what the other nodes must be told of it.
pub struct Circuit {
    pub upstream: String,
    pub model: String,
    shared: Mutex<Shared>,
}

#[derive(Default)]
struct Shared {
    health: Health,
    /// What its latest failure was, in the gateway's own words.
    last_error: Option<String>,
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
            shared: Mutex::default(),
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Health) -> T) -> T {
        read(&self.shared.lock().health)
    }

    pub fn state(&self, policy: &Policy, now: Instant) -> State {
        self.read(|health| health.state(policy, now))
    }

    pub fn liveness(&self, policy: &Policy, now: Instant) -> Liveness {
        self.read(|health| health.liveness(policy, now))
    }

    pub fn last_error(&self) -> Option<String> {
        self.shared.lock().last_error.clone()
    }

    pub fn readiness(
        &self,
        policy: &Policy,
        scope: Option<Scope>,
        is_waiting: bool,
        now: Instant,
    ) -> Readiness {
        let shared = self.shared.lock();
        let is_probed_elsewhere = shared.remote_probe_until > Some(now)
            && shared.health.state(policy, now) != State::Closed;
        match shared.health.readiness(policy, scope, is_waiting, now) {
            Readiness::Ready if is_probed_elsewhere => {
                Readiness::Open { until: now, is_temporary: true }
            }
            readiness => readiness,
        }
    }

    pub(super) fn admit(
        self: Arc<Self>,
        policy: Policy,
        is_waiting: bool,
        now: Instant,
    ) -> Option<BreakerPermit> {
        let permit = self.change(&policy, now, |it| it.health.admit(&policy, is_waiting, now))?;
        Some(BreakerPermit {
            circuit: self,
            is_probe: permit.is_probe,
            permit: Some(permit),
            policy,
        })
    }

    /// `None` if a health check is under way already.
    pub fn begin_check(self: &Arc<Self>, policy: Policy) -> Option<CheckGuard> {
        let may_check = self.shared.lock().health.begin_check(clock::now());
        may_check.then(|| CheckGuard {
            circuit: Arc::clone(self),
            policy,
            result: CheckResult::Cancelled,
        })
    }

    pub fn note_silence(&self, started: Instant) {
        self.shared.lock().health.note_silence(started);
    }

    pub(super) fn count_waiting(self: Arc<Self>) -> WaitingGuard {
        self.shared.lock().health.add_waiting(1);
        WaitingGuard(self)
    }

    pub(super) fn release(&self, policy: &Policy, waited: Duration, now: Instant) -> Instant {
        self.shared.lock().health.release(policy, waited, now)
    }

    pub(super) fn reset(&self, now: Instant) {
        let shared = &mut *self.shared.lock();
        shared.health.reset(now);
        (shared.last_error, shared.unpublished) = (None, None);
    }

    /// Says whether the other node's change counted.
    pub(super) fn apply_remote(&self, is_open: bool, at: Instant) -> bool {
        let shared = &mut *self.shared.lock();
        let counts = shared.health.apply_remote(is_open, at);
        if counts && is_open && !shared.health.has_local_cause() {
            shared.last_error = Some("failures on another node".into());
        }
        counts
    }

    /// Whether it has opened or closed, if it has since this was last asked.
    pub(super) fn take_unpublished(&self) -> Option<bool> {
        self.shared.lock().unpublished.take()
    }

    pub(super) fn defer_probe_until(&self, until: Instant) {
        self.shared.lock().remote_probe_until = Some(until);
    }

    /// Notes that this node may hold the cluster's lock for the probe with this serial.
    pub(super) fn note_probe_lock(&self, serial: u64) {
        let probe_lock = &mut self.shared.lock().probe_lock;
        *probe_lock = Some(serial).max(*probe_lock);
    }

    pub(super) fn take_probe_lock(&self) -> Option<u64> {
        self.shared.lock().probe_lock.take()
    }

    /// Logs any change of the breaker's state, and keeps it for the other nodes unless its cause is local.
    fn change<T>(&self, policy: &Policy, now: Instant, apply: impl FnOnce(&mut Shared) -> T) -> T {
        let mut shared = self.shared.lock();
        let before = shared.health.state(policy, now).as_str();
        let result = apply(&mut shared);
        let after = shared.health.state(policy, now);
        let state = after.as_str();
        if state == before {
            return result;
        }
        match after {
            State::Closed => shared.unpublished = Some(false),
            State::Open { .. } if !shared.health.has_local_cause() => {
                shared.unpublished = Some(true)
            }
            State::Open { .. } | State::HalfOpen { .. } => {}
        }
        drop(shared);
        tracing::warn!(
            upstream = self.upstream,
            model = self.model,
            state,
            "breaker changed state"
        );
        result
    }
}

/// One admitted attempt. Dropping it reports a neutral outcome, which frees a probe's slot.
pub struct BreakerPermit {
    circuit: Arc<Circuit>,
    permit: Option<Permit>,
    policy: Policy,
    pub is_probe: bool,
}

impl BreakerPermit {
    /// Reports the attempt's first content.
    pub fn confirm(&mut self) {
        if let Some(permit) = &mut self.permit {
            let now = clock::now();
            self.circuit.change(&self.policy, now, |it| it.health.confirm(permit, now));
        }
    }

    /// `error` describes a failure. Says whether it was an isolated one. Only the first report counts.
    pub fn report(&mut self, report: Report, error: Option<String>) -> bool {
        let Some(permit) = self.permit.take() else { return false };
        let (policy, now) = (&self.policy, clock::now());
        self.circuit.change(policy, now, |it| {
            it.last_error = error.or(it.last_error.take());
            it.health.record(permit, report, policy, now)
        })
    }
}

impl Drop for BreakerPermit {
    fn drop(&mut self) {
        self.report(Report::Neutral, None);
    }
}

/// The right to make a circuit's one health check. Dropping it reports `result`.
pub struct CheckGuard {
    circuit: Arc<Circuit>,
    policy: Policy,
    pub result: CheckResult,
}

impl Drop for CheckGuard {
    fn drop(&mut self) {
        let (policy, now) = (&self.policy, clock::now());
        self.circuit.change(policy, now, |it| {
            it.health.end_check(self.result, policy, now);
            if it.health.liveness(policy, now).is_hung {
                it.last_error = Some("no answer to a health check".into());
            }
        });
    }
}

/// Counts a call as waiting for a circuit.
pub(super) struct WaitingGuard(pub Arc<Circuit>);

impl Drop for WaitingGuard {
    fn drop(&mut self) {
        self.0.shared.lock().health.add_waiting(-1);
    }
}

/// The name of the breaker that models share until they have their own. A service has only this one.
pub const ANY_MODEL: &str = "*";
const MAX_LEARNED: usize = 64;
