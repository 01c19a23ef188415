//! One workflow's balance and its transitions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Limits, Spend};
use crate::clock::Timestamp;

/// The embedded ledger stores these fields in this order: a change needs a new format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub used: Spend,
    /// Reserved by calls in flight.
    pub held: Spend,
    /// Failed calls since the last completed generation.
    pub failures: u64,
    /// When a workflow that has spent its failures may make one more call.
    pub next_trial: Timestamp,
    /// Those of the latest envelope seen, for display. Each call is held to its own envelope's.
    pub limits: Limits,
    /// The latest `exp` seen.
    pub expires: Timestamp,
}

/// The end of an attempt, of a call, or of both at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    pub release: Spend,
    pub charge: Spend,
    pub ending: Option<Ending>,
}

/// What a call's end does to the count of failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Failed { next_trial: Timestamp },
}

impl Account {
    /// Records an envelope's terms, and says whether that changed anything.
    pub fn present(&mut self, limits: &Limits, expires: Timestamp) -> bool {
        let changed = self.limits != *limits || expires > self.expires;
        self.limits = *limits;
        self.expires = self.expires.max(expires);
        changed
    }

    pub fn hold(&mut self, amount: Spend, now: Timestamp, cooldown: Duration) {
        if amount.iterations > 0 && self.has_spent_failures(&self.limits) {
            self.next_trial = now.plus(cooldown);
        }
        self.held = self.held.plus(amount);
    }

    pub fn settle(&mut self, settlement: &Settlement) {
        self.held = self.held.minus(settlement.release);
        self.used = self.used.plus(settlement.charge);
        match settlement.ending {
            None => {}
            Some(Ending::Completed) => self.failures = 0,
            Some(Ending::Failed { next_trial }) => {
                self.failures = self.failures.saturating_add(1);
                self.next_trial = next_trial;
            }
        }
    }

    /// Charges in full what a dead process held, since nobody knows what those calls cost.
    pub fn forfeit_holds(&mut self) {
        self.used = self.used.plus(std::mem::take(&mut self.held));
    }

    pub fn has_spent_failures(&self, limits: &Limits) -> bool {
        limits.max_failures.is_some_and(|max| self.failures >= max.max(1))
    }

    /// Whether the account can be forgotten: no envelope seen for it can be presented again.
    pub fn has_lapsed(&self, now: Timestamp, retention: Duration) -> bool {
        self.held.is_zero() && now > self.expires.plus(retention)
    }
}
