//! Decides how much hyper reads at once, and so how large its read buffer grows.
//!
//! Hyper doubles the buffer whenever a read fills it, and keeps it for as long as the reply streams.
//! Its own limit cannot be lowered, because that is also the limit on a request's head. So reads are short.
//!
//! Large bodies cost less in long reads, though. A connection whose last large request was answered
//! without a stream may therefore read at length, if it is one of a limited number.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Default)]
pub(super) struct ReadLimit {
    is_long: AtomicBool,
    /// It is kept until the connection ends, because the larger buffer may be too.
    permit: OnceLock<SemaphorePermit<'static>>,
}

impl ReadLimit {
    /// Notes how a request with a body of more than [`SHORT_READ`] was answered.
    pub fn note_large_request(&self, is_streamed: bool) {
        static PERMITS: Semaphore = Semaphore::const_new(MAX_LONG_READERS);
        let has_permit = || {
            self.permit.get().is_some()
                || PERMITS.try_acquire().is_ok_and(|permit| self.permit.set(permit).is_ok())
        };
        self.is_long.store(!is_streamed && has_permit(), Ordering::Relaxed);
    }

    fn bytes(&self) -> u64 {
        if self.is_long.load(Ordering::Relaxed) { LONG_READ } else { SHORT_READ }
    }
}

pub(super) struct LimitedReads<S>(pub S, pub Arc<ReadLimit>);

impl<S: AsyncRead + Unpin> AsyncRead for LimitedReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let limit = self.1.bytes();
        Pin::new(&mut (&mut self.0).take(limit)).poll_read(cx, buffer)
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
pub(super) const SHORT_READ: u64 = 16 * 1024 - 1;
const LONG_READ: u64 = 64 * 1024;
const MAX_LONG_READERS: usize = 256;
