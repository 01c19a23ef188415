//! Why an attempt failed, and what follows from that. No I/O and no clock.
//!
//! The breaker, the next step and the bill are all read off this one type.

use std::fmt;

use bytes::Bytes;

use super::headers::KeyOwner;
use super::outlet::Gone;
use crate::api::{Class, ProviderError};
use crate::breaker::Outcome;
use crate::buffers::Overflow;
use crate::refusal::{Reason, Refusal};
use crate::translate::Inexpressible;
use crate::translate::Untranslatable;
use crate::upstream::ConnectError;

#[derive(Debug)]
pub(super) enum Failure {
    Unreachable(ConnectError),
    /// The connection broke.
    Reset,
    /// The reply ended cleanly, but before the answer did.
    Cut,
    Garbled,
    /// The model wrote a tool call that has no form in the client's API.
    Untranslatable,
    /// What wind-down left of the request has no form in the target's API.
    Inexpressible(Box<Inexpressible>),
    /// The named timeout passed.
    Silent(&'static str),
    Provider(Box<Rejection>),
    Overflow(Overflow),
    ClientGone,
    /// The answer was complete, and called only tools that the workflow may not use.
    Forbidden(Box<Refusal>),
}

/// An error that a provider reported.
#[derive(Debug)]
pub(super) struct Rejection {
    pub error: ProviderError,
    /// The reply as it came, if it holds none of an answer and so can be passed on.
    pub reply: Option<http::Response<Bytes>>,
}

/// How far an attempt got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Unsent,
    /// The provider turned it down before doing any work.
    Rejected,
    /// The provider may have done work, and so may bill for it.
    Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// This target again, or the next.
    Retry,
    /// This target again at once, with a request that has been mended.
    Again,
    /// Any target but this one.
    Elsewhere,
    /// The same, and if none answers the client gets this error.
    ElsewhereOrRelay,
    /// A target with a larger context, or else the client gets this error.
    LargerOrRelay,
    Relay,
    /// The fault is the client's or the gateway's, and no target would fare better.
    Stop,
}

/// What about an attempt decides whose fault an error is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Circumstances {
    pub key: KeyOwner,
    pub is_fallback: bool,
    /// Whether the config chose the model, rather than the caller.
    pub model_is_ours: bool,
    /// Whether the gateway wrote the request, rather than the caller.
    pub is_translated: bool,
}

impl Failure {
    pub fn provider(error: ProviderError, reply: Option<http::Response<Bytes>>) -> Self {
        Self::Provider(Box::new(Rejection { error, reply }))
    }

    pub fn judge(&self, circumstances: Circumstances) -> (Outcome, Next) {
        match self {
            Self::Unreachable(ConnectError::Exhausted)
            | Self::Overflow(Overflow::Total)
            | Self::ClientGone => (Outcome::Neutral, Next::Stop),
            Self::Unreachable(_) | Self::Reset | Self::Cut | Self::Garbled => {
                (Outcome::Failure, Next::Retry)
            }
            Self::Silent(_) => (Outcome::Failure, Next::Elsewhere),
            Self::Forbidden(_) => (Outcome::Success, Next::Stop),
            Self::Untranslatable => (Outcome::Neutral, Next::Retry),
            Self::Inexpressible(_) => (Outcome::Neutral, Next::Elsewhere),
            // A caller can ask for a reply of any size, so that must not count against the target.
            Self::Overflow(Overflow::Body) => (Outcome::Neutral, Next::Elsewhere),
            Self::Provider(rejection) => judge_class(rejection.error.class, circumstances),
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unreachable(ConnectError::Network(_)) => "connect_failed",
            Self::Unreachable(ConnectError::Tls(_)) => "tls_failed",
            Self::Unreachable(ConnectError::Exhausted) | Self::Overflow(Overflow::Total) => {
                "overloaded"
            }
            Self::Reset => "reset",
            Self::Cut => "cut_short",
            Self::Garbled => "garbled",
            Self::Untranslatable => "misgenerated",
            Self::Inexpressible(_) => "inexpressible",
            Self::Silent(_) => "timeout",
            Self::Provider(rejection) => rejection.error.class.as_str(),
            Self::Overflow(Overflow::Body) => "reply_too_large",
            Self::ClientGone => "client_left",
            Self::Forbidden(_) => "tool_forbidden",
        }
    }

