//! Charges one call to its workflow: the call's iteration, and each attempt's reservation and cost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::budget::{
    AccountId, Breakdown, Chain, Denial, Ending, Grant, Level, Limit, Reservation, ReserveRequest,
    Settlement, Shortfall, Spend, ToolAccess, Unseen, Usd,
};
use crate::config::{OnOutage, Priority};
use crate::error::Refusal;
use crate::gateway::{Gateway, Place};
use crate::proxy::context::RequestContext;
use crate::runtime::clock;
use crate::store::{LeaseHandle, ReserveOutcome, StoreError};
use crate::telemetry::{Decision, DecisionReason, Details};
use crate::tickets::{Incident, State};
use crate::time::Timestamp;

/// If it is dropped before [`Billing::end`], the call was abandoned.
pub(super) struct Billing {
    gateway: Arc<Gateway>,
    /// Empty if the call is not metered.
    chain: Chain,
    lease: LeaseHandle,
    iteration: Iteration,
    /// Whether it has had any reservation.
    has_reserved: bool,
    admission: Option<Admission>,
    awaited_approval: Option<Box<Refusal>>,
    /// Whether a wait for budget that others hold has been recorded.
    has_waited: bool,
    has_met_outage: bool,
    /// Its place at the head of a queue for budget that others hold.
    place: Option<Place>,
    charged: Spend,
    /// What its dollar ceilings had unspent at its latest reservation, less what it has cost since.
    usd_left: Option<Usd>,
    /// What its attempts hold and have not yet settled.
    unsettled: Hold,
    /// Whether limits are only observed.
    observes: bool,
    cooldown: Duration,
    /// The tools of the loop that the call's history ends in, for its ticket.
    pub loop_tools: Vec<String>,
    began: Timestamp,
    deadline: Instant,
}

