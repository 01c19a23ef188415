//! The way from a streamed call's task to its client.
//!
//! The call runs apart from the connection, so that its deadline holds even while the client is not
//! reading. Only whole events pass, which is what lets keep-alives go between any two. A body ends
//! cleanly only when the call says so: if the task just vanishes, the connection is aborted.

mod pipe;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::Either;
use hyper::body::{Body, Frame};
use tokio::sync::{oneshot, watch};

use self::pipe::Abandoned;
pub(super) use self::pipe::Gone;
use super::headers;
use super::respond::Response;
use crate::clock::{self, Alarm};

/// `known` are the headers that can go out before any target has answered.
pub(super) fn channel(
    known: HeaderMap,
    keep_alive: KeepAlive,
    patience: Duration,
) -> (Outlet, Inlet) {
    let (head, head_receiver) = oneshot::channel();
    let (writer, reader) = pipe::new();
    let (known, known_receiver) = watch::channel(known);
    let silent_until = clock::now() + keep_alive.every;
    let events = Events { reader, keep_alive, silent_until, alarm: Alarm::new() };
    (
        Outlet { head: Some((head, known)), writer, patience, has_gap: false },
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

/// The call's end.
pub(super) struct Outlet {
    head: Option<(oneshot::Sender<Head>, watch::Sender<HeaderMap>)>,
    writer: pipe::Writer,
    patience: Duration,
    /// Whether some events never got through. Nothing may follow them, least of all a clean end.
    has_gap: bool,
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
        // Set for the duration, so that a send that is cancelled leaves it set.
        if std::mem::replace(&mut self.has_gap, true) {
            return Err(Gone);
        }
        let mut unsent = self.writer.try_write(events)?;
        while let Some(events) = unsent {
            clock::before(clock::now() + self.patience, self.writer.room()).await.ok_or(Gone)?;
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

    /// Resolves when the client has gone, unless the call is to outlast it.
    pub fn departure(&self) -> impl Future<Output = ()> + use<> {
        self.writer.departure()
    }

    /// Lets the call go on without its client.
    pub fn outlast_client(&self) {
        self.writer.outlast_reader();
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
            () = poll_fn(|cx| self.events.poll_silence(cx)) => {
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
    reader: pipe::Reader,
    keep_alive: KeepAlive,
    silent_until: Instant,
    alarm: Alarm,
}

impl Events {
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.alarm.poll(self.silent_until, cx)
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
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }
}
