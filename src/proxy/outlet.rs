//! The way from a streamed call's task to its client.
//!
//! The call runs apart from the connection, so that its deadline holds even while the client is not
//! reading. Only whole events pass, which is what lets keep-alives go between any two. A body ends
//! cleanly only when the call says so: if the task just vanishes, the connection is aborted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::Either;
use hyper::body::{Body, Frame};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Sleep;

use super::headers;
use super::respond::Response;
use crate::clock;

/// `known` are the headers that can go out before any target has answered.
pub(super) fn channel(
    known: HeaderMap,
    keep_alive: KeepAlive,
    patience: Duration,
) -> (Outlet, Inlet) {
    let (head, head_receiver) = oneshot::channel();
    let (chunks, chunk_receiver) = mpsc::channel(2);
    let (known, known_receiver) = watch::channel(known);
    let silence = Box::pin(clock::sleep_until(clock::now() + keep_alive.every));
    let events = Events { chunks: chunk_receiver, keep_alive, silence };
    (
        Outlet {
            head: Some((head, known)),
            chunks,
            patience,
            has_gap: false,
            outlasts_client: Arc::default(),
        },
        Inlet { head: head_receiver, known: known_receiver, events },
    )
}

#[derive(Clone, Copy)]
pub(super) struct KeepAlive {
    pub bytes: &'static [u8],
    pub every: Duration,
}

impl KeepAlive {
    /// For a caller who does not expect a stream, and so must not be sent the start of one.
    pub const NEVER: Self = Self { bytes: b"", every: Duration::from_hours(24 * 3653) };
}

enum Head {
    Events(HeaderMap),
    Whole(Response),
}

enum Chunk {
    Events(Bytes),
    End,
}

/// The client has gone, or has stopped reading.
#[derive(Debug)]
pub(super) struct Gone;

/// The call's end.
pub(super) struct Outlet {
    head: Option<(oneshot::Sender<Head>, watch::Sender<HeaderMap>)>,
    chunks: mpsc::Sender<Chunk>,
    patience: Duration,
    /// Whether some events never got through. Nothing may follow them, least of all a clean end.
    has_gap: bool,
    outlasts_client: Arc<AtomicBool>,
}

impl Outlet {
    pub fn make_known(&self, add: impl FnOnce(&mut HeaderMap)) {
        if let Some((_, known)) = &self.head {
            known.send_modify(add);
        }
    }

    /// Starts the stream with these headers, unless a keep-alive has started it already.
    pub fn open(&mut self, headers: HeaderMap) {
        if let Some((head, _)) = self.head.take() {
            let _ = head.send(Head::Events(headers));
        }
    }

    /// Answers with a plain response, and says whether there was still time for that.
    pub fn answer(&mut self, response: Response) -> bool {
        self.head.take().is_some_and(|(head, _)| head.send(Head::Whole(response)).is_ok())
    }

    pub async fn send(&mut self, events: Bytes) -> Result<(), Gone> {
        self.push(Chunk::Events(events)).await
    }

    pub async fn end(&mut self) {
        let _ = self.push(Chunk::End).await;
    }

    /// Resolves when the client has gone, unless the call is to outlast it.
    pub fn departure(&self) -> impl Future<Output = ()> + use<> {
        let (chunks, outlasts_client) = (self.chunks.clone(), Arc::clone(&self.outlasts_client));
        async move {
            chunks.closed().await;
            if outlasts_client.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        }
    }

    /// Lets the call go on without its client.
    pub fn outlast_client(&self) {
        self.outlasts_client.store(true, Ordering::Relaxed);
    }

    async fn push(&mut self, chunk: Chunk) -> Result<(), Gone> {
        // Set for the duration, so that a push that is cancelled leaves it set.
        if std::mem::replace(&mut self.has_gap, true) {
            return Err(Gone);
        }
        match self.chunks.try_send(chunk) {
            Ok(()) => {}
            Err(mpsc::error::TrySendError::Closed(_)) => return Err(Gone),
            Err(mpsc::error::TrySendError::Full(chunk)) => {
                self.chunks.send_timeout(chunk, self.patience).await.map_err(|_| Gone)?;
            }
        }
        self.has_gap = false;
        Ok(())
    }
}

/// The connection's end.
pub(super) struct Inlet {
    head: oneshot::Receiver<Head>,
    known: watch::Receiver<HeaderMap>,
    events: Events,
}

impl Inlet {
    /// The call's own head if it comes within one heartbeat, and otherwise the start of a stream.
    pub async fn response(mut self) -> Response {
        let head = tokio::select! {
            biased;
            head = &mut self.head => head.ok(),
            () = &mut self.events.silence => {
                // Closing first means that the head is either here or refused, never lost.
                self.head.close();
                self.head.try_recv().ok()
            }
        };
        let mut headers = match head {
            Some(Head::Whole(response)) => return response,
            Some(Head::Events(headers)) => headers,
            None => self.known.borrow().clone(),
        };
        headers::mark_as_events(&mut headers);
        let mut response = Response::new(Either::Right(self.events));
        *response.headers_mut() = headers;
        response
    }
}

/// The body of a streamed response.
pub struct Events {
    chunks: mpsc::Receiver<Chunk>,
    keep_alive: KeepAlive,
    silence: Pin<Box<Sleep>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the call ended before its stream did")]
pub struct Abandoned;

impl Body for Events {
    type Data = Bytes;
    type Error = Abandoned;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Abandoned>>> {
        let bytes = match self.chunks.poll_recv(cx) {
            Poll::Ready(Some(Chunk::Events(events))) => events,
            Poll::Ready(Some(Chunk::End)) => return Poll::Ready(None),
            Poll::Ready(None) => return Poll::Ready(Some(Err(Abandoned))),
            Poll::Pending => {
                ready!(self.silence.as_mut().poll(cx));
                Bytes::from_static(self.keep_alive.bytes)
            }
        };
        let next = clock::now() + self.keep_alive.every;
        self.silence.as_mut().reset(next.into());
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }
}
