//! The attempt loop: it reserves for an attempt, runs it, passes its answer on and settles its cost.
//!
//! A stream's events are held back until the commit point: the first content, or under `whole`
//! delivery the end. Before it a failure leaves no trace at the client, and another target can be tried.

use http::HeaderMap;

use super::admit::Admitted;
use super::attempt::{Attempt, AttemptSettings, Progress};
use super::billing::{Billing, CallEnd, Hold, Reserved};
use super::client::{Client, Stage};
use super::failover::Failover;
use super::outbound::{Draft, Outbound};
use super::{Answer, CallError, recovery};
use crate::budget::Spend;
use crate::config::Priority;
use crate::dialect::estimate::Estimate;
use crate::dialect::{Class, Operation};
use crate::error::Reason;
use crate::idempotency::Effect;
use crate::proxy::context::RequestContext;
use crate::proxy::interruption::Interruption;
use crate::proxy::tools;
use crate::resilience::breaker::Outcome;
use crate::runtime::clock;
use crate::telemetry::{AttemptSpan, CallOutcome, Decision, DecisionReason, Details};
use crate::tickets::Incident;
use crate::transport::respond;
use crate::upstream::{self, Failure, Step};

/// Dropping it ends the attempt that is running, and charges what that had cost.
pub(super) struct Dispatch<'a> {
    context: &'a RequestContext,
    admitted: &'a mut Admitted,
    billing: &'a mut Billing,
    client: &'a mut Client,
    failover: Failover<'a>,
    running: Option<Running>,
    has_waited: bool,
}

/// An attempt, with what the call knows about it.
struct Running {
    attempt: Attempt,
    target: usize,
    number: u32,
    /// `None` once it has been settled.
    hold: Option<Hold>,
}

/// How an attempt ended.
#[derive(Clone, Copy)]
enum AttemptEnd<'f> {
    Answered,
    Failed(&'f Failure, Outcome),
    Interrupted,
}

impl<'a> Dispatch<'a> {
    /// `model` is the one that the client asked for.
    pub fn new(
        context: &'a RequestContext,
        model: &'a str,
        admitted: &'a mut Admitted,
        billing: &'a mut Billing,
        client: &'a mut Client,
    ) -> Self {
        let failover = Failover::new(context, model, admitted, billing.counts_dollars());
        Self { context, admitted, billing, client, failover, running: None, has_waited: false }
    }

    pub async fn run(&mut self) -> Result<Answer, CallError> {
        if let Some(answer) = self.count_tokens_locally() {
            return Ok(answer);
        }
        loop {
            // Boxed, so that a long stream does not keep the memory that only its start needs.
            Box::pin(self.start_attempt()).await?;
            match self.relay().await {
                Ok(answer) => return Ok(answer),
                Err(failure) => self.recover(failure)?,
            }
        }
    }

    /// Waits until a target and the budget both have room, and sends the request there.
    async fn start_attempt(&mut self) -> Result<(), CallError> {
        loop {
            let permits = match self.failover.next().await {
                Step::Start(permits) => permits,
                Step::Wait(wait) => {
                    self.check_admission().await?;
                    self.has_waited = true;
                    self.failover.wait(wait).await;
                    continue;
                }
                Step::RetryBudgetSpent(_) => continue,
                Step::GiveUp => {
                    self.check_admission().await?;
                    return Err(self.failover.give_up());
                }
                Step::OutOfTime => {
                    return Err(CallError::Interrupted(Interruption::Deadline(
                        self.admitted.deadline,
                    )));
                }
            };
            let Some(draft) = self.failover.draft(permits.target, &self.admitted.request) else {
                continue;
            };
            let wanted = self.failover.candidate(permits.target).reserve_request(self.admitted);
            match self.billing.reserve(wanted, self.context).await? {
                Reserved::Yes(hold) => {
                    self.send(permits, draft, hold).await;
                    return Ok(());
                }
                Reserved::Later(retry) => {
                    // The draft holds a copy of the body that no limit counts yet.
                    drop((permits, draft));
                    self.has_waited = true;
                    retry.await;
                }
            }
        }
    }

    /// Makes sure that the workflow may make this call at all, before it waits or is told that no
    /// target is available. A spent workflow must get its terminal refusal, not one that invites a retry.
    async fn check_admission(&mut self) -> Result<(), CallError> {
        let requests =
            self.failover.candidates().iter().map(|it| it.reserve_request(self.admitted));
        let cheapest = requests.min_by_key(|request| request.rates.output).unwrap_or_default();
        Ok(self.billing.check_admission(cheapest.at_its_smallest(), self.context).await?)
    }

