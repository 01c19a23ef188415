//! Plays a timeline as an HTTP body.
//!
//! Actions are taken only when the connection asks for more, so generation stops with a client that
//! leaves, and the statistics hold exactly the tokens produced until then.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::time::{Sleep, sleep};

use super::stats::CallRecord;
use super::timeline::{Action, Actions};

pub(super) struct Playback {
    actions: Actions,
    record: CallRecord,
    state: State,
}

impl Playback {
    pub(super) fn new(actions: Actions, record: CallRecord) -> Self {
        Self { actions, record, state: State::Playing }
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
            match self.actions.next() {
                None => return Poll::Ready(None),
                Some(Action::Wait(time)) if time.is_zero() => {}
                Some(Action::Wait(time)) => self.state = State::Waiting(Box::pin(sleep(time))),
                Some(Action::Token) => self.record.produced_token(),
                Some(Action::Headers) => return Poll::Ready(Some(Ok(Bytes::new()))),
                Some(Action::Send(bytes)) if bytes.is_empty() => {}
                Some(Action::Send(bytes)) => return Poll::Ready(Some(Ok(bytes))),
                Some(Action::Outcome(outcome)) => self.record.set_outcome(outcome),
                Some(Action::Hang) => self.state = State::Hanging,
                Some(Action::Reset) => {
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
