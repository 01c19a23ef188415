//! One workflow's balance and its transitions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rate_limit::RateLimiter;
use super::{Grant, Limit, Limits, Reservation, ReserveRequest, Spend, ToolAccess, Verdict};
use crate::time::Timestamp;

/// The embedded ledger stores these fields in this order. `docs/storage.md` says how to add one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub used: Spend,
    /// Reserved by calls in flight.
    pub held: Spend,
    /// Its own failed calls in sequence, since the last completed generation.
    pub failures: u64,
    /// When a workflow that has spent its failures may make one more call.
    pub next_trial: Timestamp,
    /// Those of the latest envelope seen, for display. Each call is held to its own envelope's.
    pub limits: Limits,
    /// The latest `exp` seen.
    pub expires: Timestamp,
    pub granted: Grant,
    pub killed: bool,
    /// Whether a loop has stopped the workflow.
    pub looped: bool,
    /// The iterations taken when a grant last cleared a loop stop.
    pub loop_cleared_at: Option<u64>,
    /// Whether any of its calls has been wound down, which leaves traces in a history.
    pub wound_down: bool,
    /// What refused the latest call that it would have paid for, if anything at or above it did.
    pub tripped: Option<Trip>,
    /// How many accounts have ever been opened below this one, if it is the root of a tree.
    pub descendants: u32,
    pub requests: RateLimiter,
    pub tokens: RateLimiter,
    /// What was used of each model. Here `iterations` counts the attempts that were charged.
    pub by_model: Vec<(Box<str>, Spend)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trip {
    pub limit: Limit,
    /// How many accounts up the chain that limit is.
    pub height: u8,
}

/// The end of an attempt, of a call, or of both at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settlement<'a> {
    pub release: Spend,
    pub charge: Spend,
    /// The model that the charge is for.
    pub model: &'a str,
    pub ending: Option<Ending>,
}

/// What a call's end does to the count of failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    /// `took` is how long the call ran.
    Failed {
        next_trial: Timestamp,
        took: Duration,
    },
}

impl Account {
    /// Records an envelope's terms, and says whether that changed anything.
    pub fn present(&mut self, limits: &Limits, expires: Timestamp) -> bool {
        let changed = self.limits != *limits || expires > self.expires;
        self.limits = *limits;
        self.expires = self.expires.max(expires);
        changed
    }

    /// Applies a reservation to each account of its chain.
    pub fn hold(&mut self, reservation: &Reservation, request: &ReserveRequest, now: Timestamp) {
        if request.iteration && self.has_spent_failures(&self.limits) {
            self.next_trial = now.plus(request.cooldown);
        }
        self.held = self.held.plus(reservation.hold);
        if let Some(rpm) = self.limits.rpm.filter(|_| request.opens) {
            self.requests.draw(1, rpm, now);
        }
        if let Some(tpm) = self.limits.tpm {
            self.tokens.draw(reservation.hold.input_tokens, tpm, now);
        }
    }

    /// Applies a verdict to the account at `level` of its chain, which `is_own` if it is the
    /// caller's. Says whether it changed.
    pub fn remember(
        &mut self,
        verdict: &Verdict,
        request: &ReserveRequest,
        level: usize,
        is_own: bool,
    ) -> bool {
        let before = (self.tripped, self.looped, self.wound_down);
        match verdict {
            Verdict::Admit(reservation) if request.iteration => {
                self.tripped = None;
                self.wound_down |=
                    is_own && reservation.tool_access != ToolAccess::Full && !request.observes;
            }
            Verdict::Deny(denial) if !denial.limit.is_a_rate() && denial.level <= level => {
                let height = (level - denial.level) as u8;
                self.tripped = Some(Trip { limit: denial.limit, height });
                self.looped |= denial.limit == Limit::Loop && height == 0;
            }
            _ => {}
        }
        before != (self.tripped, self.looped, self.wound_down)
    }

    /// `is_own` says that this is the caller's own account, and not an ancestor's or its tenant's.
    pub fn settle(&mut self, settlement: &Settlement<'_>, is_own: bool, now: Timestamp) {
        let Settlement { release, charge, model, ending } = *settlement;
        self.held = self.held.minus(release);
        self.used = self.used.plus(charge);
        if let Some(tpm) = self.limits.tpm {
            self.tokens.refund(release.input_tokens.saturating_sub(charge.tokens()), tpm);
            self.tokens.draw(charge.tokens().saturating_sub(release.input_tokens), tpm, now);
        }
        if charge.tokens() > 0 {
            self.attribute(model, Spend { iterations: 1, ..charge });
        }
        match ending {
            Some(Ending::Completed) => self.failures = 0,
            Some(Ending::Failed { next_trial, took })
                if is_own && !self.failed_within(next_trial, took) =>
            {
                self.failures = self.failures.saturating_add(1);
                self.next_trial = next_trial;
            }
            Some(Ending::Failed { .. }) | None => {}
        }
    }

    pub fn grant(&mut self, by: Grant) {
        self.granted = self.granted.plus(by);
        (self.failures, self.tripped) = (0, None);
        if std::mem::take(&mut self.looped) {
            self.loop_cleared_at = Some(self.iterations());
        }
    }

    /// Charges in full what a dead process held, since nobody knows what those calls cost.
    pub fn forfeit_holds(&mut self) {
        self.used = self.used.plus(std::mem::take(&mut self.held));
    }

    /// Those taken and those in flight.
    pub fn iterations(&self) -> u64 {
        self.used.iterations.saturating_add(self.held.iterations)
    }

    pub fn has_spent_failures(&self, limits: &Limits) -> bool {
        limits.max_failures.is_some_and(|max| self.failures >= max.max(1))
    }

    /// Whether the account can be forgotten: no envelope seen for it can be presented again.
    pub fn has_lapsed(&self, now: Timestamp, retention: Duration) -> bool {
        self.held.is_zero() && now > self.expires.plus(retention)
    }

    /// Whether another failure was counted while a call ran. Calls that fail together count once.
    /// Each `next_trial` is one cooldown after its failure, so they are as far apart as the failures.
    fn failed_within(&self, next_trial: Timestamp, took: Duration) -> bool {
        self.failures > 0
            && self.next_trial <= next_trial
            && next_trial < self.next_trial.plus(took)
    }

    fn attribute(&mut self, model: &str, spend: Spend) {
        let find = |name: &str| self.by_model.iter().position(|(own, _)| **own == *name);
        let has_room = self.by_model.len() < MAX_MODELS || find(model).is_some();
        let model = if has_room { model } else { OTHER_MODELS };
        match find(model) {
            Some(at) => self.by_model[at].1 = self.by_model[at].1.plus(spend),
            None => {
                self.by_model.reserve_exact(1);
                self.by_model.push((model.into(), spend));
            }
        }
    }
}

const MAX_MODELS: usize = 16;
const OTHER_MODELS: &str = "*";
