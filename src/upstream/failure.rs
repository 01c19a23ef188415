//! Why an attempt failed. Model calls and service calls share this type.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use super::Upstream;
use crate::credentials::{CredentialError, Fault};
use crate::dialect::translate::{Inexpressible, Untranslatable};
use crate::dialect::{Class, ProviderError};
use crate::error::{Reason, Refusal};
use crate::resilience::health::{FailureKind, Report};
use crate::runtime::memory::Overflow;
use crate::telemetry::DecisionReason;
use crate::transport::encoding::DecodeError;
use crate::transport::stream::ClientGone;
use crate::transport::{ConnectError, ReadError};

#[derive(Debug)]
pub enum Failure {
    Unreachable(ConnectError),
    /// The cloud's credentials could not be had, so nothing was sent.
    Credentials(CredentialError),
    /// The connection broke.
    Reset,
    /// The reply ended cleanly, but before the answer did.
    Cut,
    Garbled,
    /// The reply was complete, and had no text, no tool call and no output tokens.
    Empty,
    /// The model wrote a tool call that has no form in the client's API.
    Untranslatable,
    /// What wind-down left of the request has no form in the target's API.
    Inexpressible(Box<Inexpressible>),
    /// The named timeout passed.
    TimedOut(&'static str),
    Provider(Box<ProviderFailure>),
    Overflow(Overflow),
    ClientGone,
    /// The answer was complete, and called only tools that the workflow may not use. This is the first.
    Forbidden(String),
}

/// An error that a provider reported.
#[derive(Debug)]
pub struct ProviderFailure {
    pub error: ProviderError,
    /// The reply as it came, if it holds none of an answer and so can be passed on.
    pub reply: Option<http::Response<Bytes>>,
}

impl Failure {
    pub fn provider(error: ProviderError, reply: Option<http::Response<Bytes>>) -> Self {
        Self::Provider(Box::new(ProviderFailure { error, reply }))
    }

    pub fn reason(&self) -> DecisionReason {
        match self {
            Self::Unreachable(ConnectError::Network(_)) => DecisionReason::ConnectFailed,
            Self::Unreachable(ConnectError::Tls(_)) => DecisionReason::TlsFailed,
            Self::Unreachable(ConnectError::Exhausted) | Self::Overflow(Overflow::Total) => {
                Reason::Overloaded.into()
            }
            Self::Credentials(error) if error.fault == Fault::Invalid => {
                DecisionReason::CredentialsInvalid
            }
            Self::Credentials(_) => DecisionReason::CredentialsUnavailable,
            Self::Reset => DecisionReason::Reset,
            Self::Cut => DecisionReason::CutShort,
            Self::Empty => DecisionReason::EmptyAnswer,
            Self::Garbled => DecisionReason::Garbled,
            Self::Untranslatable => DecisionReason::Provider(Class::Misgenerated),
            Self::Inexpressible(_) => DecisionReason::Inexpressible,
            Self::TimedOut(_) => Reason::Timeout.into(),
            Self::Provider(failure) => DecisionReason::Provider(failure.error.class),
            Self::Overflow(Overflow::Body) => DecisionReason::ReplyTooLarge,
            Self::ClientGone => DecisionReason::ClientLeft,
            Self::Forbidden(_) => Reason::ToolForbidden.into(),
        }
    }

    /// What the target's breaker is told, if the failure counts against it.
    pub fn report(&self, upstream: &Upstream) -> Report {
        let kind = match self {
            Self::Unreachable(_) if !upstream.pool.has_connected() => FailureKind::Setup,
            Self::Credentials(error) if error.fault != Fault::Outage => FailureKind::Setup,
            Self::Unreachable(_) | Self::Credentials(_) | Self::Reset => FailureKind::Connection,
            Self::TimedOut(_) => FailureKind::Timeout,
            _ => match self.error().map(|error| error.class) {
                Some(Class::BadKey | Class::OutOfCredit | Class::Misdirected) => FailureKind::Setup,
                _ => FailureKind::Provider,
            },
        };
        Report::Failure { kind, retry_after: self.retry_after() }
    }

    /// The delay that the provider asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        self.error()?.retry_after
    }

    pub fn error(&self) -> Option<&ProviderError> {
        match self {
            Self::Provider(failure) => Some(&failure.error),
            _ => None,
        }
    }
}

/// In our own words only: a provider's can hold the prompt, an account's id or part of a key.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(f, "could not connect ({error})"),
            Self::Credentials(error) => write!(f, "could not get credentials ({error})"),
            Self::Reset => f.write_str("the connection broke"),
            Self::Cut => f.write_str("the reply ended before the answer was complete"),
            Self::Empty => f.write_str("the answer was empty"),
            Self::Garbled => f.write_str("the reply was garbled"),
            Self::Untranslatable => f.write_str("the model wrote a malformed tool call"),
            Self::Inexpressible(why) => why.fmt(f),
            Self::TimedOut(timeout) => {
                write!(f, "it was silent for longer than the `{timeout}` timeout")
            }
            Self::Overflow(Overflow::Body) => {
                f.write_str("the reply is larger than `limits.reply_body` or `limits.event` allows")
            }
            Self::Overflow(Overflow::Total) => f.write_str("the gateway's buffers are full"),
            Self::ClientGone => f.write_str("the client left"),
            Self::Forbidden(_) => f.write_str("the model called only forbidden tools"),
            Self::Provider(failure) => {
                f.write_str(&failure.error.class.as_str().replace('_', " "))?;
                failure.error.status.map_or(Ok(()), |status| write!(f, " (HTTP {status})"))
            }
        }
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        Self::Unreachable(error)
    }
}

impl From<CredentialError> for Failure {
    fn from(error: CredentialError) -> Self {
        Self::Credentials(error)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Reset => Self::Reset,
            ReadError::Overflow(overflow) => Self::Overflow(overflow),
        }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Corrupt => Self::Garbled,
            DecodeError::Overflow(overflow) => Self::Overflow(overflow),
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

impl From<ClientGone> for Failure {
    fn from(_: ClientGone) -> Self {
        Self::ClientGone
    }
}

impl ProviderFailure {
    /// The provider's error in the gateway's form, for when its own reply cannot be passed on.
    pub fn to_refusal(&self) -> Refusal {
        let reason = match self.error.class {
            Class::RateLimited | Class::RequestLimited => Reason::RateLimited,
            Class::Transient => Reason::UpstreamsUnavailable,
            _ => Reason::InvalidRequest,
        };
        let message = Some(self.error.message.as_str()).filter(|message| !message.is_empty());
        let refusal = Refusal::new(reason, message.unwrap_or("The provider rejected the request."));
        Refusal { code: self.error.code.clone(), ..refusal }
    }
}
