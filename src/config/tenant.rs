//! Ceilings over all of a tenant's workflows.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::units::Ratio;
use crate::budget::{AccountId, Allowance, Link, Period, Usd};
use crate::time::{Day, Timestamp};

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    /// The spend limit for each period in dollars, over all the tenant's keys and workflows.
    max_usd: Option<Usd>,
    /// When the spend limit starts again, at midnight UTC. Default: `day`.
    pub period: Period,
    /// A rate limit in calls a minute.
    rpm: Option<NonZeroU32>,
    /// A rate limit in tokens a minute.
    tpm: Option<NonZeroU32>,
    /// The share of the spend limit at which a warning is sent. Default: 0.8.
    warn_at: Option<Ratio>,
}

impl Tenant {
    /// The accounts that a call may be charged to within a day of `now`, under either period, since
    /// a reload can change that.
    pub fn accounts_around(name: &str, now: Timestamp) -> impl Iterator<Item = AccountId> {
        [Period::Day, Period::Month].into_iter().flat_map(move |period| {
            let tenant = Self { period, ..Self::default() };
            [-1, 0, 1].map(|days| tenant.link(name, Day::of(now).plus(days).start()).id)
        })
    }

    pub fn allowance(&self) -> Allowance {
        let Self { max_usd, rpm, tpm, warn_at, .. } = *self;
        Allowance {
            max_usd,
            rpm,
            tpm,
            warn_at: warn_at.map_or(Allowance::DEFAULT_WARN_AT, |it| it.0),
        }
    }

    /// Its account for the period that `now` lies in.
    pub fn link(&self, name: &str, now: Timestamp) -> Link {
        let (period, end) = self.period.at(now);
        self.allowance().link(AccountId::of_tenant(name, period), end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_turn_over_at_midnight_utc() {
        let at = |text: &str| {
            Timestamp::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
        };
        for (period, now, id, end) in [
            (Period::Day, "2028-02-28T23:59:59.999Z", "acme/#2028-02-28", "2028-02-29T00:00:00Z"),
            (Period::Day, "2028-02-29T00:00:00Z", "acme/#2028-02-29", "2028-03-01T00:00:00Z"),
            (Period::Month, "2028-02-01T00:00:00Z", "acme/#2028-02", "2028-03-01T00:00:00Z"),
            (Period::Month, "2028-12-31T23:59:59Z", "acme/#2028-12", "2029-01-01T00:00:00Z"),
        ] {
            let link = Tenant { period, ..Tenant::default() }.link("acme", at(now));
            assert_eq!((link.id.as_str(), link.expires), (id, at(end)));
        }
    }
}
