//! One call's way through its targets: whom to try next, how long to wait, and when to give up.
//!
//! A target that is ready always comes before a wait, unless `before_fallback` asks otherwise. No
//! wait is longer than `max_delay`, or ends after the call's deadline.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    /// Retries when no untried target is usable.
    pub retries: u32,
    /// Retries on a target although a later one is usable.
    pub before_fallback: u32,
    pub base_delay: Duration,
    pub max_delay: Duration,
    /// Retries as a share of an upstream's calls.
    pub budget: f64,
}

#[derive(Debug)]
pub struct Plan {
    entries: SmallVec<[Entry; 4]>,
    policy: RetryPolicy,
    deadline: Instant,
    /// The target of the latest failure.
    latest: Option<usize>,
    /// When the call began to wait for a target that it has not tried.
    queued_since: Option<Instant>,
}

/// Whether a target could take the call now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// Its breaker admits nothing.
    Open {
        until: Instant,
    },
    /// It asked not to be called.
    Paused {
        until: Instant,
    },
    /// The call would pass its `rpm` or `tpm`.
    Throttled {
        until: Instant,
    },
    /// It is at `max_concurrent`.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Try {
        target: usize,
        is_retry: bool,
    },
    /// Ask again at `until`, or sooner if `full` frees a slot.
    Wait {
        until: Instant,
        full: Option<usize>,
    },
    GiveUp,
}

#[derive(Debug)]
struct Entry {
    target: usize,
    failures: u32,
    state: State,
    /// Whether it has been tried, or reported as skipped.
    reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Untried,
    Failed { retry_at: Instant },
    RuledOut,
}

impl Plan {
    pub fn new(
        order: impl IntoIterator<Item = usize>,
        policy: RetryPolicy,
        deadline: Instant,
    ) -> Self {
        let entry = |target| Entry { target, failures: 0, state: State::Untried, reported: false };
        let entries = order.into_iter().map(entry).collect();
        Self { entries, policy, deadline, latest: None, queued_since: None }
    }

    pub fn next(&mut self, now: Instant, mut readiness: impl FnMut(usize) -> Readiness) -> Step {
        let untried = || self.entries.iter().filter(|entry| entry.state == State::Untried);
        let horizon = |from: Instant| (from + self.policy.max_delay).min(self.deadline);
        let mut offer = |entry: &Entry, horizon| entry.step(readiness(entry.target), now, horizon);

        let ready = untried().filter_map(|entry| offer(entry, now)).next();
        if let Some(fresh) = ready {
            let latest = self.entries.iter().find(|entry| Some(entry.target) == self.latest);
            let insisted = latest.filter(|entry| entry.failures <= self.policy.before_fallback);
            return insisted.and_then(|entry| offer(entry, horizon(now))).unwrap_or(fresh);
        }

        let queued_since = self.queued_since.unwrap_or(now);
        let RetryPolicy { retries, before_fallback, .. } = self.policy;
        // `retries` is for the whole call: it does not start again at each target that has failed.
        let spent: u32 =
            self.entries.iter().map(|it| it.failures.saturating_sub(1 + before_fallback)).sum();
        let last_failed = self.entries.iter().rfind(|it| matches!(it.state, State::Failed { .. }));
        let is_spent = spent >= retries || last_failed.is_some_and(|it| it.failures > retries);
        let may_retry = |entry: &&Entry| !is_spent && (1..=retries).contains(&entry.failures);
        let retry =
            self.entries.iter().rev().filter(may_retry).find_map(|e| offer(e, horizon(now)));
        let queued = untried().filter_map(|entry| offer(entry, horizon(queued_since)));
        let soonest = queued.chain(retry).min_by_key(|step| match step {
            Step::Wait { until, .. } => *until,
            _ => now,
        });
        if soonest != retry {
            self.queued_since = Some(queued_since);
        }
        soonest.unwrap_or(Step::GiveUp)
    }