    async fn send(&mut self, permits: upstream::Attempt, draft: Draft, hold: Hold) {
        let (context, target) = (self.context, permits.target);
        let number = self.client.begin_attempt(self.billing);
        self.failover.record_start(target, permits.is_retry, number);
        if number == 1 && !self.has_waited {
            let overhead = clock::now().duration_since(self.admitted.received);
            context.gateway.metrics.overhead.observe(overhead.as_secs_f64());
        }
        let candidate = self.failover.candidate(target);
        if context.observes() && self.billing.counts_dollars() && candidate.price.is_none() {
            context.record(Decision::Observed, Reason::ModelUnpriced, candidate.details());
        }

        let outbound = self.build_request(target, draft, hold.output_cap).await;
        let (candidate, admitted) = (self.failover.candidate(target), &*self.admitted);
        let settings = AttemptSettings::new(context, admitted, candidate);
        let span = context.trace.as_ref().map(|trace| {
            let (api, is_fallback) = (settings.upstream_api, candidate.role.is_fallback);
            AttemptSpan::for_model(trace, candidate.settings, (api, candidate.model), is_fallback)
        });
        let filter = tools::call_filter(context, &admitted.request, self.billing.tool_access());
        let attempt = Attempt::start(permits, outbound, settings, filter, span);
        self.running = Some(Running { attempt, target, number, hold: Some(hold) });
    }

    /// Which tools an iteration may use is known only once it has been reserved, so that comes first.
    async fn build_request(
        &mut self,
        target: usize,
        mut draft: Draft,
        output_cap: Option<u64>,
    ) -> Result<Outbound, Failure> {
        let candidate = self.failover.candidate(target);
        if let Some(reservation) = self.billing.admission()
            && self.admitted.wind_down(self.context, reservation).await?
        {
            draft.translate_again(candidate, &self.admitted.request)?;
        }
        draft.finish(self.context, self.admitted, candidate, output_cap)
    }

    /// Passes on what the running attempt produces, until its answer is complete or it fails.
    async fn relay(&mut self) -> Result<Answer, Failure> {
        loop {
            match self.attempt().next().await {
                Ok(Progress::Events) => self.send_events().await?,
                Ok(Progress::StreamComplete) => break,
                Ok(Progress::Whole(mut response)) => {
                    self.succeed();
                    *response.headers_mut() = self.reply_headers(response.headers());
                    return Ok(Answer::Whole(response.map(respond::whole)));
                }
                Err(mut failure) => {
                    Box::pin(self.attempt().prepare_error(&mut failure)).await;
                    // What came before the fault goes out, so that the result does not depend on
                    // how the network split the bytes.
                    if self.attempt().has_live_events() {
                        self.send_events().await?;
                    }
                    return Err(failure);
                }
            }
        }
        self.commit();
        self.succeed();
        self.send_events().await?;
        Box::pin(self.attempt().read_trailer()).await;
        self.send_events().await?;
        Ok(Answer::Streamed)
    }

    async fn send_events(&mut self) -> Result<(), Failure> {
        self.commit();
        let events = self.attempt().take_events();
        Ok(self.client.send(events).await?)
    }

    /// From here on no other attempt can follow, so the request is no longer kept.
    fn commit(&mut self) {
        if self.client.stage() == Stage::Open {
            let upstream_headers = self.attempt().take_stream_headers();
            self.client.commit(self.reply_headers(&upstream_headers));
            self.admitted.release();
        }
    }

    /// Settles a complete answer. This comes before its last bytes go out, so that the client's next
    /// call finds the balance up to date.
    fn succeed(&mut self) {
        self.client.mark_delivered();
        self.context.set_effect(Effect::Done);
        self.settle(AttemptEnd::Answered);
        let candidate = self.failover.candidate(self.running().target);
        candidate.upstream.circuits.learn(candidate.model);
        self.context.metrics().count(CallOutcome::Ok);
        if candidate.role.is_fallback {
            self.context.metrics().fallbacks.inc();
        }
    }

    /// Settles a failed attempt. It is an error if no other attempt can follow.
    fn recover(&mut self, mut failure: Failure) -> Result<(), CallError> {
        if let Failure::Provider(failure) = &mut failure
            && let Some(reply) = &mut failure.reply
        {
            *reply.headers_mut() = self.reply_headers(reply.headers());
        }
        let target = self.running().target;
        let candidate = self.failover.candidate(target);
        let (outcome, recovery) = recovery::classify(&failure, candidate.role);
        if outcome == Outcome::Failure
            && failure
                .error()
                .is_some_and(|it| matches!(it.class, Class::BadKey | Class::OutOfCredit))
        {
            let incident =
                Incident::new(failure.reason(), Priority::High, self.context.claims.as_deref());
            let upstream = Some(candidate.settings.name.clone());
            self.context.gateway.tickets().report_later(Incident { upstream, ..incident });
        }
        self.settle(AttemptEnd::Failed(&failure, outcome));
        self.running = None;

        if let Failure::Forbidden(tool) = &failure {
            let mask = tools::mask(self.context, self.billing.tool_access());
            return Err(CallError::Forbidden(tools::forbidden(&mask, tool)));
        }
        let is_committed = self.client.stage() != Stage::Open;
        self.failover.recover(target, failure, recovery, &self.admitted.request, is_committed)
    }

