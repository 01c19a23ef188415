//! The attempt loop: it carries out the [`Plan`]'s steps and tells it what came of them.

use std::time::Instant;

use serde_json::json;

use super::attempt::Attempt;
use super::meter::Reserved;
use super::outbound::Draft;
use super::targets::{self, Asked, Candidate, Needs, Setback};
use super::{Answer, Call, Halt, Stage};
use crate::api::estimate::Estimate;
use crate::api::{Api, Operation};
use crate::budget::Ask;
use crate::gateway::Snapshot;
use crate::proxy::failure::{Failure, Next, Rejection};
use crate::proxy::interruption::Interruption;
use crate::proxy::respond;
use crate::refusal::{Reason, Refusal};
use crate::route::{Plan, Readiness, Step};
use crate::telemetry::{CallOutcome, Decision, Details};
use crate::{clock, cluster};

pub(super) struct Dispatch<'a> {
    call: &'a mut Call,
    snapshot: &'a Snapshot,
    plan: Plan,
    candidates: Vec<Candidate<'a>>,
    /// For each candidate, why it has not answered.
    setbacks: Vec<Option<Setback>>,
    /// The reason of the latest setback, which is also the reason for whatever is tried next.
    cause: Option<&'static str>,
    /// An error that the client gets if no other target answers.
    rejection: Option<Box<Rejection>>,
    input_tokens: u64,
    has_waited: bool,
    /// A target that has turned down the reasoning in the history, and is now sent none.
    without_reasoning: Option<usize>,
}

impl<'a> Dispatch<'a> {
    pub fn new(call: &'a mut Call, snapshot: &'a Snapshot, model: &'a str) -> Self {
        let (admitted, config) = (&call.admitted, &snapshot.config);
        let has_key = admitted.forwarded.key.is_some();
        let asked = Asked { request: &admitted.request, model, has_key };
        let candidates = Candidate::all(snapshot, admitted.route, asked);
        let order = config.routes[admitted.route].order(&mut fastrand::Rng::new());
        let request = &admitted.request;
        let spends = request.endpoint.operation.spends_tokens();
        Self {
            plan: Plan::new(order, config.retry, admitted.deadline.last_start()),
            setbacks: candidates.iter().map(|_| None).collect(),
            input_tokens: if spends { request.input.tokens(config.envelope.estimate) } else { 0 },
            cause: None,
            rejection: None,
            has_waited: false,
            without_reasoning: None,
            candidates,
            snapshot,
            call,
        }
    }

    pub async fn run(&mut self) -> Result<Answer, Halt> {
        if let Some(answer) = self.count_locally() {
            return Ok(answer);
        }
        self.rule_out_unfit();
        loop {
            let now = clock::now();
            if now > self.call.admitted.deadline.last_start() {
                return Err(self
                    .call
                    .interrupted(Interruption::Deadline(self.call.admitted.deadline)));
            }
            let (candidates, tokens) = (&self.candidates, self.expected_tokens());
            match self.plan.next(now, |target| candidates[target].readiness(tokens, now)) {
                Step::Try { target, is_retry } => {
                    if let Some(answer) = self.try_target(target, is_retry, now).await? {
                        return Ok(answer);
                    }
                }
                Step::Wait { until, full } => {
                    self.gain_admission().await?;
                    self.has_waited = true;
                    match full.map(|target| &self.candidates[target].upstream.load) {
                        Some(load) => drop(clock::before(until, load.vacancy()).await),
                        None => clock::sleep_until(until).await,
                    }
                }
                Step::GiveUp => {
                    self.gain_admission().await?;
                    self.note_passed_over(None, now);
                    let exhausted = || targets::exhausted(&self.candidates, &self.setbacks).into();
                    return Err(self.rejection.take().map_or_else(exhausted, Halt::Rejected));
                }
            }
        }
    }

    /// `None` if the plan is to be asked again.
    async fn try_target(
        &mut self,
        target: usize,
        is_retry: bool,
        now: Instant,
    ) -> Result<Option<Answer>, Halt> {
        let Candidate { upstream, settings, model, .. } = self.candidates[target];
        if is_retry && !upstream.load.may_retry(now) {
            self.call.trail.record(
                Decision::Skipped,
                "retry_budget_spent",
                self.candidates[target].details(),
            );
            self.plan.rule_out(|other| other == target);
            return Ok(None);
        }
        let Some(draft) = self.draft(target) else { return Ok(None) };
        // Another call may have taken the last slot, or the probe, since the plan looked.
        let Some(slot) = upstream.load.occupy(settings.capacity, self.expected_tokens(), now)
        else {
            return Ok(None);
        };
        let (store, circuit) = (&self.call.trail.gateway.store, upstream.circuits.find(model));
        let Some(permit) = cluster::admit(store, circuit, settings.breaker, now).await else {
            return Ok(None);
        };

        let ask = self.ask(target);
        let hold = match self.call.meter.reserve(ask, &self.call.trail).await? {
            Reserved::Granted(hold) => hold,
            Reserved::Busy(released) => {
                // The draft holds a copy of the body that no limit counts yet.
                drop((slot, permit, draft));
                self.has_waited = true;
                released.await;
                return Ok(None);
            }
        };

        self.note_start(target, is_retry, now);
        let candidate = &self.candidates[target];
        let mut attempt =
            Attempt::new(self.call, candidate, (slot, permit, hold), self.input_tokens);
        let mut failure = match attempt.run(draft).await {
            Ok(answer) => return Ok(Some(answer)),
            Err(failure) => failure,
        };
        let next = attempt.fail(&mut failure);
        let next = self.second_chance(target, &failure).unwrap_or(next);
        self.recover(target, failure, next).map(|()| None)
    }

