//! What a store remembers of one call, from one of its operations to the next.

use super::embedded::HeldUsage;
use super::redis::Lease;
use crate::budget::{KeyId, Link, RowName, Settlement, UsageTotals};
use crate::time::{Day, Timestamp};

#[derive(Default)]
pub struct LeaseHandle {
    pub(super) row: UsagePlace,
    pub(super) lease: Option<Box<Lease>>,
    pub(super) held: Option<HeldUsage>,
}

/// Where in the usage a call is counted.
#[derive(Default)]
pub(super) struct UsagePlace {
    /// Unless it is given, it is that of the first operation.
    day: Option<Day>,
    /// The row of its latest target.
    name: Option<RowName>,
}

impl LeaseHandle {
    /// `began` is the time that chose the periods of the call's chain, so that reports agree with those.
    pub fn new(began: Timestamp) -> Self {
        Self { row: UsagePlace { day: Some(Day::of(began)), name: None }, ..Self::default() }
    }

    /// Names the target of the next reservation. If this node dies, reports show the call's charge there.
    pub fn set_target(&mut self, chain: &[Link], upstream: &str, model: &str) {
        self.row.set_target(chain, upstream, model);
    }
}

impl UsagePlace {
    pub fn reserving(&mut self, chain: &[Link], now: Timestamp) -> (Day, &RowName) {
        let name = self.name.get_or_insert_with(|| row_name(chain, "", ""));
        (*self.day.get_or_insert_with(|| Day::of(now)), name)
    }

    pub fn settling(
        &mut self,
        chain: &[Link],
        settlement: &Settlement<'_>,
        now: Timestamp,
    ) -> (Day, &RowName) {
        if !UsageTotals::of_settlement(settlement).is_zero() {
            self.set_target(chain, settlement.upstream, settlement.model);
        }
        self.reserving(chain, now)
    }

    fn set_target(&mut self, chain: &[Link], upstream: &str, model: &str) {
        if !self.name.as_ref().is_some_and(|name| name.is_at(upstream, model)) {
            self.name = Some(row_name(chain, upstream, model));
        }
    }
}

fn row_name(chain: &[Link], upstream: &str, model: &str) -> RowName {
    let tenant = chain.first().map_or("", |link| link.id.tenant());
    RowName::new(tenant, KeyId::of(chain), upstream, model)
}
