//! Balances in memory, with every change queued for the journal as it takes effect.
//!
//! A reservation reaches the kernel before its call is sent, so it survives `kill -9`. A background
//! thread syncs once a second, which is therefore the most that a power cut can lose.
//!
//! Locks are taken in one order: a chain's accounts from the outermost in, and then the usage and the
//! writer's queue, or the map and then the census. None of them is held while the disk is used.

use std::fs::File;
use std::sync::Arc;

use anyhow::Context as _;
use dashmap::{DashMap, Entry};
use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::census::Census;
use super::journal::{Journal, OnDamage};
use super::record::{Item, Payload};
use super::usage::{Changes, HeldUsage, OpenUsage};
use super::usage_files::UsageFiles;
use super::writer::{Batch, Writer};
use crate::budget::{
    self, Account, AccountId, KeyId, Level, Link, Relation, Reservation, ReserveRequest, RowName,
    Settlement, Verdict,
};
use crate::config::StorePolicy;
use crate::store::folder::StateFolder;
use crate::store::format::ACCOUNT_FIELDS;
use crate::store::listing::Page;
use crate::store::{Listing, MAX_DESCENDANTS, Position, ReserveOutcome, StoreError};
use crate::time::{Day, Timestamp};

pub(in crate::store) struct Ledger {
    pub(super) accounts: DashMap<AccountId, Arc<Mutex<Row>>, RandomState>,
    pub(super) census: Mutex<Census>,
    pub(super) usage: Mutex<OpenUsage>,
    pub(super) usage_files: UsageFiles,
    pub(super) journal: Arc<Journal>,
    pub(super) writer: Arc<Writer>,
    pub(super) policy: Mutex<StorePolicy>,
    _lock: File,
}

/// An account in memory.
#[derive(Default)]
pub(super) struct Row {
    pub(super) account: Account,
    /// Whether the account has a change that has not been queued for the journal.
    pub(super) unwritten: bool,
    waiters: Option<Arc<Notify>>,
}

/// A reservation that its caller does not have yet. It is released if this is dropped.
struct Unconfirmed<'a> {
    ledger: &'a Ledger,
    held: &'a mut Option<HeldUsage>,
    chain: &'a [Link],
    row: (Day, &'a RowName),
    reservation: &'a Reservation,
    now: Timestamp,
}

type Chain<T> = SmallVec<[T; 3]>;
type Queued = Result<Batch, StoreError>;

impl Ledger {
    /// Keeps other processes out of the folder, for as long as the file stays open.
    pub fn lock(folder: &StateFolder) -> anyhow::Result<File> {
        Journal::create_if_new(folder).context("cannot create the ledger")?;
        folder.lock()
    }

    pub fn open(
        folder: &StateFolder,
        policy: StorePolicy,
        on_damage: OnDamage,
    ) -> anyhow::Result<Arc<Self>> {
        let lock = Self::lock(folder)?;
        let accounts = DashMap::with_hasher_and_shard_amount(RandomState::default(), SHARDS);
        let mut census = Census::default();
        let (mut usage, usage_files) =
            (OpenUsage::default(), UsageFiles(folder.subfolder("usage")?));
        let restore = |item: Item<Account>| match item {
            Item::Account(id, mut account) => {
                account.forfeit_holds();
                accounts.insert(id, Arc::new(Mutex::new(Row { account, ..Row::default() })));
            }
            Item::Usage(row) => usage.restore(row),
        };
        let journal = Journal::open(folder, ACCOUNT_FIELDS, on_damage, restore);
        let journal = Arc::new(journal.context("cannot open the ledger")?);
        accounts.iter().for_each(|entry| census.add(entry.key()));
        usage_files.list()?.into_iter().for_each(|closed| usage.remove(closed));
        Ok(Arc::new(Self {
            accounts,
            census: census.into(),
            usage: usage.into(),
            usage_files,
            writer: Writer::start(Arc::clone(&journal))?,
            journal,
            policy: policy.into(),
            _lock: lock,
        }))
    }

    pub async fn reserve(
        &self,
        held: &mut Option<HeldUsage>,
        chain: &[Link],
        row: (Day, &RowName),
        request: &ReserveRequest,
        now: Timestamp,
    ) -> Result<ReserveOutcome, StoreError> {
        let (outcome, batch) = self.reserve_in_memory(held, chain, row, request, now)?;
        match (&outcome, batch) {
            (ReserveOutcome::Reserved(reservation), Some(batch)) => {
                let unconfirmed = Unconfirmed { ledger: self, held, chain, row, reservation, now };
                self.writer.written(batch?).await?;
                std::mem::forget(unconfirmed);
            }
            // A denial stands, whether or not what it changed can be written.
            (_, Some(Ok(batch))) => _ = self.writer.written(batch).await,
            _ => {}
        }
        Ok(outcome)
    }

