//! Hands records from the workers to the one thread that writes them.
//!
//! Workers copy records into a buffer. The thread takes all that is there as one batch, adds the checksums,
//! and makes one `write` of it. The lock that they share is never held while the disk is used.
//!
//! A batch is tried until it has been written, so the journal never has a hole. While a write fails or
//! takes too long, the writer is blocked: records are still taken, but nobody waits for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{io, mem, thread};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::journal::Journal;
use super::record::{self, Payload};
use crate::store::StoreError;

#[derive(Default)]
pub(super) struct Writer {
    queue: Mutex<Queue>,
    /// Wakes the thread. It makes no system call unless the thread is asleep.
    arrived: Condvar,
    /// The last batch that has been written. It and `is_blocked` change only while `queue` is locked.
    written: AtomicU64,
    is_blocked: AtomicBool,
    /// Set from when the journal may lack a change until a compaction begins to write them all again.
    needs_rewrite: AtomicBool,
    /// These tell tasks and threads that a write has ended, or that the writer is blocked.
    tasks: Notify,
    threads: Condvar,
    /// Set while only one of the tasks has been told. That one tells the others.
    needs_relay: AtomicBool,
}

/// Records that are written together. Batches are numbered from one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch(u64);

#[derive(Default)]
struct Queue {
    records: Vec<u8>,
    /// The last batch that the thread has taken.
    taken: u64,
    failed_writes: u64,
    /// How many checks have found records waiting since the last write ended.
    checks_waited: u32,
    is_closed: bool,
}

impl Writer {
    /// The thread runs until [`Self::close`].
    pub fn start(journal: Arc<Journal>) -> io::Result<Arc<Self>> {
        let writer = Arc::<Self>::default();
        let own = Arc::clone(&writer);
        thread::Builder::new().name("ledger_writer".into()).spawn(move || own.run(&journal))?;
        Ok(writer)
    }

    /// Queues one record. Without room for it, the journal has to be rewritten from memory later.
    pub fn append(self: &Arc<Self>, record: &Payload) -> Result<Batch, StoreError> {
        let mut queue = self.queue.lock();
        let begins_batch = queue.records.is_empty();
        let is_queued = queue.records.len() < MAX_QUEUED && record.append_to(&mut queue.records);
        let batch = queue.latest();
        drop(queue);
        if !is_queued {
            return Err(self.fail(&io::Error::other("there is no room to queue a record")));
        }
        if begins_batch {
            self.wake_soon();
        }
        Ok(batch)
    }

    /// The batch of the record that was queued last.
    pub fn latest(&self) -> Batch {
        self.queue.lock().latest()
    }

    /// Waits until a batch has been written, unless the writer is blocked or becomes so.
    pub async fn written(&self, Batch(number): Batch) -> Result<(), StoreError> {
        loop {
            let changed = self.tasks.notified();
            if self.written.load(SeqCst) >= number {
                return Ok(());
            }
            if self.is_blocked.load(SeqCst) {
                return Err(StoreError::Unavailable);
            }
            changed.await;
            self.relay();
        }
    }

    /// Blocks until all that is queued now has been written. It waits out a stall, but not a failure.
    pub fn drain(&self) -> io::Result<()> {
        let mut queue = self.queue.lock();
        // The runtime that was to wake the thread may be ending, or waiting for this.
        self.arrived.notify_one();
        // A write that is under way may be to a file that has since been replaced.
        let (Batch(number), tolerated) = (queue.latest(), queue.failed_writes + 1);
        while self.written.load(SeqCst) < number {
            if queue.failed_writes > tolerated {
                return Err(io::Error::other("writes to the journal are failing"));
            }
            self.threads.wait(&mut queue);
        }
        Ok(())
    }

    /// Notices a stall, if it is called after each [`CHECK_INTERVAL`]. This spares every call a timer,
    /// and a pause of the whole process counts as one check, however long it was.
    pub fn check(&self) {
        // The task that was to do this may belong to a future that nothing is polling.
        self.relay();
        let mut queue = self.queue.lock();
        if self.written.load(SeqCst) < queue.latest().0 {
            queue.checks_waited = queue.checks_waited.saturating_add(1);
            // A worker that is too busy to wake the thread must not be taken for a slow disk.
            self.arrived.notify_one();
        }
        if queue.is_stalled() && !self.is_blocked.swap(true, SeqCst) {
            drop(queue);
            self.tasks.notify_waiters();
            tracing::error!("the ledger's disk has stalled; charges are kept in memory");
        }
    }

    pub fn is_available(&self) -> bool {
        !self.is_blocked.load(SeqCst) && !self.needs_rewrite()
    }

    pub fn needs_rewrite(&self) -> bool {
        self.needs_rewrite.load(SeqCst)
    }

    pub fn begin_rewrite(&self) {
        self.needs_rewrite.store(false, SeqCst);
    }

