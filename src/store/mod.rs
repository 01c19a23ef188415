//! The state that calls share, behind one interface.
//!
//! Each operation is atomic over a whole chain of accounts. Those that a call waits for are async,
//! since a store can be remote. Settling is not, because it must be possible from a `Drop`.

mod background_retry;
pub mod backup;
mod embedded;
mod entries;
pub mod folder;
pub mod format;
pub mod kv;
mod lease_handle;
mod listing;
mod notices;
pub mod redis;
mod tally;
#[cfg(test)]
mod tests;
mod unwritten;

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::broadcast;

pub use self::background_retry::retry_in_background;
use self::embedded::Embedded;
pub use self::embedded::OnDamage;
use self::folder::StateFolder;
pub use self::kv::{Entry, Expect, Key, Namespace, Owner};
pub use self::lease_handle::LeaseHandle;
pub use self::listing::{Listing, Order, Position};
use self::notices::Notice;
pub use self::notices::PeerMessage;
use self::redis::{Lease, Redis};
use crate::budget::{
    Account, AccountId, Denial, Grant, GrantId, GrantOutcome, Link, Reservation, ReserveRequest,
    Settlement, UsageRow,
};
use crate::config::{RedisTarget, StorePolicy};
use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::runtime::tasks::Task;
use crate::time::{Day, Timestamp};

pub struct Store {
    backend: Backend,
    notices: broadcast::Sender<Notice>,
    node: u64,
}

/// A decision record, and its place among its workflow's records.
pub struct DecisionEntry {
    /// Above that of every earlier record.
    pub seq: u64,
    /// The record as the admin API shows it, which includes `seq`.
    pub record: Value,
}

enum Backend {
    Embedded(Embedded),
    Redis(Arc<Redis>),
}

/// Calls the method of the same name in whichever store there is.
macro_rules! either {
    ($store:expr, $backend:ident => $call:expr) => {
        match &$store.backend {
            Backend::Embedded($backend) => $call,
            Backend::Redis($backend) => $call,
        }
    };
}

pub enum ReserveOutcome {
    Reserved(Reservation),
    /// Calls in flight hold what it needs at this level. `released` resolves when it is worth asking again.
    Busy {
        level: usize,
        released: Pin<Box<dyn Future<Output = ()> + Send>>,
    },
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unavailable")]
    Unavailable,
    /// This is no outage. The operation waited for its part of a cluster to reach another shard, in vain.
    #[error("a part of the store is being moved")]
    Moving,
    /// The store is up, but not for this operation: a key is damaged, say, or forbidden.
    #[error("the store rejected the operation")]
    Rejected,
    #[error(
        "this tenant or workflow has used its share of `max_workflows`, or of the store's memory"
    )]
    Full,
    #[error("the store has no room left for keys or tickets")]
    Crowded,
    #[error("a workflow may have at most {MAX_DESCENDANTS} descendants")]
    TreeFull,
}

/// Children cost nothing to mint, so without this one envelope could fill the store.
const MAX_DESCENDANTS: u32 = 10_000;

impl Store {
    pub fn embedded(
        folder: &StateFolder,
        policy: StorePolicy,
        on_damage: OnDamage,
    ) -> anyhow::Result<Self> {
        folder.refuse_unfinished_restore()?;
        let keys = folder.path().join(Namespace::Calls.name());
        let has_lost_keys = folder.was_ever_locked()? && !keys.exists();
        let store = Embedded::open(folder, policy, on_damage)?;
        if has_lost_keys {
            tracing::error!(folder = %keys.display(), "the records of keyed calls are missing, so a write may be sent again");
        }
        Ok(Self::on(store))
    }

    fn on(embedded: Embedded) -> Self {
        let backend = Backend::Embedded(embedded);
        Self { backend, notices: broadcast::Sender::new(MAX_NOTICES), node: fastrand::u64(..) }
    }

    /// It connects when it is first used, and again whenever it has to.
    pub fn shared(target: RedisTarget, policy: StorePolicy) -> Self {
        let (notices, node) = (broadcast::Sender::new(MAX_NOTICES), fastrand::u64(..));
        Self {
            backend: Backend::Redis(Redis::new(target, policy, node, notices.clone())),
            notices,
            node,
        }
    }

    /// Holds what `request` needs in every account of `chain`, or in none. A reservation has been
    /// recorded when this returns, and survives the death of this process.
    pub fn reserve(
        &self,
        handle: &mut LeaseHandle,
        chain: &[Link],
        request: &ReserveRequest,
    ) -> impl Future<Output = Result<ReserveOutcome, StoreError>> {
        self.reserve_at(handle, chain, request, clock::wall())
    }

