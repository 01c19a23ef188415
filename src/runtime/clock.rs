//! The only place where the gateway reads a clock.
//!
//! Monotonic time drives timeouts, breakers and rate limits. Wall time is only for expiry, budget
//! periods and records.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Instant, SystemTime};

use futures_util::FutureExt as _;
use pin_project_lite::pin_project;
use tokio::task::coop::{Unconstrained, unconstrained};
use tokio::time::Sleep;

use crate::time::Timestamp;

pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub fn wall() -> Timestamp {
    SystemTime::now().into()
}

/// Wall time for spans, many of which are shorter than a [`Timestamp`] can tell.
pub fn unix_nanos() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub fn sleep_until(instant: Instant) -> Sleep {
    tokio::time::sleep_until(instant.into())
}

/// Runs `future` until `instant`, and gives `None` if it has not finished by then.
pub fn before<F: Future>(instant: Instant, future: F) -> Before<F> {
    Before { future, instant, timer: None }
}

pin_project! {
    /// Unlike tokio's `Timeout`, it makes no timer for a future that is ready at once, as most reads are.
    pub struct Before<F> {
        #[pin]
        future: F,
        instant: Instant,
        #[pin]
        timer: Option<Unconstrained<Sleep>>,
    }
}

impl<F: Future> Future for Before<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Some(output));
        }
        if this.timer.is_none() {
            // Unconstrained, or a future that uses up its task's budget at each poll would never time out.
            this.timer.set(Some(unconstrained(sleep_until(*this.instant))));
        }
        this.timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx).map(|()| None))
    }
}

/// One timer for a deadline that keeps being put off, as a stream's is by each event.
///
/// The timer is left alone until it goes off, and is then set again for what remains.
pub struct DeadlineTimer {
    timer: Pin<Box<Sleep>>,
    /// When the timer will go off, and whom it will wake.
    set: Option<(Instant, Waker)>,
}

impl DeadlineTimer {
    pub fn new() -> Self {
        Self { timer: Box::pin(sleep_until(now())), set: None }
    }

    /// As [`before`].
    pub fn before<F: Future>(
        &mut self,
        due: Instant,
        mut future: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll(due, cx).map(|()| None),
        })
    }

    pub fn poll(&mut self, due: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let is_set = |(at, waker): &(Instant, Waker)| *at <= due && waker.will_wake(cx.waker());
        if self.set.as_ref().is_some_and(is_set) && !self.timer.is_elapsed() {
            return Poll::Pending;
        }
        if now() >= due {
            return Poll::Ready(());
        }
        self.set = Some((due, cx.waker().clone()));
        self.timer.as_mut().reset(due.into());
        // A timer that is polled by a task with no budget left does not keep its waker.
        unconstrained(self.timer.as_mut()).poll_unpin(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::pin::pin;

    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_future_that_uses_up_its_tasks_budget_still_times_out() {
        let busy = async {
            loop {
                tokio::task::coop::consume_budget().await;
            }
        };
        assert!(before(now() + Duration::from_millis(1), busy).await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn an_alarm_follows_its_deadline_both_ways() {
        let (mut alarm, start) = (DeadlineTimer::new(), now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (set_for, moved_to) in [(10, 20), (90, 30)] {
            assert!(alarm.before(at(set_for), pin!(tokio::task::yield_now())).await.is_some());
            assert!(alarm.before(at(moved_to), pin!(pending::<()>())).await.is_none());
            assert_eq!(now().duration_since(start).as_secs(), moved_to);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_alarm_goes_off_however_busy_its_task_was() {
        // Tokio gives a task 128 operations in one turn.
        for operations in 120..140 {
            let due = now() + Duration::from_secs(1);
            let task = tokio::spawn(async move {
                for _ in 0..operations {
                    tokio::task::coop::consume_budget().await;
                }
                DeadlineTimer::new().before(due, pin!(pending::<()>())).await
            });
            let ended = before(due + Duration::from_secs(1), task).await;
            assert!(matches!(ended, Some(Ok(None))), "after {operations} operations");
        }
    }
}
