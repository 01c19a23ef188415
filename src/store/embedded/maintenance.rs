//! The embedded store's slow disk work, on threads of its own: syncing, sweeping and compacting the
//! ledger, and writing decision records.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

use super::Embedded;
use super::journal::Compaction;
use super::ledger::{Ledger, payload};
use super::writer::CHECK_INTERVAL;
use crate::runtime::clock;
use crate::runtime::tasks::Task;
use crate::time::{Day, Timestamp};

impl Embedded {
    pub fn background_tasks(&self) -> Vec<Task> {
        vec![
            on_thread("ledger", &self.ledger, SYNC_INTERVAL, |ledger, round, _| {
                ledger.maintain(round);
                SYNC_INTERVAL
            }),
            // A task, because any thread that uses the disk may be the one that has stalled.
            Task::repeat("ledger_stall_check", &self.ledger.writer, |writer| async move {
                writer.check();
                CHECK_INTERVAL
            }),
            on_thread("decisions", &self.decisions, LONGEST_PAUSE, |log, _, paused| {
                let queued = log.queued();
                log.flush();
                next_pause(paused, queued)
            }),
        ]
    }
}

/// The pause in which [`USUAL_BATCH`] of decision records will come, if `queued` bytes came during `paused`.
/// With a fixed pause, many busy workers would fill the queue, and records would be dropped.
fn next_pause(paused: Duration, queued: usize) -> Duration {
    (paused * USUAL_BATCH / u32::try_from(queued.max(1)).unwrap_or(u32::MAX))
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Calls `round` after each pause, with the number of earlier rounds and the length of that pause. It returns
/// the next. The task ends if its thread does, and the thread ends if the task is dropped.
fn on_thread<T: Send + Sync + 'static>(
    name: &'static str,
    state: &Arc<T>,
    first_pause: Duration,
    round: fn(&T, u64, Duration) -> Duration,
) -> Task {
    // A sleeping thread must not keep the state folder locked.
    let state = Arc::downgrade(state);
    Task::new(name, move || {
        let (state, (running, ended)) = (state.clone(), oneshot::channel::<()>());
        let run = move || {
            let mut pause = first_pause;
            for number in 0.. {
                thread::sleep(pause);
                let Some(state) = state.upgrade().filter(|_| !running.is_closed()) else { return };
                pause = round(&state, number, pause);
            }
        };
        if let Err(error) = thread::Builder::new().name(name.into()).spawn(run) {
            tracing::error!(%error, name, "a thread could not be started");
        }
        async { drop(ended.await) }
    })
}

impl Ledger {
    /// Puts every change on disk, those that could not be written earlier included.
    pub fn sync(&self) -> io::Result<()> {
        let synced = if self.writer.needs_rewrite() {
            self.rewrite()
        } else {
            self.writer.drain().and_then(|()| self.journal.sync())
        };
        synced.inspect_err(|error| _ = self.writer.fail(error))
    }

    /// After a failed sync the kernel may have dropped any page, so all is written anew.
    fn rewrite(&self) -> io::Result<()> {
        self.journal.probe()?;
        let compaction = self.journal.begin_compaction()?;
        // This comes before the copying, so that a write that fails meanwhile asks for another.
        self.writer.begin_rewrite();
        self.copy_accounts(compaction)?;
        tracing::info!("the ledger is being written again");
        Ok(())
    }

    fn maintain(&self, round: u64) {
        // A failure has been logged, and the next round tries again.
        let _ = self.sync();
        // A sweep visits every account, so a large ledger is swept less often.
        if round.is_multiple_of(1 + self.len() as u64 / 10_000) {
            self.sweep(clock::wall());
        }
        if self.is_available()
            && let Err(error) = self.close_usage(Day::of(clock::wall()))
        {
            tracing::warn!(%error, "a past day's usage could not be moved to its file");
        }
        if self.is_available()
            && self.journal.needs_compaction(self.len())
            && let Err(error) = self.compact()
        {
            tracing::warn!(%error, "the ledger could not be compacted");
        }
    }

    fn sweep(&self, now: Timestamp) {
        let retention = self.policy.lock().retention;
        self.accounts.retain(|id, row| {
            // A row that anyone else refers to is about to be used.
            let lapsed = Arc::get_mut(row)
                .is_some_and(|row| row.get_mut().account.has_lapsed(now, retention));
            if lapsed {
                self.census.lock().remove(id);
            }
            !lapsed
        });
    }

    pub(super) fn compact(&self) -> io::Result<()> {
        self.copy_accounts(self.journal.begin_compaction()?)
    }

    /// Copies every live account and open row of usage into the new segment, and then deletes the older ones.
    fn copy_accounts(&self, compaction: Compaction<'_>) -> io::Result<()> {
        let rows: Vec<_> =
            self.accounts.iter().map(|entry| (entry.key().clone(), Arc::clone(&entry))).collect();
        for rows in rows.chunks(COPIED_AT_ONCE) {
            for (id, row) in rows {
                // Holding the lock keeps this copy in order with those that calls queue.
                let mut row = row.lock();
                self.writer.append(&payload([(id, &row.account)])).map_err(io::Error::other)?;
                row.unwritten = false;
            }
            self.writer.drain()?;
        }
        let places = self.usage.lock().places();
        for places in places.chunks(COPIED_AT_ONCE) {
            let usage = self.usage.lock();
            let rows =
                Vec::from_iter(places.iter().filter_map(|(part, name)| usage.get(*part, name)));
            self.writer.append(&payload([]).with_usage(&rows)).map_err(io::Error::other)?;
            drop(usage);
            self.writer.drain()?;
        }
        compaction.finish()
    }
}

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const USUAL_BATCH: u32 = 2 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Few enough that a call whose record joins their batch is hardly delayed.
const COPIED_AT_ONCE: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decisions_are_written_sooner_the_faster_they_come() {
        let pause = |millis, mebibytes: usize| {
            next_pause(Duration::from_millis(millis), mebibytes << 20).as_millis()
        };
        assert_eq!([pause(200, 0), pause(200, 2), pause(200, 8)], [200, 200, 50]);
        assert_eq!([pause(50, 2), pause(50, 1), pause(5, 0), pause(5, 16)], [50, 100, 200, 5]);
    }

    #[tokio::test]
    async fn a_task_ends_when_its_thread_panics_and_can_be_started_again() {
        let rounds = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let task = on_thread("test", &rounds, Duration::ZERO, |rounds, number, pause| {
            rounds.lock().push(number);
            assert_eq!(number, 0, "this panic is expected");
            pause
        });

        task.start().await;
        task.start().await;

        assert_eq!(*rounds.lock(), [0, 1, 0, 1]);
    }
}
