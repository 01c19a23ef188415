//! Plays a timeline as an HTTP body.
//!
//! Beats are drawn only when the connection asks for more, so generation stops with a client that
//! leaves, and the tally holds exactly the tokens produced until then.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::time::{Sleep, sleep};

use super::stats::Tally;
use super::timeline::{Beat, Beats};

pub(super) struct Playback {
    beats: Beats,
    tally: Tally,
    state: State,
}

impl Playback {
    pub(super) fn new(beats: Beats, tally: Tally) -> Self {
        Self { beats, tally, state: State::Playing }
    }

    /// Plays what comes before the response headers. An error is a scripted reset.
    pub(super) async fn until_headers(&mut self) -> io::Result<()> {
        std::future::poll_fn(|cx| self.poll_output(cx)).await.transpose().map(drop)
    }

    /// The next bytes to send. They are empty only where the headers belong.
    fn poll_output(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            match &mut self.state {
                State::Playing => {}
                State::Waiting(timer) => ready!(timer.as_mut().poll(cx)),
                State::Hanging => return Poll::Pending,
                State::Resetting => {
                    return Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())));
                }
            }
            self.state = State::Playing;
            match self.beats.next() {
                None => return Poll::Ready(None),
                Some(Beat::Wait(time)) if time.is_zero() => {}
                Some(Beat::Wait(time)) => self.state = State::Waiting(Box::pin(sleep(time))),
                Some(Beat::Token) => self.tally.produced_token(),
                Some(Beat::Headers) => return Poll::Ready(Some(Ok(Bytes::new()))),
                Some(Beat::Send(bytes)) if bytes.is_empty() => {}
                Some(Beat::Send(bytes)) => return Poll::Ready(Some(Ok(bytes))),
                Some(Beat::Outcome(outcome)) => self.tally.ends_as(outcome),
                Some(Beat::Hang) => self.state = State::Hanging,
                Some(Beat::Reset) => {
                    // hyper discards what it has buffered when a body fails. One pause lets it flush.
                    self.state = State::Resetting;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }
}

impl Body for Playback {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.poll_output(cx).map_ok(Frame::data)
    }
}

enum State {
    Playing,
    Waiting(Pin<Box<Sleep>>),
    Hanging,
    Resetting,
}
