//! The state that calls share, behind one interface.
//!
//! Each operation is atomic over a whole chain of accounts. Those that a call waits for are async,
//! so that a store can be remote. Settling is not, because it must be possible from a `Drop`.

mod embedded;
pub mod folder;
pub mod shelf;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::broadcast;
use tokio::sync::futures::OwnedNotified;

pub use self::embedded::OnDamage;
use self::embedded::{DecisionLog, Ledger, Rack};
use self::folder::StateFolder;
pub use self::shelf::{Entry, Expect, Place, Section};
use crate::budget::{Account, AccountId, Ask, Denial, Grant, Link, Raise, Settlement};
use crate::clock;

pub struct Store {
    ledger: Arc<Ledger>,
    decisions: Arc<DecisionLog>,
    /// Indexed by [`Section`].
    racks: Arc<[Rack]>,
    notices: broadcast::Sender<Notice>,
    node: u64,
}

pub struct News(broadcast::Receiver<Notice>);

/// News of a workflow, for the calls in flight.
#[derive(Clone, Debug)]
enum Notice {
    Killed(AccountId),
    /// A person has granted something, or decided a ticket.
    Changed(AccountId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long an account outlives the latest `exp` seen for it.
    pub retention: Duration,
    pub max_workflows: usize,
    /// The most bytes of decision records that are kept.
    pub decision_log: usize,
    /// The same for the replies to calls that had an `Idempotency-Key`.
    pub replies: usize,
}

/// Which workflows to list, in the order of their ids.
#[derive(Clone, Debug)]
pub struct Listing {
    pub tenant: Option<String>,
    pub after: Option<String>,
    pub limit: usize,
}

pub enum Reservation {
    Granted(Grant),
    /// Resolves when something is released. Ask again then.
    Busy(OwnedNotified),
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unavailable")]
    Unavailable,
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
    pub fn open(folder: &StateFolder, policy: Policy, on_damage: OnDamage) -> anyhow::Result<Self> {
        let rack = |section: Section| Rack::open(section, folder.subfolder(section.name())?);
        let store = Self {
            ledger: Ledger::open(folder, policy, on_damage)?,
            decisions: DecisionLog::open(folder.subfolder("decisions")?, policy.decision_log)?,
            racks: Section::ALL.into_iter().map(rack).collect::<Result<_, _>>()?,
            notices: broadcast::Sender::new(256),
            node: fastrand::u64(..),
        };
        store.set_policy(policy);
        Ok(store)
    }

    /// Holds what `ask` needs in every account of `chain`, or in none. A granted reservation has
    /// been recorded, and survives the death of this process.
    pub async fn reserve(&self, chain: &[Link], ask: &Ask) -> Result<Reservation, StoreError> {
        self.ledger.reserve(chain, ask, clock::wall())
    }

    pub fn settle(&self, chain: &[Link], settlement: &Settlement<'_>) {
        self.ledger.settle(chain, settlement, clock::wall());
    }

    /// Makes a workflow known before it has spent anything, so that it can be shown and killed.
    pub async fn enrol(&self, chain: &[Link]) -> Result<(), StoreError> {
        self.ledger.enrol(chain)
    }

