//! The budgets of tenants and API keys, and the warning that one is running out.
//!
//! A call only notes which budgets it was charged to, and a background task looks at those. The node
//! that is first to mark a period's account in the store sends its warning.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::future::join_all;

use super::Gateway;
use crate::budget::{AccountId, Allowance, Link, Period};
use crate::config::Tenant;
use crate::envelope::KeyRecord;
use crate::store::{Entry, Expect, Key, Namespace, Owner, StoreError};
use crate::tickets::BudgetWarning;
use crate::time::Timestamp;

/// A tenant's or a key's allowance, with its account for one period.
pub struct Budget {
    pub link: Link,
    pub allowance: Allowance,
    pub period: Option<Period>,
}

/// The budgets that calls have met since they were last looked at, each with the end of its period.
#[derive(Default)]
pub struct ChargedBudgets(DashMap<AccountId, Timestamp, foldhash::quality::RandomState>);

impl Budget {
    pub fn of_tenant(name: &str, tenant: &Tenant, now: Timestamp) -> Self {
        Self {
            link: tenant.link(name, now),
            allowance: tenant.allowance(),
            period: Some(tenant.period),
        }
    }

    pub fn of_key(key: &KeyRecord, now: Timestamp) -> Self {
        Self { link: key.link(now), allowance: key.allowance, period: key.period }
    }
}

impl ChargedBudgets {
    pub fn note(&self, chain: &[Link]) {
        for link in chain.iter().filter(|link| link.limits.max_usd.is_some() && link.id.is_shared())
        {
            if !self.0.contains_key(&link.id) {
                self.0.insert(link.id.clone(), link.expires);
            }
        }
    }
}

impl Gateway {
    pub(super) async fn send_warnings(self: Arc<Self>) -> Duration {
        let charged = &self.charged_budgets.0;
        let noted = Vec::from_iter(charged.iter().map(|it| (it.key().clone(), *it.value())));
        for batch in noted.chunks(AT_ONCE) {
            let check = async |(id, end): &(AccountId, Timestamp)| {
                // A charge that comes during the check notes it again.
                charged.remove(id);
                if self.warn_if_due(id, *end).await.is_err_and(StoreError::is_temporary) {
                    charged.insert(id.clone(), *end);
                }
            };
            join_all(Vec::from_iter(batch.iter().map(check))).await;
            tokio::task::yield_now().await;
        }
        // Every call looks its key up here, so a table that one busy minute made large must not stay so.
        charged.shrink_to_fit();
        // Each costs a read, so with many keys in use they are looked at less often.
        (Duration::from_millis(500) + Duration::from_millis(10) * noted.len() as u32)
            .min(LONGEST_PAUSE)
    }

    async fn warn_if_due(&self, id: &AccountId, end: Timestamp) -> Result<(), StoreError> {
        let key = match id.key() {
            Some(key) => self.api_keys.get(key).await?,
            None => None,
        };
        let tenant = self.snapshot().config.tenants.get(id.tenant()).copied();
        let (allowance, period) = match (&key, tenant.filter(|_| id.key().is_none())) {
            (Some(key), _) => (key.record.allowance, key.record.period),
            (None, Some(tenant)) => (tenant.allowance(), Some(tenant.period)),
            (None, None) => return Ok(()),
        };
        let account = self.store.shared_account(id).await?;
        let mark = Key::of(Namespace::Warnings, &[id.as_str().as_bytes()]);
        if !allowance.is_worth_a_warning(&account) || self.store.get(&mark).await?.is_some() {
            return Ok(());
        }
        let entry = Entry {
            value: Default::default(),
            // A call that began in a period is charged to it, however late it ends.
            expires: end.plus(Duration::from_hours(48)),
            is_evictable: true,
            owner: Owner::of(Some(id)),
        };
        if self.store.swap(&mark, Expect::Exactly(None), Some(entry)).await? {
            let (used, ceiling) =
                (account.used.usd, allowance.ceiling(&account).unwrap_or_default());
            let (tenant, key_id) = (id.tenant(), id.key().map(|key| key.to_string()));
            tracing::warn!(tenant, key = key_id, %used, %ceiling, "a budget is running out");
            self.tickets().warn(&BudgetWarning {
                account: id,
                key_name: key.as_ref().map(|key| key.record.name.as_str()),
                period: period.map(|period| (period, end)),
                used,
                ceiling,
                warn_at: allowance.warn_at,
            });
        }
        Ok(())
    }
}

const AT_ONCE: usize = 32;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