    /// `None` if the target turns out not to be able to take this request.
    fn draft(&mut self, target: usize) -> Option<Draft> {
        let (candidate, request) = (&self.candidates[target], &self.call.admitted.request);
        let mut provenance = candidate.provenance(request.endpoint.api, &self.candidates);
        provenance.is_foreign |= self.without_reasoning == Some(target);
        match self.candidates[target].prepare(request) {
            Ok(translated) => Some(Draft { translated, provenance }),
            Err(setback) => {
                self.plan.rule_out(|other| other == target);
                self.setbacks[target] = Some(setback);
                None
            }
        }
    }

    /// Some errors are the caller's only on a route with one upstream. Among several, they say that
    /// part of the history came from another, which nothing in the request tells beforehand.
    fn second_chance(&mut self, target: usize, failure: &Failure) -> Option<Next> {
        let (candidate, request) = (&self.candidates[target], &self.call.admitted.request);
        let provenance = candidate.provenance(request.endpoint.api, &self.candidates);
        let error = failure.error().filter(|_| provenance.is_mixed && candidate.is_native)?;
        if error.code.as_deref() == Some("previous_response_not_found") {
            return request.provider_state().map(|_| Next::ElsewhereOrRelay);
        }
        let is_news = !provenance.is_foreign && self.without_reasoning != Some(target);
        (is_news && error.blames_reasoning() && self.call.stage == Stage::Open).then(|| {
            self.without_reasoning = Some(target);
            Next::Again
        })
    }

    /// No other API counts tokens in a form that could be translated, and a client that gets no count
    /// spends a whole call to find it out.
    fn count_locally(&mut self) -> Option<Answer> {
        let Call { admitted, trail, stage, .. } = &mut *self.call;
        let (endpoint, estimate) = (&admitted.request.endpoint, Estimate::Typical);
        let is_due = endpoint.operation == Operation::CountTokens
            && endpoint.api != Api::Gemini
            && self.candidates.iter().all(|it| !it.is_native && it.target.translate);
        let input_tokens = is_due.then(|| admitted.request.input.tokens(estimate))?;
        *stage = Stage::Delivered;
        trail.meters().count(CallOutcome::Ok);
        trail.record(
            Decision::Served,
            "ok",
            Details { estimated: Some(true), ..Details::default() },
        );
        let mut count = json!({ "input_tokens": input_tokens });
        if endpoint.api == Api::Responses {
            count["object"] = "response.input_tokens".into();
        }
        Some(Answer::Whole(trail.stamp(respond::json(&count))))
    }

    /// Tells the plan of a failure, or ends the call if nothing can follow it.
    fn recover(&mut self, target: usize, failure: Failure, next: Next) -> Result<(), Halt> {
        let setback = Setback::failed(&failure);
        let retry_after = failure.error().and_then(|error| error.retry_after);
        let is_committed = self.call.stage != Stage::Open;
        let is_for_caller =
            matches!(next, Next::Relay | Next::LargerOrRelay | Next::ElsewhereOrRelay);
        match failure {
            Failure::ClientGone => return Err(Halt::ClientGone),
            Failure::Forbidden(refusal) => return Err(Halt::Interrupted(*refusal)),
            Failure::Provider(rejection)
                if next == Next::Relay || (is_for_caller && is_committed) =>
            {
                return Err(Halt::Rejected(rejection));
            }
            Failure::Provider(rejection) if is_for_caller => self.rejection = Some(rejection),
            _ if next == Next::Stop => {
                let message = format!("The call failed: {failure}. Try again shortly.");
                return Err(Refusal::new(Reason::Overloaded, message).into());
            }
            _ if is_committed => {
                let Candidate { settings, model, .. } = self.candidates[target];
                let message = format!(
                    "The answer broke off ({}/{model}: {failure}). Discard it and send the request again.",
                    settings.name,
                );
                return Err(Refusal::new(Reason::UpstreamsUnavailable, message).into());
            }
            _ => {}
        }

        let context = |target: usize| self.candidates[target].target.context;
        match next {
            Next::Retry => self.plan.failed(target, retry_after, fastrand::f64(), clock::now()),
            Next::Again => {}
            Next::LargerOrRelay => self.plan.rule_out(|other| context(other) <= context(target)),
            _ => self.plan.rule_out(|other| other == target),
        }
        self.cause = Some(setback.reason);
        self.setbacks[target] = Some(setback);
        Ok(())
    }

