//! Carries a streamed response from its call's task to its client's connection.
//!
//! The call runs apart from the connection, so that its deadline holds even while the client is not
//! reading. Only whole events pass, which is what lets keep-alives go between any two. A body ends
//! cleanly only when the call says so: if the task just vanishes, the connection is aborted.

mod channel;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use http_body_util::Either;
use hyper::body::{Body, Frame};
use tokio::sync::{oneshot, watch};

use self::channel::Abandoned;
pub use self::channel::ClientGone;
use super::respond::Response;
use crate::runtime::clock::{self, DeadlineTimer};

/// `early_headers` are the headers that can go out before any target has answered.
pub fn channel(
    early_headers: HeaderMap,
    keep_alive: KeepAlive,
    timeout: Duration,
) -> (BodySender, PendingResponse) {
    let (head, head_receiver) = oneshot::channel();
    let (writer, reader) = channel::new();
    let (early_headers, early_receiver) = watch::channel(early_headers);
    let silent_until = clock::now() + keep_alive.every;
    let timer = DeadlineTimer::new();
    let events = Events { reader, keep_alive, silent_until, timer, encode: |events| events };
    (
        BodySender { head: Some((head, early_headers)), writer, timeout, has_gap: false },
        PendingResponse { head: head_receiver, early_headers: early_receiver, events },
    )
}

#[derive(Clone, Copy)]
pub struct KeepAlive {
    pub bytes: &'static [u8],
    pub every: Duration,
}

impl KeepAlive {
    /// For a caller who may not expect a stream of events, and so must not be sent the start of one.
    pub const NEVER: Self = Self { bytes: b"", every: Duration::from_hours(24 * 3653) };
}

enum Head {
    Events(HeaderMap),
    Whole(Response),
}

/// What the call's task writes the response to.
pub struct BodySender {
    head: Option<(oneshot::Sender<Head>, watch::Sender<HeaderMap>)>,
    writer: channel::Writer,
    timeout: Duration,
    /// Whether some events never got through. Nothing may follow them, least of all a clean end.
    has_gap: bool,
}

impl BodySender {
    pub fn add_early_headers(&self, add: impl FnOnce(&mut HeaderMap)) {
        if let Some((_, early_headers)) = &self.head {
            early_headers.send_modify(add);
        }
    }

    /// Whether the client has been sent the start of a stream, so that it can get no error status.
    pub fn has_started(&self) -> bool {
        self.head.as_ref().is_none_or(|(head, _)| head.is_closed())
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

    pub async fn send(&mut self, events: Bytes) -> Result<(), ClientGone> {
        // Set for the duration, so that a send that is cancelled leaves it set.
        if std::mem::replace(&mut self.has_gap, true) {
            return Err(ClientGone);
        }
        let mut unsent = self.writer.try_write(events)?;
        while let Some(events) = unsent {
            // Boxed, so that a stream whose client keeps up has no room for a timer.
            let room = Box::pin(clock::before(clock::now() + self.timeout, self.writer.room()));
            room.await.ok_or(ClientGone)?;
            unsent = self.writer.try_write(events)?;
        }
        self.has_gap = false;
        Ok(())
    }

    pub fn end(&mut self) {
        if !self.has_gap {
            self.writer.finish();
        }
    }

    /// Resolves when the client has gone, unless [`Self::ignore_disconnect`] has been called.
    pub fn client_disconnected(&self) -> impl Future<Output = ()> + use<> {
        self.writer.client_disconnected()
    }

    /// Lets the call go on without its client.
    pub fn ignore_disconnect(&self) {
        self.writer.ignore_disconnect();
    }
}

/// What the connection waits on for the response.
pub struct PendingResponse {
    head: oneshot::Receiver<Head>,
    early_headers: watch::Receiver<HeaderMap>,
    events: Events,
}

impl PendingResponse {
    /// The call's own head if it comes within one heartbeat, and otherwise the start of a stream.
    pub async fn wait(mut self) -> Response {
        let head = tokio::select! {
            biased;
            head = &mut self.head => head.ok(),
            () = poll_fn(|cx| self.events.poll_silence(cx)) => {
                // Closing first means that the head is either here or refused, never lost.
                self.head.close();
                self.head.try_recv().ok()
            }
        };
        let mut headers = match head {
            Some(Head::Whole(response)) => return response,
            Some(Head::Events(headers)) => headers,
            None => self.early_headers.borrow().clone(),
        };
        mark_as_stream(&mut headers, self.events.keep_alive);
        let mut response = Response::new(Either::Right(self.events));
        *response.headers_mut() = headers;
        response
    }
}

/// The body of a streamed response.
pub struct Events {
    reader: channel::Reader,
    keep_alive: KeepAlive,
    silent_until: Instant,
    timer: DeadlineTimer,
    encode: fn(Bytes) -> Bytes,
}

impl Events {
    /// The same events and keep-alives, in another framing.
    pub fn encoded_by(self, encode: fn(Bytes) -> Bytes) -> Self {
        Self { encode, ..self }
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.poll(self.silent_until, cx)
    }
}

impl Body for Events {
    type Data = Bytes;
    type Error = Abandoned;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Abandoned>>> {
        let bytes = match self.reader.poll_read(cx)? {
            Poll::Ready(Some(events)) => events,
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {
                ready!(self.poll_silence(cx));
                Bytes::from_static(self.keep_alive.bytes)
            }
        };
        self.silent_until = clock::now() + self.keep_alive.every;
        Poll::Ready(Some(Ok(Frame::data((self.encode)(bytes)))))
    }
}

/// Marks a response as a stream that nothing on the way should cache or hold back.
/// One with keep-alives can only be of events, whatever its upstream has called it.
fn mark_as_stream(headers: &mut HeaderMap, keep_alive: KeepAlive) {
    const EVENTS: &str = "text/event-stream";
    let is_right = |it: &HeaderValue| {
        keep_alive.bytes.is_empty() || it.as_bytes().starts_with(EVENTS.as_bytes())
    };
    if !headers.get(header::CONTENT_TYPE).is_some_and(is_right) {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(EVENTS));
    }
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
}
