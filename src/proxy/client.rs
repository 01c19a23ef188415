//! A client's connection, which counts toward the workflow that last used it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use crate::error::{Reason, Refusal};
use crate::gateway::Gateway;
use crate::runtime::holdings::{Resource, Unit};
use crate::runtime::memory::MemoryBudget;
use crate::share::Owner;

pub struct ClientConnection {
    pub(super) gateway: Arc<Gateway>,
    /// The memory that its workflow may use, and the connection itself as that workflow holds it.
    user: Mutex<Option<(Arc<MemoryBudget>, Unit)>>,
}

impl ClientConnection {
    pub fn open(gateway: Arc<Gateway>) -> Arc<Self> {
        gateway.connections.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { gateway, user: Mutex::default() })
    }

    /// Gives the connection to `owner`, and returns the memory that its request may use.
    pub(super) fn assign(
        &self,
        owner: Owner<'_>,
        limit: usize,
    ) -> Result<Arc<MemoryBudget>, Refusal> {
        let mut user = self.user.lock();
        if let Some((memory, _)) = &*user
            && memory.holdings().is_some_and(|it| it.is_of(owner))
        {
            return Ok(Arc::clone(memory));
        }
        *user = None;
        let holdings = self.gateway.holders.of(owner);
        // A reload may have lowered the limit below what is open, which closes nothing by itself.
        let others = self.gateway.connections.load(Ordering::Relaxed).min(limit).saturating_sub(1);
        let unit = holdings.take(Resource::Connections, others, limit).ok_or_else(|| {
            let message = "This workflow or its tenant is using its whole share of the gateway's connections. \
                           Try again shortly, or make fewer calls at once.";
            Refusal::new(Reason::Overloaded, message).at_limit(LIMIT)
        })?;
        Ok(Arc::clone(&user.insert((self.gateway.memory.held_by(holdings), unit)).0))
    }
}

impl Drop for ClientConnection {
    fn drop(&mut self) {
        self.gateway.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The setting that a refusal names if the client has too many connections.
pub(super) const LIMIT: &str = "connections";
