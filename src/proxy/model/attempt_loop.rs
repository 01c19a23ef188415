//! The attempt loop: it reserves for an attempt, runs it, passes its answer on and settles its cost.
//!
//! A stream's events are held back until the commit point: the first content, or under `whole`
//! delivery the end. Before it a failure leaves no trace at the client, and another target can be tried.
//!
//! While an attempt is silent, a `hedge` or a hang can start another beside it. Each has its own
//! reservation. The first to produce content is the only one that the client sees.
//!
//! An answer that stops at the gateway's own output cap is put aside, if none of it has gone out,
//! while the call asks for a longer one. The client gets it after all if that comes to nothing.
//! An empty answer is put aside in the same way while the other targets are tried.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use http::{HeaderMap, HeaderValue};

use super::admit::Admitted;
use super::attempt::{Attempt, AttemptSettings, Closed, Progress};
use super::billing::{Billing, CallEnd, Hold, NoRoom, Reserved};
use super::classify::{self, Recovery};
use super::demand::{Demand, Experience};
use super::failover::{FailedAttempt, Failover};
use super::outbound::{Draft, Outbound};
use super::output_cap::GatewayCap;
use super::requested::Requested;
use super::responder::{Responder, Stage};
use super::running::{AttemptEnd, Running};
use super::unseen::Assumption;
use super::{Answer, CallError, health_check};
use crate::budget::{History, Sharing};
use crate::config::Priority;
use crate::dialect::estimate::Estimate;
use crate::dialect::stored::Created;
use crate::dialect::{Api, Class};
use crate::error::{Kind, Reason};
use crate::gateway::AcceptedCap;
use crate::idempotency::Effect;
use crate::proxy::context::RequestContext;
use crate::proxy::interruption::Interruption;
use crate::proxy::{headers, tools};
use crate::resilience::breaker::Outcome;
use crate::resilience::health::Report;
use crate::resilience::silence::{Silence, Trigger};
use crate::runtime::{clock, pinned};
use crate::telemetry::{AttemptSpan, CallOutcome, Decision, DecisionReason, Details};
use crate::tickets::Incident;
use crate::transport::respond;
use crate::upstream::{self, Failure, Step};

/// Dropping it ends the attempts that are running, and charges what they had cost.
pub(super) struct AttemptLoop<'a> {
    context: &'a RequestContext,
    admitted: &'a mut Admitted,
    billing: &'a mut Billing,
    responder: &'a mut Responder,
    failover: Failover<'a>,
    /// Oldest first. There is at most one for each target.
    running: Vec<Running>,
    has_waited: bool,
    aside: Option<Box<AnswerAside>>,
    /// The target that has refused the cap which the gateway added, and what it is sent instead.
    accepted_cap: Option<(usize, AcceptedCap)>,
    /// How often the call has been repeated with another cap.
    cap_changes: u32,
}

/// A complete answer that has been charged, and that the client gets if no better one comes.
struct AnswerAside {
    running: Running,
    end: Progress,
    flaw: Flaw,
}

enum Flaw {
    /// It stopped at the gateway's cap. It has not yet been recorded.
    Short { closed: Box<Closed>, cap: u64 },
    /// It has been recorded as a failure.
    Empty,
}

impl<'a> AttemptLoop<'a> {
    /// `model` is the one that the client asked for.
    pub fn new(
        context: &'a RequestContext,
        model: &'a Requested,
        admitted: &'a mut Admitted,
        billing: &'a mut Billing,
        responder: &'a mut Responder,
    ) -> Self {
        let failover = Failover::new(context, model, admitted, billing.counts_dollars());
        let (running, has_waited) = (Vec::with_capacity(1), admitted.waiting_since.is_some());
        Self {
            context,
            admitted,
            billing,
            responder,
            failover,
            running,
            has_waited,
            aside: None,
            accepted_cap: None,
            cap_changes: 0,
        }
    }