    /// The accounts from the root of a workflow's tree down to its own. `None` if it has none.
    pub async fn lineage(&self, id: &AccountId) -> Result<Vec<Option<Account>>, StoreError> {
        Ok(id.lineage().map(|id| self.ledger.account(&id)).collect())
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<AccountId>, StoreError> {
        let ledger = Arc::clone(&self.ledger);
        blocking(move || Ok(ledger.list(&listing))).await
    }

    /// Says whether there is such a workflow.
    pub async fn raise(&self, id: &AccountId, by: Raise) -> Result<bool, StoreError> {
        Ok(self.ledger.amend(id, |account| account.raise(by)))
    }

    /// Says whether there is such a workflow. A child that has yet to call needs only a parent.
    pub async fn kill(&self, id: &AccountId) -> Result<bool, StoreError> {
        self.ledger.adopt(id)?;
        let exists = self.ledger.amend(id, |account| account.killed = true);
        if exists {
            let _ = self.notices.send(Notice::Killed(id.clone()));
        }
        Ok(exists)
    }

    /// Starts to gather news, for [`Self::killing`] to go through.
    pub fn listen(&self) -> News {
        News(self.notices.subscribe())
    }

    /// Resolves when this workflow or an ancestor is killed.
    pub async fn killing(&self, News(mut notices): News, id: &AccountId) {
        loop {
            let is_killed = match notices.recv().await {
                Ok(Notice::Killed(killed)) => id.is_within(&killed),
                Ok(Notice::Changed(_)) => false,
                // Some were missed.
                Err(_) => {
                    Box::pin(self.lineage(id)).await.iter().flatten().flatten().any(|it| it.killed)
                }
            };
            if is_killed {
                return;
            }
        }
    }

    /// Wakes the calls of this workflow and its descendants that wait for a person.
    pub fn announce(&self, id: &AccountId) {
        let _ = self.notices.send(Notice::Changed(id.clone()));
    }

    /// Resolves at the next such announcement, from the time of this call on. It may resolve without one.
    pub fn announcement(&self, id: AccountId) -> impl Future<Output = ()> + use<> {
        let mut notices = self.notices.subscribe();
        async move {
            while notices
                .recv()
                .await
                .is_ok_and(|it| !matches!(it, Notice::Changed(changed) if id.is_within(&changed)))
            {
            }
        }
    }

    pub async fn get(&self, place: &Place) -> Result<Option<Bytes>, StoreError> {
        let (racks, owned) = (Arc::clone(&self.racks), place.clone());
        let read = move || racks[owned.section as usize].get(owned.key(), clock::wall());
        if place.section == Section::Replies {
            blocking(read).await
        } else {
            read().map_err(|_| StoreError::Unavailable)
        }
    }

    /// Puts `new` in the place, or empties it, if it holds what is expected. Says whether it did.
    pub async fn swap(
        &self,
        place: &Place,
        expect: Expect,
        new: Option<Entry>,
    ) -> Result<bool, StoreError> {
        let (racks, place) = (Arc::clone(&self.racks), place.clone());
        blocking(move || {
            Ok(racks[place.section as usize].swap(place.key(), &expect, new, clock::wall()))
        })
        .await?
    }

    pub async fn tickets(&self) -> Result<Vec<Bytes>, StoreError> {
        Ok(self.racks[Section::Tickets as usize].all(clock::wall()))
    }

    /// Frees what has expired.
    pub async fn sweep(&self) {
        let racks = Arc::clone(&self.racks);
        let _ = tokio::task::spawn_blocking(move || {
            racks.iter().for_each(|rack| rack.sweep(clock::wall()))
        })
        .await;
    }

    /// Tells this process from every other that uses or has used the store.
    pub fn node(&self) -> u64 {
        self.node
    }

    /// Whether work that `node` took on can still be going on.
    pub async fn is_alive(&self, node: u64) -> Result<bool, StoreError> {
        Ok(node == self.node)
    }

    /// Keeps one line of JSON among a workflow's latest. It never waits.
    pub fn record(&self, id: &AccountId, line: &[u8]) {
        self.decisions.append(id, line, clock::wall());
    }

    /// Waits until a workflow's records so far would survive the death of this process.
    pub async fn save_decisions(&self, id: &AccountId) -> Result<(), StoreError> {
        let (decisions, id) = (Arc::clone(&self.decisions), id.clone());
        blocking(move || decisions.flush_for(&id)).await
    }

    /// A workflow's latest records, oldest first. Each has a `seq` above that of the one before.
    pub async fn decisions(&self, id: &AccountId) -> Result<Vec<Value>, StoreError> {
        let (decisions, id) = (Arc::clone(&self.decisions), id.clone());
        blocking(move || decisions.read(&id)).await
    }

    pub fn set_policy(&self, policy: Policy) {
        self.ledger.set_policy(policy);
        self.decisions.set_capacity(policy.decision_log);
        self.racks[Section::Replies as usize].set_max_bytes(policy.replies);
    }

    pub fn is_available(&self) -> bool {
        self.ledger.is_available()
    }

    pub fn workflows(&self) -> usize {
        self.ledger.len()
    }

    /// Puts everything on disk. It blocks, and is for shutdown.
    pub fn flush(&self) {
        self.ledger.sync();
        self.decisions.flush();
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.ok().and_then(Result::ok).ok_or(StoreError::Unavailable)
}
