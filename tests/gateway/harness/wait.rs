//! Waiting on conditions, so that a slow machine makes a test slower and never makes it fail.

use std::time::Duration;

/// Only a test that is about to fail waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Polls `condition` until it holds. `what` completes the sentence "timed out waiting until ...".
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    with_timeout(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Awaits `future`, turning a hang into a failure that names what never happened.
pub async fn with_timeout<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(TIMEOUT, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