    /// `None` if the config changed while the call was waiting out an outage.
    pub async fn run(&mut self) -> Result<Option<Answer>, CallError> {
        let can_count = self.failover.candidates().iter().any(|it| it.is_native);
        if !can_count && let Some(answer) = self.estimate_count() {
            return Ok(Some(answer));
        }
        let result = self.run_attempts().await;
        if result.as_ref().is_err_and(CallError::is_outage)
            && let Some(answer) = self.estimate_count()
        {
            return Ok(Some(answer));
        }
        let is_unanswered = !matches!(result, Ok(Some(_)) | Err(CallError::ClientGone))
            && self.responder.stage() == Stage::Open;
        match self.aside.take_if(|_| is_unanswered) {
            Some(aside) => Box::pin(self.deliver_aside(*aside)).await.map(Some),
            None => result,
        }
    }

    async fn run_attempts(&mut self) -> Result<Option<Answer>, CallError> {
        loop {
            // Boxed, so that a long stream does not keep the memory that only its start needs.
            let Some((index, progress)) = pinned(|| self.first_progress()).await? else {
                return Ok(None);
            };
            match self.relay(index, progress).await {
                Ok(Some(answer)) => return Ok(Some(answer)),
                Ok(None) => {}
                Err(failure) => self.recover(index, failure)?,
            }
        }
    }

    /// Starts attempts until one has content or fails, and returns its index in `running`.
    /// If it has content, the others are closed.
    async fn first_progress(
        &mut self,
    ) -> Result<Option<(usize, Result<Progress, Failure>)>, CallError> {
        loop {
            if self.running.is_empty() && !self.start_attempt().await? {
                return Ok(None);
            }
            let now = clock::now();
            let review = self.running.iter().filter_map(|it| it.silence.next_review(now)).min();
            let race = async {
                if let [only] = &mut self.running[..] {
                    return (0, only.attempt.next().await);
                }
                let all = self.running.iter_mut().map(|it| Box::pin(it.attempt.next()));
                let (progress, index, _) = select_all(all).await;
                (index, progress)
            };
            let first = match review {
                Some(at) => clock::before(at, race).await,
                None => Some(race.await),
            };
            match first {
                None => Box::pin(self.review_silence()).await,
                Some((index, progress))
                    if progress.is_ok() || self.running[index].attempt.has_content() =>
                {
                    self.close_all_but(index);
                    return Ok(Some((0, progress)));
                }
                Some(failed) => return Ok(Some(failed)),
            }
        }
    }

