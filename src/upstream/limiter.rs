//! Holds the traffic to an upstream to its `max_concurrent`, `rpm`, `tpm` and retry budget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Capacity;
use crate::resilience::Readiness;
use crate::resilience::token_bucket::{Rate, TokenBucket};
use crate::runtime::clock;

#[derive(Default)]
pub struct Limiter {
    state: Mutex<State>,
    released: Notify,
}

#[derive(Default)]
struct State {
    in_flight: u32,
    requests: TokenBucket,
    tokens: TokenBucket,
    retries: TokenBucket,
    /// The requests and tokens that the other nodes have not yet been told of.
    unpublished: (f64, f64),
}

impl Limiter {
    pub fn readiness(&self, capacity: Capacity, tokens: u64, now: Instant) -> Readiness {
        self.state.lock().readiness(capacity, tokens, now)
    }

    pub fn acquire(
        self: &Arc<Self>,
        capacity: Capacity,
        tokens: u64,
        now: Instant,
    ) -> Option<LimiterPermit> {
        let mut state = self.state.lock();
        if state.readiness(capacity, tokens, now) != Readiness::Ready {
            return None;
        }
        state.in_flight += 1;
        state.draw(capacity, 1.0, tokens as f64, now);
        Some(LimiterPermit { limiter: Arc::clone(self), capacity, drawn: tokens, used: None })
    }

    /// Resolves when a slot has been freed. Those who wait are woken in order.
    pub async fn released(&self) {
        self.released.notified().await;
    }

    pub fn in_flight(&self) -> u32 {
        self.state.lock().in_flight
    }

    pub fn take_unpublished(&self) -> (f64, f64) {
        std::mem::take(&mut self.state.lock().unpublished)
    }

    /// Takes in what another node has drawn.
    pub fn apply_remote(&self, capacity: Capacity, requests: f64, tokens: f64, now: Instant) {
        let mut state = self.state.lock();
        let unpublished = state.unpublished;
        state.draw(capacity, requests, tokens, now);
        state.unpublished = unpublished;
    }

    /// How long until the retry budget can pay for a retry, if it cannot now.
    pub fn wait_for_retry(&self, now: Instant) -> Option<Duration> {
        self.state.lock().retries.wait_for(1.0, RETRY_FLOOR, now)
    }

    /// Takes `cost` from the retry budget, or adds to it if that is negative.
    pub fn charge_retry_budget(&self, cost: f64, now: Instant) {
        self.state.lock().retries.draw(cost, RETRY_FLOOR, now);
    }
}

impl State {
    fn readiness(&self, capacity: Capacity, tokens: u64, now: Instant) -> Readiness {
        let wait = |bucket: &TokenBucket, limit: Option<std::num::NonZeroU64>, amount: u64| {
            bucket.wait_for(amount as f64, Rate::per_minute(limit?.get()), now)
        };
        match wait(&self.requests, capacity.rpm, 1).max(wait(&self.tokens, capacity.tpm, tokens)) {
            Some(wait) => Readiness::Throttled { until: now + wait },
            None if capacity.max_concurrent.is_some_and(|max| self.in_flight >= max.get()) => {
                Readiness::Full
            }
            None => Readiness::Ready,
        }
    }

    fn draw(&mut self, capacity: Capacity, requests: f64, tokens: f64, now: Instant) {
        if let Some(rpm) = capacity.rpm {
            self.requests.draw(requests, Rate::per_minute(rpm.get()), now);
            self.unpublished.0 += requests;
        }
        if let Some(tpm) = capacity.tpm {
            self.tokens.draw(tokens, Rate::per_minute(tpm.get()), now);
            self.unpublished.1 += tokens;
        }
    }
}

/// One attempt's share of an upstream. Dropping it frees the slot and corrects the estimate.
pub struct LimiterPermit {
    limiter: Arc<Limiter>,
    capacity: Capacity,
    drawn: u64,
    /// `None` if the request was never sent.
    used: Option<u64>,
}

impl LimiterPermit {
    pub fn used(&mut self, tokens: u64) {
        self.used = Some(tokens);
    }
}

impl Drop for LimiterPermit {
    fn drop(&mut self) {
        let requests = if self.used.is_some() { 0.0 } else { -1.0 };
        let tokens = self.used.unwrap_or(0) as f64 - self.drawn as f64;
        let mut state = self.limiter.state.lock();
        state.in_flight -= 1;
        if self.capacity.rpm.or(self.capacity.tpm).is_some() {
            state.draw(self.capacity, requests, tokens, clock::now());
        }
        drop(state);
        if self.capacity.max_concurrent.is_some() {
            self.limiter.released.notify_one();
        }
    }
}

/// The retries that are allowed whatever the traffic: ten at once, and one more each second.
const RETRY_FLOOR: Rate = Rate { capacity: 10.0, per_second: 1.0 };
