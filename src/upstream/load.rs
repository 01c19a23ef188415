//! What an upstream is being sent, held to its `max_concurrent`, `rpm`, `tpm` and retry budget.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::bucket::{Bucket, Rate};
use crate::clock;
use crate::config::Capacity;
use crate::route::Readiness;

#[derive(Default)]
pub struct Load {
    levels: Mutex<Levels>,
    vacancy: Notify,
}

#[derive(Default)]
struct Levels {
    in_flight: u32,
    requests: Bucket,
    tokens: Bucket,
    retries: Bucket,
    /// The requests and tokens that the other nodes have not yet been told of.
    untold: (f64, f64),
}

impl Load {
    pub fn readiness(&self, capacity: Capacity, tokens: u64, now: Instant) -> Readiness {
        self.levels.lock().readiness(capacity, tokens, now)
    }

    pub fn occupy(self: &Arc<Self>, capacity: Capacity, tokens: u64, now: Instant) -> Option<Slot> {
        let mut levels = self.levels.lock();
        if levels.readiness(capacity, tokens, now) != Readiness::Ready {
            return None;
        }
        levels.in_flight += 1;
        levels.draw(capacity, 1.0, tokens as f64, now);
        Some(Slot { load: Arc::clone(self), capacity, drawn: tokens, used: None })
    }

    /// Resolves when a slot has been freed. Those who wait are woken in order.
    pub async fn vacancy(&self) {
        self.vacancy.notified().await;
    }

    pub fn in_flight(&self) -> u32 {
        self.levels.lock().in_flight
    }

    pub fn take_untold(&self) -> (f64, f64) {
        std::mem::take(&mut self.levels.lock().untold)
    }

    /// Takes in what another node has drawn.
    pub fn hear(&self, capacity: Capacity, requests: f64, tokens: f64, now: Instant) {
        let mut levels = self.levels.lock();
        let untold = levels.untold;
        levels.draw(capacity, requests, tokens, now);
        levels.untold = untold;
    }

    pub fn may_retry(&self, now: Instant) -> bool {
        self.levels.lock().retries.wait_for(1.0, RETRY_FLOOR, now).is_none()
    }

    /// A retry spends one from the retry budget, and any other attempt earns it `share`.
    pub fn count_attempt(&self, is_retry: bool, share: f64, now: Instant) {
        self.levels.lock().retries.draw(if is_retry { 1.0 } else { -share }, RETRY_FLOOR, now);
    }
}

impl Levels {
    fn readiness(&self, capacity: Capacity, tokens: u64, now: Instant) -> Readiness {
        let wait = |bucket: &Bucket, limit: Option<std::num::NonZeroU64>, amount: u64| {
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
            self.untold.0 += requests;
        }
        if let Some(tpm) = capacity.tpm {
            self.tokens.draw(tokens, Rate::per_minute(tpm.get()), now);
            self.untold.1 += tokens;
        }
    }
}

/// One attempt's share of an upstream. Dropping it frees the place and corrects the estimate.
pub struct Slot {
    load: Arc<Load>,
    capacity: Capacity,
    drawn: u64,
    /// `None` if the request was never sent.
    used: Option<u64>,
}

impl Slot {
    pub fn used(&mut self, tokens: u64) {
        self.used = Some(tokens);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let requests = if self.used.is_some() { 0.0 } else { -1.0 };
        let tokens = self.used.unwrap_or(0) as f64 - self.drawn as f64;
        let mut levels = self.load.levels.lock();
        levels.in_flight -= 1;
        if self.capacity.rpm.or(self.capacity.tpm).is_some() {
            levels.draw(self.capacity, requests, tokens, clock::now());
        }
        drop(levels);
        if self.capacity.max_concurrent.is_some() {
            self.load.vacancy.notify_one();
        }
    }
}

/// The retries that are allowed whatever the traffic: ten at once, and one more each second.
const RETRY_FLOOR: Rate = Rate { capacity: 10.0, per_second: 1.0 };