    /// Waits until a target and the budget both have room, and sends the request there. False if
    /// the config changed meanwhile.
    async fn start_attempt(&mut self) -> Result<bool, CallError> {
        loop {
            self.responder.pause().map_err(|_| CallError::ClientGone)?;
            let chosen = match self.failover.next(self.responder) {
                Step::Try(chosen) => chosen,
                Step::Wait(wait) if wait.outage.is_some() && self.aside.is_some() => {
                    return Ok(false);
                }
                Step::Wait(wait) => {
                    self.billing.leave_queue();
                    self.check_budget().await?;
                    let snapshot = &self.context.snapshot;
                    if wait.outage.is_some()
                        && !Arc::ptr_eq(snapshot, &self.context.gateway.snapshot())
                    {
                        self.admitted.waiting_since = self.failover.waiting_since();
                        return Ok(false);
                    }
                    if self.failover.waiting_since().is_some() {
                        self.billing.note_outage();
                    }
                    self.has_waited = true;
                    self.failover.wait(wait).await;
                    continue;
                }
                Step::RetryBudgetSpent(_) => continue,
                Step::GiveUp => {
                    self.check_budget().await?;
                    return Err(self.failover.give_up());
                }
                Step::OutOfTime => {
                    return Err(CallError::Interrupted(Interruption::Deadline(
                        self.admitted.deadline,
                    )));
                }
            };
            let Some(draft) = self.failover.draft(chosen.target, &self.admitted.request) else {
                continue;
            };
            let Some(permits) = self.failover.acquire(chosen).await else { continue };
            if self.is_spared_from_probing(&permits) {
                Box::pin(self.hand_probe_over(permits)).await?;
                continue;
            }
            let (mut demand, is_first) =
                (self.demand(chosen.target), self.responder.attempts() == 0);
            // A retry that the budget cannot pay for must not end a call that a cheaper target could answer.
            let is_optional = chosen.is_retry
                && self.billing.counts_dollars()
                && self.failover.has_ready_alternative(chosen.target);
            if is_optional {
                demand.request.least_output.get_or_insert(LEAST_RETRY_OUTPUT);
            }
            self.bill_to(chosen.target);
            let reserved = match self.billing.reserve(&demand.request, is_first, self.context).await
            {
                Err(refusal) if is_optional && refusal.reason.kind() == Kind::Terminal => {
                    self.failover.leave(chosen.target);
                    continue;
                }
                reserved => reserved?,
            };
            match reserved {
                Reserved::Yes(hold) => {
                    self.send(permits, draft, (&demand, hold), None).await;
                    return Ok(true);
                }
                Reserved::Later(delay) => {
                    // The draft holds a copy of the body that no limit counts yet.
                    drop((permits, draft));
                    self.has_waited = true;
                    self.billing.wait(delay, self.context).await;
                }
            }
        }
    }

    fn demand(&self, target: usize) -> Demand {
        let (context, candidate) = (self.context, self.failover.candidate(target));
        let key = candidate.recent_calls_key(context).filter(|_| self.admitted.bounds_spend);
        let learned = key.and_then(|key| context.gateway.recent_calls.get(key));
        let (learned, none) = (learned.as_ref().map(|it| it.read()), History::default());
        let accepted_cap = self.accepted_cap.filter(|(at, _)| *at == target).map(|(_, cap)| cap);
        let experience = Experience {
            history: learned.as_ref().map_or(&none, |it| &it.history),
            accepted_cap: accepted_cap.or_else(|| learned.as_ref()?.accepted_cap),
            cut_at: self.cut_at(),
        };
        let mut demand = Demand::of(candidate, self.admitted, experience, clock::wall());
        let may_hedge = context.snapshot.config.routes[self.admitted.route.index].hedge.is_some()
            && self.running.is_empty()
            && self.failover.has_alternative(target);
        if may_hedge && demand.request.sharing == Sharing::TakesFree {
            demand.request.sharing = Sharing::LeavesHalf;
        }
        demand
    }

    /// A probe of a hung target would keep this call waiting, so it makes none if it has somewhere else to go.
    fn is_spared_from_probing(&self, permits: &upstream::AttemptPermit) -> bool {
        let (target, candidate) = (permits.target, self.failover.candidate(permits.target));
        permits.is_probe()
            && !self.suspect(target).is_zero()
            && candidate.circuit().liveness(&candidate.settings.breaker, clock::now()).is_hung
            && self.failover.has_ready_alternative(target)
    }

    /// Has a health check take over a probe's permits.
    async fn hand_probe_over(&mut self, permits: upstream::AttemptPermit) -> Result<(), CallError> {
        let target = permits.target;
        self.check_budget().await?;
        health_check::start(self.context, self.admitted, self.failover.candidate(target), permits);
        self.failover.leave_hung(target);
        Ok(())
    }

    /// The silence after which a target is checked, or zero for never. No request for an image or for
    /// sound is small enough to be a health check.
    fn suspect(&self, target: usize) -> Duration {
        match self.admitted.request.order {
            Some(_) => Duration::ZERO,
            None => self.failover.candidate(target).settings.timeouts.suspect,
        }
    }

