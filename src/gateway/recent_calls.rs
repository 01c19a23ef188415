//! What this node has learned from each workflow's latest calls to each target.
//!
//! It only sharpens reservations, so it is neither stored nor shared, and any of it may be evicted.

use std::hash::BuildHasher as _;
use std::sync::Arc;

use foldhash::quality::RandomState;
use parking_lot::RwLock;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::budget::{AccountId, History};

pub struct RecentCalls {
    cache: Cache<u64, Entry, BySize>,
    keys: RandomState,
}

/// What has been learned, and the bytes that the cache counts for it. It changes in place while it fits in those.
type Entry = (Arc<RwLock<Learned>>, usize);

#[derive(Default)]
pub struct Learned {
    pub history: History,
    /// Set if the target has refused an output cap that the gateway added.
    pub accepted_cap: Option<AcceptedCap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptedCap {
    AtMost(u64),
    /// The request must have no cap.
    Absent,
}

/// A workflow, an upstream and a model.
pub type Key<'a> = (&'a AccountId, &'a str, &'a str);

impl RecentCalls {
    pub(super) fn new() -> Self {
        Self { cache: Cache::with_weighter(1024, MAX_BYTES, BySize), keys: RandomState::default() }
    }

    pub fn get(&self, key: Key<'_>) -> Option<Arc<RwLock<Learned>>> {
        self.cache.get(&self.keys.hash_one(key)).map(|(learned, _)| learned)
    }

    /// Of a workflow's first two calls that end at the same instant, one may not be remembered.
    pub fn update(&self, key: Key<'_>, change: impl FnOnce(&mut Learned)) {
        let key = self.keys.hash_one(key);
        let (shared, counted) = self.cache.get(&key).unwrap_or_default();
        let mut learned = shared.write();
        change(&mut learned);
        let size = learned.history.size() + ENTRY_OVERHEAD;
        drop(learned);
        if !(counted / 2..=counted).contains(&size) {
            self.cache.insert(key, (shared, size + size / 8));
        }
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Entry> for BySize {
    fn weight(&self, _: &u64, (_, size): &Entry) -> u64 {
        *size as u64
    }
}

const MAX_BYTES: u64 = 16 << 20;
const ENTRY_OVERHEAD: usize = 128;
