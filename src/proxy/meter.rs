//! One call's dealings with the store: its iteration, and each attempt's reservation.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::trail::Trail;
use crate::budget::{Ask, Denial, Ending, Grant, Limit, Limits, Settlement, Spend, Usd};
use crate::clock;
use crate::config::{EnvelopePolicy, OnOutage};
use crate::envelope::Claims;
use crate::gateway::Gateway;
use crate::refusal::{Reason, Refusal};
use crate::store::{Link, Reservation, StoreError};

/// If it is dropped before [`Meter::end`], the call was abandoned and keeps its iteration.
pub(super) struct Meter {
    gateway: Arc<Gateway>,
    /// Empty if the call is not metered.
    chain: SmallVec<[Link; 1]>,
    iteration: Iteration,
    cooldown: Duration,
    on_outage: OnOutage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Iteration {
    /// The call is of a kind that takes none.
    Free,
    Due,
    Held(u64),
    Settled(Option<u64>),
}

/// How a call ended, as far as counting goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Completed,
    /// It failed with some of an answer delivered.
    Broken,
    /// It failed with nothing delivered.
    Unanswered,
    /// Its client, its deadline or a rule ended it.
    Abandoned,
    /// The gateway turned it away before any attempt.
    Unattempted,
}

/// Tokens and dollars held for one attempt. Settling consumes it.
#[must_use]
#[derive(Debug, Default)]
pub(super) struct Hold {
    amount: Spend,
    pub output_cap: Option<u64>,
}

pub(super) enum Reserved {
    Granted(Hold),
    /// Other calls hold what this one needs. Resolves when they release some.
    Busy(tokio::sync::futures::OwnedNotified),
}

impl Meter {
    pub fn new(trail: &Trail, claims: Option<&Claims>, takes_iteration: bool) -> Self {
        let config = &trail.snapshot.config;
        let link = claims.zip(trail.account.clone()).map(|(claims, id)| Link {
            id,
            limits: with_defaults(claims.limits, &config.envelope),
            expires: claims.expires,
        });
        Self {
            gateway: Arc::clone(&trail.gateway),
            chain: link.into_iter().collect(),
            iteration: if takes_iteration { Iteration::Due } else { Iteration::Free },
            cooldown: config.breaker.cooldown,
            on_outage: config.on_outage,
        }
    }

    pub fn iteration(&self) -> Option<u64> {
        match self.iteration {
            Iteration::Held(number) | Iteration::Settled(Some(number)) => Some(number),
            _ => None,
        }
    }

    pub fn awaits_iteration(&self) -> bool {
        self.iteration == Iteration::Due && !self.chain.is_empty()
    }

    pub fn counts_dollars(&self) -> bool {
        self.chain.iter().any(|link| link.limits.max_usd.is_some())
    }

    /// Reserves for one attempt. The call's first reservation also takes its iteration.
    pub async fn reserve(&mut self, ask: Ask) -> Result<Reserved, Refusal> {
        if self.chain.is_empty() {
            return Ok(Reserved::Granted(Hold::default()));
        }
        let ask =
            Ask { iteration: self.iteration == Iteration::Due, cooldown: self.cooldown, ..ask };
        match self.gateway.store.reserve(&self.chain, &ask).await {
            Ok(Reservation::Granted(Grant { hold, output_cap, iteration })) => {
                if ask.iteration {
                    self.iteration = Iteration::Held(iteration);
                }
                Ok(Reserved::Granted(Hold { amount: Spend { iterations: 0, ..hold }, output_cap }))
            }
            Ok(Reservation::Busy(released)) => Ok(Reserved::Busy(released)),
            Ok(Reservation::Denied(denial)) => Err(self.explain(denial)),
            Err(StoreError::Unavailable) if self.on_outage == OnOutage::Allow => {
                self.gateway.metrics.unmetered_calls.inc();
                Ok(Reserved::Granted(Hold::default()))
            }
            Err(error) => Err(store_refusal(error)),
        }
    }

    /// Ends an attempt, and in the same step the call if `end` is given.
    pub fn settle(&mut self, hold: Hold, charge: Spend, end: Option<End>) {
        let mut settlement = Settlement { release: hold.amount, charge, ending: None };
        if let Some(end) = end
            && matches!(self.iteration, Iteration::Due | Iteration::Held(_))
        {
            let held = u64::from(self.iteration != Iteration::Due);
            let is_returned = matches!(end, End::Unanswered | End::Unattempted);
            settlement.release.iterations = held;
            settlement.charge.iterations = if is_returned { 0 } else { held };
            settlement.ending = match end {
                End::Completed => Some(Ending::Completed),
                End::Broken | End::Unanswered => {
                    Some(Ending::Failed { next_trial: clock::wall().plus(self.cooldown) })
                }
                End::Abandoned | End::Unattempted => None,
            };
            self.iteration = Iteration::Settled(self.iteration());
        }
        if !self.chain.is_empty() && settlement != Settlement::default() {
            self.gateway.store.settle(&self.chain, &settlement);
        }
    }

    /// Ends the call. Only the first end counts.
    pub fn end(&mut self, end: End) {
        self.settle(Hold::default(), Spend::default(), Some(end));
    }

    fn explain(&self, denial: Denial) -> Refusal {
        let (reason, limit) = match denial.limit {
            Limit::Iterations => (Reason::IterationsSpent, "max_iterations"),
            Limit::Failures => (Reason::FailuresSpent, "max_failures"),
            Limit::Tokens => (Reason::TokensSpent, "max_tokens"),
            Limit::InputTokens => (Reason::TokensSpent, "max_input_tokens"),
            Limit::OutputTokens => (Reason::TokensSpent, "max_output_tokens"),
            Limit::Usd => (Reason::UsdSpent, "max_usd"),
        };
        let show = |amount| match denial.limit {
            Limit::Usd => Usd::from_nanos(amount).to_string(),
            _ => amount.to_string(),
        };
        let (ceiling, spent) = (show(denial.ceiling), show(denial.spent));
        let message = match denial.limit {
            Limit::Failures => {
                format!("Workflow stopped: {spent} calls in a row have failed ({limit} {ceiling}).")
            }
            Limit::Iterations => format!("Workflow budget spent: {limit} {ceiling} reached."),
            _ => format!(
                "Workflow budget spent: {spent} of {limit} {ceiling} is used, and this call does not fit."
            ),
        };
        Refusal::new(reason, message + " Do not retry.").at_limit(limit)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end(End::Abandoned);
    }
}

/// An envelope's limits, with the config's where it has none.
pub(super) fn with_defaults(mut limits: Limits, policy: &EnvelopePolicy) -> Limits {
    if !limits.has_ceiling() {
        limits.max_iterations = Some(policy.max_iterations);
    }
    limits.max_failures.get_or_insert(policy.max_failures);
    limits
}

pub(super) fn store_refusal(error: StoreError) -> Refusal {
    let message = format!("The call cannot be metered: {error}. Try again shortly.");
    match error {
        StoreError::Unavailable => Refusal::new(Reason::StoreUnavailable, message),
        StoreError::Full => Refusal::new(Reason::Overloaded, message).at_limit("max_workflows"),
    }
}