    /// Checks the targets that have been silent for too long, and starts the next one if that is due.
    async fn review_silence(&mut self) {
        let (now, mut trigger) = (clock::now(), None);
        for Running { target, silence, .. } in &mut self.running {
            let candidate = self.failover.candidate(*target);
            let liveness = candidate.circuit().liveness(&candidate.settings.breaker, now);
            silence.has_alternative = self.failover.has_alternative(*target);
            if silence.needs_check(&liveness, now)
                && let Some(permits) = self.failover.health_check(*target)
            {
                health_check::start(self.context, self.admitted, candidate, permits);
            }
            // Only the newest attempt can start another.
            trigger = silence.trigger(&liveness, now);
        }

        let Some(trigger) = trigger.filter(|_| !self.responder.is_detached()) else { return };
        let Some(chosen) = self.failover.next_beside(trigger) else { return };
        let Some(draft) = self.failover.draft(chosen.target, &self.admitted.request) else {
            return;
        };
        let Some(permits) = self.failover.acquire(chosen).await else { return };
        let demand = self.demand(permits.target);
        self.bill_to(permits.target);
        match self.billing.try_reserve(demand.request, self.context).await {
            Ok(hold) => self.send(permits, draft, (&demand, hold), Some(trigger)).await,
            // The hung attempt holds budget that the next one needs.
            Err(NoRoom::Held) if trigger == Trigger::Hang => {
                let newest = self.running.len() - 1;
                self.settle(newest, AttemptEnd::Abandoned(DecisionReason::Hung));
                self.failover.leave_hung(self.running.remove(newest).target);
            }
            Err(_) => {}
        }
    }

    fn bill_to(&mut self, target: usize) {
        let candidate = self.failover.candidate(target);
        self.billing.set_target(&candidate.settings.name, candidate.model);
    }

    /// Makes sure that the workflow may make this call at all, before it waits or is told that no
    /// target is available. A spent workflow must get its terminal refusal, not one that invites a retry.
    async fn check_budget(&mut self) -> Result<(), CallError> {
        if !self.billing.is_unchecked() {
            return Ok(());
        }
        // The check may wait for a person.
        self.failover.leave_queue();
        let requests = (0..self.failover.candidates().len()).map(|it| self.demand(it).request);
        let cheapest = requests.min_by_key(|request| request.output_rate).unwrap_or_default();
        Ok(Box::pin(self.billing.check_budget(cheapest.at_its_smallest(), self.context)).await?)
    }

