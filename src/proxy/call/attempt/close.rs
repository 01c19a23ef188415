//! An attempt is closed exactly once, by success, by failure or by being dropped. Closing it charges
//! the workflow, reports to the breaker and frees its place at the upstream.

use super::Attempt;
use crate::api::{Class, Usage};
use crate::breaker::Outcome;
use crate::budget::Spend;
use crate::clock;
use crate::escalation::{Matter, Priority};
use crate::proxy::call::Stage;
use crate::proxy::call::meter::End;
use crate::proxy::failure::{Failure, Next, Reach};
use crate::proxy::once::Fate;
use crate::telemetry::{CallOutcome, Decision, Details};

impl Attempt<'_> {
    /// Settles a complete answer. This comes before its last bytes go out, so that the client's next
    /// call finds the balance up to date.
    pub fn succeed(&mut self) {
        self.call.stage = Stage::Delivered;
        self.call.trail.sign(Fate::Done);
        // Counting tokens can work while generating does not, so it is no sign of health.
        let outcome =
            if self.operation().spends_tokens() { Outcome::Success } else { Outcome::Neutral };
        self.close(outcome, Some(End::Completed), (Decision::Served, "ok"), Details::default());
        self.candidate.upstream.circuits.learn(self.candidate.model);
        let meters = self.call.trail.meters();
        meters.count(CallOutcome::Ok);
        if self.candidate.circumstances.is_fallback {
            meters.fallbacks.inc();
        }
    }

    pub fn fail(mut self, failure: &mut Failure) -> Next {
        if let Failure::Provider(rejection) = failure {
            self.prepare_to_relay(rejection);
        }
        let (outcome, next) = failure.judge(self.candidate.circumstances);
        let error = failure.error();
        if error.is_some() && !self.reader.has_spent() {
            self.reach = Reach::Rejected;
        }
        if let (Some(pause), Some((_, permit, _))) =
            (error.and_then(|it| it.retry_after), &self.guards)
            && outcome == Outcome::Failure
        {
            permit.pause_until(clock::now() + pause);
        }
        if outcome == Outcome::Failure
            && error.is_some_and(|it| matches!(it.class, Class::BadKey | Class::OutOfCredit))
        {
            let trail = &self.call.trail;
            let matter = Matter::new(failure.reason(), Priority::High, trail.claims.as_deref());
            Matter { upstream: Some(self.candidate.settings.name.clone()), ..matter }
                .report_later(&trail.gateway);
        }
        let text = failure.to_string();
        let details = Details {
            status: error.and_then(|it| it.status),
            detail: Some(&text),
            ..Details::default()
        };
        self.close(outcome, None, (Decision::Failed, failure.reason()), details);
        next
    }

    fn close(
        &mut self,
        outcome: Outcome,
        end: Option<End>,
        note: (Decision, &'static str),
        details: Details<'_>,
    ) {
        let Some((mut slot, mut permit, hold)) = self.guards.take() else { return };
        let spends = self.operation().spends_tokens();
        let (usage, estimated) = match self.reach {
            Reach::Sent if spends => self.reader.usage(self.input_tokens),
            _ => (Usage::default(), false),
        };
        let cost = self.candidate.price.map(|price| price.cost(&usage));
        let charge = Spend {
            iterations: 0,
            input_tokens: usage.input(),
            output_tokens: usage.output,
            usd: cost.unwrap_or_default(),
        };

        // The breaker hears first: settling wakes calls that would otherwise walk into the same fault.
        permit.report(outcome);
        if self.reach != Reach::Unsent {
            slot.used(charge.tokens());
        }
        self.call.meter.settle(hold, (self.candidate.model, charge), end);
        self.candidate.upstream.meters.count(outcome, &usage, charge.usd);

        let calls = self.passage.screen.as_ref().map(|screen| screen.forbidden().count());
        if calls > Some(0) {
            let details = Details { calls, ..self.candidate.details() };
            self.call.trail.record(Decision::Masked, "tool_forbidden", details);
        }
        for name in self.passage.translator.iter().flat_map(|it| it.dropped().names()) {
            self.dropped.add(name);
        }
        let details = Details {
            api: self.candidate.translation.map(|target| target.api.as_str()),
            dropped: Some(self.dropped.names()).filter(|names| !names.is_empty()),
            upstream: Some(&self.candidate.settings.name),
            model: Some(self.candidate.model),
            attempt: Some(self.call.attempts),
            iteration: self.call.meter.iteration(),
            input_tokens: Some(charge.input_tokens),
            output_tokens: Some(charge.output_tokens),
            usd: cost,
            estimated: estimated.then_some(true),
            ..details
        };
        self.call.trail.trace(|it| it.end_model_attempt(note, &usage, &details));
        self.call.trail.record(note.0, note.1, details);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Neutral, None, (Decision::Failed, "interrupted"), Details::default());
    }
}
