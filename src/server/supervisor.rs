//! Runs the background tasks, and starts one again if it ends.
//!
//! Exiting instead would let one bad record, which every node reads, stop a whole cluster.

use std::time::Duration;

use prometheus::IntCounterVec;
use tokio::task::JoinSet;

use crate::runtime::clock;
use crate::runtime::tasks::Task;

/// Dropping it stops every task.
pub(super) struct Supervisor {
    tasks: JoinSet<()>,
    restarts: IntCounterVec,
}

impl Supervisor {
    pub fn new(restarts: IntCounterVec) -> Self {
        Self { tasks: JoinSet::new(), restarts }
    }

    pub fn run(&mut self, task: Task) {
        let restarts = self.restarts.with_label_values(&[task.name]);
        self.tasks.spawn(async move {
            // In a set of its own, so that its panic is caught and it stops with the supervisor.
            let (mut running, mut backoff) = (JoinSet::new(), FIRST_BACKOFF);
            loop {
                let started = clock::now();
                running.spawn(task.start());
                let panicked = matches!(running.join_next().await, Some(Err(it)) if it.is_panic());
                restarts.inc();
                tracing::error!(
                    task = task.name,
                    panicked,
                    "a background task ended; restarting it"
                );
                if clock::now() > started + LONGEST_BACKOFF {
                    backoff = FIRST_BACKOFF;
                }
                tokio::time::sleep(backoff).await;
                backoff = (backoff * 2).min(LONGEST_BACKOFF);
            }
        });
    }
}

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use prometheus::Opts;
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_ends_or_panics_is_counted_and_restarted_until_the_supervisor_is_dropped() {
        let restarts = IntCounterVec::new(Opts::new("restarts", "Restarts."), &["task"]).unwrap();
        let mut supervisor = Supervisor::new(restarts.clone());
        let ((sender, mut starts), runs) = (mpsc::unbounded_channel(), AtomicU32::new(0));
        supervisor.run(Task::new("sync", move || {
            let (sender, run) = (sender.clone(), runs.fetch_add(1, Ordering::Relaxed));
            async move {
                sender.send(run).unwrap();
                match run {
                    0 => {}
                    1 => panic!("a fault in the task"),
                    _ => std::future::pending().await,
                }
            }
        }));

        for run in 0..3 {
            assert_eq!(starts.recv().await, Some(run));
        }
        assert_eq!(restarts.with_label_values(&["sync"]).get(), 2);
        drop(supervisor);
        assert_eq!(starts.recv().await, None);
    }
}
