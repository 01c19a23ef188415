//! API keys in the store, and each node's cache of those in use.
//!
//! A key never changes but for its revocation, which the nodes tell each other of. So a call with a key
//! that is cached asks the store nothing more than a call with an envelope does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quick_cache::sync::Cache;
use tokio::sync::watch;

use crate::budget::{AccountId, KeyId, UsageRow};
use crate::envelope::{ApiKey, KeyRecord};
use crate::runtime::clock;
use crate::runtime::tasks::Task;
use crate::store::{Entry, Expect, Key, Namespace, Owner, Store, StoreError};

pub struct ApiKeys {
    store: Arc<Store>,
    /// Each key, and when it is to be read again.
    cache: Cache<KeyId, (Arc<ApiKey>, Instant)>,
    /// Counts revocations. The cache changes only while this is borrowed, so that a record which was
    /// read before a revocation cannot enter the cache after it.
    revocations: watch::Sender<u64>,
}

pub enum Revocation {
    Made(KeyRecord),
    Earlier(KeyRecord),
}

impl ApiKeys {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        let mut options = quick_cache::OptionsBuilder::new();
        // Its tables start small, and grow with the keys that are used.
        let options = options.estimated_items_capacity(1024).weight_capacity(MAX_CACHED).build();
        let cache = Cache::with_options(
            options.expect("both capacities are set"),
            quick_cache::UnitWeighter,
            Default::default(),
            Default::default(),
        );
        Arc::new(Self { store, cache, revocations: watch::Sender::new(0) })
    }

    /// A key that is ready for calls, whether or not it has been revoked. While the store is down, a
    /// key that has been used here is taken to be as it was.
    pub async fn get(&self, id: KeyId) -> Result<Option<Arc<ApiKey>>, StoreError> {
        match self.cache.get(&id) {
            Some((key, due)) if clock::now() < due => Ok(Some(key)),
            Some((key, _)) => Ok(Box::pin(self.refresh(id)).await.unwrap_or(Some(key))),
            None => Box::pin(self.refresh(id)).await,
        }
    }

    /// Resolves once the key has been revoked, which it may have been already.
    pub async fn wait_for_revocation(&self, id: KeyId) {
        let mut revocations = self.revocations.subscribe();
        loop {
            let key = self.get(id).await;
            match key.map(|key| key.is_some_and(|key| key.record.revoked_at.is_none())) {
                Ok(true) => _ = revocations.changed().await,
                Ok(false) => return,
                Err(_) => tokio::time::sleep(Duration::from_millis(fastrand::u64(250..750))).await,
            }
        }
    }

    /// What the store holds now.
    pub async fn record(&self, id: KeyId) -> Result<Option<KeyRecord>, StoreError> {
        Ok(self.store.get(&key(id)).await?.and_then(|bytes| decode(&bytes)))
    }

    /// Every key, or every key of one tenant, in no order.
    pub async fn records(&self, tenant: Option<&str>) -> Result<Vec<KeyRecord>, StoreError> {
        let values = self.store.values(Namespace::ApiKeys, tenant).await?;
        let decoded =
            tokio::task::spawn_blocking(move || Vec::from_iter(values.iter().filter_map(decode)));
        let mut records = decoded.await.map_err(|_| StoreError::Unavailable)?;
        records.retain(|record| tenant.is_none_or(|tenant| record.tenant == tenant));
        Ok(records)
    }

    /// Returns false if another key has its id.
    pub async fn add(&self, record: &KeyRecord) -> Result<bool, StoreError> {
        self.store.swap(&key(record.id), Expect::Exactly(None), Some(entry(record))).await
    }

    /// The other nodes are told again each time, so a revocation that failed halfway can be repeated.
    pub async fn revoke(&self, mut record: KeyRecord) -> Result<Revocation, StoreError> {
        let is_new = record.revoked_at.is_none();
        record.revoked_at.get_or_insert(clock::wall());
        let written =
            self.store.swap(&key(record.id), Expect::Anything, Some(entry(&record))).await;
        // A write that has failed may still have taken effect.
        self.forget(Some(record.id));
        self.store.notify_revocation(record.id);
        written.map(|_| if is_new { Revocation::Made(record) } else { Revocation::Earlier(record) })
    }

    /// The loop that applies other nodes' revocations.
    pub fn task(self: &Arc<Self>) -> Task {
        let keys = Arc::clone(self);
        Task::new("key_revocations", move || {
            let (keys, mut notices) = (Arc::clone(&keys), keys.store.listen());
            async move {
                let mut revoked = None;
                loop {
                    keys.forget(revoked);
                    revoked = notices.next_revocation().await;
                }
            }
        })
    }

    async fn refresh(&self, id: KeyId) -> Result<Option<Arc<ApiKey>>, StoreError> {
        let before = *self.revocations.borrow();
        let key =
            self.record(id).await?.and_then(|it| ApiKey::new(it, clock::wall())).map(Arc::new);
        let revocations = self.revocations.borrow();
        match &key {
            Some(key) if *revocations == before => {
                let due = clock::now() + REFRESH_AFTER.mul_f64(0.5 + fastrand::f64() / 2.0);
                self.cache.insert(id, (Arc::clone(key), due));
            }
            _ => drop(self.cache.remove(&id)),
        }
        Ok(key)
    }

    /// `None` is every key.
    fn forget(&self, id: Option<KeyId>) {
        self.revocations.send_modify(|count| {
            *count += 1;
            match id {
                Some(id) => drop(self.cache.remove(&id)),
                None => self.cache.clear(),
            }
        });
    }
}

fn key(id: KeyId) -> Key {
    Key::of(Namespace::ApiKeys, &[id.to_string().as_bytes()])
}

/// A key that has ended is kept for as long as its usage is, so that reports can name it.
fn entry(record: &KeyRecord) -> Entry {
    let end = record.revoked_at.into_iter().chain([record.expiry()]).min().unwrap_or_default();
    Entry {
        value: serde_json::to_vec(record).expect("a record has only strings as keys").into(),
        expires: end.plus(Duration::from_hours(24 * (UsageRow::KEPT_DAYS as u64 + 1))),
        is_evictable: false,
        owner: Owner::of(Some(&AccountId::of_key(&record.tenant, record.id))),
    }
}

fn decode(bytes: &Bytes) -> Option<KeyRecord> {
    serde_json::from_slice(bytes).ok()
}

/// As many as the store holds.
const MAX_CACHED: u64 = 250_000;
/// This matters only if a node died between storing a revocation and telling the others.
const REFRESH_AFTER: Duration = Duration::from_mins(5);