    async fn send(
        &mut self,
        permits: upstream::AttemptPermit,
        draft: Draft,
        (demand, hold): (&Demand, Hold),
        trigger: Option<Trigger>,
    ) {
        let (context, target) = (self.context, permits.target);
        let number = self.responder.begin_attempt(self.billing);
        self.failover.start(target, permits.is_retry, number, trigger);
        if number == 1 && !self.has_waited {
            let overhead = clock::now().duration_since(self.admitted.received);
            context.gateway.metrics.overhead.observe(overhead.as_secs_f64());
        }
        let candidate = self.failover.candidate(target);
        if context.observes()
            && self.billing.counts_dollars()
            && candidate.unpriced(&self.admitted.request).is_some()
        {
            context.record(Decision::Observed, Reason::ModelUnpriced, candidate.details());
        }

        let cap = GatewayCap::of(&self.admitted.request, candidate, demand, hold.output_cap);
        // A cap that is there only because the target's API requires one is no decision.
        if let Some(GatewayCap { tokens, reason, .. }) =
            cap.filter(|it| !it.is_added || hold.output_cap.is_some())
        {
            context.record(
                Decision::Clamped,
                reason,
                Details { output_cap: Some(tokens), ..candidate.details() },
            );
        }
        let outbound = self.build_request(target, draft, demand, cap).await;
        let (candidate, admitted) = (self.failover.candidate(target), &*self.admitted);
        let silence = Silence {
            since: clock::now(),
            suspect: self.suspect(target),
            hedge: context.snapshot.config.routes[admitted.route.index].hedge,
            is_probe: permits.is_probe(),
            has_alternative: self.failover.has_alternative(target),
        };
        let mut settings =
            AttemptSettings::new(context, admitted, candidate, silence.has_alternative);
        settings.output_cap = cap.map(|cap| cap.tokens).or(settings.output_cap);
        settings.input_tokens = demand.likely.tokens;
        let reasons_silently = settings.streams
            && settings.upstream_api == Api::Chat
            && candidate.settings.quirks.reasoning_models.contains(candidate.model);
        settings.assumption = Assumption::new(demand, &hold, reasons_silently);
        if admitted.request.extras.is_background && candidate.is_native {
            settings.assumption = settings.assumption.in_background(&hold);
        }
        let span = context.trace.as_ref().map(|trace| {
            let (api, is_fallback) = (settings.upstream_api, candidate.role.is_fallback);
            AttemptSpan::for_model(trace, candidate.settings, (api, candidate.model), is_fallback)
        });
        let filter = tools::call_filter(context, &admitted.request, self.billing.tool_access());
        let mut attempt = Attempt::start(permits, outbound, settings, filter, span);
        attempt.collect(Created::by(&admitted.request, admitted.objects.reuses_container));
        let mut running = Running::new(attempt, target, silence, number, hold);
        let learns =
            admitted.bounds_spend && !admitted.is_strict && admitted.request.order.is_none();
        running.cap = cap;
        running.prompt = learns.then(|| (demand.prompt.clone(), clock::wall()));
        self.running.push(running);
    }

    /// Which tools an iteration may use is known only once it has been reserved, so that comes first.
    async fn build_request(
        &mut self,
        target: usize,
        mut draft: Draft,
        demand: &Demand,
        cap: Option<GatewayCap>,
    ) -> Result<Outbound, Failure> {
        let candidate = self.failover.candidate(target);
        if let Some(admission) = self.billing.admission()
            && self.admitted.wind_down(self.context, admission).await?
        {
            draft.translate_again(candidate, &self.admitted.request)?;
        }
        let usd_left = self.billing.usd_left().filter(|_| !self.context.observes());
        let tool_limits = demand.tool_limits(self.admitted, usd_left);
        draft.finish(self.context, self.admitted, candidate, cap.map(|cap| cap.tokens), tool_limits)
    }

    fn close_all_but(&mut self, winner: usize) {
        for index in (0..self.running.len()).rev().filter(|index| *index != winner) {
            self.settle(index, AttemptEnd::Abandoned(DecisionReason::LostRace));
            let Running { target, silence, .. } = self.running.remove(index);
            // If every call is hedged before its own check is due, a hang must still be noticed.
            if index < winner {
                self.failover.candidate(target).circuit().note_silence(silence.since);
            }
            self.failover.stop(target);
        }
    }

