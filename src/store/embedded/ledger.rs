//! Balances in memory, with every change journalled before it takes effect.
//!
//! A change reaches the kernel before its call is sent, so it survives `kill -9`. A background
//! thread syncs once a second, which is therefore the most that a power cut can lose.
//!
//! Locks are taken in one order: a chain's accounts from the outermost in, and then the journal
//! or the map.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Context as _;
use dashmap::{DashMap, Entry};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::journal::{Journal, OnDamage};
use super::upkeep;
use crate::budget::{
    self, Account, AccountId, Level, Link, ReserveRequest, Settlement, Usd, Verdict,
};
use crate::config::StorePolicy;
use crate::store::folder::StateFolder;
use crate::store::listing::Page;
use crate::store::{Listing, MAX_DESCENDANTS, Order, Position, ReserveOutcome, StoreError};
use crate::time::Timestamp;

pub(in crate::store) struct Ledger {
    pub(super) accounts: DashMap<AccountId, Arc<Mutex<Slot>>>,
    /// Counted apart, because the map's own count visits every shard.
    pub(super) len: AtomicUsize,
    pub(super) journal: Journal,
    /// Set from a failed write until memory and disk agree again.
    pub(super) behind: AtomicBool,
    pub(super) policy: Mutex<StorePolicy>,
    _lock: File,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) account: Account,
    /// Whether the account has a change that the journal lacks.
    pub(super) unwritten: bool,
    waiters: Option<Arc<Notify>>,
}

type Chain<T> = SmallVec<[T; 3]>;

impl Ledger {
    pub fn open(
        folder: &StateFolder,
        policy: StorePolicy,
        on_damage: OnDamage,
    ) -> anyhow::Result<Arc<Self>> {
        let lock = folder.lock()?;
        let accounts = DashMap::with_shard_amount(SHARDS);
        let restore = |id, mut account: Account| {
            account.forfeit_holds();
            accounts.insert(id, Arc::new(Mutex::new(Slot { account, ..Slot::default() })));
        };
        let journal = Journal::open(folder.subfolder("ledger")?, on_damage, restore)
            .context("cannot open the ledger")?;
        let ledger = Arc::new(Self {
            len: accounts.len().into(),
            accounts,
            journal,
            behind: false.into(),
            policy: policy.into(),
            _lock: lock,
        });
        upkeep::start(Arc::downgrade(&ledger))?;
        Ok(ledger)
    }

    pub fn reserve(
        &self,
        chain: &[Link],
        request: &ReserveRequest,
        now: Timestamp,
    ) -> Result<ReserveOutcome, StoreError> {
        let slots = self.slots(chain)?;
        let mut slots = present(&slots, chain);

        let levels = slots.iter().zip(chain);
        let levels: Chain<_> =
            levels.map(|(slot, link)| Level::new(&slot.account, &link.limits)).collect();
        let verdict = budget::decide(&levels, request, now);
        drop(levels);
        for (level, slot) in slots.iter_mut().enumerate() {
            slot.unwritten |=
                slot.account.remember(&verdict, request, level, level + 1 == chain.len());
        }

        match verdict {
            Verdict::Admit(reservation) => {
                for slot in &mut slots {
                    slot.account.hold(&reservation, request, now);
                }
                self.write(chain, &mut slots).inspect_err(|_| {
                    let undo = Settlement { release: reservation.hold, ..Settlement::default() };
                    slots.iter_mut().for_each(|slot| slot.account.settle(&undo, now));
                })?;
                Ok(ReserveOutcome::Reserved(reservation))
            }
            // Subscribing under the lock means that no release can slip by unnoticed.
            Verdict::Wait { level } => {
                let waiters = Arc::clone(slots[level].waiters.get_or_insert_default());
                Ok(ReserveOutcome::Busy(Box::pin(waiters.notified_owned())))
            }
            Verdict::Deny(denial) => {
                if slots.iter().any(|slot| slot.unwritten) {
                    // A later `exp` keeps the account alive. If this write fails, upkeep repeats it.
                    let _ = self.write(chain, &mut slots);
                }
                Ok(ReserveOutcome::Denied(denial))
            }
        }
    }

