//! The state that calls share, behind one interface.
//!
//! Each operation is atomic over a whole chain of accounts. Those that a call waits for are async,
//! so that a store can be remote. Settling is not, because it must be possible from a `Drop`.

mod embedded;
pub mod folder;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::broadcast;
use tokio::sync::futures::OwnedNotified;

pub use self::embedded::OnDamage;
use self::embedded::{DecisionLog, Ledger};
use self::folder::StateFolder;
use crate::budget::{Account, AccountId, Ask, Denial, Grant, Link, Raise, Settlement};
use crate::clock;

pub struct Store {
    ledger: Arc<Ledger>,
    decisions: Arc<DecisionLog>,
    kills: broadcast::Sender<AccountId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long an account outlives the latest `exp` seen for it.
    pub retention: Duration,
    pub max_workflows: usize,
    /// The most bytes of decision records that are kept.
    pub decision_log: usize,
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
    #[error("a workflow may have at most {MAX_DESCENDANTS} descendants")]
    TreeFull,
}

/// Children cost nothing to mint, so without this one envelope could fill the store.
const MAX_DESCENDANTS: u32 = 10_000;

impl Store {
    pub fn open(folder: &StateFolder, policy: Policy, on_damage: OnDamage) -> anyhow::Result<Self> {
        Ok(Self {
            ledger: Ledger::open(folder, policy, on_damage)?,
            decisions: DecisionLog::open(folder.subfolder("decisions")?, policy.decision_log)?,
            kills: broadcast::Sender::new(256),
        })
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
            let _ = self.kills.send(id.clone());
        }
        Ok(exists)
    }

    /// Resolves when this workflow or an ancestor is killed, from the time of this call on.
    pub fn killing<'a>(&'a self, id: &'a AccountId) -> impl Future<Output = ()> + 'a {
        let mut kills = self.kills.subscribe();
        async move {
            loop {
                let is_killed = match kills.recv().await {
                    Ok(killed) => id.is_within(&killed),
                    // Some were missed.
                    Err(_) => Box::pin(self.lineage(id))
                        .await
                        .iter()
                        .flatten()
                        .flatten()
                        .any(|it| it.killed),
                };
                if is_killed {
                    return;
                }
            }
        }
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
