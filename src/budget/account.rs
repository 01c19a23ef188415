//! One workflow's balance and its transitions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rate_limit::RateLimiter;
use super::{
    Breakdown, Grant, KeyId, Limit, Limits, Link, Reservation, ReserveRequest, Spend, SpendRate,
    ToolAccess, Verdict,
};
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
    /// What refused the latest call that it would have paid for, if anything at or above it did. A
    /// shared account keeps this until its ceiling changes, since a smaller call may still fit.
    pub tripped: Option<Trip>,
    /// How many accounts have ever been opened below this one, if it is the root of a tree.
    pub descendants: u32,
    pub requests: RateLimiter,
    pub tokens: RateLimiter,
    /// What was used of each model. Here `iterations` counts the attempts that were charged. A shared
    /// account does not keep this, since usage reports have it.
    pub by_model: Vec<(Box<str>, Spend)>,
    /// The part of `held` that is not charged if this process dies. Redis keeps it with each lease.
    #[serde(default)]
    pub margin: Spend,
    /// The largest of its latest outputs. Each later answer takes an eighth off it.
    #[serde(default)]
    pub recent_output: u64,
    /// A running mean of its outputs. Zero before its first answer.
    #[serde(default)]
    pub usual_output: u64,
    /// How many times output has gone unseen since the last answer. Calls that ran together count once.
    #[serde(default)]
    pub unseen_endings: u8,
    /// What calls that the provider may have finished unseen could have cost beyond their charges.
    /// Each answer takes off twice its own charge, so that it fades as real work is done. On a shared
    /// account, which outlasts many outages, it takes off an eighth as well.
    #[serde(default)]
    pub doubt: Spend,
    /// Whether its tokens or dollars have run so low that it is wound down.
    #[serde(default)]
    pub is_low: bool,
    /// The API key that this workflow last called with.
    #[serde(default)]
    pub key: Option<KeyId>,
    #[serde(default)]
    pub rate: SpendRate,
    /// Its latest grants that had an `Idempotency-Key`, oldest first.
    #[serde(default)]
    pub grant_ids: Vec<GrantId>,
}

/// Hashes of a grant's `Idempotency-Key` and of its amounts, of 48 bits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantId {
    pub key: u64,
    pub amounts: u64,
}

/// Redis gives these by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantOutcome {
    NoAccount,
    Made,
    /// It had been made already.
    Repeated,
    /// Its key has been used for other amounts.
    Conflict,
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
    /// The margin of what is released.
    pub margin: Spend,
    pub charge: Spend,
    pub unseen: Option<Unseen>,
    /// The target that the charge is for.
    pub upstream: &'a str,
    pub model: &'a str,
    pub breakdown: Breakdown,
    pub ending: Option<Ending>,
}

/// What an account is to the call that is charged to it.
#[derive(Clone, Copy, Debug)]
pub struct Relation {
    /// Whether it is the last of the call's chain.
    pub is_own: bool,
    /// Whether it is a tenant's or a key's.
    pub is_shared: bool,
}