    pub fn settle(&self, chain: &[Link], settlement: &Settlement<'_>, now: Timestamp) {
        // An account that holds a reservation is never swept, so these exist.
        let Some(slots) =
            chain.iter().map(|link| self.find(&link.id)).collect::<Option<Chain<_>>>()
        else {
            return;
        };
        let mut slots: Chain<_> = slots.iter().map(|slot| slot.lock()).collect();
        for slot in &mut slots {
            slot.account.settle(settlement, now);
            slot.wake();
        }
        // The charge stands in memory either way, and upkeep writes it once the disk allows.
        let _ = self.write(chain, &mut slots);
    }

    pub fn register(&self, chain: &[Link]) -> Result<(), StoreError> {
        let slots = self.slots(chain)?;
        let mut slots = present(&slots, chain);
        if slots.iter().any(|slot| slot.unwritten) { self.write(chain, &mut slots) } else { Ok(()) }
    }

    /// Changes an account if it exists. As with a charge, the change stands whether or not the disk
    /// takes it at once.
    pub fn amend(&self, id: &AccountId, change: impl FnOnce(&mut Account)) -> bool {
        let Some(slot) = self.find(id) else { return false };
        let mut slot = slot.lock();
        change(&mut slot.account);
        slot.wake();
        let written = self.journal.append([(id, &slot.account)]);
        slot.unwritten = written.map_err(|error| self.fell_behind(&error)).is_err();
        true
    }

    /// It visits every account, and holds only one page.
    pub fn list(&self, listing: &Listing) -> Vec<Position> {
        let (mut page, mut busy) = (Page::new(listing), Vec::new());
        let offer = |page: &mut Page<'_>, id: &AccountId, account: &Account| {
            if listing.wants_until(account.expires) {
                let is_by_spend = listing.order == Order::Spend;
                page.offer(if is_by_spend { account.used.usd } else { Usd::default() }, id);
            }
        };
        for entry in self.accounts.iter().filter(|entry| listing.wants(entry.key())) {
            let (id, slot) = entry.pair();
            match slot.try_lock() {
                Some(slot) => offer(&mut page, id, &slot.account),
                // To wait for it now, with a shard of the map locked, would break the lock order.
                None => busy.push((id.clone(), Arc::clone(slot))),
            }
        }
        for (id, slot) in busy {
            offer(&mut page, &id, &slot.lock().account);
        }
        page.finish()
    }

    pub fn account(&self, id: &AccountId) -> Option<Account> {
        Some(self.find(id)?.lock().account.clone())
    }

    pub fn set_policy(&self, policy: StorePolicy) {
        *self.policy.lock() = policy;
    }

    pub fn is_available(&self) -> bool {
        !self.behind.load(Ordering::Relaxed)
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    fn find(&self, id: &AccountId) -> Option<Arc<Mutex<Slot>>> {
        self.accounts.get(id).map(|slot| Arc::clone(&slot))
    }

    /// A chain's accounts, with those that were missing opened.
    fn slots(&self, chain: &[Link]) -> Result<Chain<Arc<Mutex<Slot>>>, StoreError> {
        let root = chain.iter().take_while(|link| link.id.is_tenants()).count();
        let mut slots = Chain::new();
        for link in chain {
            let slot = match self.find(&link.id) {
                Some(slot) => slot,
                None => self.open_slot(&link.id, slots.get(root))?,
            };
            slots.push(slot);
        }
        Ok(slots)
    }

    /// `root` is that of the account's tree, if it is a descendant.
    fn open_slot(
        &self,
        id: &AccountId,
        root: Option<&Arc<Mutex<Slot>>>,
    ) -> Result<Arc<Mutex<Slot>>, StoreError> {
        let max = self.policy.lock().max_workflows;
        let mut root = root.map(|root| root.lock());
        let vacancy = match self.accounts.entry(id.clone()) {
            Entry::Occupied(raced) => return Ok(Arc::clone(raced.get())),
            Entry::Vacant(vacancy) => vacancy,
        };
        if root.as_ref().is_some_and(|root| root.account.descendants >= MAX_DESCENDANTS) {
            return Err(StoreError::TreeFull);
        }
        let grow = |len| (len < max).then_some(len + 1);
        self.len
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
            .map_err(|_| StoreError::Full)?;
        if let Some(root) = &mut root {
            root.account.descendants += 1;
            root.unwritten = true;
        }
        Ok(Arc::clone(&vacancy.insert(Arc::default())))
    }

    /// Journals a chain's accounts as one record.
    fn write(&self, chain: &[Link], slots: &mut [MutexGuard<'_, Slot>]) -> Result<(), StoreError> {
        let images = chain.iter().zip(&*slots).map(|(link, slot)| (&link.id, &slot.account));
        let written = self.journal.append(images);
        for slot in slots {
            slot.unwritten = written.is_err();
        }
        written.map_err(|error| self.fell_behind(&error))
    }

    pub(super) fn fell_behind(&self, error: &std::io::Error) -> StoreError {
        if !self.behind.swap(true, Ordering::Relaxed) {
            tracing::error!(%error, "the ledger cannot be written; charges are kept in memory");
        }
        StoreError::Unavailable
    }
}

impl Slot {
    fn wake(&mut self) {
        if let Some(waiters) = self.waiters.take() {
            waiters.notify_waiters();
        }
    }
}

/// Locks a chain's accounts, and notes in each the terms that are presented for it.
fn present<'a>(slots: &'a [Arc<Mutex<Slot>>], chain: &[Link]) -> Chain<MutexGuard<'a, Slot>> {
    let lock = |(slot, link): (&'a Arc<Mutex<Slot>>, &Link)| {
        let mut slot = slot.lock();
        slot.unwritten |= slot.account.present(&link.limits, link.expires);
        slot
    };
    slots.iter().zip(chain).map(lock).collect()
}

