//! Starts one call's attempts, for model calls and service calls alike.
//!
//! It follows a [`Plan`], and gives each attempt a slot under its upstream's limits and a permit
//! from its breaker. What is sent, and what a reply means, is the caller's business.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::circuit::WaitingGuard;
use super::{AttemptPermit, Circuit, Upstream, cluster};
use crate::resilience::health::{Health, Scope};
use crate::resilience::{Failed, Plan, PlanStep, Readiness, RetryPolicy, Try};
use crate::runtime::clock;
use crate::store::Store;

pub struct Executor<'a> {
    store: &'a Store,
    targets: SmallVec<[TargetRef<'a>; 2]>,
    /// The caller says through it which attempts it has started and stopped, and what it rules out.
    pub plan: Plan,
    /// The share of a retry that each first attempt earns for its upstream.
    retry_budget: f64,
    /// What an attempt counts for against a `tpm`, until its usage is known.
    tokens: u64,
    last_start: Instant,
    /// When the plan was last asked.
    decided_at: Instant,
    /// The target whose outage the call is waiting out.
    waiting_for: Option<(usize, WaitingGuard)>,
}

#[derive(Clone, Copy)]
pub struct TargetRef<'a> {
    pub upstream: &'a Arc<Upstream>,
    pub model: &'a str,
    /// The service tier or feature that the call uses there, if it has a rate limit of its own.
    pub scope: Option<Scope>,
}

/// What the call is to do next. Targets are given by their index.
pub enum Step {
    /// This target is ready. Pass it to [`Executor::acquire`].
    Try(Try),
    /// No target is ready yet. Pass this to [`Executor::wait`], and then ask again.
    Wait(Wait),
    /// This target was due a retry, but its upstream's retry budget is spent. Ask again.
    RetryBudgetSpent(usize),
    GiveUp,
    /// An attempt that began now could not finish before the deadline.
    OutOfTime,
}

pub struct Wait {
    until: Instant,
    /// A target at its `max_concurrent`, where a freed slot ends the wait early.
    full: Option<usize>,
    /// The target whose outage is being waited out, if that is the reason.
    pub outage: Option<usize>,
}

impl<'a> Executor<'a> {
    /// `order` lists the indexes of `targets`, the preferred one first.
    pub fn new(
        store: &'a Store,
        targets: impl IntoIterator<Item = TargetRef<'a>>,
        order: impl IntoIterator<Item = usize>,
        policy: RetryPolicy,
        tokens: u64,
        last_start: Instant,
    ) -> Self {
        Self {
            store,
            targets: targets.into_iter().collect(),
            plan: Plan::new(order, policy, last_start),
            retry_budget: policy.budget,
            tokens,
            last_start,
            decided_at: last_start,
            waiting_for: None,
        }
    }

    pub fn next(&mut self) -> Step {
        loop {
            let now = clock::now();
            self.decided_at = now;
            if now > self.last_start {
                return Step::OutOfTime;
            }
            let (targets, tokens) = (&self.targets, self.tokens);
            let step = self
                .plan
                .next(now, |it, is_waiting| targets[it].readiness(tokens, is_waiting, now));
            let wanted = match step {
                PlanStep::Try(wanted) => wanted,
                PlanStep::Wait { until, full } => {
                    return Step::Wait(Wait { until, full, outage: None });
                }
                PlanStep::WaitOutOutage { until, target } => {
                    if self.waiting_for.as_ref().is_none_or(|(earlier, _)| *earlier != target) {
                        self.waiting_for =
                            Some((target, targets[target].circuit().count_waiting()));
                    }
                    return Step::Wait(Wait { until, full: None, outage: Some(target) });
                }
                PlanStep::Release(target) => {
                    let policy = &targets[target].upstream.settings.breaker;
                    // A model can get a circuit of its own during the wait. The other waiting calls
                    // are counted on the one that it had before.
                    let waited_on = self.waiting_for.as_ref().filter(|(it, _)| *it == target);
                    let circuit = waited_on
                        .map_or_else(|| targets[target].circuit(), |it| Arc::clone(&it.1.0));
                    let waited = now - self.plan.waiting_since().unwrap_or(now);
                    self.plan.release(target, circuit.release(policy, waited, now));
                    continue;
                }
                PlanStep::GiveUp => return Step::GiveUp,
            };
            if let Some(delay) = self.wait_for_retry_budget(wanted, now) {
                // The jitter keeps the calls that wait for the budget from all asking at one moment.
                if !self.plan.postpone(wanted.target, now + delay.mul_f64(1.0 + fastrand::f64())) {
                    self.plan.rule_out(|other| other == wanted.target);
                }
                return Step::RetryBudgetSpent(wanted.target);
            }
            return Step::Try(wanted);
        }
    }

