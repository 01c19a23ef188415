//! What a tenant or an API key may spend, over all its workflows.

use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Account, AccountId, Limits, Link, Usd};
use crate::time::{Day, Timestamp};

/// A key's record stores this as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub max_usd: Option<Usd>,
    pub rpm: Option<NonZeroU32>,
    pub tpm: Option<NonZeroU32>,
    /// The part of `max_usd` at which a warning is sent.
    pub warn_at: f64,
}

/// Each period has an account of its own, so nothing ever needs resetting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Day,
    Month,
}

impl Allowance {
    pub const DEFAULT_WARN_AT: f64 = 0.8;

    pub fn link(&self, id: AccountId, expires: Timestamp) -> Link {
        let Self { max_usd, rpm, tpm, .. } = *self;
        let limits = Limits { max_usd, rpm, tpm, ..Limits::default() };
        Link { id, limits, expires, winds_down: false }
    }

    /// `max_usd`, with what has been granted.
    pub fn ceiling(&self, account: &Account) -> Option<Usd> {
        self.max_usd.map(|max| max.plus(account.granted.usd))
    }

    /// Whether the ceiling has been reached, or has refused a call since it was last raised.
    pub fn is_spent(&self, account: &Account) -> bool {
        let has_refused = account.tripped.is_some_and(|trip| trip.height == 0)
            && account.limits.max_usd == self.max_usd;
        self.ceiling(account).is_some_and(|ceiling| has_refused || account.used.usd >= ceiling)
    }

    /// A ceiling can refuse calls before `warn_at` of it has been used, if they are large.
    pub fn is_worth_a_warning(&self, account: &Account) -> bool {
        let is_reached = |ceiling: Usd| {
            account.used.usd.nanos() >= (ceiling.nanos() as f64 * self.warn_at).round() as u64
        };
        self.is_spent(account) || self.ceiling(account).is_some_and(is_reached)
    }
}

impl Period {
    /// The name of the period that `now` lies in, and its end.
    pub fn at(self, now: Timestamp) -> (impl fmt::Display, Timestamp) {
        let today = Day::of(now);
        let date = today.date();
        let days_left = match self {
            Self::Day => 1,
            Self::Month => date.days_in_month() - date.day() + 1,
        };
        let name = fmt::from_fn(move |f| match self {
            Self::Day => write!(f, "{date}"),
            Self::Month => write!(f, "{}-{:02}", date.year(), date.month()),
        });
        (name, today.plus(days_left.into()).start())
    }
}
