//! The circuit breaker. No I/O and no clock.
//!
//! Closed admits everything. Open admits nothing until its cooldown ends. Half-open admits exactly
//! one probe. Each admission is stamped with the breaker's generation, which every change of state
//! advances, so a result from before a change cannot affect the state after it.

mod window;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use self::window::Window;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// Opens on this many failures in a row inside the window,
    pub failures: u32,
    /// or on this share of the window, once it holds `min_calls`.
    pub failure_ratio: f64,
    pub min_calls: u32,
    pub window: Duration,
    pub cooldown: Duration,
}

#[derive(Debug, Default)]
pub struct Breaker {
    state: State,
    generation: u64,
    /// When it last opened or closed.
    changed_at: Option<Instant>,
    /// When each of the current run of failures happened.
    run: VecDeque<Instant>,
    window: Window,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Closed,
    Open {
        since: Instant,
    },
    HalfOpen {
        probing: bool,
    },
}

/// The right to make one attempt. It must come back through [`Breaker::record`].
#[derive(Debug)]
pub struct Admission {
    generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Failure,
    /// Says nothing of the upstream's health.
    Neutral,
}

impl Breaker {
    /// The state as of `now`: an open breaker whose cooldown has ended is half-open.
    pub fn state(&self, policy: &Policy, now: Instant) -> State {
        match self.state {
            State::Open { since } if now >= since + policy.cooldown => {
                State::HalfOpen { probing: false }
            }
            state => state,
        }
    }

    pub fn admit(&mut self, policy: &Policy, now: Instant) -> Option<Admission> {
        match self.state(policy, now) {
            State::Closed => {}
            State::HalfOpen { probing: false } => self.enter(State::HalfOpen { probing: true }),
            State::Open { .. } | State::HalfOpen { probing: true } => return None,
        }
        Some(Admission { generation: self.generation })
    }

    /// Notes an attempt's first content. That closes the breaker if the attempt is its probe.
    ///
    /// The admission stays valid, since a stream that has begun well can still end in a failure.
    pub fn confirm(&mut self, admission: &mut Admission, now: Instant) {
        if admission.generation == self.generation && self.state != State::Closed {
            self.turn(State::Closed, now);
            admission.generation = self.generation;
        }
    }

    pub fn record(
        &mut self,
        admission: Admission,
        outcome: Outcome,
        policy: &Policy,
        now: Instant,
    ) {
        if admission.generation != self.generation {
            return;
        }
        match (self.state, outcome) {
            (State::Closed, Outcome::Neutral) | (State::Open { .. }, _) => {}
            (State::Closed, Outcome::Success) => {
                self.run.clear();
                self.window.add(false, policy.window, now);
            }
            (State::Closed, Outcome::Failure) => {
                if self.trips(policy, now) {
                    self.turn(State::Open { since: now }, now);
                }
            }
            (State::HalfOpen { .. }, Outcome::Success) => self.turn(State::Closed, now),
            (State::HalfOpen { .. }, Outcome::Failure) => {
                self.turn(State::Open { since: now }, now)
            }
            (State::HalfOpen { .. }, Outcome::Neutral) => {
                self.enter(State::HalfOpen { probing: false });
            }
        }
    }

    /// Takes in that another node's breaker opened or closed at `at`. A change that is older than its own latest is ignored.
    pub fn apply_remote(&mut self, is_open: bool, at: Instant) {
        match self.state {
            _ if self.changed_at > Some(at) => {}
            State::Closed if !is_open => {}
            _ => self.turn(if is_open { State::Open { since: at } } else { State::Closed }, at),
        }
    }

    /// Counts a failure, and says whether it is one too many.
    fn trips(&mut self, policy: &Policy, now: Instant) -> bool {
        while self.run.front().is_some_and(|at| now.duration_since(*at) > policy.window) {
            self.run.pop_front();
        }
        self.run.push_back(now);
        self.window.add(true, policy.window, now);

        let (calls, failures) = self.window.totals();
        self.run.len() >= policy.failures as usize
            || (calls >= policy.min_calls.into()
                && failures as f64 >= policy.failure_ratio * calls as f64)
    }

    /// Opens or closes.
    fn turn(&mut self, state: State, at: Instant) {
        self.changed_at = Some(at);
        self.enter(state);
    }

    fn enter(&mut self, state: State) {
        let (generation, changed_at) = (self.generation + 1, self.changed_at);
        *self = Self { state, generation, changed_at, ..Self::default() };
    }
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open { .. } => "open",
            Self::HalfOpen { .. } => "half_open",
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            failures: 5,
            failure_ratio: 0.5,
            min_calls: 20,
            window: Duration::from_secs(60),
            cooldown: Duration::from_secs(30),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(breaker: &mut Breaker, outcomes: &[Outcome], now: Instant) {
        let policy = Policy::default();
        for outcome in outcomes {
            let admission = breaker.admit(&policy, now).unwrap();
            breaker.record(admission, *outcome, &policy, now);
        }
    }

    #[test]
    fn a_run_counts_only_inside_the_window() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        let later = start + Duration::from_secs(61);
        feed(&mut breaker, &[Outcome::Failure; 4], start);
        feed(&mut breaker, &[Outcome::Failure; 4], later);
        assert_eq!(breaker.state, State::Closed);
        feed(&mut breaker, &[Outcome::Neutral, Outcome::Failure], later);
        assert_eq!(breaker.state, State::Open { since: later });
    }

    #[test]
    fn a_share_of_failures_opens_it_once_there_are_enough_calls() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        feed(&mut breaker, &[Outcome::Success, Outcome::Failure].repeat(9), now);
        assert_eq!(breaker.state, State::Closed);
        feed(&mut breaker, &[Outcome::Success, Outcome::Failure], now);
        assert_eq!(breaker.state, State::Open { since: now });
    }

    #[test]
    fn an_opening_elsewhere_counts_only_if_it_came_after_the_closing_here() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        feed(&mut breaker, &[Outcome::Failure; 5], start);
        feed(&mut breaker, &[Outcome::Success], after(40));
        breaker.apply_remote(true, after(39));
        assert_eq!(breaker.state, State::Closed);
        breaker.apply_remote(true, after(41));
        assert_eq!(breaker.state, State::Open { since: after(41) });
    }

    #[test]
    fn one_probe_decides_and_old_news_is_ignored() {
        let (mut breaker, policy, start) = (Breaker::default(), Policy::default(), Instant::now());
        let straggler = breaker.admit(&policy, start).unwrap();
        feed(&mut breaker, &[Outcome::Failure; 5], start);
        assert!(breaker.admit(&policy, start).is_none());

        let cooled = start + policy.cooldown;
        let mut probe = breaker.admit(&policy, cooled).unwrap();
        breaker.record(straggler, Outcome::Success, &policy, cooled);
        assert!(breaker.admit(&policy, cooled).is_none());
        breaker.confirm(&mut probe, cooled);
        assert_eq!(breaker.state, State::Closed);
    }
}