    pub fn error(&self) -> Option<&ProviderError> {
        match self {
            Self::Provider(rejection) => Some(&rejection.error),
            _ => None,
        }
    }
}

pub(super) fn judge_class(class: Class, circumstances: Circumstances) -> (Outcome, Next) {
    let Circumstances { key, is_fallback, model_is_ours, is_translated } = circumstances;
    let of_account =
        matches!(class, Class::RateLimited | Class::BadKey | Class::OutOfCredit | Class::OverQuota);
    match class {
        _ if of_account && key == KeyOwner::Caller => (Outcome::Neutral, Next::Relay),
        _ if of_account && key == KeyOwner::Nobody => (Outcome::Neutral, Next::Elsewhere),
        Class::Transient | Class::RateLimited => (Outcome::Failure, Next::Retry),
        Class::BadKey | Class::OutOfCredit | Class::Misdirected => {
            (Outcome::Failure, Next::Elsewhere)
        }
        Class::ContextTooLong => (Outcome::Neutral, Next::LargerOrRelay),
        // That a fallback lacks a model is no news that the caller could act on.
        Class::UnknownModel if is_fallback => (Outcome::Neutral, Next::Elsewhere),
        Class::UnknownModel if model_is_ours => (Outcome::Neutral, Next::ElsewhereOrRelay),
        Class::OverQuota | Class::Unsupported | Class::Misgenerated => {
            (Outcome::Neutral, Next::ElsewhereOrRelay)
        }
        // The mistake may be in the translation, and another target may take what the caller wrote.
        Class::Caller if is_translated => (Outcome::Neutral, Next::ElsewhereOrRelay),
        Class::UnknownModel | Class::Filtered | Class::Caller => (Outcome::Neutral, Next::Relay),
    }
}

/// In our own words only: a provider's can hold the prompt, an account's id or part of a key.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(f, "could not connect ({error})"),
            Self::Reset => f.write_str("the connection broke"),
            Self::Cut => f.write_str("the reply ended before the answer was complete"),
            Self::Garbled => f.write_str("the reply was garbled"),
            Self::Untranslatable => f.write_str("the model wrote a malformed tool call"),
            Self::Inexpressible(why) => why.fmt(f),
            Self::Silent(timeout) => write!(f, "silent past the `{timeout}` timeout"),
            Self::Overflow(Overflow::Body) => {
                f.write_str("the reply is past the `reply_body` or `event` limit")
            }
            Self::Overflow(Overflow::Total) => f.write_str("the gateway's buffers are full"),
            Self::ClientGone => f.write_str("the client left"),
            Self::Forbidden(_) => f.write_str("the model called only forbidden tools"),
            Self::Provider(rejection) => {
                f.write_str(&rejection.error.class.as_str().replace('_', " "))?;
                rejection.error.status.map_or(Ok(()), |status| write!(f, " (HTTP {status})"))
            }
        }
    }
}

impl From<Overflow> for Failure {
    fn from(overflow: Overflow) -> Self {
        Self::Overflow(overflow)
    }
}

impl From<Untranslatable> for Failure {
    fn from(_: Untranslatable) -> Self {
        Self::Untranslatable
    }
}

impl From<Gone> for Failure {
    fn from(_: Gone) -> Self {
        Self::ClientGone
    }
}

impl Rejection {
    /// The provider's error in the gateway's form, for when its own reply cannot be passed on.
    pub fn to_refusal(&self) -> Refusal {
        let reason = match self.error.class {
            Class::RateLimited => Reason::RateLimited,
            _ => Reason::InvalidRequest,
        };
        let message = Some(self.error.message.as_str()).filter(|message| !message.is_empty());
        let refusal = Refusal::new(reason, message.unwrap_or("The provider rejected the request."));
        Refusal { code: self.error.code.clone(), ..refusal }
    }
}
