//! Closes a connection whose client has stopped doing its part.
//!
//! While a request is being worked on, that work has timeouts of its own. At any other time it is
//! the client's turn: to finish a request's head, to read a response, or to send the next request.
//! Watching the bytes rather than the protocol makes the rule the same for HTTP/1.1 and HTTP/2.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Watchdog {
    requests: AtomicUsize,
    /// Whether a request ended or the client took bytes, since the last look.
    progressed: AtomicBool,
    /// Whether the client is in the middle of sending or of receiving something.
    midway: AtomicBool,
}

impl Watchdog {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { requests: 0.into(), progressed: false.into(), midway: true.into() })
    }

    pub fn watch<S>(self: &Arc<Self>, stream: S) -> Watched<S> {
        Watched { stream, watchdog: Arc::clone(self) }
    }

    pub fn begin_request(self: &Arc<Self>) -> InFlightGuard {
        self.requests.fetch_add(1, Relaxed);
        InFlightGuard(Arc::clone(self))
    }

    /// Resolves when the connection should be closed.
    pub async fn stalled(&self, timeout: Duration) {
        let interval = timeout / 4;
        let (mut quiet, mut midway) = (Duration::ZERO, true);
        while quiet < if midway { timeout } else { KEEP_ALIVE.max(timeout) } {
            tokio::time::sleep(interval).await;
            let is_active = self.progressed.swap(false, Relaxed) || self.requests.load(Relaxed) > 0;
            // The time that a connection sat idle does not count against its next request.
            let was_midway = std::mem::replace(&mut midway, self.midway.load(Relaxed));
            quiet =
                if is_active || midway != was_midway { Duration::ZERO } else { quiet + interval };
        }
    }

    fn note_write(&self, poll: &Poll<io::Result<usize>>) {
        self.midway.store(poll.is_pending(), Relaxed);
        // An HTTP/2 client can have its pings answered for ever, while it reads nothing else.
        let is_payload = matches!(poll, Poll::Ready(Ok(length)) if *length > CONTROL_FRAMES);
        self.progressed.fetch_or(is_payload, Relaxed);
    }
}

/// Marks a request as being worked on, for as long as it lives.
pub(super) struct InFlightGuard(Arc<Watchdog>);

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.progressed.store(true, Relaxed);
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Watched<S> {
    stream: S,
    watchdog: Arc<Watchdog>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if poll.is_ready() {
            self.watchdog.midway.store(true, Relaxed);
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watchdog.note_write(&poll);
        poll
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watchdog.note_write(&poll);
        poll
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Longer than clients and load balancers keep an idle connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(120);
/// A write of no more than this may hold nothing but acknowledgements.
const CONTROL_FRAMES: usize = 256;