    async fn reserve_at(
        &self,
        handle: &mut LeaseHandle,
        chain: &[Link],
        request: &ReserveRequest,
        now: Timestamp,
    ) -> Result<ReserveOutcome, StoreError> {
        let row = handle.row.reserving(chain, now);
        match &self.backend {
            Backend::Embedded(store) => {
                store.ledger.reserve(&mut handle.held, chain, row, request, now).await
            }
            // Boxed, so that no call to the embedded store is sized for it.
            Backend::Redis(store) => {
                let lease = handle.lease.get_or_insert_with(|| Lease::new(store, chain, row.0));
                Box::pin(lease.reserve(row.1, request, now)).await
            }
        }
    }

    /// It never waits, and the next operation from this node sees its effect.
    pub fn settle(&self, handle: &mut LeaseHandle, chain: &[Link], settlement: &Settlement<'_>) {
        self.settle_at(handle, chain, settlement, clock::wall());
    }

    fn settle_at(
        &self,
        handle: &mut LeaseHandle,
        chain: &[Link],
        settlement: &Settlement<'_>,
        now: Timestamp,
    ) {
        let row = handle.row.settling(chain, settlement, now);
        match &self.backend {
            Backend::Embedded(store) => {
                store.ledger.settle(&mut handle.held, chain, row, settlement, now);
            }
            Backend::Redis(store) => {
                let lease = handle.lease.get_or_insert_with(|| Lease::new(store, chain, row.0));
                lease.settle(row.1, settlement, now);
            }
        }
    }

    /// Waits until the settlements so far would survive the death of this process, unless the disk has
    /// failed or stalled. A shared store is not waited for, since that would add a round trip to each call.
    pub async fn settled(&self) {
        if let Backend::Embedded(store) = &self.backend {
            let _ = store.ledger.written().await;
        }
    }

    /// Makes a workflow known before it has spent anything, so that it can be shown and killed.
    pub async fn register(&self, chain: &[Link]) -> Result<(), StoreError> {
        either!(self, store => store.register(chain).await)
    }

