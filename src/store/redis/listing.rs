//! Lists workflows from a tenant's indexes, in batches so small that no call waits long behind one.

use super::codec::Numbers;
use super::{Redis, keys};
use crate::budget::{AccountId, Usd};
use crate::envelope::is_name;
use crate::store::listing::Page;
use crate::store::{Listing, Order, Position, StoreError};
use crate::time::Timestamp;

impl Redis {
    pub(in crate::store) async fn list(
        &self,
        listing: Listing,
    ) -> Result<Vec<Position>, StoreError> {
        let named = listing.under.as_ref().map(AccountId::tenant).or(listing.tenant.as_deref());
        let mut tenants = match named {
            Some(tenant) => Vec::from_iter(is_name(tenant).then(|| tenant.to_owned())),
            None => self.tenants().await?,
        };
        tenants.sort_by_cached_key(|tenant| AccountId::new(tenant, ""));
        let mut page = Page::new(&listing);
        for tenant in &tenants {
            self.walk(tenant, &listing, &mut page).await?;
        }
        Ok(page.finish())
    }

    /// Offers a tenant's workflows to the page, until none that is left could get onto it.
    async fn walk(
        &self,
        tenant: &str,
        listing: &Listing,
        page: &mut Page<'_>,
    ) -> Result<(), StoreError> {
        // A tree lies together in the index of names, and is small enough to be read whole.
        let index = if listing.under.is_some() { Order::Id } else { listing.order };
        let is_in_order = index == listing.order;
        let (mut last, mut size) = (start(tenant, listing), listing.limit.clamp(1, BATCH));
        while !is_in_order || page.has_room_for(last.spend(), &last.id) {
            let operation = if index == Order::Id { "list_by_name" } else { "list_by_spend" };
            let (wants_expiries, wants_spends) = (listing.live_at.is_some(), !is_in_order);
            let numbers =
                [size as u64, last.spend().nanos(), wants_expiries.into(), wants_spends.into()];
            let mut call = self.manage(operation, tenant, Numbers::default().add(numbers));
            call.key(keys::account(&last.id));
            let (names, spends, expiries): (Vec<String>, Vec<u64>, Vec<u64>) =
                self.connector.run(&call).await?;
            for (at, name) in names.iter().enumerate() {
                let id = AccountId::new(tenant, keys::workflow_of(name));
                let spend = Usd::from_nanos(spends.get(at).copied().unwrap_or(0));
                let expires = Timestamp::from_millis(expiries.get(at).copied().unwrap_or(0));
                if listing.wants(&id) && listing.wants_expiry(expires) {
                    page.offer(spend, &id);
                }
                last = Position::new(spend, id);
            }
            let has_left_tree = listing.under.as_ref().is_some_and(|it| !last.id.is_within(it));
            if names.len() < size || has_left_tree {
                break;
            }
            size = BATCH;
        }
        Ok(())
    }
}

/// The position in one tenant's index after which its part of the page lies.
fn start(tenant: &str, listing: &Listing) -> Position {
    let at = |spend, workflow: &str| Position::new(spend, AccountId::new(tenant, workflow));
    let (first, most) = (AccountId::new(tenant, ""), Usd::from_nanos(1 << 62));
    match (&listing.under, &listing.after) {
        (Some(under), _) => at(Usd::default(), &format!("{}~", under.workflow())),
        (None, None) => at(if listing.order == Order::Id { Usd::default() } else { most }, ""),
        (None, Some(after)) if after.id.tenant() == tenant => after.clone(),
        (None, Some(after)) if after.id < first => at(after.spend(), ""),
        (None, Some(after)) => at(after.spend(), AFTER_EVERY_NAME),
    }
}

const BATCH: usize = 512;
const AFTER_EVERY_NAME: &str = "\x7f";