    /// Passes on what an attempt produces, from `progress` on, until its answer is complete or it fails.
    /// `None` if the answer has been put aside.
    async fn relay(
        &mut self,
        index: usize,
        mut progress: Result<Progress, Failure>,
    ) -> Result<Option<Answer>, Failure> {
        let end = loop {
            match progress {
                Ok(Progress::Content) => {}
                Ok(Progress::Events) => self.send_events(index).await?,
                Ok(end) => break end,
                Err(mut failure) => {
                    Box::pin(self.running[index].attempt.prepare_error(&mut failure)).await;
                    if matches!(&failure, Failure::Provider(it) if it.reply.is_some()) {
                        self.record_objects(index).await;
                    }
                    // What came before the fault goes out, so that the result does not depend on
                    // how the network split the bytes.
                    if self.running[index].attempt.has_live_events() {
                        self.send_events(index).await?;
                    }
                    return Err(failure);
                }
            }
            progress = self.running[index].attempt.next().await;
        };

        // Counting tokens can work while generating does not, so it is no sign of health.
        let generates = self.admitted.request.endpoint.operation.spends_tokens();
        let answered =
            AttemptEnd::Answered(if generates { Report::Success } else { Report::Neutral });
        let longer = self.running[index].cut_by().filter(|cap| {
            cap.reason == DecisionReason::Budget
                && cap.is_nearly_reached(self.running[index].attempt.usage().output)
                && self.responder.stage() == Stage::Open
                && self.cap_changes < MAX_CAP_CHANGES
                && !self.responder.is_detached()
        });
        self.discard_aside();
        let Some(cap) = longer else {
            // This comes before the last bytes go out, so that the client's next call finds the
            // balance up to date.
            self.settle(index, answered);
            return self.deliver(index, end).await.map(Some);
        };
        let mut running = self.running.remove(index);
        let candidate = self.failover.candidate(running.target);
        let closed = running.settle(answered, None, self.context, candidate, self.billing);
        self.failover.repeat(running.target, DecisionReason::Truncated);
        let flaw = closed.map(|it| Flaw::Short { closed: Box::new(it), cap: cap.tokens });
        self.aside = flaw.map(|flaw| Box::new(AnswerAside { running, end, flaw }));
        self.cap_changes += 1;
        Ok(None)
    }

    async fn deliver_aside(&mut self, aside: AnswerAside) -> Result<Answer, CallError> {
        let AnswerAside { running, end, flaw } = aside;
        match flaw {
            Flaw::Short { closed, .. } => {
                self.record(&running, AttemptEnd::Answered(Report::Success), &closed);
            }
            Flaw::Empty => {
                let details = self.failover.candidate(running.target).details();
                self.context.record(Decision::Served, DecisionReason::EmptyAnswer, details);
            }
        }
        self.running.push(running);
        self.close_all_but(self.running.len() - 1);
        self.billing.end(CallEnd::Completed);
        self.deliver(0, end).await.map_err(|_| CallError::ClientGone)
    }

    fn discard_aside(&mut self) {
        if let Some(aside) = self.aside.take()
            && let Flaw::Short { closed, .. } = &aside.flaw
        {
            self.record(&aside.running, AttemptEnd::Abandoned(DecisionReason::Truncated), closed);
        }
    }

    /// The cap at which the answer that is put aside stopped, if it did.
    fn cut_at(&self) -> Option<u64> {
        match self.aside.as_ref()?.flaw {
            Flaw::Short { cap, .. } => Some(cap),
            Flaw::Empty => None,
        }
    }

    /// Gives the client what it does not yet have of a complete answer, which has been settled.
    async fn deliver(&mut self, index: usize, end: Progress) -> Result<Answer, Failure> {
        self.record_objects(index).await;
        if let Progress::Whole(mut response) = end {
            self.succeed(index);
            *response.headers_mut() = self.reply_headers(index, response.headers());
            return Ok(Answer::Whole(response.map(respond::whole)));
        }
        // Boxed, so that a stream keeps no room for this until it ends.
        Box::pin(self.end_stream(index)).await.map(|()| Answer::Streamed)
    }

    async fn end_stream(&mut self, index: usize) -> Result<(), Failure> {
        self.billing.stored().await;
        self.commit(index);
        self.succeed(index);
        self.send_events(index).await?;
        self.running[index].attempt.read_trailer().await;
        self.send_events(index).await
    }

    async fn send_events(&mut self, index: usize) -> Result<(), Failure> {
        self.record_objects(index).await;
        self.commit(index);
        Ok(self.responder.send(self.running[index].attempt.take_events()).await?)
    }

    async fn record_objects(&mut self, index: usize) {
        let Running { attempt, target, .. } = &mut self.running[index];
        self.admitted.objects.record(self.context, self.failover.candidate(*target), attempt).await;
    }

