//! Background tasks. A module describes the loops that it needs, and the server runs them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

/// A loop that is meant to run for as long as the server does.
pub struct Task {
    /// What the log and the metrics call it.
    pub name: &'static str,
    start: Box<dyn Fn() -> BoxFuture<'static, ()> + Send>,
}

impl Task {
    /// If the loop ends or panics, the server reports that and calls `start` again.
    pub fn new<F>(name: &'static str, start: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { name, start: Box::new(move || Box::pin(start())) }
    }

    /// Runs `round` on `owner` again and again. Each round says how long to wait before the next.
    pub fn repeat<T, F>(name: &'static str, owner: &Arc<T>, round: fn(Arc<T>) -> F) -> Self
    where
        T: Send + Sync + 'static,
        F: Future<Output = Duration> + Send + 'static,
    {
        let owner = Arc::downgrade(owner);
        Self::new(name, move || {
            let owner = owner.clone();
            async move {
                while let Some(owner) = owner.upgrade() {
                    tokio::time::sleep(round(owner).await).await;
                }
            }
        })
    }

    pub fn start(&self) -> BoxFuture<'static, ()> {
        (self.start)()
    }
}