    /// Reports the running attempt to its upstream, charges the workflow and records the decision.
    /// Only the first call for an attempt counts.
    fn settle(&mut self, end: AttemptEnd<'_>) {
        let Some(Running { attempt, target, number, hold }) = &mut self.running else { return };
        let Some(hold) = hold.take() else { return };
        let (context, candidate) = (self.context, self.failover.candidate(*target));
        let (outcome, decision, reason, failure) = match end {
            // Counting tokens can work while generating does not, so it is no sign of health.
            AttemptEnd::Answered => {
                match self.admitted.request.endpoint.operation.spends_tokens() {
                    true => (Outcome::Success, Decision::Served, DecisionReason::Ok, None),
                    false => (Outcome::Neutral, Decision::Served, DecisionReason::Ok, None),
                }
            }
            AttemptEnd::Failed(failure, outcome) => {
                (outcome, Decision::Failed, failure.reason(), Some(failure))
            }
            AttemptEnd::Interrupted => {
                (Outcome::Neutral, Decision::Failed, DecisionReason::Interrupted, None)
            }
        };

        // The breaker comes first: settling wakes calls that would otherwise meet the same fault.
        let error = (decision == Decision::Failed).then_some(reason);
        let bill = attempt.close(outcome, failure, error, candidate.price);
        let charge = Spend {
            iterations: 0,
            input_tokens: bill.usage.input(),
            output_tokens: bill.usage.output,
            usd: bill.cost.unwrap_or_default(),
        };
        let call_end = matches!(end, AttemptEnd::Answered).then_some(CallEnd::Completed);
        self.billing.settle(hold, (candidate.model, charge), call_end);
        attempt.release_slot();

        if let calls @ 1.. = attempt.forbidden_calls() {
            let details = Details { calls: Some(calls), ..candidate.details() };
            context.record(Decision::Masked, Reason::ToolForbidden, details);
        }
        let text = failure.map(Failure::to_string);
        let details = Details {
            status: failure.and_then(|it| it.error()?.status),
            detail: text.as_deref(),
            api: candidate.translation.map(|target| target.api.as_str()),
            dropped: Some(attempt.dropped().names()).filter(|names| !names.is_empty()),
            attempt: Some(*number),
            iteration: self.billing.iteration(),
            input_tokens: Some(charge.input_tokens),
            output_tokens: Some(charge.output_tokens),
            usd: bill.cost,
            estimated: bill.is_estimated.then_some(true),
            ..candidate.details()
        };
        context.record(decision, reason, details);
    }

    /// No other API counts tokens in a form that could be translated, and a client that gets no count
    /// spends a whole call to find it out.
    fn count_tokens_locally(&mut self) -> Option<Answer> {
        let (context, request) = (self.context, &self.admitted.request);
        let is_due = request.endpoint.operation == Operation::CountTokens
            && self.failover.candidates().iter().all(|it| !it.is_native && it.target.translate);
        let input_tokens = is_due.then(|| request.input.tokens(Estimate::Typical))?;
        let count = request.endpoint.api.dialect().token_count(input_tokens)?;
        self.client.mark_delivered();
        context.metrics().count(CallOutcome::Ok);
        let details = Details { estimated: Some(true), ..Details::default() };
        context.record(Decision::Served, DecisionReason::Ok, details);
        Some(Answer::Whole(context.with_request_id(respond::json(&count))))
    }

    /// The headers that the client gets with a reply of the running attempt.
    fn reply_headers(&self, upstream: &HeaderMap) -> HeaderMap {
        let mut headers = self.failover.candidate(self.running().target).reply_headers(upstream);
        self.client.add_headers(self.billing, &mut headers);
        headers
    }

    fn running(&self) -> &Running {
        self.running.as_ref().expect("`run` starts an attempt before it relays one")
    }

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.running.as_mut().expect("`run` starts an attempt before it relays one").attempt
    }
}

impl Drop for Dispatch<'_> {
    fn drop(&mut self) {
        self.settle(AttemptEnd::Interrupted);
    }
}
