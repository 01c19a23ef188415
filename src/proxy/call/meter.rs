//! One call's dealings with the store: its iteration, and each attempt's reservation.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::budget::{Ask, Chain, Denial, Ending, Grant, Limit, Settlement, Spend};
use crate::clock::{self, Timestamp};
use crate::config::OnOutage;
use crate::escalation::{Desk, Matter, Priority, State};
use crate::gateway::Gateway;
use crate::proxy::trail::Trail;
use crate::refusal::Refusal;
use crate::store::{Reservation, StoreError, Tab};
use crate::telemetry::{Decision, Details};

/// If it is dropped before [`Meter::end`], the call was abandoned and keeps its iteration.
pub(super) struct Meter {
    gateway: Arc<Gateway>,
    /// Empty if the call is not metered.
    chain: Chain,
    tab: Tab,
    iteration: Iteration,
    /// The call's first grant.
    admission: Option<Grant>,
    /// The refusal that a person has been asked to lift, while the call waits for that.
    pub held_for: Option<Box<Refusal>>,
    /// Whether a wait for budget that others hold has been recorded.
    has_waited: bool,
    cooldown: Duration,
    deadline: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Iteration {
    /// The call is of a kind that takes none.
    Free,
    Due,
    Held,
    Settled,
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
    /// Other calls hold what this one needs, or a person is deciding. Resolves when it is worth asking again.
    Busy(Pin<Box<dyn Future<Output = ()> + Send>>),
}

impl Meter {
    pub fn new(trail: &Trail, takes_iteration: bool, deadline: Instant) -> Self {
        Self {
            gateway: Arc::clone(&trail.gateway),
            chain: trail.chain(),
            tab: Tab::default(),
            iteration: if takes_iteration { Iteration::Due } else { Iteration::Free },
            admission: None,
            held_for: None,
            has_waited: false,
            cooldown: trail.snapshot.config.breaker.cooldown,
            deadline,
        }
    }

    /// The grant that gave the call its iteration.
    pub fn admission(&self) -> Option<&Grant> {
        self.admission.as_ref().filter(|grant| grant.hold.iterations > 0)
    }

    pub fn iteration(&self) -> Option<u64> {
        self.admission().map(|grant| grant.iteration)
    }

    pub fn awaits_admission(&self) -> bool {
        self.admission.is_none() && !self.chain.is_empty()
    }

    pub fn counts_dollars(&self) -> bool {
        self.chain.iter().any(|link| link.limits.max_usd.is_some())
    }