/// The end of an attempt whose output was not all seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unseen {
    /// One more than its reservation's count, so that calls that ran together give the same number.
    pub endings: u8,
    /// What the provider may have billed beyond the charge.
    pub doubt: Spend,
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
    /// Records the terms that a call presents, and says whether that changed anything.
    pub fn present(&mut self, link: &Link, key: Option<KeyId>) -> bool {
        let key = key.filter(|_| !link.id.is_shared()).or(self.key);
        let changed = self.limits != link.limits || link.expires > self.expires || key != self.key;
        if self.limits != link.limits {
            self.is_low = false;
            self.tripped = self.tripped.filter(|_| !link.id.is_shared());
        }
        (self.limits, self.key) = (link.limits, key);
        self.expires = self.expires.max(link.expires);
        changed
    }

    /// Applies a reservation to each account of its chain.
    pub fn hold(&mut self, reservation: &Reservation, request: &ReserveRequest, now: Timestamp) {
        if request.iteration && self.has_spent_failures(&self.limits) {
            self.next_trial = now.plus(request.cooldown);
        }
        self.held = self.held.plus(reservation.hold);
        self.margin = self.margin.plus(reservation.margin);
        if let Some(rpm) = self.limits.rpm.filter(|_| request.opens) {
            self.requests.draw(1, rpm, now);
        }
        if let Some(tpm) = self.limits.tpm {
            self.tokens.draw(reservation.hold.minus(reservation.margin).input_tokens, tpm, now);
        }
    }

    /// Applies a verdict to the account at `level` of `chain`. Says whether it changed.
    pub fn remember(
        &mut self,
        verdict: &Verdict,
        request: &ReserveRequest,
        chain: &[Link],
        level: usize,
    ) -> bool {
        let before = (self.tripped, self.looped, self.wound_down, self.is_low);
        match verdict {
            Verdict::Admit(reservation) if request.iteration => {
                self.tripped = self.tripped.filter(|_| chain[level].id.is_shared());
                if !request.observes {
                    self.wound_down |=
                        level + 1 == chain.len() && reservation.tool_access != ToolAccess::Full;
                    self.is_low = chain[level].winds_down && reservation.low_level == Some(level);
                }
            }
            Verdict::Deny(_) if request.least_output.is_some() => {}
            Verdict::Deny(denial) if !denial.limit.is_a_rate() && denial.level <= level => {
                let height = (level - denial.level) as u8;
                self.tripped = Some(Trip { limit: denial.limit, height });
                self.looped |= denial.limit == Limit::Loop && height == 0;
            }
            _ => {}
        }
        before != (self.tripped, self.looped, self.wound_down, self.is_low)
    }

    pub fn settle(&mut self, settlement: &Settlement<'_>, relation: Relation, now: Timestamp) {
        let Settlement { release, margin, charge, unseen, model, ending, .. } = *settlement;
        self.held = self.held.minus(release);
        self.margin = self.margin.minus(margin);
        self.used = self.used.plus(charge);
        self.rate.add(charge.usd, now);
        if let Some(tpm) = self.limits.tpm {
            let drawn = release.minus(margin).input_tokens;
            self.tokens.refund(drawn.saturating_sub(charge.tokens()), tpm);
            self.tokens.draw(charge.tokens().saturating_sub(drawn), tpm, now);
        }
        if let Some(unseen) = unseen {
            self.add_unseen(unseen);
        }
        if !relation.is_shared && (charge.tokens() > 0 || charge.usd.nanos() > 0) {
            self.attribute(model, Spend { iterations: 1, ..charge });
        }
        match ending {
            Some(Ending::Completed) => {
                (self.failures, self.unseen_endings) = (0, 0);
                self.doubt = self.doubt.minus(charge).minus(charge);
                if relation.is_shared {
                    self.doubt = self.doubt.less_an_eighth();
                }
                self.usual_output = match self.usual_output {
                    0 => charge.output_tokens,
                    usual => usual - usual / 4 + charge.output_tokens / 4,
                };
                let faded = self.recent_output - self.recent_output / 8;
                self.recent_output = faded.max(charge.output_tokens);
            }
            Some(Ending::Failed { next_trial, took })
                if relation.is_own && !self.failed_within(next_trial, took) =>
            {
                self.failures = self.failures.saturating_add(1);
                self.next_trial = next_trial;
            }
            Some(Ending::Failed { .. }) | None => {}
        }
    }

    pub fn grant(&mut self, by: Grant, id: Option<GrantId>) -> GrantOutcome {
        if let Some(id) = id {
            match self.grant_ids.iter().find(|earlier| earlier.key == id.key) {
                Some(earlier) if *earlier == id => return GrantOutcome::Repeated,
                Some(_) => return GrantOutcome::Conflict,
                None => self.grant_ids.push(id),
            }
            self.grant_ids.drain(..self.grant_ids.len().saturating_sub(MAX_GRANT_IDS));
        }
        self.granted = self.granted.plus(by);
        (self.failures, self.is_low) = (0, false);
        // A ceiling further up the chain refuses as before.
        self.tripped = self.tripped.filter(|trip| trip.height > 0);
        if std::mem::take(&mut self.looped) {
            self.loop_cleared_at = Some(self.iterations());
        }
        GrantOutcome::Made
    }

    /// Charges the calls of a dead process as attempts whose output was not seen.
    pub fn forfeit_holds(&mut self) {
        let (held, doubt) = (std::mem::take(&mut self.held), std::mem::take(&mut self.margin));
        self.used = self.used.plus(held.minus(doubt));
        if !doubt.is_zero() {
            self.add_unseen(Unseen { endings: self.unseen_endings.saturating_add(1), doubt });
        }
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

    /// Whether another failure was counted since a call began. Calls that fail together count once.
    /// Each `next_trial` is one cooldown after its failure, so they are as far apart as the failures.
    fn failed_within(&self, next_trial: Timestamp, took: Duration) -> bool {
        self.failures > 0
            && self.next_trial <= next_trial.plus(MAX_REORDERING)
            && next_trial < self.next_trial.plus(took)
    }

    /// A call that goes alone may hold far more than is left. No more than that is put in doubt, so
    /// that one such call cannot end its workflow.
    fn add_unseen(&mut self, Unseen { endings, mut doubt }: Unseen) {
        let (limits, used) = (self.limits.with_grant(self.granted), self.used);
        let unspent = |max: Option<u64>, used| max.map_or(u64::MAX, |max| max.saturating_sub(used));
        doubt.usd = doubt.usd.min(limits.max_usd.map_or(doubt.usd, |max| max.minus(used.usd)));
        doubt.input_tokens = (doubt.input_tokens)
            .min(unspent(limits.max_input_tokens, used.input_tokens))
            .min(unspent(limits.max_tokens, used.tokens().saturating_add(doubt.output_tokens)));
        self.unseen_endings = self.unseen_endings.max(endings);
        self.doubt = self.doubt.plus(doubt);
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

/// Workers and nodes can record their failures out of order. A larger step back means that the clock was
/// set back or the cooldown was shortened, which must not keep failures from being counted.
const MAX_REORDERING: Duration = Duration::from_secs(5);
const MAX_GRANT_IDS: usize = 32;
const MAX_MODELS: usize = 16;
const OTHER_MODELS: &str = "*";
