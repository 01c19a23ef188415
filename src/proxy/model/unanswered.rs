//! Why each of a call's targets did not answer, and the error that tells its client so.
//! No I/O and no clock.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use crate::dialect::Class;
use crate::error::{Reason, Refusal};
use crate::resilience::Readiness;
use crate::telemetry::DecisionReason;
use crate::upstream::Failure;

/// Why one target did not answer.
#[derive(Debug)]
pub(super) struct SkipReason {
    kind: SkipKind,
    pub reason: DecisionReason,
    pub text: String,
}

/// From the least to the most telling: a call is refused for the most telling reason among its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SkipKind {
    Unable,
    Unpriced,
    Throttled,
    Full,
    Down,
}

/// One target, at the moment when its call gives up.
pub(super) struct Unanswered<'a> {
    /// The upstream and the model.
    pub name: String,
    pub why: &'a SkipReason,
    pub readiness: Readiness,
}

impl SkipReason {
    pub fn new(kind: SkipKind, reason: DecisionReason, text: impl ToString) -> Self {
        Self { kind, reason, text: text.to_string() }
    }

    pub fn failed(failure: &Failure) -> Self {
        let is_unable = matches!(failure, Failure::Inexpressible(_));
        Self::new(
            if is_unable { SkipKind::Unable } else { SkipKind::Down },
            failure.reason(),
            failure,
        )
    }

    /// For a target that was never tried, and that last failed with `last_error`. `None` if it is ready.
    pub fn not_ready(readiness: Readiness, last_error: Option<String>) -> Option<Self> {
        let (kind, reason, text) = match readiness {
            Readiness::Ready => return None,
            Readiness::Open { .. } => {
                (SkipKind::Down, DecisionReason::BreakerOpen, "its circuit breaker is open")
            }
            Readiness::Paused { .. } => (SkipKind::Down, DecisionReason::Paused, "it is paused"),
            Readiness::ScopePaused { .. } => (
                SkipKind::Throttled,
                DecisionReason::Paused,
                "it asked the gateway to wait before it uses this service tier again",
            ),
            Readiness::Throttled { .. } => (
                SkipKind::Throttled,
                DecisionReason::Throttled,
                "the upstream has reached its `rpm` or `tpm`",
            ),
            Readiness::Full => (
                SkipKind::Full,
                DecisionReason::Full,
                "the upstream has reached its `max_concurrent`",
            ),
        };
        Some(match last_error.filter(|_| kind == SkipKind::Down) {
            Some(error) => Self::new(kind, reason, format!("{text}. Its last error was: {error}")),
            None => Self::new(kind, reason, text),
        })
    }
}

impl Unanswered<'_> {
    fn describe(&self, now: Instant) -> String {
        let mut text = format!("{}: {}.", self.name, self.why.text);
        if let Readiness::Paused { until, ends, .. } = self.readiness
            && ends > until
        {
            let _ = write!(text, " It asked the gateway to wait another {}.", seconds(ends - now));
        }
        if let Some(delay) = self.delay(now).filter(|it| !it.is_zero()) {
            let _ = write!(text, " The gateway will next try it in {}.", seconds(delay));
        }
        text
    }

    fn needs_operator(&self) -> bool {
        matches!(
            self.why.reason,
            DecisionReason::Provider(Class::BadKey | Class::OutOfCredit)
                | DecisionReason::CredentialsInvalid
                | DecisionReason::UpstreamDisabled
        )
    }

    /// How long until it takes a call again. `None` if it can never take this one.
    fn delay(&self, now: Instant) -> Option<Duration> {
        match self.readiness {
            _ if self.why.kind <= SkipKind::Unpriced => None,
            _ if self.why.reason == DecisionReason::UpstreamDisabled => None,
            Readiness::Ready | Readiness::Full => Some(Duration::ZERO),
            Readiness::Open { until, .. }
            | Readiness::Paused { until, .. }
            | Readiness::ScopePaused { until }
            | Readiness::Throttled { until } => Some(until.duration_since(now)),
        }
    }
}

/// The error for a call that no target answered, after it has `waited` for one.
pub(super) fn refusal(
    targets: &[Unanswered<'_>],
    has_fallback: bool,
    waited: Duration,
    now: Instant,
) -> Refusal {
    let list = targets.iter().map(|it| it.describe(now)).collect::<Vec<_>>().join(" ");
    let kind = targets.iter().map(|target| target.why.kind).max().unwrap_or(SkipKind::Down);
    let delay = targets.iter().filter_map(|target| target.delay(now)).min().unwrap_or_default();
    let refusal = |reason, opening: &str, advice: &str| {
        Refusal::new(reason, format!("{opening}. {list} {advice}"))
    };
    match kind {
        SkipKind::Unable => refusal(
            Reason::InvalidRequest,
            "No target supports this request",
            "Change the request, or add a target that supports it to the route.",
        ),
        SkipKind::Unpriced => {
            let advice = "Do not retry.";
            refusal(
                Reason::ModelUnpriced,
                "This call is under a dollar limit, and its cost cannot be worked out",
                advice,
            )
            .at_limit("max_usd")
        }
        SkipKind::Throttled => {
            let advice = format!("Try again in {}.", seconds(delay));
            refusal(Reason::RateLimited, "No target is within its rate limit", &advice)
                .retry_after(delay)
        }
        SkipKind::Full => {
            refusal(Reason::Overloaded, "No target has room for another call", "Try again shortly.")
        }
        SkipKind::Down => {
            let mut advice = String::new();
            if waited >= Duration::from_secs(1) {
                let _ = write!(advice, "The call waited {} s. ", waited.as_secs());
            }
            let is_any = |reason| targets.iter().any(|it| it.why.reason == reason);
            advice.push_str(match has_fallback {
                true if is_any(DecisionReason::FallbackForbidden) => {
                    "The envelope does not allow a fallback. "
                }
                true => "The route has no other fallback. ",
                false => "No fallback is configured for this model. ",
            });
            if targets.iter().all(Unanswered::needs_operator) {
                advice.push_str("An operator must fix the gateway's key or account.");
            } else {
                let _ = write!(advice, "Try again in {}.", seconds(delay));
            }
            refusal(Reason::UpstreamsUnavailable, "No target could answer", &advice)
                .retry_after(delay)
        }
    }
}

fn seconds(span: Duration) -> String {
    format!("{} s", span.as_secs_f64().ceil().max(1.0))
}
