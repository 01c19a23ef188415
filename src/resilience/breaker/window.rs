//! Counts of recent calls, in a fixed number of slices of the window.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

#[derive(Debug, Default)]
pub(super) struct Window {
    slices: VecDeque<Slice>,
}

#[derive(Debug)]
struct Slice {
    start: Instant,
    calls: u64,
    failures: u64,
}

impl Window {
    pub fn add(&mut self, failed: bool, length: Duration, now: Instant) {
        while self.slices.front().is_some_and(|slice| now.duration_since(slice.start) > length) {
            self.slices.pop_front();
        }
        match self.slices.back_mut() {
            Some(slice) if now.duration_since(slice.start) <= length / SLICES => {
                slice.calls += 1;
                slice.failures += u64::from(failed);
            }
            _ => self.slices.push_back(Slice { start: now, calls: 1, failures: failed.into() }),
        }
    }

    /// Calls and failures, as of the latest addition.
    pub fn totals(&self) -> (u64, u64) {
        self.slices.iter().fold((0, 0), |sum, slice| (sum.0 + slice.calls, sum.1 + slice.failures))
    }
}

const SLICES: u32 = 20;
