//! Keeps long computations off the threads that serve calls.

use tokio::task::JoinError;

/// Does work on `size` bytes, on a thread of its own if it is long enough to stall other streams.
pub async fn offload<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size <= LARGEST_INLINE {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Work on this much holds other streams up for about a tenth of a millisecond.
const LARGEST_INLINE: usize = 512 << 10;