    /// From here on no other attempt can follow, so the request is no longer kept.
    fn commit(&mut self, index: usize) {
        if self.responder.stage() == Stage::Open {
            let upstream_headers = self.running[index].attempt.take_stream_headers();
            self.responder.commit(self.reply_headers(index, &upstream_headers));
            self.admitted.release();
        }
    }

    fn succeed(&mut self, index: usize) {
        self.responder.mark_delivered();
        self.context.set_effect(Effect::Done);
        let candidate = self.failover.candidate(self.running[index].target);
        if let Some(GatewayCap { tokens, reason, .. }) = self.running[index].cut_by() {
            self.context.gateway.metrics.truncated_answers.inc();
            let details = Details { output_cap: Some(tokens), ..candidate.details() };
            self.context.record(Decision::Truncated, reason, details);
        }
        candidate.upstream.circuits.learn(candidate.model);
        self.context.metrics().count(CallOutcome::Ok);
        if candidate.role.is_fallback {
            self.context.metrics().fallbacks.inc();
        }
    }

    /// Settles a failed attempt. It is an error if no other attempt can follow.
    fn recover(&mut self, index: usize, mut failure: Failure) -> Result<(), CallError> {
        if self.change_refused_cap(index, &failure) {
            return Ok(());
        }
        if let Failure::Provider(failure) = &mut failure {
            failure.error.discount_echo(self.admitted.request.root());
            if let Some(reply) = &mut failure.reply {
                *reply.headers_mut() = self.reply_headers(index, reply.headers());
            }
        }
        let target = self.running[index].target;
        let (candidate, class) =
            (self.failover.candidate(target), failure.error().map(|it| it.class));
        let (outcome, mut recovery) = classify::classify(&failure, candidate.role);
        let report = match (outcome, candidate.role.scope) {
            (Outcome::Failure, _) => failure.report(candidate.upstream),
            (Outcome::Success, _) => Report::Success,
            (_, Some(scope))
                if recovery == Recovery::RetryOrRelay && class == Some(Class::RateLimited) =>
            {
                Report::ScopeLimited { scope, retry_after: failure.retry_after() }
            }
            (Outcome::Neutral, _) => Report::Neutral,
        };
        self.open_ticket(target, &failure, outcome);
        let closed = self.settle(index, AttemptEnd::Failed(&failure, report));
        let (is_isolated, is_billed) =
            closed.map_or((false, false), |it| (it.is_isolated, it.is_billed));
        let mut running = self.running.remove(index);
        if let Some(end) = running.attempt.take_empty_answer().filter(|_| self.cut_at().is_none()) {
            self.aside = Some(Box::new(AnswerAside { running, end, flaw: Flaw::Empty }));
        }

        if let Failure::Forbidden(tool) = &failure {
            let mask = tools::mask(self.context, self.billing.tool_access());
            return Err(CallError::Forbidden(tools::forbidden(
                (&mask, self.billing.is_low()),
                tool,
            )));
        }
        // An attempt that was started on the side does not end the call while an earlier one may
        // still answer. A safety stop does.
        if index > 0
            && matches!(recovery, Recovery::Relay | Recovery::Stop)
            && class != Some(Class::SafetyStop)
        {
            recovery = Recovery::Elsewhere;
        }
        let failed = FailedAttempt { target, failure, recovery, report, is_isolated, is_billed };
        self.failover.recover(failed, &self.admitted.request, self.responder)
    }

