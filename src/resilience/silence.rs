//! What to do about an attempt that has produced no content yet.
//!
//! A hung provider and a thinking model are both silent, and giving up on a thinking model pays
//! twice for a worse answer. So silence alone only leads to a health check, which tells them apart.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Silence {
    /// When the attempt began.
    pub since: Instant,
    /// The silence after which the target is checked. Zero for never.
    pub suspect: Duration,
    /// The silence after which the next target is started, whatever a check would say.
    pub hedge: Option<Duration>,
    /// Whether the attempt is its breaker's probe.
    pub is_probe: bool,
    /// Whether the call has another target to go to.
    pub has_alternative: bool,
}

/// What all calls together have seen of a target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Liveness {
    pub last_alive: Option<Instant>,
    /// Since when it has been silent, if that was before the attempts that are now running.
    pub silent_since: Option<Instant>,
    /// Whether a health check has opened its breaker.
    pub is_hung: bool,
    pub is_probing: bool,
    pub may_check: bool,
    pub has_waiting_calls: bool,
}

/// Why a call starts another attempt beside a silent one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Hedge,
    Hang,
}

impl Silence {
    /// When to ask [`Self::needs_check`] and [`Self::trigger`] next. `None` if neither will ever say yes.
    pub fn next_review(&self, now: Instant) -> Option<Instant> {
        let is_checked = !self.suspect.is_zero();
        let spans = [
            self.hedge.filter(|_| self.has_alternative),
            (is_checked && self.has_alternative).then_some(self.suspect),
            (is_checked && self.is_probe).then_some(self.suspect.min(SLOW_PROBE)),
        ];
        let first = self.since + spans.into_iter().flatten().min()?;
        Some(if now < first { first } else { now + REVIEW_INTERVAL })
    }

    pub fn needs_check(&self, target: &Liveness, now: Instant) -> bool {
        if self.suspect.is_zero() || !target.may_check {
            return false;
        }
        if self.is_probe && target.is_probing {
            // Other calls wait on this probe, and its answer may take minutes.
            let span =
                if target.has_waiting_calls { self.suspect.min(SLOW_PROBE) } else { self.suspect };
            return now >= self.since + span;
        }
        let due = match target.last_alive.filter(|alive| *alive > self.since) {
            // The longer a model has thought while provably alive, the less often it is checked.
            Some(alive) => alive + self.suspect.max((alive - self.since) * 2),
            None => target.silent_since.map_or(self.since, |it| it.min(self.since)) + self.suspect,
        };
        self.has_alternative && !target.is_hung && now >= due
    }

    pub fn trigger(&self, target: &Liveness, now: Instant) -> Option<Trigger> {
        if !self.has_alternative {
            None
        } else if target.is_hung && !self.suspect.is_zero() && now >= self.since + self.suspect {
            Some(Trigger::Hang)
        } else {
            self.hedge.filter(|hedge| now >= self.since + *hedge).map(|_| Trigger::Hedge)
        }
    }
}

const SLOW_PROBE: Duration = Duration::from_secs(2);
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

#[cfg(test)]
mod tests {
    use super::*;

    fn silence() -> Silence {
        let suspect = Duration::from_secs(6);
        Silence {
            since: Instant::now(),
            suspect,
            hedge: None,
            is_probe: false,
            has_alternative: true,
        }
    }

    /// The seconds at which a check is sent in two minutes of silence, when each is answered at once.
    fn checks(silence: Silence, mut target: Liveness) -> Vec<u64> {
        target.may_check = true;
        let is_checked = |second: &u64| {
            let now = silence.since + Duration::from_secs(*second);
            let is_due = silence.needs_check(&target, now);
            if is_due {
                (target.last_alive, target.is_probing) = (Some(now), false);
            }
            assert_eq!(silence.trigger(&target, now), None);
            is_due
        };
        (0..120).filter(is_checked).collect()
    }

    #[test]
    fn a_thinking_model_is_checked_less_and_less_often_and_never_left() {
        assert_eq!(checks(silence(), Liveness::default()), [6, 18, 54]);
    }

    #[test]
    fn nothing_is_checked_without_a_use_for_the_answer() {
        for silence in [
            Silence { has_alternative: false, ..silence() },
            Silence { suspect: Duration::ZERO, ..silence() },
        ] {
            assert!(checks(silence, Liveness::default()).is_empty());
            assert_eq!(silence.next_review(silence.since), None);
        }
    }

    #[test]
    fn a_slow_probe_is_checked_soon_if_calls_wait_on_it() {
        let probe = Silence { is_probe: true, has_alternative: false, ..silence() };
        let target = Liveness { is_probing: true, ..Liveness::default() };
        assert_eq!(checks(probe, target), [6]);
        assert_eq!(checks(probe, Liveness { has_waiting_calls: true, ..target }), [2]);
    }
}