/// What the reservation that gave a call its iteration says of that iteration.
#[derive(Clone, Copy)]
pub(super) struct Admission {
    iteration: u64,
    pub tool_access: ToolAccess,
    /// Whether it is wound down because tokens or dollars are running out.
    pub is_low: bool,
    pub follows_wind_down: bool,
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
pub(super) enum CallEnd {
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
    pub amount: Spend,
    margin: Spend,
    pub unseen_endings: u8,
    pub output_cap: Option<u64>,
}

/// What one attempt is charged.
#[derive(Clone, Copy, Default)]
pub(super) struct Charge<'a> {
    pub upstream: &'a str,
    pub model: &'a str,
    pub amount: Spend,
    pub breakdown: Breakdown,
    /// Set if some of its output may not have been seen.
    pub unseen: Option<UnseenEnd>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnseenEnd {
    /// The provider dropped it at once, has hung, or can tell that its stream has no reader.
    Stopped,
    /// The provider may be working on it still, up to its cap.
    MayFinish,
}

pub(super) enum Reserved {
    Yes(Hold),
    /// It is worth asking again after [`Billing::wait`].
    Later(Delay),
}

pub(super) enum Delay {
    /// Calls in flight hold what it needs of this account, or calls that came earlier wait for that.
    Budget(AccountId, Option<BoxFuture<'static, ()>>),
    /// A person is deciding.
    Approval(BoxFuture<'static, ()>),
}

/// Why there is no reservation for something that a call can do without.
#[derive(PartialEq, Eq)]
pub(super) enum NoRoom {
    /// Calls in flight hold what it needs.
    Held,
    Refused,
}

impl Billing {
    pub fn new(context: &RequestContext, takes_iteration: bool, deadline: Instant) -> Self {
        let now = clock::wall();
        Self {
            gateway: Arc::clone(&context.gateway),
            chain: context.chain_at(now),
            lease: LeaseHandle::new(now),
            iteration: if takes_iteration { Iteration::Due } else { Iteration::Free },
            has_reserved: false,
            admission: None,
            awaited_approval: None,
            has_waited: false,
            has_met_outage: false,
            place: None,
            charged: Spend::default(),
            usd_left: None,
            unsettled: Hold::default(),
            observes: context.observes(),
            cooldown: context.snapshot.config.breaker.cooldown,
            loop_tools: Vec::new(),
            began: now,
            deadline,
        }
    }

    pub fn admission(&self) -> Option<Admission> {
        self.admission
    }

    pub fn iteration(&self) -> Option<u64> {
        self.admission.map(|it| it.iteration)
    }

    pub fn tool_access(&self) -> ToolAccess {
        self.admission.map(|it| it.tool_access).unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.tool_access() != ToolAccess::Full && !self.observes
    }

    /// The refusal that a person has been asked to lift, if the call is waiting for that.
    pub fn awaited_approval(&self) -> Option<&Refusal> {
        self.awaited_approval.as_deref()
    }

    pub fn counts_dollars(&self) -> bool {
        self.chain.iter().any(|link| link.limits.max_usd.is_some())
    }

    pub fn bounds_spend(&self) -> bool {
        self.chain.iter().any(|link| link.limits.bounds_spend())
    }

    pub fn is_low(&self) -> bool {
        self.admission.is_some_and(|it| it.is_low)
    }

    pub fn cost(&self) -> Usd {
        self.charged.usd
    }

    pub fn usd_left(&self) -> Option<Usd> {
        self.usd_left
    }

    /// Names the target that the next reservation is for.
    pub fn set_target(&mut self, upstream: &str, model: &str) {
        self.lease.set_target(&self.chain, upstream, model);
    }

    /// Reserves for one attempt. The call's first reservation also takes its iteration. Its first
    /// attempt goes behind the calls that are already waiting for budget, unless it generates nothing
    /// and so will soon be over.
    pub async fn reserve(
        &mut self,
        request: &ReserveRequest,
        is_first_attempt: bool,
        context: &RequestContext,
    ) -> Result<Reserved, Refusal> {
        if is_first_attempt
            && request.output > 0
            && self.place.is_none()
            && let Some(account) = self.gateway.budget_queues.find(&self.chain)
        {
            return Ok(Reserved::Later(Delay::Budget(account.clone(), None)));
        }
        let reserved = self.ask(request, context).await;
        if !matches!(reserved, Ok(Reserved::Later(Delay::Budget(..)))) {
            self.leave_queue();
        }
        reserved
    }

    pub async fn wait(&mut self, delay: Delay, context: &RequestContext) {
        let (account, released) = match delay {
            Delay::Approval(decided) => return decided.await,
            Delay::Budget(account, released) => (account, released),
        };
        if !std::mem::replace(&mut self.has_waited, true) {
            context.record(Decision::Held, DecisionReason::BudgetHeld, Details::default());
        }
        match self.place.as_ref().filter(|place| place.account == account).zip(released) {
            // A shared store is polled, so a release on this node is noticed sooner through the queue.
            Some((place, released)) => tokio::select! {
                () = released => {}
                () = place.released() => {}
            },
            None => {
                self.leave_queue();
                self.place = Some(self.gateway.budget_queues.join(account).await);
            }
        }
    }

    /// A call that waits for anything else must not hold up those that wait for budget.
    pub fn leave_queue(&mut self) {
        self.place = None;
    }

    async fn ask(
        &mut self,
        request: &ReserveRequest,
        context: &RequestContext,
    ) -> Result<Reserved, Refusal> {
        if self.chain.is_empty() {
            return Ok(Reserved::Yes(Hold::default()));
        }
        let config = &context.snapshot.config;
        let request = ReserveRequest {
            opens: !self.has_reserved,
            iteration: self.iteration == Iteration::Due,
            cooldown: self.cooldown,
            observes: config.envelope.observes,
            ..*request
        };
        // Both are taken before the store is asked, so that no person's decision can fall between its answer and the wait.
        let may_ask = context.claims.as_ref().filter(|claims| claims.asks);
        let decided =
            may_ask.map(|claims| self.gateway.store.wait_for_change(claims.own.id.clone()));
        let requested_at = clock::wall();
        let outcome = self.gateway.store.reserve(&mut self.lease, &self.chain, &request).await;
        if !matches!(outcome, Ok(ReserveOutcome::Denied(_))) {
            self.awaited_approval = None;
        }
        match outcome {
            Ok(ReserveOutcome::Reserved(reservation)) => {
                Ok(Reserved::Yes(self.accept(reservation, &request, context)))
            }
            Ok(ReserveOutcome::Busy { level, released }) => {
                let account = self.chain[level].id.clone();
                Ok(Reserved::Later(Delay::Budget(account, Some(released))))
            }
            // The workflow is not spent, so nobody needs to be brought in.
            Ok(ReserveOutcome::Denied(denial)) if request.least_output.is_some() => {
                Err(self.explain(denial))
            }
            Ok(ReserveOutcome::Denied(denial)) => {
                let left = (denial.limit == Limit::Usd).then(|| Usd::from_nanos(denial.left));
                self.usd_left = denial.usd_left.into_iter().chain(left).min();
                self.gateway.charged_budgets.note(&self.chain);
                let escalation = self.escalate((denial, &request), requested_at, context);
                let recheck = Box::pin(escalation).await?;
                Ok(Reserved::Later(Delay::Approval(Box::pin(async move {
                    if let Some(decided) = decided {
                        clock::before(clock::now() + recheck, decided).await;
                    }
                }))))
            }
            Err(StoreError::Unavailable) if config.on_outage == OnOutage::Allow => {
                self.gateway.metrics.unmetered_calls.inc();
                Ok(Reserved::Yes(Hold::default()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Reserves for a health check, or for an attempt beside another. It never waits or opens a ticket.
    pub async fn try_reserve(
        &mut self,
        request: ReserveRequest,
        context: &RequestContext,
    ) -> Result<Hold, NoRoom> {
        if self.chain.is_empty() {
            return Ok(Hold::default());
        }
        let request = ReserveRequest { observes: self.observes, ..request };
        match self.gateway.store.reserve(&mut self.lease, &self.chain, &request).await {
            Ok(ReserveOutcome::Reserved(reservation)) => {
                Ok(self.accept(reservation, &request, context))
            }
            Ok(ReserveOutcome::Busy { .. }) => Err(NoRoom::Held),
            Err(StoreError::Unavailable)
                if context.snapshot.config.on_outage == OnOutage::Allow =>
            {
                Ok(Hold::default())
            }
            Ok(ReserveOutcome::Denied(_)) | Err(_) => Err(NoRoom::Refused),
        }
    }

    /// Whether the call is metered, and has yet to get any reservation.
    pub fn is_unchecked(&self) -> bool {
        !self.has_reserved && !self.chain.is_empty()
    }

    /// Takes the call's iteration, if it has none yet, and checks that `smallest` could be paid for.
    pub async fn check_budget(
        &mut self,
        smallest: ReserveRequest,
        context: &RequestContext,
    ) -> Result<(), Refusal> {
        while self.is_unchecked() {
            match self.ask(&smallest, context).await? {
                Reserved::Later(Delay::Approval(decided)) => {
                    decided.await;
                    continue;
                }
                Reserved::Yes(hold) => self.settle(hold, Charge::default(), None),
                Reserved::Later(_) => {}
            }
            break;
        }
        Ok(())
    }

    /// Notes that the call is waiting out an outage. If it is abandoned before it has cost anything,
    /// it gets its iteration back, so that a client's timeouts cannot spend a workflow.
    pub fn note_outage(&mut self) {
        self.has_met_outage = true;
    }

    /// Ends an attempt, and in the same step the call if `end` is given.
    pub fn settle(&mut self, hold: Hold, charge: Charge<'_>, end: Option<CallEnd>) {
        let (Hold { amount: release, margin, .. }, Charge { upstream, model, amount, .. }) =
            (&hold, charge);
        self.unsettled.amount = self.unsettled.amount.minus(*release);
        self.unsettled.margin = self.unsettled.margin.minus(*margin);
        self.charged = self.charged.plus(amount);
        self.usd_left = self.usd_left.map(|left| left.minus(amount.usd));
        let unseen = charge.unseen.map(|end| Unseen {
            endings: hold.unseen_endings.saturating_add(1),
            doubt: if end == UnseenEnd::MayFinish {
                release.minus(amount)
            } else {
                Spend::default()
            },
        });
        let mut settlement = Settlement {
            release: *release,
            margin: *margin,
            charge: amount,
            unseen,
            upstream,
            model,
            breakdown: charge.breakdown,
            ending: None,
        };
        if let Some(end) = end
            && matches!(self.iteration, Iteration::Due | Iteration::Held)
        {
            let held = u64::from(self.iteration != Iteration::Due);
            let is_returned = match end {
                CallEnd::Unanswered | CallEnd::Unattempted => self.charged.is_zero(),
                CallEnd::Abandoned => self.has_met_outage && self.charged.is_zero(),
                CallEnd::Completed | CallEnd::Broken => false,
            };
            settlement.release.iterations = held;
            settlement.charge.iterations = if is_returned { 0 } else { held };
            settlement.ending = match end {
                CallEnd::Completed => Some(Ending::Completed),
                CallEnd::Broken | CallEnd::Unanswered => {
                    let now = clock::wall();
                    let (next_trial, took) = (now.plus(self.cooldown), now.since(self.began));
                    Some(Ending::Failed { next_trial, took })
                }
                CallEnd::Abandoned | CallEnd::Unattempted => None,
            };
            self.iteration = Iteration::Settled;
        }
        if !self.chain.is_empty()
            && settlement != (Settlement { upstream, model, ..Settlement::default() })
        {
            self.gateway.store.settle(&mut self.lease, &self.chain, &settlement);
            self.gateway.budget_queues.notify_release(&self.chain);
            self.gateway.charged_budgets.note(&self.chain);
        }
    }

    /// Ends the call, and releases anything that it still holds. Only the first end counts.
    pub fn end(&mut self, end: CallEnd) {
        self.leave_queue();
        let hold = std::mem::take(&mut self.unsettled);
        self.settle(hold, Charge::default(), Some(end));
    }

    /// Waits for what has been settled to be stored, so that a crash after the reply finds the exact charge.
    pub async fn stored(&mut self) {
        if !self.chain.is_empty() {
            self.gateway.store.settled().await;
        }
    }

    /// Opens a ticket for a denial. If the call is to wait for it, says how long at most before it looks again.
    async fn escalate(
        &mut self,
        (denial, request): (Denial, &ReserveRequest),
        requested_at: Timestamp,
        context: &RequestContext,
    ) -> Result<Duration, Refusal> {
        let (refusal, at) = (self.explain(denial), &self.chain[denial.level].id);
        if denial.limit.is_a_rate() || denial.limit == Limit::Kill {
            return Err(refusal);
        }
        let mut incident =
            Incident::new(refusal.reason.into(), Priority::Medium, context.claims.as_deref());
        incident.limit = refusal.limit.map(Into::into);
        if denial.limit == Limit::Loop {
            incident.tools.clone_from(&self.loop_tools);
        }
        // No approval lifts a tenant's or a key's ceiling, so there is nothing to wait for.
        if !at.is_shared() {
            incident.account = Some(at.clone());
            self.add_shortfall(&mut incident, request).await;
            if context.claims.as_ref().is_some_and(|claims| claims.asks) {
                incident.hold_until(self.deadline);
            }
        } else if let Ok(account) = self.gateway.store.shared_account(at).await {
            let level = Level::of(&account, &self.chain[denial.level]);
            incident.shortfall = Some(Shortfall::at(&level, request));
        }
        let holds = incident.holds_until.is_some();
        let ticket = self.gateway.tickets().report(incident, requested_at).await.ok();
        let Some(ticket) = ticket.filter(|ticket| holds && ticket.state != State::Denied) else {
            return Err(refusal);
        };
        if self.awaited_approval.as_ref().is_none_or(|earlier| earlier.reason != refusal.reason) {
            let details =
                Details { limit: refusal.limit, ticket: Some(&ticket.id), ..Details::default() };
            context.record(Decision::Held, refusal.reason, details);
        }
        self.awaited_approval = Some(Box::new(refusal));
        // An approved ticket's grant is on its way.
        Ok(Duration::from_millis(if ticket.state == State::Open { 2000 } else { 20 }))
    }

    /// Works out one grant that gets the call past every workflow's ceiling in its chain.
    async fn add_shortfall(&self, incident: &mut Incident, request: &ReserveRequest) {
        let own = &self.chain[self.chain.len() - 1].id;
        let Ok(accounts) = self.gateway.store.lineage(own).await else { return };
        let links = self.chain.iter().filter(|link| !link.id.is_shared());
        for (link, account) in links.zip(accounts) {
            let shortfall = Shortfall::at(&Level::of(&account.unwrap_or_default(), link), request);
            if shortfall.needed == Grant::default() {
                continue;
            }
            incident.shortfall = Some(incident.shortfall.unwrap_or_default().max(shortfall));
            if incident.account.as_ref() != Some(&link.id) {
                incident.also_short.push(link.id.clone());
            }
        }
    }

    fn accept(
        &mut self,
        reservation: Reservation,
        request: &ReserveRequest,
        context: &RequestContext,
    ) -> Hold {
        if !std::mem::replace(&mut self.has_reserved, true) && reservation.hold.iterations > 0 {
            let Reservation { iteration, tool_access, follows_wind_down, .. } = reservation;
            let is_low = reservation.low_level.is_some();
            self.admission = Some(Admission { iteration, tool_access, is_low, follows_wind_down });
        }
        if request.iteration {
            self.iteration = Iteration::Held;
        }
        if let Some(denial) = reservation.waived.filter(|it| it.limit == Limit::Loop) {
            let (limit, tools) = (Some(denial.limit.name()), Some(&*self.loop_tools));
            let details = Details { limit, tools, ..Details::default() };
            context.record(Decision::Observed, self.explain(denial).reason, details);
        } else if let Some(denial) = reservation.waived {
            context.observe(&self.explain(denial));
        } else if request.observes && reservation.output_cap.is_some_and(|cap| cap < request.output)
        {
            let details = Details { output_cap: reservation.output_cap, ..Details::default() };
            context.record(Decision::Observed, DecisionReason::Clamped, details);
        }
        let amount = Spend { iterations: 0, ..reservation.hold };
        let Reservation { margin, unseen_endings, output_cap, usd_left, .. } = reservation;
        self.unsettled.amount = self.unsettled.amount.plus(amount);
        self.unsettled.margin = self.unsettled.margin.plus(margin);
        self.usd_left = usd_left;
        Hold {
            amount,
            margin,
            unseen_endings,
            output_cap: output_cap.filter(|_| !request.observes),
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

impl Hold {
    /// What the attempt is taken to have cost, if its end is never seen.
    pub fn assumed(&self) -> Spend {
        self.amount.minus(self.margin)
    }
}

impl Drop for Billing {
    fn drop(&mut self) {
        self.end(CallEnd::Abandoned);
    }
}