    /// If a target may have refused the cap that the gateway added, settles the attempt and has the
    /// next one use another. Says whether it did.
    fn change_refused_cap(&mut self, index: usize, failure: &Failure) -> bool {
        let Running { target, cap, .. } = self.running[index];
        let candidate = self.failover.candidate(target);
        let may_repeat =
            self.responder.stage() == Stage::Open && self.cap_changes < MAX_CAP_CHANGES;
        let Some((cap, error)) = cap.zip(failure.error()).filter(|_| may_repeat) else {
            return false;
        };
        let may_omit = !candidate.upstream_api(&self.admitted.request).profile().requires_cap;
        let is_first = self.accepted_cap.is_none_or(|(at, _)| at != target);
        let Some(accepted) = cap.after_refusal(error, may_omit, is_first) else { return false };

        // The other refusals depend on the prompt or on the moment.
        if let (Class::Caller | Class::Unsupported, Some(key)) =
            (error.class, candidate.recent_calls_key(self.context))
        {
            self.context.gateway.recent_calls.update(key, |it| it.accepted_cap = Some(accepted));
        }
        self.settle(index, AttemptEnd::Failed(failure, Report::Neutral));
        self.running.remove(index);
        self.failover.repeat(target, DecisionReason::CapRefused);
        (self.accepted_cap, self.cap_changes) = (Some((target, accepted)), self.cap_changes + 1);
        true
    }

    /// Brings in a person if an upstream's account has failed, or if the provider has stopped the agent.
    fn open_ticket(&self, target: usize, failure: &Failure, outcome: Outcome) {
        let Some(error) = failure.error() else { return };
        let upstream = match error.class {
            Class::BadKey | Class::OutOfCredit if outcome == Outcome::Failure => {
                Some(self.failover.candidate(target).settings.name.clone())
            }
            Class::SafetyStop if error.blames_agent() => None,
            _ => return,
        };
        let incident =
            Incident::new(failure.reason(), Priority::High, self.context.claims.as_deref());
        self.context.gateway.tickets().report_later(Incident { upstream, ..incident });
    }

    /// Charges and records an attempt. An answer ends the call too.
    fn settle(&mut self, index: usize, end: AttemptEnd<'_>) -> Option<Closed> {
        let running = &mut self.running[index];
        let candidate = self.failover.candidate(running.target);
        let call_end = matches!(end, AttemptEnd::Answered(_)).then_some(CallEnd::Completed);
        let closed = running.settle(end, call_end, self.context, candidate, self.billing)?;
        self.record(&self.running[index], end, &closed);
        Some(closed)
    }

    fn record(&self, running: &Running, end: AttemptEnd<'_>, closed: &Closed) {
        running.record(
            (end, closed),
            self.context,
            self.failover.candidate(running.target),
            self.billing,
        );
    }

    /// No other API counts tokens in a form that could be translated, and a client that gets no count
    /// spends a whole call to find it out.
    fn estimate_count(&mut self) -> Option<Answer> {
        let (context, request) = (self.context, &self.admitted.request);
        let input_tokens =
            self.failover.may_estimate().then(|| request.input.tokens(Estimate::Typical))?;
        let count = request.endpoint.api.dialect().token_count(input_tokens)?;
        self.responder.mark_delivered();
        context.metrics().count(CallOutcome::Ok);
        let details = Details { estimated: Some(true), ..Details::default() };
        context.record(Decision::Served, DecisionReason::Ok, details);
        Some(Answer::Whole(context.with_request_id(respond::json(&count))))
    }

    /// The headers that the client gets with an attempt's reply.
    fn reply_headers(&self, index: usize, upstream: &HeaderMap) -> HeaderMap {
        let mut headers =
            self.failover.candidate(self.running[index].target).reply_headers(upstream);
        self.responder.add_headers(self.billing, &mut headers);
        if self.running[index].cut_by().is_some() {
            headers.insert(headers::TRUNCATED, HeaderValue::from_static("true"));
        }
        headers
    }
}

impl Drop for AttemptLoop<'_> {
    fn drop(&mut self) {
        self.discard_aside();
        for index in 0..self.running.len() {
            self.settle(index, AttemptEnd::Abandoned(DecisionReason::Interrupted));
        }
    }
}

const MAX_CAP_CHANGES: u32 = 4;
/// With room for less than this, the next target is a better use of the budget than a retry.
const LEAST_RETRY_OUTPUT: u64 = 1024;
