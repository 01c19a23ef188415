//! The state that calls share, behind one interface.
//!
//! Each operation is atomic over a whole chain of accounts. Those that a call waits for are async,
//! since a store can be remote. Settling is not, because it must be possible from a `Drop`.

mod embedded;
pub mod folder;
mod listing;
mod news;
pub mod redis;
pub mod shelf;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::broadcast;

use self::embedded::Embedded;
pub use self::embedded::OnDamage;
use self::folder::StateFolder;
pub use self::listing::{Listing, Order, Position};
pub use self::news::News;
use self::news::Notice;
use self::redis::{Lease, Redis};
pub use self::shelf::{Entry, Expect, Place, Section};
use crate::budget::{Account, AccountId, Ask, Denial, Grant, Link, Raise, Settlement};
use crate::clock;

pub struct Store {
    backend: Backend,
    notices: broadcast::Sender<Notice>,
    node: u64,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long an account outlives the latest `exp` seen for it.
    pub retention: Duration,
    /// How long a node may be silent before what it holds is charged.
    pub lease: Duration,
    pub max_workflows: usize,
    /// The most bytes of decision records that are kept.
    pub decision_log: usize,
    /// The same for the replies to calls that had an `Idempotency-Key`.
    pub replies: usize,
}

/// What a store remembers of one call, from one of its operations to the next.
#[derive(Default)]
pub struct Tab(Option<Box<Lease>>);

pub enum Reservation {
    Granted(Grant),
    /// Resolves when it is worth asking again.
    Busy(Pin<Box<dyn Future<Output = ()> + Send>>),
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unavailable")]
    Unavailable,
    /// The store is up, but not for this operation: a key is damaged, say, or forbidden.
    #[error("the store rejected the operation")]
    Rejected,
    #[error("the store holds `max_workflows` accounts")]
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
        policy: Policy,
        on_damage: OnDamage,
    ) -> anyhow::Result<Self> {
        let backend = Backend::Embedded(Embedded::open(folder, policy, on_damage)?);
        Ok(Self { backend, notices: broadcast::Sender::new(MAX_NOTICES), node: fastrand::u64(..) })
    }

    /// It connects in the background, and again whenever it has to.
    pub fn shared(target: redis::Target, policy: Policy) -> Self {
        let (notices, node) = (broadcast::Sender::new(MAX_NOTICES), fastrand::u64(..));
        Self {
            backend: Backend::Redis(Redis::start(target, policy, node, notices.clone())),
            notices,
            node,
        }
    }

    /// Holds what `ask` needs in every account of `chain`, or in none. A granted reservation has
    /// been recorded, and survives the death of this process.
    pub async fn reserve(
        &self,
        tab: &mut Tab,
        chain: &[Link],
        ask: &Ask,
    ) -> Result<Reservation, StoreError> {
        match &self.backend {
            Backend::Embedded(store) => store.ledger.reserve(chain, ask, clock::wall()),
            // Boxed, so that no call to the embedded store is sized for it.
            Backend::Redis(store) => {
                Box::pin(tab.lease(store, chain).reserve(ask, clock::wall())).await
            }
        }
    }

    /// It never waits, and the next operation from this node sees its effect.
    pub fn settle(&self, tab: &mut Tab, chain: &[Link], settlement: &Settlement<'_>) {
        match &self.backend {
            Backend::Embedded(store) => store.ledger.settle(chain, settlement, clock::wall()),
            Backend::Redis(store) => tab.lease(store, chain).settle(settlement, clock::wall()),
        }
    }

    /// Makes a workflow known before it has spent anything, so that it can be shown and killed.
    pub async fn enrol(&self, chain: &[Link]) -> Result<(), StoreError> {
        either!(self, store => store.enrol(chain).await)
    }

    /// The accounts from the root of a workflow's tree down to its own. `None` if it has none.
    pub async fn lineage(&self, id: &AccountId) -> Result<Vec<Option<Account>>, StoreError> {
        either!(self, store => store.lineage(id).await)
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Position>, StoreError> {
        either!(self, store => store.list(listing).await)
    }

    /// Says whether there is such a workflow.
    pub async fn raise(&self, id: &AccountId, by: Raise) -> Result<bool, StoreError> {
        either!(self, store => store.raise(id, by).await)
    }

    /// Says whether there is such a workflow. A child that has yet to call needs only a parent.
    pub async fn kill(&self, id: &AccountId) -> Result<bool, StoreError> {
        self.adopt(id).await?;
        let exists = either!(self, store => store.kill(id).await)?;
        if exists {
            self.tell(Notice::Killed(id.clone()));
        }
        Ok(exists)
    }

    pub async fn get(&self, place: &Place) -> Result<Option<Bytes>, StoreError> {
        either!(self, store => store.get(place).await)
    }

    /// Puts `new` in the place, or empties it, if it holds what is expected. Says whether it did.
    pub async fn swap(
        &self,
        place: &Place,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        either!(self, store => store.swap(place, expect, new).await)
    }

    pub async fn tickets(&self) -> Result<Vec<Bytes>, StoreError> {
        either!(self, store => store.tickets().await)
    }

    /// Frees what has expired.
    pub async fn sweep(&self) {
        either!(self, store => store.sweep().await)
    }

    /// Tells this process from every other that uses or has used the store.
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

    /// The way to the other nodes, if there can be any.
    pub fn peers(&self) -> Option<&Arc<Redis>> {
        match &self.backend {
            Backend::Embedded(_) => None,
            Backend::Redis(store) => Some(store),
        }
    }

    /// Keeps one line of JSON among a workflow's latest. It never waits.
    pub fn record(&self, id: &AccountId, line: &[u8]) {
        either!(self, store => store.record(id, line))
    }

    /// Waits until a workflow's records so far would survive the death of this process.
    pub async fn save_decisions(&self, id: &AccountId) -> Result<(), StoreError> {
        either!(self, store => store.save_decisions(id).await)
    }

    /// A workflow's latest records, oldest first. Each has a `seq` above that of the one before.
    pub async fn decisions(&self, id: &AccountId) -> Result<Vec<Value>, StoreError> {
        either!(self, store => store.decisions(id).await)
    }

    pub fn set_policy(&self, policy: Policy) {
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
    async fn adopt(&self, id: &AccountId) -> Result<(), StoreError> {
        let known = |(id, account): (AccountId, Option<Account>)| {
            account.map(|it| Link { id, limits: it.limits, expires: it.expires })
        };
        let mut chain: Vec<_> =
            id.lineage().zip(self.lineage(id).await?).map_while(known).collect();
        let lacks_only_its_own = chain.len() + 1 == id.lineage().count();
        let Some(parent) = chain.last().filter(|_| lacks_only_its_own) else { return Ok(()) };
        chain.push(Link { id: id.clone(), ..*parent });
        // On a full disk the account stands in memory. Any other outage shows in what follows.
        self.enrol(&chain)
            .await
            .or_else(|error| if error == StoreError::Unavailable { Ok(()) } else { Err(error) })
    }
}

impl Tab {
    fn lease(&mut self, store: &Arc<Redis>, chain: &[Link]) -> &mut Lease {
        self.0.get_or_insert_with(|| Box::new(Lease::new(store, chain)))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(7 * 24),
            lease: Duration::from_secs(30),
            max_workflows: 1_000_000,
            decision_log: 1 << 30,
            replies: 1 << 30,
        }
    }
}

const MAX_NOTICES: usize = 256;
