//! The gateway's own errors: a fixed reason for programs and a message for people.

use std::time::Duration;

use http::StatusCode;

use crate::budget::{AccountId, Denial, Limit, Usd};

/// The advice for a killed workflow, whether its call is new or was in flight.
pub const AFTER_A_KILL: &str = "Do not retry. A kill is final for this workflow id";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// The reason's own status, unless HTTP has a more exact one for this case.
    pub status: StatusCode,
    /// Says what happened and what to do. It goes to the caller only, never to a log.
    /// Clients retry or compact on words such as "rate limit", "overloaded" and "try again", so a
    /// terminal message must avoid them. `docs/troubleshooting.md` quotes the start of most messages.
    pub message: String,
    /// The claim or setting that tripped, if one did.
    pub limit: Option<&'static str>,
    /// The ancestor whose limit that is, if it is not the workflow's own.
    pub ancestor: Option<AccountId>,
    pub retry_after: Option<Duration>,
    /// The code of a provider's error that this stands for.
    pub code: Option<String>,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let retry_after = reason.is_temporary().then_some(Duration::from_secs(1));
        Self {
            reason,
            status: reason.status(),
            message: message.into(),
            limit: None,
            ancestor: None,
            retry_after,
            code: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidRequest, message)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn at_limit(self, limit: &'static str) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    /// Explains a denial at the account `at` to the workflow `own`.
    pub fn of_denial(denial: Denial, at: &AccountId, own: &AccountId) -> Self {
        let (reason, limit) = (Reason::of_limit(denial.limit, at), denial.limit.name());
        let ancestor = (at != own && !at.is_shared()).then(|| at.clone());
        let subject = match (&ancestor, at.key()) {
            (Some(ancestor), _) => format!("Parent workflow `{}`", ancestor.workflow()),
            (None, Some(key)) => format!("API key `{key}`"),
            (None, None) if at.is_shared() => format!("Tenant `{}`", at.tenant()),
            (None, None) => "Workflow".to_owned(),
        };
        let doubt = denial.ceiling.saturating_sub(denial.spent).saturating_sub(denial.left);
        let amounts = [denial.ceiling, denial.spent, denial.left, denial.needed, doubt];
        let [ceiling, spent, left, needed, doubted] = amounts.map(|amount| match denial.limit {
            Limit::Usd => Usd::from_nanos(amount).to_string(),
            _ => amount.to_string(),
        });
        let state = match denial.limit {
            Limit::Kill => "killed: an operator has ended it".to_owned(),
            Limit::Loop => {
                "stopped: it keeps making the same tool calls and getting the same results"
                    .to_owned()
            }
            Limit::Failures => {
                format!("stopped: {spent} calls in a row have failed ({limit} {ceiling})")
            }
            Limit::Iterations => format!("budget spent: {limit} {ceiling} reached"),
            Limit::Rpm | Limit::Tpm => format!("has reached its rate limit, {limit} {ceiling}"),
            _ if doubt > 0 => format!(
                "budget spent: {spent} of {limit} {ceiling} is used, and {doubted} more may have been \
                 billed for calls that timed out or were abandoned. This call needs at least {needed}, \
                 and {left} is left"
            ),
            _ => format!(
                "budget spent: {spent} of {limit} {ceiling} is used. This call needs at least \
                 {needed}, and {left} is left"
            ),
        };
        let advice = match reason {
            _ if denial.limit.is_a_rate() => "Try again later, or ask an operator for a higher one",
            Reason::KeyBudgetSpent => {
                "An operator can raise it with `fuseline keys grant`. Do not retry"
            }
            Reason::TenantBudgetSpent => {
                "An operator can raise it with `fuseline tenants grant`. Do not retry"
            }
            Reason::WorkflowKilled => AFTER_A_KILL,
            Reason::LoopDetected => {
                "Do not retry. An operator can let it continue with `fuseline grant`"
            }
            Reason::FailuresSpent => {
                "Do not retry. An operator can fix the cause, and clear the stop with `fuseline grant`"
            }
            _ => "Do not retry. An operator can raise the limit",
        };
        let refusal = Self::new(reason, format!("{subject} {state}. {advice}.")).at_limit(limit);
        Self { ancestor, retry_after: denial.wait, ..refusal }
    }
}

