//! An upstream's last hour, so that whoever opens the console sees what led up to now.
//!
//! It is a ring of readings of the upstream's counters, and costs a call nothing. No I/O and no clock.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use crate::resilience::breaker::Outcome;
use crate::telemetry::Totals;
use crate::time::Timestamp;

#[derive(Default)]
pub struct Traffic {
    readings: VecDeque<Reading>,
    /// How many readings there have ever been.
    taken: usize,
}

#[derive(Clone)]
struct Reading {
    at: Timestamp,
    totals: Totals,
    /// How many readings so far have found a breaker that was not closed.
    tripped: u64,
}

#[derive(Debug, Serialize)]
pub struct History {
    step_seconds: u64,
    total: Period,
    /// Oldest first. The last is still filling.
    periods: Vec<Period>,
}

#[derive(Debug, Serialize)]
struct Period {
    from: String,
    success: u64,
    failure: u64,
    neutral: u64,
    usd: f64,
    first_content_mean: Option<f64>,
    first_content_p95: Option<f64>,
    breaker_open: bool,
}

impl Traffic {
    /// How often a reading is to be noted.
    pub const INTERVAL: Duration = Duration::from_secs(5);
    pub const SPAN: Duration = Duration::from_hours(1);

    pub fn note(&mut self, totals: Totals, is_tripped: bool, now: Timestamp) {
        let reading = self.next_reading(totals, is_tripped, now);
        if self.readings.len() == intervals_in(Self::SPAN) {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        self.taken += 1;
    }

    /// About the last `window`, up to the present reading.
    pub fn history(
        &self,
        window: Duration,
        totals: Totals,
        is_tripped: bool,
        now: Timestamp,
    ) -> History {
        let present = self.next_reading(totals, is_tripped, now);
        let stride = intervals_in(window).div_ceil(MAX_PERIODS);
        // Periods are counted from the first reading ever, so one that has ended never changes.
        let numbered = self.readings.iter().zip(self.taken - self.readings.len()..);
        let recent = numbered.skip(self.readings.len().saturating_sub(intervals_in(window)));
        let starts = recent.filter(|(_, serial)| serial % stride == 0).map(|(reading, _)| reading);
        let marks: Vec<_> = starts.chain([&present]).collect();
        History {
            step_seconds: stride as u64 * Self::INTERVAL.as_secs(),
            total: Period::between(marks[0], &present),
            periods: marks.windows(2).map(|pair| Period::between(pair[0], pair[1])).collect(),
        }
    }

    fn next_reading(&self, totals: Totals, is_tripped: bool, at: Timestamp) -> Reading {
        let earlier = self.readings.back().map_or(0, |reading| reading.tripped);
        Reading { at, totals, tripped: earlier + u64::from(is_tripped) }
    }
}

impl Period {
    fn between(start: &Reading, end: &Reading) -> Self {
        let (before, after) = (&start.totals, &end.totals);
        let attempts = |outcome: Outcome| {
            after.attempts[outcome as usize].saturating_sub(before.attempts[outcome as usize])
        };
        let answers = after.answers.saturating_sub(before.answers) as f64;
        let buckets = after.answers_within.iter().zip(&before.answers_within);
        let buckets =
            buckets.map(|((bound, now), (_, then))| (*bound, now.saturating_sub(*then) as f64));
        Self {
            from: start.at.to_string(),
            success: attempts(Outcome::Success),
            failure: attempts(Outcome::Failure),
            neutral: attempts(Outcome::Neutral),
            usd: rounded(after.usd - before.usd),
            first_content_mean: (answers > 0.0)
                .then(|| rounded((after.seconds_waited - before.seconds_waited) / answers)),
            first_content_p95: (answers > 0.0).then(|| rounded(wait_of(0.95 * answers, buckets))),
            breaker_open: end.tripped > start.tripped,
        }
    }
}

/// The wait of the answer with this rank, interpolated within its bucket as Prometheus does it.
fn wait_of(rank: f64, buckets: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (mut floor, mut below) = (0.0, 0.0);
    for (bound, count) in buckets {
        if count >= rank {
            return floor + (bound - floor) * (rank - below) / (count - below);
        }
        (floor, below) = (bound, count);
    }
    floor
}

fn intervals_in(span: Duration) -> usize {
    span.as_secs().div_ceil(Traffic::INTERVAL.as_secs()).max(1) as usize
}

fn rounded(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}

const MAX_PERIODS: usize = 60;

#[cfg(test)]
mod tests {
    use super::*;

    /// The counters after `ticks` intervals of ten answers each: nine within 1 s, and one within 2 s.
    fn totals(ticks: u64) -> Totals {
        Totals {
            attempts: [10 * ticks, ticks, 0],
            usd: 0.1 * ticks as f64,
            answers: 10 * ticks,
            seconds_waited: 6.0 * ticks as f64,
            answers_within: [(1.0, 9 * ticks), (2.0, 10 * ticks)].into(),
        }
    }

    #[test]
    fn only_an_hour_is_kept_and_any_window_of_it_has_at_most_sixty_periods() {
        let (mut traffic, at) = (Traffic::default(), |tick| Timestamp::from_millis(5000 * tick));
        for tick in 0..1200 {
            traffic.note(totals(tick), tick == 1190, at(tick));
        }
        assert_eq!(traffic.readings.len(), 720);

        for (seconds, step, periods) in [(1, 5, 1), (300, 5, 60), (900, 15, 60), (3600, 60, 60)] {
            let window = Duration::from_secs(seconds);
            let history = traffic.history(window, totals(1200), false, at(1200));
            assert_eq!((history.step_seconds, history.periods.len()), (step, periods));
            assert_eq!(history.total.success, 2 * step * periods as u64);
            let open = history.periods.iter().filter(|period| period.breaker_open);
            assert_eq!(open.count(), usize::from(periods > 1));
            for period in history.periods {
                assert_eq!((period.success, period.failure), (2 * step, step / 5));
                assert_eq!(period.first_content_mean, Some(0.6));
                assert_eq!(period.first_content_p95, Some(1.5));
            }
        }
    }
}