    /// The accounts from the root of a workflow's tree down to its own. `None` if it has none.
    pub async fn lineage(&self, id: &AccountId) -> Result<Vec<Option<Account>>, StoreError> {
        either!(self, store => store.lineage(id).await)
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Position>, StoreError> {
        either!(self, store => store.list(listing).await)
    }

    /// A tenant's or a key's account, or an empty one if it has yet to be used.
    pub async fn shared_account(&self, id: &AccountId) -> Result<Account, StoreError> {
        Ok(self.lineage(id).await?.pop().flatten().unwrap_or_default())
    }

    pub async fn grant(
        &self,
        id: &AccountId,
        by: Grant,
        grant_id: Option<GrantId>,
    ) -> Result<GrantOutcome, StoreError> {
        either!(self, store => store.grant(id, by, grant_id).await)
    }

    /// The tenants that have accounts.
    pub async fn tenants(&self) -> Result<Vec<String>, StoreError> {
        either!(self, store => store.tenants().await)
    }

    /// One day's rows, of one tenant or of all. Several rows may have one name.
    pub async fn usage(&self, day: Day, tenant: Option<&str>) -> Result<Vec<UsageRow>, StoreError> {
        either!(self, store => store.usage(day, tenant).await)
    }

    /// Says whether there is such a workflow. A child that has yet to call needs only a parent.
    pub async fn kill(&self, id: &AccountId) -> Result<bool, StoreError> {
        self.register_child(id).await?;
        let exists = either!(self, store => store.kill(id).await)?;
        if exists {
            self.publish(Notice::Killed(id.clone()));
        }
        Ok(exists)
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        either!(self, store => store.get(key).await)
    }

    /// Compare-and-swap: stores `new`, or deletes the key, if it holds what is expected. Says whether it did.
    pub async fn swap(
        &self,
        key: &Key,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        either!(self, store => store.swap(key, expect, new).await)
    }

    /// How many values this node has evicted from [`Namespace::Objects`] since this was last asked.
    pub fn take_evicted_objects(&self) -> u64 {
        either!(self, store => store.take_evicted_objects())
    }

    /// Every value of a namespace. With a tenant, few of other tenants' values are among them.
    pub async fn values(
        &self,
        namespace: Namespace,
        tenant: Option<&str>,
    ) -> Result<Vec<Bytes>, StoreError> {
        let (mut entries, mut values) = (self.entries(namespace), Vec::new());
        while let Some(mut page) = entries.next_page().await? {
            page.retain(|(_, entry)| tenant.is_none_or(|tenant| entry.owner.may_be_in(tenant)));
            values.extend(page.into_iter().map(|(_, entry)| entry.value));
            // The embedded store never yields, and this thread may also be serving calls.
            tokio::task::yield_now().await;
        }
        Ok(values)
    }

    pub async fn tickets(&self) -> Result<Vec<Bytes>, StoreError> {
        self.values(Namespace::Tickets, None).await
    }

    /// The loops that the store needs running. The server runs them.
    pub fn background_tasks(&self) -> Vec<Task> {
        either!(self, store => store.background_tasks())
    }

    /// Frees what has expired.
    pub async fn sweep(&self) {
        either!(self, store => store.sweep().await)
    }

    /// Distinguishes this process from every other that uses or has used the store.
    pub fn node(&self) -> u64 {
        self.node
    }

    /// Whether work that `node` took on can still be going on.
    pub async fn is_alive(&self, node: u64) -> Result<bool, StoreError> {
        match self.peers() {
            Some(store) => store.is_alive(node).await,
            None => Ok(node == self.node),
        }
    }

    /// The store that is shared with other nodes, if this is one.
    pub fn peers(&self) -> Option<&Arc<Redis>> {
        match &self.backend {
            Backend::Embedded(_) => None,
            Backend::Redis(store) => Some(store),
        }
    }

    /// Adds a decision record, as one line of JSON, to a workflow's latest. It never waits.
    pub fn record(&self, id: &AccountId, line: &[u8], now: Timestamp) {
        match &self.backend {
            Backend::Embedded(store) => store.record(id, line, now),
            Backend::Redis(store) => store.record(id, line),
        }
    }

    /// Waits until a workflow's records so far would survive the death of this process.
    pub async fn save_decisions(&self, id: &AccountId) -> Result<(), StoreError> {
        either!(self, store => store.save_decisions(id).await)
    }

    /// A workflow's latest records, oldest first.
    pub async fn decisions(&self, id: &AccountId) -> Result<Vec<DecisionEntry>, StoreError> {
        either!(self, store => store.decisions(id).await)
    }

    pub fn set_policy(&self, policy: StorePolicy) {
        either!(self, store => store.set_policy(policy))
    }

    pub fn is_available(&self) -> bool {
        either!(self, store => store.is_available())
    }

    pub fn workflows(&self) -> usize {
        either!(self, store => store.workflows())
    }

    /// Stores whatever is still only in memory, before the process ends.
    pub async fn flush(&self) {
        either!(self, store => store.flush().await)
    }

    /// Opens an account for a child that has none, on its parent's terms, if the parent has one.
    async fn register_child(&self, id: &AccountId) -> Result<(), StoreError> {
        let known = |(id, account): (AccountId, Option<Account>)| {
            account.map(|it| Link { id, limits: it.limits, expires: it.expires, winds_down: false })
        };
        let mut chain: Vec<_> =
            id.lineage().zip(self.lineage(id).await?).map_while(known).collect();
        let lacks_only_its_own = chain.len() + 1 == id.lineage().count();
        let Some(parent) = chain.last().filter(|_| lacks_only_its_own) else { return Ok(()) };
        chain.push(Link { id: id.clone(), ..*parent });
        // On a full disk the account is kept in memory. Any other outage shows in what follows.
        self.register(&chain)
            .await
            .or_else(|error| if error == StoreError::Unavailable { Ok(()) } else { Err(error) })
    }
}

impl StoreError {
    /// Whether a change that must not be lost is worth trying again until it succeeds.
    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Unavailable | Self::Moving)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let remedy = match error {
            StoreError::Unavailable => "check the gateway's Redis, or the disk of its state folder",
            StoreError::Moving => "finish resharding Redis",
            StoreError::Rejected | StoreError::TreeFull => "find the cause in the gateway's log",
            StoreError::Full => "raise `max_workflows` under [store], or give Redis more memory",
            StoreError::Crowded => "see `overloaded` in docs/troubleshooting.md",
        };
        let message = format!(
            "The request cannot be served: {error}. Try again shortly. If this keeps happening, an \
             operator should {remedy}."
        );
        match error {
            StoreError::Unavailable | StoreError::Moving | StoreError::Rejected => {
                Self::new(Reason::StoreUnavailable, message)
            }
            StoreError::Crowded => Self::new(Reason::Overloaded, message),
            StoreError::Full => Self::new(Reason::Overloaded, message).at_limit("max_workflows"),
            StoreError::TreeFull => Self::invalid(format!(
                "This child workflow cannot start: {error}. Do not retry. Use an existing \
                 child, or a new root workflow."
            ))
            .at_limit("descendants"),
        }
    }
}

/// What tells a repeat of a grant with this `Idempotency-Key` from another grant.
pub fn grant_id(key: &[u8], by: Grant) -> GrantId {
    let hash = |bytes: &[u8]| {
        kv::digest(&[bytes])[..6].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
    };
    GrantId { key: hash(key), amounts: hash(&format::encode(&by)) }
}

const MAX_NOTICES: usize = 256;