    /// Notes that the journal may lack a change.
    pub fn fail(&self, error: &io::Error) -> StoreError {
        if !self.needs_rewrite.swap(true, SeqCst) {
            tracing::error!(%error, "the ledger cannot be written; charges are kept in memory");
        }
        StoreError::Unavailable
    }

    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.arrived.notify_one();
    }

    /// Wakes the thread once the other tasks that are ready have run. Woken at once, it would often
    /// take the worker's core, and write each record alone.
    fn wake_soon(self: &Arc<Self>) {
        let Ok(runtime) = Handle::try_current() else {
            self.arrived.notify_one();
            return;
        };
        let writer = Arc::clone(self);
        runtime.spawn(async move {
            tokio::task::yield_now().await;
            writer.arrived.notify_one();
        });
    }

    fn run(&self, journal: &Journal) {
        // The two buffers change places, so neither is allocated again.
        let mut batch = Vec::new();
        while self.take(&mut batch) {
            record::seal(&mut batch);
            while let Err(error) = journal.write(&batch) {
                self.fail(&error);
                self.note_failed_write();
                thread::sleep(RETRY_INTERVAL);
                if self.queue.lock().is_closed {
                    return;
                }
            }
            self.note_written();
            batch.clear();
            batch.shrink_to(KEPT_CAPACITY);
        }
    }

    /// Waits for records. It returns false when no more will come.
    fn take(&self, batch: &mut Vec<u8>) -> bool {
        let mut queue = self.queue.lock();
        self.arrived.wait_while(&mut queue, |queue| queue.records.is_empty() && !queue.is_closed);
        queue.taken = queue.latest().0;
        mem::swap(&mut queue.records, batch);
        !batch.is_empty()
    }

    fn note_written(&self) {
        let mut queue = self.queue.lock();
        self.written.store(queue.taken, SeqCst);
        // After a stall, the records that have queued up show whether the disk is quick again.
        let is_clear = !queue.is_stalled() || queue.records.is_empty();
        let has_recovered = is_clear && self.is_blocked.swap(false, SeqCst);
        queue.checks_waited = 0;
        drop(queue);
        self.notify();
        if has_recovered && !self.needs_rewrite() {
            tracing::info!("the ledger is being written again");
        }
    }

    fn note_failed_write(&self) {
        let mut queue = self.queue.lock();
        queue.failed_writes += 1;
        self.is_blocked.store(true, SeqCst);
        drop(queue);
        self.notify();
    }

    /// Each task that this thread wakes costs a system call and a lock that all workers share. A task
    /// that a worker wakes costs neither.
    fn notify(&self) {
        self.needs_relay.store(true, SeqCst);
        self.tasks.notify_one();
        self.threads.notify_all();
    }

    fn relay(&self) {
        if self.needs_relay.load(SeqCst) && self.needs_relay.swap(false, SeqCst) {
            self.tasks.notify_waiters();
        }
    }
}

impl Queue {
    fn latest(&self) -> Batch {
        Batch(self.taken + u64::from(!self.records.is_empty()))
    }

    fn is_stalled(&self) -> bool {
        self.checks_waited > STALL_CHECKS
    }
}

pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A write has stalled when it has taken this many whole intervals, which is a second.
const STALL_CHECKS: u32 = 5;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Room for the settlements of some tens of thousands of calls.
const MAX_QUEUED: usize = 16 << 20;
const KEPT_CAPACITY: usize = 256 << 10;

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;
    use crate::budget::{Account, AccountId};

    #[tokio::test]
    async fn every_waiter_learns_of_a_write_even_if_the_one_that_was_told_is_not_polled() {
        let (writer, id) = (Arc::<Writer>::default(), AccountId::new("t", "w"));
        for is_first_polled in [true, false] {
            let batch = writer.append(&Payload::new(1, [(&id, &Account::default())])).unwrap();
            let mut first = Box::pin(writer.written(batch));
            assert_eq!((&mut first).now_or_never(), None);
            let others = [(); 3].map(|()| {
                let writer = Arc::clone(&writer);
                tokio::spawn(async move { writer.written(batch).await })
            });
            tokio::task::yield_now().await;

            assert!(writer.take(&mut Vec::new()));
            writer.note_written();
            match is_first_polled {
                true => assert_eq!(first.await, Ok(())),
                false => writer.check(),
            }
            tokio::task::yield_now().await;
            assert!(others.iter().all(|it| it.is_finished()), "{is_first_polled}");
        }
    }

    #[test]
    fn a_writer_that_does_not_move_fails_its_waiters_and_queues_only_so_much() {
        let (writer, id, account) =
            (Arc::<Writer>::default(), AccountId::new("t", &"w".repeat(1000)), Account::default());
        let record = Payload::new(1, [(&id, &account)]);
        (0..10).for_each(|_| writer.check());
        let batch = writer.append(&record).unwrap();

        for _ in 0..=STALL_CHECKS {
            assert_eq!(writer.written(batch).now_or_never(), None);
            writer.check();
        }
        assert_eq!(writer.written(batch).now_or_never(), Some(Err(StoreError::Unavailable)));
        assert!(!writer.is_available() && !writer.needs_rewrite());

        while writer.append(&record).is_ok() {}
        assert!(writer.needs_rewrite() && writer.queue.lock().records.len() < MAX_QUEUED + 2000);
    }
}
