//! Starts one call's attempts, for model calls and service calls alike.
//!
//! It follows a [`Plan`], and gives each attempt a slot under its upstream's limits and a permit
//! from its breaker. What is sent, and what a reply means, is the caller's business.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Attempt, Upstream, cluster};
use crate::resilience::{self, Plan, Readiness, RetryPolicy};
use crate::runtime::clock;
use crate::store::Store;

pub struct Executor<'a> {
    store: &'a Store,
    targets: SmallVec<[Target<'a>; 2]>,
    plan: Plan,
    /// The share of a retry that each first attempt earns for its upstream.
    retry_budget: f64,
    /// What an attempt counts for against a `tpm`, until its usage is known.
    tokens: u64,
    last_start: Instant,
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub upstream: &'a Arc<Upstream>,
    pub model: &'a str,
}

/// What the call is to do next. Targets are given by their index.
pub enum Step {
    Start(Attempt),
    /// No target is ready yet. Pass this to [`Executor::wait`], and then ask again.
    Wait(Wait),
    /// This target was due a retry, but its upstream's retry budget is spent. It is now ruled out.
    RetryBudgetSpent(usize),
    GiveUp,
    /// An attempt that began now could not finish before the deadline.
    OutOfTime,
}

pub struct Wait {
    until: Instant,
    /// A target at its `max_concurrent`, where a freed slot ends the wait early.
    full: Option<usize>,
}

impl<'a> Executor<'a> {
    /// `order` lists the indexes of `targets`, the preferred one first.
    pub fn new(
        store: &'a Store,
        targets: impl IntoIterator<Item = Target<'a>>,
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
        }
    }

    pub async fn next(&mut self) -> Step {
        loop {
            let now = clock::now();
            if now > self.last_start {
                return Step::OutOfTime;
            }
            let (targets, tokens) = (&self.targets, self.tokens);
            let (target, is_retry) = match self
                .plan
                .next(now, |it| targets[it].readiness(tokens, now))
            {
                resilience::Step::Try { target, is_retry } => (target, is_retry),
                resilience::Step::Wait { until, full } => return Step::Wait(Wait { until, full }),
                resilience::Step::GiveUp => return Step::GiveUp,
            };
            let Target { upstream, model } = self.targets[target];
            if is_retry && !upstream.limiter.may_retry(now) {
                self.rule_out(|other| other == target);
                return Step::RetryBudgetSpent(target);
            }
            // Another call may have taken the last slot, or the probe, since the plan looked.
            let settings = &upstream.settings;
            if let Some(slot) = upstream.limiter.acquire(settings.capacity, tokens, now)
                && let circuit = upstream.circuits.find(model)
                && let Some(permit) =
                    cluster::admit(self.store, circuit, settings.breaker, now).await
            {
                let permits = (slot, permit);
                return Step::Start(Attempt::new(
                    upstream,
                    target,
                    permits,
                    is_retry,
                    self.retry_budget,
                ));
            }
        }
    }

    pub async fn wait(&self, Wait { until, full }: Wait) {
        match full.map(|target| &self.targets[target].upstream.limiter) {
            Some(limiter) => drop(clock::before(until, limiter.released()).await),
            None => clock::sleep_until(until).await,
        }
    }

    /// Notes a failure that a retry might fix. `retry_after` is the delay that the target asked for.
    pub fn failed(&mut self, target: usize, retry_after: Option<Duration>) {
        self.plan.failed(target, retry_after, fastrand::f64(), clock::now());
    }

    pub fn rule_out(&mut self, is_unfit: impl FnMut(usize) -> bool) {
        self.plan.rule_out(is_unfit);
    }

    pub fn readiness(&self, target: usize, now: Instant) -> Readiness {
        self.targets[target].readiness(self.tokens, now)
    }

    /// The untried targets that come before `chosen`, or all of them. Each is reported once.
    pub fn newly_skipped(&mut self, chosen: Option<usize>) -> SmallVec<[usize; 4]> {
        self.plan.newly_skipped(chosen)
    }
}

impl Target<'_> {
    fn readiness(&self, tokens: u64, now: Instant) -> Readiness {
        self.upstream.readiness(self.model, tokens, now)
    }
}