/// A shard is locked while it grows or is swept. With a million accounts, that must still be brief.
const SHARDS: usize = 256;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::budget::Limits;

    /// The chain of a workflow whose tenant has ceilings.
    fn chain(workflow: &str) -> Vec<Link> {
        let own = AccountId::new("acme", workflow);
        let expires = Timestamp::from_millis(Timestamp::MAX_SECONDS);
        let ids = std::iter::once(AccountId::of_tenant("acme", "today")).chain(own.lineage());
        ids.map(|id| Link { id, limits: Limits::default(), expires }).collect()
    }

    #[test]
    fn one_tree_cannot_fill_the_store_even_across_a_restart() {
        let home = tempfile::tempdir().unwrap();
        let folder = StateFolder::open(home.path()).unwrap();
        let max_workflows = MAX_DESCENDANTS as usize + 4;
        let policy =
            StorePolicy { retention: Duration::ZERO, max_workflows, ..StorePolicy::default() };
        let mut ledger = Ledger::open(&folder, policy, OnDamage::Refuse).unwrap();
        for child in 0..MAX_DESCENDANTS / 2 {
            ledger.register(&chain(&format!("run~{child}~grandchild"))).unwrap();
        }
        // The upkeep thread may hold the ledger, and with it the folder's lock, for a moment.
        while let Err(shared) = Arc::try_unwrap(ledger) {
            ledger = shared;
            std::thread::yield_now();
        }

        let ledger = Ledger::open(&folder, policy, OnDamage::Refuse).unwrap();

        for extra in ["run~extra", "run~0~extra"] {
            assert_eq!(ledger.register(&chain(extra)), Err(StoreError::TreeFull));
        }
        for served in ["run", "run~0~grandchild", "other~child"] {
            assert_eq!(ledger.register(&chain(served)), Ok(()));
        }
    }
}
