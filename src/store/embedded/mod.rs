//! The store that needs nothing else: one process, and its state folder.

mod census;
mod decisions;
mod disk_queue;
mod journal;
mod kv;
mod kv_file;
mod ledger;
mod maintenance;
mod manifest;
mod record;
mod reports;
mod retention;
mod room;
mod snapshot;
mod usage;
mod usage_files;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::decisions::DecisionLog;
pub use self::journal::OnDamage;
use self::kv::FileKv;
pub(super) use self::ledger::Ledger;
pub(super) use self::usage::HeldUsage;
use super::folder::StateFolder;
use super::{DecisionEntry, Entry, Expect, Key, Listing, Namespace, Position, StoreError};
use crate::budget::{Account, AccountId, Grant, GrantId, GrantOutcome, Link};
use crate::config::StorePolicy;
use crate::runtime::clock;
use crate::time::Timestamp;

pub(super) struct Embedded {
    pub ledger: Arc<Ledger>,
    decisions: Arc<DecisionLog>,
    /// Indexed by [`Namespace`].
    namespaces: Vec<Arc<FileKv>>,
}

impl Embedded {
    pub fn open(
        folder: &StateFolder,
        policy: StorePolicy,
        on_damage: OnDamage,
    ) -> anyhow::Result<Self> {
        let open =
            |namespace: Namespace| FileKv::open(namespace, folder.subfolder(namespace.name())?);
        let store = Self {
            ledger: Ledger::open(folder, policy, on_damage)?,
            decisions: DecisionLog::new(folder.subfolder("decisions")?, policy.decision_log).into(),
            namespaces: Namespace::ALL.into_iter().map(open).collect::<Result<_, _>>()?,
        };
        store.set_policy(policy);
        Ok(store)
    }

    pub async fn register(&self, chain: &[Link]) -> Result<(), StoreError> {
        self.ledger.register(chain).await
    }

    pub async fn lineage(&self, id: &AccountId) -> Result<Vec<Option<Account>>, StoreError> {
        Ok(id.lineage().map(|id| self.ledger.account(&id)).collect())
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Position>, StoreError> {
        let ledger = Arc::clone(&self.ledger);
        let listed = tokio::task::spawn_blocking(move || ledger.list(&listing));
        listed.await.map_err(|_| StoreError::Unavailable)
    }

    pub async fn grant(
        &self,
        id: &AccountId,
        by: Grant,
        grant_id: Option<GrantId>,
    ) -> Result<GrantOutcome, StoreError> {
        let outcome = self.ledger.update(id, |account| account.grant(by, grant_id)).await;
        Ok(outcome.unwrap_or(GrantOutcome::NoAccount))
    }

    pub async fn kill(&self, id: &AccountId) -> Result<bool, StoreError> {
        Ok(self.ledger.update(id, |account| account.killed = true).await.is_some())
    }

    pub async fn tenants(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.ledger.census.lock().tenants())
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        let entry = self.namespaces[key.namespace as usize].get(key.as_str()).await?;
        Ok(entry.map(|entry| entry.value))
    }

    pub async fn swap(
        &self,
        key: &Key,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        self.namespaces[key.namespace as usize].swap(key.as_str(), expect, new).await
    }

    pub fn list_keys(&self, namespace: Namespace) -> Vec<(Key, usize)> {
        self.namespaces[namespace as usize].keys()
    }

    pub async fn read_entries(&self, page: &[Key]) -> Result<Vec<(Key, Entry)>, StoreError> {
        let mut entries = Vec::new();
        for key in page {
            let entry = self.namespaces[key.namespace as usize].get(key.as_str()).await?;
            entries.extend(entry.map(|entry| (key.clone(), entry)));
        }
        Ok(entries)
    }

    pub async fn sweep(&self) {
        for kv in &self.namespaces {
            kv.sweep().await;
        }
    }

    pub fn record(&self, id: &AccountId, line: &[u8], now: Timestamp) {
        self.decisions.append(id, line, now);
    }

    pub async fn save_decisions(&self, id: &AccountId) -> Result<(), StoreError> {
        self.decisions.on_disk(id, DecisionLog::flush_for).await
    }

    pub async fn decisions(&self, id: &AccountId) -> Result<Vec<DecisionEntry>, StoreError> {
        self.decisions.on_disk(id, DecisionLog::read).await
    }

    pub fn set_policy(&self, policy: StorePolicy) {
        self.ledger.set_policy(policy);
        self.decisions.set_capacity(policy.decision_log);
        self.namespaces[Namespace::Replies as usize].set_max_bytes(policy.replies);
        self.namespaces[Namespace::Objects as usize].set_max_entries(policy.max_objects);
    }

    pub fn take_evicted_objects(&self) -> u64 {
        self.namespaces[Namespace::Objects as usize].take_evictions()
    }

    pub fn is_available(&self) -> bool {
        self.ledger.is_available()
    }

    pub fn workflows(&self) -> usize {
        self.ledger.len()
    }

    /// It gives up on a disk that has stalled, so that the process can end.
    pub async fn flush(&self) {
        let (ledger, decisions) = (Arc::clone(&self.ledger), Arc::clone(&self.decisions));
        let flushed = tokio::task::spawn_blocking(move || {
            let synced = ledger.sync();
            decisions.flush();
            synced
        });
        if !matches!(clock::before(clock::now() + LAST_FLUSH, flushed).await, Some(Ok(Ok(())))) {
            tracing::error!(
                "the disk did not take the last changes; calls whose charges are missing will be \
                 charged what they reserved"
            );
        }
    }
}

const LAST_FLUSH: Duration = Duration::from_secs(5);