    fn rule_out_unfit(&mut self) {
        let needs = Needs {
            request: &self.call.admitted.request,
            input_tokens: self.input_tokens,
            allows_fallback: self.call.trail.claims.as_ref().is_none_or(|claims| claims.fallback),
            counts_dollars: self.call.meter.counts_dollars()
                && !self.snapshot.config.envelope.observes,
        };
        self.plan.rule_out(|target| {
            self.setbacks[target] = self.candidates[target].unfit(&needs);
            self.setbacks[target].is_some()
        });
    }

    /// Makes sure that the workflow may make this call at all, before it waits or is told that no
    /// target is available. A spent workflow must get its terminal refusal, not one that invites a retry.
    async fn gain_admission(&mut self) -> Result<(), Refusal> {
        if !self.call.meter.awaits_admission() {
            return Ok(());
        }
        let cheapest = (0..self.candidates.len())
            .map(|target| self.ask(target))
            .min_by_key(|ask| ask.rates.output);
        let smallest = cheapest.map(Ask::at_its_smallest).unwrap_or_default();
        loop {
            match self.call.meter.reserve(smallest, &self.call.trail).await? {
                Reserved::Granted(hold) => self.call.meter.settle(hold, Default::default(), None),
                Reserved::Busy(decided) if self.call.meter.held_for.is_some() => {
                    decided.await;
                    continue;
                }
                Reserved::Busy(_) => {}
            }
            return Ok(());
        }
    }

    fn ask(&self, target: usize) -> Ask {
        let (candidate, request) = (&self.candidates[target], &self.call.admitted.request);
        Ask {
            input: self.input_tokens,
            output: candidate
                .wanted_output(request, self.snapshot.config.envelope.default_output_cap),
            choices: request.options.choices,
            loop_length: self.call.admitted.loop_length,
            rates: candidate.rates(request, self.input_tokens),
            ..Ask::default()
        }
    }

    /// What the call counts for against a `tpm` until its usage is known. OpenAI counts the cap too.
    fn expected_tokens(&self) -> u64 {
        let options = self.call.admitted.request.options;
        self.input_tokens + options.output_cap.unwrap_or(0) * options.choices
    }

    fn note_start(&mut self, target: usize, is_retry: bool, now: Instant) {
        if !is_retry {
            self.note_passed_over(Some(target), now);
        }
        let (call, candidate) = (&mut *self.call, &self.candidates[target]);
        call.attempts += 1;
        candidate.upstream.load.count_attempt(is_retry, self.snapshot.config.retry.budget, now);
        if is_retry {
            candidate.upstream.meters.retries.inc();
        }
        if let Some(cause) = self.cause {
            let is_same = is_retry || self.without_reasoning == Some(target);
            let decision = if is_same { Decision::Retried } else { Decision::FellBack };
            call.trail.record(
                decision,
                cause,
                Details { attempt: Some(call.attempts), ..candidate.details() },
            );
        }
        if call.attempts == 1 && !self.has_waited {
            let overhead = clock::now().duration_since(call.admitted.received);
            call.trail.gateway.metrics.overhead.observe(overhead.as_secs_f64());
        }
        if self.snapshot.config.envelope.observes
            && call.meter.counts_dollars()
            && candidate.price.is_none()
        {
            call.trail.record(
                Decision::Observed,
                Reason::ModelUnpriced.as_str(),
                candidate.details(),
            );
        }
        if let Some(outlet) = &call.outlet {
            outlet.make_known(|headers| call.describe_admission(headers));
        }
    }

    /// Records the targets that come before `chosen`, or all of them, that were never tried.
    fn note_passed_over(&mut self, chosen: Option<usize>, now: Instant) {
        let tokens = self.expected_tokens();
        for target in self.plan.newly_passed_over(chosen) {
            let (candidate, setback) = (&self.candidates[target], &mut self.setbacks[target]);
            if setback.is_none() {
                // A target that is ready by now was busy a moment ago.
                *setback =
                    Setback::passed_over(candidate.readiness(tokens, now), now).or_else(|| {
                        Setback::passed_over(Readiness::Full, now)
                            .filter(|_| self.rejection.is_none())
                    });
            }
            if let Some(Setback { reason, text, .. }) = setback {
                self.call.trail.record(
                    Decision::Skipped,
                    reason,
                    Details { detail: Some(text), ..candidate.details() },
                );
                self.cause = self.cause.or(Some(reason));
            }
        }
    }
}