    /// Also says what came of queueing a record, if there was a change to record.
    fn reserve_in_memory(
        &self,
        held: &mut Option<HeldUsage>,
        chain: &[Link],
        row: (Day, &RowName),
        request: &ReserveRequest,
        now: Timestamp,
    ) -> Result<(ReserveOutcome, Option<Queued>), StoreError> {
        let rows = self.rows(chain)?;
        let mut rows = present(&rows, chain);

        let levels = rows.iter().zip(chain);
        let levels: Chain<_> = levels.map(|(row, link)| Level::of(&row.account, link)).collect();
        let verdict = budget::decide(&levels, request, now);
        drop(levels);
        for (level, row) in rows.iter_mut().enumerate() {
            row.unwritten |= row.account.remember(&verdict, request, chain, level);
        }

        match verdict {
            Verdict::Admit(_) if !self.is_available() => Err(StoreError::Unavailable),
            Verdict::Admit(reservation) => {
                for row in &mut rows {
                    row.account.hold(&reservation, request, now);
                }
                let assumed = reservation.hold.minus(reservation.margin);
                let queued = self.queue_with(chain, &mut rows, |it| it.hold(held, row, assumed));
                Ok((ReserveOutcome::Reserved(reservation), Some(queued)))
            }
            // Subscribing under the lock means that no release can slip by unnoticed.
            Verdict::Wait { level } => {
                let waiters = Arc::clone(rows[level].waiters.get_or_insert_default());
                let released = Box::pin(waiters.notified_owned());
                Ok((ReserveOutcome::Busy { level, released }, None))
            }
            Verdict::Deny(denial) => {
                // A later `exp` keeps the account alive, and a loop stop must outlive the process.
                let has_changed = rows.iter().any(|row| row.unwritten);
                let queued = has_changed.then(|| self.queue(chain, &mut rows));
                Ok((ReserveOutcome::Denied(denial), queued))
            }
        }
    }

    pub fn settle(
        &self,
        held: &mut Option<HeldUsage>,
        chain: &[Link],
        row: (Day, &RowName),
        settlement: &Settlement<'_>,
        now: Timestamp,
    ) {
        // An account that holds a reservation is never swept, so these exist.
        let Some(rows) = chain.iter().map(|link| self.find(&link.id)).collect::<Option<Chain<_>>>()
        else {
            return;
        };
        let mut rows: Chain<_> = rows.iter().map(|row| row.lock()).collect();
        for (level, row) in rows.iter_mut().enumerate() {
            let (is_own, is_shared) = (level + 1 == chain.len(), chain[level].id.is_shared());
            row.account.settle(settlement, Relation { is_own, is_shared }, now);
            row.wake();
        }
        // The charge is kept in memory either way, and maintenance writes it once the disk allows.
        let _ = self.queue_with(chain, &mut rows, |it| it.settle(held, row, settlement));
    }

    /// Waits until every change so far has been written, unless the disk has failed or stalled.
    pub async fn written(&self) -> Result<(), StoreError> {
        self.writer.written(self.writer.latest()).await
    }

    pub async fn register(&self, chain: &[Link]) -> Result<(), StoreError> {
        let batch = {
            let rows = self.rows(chain)?;
            let mut rows = present(&rows, chain);
            if !rows.iter().any(|row| row.unwritten) {
                return Ok(());
            }
            if !self.is_available() {
                return Err(StoreError::Unavailable);
            }
            self.queue(chain, &mut rows)?
        };
        self.writer.written(batch).await
    }

    /// Changes an account if it exists, and waits for that to be written. As with a charge, the change
    /// takes effect even if it cannot be written at once.
    pub async fn update<T>(
        &self,
        id: &AccountId,
        change: impl FnOnce(&mut Account) -> T,
    ) -> Option<T> {
        let row = self.find(id)?;
        let outcome = {
            let mut row = row.lock();
            let outcome = change(&mut row.account);
            row.wake();
            row.unwritten = self.writer.append(&payload([(id, &row.account)])).is_err();
            outcome
        };
        let _ = self.written().await;
        Some(outcome)
    }

    /// It visits every account, and holds only one page.
    pub fn list(&self, listing: &Listing) -> Vec<Position> {
        let (mut page, mut busy) = (Page::new(listing), Vec::new());
        let offer = |page: &mut Page<'_>, id: &AccountId, account: &Account| {
            let is_ended = account.killed && listing.live_at.is_some();
            if listing.wants_expiry(account.expires) && !is_ended {
                page.offer(listing.order.score(account), id);
            }
        };
        for entry in self.accounts.iter().filter(|entry| listing.wants(entry.key())) {
            let (id, row) = entry.pair();
            match row.try_lock() {
                Some(row) => offer(&mut page, id, &row.account),
                // To wait for it now, with a shard of the map locked, would break the lock order.
                None => busy.push((id.clone(), Arc::clone(row))),
            }
        }
        for (id, row) in busy {
            offer(&mut page, &id, &row.lock().account);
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
        self.writer.is_available()
    }

    pub fn len(&self) -> usize {
        self.census.lock().total()
    }

    fn find(&self, id: &AccountId) -> Option<Arc<Mutex<Row>>> {
        self.accounts.get(id).map(|row| Arc::clone(&row))
    }

