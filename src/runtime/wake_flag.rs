//! Polls a future only when something that it waits for has happened.
//!
//! A task has one waker, so each wake-up polls every future in it. A stream is woken for each event,
//! and would each time poll its deadline, the list of kills and the server's phase as well. With a
//! waker of their own, those cost one flag. And a future that wakes itself, as the halves of a hyper
//! connection do, is polled again on the spot and not by way of the scheduler.
//!
//! In the `stream` workload of `loadtest/run`, an event costs 1.3 times nginx's processor time with
//! this and 1.6 times without it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

pub struct WakeFlag {
    state: Arc<State>,
    waker: Waker,
}

struct State {
    is_set: AtomicBool,
    task: AtomicWaker,
}

/// `future`, polled only when its own waker has been woken.
pub fn poll_when_woken<F: Future>(mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
    let flag = WakeFlag::new();
    poll_fn(move |cx| flag.poll_while_set(cx, |cx| future.as_mut().poll(cx)))
}

impl WakeFlag {
    /// It starts out set, since a future must be polled once before it can be woken.
    pub fn new() -> Self {
        let state = Arc::new(State { is_set: true.into(), task: AtomicWaker::new() });
        Self { waker: Arc::clone(&state).into(), state }
    }

    /// What is polled in this context sets the flag when it is woken.
    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Calls `poll` whenever the flag is set, until it is ready.
    pub fn poll_while_set<T>(
        &self,
        task: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let take = || self.state.is_set.swap(false, AcqRel);
        for _ in 0..MAX_ROUNDS {
            if !take() {
                self.state.task.register(task.waker());
                if !take() {
                    return Poll::Pending;
                }
            }
            if let Poll::Ready(output) = poll(&mut self.context()) {
                return Poll::Ready(output);
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // If it was set already, the task has been woken or is about to look.
        if !self.is_set.swap(true, AcqRel) {
            self.task.wake();
        }
    }
}

/// A future that keeps waking itself may be asking that other tasks get a turn.
const MAX_ROUNDS: usize = 16;

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[derive(Default)]
    struct Task(AtomicUsize);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    /// How often one call polls a future, which wakes itself that many times first.
    fn polls(flag: &WakeFlag, task: &Arc<Task>, self_wakes: usize) -> usize {
        let (waker, mut polls) = (Waker::from(Arc::clone(task)), 0);
        let _ = flag.poll_while_set(&mut Context::from_waker(&waker), |cx| {
            if polls < self_wakes {
                cx.waker().wake_by_ref();
            }
            polls += 1;
            Poll::<()>::Pending
        });
        polls
    }

    #[test]
    fn only_the_flags_own_waker_wakes_the_task_and_polls_the_future() {
        let (flag, task) = (WakeFlag::new(), Arc::default());
        assert_eq!([polls(&flag, &task, 0), polls(&flag, &task, 0)], [1, 0]);
        assert_eq!(task.0.load(Relaxed), 0);

        flag.context().waker().wake_by_ref();
        assert_eq!(task.0.load(Relaxed), 1);
        assert_eq!(polls(&flag, &task, 0), 1);
    }

    #[test]
    fn a_future_that_wakes_itself_is_polled_at_once_but_not_for_ever() {
        let task = Arc::default();
        assert_eq!(polls(&WakeFlag::new(), &task, 1), 2);
        assert_eq!(task.0.load(Relaxed), 0);

        assert_eq!(polls(&WakeFlag::new(), &task, usize::MAX), MAX_ROUNDS);
        assert_eq!(task.0.load(Relaxed), 1);
    }
}