    /// Notes a failure that a retry might fix. `jitter` is from zero to one.
    pub fn failed(
        &mut self,
        target: usize,
        retry_after: Option<Duration>,
        jitter: f64,
        now: Instant,
    ) {
        self.latest = Some(target);
        let RetryPolicy { base_delay, max_delay, .. } = self.policy;
        for entry in self.entries.iter_mut().filter(|entry| entry.target == target) {
            let backoff = base_delay.saturating_mul(1 << entry.failures.min(20)).min(max_delay);
            // A provider that names a delay knows better than our guess.
            let delay = retry_after.unwrap_or_else(|| backoff.mul_f64(0.5 + jitter / 2.0));
            entry.failures += 1;
            entry.state = State::Failed { retry_at: now + delay };
        }
    }

    pub fn rule_out(&mut self, mut unfit: impl FnMut(usize) -> bool) {
        for entry in &mut self.entries {
            if entry.state != State::RuledOut && unfit(entry.target) {
                entry.state = State::RuledOut;
            }
        }
    }

    /// The targets that come before `chosen`, or all if there is none, that have not been tried.
    /// Each is reported once.
    pub fn newly_skipped(&mut self, chosen: Option<usize>) -> SmallVec<[usize; 4]> {
        let mut passed = SmallVec::new();
        for entry in &mut self.entries {
            let was_reported = std::mem::replace(&mut entry.reported, true);
            if Some(entry.target) == chosen {
                break;
            }
            if !was_reported {
                passed.push(entry.target);
            }
        }
        passed
    }
}

impl Entry {
    /// What this target offers, if it can be tried now or before `horizon`.
    fn step(&self, readiness: Readiness, now: Instant, horizon: Instant) -> Option<Step> {
        let earliest = match self.state {
            State::Untried => now,
            State::Failed { retry_at } => retry_at.max(now),
            State::RuledOut => return None,
        };
        let (until, full) = match readiness {
            Readiness::Ready if earliest == now => {
                return Some(Step::Try { target: self.target, is_retry: self.failures > 0 });
            }
            Readiness::Ready => (earliest, None),
            Readiness::Open { .. } => return None,
            Readiness::Paused { until } | Readiness::Throttled { until } => {
                (until.max(earliest), None)
            }
            Readiness::Full => ((now + RECHECK).min(horizon), Some(self.target)),
        };
        (now < until && until <= horizon).then_some(Step::Wait { until, full })
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            retries: 2,
            before_fallback: 0,
            base_delay: Duration::from_millis(500),
            max_delay: Duration::from_secs(30),
            budget: 0.2,
        }
    }
}

/// A call that queues for one full target looks at the others this often.
const RECHECK: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests {
    use super::*;

    /// The targets tried, with the second at which each was, when every attempt fails.
    fn trace(policy: RetryPolicy, seconds: u64, pauses: &[Option<u64>]) -> Vec<(usize, u64)> {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let policy = RetryPolicy { base_delay: Duration::from_secs(1), ..policy };
        let mut plan = Plan::new(0..pauses.len(), policy, at(seconds));
        let (mut now, mut tried) = (start, Vec::new());
        loop {
            let readiness = |target: usize| match pauses[target].map(at) {
                Some(until) if now < until => Readiness::Paused { until },
                _ => Readiness::Ready,
            };
            match plan.next(now, readiness) {
                Step::Try { target, .. } => {
                    tried.push((target, (now - start).as_secs()));
                    plan.failed(target, None, 1.0, now);
                }
                Step::Wait { until, .. } => now = until,
                Step::GiveUp => return tried,
            }
        }
    }

    #[test]
    fn only_the_last_usable_target_is_retried() {
        let policy = RetryPolicy::default();
        assert_eq!(trace(policy, 99, &[None, None]), [(0, 0), (1, 0), (1, 1), (1, 3)]);
        assert_eq!(trace(policy, 99, &[None, Some(60)]), [(0, 0), (0, 1), (0, 3)]);
    }

    #[test]
    fn before_fallback_retries_the_earlier_target_first() {
        let policy = RetryPolicy { before_fallback: 1, retries: 0, ..RetryPolicy::default() };
        assert_eq!(trace(policy, 99, &[None, None]), [(0, 0), (0, 1), (1, 1)]);
    }

    #[test]
    fn no_wait_passes_the_deadline_or_max_delay() {
        let policy = RetryPolicy::default();
        assert_eq!(trace(policy, 2, &[None]), [(0, 0), (0, 1)]);
        assert_eq!(trace(policy, 99, &[Some(31)]), []);
        assert_eq!(trace(policy, 99, &[Some(5)])[0], (0, 5));
    }
}
