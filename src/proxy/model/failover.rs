//! One call's way through its route: which target is next, and why the others did not answer.

use super::CallError;
use super::admit::Admitted;
use super::outbound::Draft;
use super::recovery::Recovery;
use super::targets::{self, Candidate, Requirements, SkipReason};
use crate::dialect::Request;
use crate::error::{Reason, Refusal};
use crate::proxy::context::RequestContext;
use crate::resilience::Readiness;
use crate::runtime::clock;
use crate::telemetry::{Decision, DecisionReason, Details};
use crate::upstream::{Executor, Failure, ProviderFailure, Step, Target, Wait};

pub(super) struct Failover<'a> {
    context: &'a RequestContext,
    executor: Executor<'a>,
    candidates: Vec<Candidate<'a>>,
    /// For each candidate, why it has not answered.
    skipped: Vec<Option<SkipReason>>,
    /// Why the latest target did not answer, which is also the reason for whatever is tried next.
    cause: Option<DecisionReason>,
    /// An error that the client gets if no other target answers.
    provider_error: Option<Box<ProviderFailure>>,
    /// A target that has turned down the reasoning in the history, and is now sent none.
    without_reasoning: Option<usize>,
}

impl<'a> Failover<'a> {
    /// Targets that can never take this call are ruled out from the start.
    pub fn new(
        context: &'a RequestContext,
        model: &'a str,
        admitted: &Admitted,
        counts_dollars: bool,
    ) -> Self {
        let (config, request) = (&context.snapshot.config, &admitted.request);
        let candidates = Candidate::all(&context.snapshot, model, admitted);
        let requirements = Requirements {
            request,
            input_tokens: admitted.input_tokens,
            allows_fallback: context.claims.as_ref().is_none_or(|claims| claims.fallback),
            counts_dollars: counts_dollars && !context.observes(),
        };
        let skipped: Vec<_> = candidates.iter().map(|it| it.unfit(&requirements)).collect();
        // OpenAI counts the output cap against a `tpm` too.
        let output = request.options.output_cap.unwrap_or(0) * request.options.choices;
        let mut executor = Executor::new(
            &context.gateway.store,
            candidates.iter().map(|it| Target { upstream: it.upstream, model: it.model }),
            config.routes[admitted.route].order(&mut fastrand::Rng::new()),
            config.retry,
            admitted.input_tokens + output,
            admitted.deadline.last_start(),
        );
        executor.rule_out(|target| skipped[target].is_some());
        Self {
            context,
            executor,
            candidates,
            skipped,
            cause: None,
            provider_error: None,
            without_reasoning: None,
        }
    }

    pub fn candidates(&self) -> &[Candidate<'a>] {
        &self.candidates
    }

    pub fn candidate(&self, target: usize) -> &Candidate<'a> {
        &self.candidates[target]
    }

    pub async fn next(&mut self) -> Step {
        let step = self.executor.next().await;
        if let Step::RetryBudgetSpent(target) = step {
            let details = self.candidates[target].details();
            self.context.record(Decision::Skipped, DecisionReason::RetryBudgetSpent, details);
        }
        step
    }

    pub async fn wait(&self, wait: Wait) {
        self.executor.wait(wait).await;
    }

    /// `None` if the target turns out not to be able to take this request. It is then ruled out.
    pub fn draft(&mut self, target: usize, request: &Request) -> Option<Draft> {
        let mut provenance =
            self.candidates[target].provenance(request.endpoint.api, &self.candidates);
        provenance.is_foreign |= self.without_reasoning == Some(target);
        match self.candidates[target].prepare(request) {
            Ok(translated) => Some(Draft { translated, provenance }),
            Err(skip) => {
                self.executor.rule_out(|other| other == target);
                self.skipped[target] = Some(skip);
                None
            }
        }
    }

    /// Records why the attempt with this number goes to `target`.
    pub fn record_start(&mut self, target: usize, is_retry: bool, number: u32) {
        if !is_retry {
            self.record_skipped(Some(target));
        }
        if let Some(cause) = self.cause {
            let is_same = is_retry || self.without_reasoning == Some(target);
            let decision = if is_same { Decision::Retried } else { Decision::FellBack };
            let details = Details { attempt: Some(number), ..self.candidates[target].details() };
            self.context.record(decision, cause, details);
        }
    }

    /// Takes in a failed attempt, or ends the call if nothing can follow it.
    pub fn recover(
        &mut self,
        target: usize,
        failure: Failure,
        recovery: Recovery,
        request: &Request,
        is_committed: bool,
    ) -> Result<(), CallError> {
        let recovery =
            self.blame_history(target, &failure, request, is_committed).unwrap_or(recovery);
        let (skip, retry_after) = (SkipReason::failed(&failure), failure.retry_after());
        match failure {
            Failure::ClientGone => return Err(CallError::ClientGone),
            Failure::Provider(error) if recovery.may_relay() => {
                if recovery == Recovery::Relay || is_committed {
                    return Err(CallError::Provider(error));
                }
                self.provider_error = Some(error);
            }
            _ if recovery == Recovery::Stop => {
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

        let window = |target: usize| self.candidates[target].target.context;
        match recovery {
            Recovery::Retry => self.executor.failed(target, retry_after),
            Recovery::Again => {}
            Recovery::LargerOrRelay => {
                self.executor.rule_out(|other| window(other) <= window(target))
            }
            _ => self.executor.rule_out(|other| other == target),
        }
        self.cause = Some(skip.reason);
        self.skipped[target] = Some(skip);
        Ok(())
    }

    /// The error of a call that has no target left.
    pub fn give_up(&mut self) -> CallError {
        self.record_skipped(None);
        match self.provider_error.take() {
            Some(error) => CallError::Provider(error),
            None => targets::exhausted(&self.candidates, &self.skipped).into(),
        }
    }

    /// Some errors are the caller's only on a route with one upstream. Among several, they say that
    /// part of the history came from another, which nothing in the request tells beforehand.
    fn blame_history(
        &mut self,
        target: usize,
        failure: &Failure,
        request: &Request,
        is_committed: bool,
    ) -> Option<Recovery> {
        let candidate = &self.candidates[target];
        let provenance = candidate.provenance(request.endpoint.api, &self.candidates);
        let error = failure.error().filter(|_| provenance.is_mixed && candidate.is_native)?;
        if error.blames_stored_state() {
            return request.provider_state().map(|_| Recovery::ElsewhereOrRelay);
        }
        let was_sent_reasoning = !provenance.is_foreign && self.without_reasoning != Some(target);
        (was_sent_reasoning && error.blames_reasoning() && !is_committed).then(|| {
            self.without_reasoning = Some(target);
            Recovery::Again
        })
    }

    /// Records the targets that come before `chosen`, or all of them, that were never tried.
    fn record_skipped(&mut self, chosen: Option<usize>) {
        for target in self.executor.newly_skipped(chosen) {
            let (now, skip) = (clock::now(), &mut self.skipped[target]);
            if skip.is_none() {
                // A target that is ready by now was full a moment ago.
                let was_full = || SkipReason::not_ready(Readiness::Full, now);
                *skip = SkipReason::not_ready(self.executor.readiness(target, now), now)
                    .or_else(|| was_full().filter(|_| self.provider_error.is_none()));
            }
            if let Some(SkipReason { reason, text, .. }) = skip {
                let details = Details { detail: Some(text), ..self.candidates[target].details() };
                self.context.record(Decision::Skipped, *reason, details);
                self.cause = self.cause.or(Some(*reason));
            }
        }
    }
}
