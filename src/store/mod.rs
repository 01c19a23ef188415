//! The state that calls share, behind one interface.
//!
//! Each operation is atomic over a whole chain of accounts. Those that a call waits for are async,
//! so that a store can be remote. Settling is not, because it must be possible from a `Drop`.

mod embedded;
pub mod folder;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::futures::OwnedNotified;

use self::embedded::Ledger;
pub use self::embedded::OnDamage;
use self::folder::StateFolder;
use crate::budget::{Account, Ask, Denial, Grant, Limits, Settlement};
use crate::clock::{self, Timestamp};

pub struct Store {
    ledger: Arc<Ledger>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long an account outlives the latest `exp` seen for it.
    pub retention: Duration,
    pub max_workflows: usize,
}

/// One account of a chain, with the terms that the call's envelope sets for it.
#[derive(Clone, Debug)]
pub struct Link {
    pub id: AccountId,
    pub limits: Limits,
    pub expires: Timestamp,
}

pub enum Reservation {
    Granted(Grant),
    /// Resolves when something is released. Ask again then.
    Busy(OwnedNotified),
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store cannot record spending")]
    Unavailable,
    #[error("the store holds `max_workflows` accounts")]
    Full,
}

impl Store {
    pub fn open(folder: &StateFolder, policy: Policy, on_damage: OnDamage) -> anyhow::Result<Self> {
        Ok(Self { ledger: Ledger::open(folder, policy, on_damage)? })
    }

    /// Holds what `ask` needs in every account of `chain`, or in none. A granted reservation has
    /// been recorded, and survives the death of this process.
    pub async fn reserve(&self, chain: &[Link], ask: &Ask) -> Result<Reservation, StoreError> {
        self.ledger.reserve(chain, ask, clock::wall())
    }

    pub fn settle(&self, chain: &[Link], settlement: &Settlement) {
        self.ledger.settle(chain, settlement);
    }

    pub async fn account(&self, id: &AccountId) -> Result<Option<Account>, StoreError> {
        Ok(self.ledger.account(id))
    }

    pub fn set_policy(&self, policy: Policy) {
        self.ledger.set_policy(policy);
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
    }
}

/// `tenant/workflow`. Neither part can hold a slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AccountId(Arc<str>);

impl AccountId {
    pub fn new(tenant: &str, workflow: &str) -> Self {
        Self([tenant, "/", workflow].concat().into())
    }

    pub fn tenant(&self) -> &str {
        self.0.split_once('/').map_or("", |(tenant, _)| tenant)
    }

    pub fn workflow(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, workflow)| workflow)
    }
}

impl fmt::Display for AccountId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
