//! Decides how much hyper reads at once, and so how large its read buffer grows.
//!
//! Hyper doubles the buffer whenever a read fills it, and keeps it for as long as the reply streams.
//! Its own limit cannot be lowered, because that is also the limit on a request's head. So reads are short.
//!
//! A body that comes in one long read need not be copied, though. A connection whose last large request
//! was answered without a stream may therefore read at length, if it is one of a limited number.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A connection's permission to grow its buffer to [`LONG_READ`].
pub(super) struct LongReads {
    are_on: AtomicBool,
    _permit: SemaphorePermit<'static>,
}

impl LongReads {
    pub fn try_acquire() -> Option<Arc<Self>> {
        static PERMITS: Semaphore = Semaphore::const_new(MAX_LONG_READERS);
        Some(Arc::new(Self { are_on: false.into(), _permit: PERMITS.try_acquire().ok()? }))
    }

    pub fn set(&self, are_on: bool) {
        self.are_on.store(are_on, Ordering::Relaxed);
    }
}

pub(super) struct LimitedReads<S>(pub S, pub Option<Arc<LongReads>>);

impl<S: AsyncRead + Unpin> AsyncRead for LimitedReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_long = self.1.as_ref().is_some_and(|it| it.are_on.load(Ordering::Relaxed));
        let limit = if is_long { LONG_READ } else { SHORT_READ };
        Pin::new(&mut (&mut self.0).take(limit as u64)).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for LimitedReads<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// One byte short of filling 16 KiB.
pub(super) const SHORT_READ: usize = 16 * 1024 - 1;
pub(super) const LONG_READ: usize = 256 * 1024;
/// Each has a buffer for the body that it holds and one for the next, so all of them take 128 MiB at most.
const MAX_LONG_READERS: usize = 256;
