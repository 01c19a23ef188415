//! The ledger's slow work, on a thread of its own: syncing, sweeping and compacting.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use super::ledger::Ledger;
use crate::runtime::clock;
use crate::time::Timestamp;

/// The thread ends when the ledger is dropped.
pub(super) fn start(ledger: Weak<Ledger>) -> io::Result<()> {
    let run = move || {
        for tick in 0u64.. {
            thread::sleep(TICK);
            let Some(ledger) = ledger.upgrade() else { return };
            ledger.sync();
            // A sweep visits every account, so a large ledger is swept less often.
            if tick % (1 + ledger.len() as u64 / 10_000) == 0 {
                ledger.sweep(clock::wall());
            }
            if ledger.is_available()
                && ledger.journal.is_bloated(ledger.len())
                && let Err(error) = ledger.compact()
            {
                tracing::warn!(%error, "the ledger could not be compacted");
            }
        }
    };
    thread::Builder::new().name("ledger".into()).spawn(run).map(drop)
}

impl Ledger {
    /// Puts every change on disk, those that could not be written earlier included.
    pub fn sync(&self) {
        if self.is_available() {
            if let Err(error) = self.journal.sync() {
                self.fell_behind(&error);
            }
            return;
        }
        // The flag is cleared first, so that a write that fails meanwhile sets it again.
        if self.journal.probe().is_ok() {
            self.behind.store(false, Ordering::Relaxed);
            // After a failed sync the kernel may have dropped any page, so all is written anew.
            match self.compact() {
                Ok(()) => tracing::info!("the ledger is being written again"),
                Err(error) => drop(self.fell_behind(&error)),
            }
        }
    }

    fn sweep(&self, now: Timestamp) {
        let retention = self.policy.lock().retention;
        self.accounts.retain(|_, slot| {
            // A slot that anyone else refers to is about to be used.
            let lapsed = Arc::get_mut(slot)
                .is_some_and(|slot| slot.get_mut().account.has_lapsed(now, retention));
            self.len.fetch_sub(lapsed.into(), Ordering::Relaxed);
            !lapsed
        });
    }

    /// Copies every live account into a new segment, and then deletes the older ones.
    fn compact(&self) -> io::Result<()> {
        let compaction = self.journal.begin_compaction()?;
        let slots: Vec<_> =
            self.accounts.iter().map(|entry| (entry.key().clone(), Arc::clone(&entry))).collect();
        for (id, slot) in slots {
            // Holding the lock keeps this image in order with those that calls write.
            let mut slot = slot.lock();
            self.journal.append([(&id, &slot.account)])?;
            slot.unwritten = false;
        }
        compaction.finish()
    }
}

const TICK: Duration = Duration::from_secs(1);
