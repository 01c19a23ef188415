//! The limit on decision records that wait in memory for the store, and each workflow's share of it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Owner;
use super::tally::Tally;
use crate::budget::AccountId;
use crate::share::{self, Held};

#[derive(Default)]
pub(super) struct Unwritten {
    bytes: AtomicUsize,
    /// Who has added what since the queue was last short. A short queue costs a call no lock.
    added: Mutex<Tally>,
}

impl Unwritten {
    /// Whether a workflow may queue a record of this size.
    pub fn admits(&self, id: &AccountId, size: usize) -> bool {
        let total = self.bytes.load(Relaxed);
        if total <= SHORT {
            return true;
        }
        let (owner, mut added) = (Owner::of(Some(id)), self.added.lock());
        // This bounds the tally of a queue that moves but stays long.
        if added.held(owner).total > CAPACITY {
            *added = Tally::default();
        }
        let held = Held { total: total as u64, ..added.held(owner) };
        let is_admitted = share::admits(CAPACITY, held, size as u64);
        if is_admitted {
            added.add(owner, size as i64);
        }
        is_admitted
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        if self.bytes.fetch_sub(bytes, Relaxed) - bytes <= SHORT {
            *self.added.lock() = Tally::default();
        }
    }
}

const CAPACITY: u64 = 16 << 20;
const SHORT: usize = 4 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_that_floods_the_queue_leaves_room_for_others_and_gets_its_own_back() {
        let (unwritten, greedy) = (Unwritten::default(), AccountId::new("acme", "greedy"));
        let mut queued = 0;
        while unwritten.admits(&AccountId::new("acme", &format!("greedy~{queued}")), 4096) {
            unwritten.add(4096);
            queued += 4096;
        }

        assert!(!unwritten.admits(&greedy, 4096));
        assert!(unwritten.admits(&AccountId::new("acme", "sibling"), 1 << 20));
        assert!(unwritten.admits(&AccountId::new("other", "run"), 1 << 20));
        unwritten.remove(queued);
        assert!(unwritten.admits(&greedy, 4096));
    }
}