    /// A target that can take an attempt at once, beside one that is silent.
    /// If that one `is_hung`, the call has nowhere else to go, and so may retry and probe early.
    pub fn next_at_once(&mut self, is_hung: bool) -> Option<Try> {
        let now = Some(clock::now()).filter(|now| *now <= self.last_start)?;
        self.decided_at = now;
        let find = |is_waiting| {
            let found =
                self.plan.next_at_once(now, is_hung, |it| self.readiness(it, is_waiting, now));
            Some(Try { is_waiting, ..found? })
        };
        let wanted = find(false).or_else(|| is_hung.then(|| find(true))?)?;
        self.wait_for_retry_budget(wanted, now).is_none().then_some(wanted)
    }

    /// `None` if another call has taken the last slot, or the probe, since the plan looked.
    pub async fn acquire(&mut self, wanted: Try) -> Option<AttemptPermit> {
        let now = clock::now();
        let target = self.targets[wanted.target];
        let (upstream, policy) = (target.upstream, target.upstream.settings.breaker);
        let slot = upstream.limiter.acquire(upstream.settings.capacity, self.tokens, now)?;
        let permit =
            cluster::admit(self.store, target.circuit(), policy, wanted.is_waiting, now).await?;
        let retry_cost = match wanted {
            Try { is_budgeted: true, .. } => 1.0,
            Try { is_retry: true, .. } => 0.0,
            _ => -self.retry_budget,
        };
        self.waiting_for = None;
        Some(AttemptPermit::new(
            upstream,
            wanted.target,
            (slot, Some(permit)),
            wanted.is_retry,
            retry_cost,
        ))
    }

    /// When the latest step was chosen. A target that was skipped then may be ready by now.
    pub fn decided_at(&self) -> Instant {
        self.decided_at
    }

    /// An attempt for a health check, which goes past the breaker. Hung calls soon fill
    /// `max_concurrent`, so it has one more slot, unless the server runs one request at a time.
    pub fn health_check(&self, target: usize) -> Option<AttemptPermit> {
        let upstream = self.targets[target].upstream;
        let mut capacity = upstream.settings.capacity;
        capacity.max_concurrent =
            capacity.max_concurrent.map(|max| max.saturating_add(u32::from(max.get() > 1)));
        let slot = upstream.limiter.acquire(capacity, 0, clock::now())?;
        Some(AttemptPermit::new(upstream, target, (slot, None), false, 0.0))
    }

    pub async fn wait(&self, Wait { until, full, .. }: Wait) {
        match full.map(|target| &self.targets[target].upstream.limiter) {
            Some(limiter) => drop(clock::before(until, limiter.released()).await),
            None => clock::sleep_until(until).await,
        }
    }

    /// Notes a failure that a retry might fix.
    pub fn failed(&mut self, target: usize, failed: Failed) {
        let last_alive = self.targets[target].circuit().read(Health::last_alive);
        self.plan.failed(target, Failed { last_alive, ..failed }, fastrand::f64(), clock::now());
    }

    /// `is_waiting` is for a call with nowhere else to go, which may probe sooner.
    pub fn readiness(&self, target: usize, is_waiting: bool, now: Instant) -> Readiness {
        self.targets[target].readiness(self.tokens, is_waiting, now)
    }

    fn wait_for_retry_budget(&self, wanted: Try, now: Instant) -> Option<Duration> {
        let limiter = &self.targets[wanted.target].upstream.limiter;
        wanted.is_budgeted.then(|| limiter.wait_for_retry(now))?
    }
}

impl TargetRef<'_> {
    pub fn circuit(&self) -> Arc<Circuit> {
        self.upstream.circuits.find(self.model)
    }

    fn readiness(&self, tokens: u64, is_waiting: bool, now: Instant) -> Readiness {
        let settings = &self.upstream.settings;
        match self.circuit().readiness(&settings.breaker, self.scope, is_waiting, now) {
            Readiness::Ready => self.upstream.limiter.readiness(settings.capacity, tokens, now),
            readiness => readiness,
        }
    }
}