    /// A chain's accounts, with those that were missing opened.
    fn rows(&self, chain: &[Link]) -> Result<Chain<Arc<Mutex<Row>>>, StoreError> {
        let root = chain.iter().take_while(|link| link.id.is_shared()).count();
        let mut rows = Chain::new();
        for link in chain {
            let row = match self.find(&link.id) {
                Some(row) => row,
                None => self.open_row(&link.id, rows.get(root))?,
            };
            rows.push(row);
        }
        Ok(rows)
    }

    /// `root` is that of the account's tree, if it is a descendant.
    fn open_row(
        &self,
        id: &AccountId,
        root: Option<&Arc<Mutex<Row>>>,
    ) -> Result<Arc<Mutex<Row>>, StoreError> {
        let max = self.policy.lock().max_workflows;
        let mut root = root.map(|root| root.lock());
        let vacancy = match self.accounts.entry(id.clone()) {
            Entry::Occupied(raced) => return Ok(Arc::clone(raced.get())),
            Entry::Vacant(vacancy) => vacancy,
        };
        if root.as_ref().is_some_and(|root| root.account.descendants >= MAX_DESCENDANTS) {
            return Err(StoreError::TreeFull);
        }
        let tree = root.as_ref().map_or(0, |root| 1 + u64::from(root.account.descendants));
        let mut census = self.census.lock();
        if !census.admits(id, tree, max) {
            return Err(StoreError::Full);
        }
        census.add(id);
        drop(census);
        if let Some(root) = &mut root {
            root.account.descendants += 1;
            root.unwritten = true;
        }
        Ok(Arc::clone(&vacancy.insert(Arc::default())))
    }

    /// Queues a chain's accounts for the journal, as one record.
    fn queue(&self, chain: &[Link], rows: &mut [MutexGuard<'_, Row>]) -> Queued {
        self.queue_with(chain, rows, |_| Changes::new())
    }

    /// The same record also takes a change to the usage.
    fn queue_with(
        &self,
        chain: &[Link],
        rows: &mut [MutexGuard<'_, Row>],
        change: impl FnOnce(&mut OpenUsage) -> Changes,
    ) -> Queued {
        let accounts = chain.iter().zip(&*rows).map(|(link, row)| (&link.id, &row.account));
        let record = payload(accounts);
        // The lock keeps the copies of a row in the order of its changes.
        let mut usage = self.usage.lock();
        let record = record.with_usage(&change(&mut usage));
        let queued = self.writer.append(&record);
        drop(usage);
        for row in rows {
            row.unwritten = queued.is_err();
        }
        queued
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.writer.close();
    }
}

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        let Reservation { hold: release, margin, .. } = *self.reservation;
        let undo = Settlement { release, margin, ..Settlement::default() };
        self.ledger.settle(self.held, self.chain, self.row, &undo, self.now);
    }
}

impl Row {
    fn wake(&mut self) {
        if let Some(waiters) = self.waiters.take() {
            waiters.notify_waiters();
        }
    }
}

pub(super) fn payload<'a>(
    accounts: impl IntoIterator<Item = (&'a AccountId, &'a Account)>,
) -> Payload {
    Payload::new(ACCOUNT_FIELDS.len(), accounts)
}

/// Locks a chain's accounts, and records in each the limits and expiry that the call presents.
fn present<'a>(rows: &'a [Arc<Mutex<Row>>], chain: &[Link]) -> Chain<MutexGuard<'a, Row>> {
    let key = KeyId::of(chain);
    let lock = |(row, link): (&'a Arc<Mutex<Row>>, &Link)| {
        let mut row = row.lock();
        row.unwritten |= row.account.present(link, key);
        row
    };
    rows.iter().zip(chain).map(lock).collect()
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
        ids.map(|id| Link { id, limits: Limits::default(), expires, winds_down: false }).collect()
    }

    #[tokio::test]
    async fn one_tree_cannot_fill_the_store_even_across_a_restart() {
        let home = tempfile::tempdir().unwrap();
        let folder = StateFolder::open(home.path()).unwrap();
        let max_workflows = 2 * MAX_DESCENDANTS as usize;
        let policy =
            StorePolicy { retention: Duration::ZERO, max_workflows, ..StorePolicy::default() };
        let ledger = Ledger::open(&folder, policy, OnDamage::Refuse).unwrap();
        for child in 0..MAX_DESCENDANTS / 2 {
            ledger.register(&chain(&format!("run~{child}~grandchild"))).await.unwrap();
        }
        drop(ledger);

        let ledger = Ledger::open(&folder, policy, OnDamage::Refuse).unwrap();

        for extra in ["run~extra", "run~0~extra"] {
            assert_eq!(ledger.register(&chain(extra)).await, Err(StoreError::TreeFull));
        }
        for served in ["run", "run~0~grandchild", "other~child"] {
            assert_eq!(ledger.register(&chain(served)).await, Ok(()));
        }
    }
}
