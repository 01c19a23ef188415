//! Where a workflow stands, for the requests that reserve nothing and so are not told by a grant.

use super::trail::Trail;
use crate::budget::{Denial, Latitude, Level, Limit};
use crate::config::OnOutage;
use crate::refusal::Refusal;
use crate::store::StoreError;

#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    /// That of the latest iteration that was admitted, to it or to any ancestor.
    pub latitude: Latitude,
    pub is_known: bool,
}

impl Standing {
    /// A workflow that has been killed is refused.
    pub async fn of(trail: &Trail) -> Result<Self, Refusal> {
        let Some(own) = trail.account() else { return Ok(Self::default()) };
        let accounts = match trail.gateway.store.lineage(own).await {
            Err(StoreError::Unavailable) if trail.snapshot.config.on_outage == OnOutage::Allow => {
                return Ok(Self { is_known: true, ..Self::default() });
            }
            accounts => accounts?,
        };
        let mut standing =
            Self { is_known: matches!(accounts.last(), Some(Some(_))), ..Self::default() };
        for (link, account) in
            trail.chain().iter().filter(|link| !link.id.is_tenants()).zip(accounts)
        {
            let account = account.unwrap_or_default();
            if account.killed {
                return Err(Refusal::of_denial(Denial::new(0, Limit::Kill, 0, 0), &link.id, own));
            }
            let latitude = Level::new(&account, &link.limits).limits.latitude(account.iterations());
            standing.latitude = standing.latitude.max(latitude);
        }
        Ok(standing)
    }
}