macro_rules! reasons {
    ($($variant:ident = $name:literal, $status:literal, $kind:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn status(self) -> StatusCode {
                let code = match self { $(Self::$variant => $status),* };
                StatusCode::from_u16(code).expect("the table holds valid statuses")
            }

            pub fn kind(self) -> Kind {
                match self { $(Self::$variant => Kind::$kind),* }
            }
        }
    };
}

reasons! {
    IterationsSpent = "iterations_spent", 400, Terminal;
    TokensSpent = "tokens_spent", 400, Terminal;
    UsdSpent = "usd_spent", 400, Terminal;
    FailuresSpent = "failures_spent", 400, Terminal;
    DeadlinePassed = "deadline_passed", 400, Terminal;
    TenantBudgetSpent = "tenant_budget_spent", 400, Terminal;
    KeyBudgetSpent = "key_budget_spent", 400, Terminal;
    LoopDetected = "loop_detected", 400, Terminal;
    WorkflowKilled = "workflow_killed", 400, Terminal;
    ModelForbidden = "model_forbidden", 400, Terminal;
    ModelUnpriced = "model_unpriced", 400, Terminal;
    ToolForbidden = "tool_forbidden", 400, Terminal;
    ServiceForbidden = "service_forbidden", 400, Terminal;
    ReadOnly = "read_only", 400, Terminal;
    Suppressed = "suppressed", 400, Terminal;
    InvalidRequest = "invalid_request", 400, Mistake;
    RequestTooLarge = "request_too_large", 413, Mistake;
    IdempotencyConflict = "idempotency_conflict", 422, Mistake;
    TicketClosed = "ticket_closed", 409, Mistake;
    ReplyNotKept = "reply_not_kept", 410, Mistake;
    EnvelopeMissing = "envelope_missing", 401, Unauthenticated;
    EnvelopeInvalid = "envelope_invalid", 401, Unauthenticated;
    KeyInvalid = "key_invalid", 401, Unauthenticated;
    AdminTokenInvalid = "admin_token_invalid", 401, Unauthenticated;
    AdminForbidden = "admin_forbidden", 403, Mistake;
    NotFound = "not_found", 404, Mistake;
    NoRoute = "no_route", 404, Mistake;
    RateLimited = "rate_limited", 429, Temporary;
    UpstreamsUnavailable = "upstreams_unavailable", 503, Temporary;
    StoreUnavailable = "store_unavailable", 503, Temporary;
    Overloaded = "overloaded", 503, Temporary;
    Timeout = "timeout", 504, Expired;
    OutcomeUnknown = "outcome_unknown", 502, Uncertain;
}

impl Reason {
    fn is_temporary(self) -> bool {
        self.kind() == Kind::Temporary
    }

    /// `at` is the account whose limit it is.
    pub fn of_limit(limit: Limit, at: &AccountId) -> Self {
        match limit {
            Limit::Iterations => Self::IterationsSpent,
            Limit::Failures => Self::FailuresSpent,
            Limit::Tokens | Limit::InputTokens | Limit::OutputTokens => Self::TokensSpent,
            Limit::Usd if at.key().is_some() => Self::KeyBudgetSpent,
            Limit::Usd if at.is_shared() => Self::TenantBudgetSpent,
            Limit::Usd => Self::UsdSpent,
            Limit::Kill => Self::WorkflowKilled,
            Limit::Loop => Self::LoopDetected,
            Limit::Rpm | Limit::Tpm => Self::RateLimited,
        }
    }
}

/// What a client should make of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The workflow must stop.
    Terminal,
    /// The request is wrong.
    Mistake,
    Unauthenticated,
    /// The same request may succeed shortly.
    Temporary,
    /// This call ran out of time.
    Expired,
    /// A write may or may not have happened, so sending it again could do it twice.
    Uncertain,
}