    /// Reserves for one attempt. The call's first reservation also takes its iteration.
    pub async fn reserve(&mut self, ask: Ask, trail: &Trail) -> Result<Reserved, Refusal> {
        if self.chain.is_empty() {
            return Ok(Reserved::Granted(Hold::default()));
        }
        let config = &trail.snapshot.config;
        let ask = Ask {
            opens: self.admission.is_none(),
            iteration: self.iteration == Iteration::Due,
            cooldown: self.cooldown,
            observes: config.envelope.observes,
            ..ask
        };
        // Both from before the verdict, so that no decision can fall between it and the wait.
        let asking = trail.claims.as_ref().filter(|claims| claims.asks);
        let decided = asking.map(|claims| self.gateway.store.announcement(claims.own.id.clone()));
        let asked_at = clock::wall();
        let reservation = self.gateway.store.reserve(&mut self.tab, &self.chain, &ask).await;
        if !matches!(reservation, Ok(Reservation::Denied(_))) {
            self.held_for = None;
        }
        match reservation {
            Ok(Reservation::Granted(grant)) => {
                Ok(Reserved::Granted(self.accept(grant, &ask, trail)))
            }
            Ok(Reservation::Busy(released)) => {
                if !std::mem::replace(&mut self.has_waited, true) {
                    trail.record(Decision::Held, "budget_held", Details::default());
                }
                Ok(Reserved::Busy(released))
            }
            Ok(Reservation::Denied(denial)) => {
                let recheck = Box::pin(self.escalate(denial, asked_at, trail)).await?;
                Ok(Reserved::Busy(Box::pin(async move {
                    if let Some(decided) = decided {
                        clock::before(clock::now() + recheck, decided).await;
                    }
                })))
            }
            Err(StoreError::Unavailable) if config.on_outage == OnOutage::Allow => {
                self.gateway.metrics.unmetered_calls.inc();
                Ok(Reserved::Granted(Hold::default()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Ends an attempt on `model`, and in the same step the call if `end` is given.
    pub fn settle(&mut self, hold: Hold, (model, charge): (&str, Spend), end: Option<End>) {
        let mut settlement = Settlement { release: hold.amount, charge, model, ending: None };
        if let Some(end) = end
            && matches!(self.iteration, Iteration::Due | Iteration::Held)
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
            self.iteration = Iteration::Settled;
        }
        if !self.chain.is_empty() && settlement != (Settlement { model, ..Settlement::default() }) {
            self.gateway.store.settle(&mut self.tab, &self.chain, &settlement);
        }
    }

    /// Ends the call. Only the first end counts.
    pub fn end(&mut self, end: End) {
        self.settle(Hold::default(), Default::default(), Some(end));
    }

    /// Opens a ticket for a denial. If the call is to wait for it, says how long at most before it looks again.
    async fn escalate(
        &mut self,
        denial: Denial,
        asked_at: Timestamp,
        trail: &Trail,
    ) -> Result<Duration, Refusal> {
        let (refusal, at) = (self.explain(denial), &self.chain[denial.level].id);
        if denial.limit.is_a_rate() || denial.limit == Limit::Kill {
            return Err(refusal);
        }
        let mut matter =
            Matter::new(refusal.reason.as_str(), Priority::Medium, trail.claims.as_deref());
        matter.limit = refusal.limit.map(Into::into);
        // No grant lifts a tenant's ceiling, so there is nothing to wait for.
        if !at.is_tenants() {
            matter.account = Some(at.clone());
            if trail.claims.as_ref().is_some_and(|claims| claims.asks) {
                matter.hold_until(self.deadline);
            }
        }
        let holds = matter.holds_until.is_some();
        let ticket = Desk(&self.gateway).report(matter, asked_at).await.ok();
        let Some(ticket) = ticket.filter(|ticket| holds && ticket.state != State::Denied) else {
            return Err(refusal);
        };
        if self.held_for.as_ref().is_none_or(|earlier| earlier.reason != refusal.reason) {
            let details =
                Details { limit: refusal.limit, ticket: Some(&ticket.id), ..Details::default() };
            trail.record(Decision::Held, refusal.reason.as_str(), details);
        }
        self.held_for = Some(Box::new(refusal));
        // An approved ticket's grant is on its way.
        Ok(Duration::from_millis(if ticket.state == State::Open { 2000 } else { 20 }))
    }

    fn accept(&mut self, grant: Grant, ask: &Ask, trail: &Trail) -> Hold {
        self.admission.get_or_insert(grant);
        if ask.iteration {
            self.iteration = Iteration::Held;
        }
        if let Some(denial) = grant.waived {
            trail.observe(&self.explain(denial));
        } else if ask.observes && grant.output_cap.is_some_and(|cap| cap < ask.output) {
            let details = Details { output_cap: grant.output_cap, ..Details::default() };
            trail.record(Decision::Observed, "clamped", details);
        }
        Hold {
            amount: Spend { iterations: 0, ..grant.hold },
            output_cap: grant.output_cap.filter(|_| !ask.observes),
        }
    }

    fn explain(&self, denial: Denial) -> Refusal {
        Refusal::of_denial(
            denial,
            &self.chain[denial.level].id,
            &self.chain[self.chain.len() - 1].id,
        )
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.end(End::Abandoned);
    }
}
