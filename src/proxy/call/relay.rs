//! Passes a stream on, and knows at every moment whether it may still be abandoned for another.
//!
//! Events are held until the commit point: the first content, or under `whole` delivery the end.
//! Before it a failure leaves no trace at the client. After it, each event goes out as it arrives,
//! and no end marker goes out unless the answer is complete.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Stage;
use super::attempt::Attempt;
use crate::api::{ProviderError, Signal};
use crate::buffers::{Buffer, Overflow, Purpose, Share};
use crate::clock::{self, Alarm};
use crate::proxy::failure::{Failure, Next, judge_class};
use crate::proxy::headers::Forwarded;
use crate::route::Delivery;
use crate::upstream::Reply;
use crate::wire::sse::{self, Framer};

pub(super) struct Relay<'a, 'b> {
    attempt: &'a mut Attempt<'b>,
    reply: Reply,
    framer: Framer,
    /// Accounts for the unfinished frame in the framer, and for what the passage holds.
    partial: Share,
    /// Events that have been read and not yet sent.
    pending: Buffer,
    has_content: bool,
    /// When the model last showed progress. Pings are not progress.
    progressed: Instant,
}

/// Where a run of frames left the stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Idle,
    Progressed,
    Ended,
}

impl<'a, 'b> Relay<'a, 'b> {
    pub fn new(attempt: &'a mut Attempt<'b>, reply: Reply) -> Self {
        let trail = &attempt.call.trail;
        Self {
            framer: Framer::new(trail.snapshot.config.limits.event),
            partial: trail.gateway.buffers.share(Purpose::Reply),
            pending: attempt.buffer(),
            has_content: false,
            progressed: attempt.sent,
            attempt,
            reply,
        }
    }

    pub async fn run(mut self) -> Result<(), Failure> {
        let followed = self.follow().await.and_then(|flow| self.conclude().map(|()| flow));
        let flow = match followed {
            Ok(flow) => flow,
            Err(failure) => return Err(Box::pin(self.wind_up(failure)).await),
        };
        if !self.has_content {
            self.attempt.confirm();
        }
        self.commit();
        self.attempt.succeed();
        self.flush().await?;
        if flow == Flow::Ended {
            Box::pin(self.read_trailer()).await;
        }
        self.flush().await
    }

    /// Reads until the answer is complete. That is `Ended` if its end marker came.
    async fn follow(&mut self) -> Result<Flow, Failure> {
        self.attempt.passage.begin(&mut self.pending)?;
        let mut alarm = Alarm::new();
        loop {
            let (due, timeout) = self.due();
            let next = alarm.before(due, pin!(self.reply.next_chunk())).await;
            let lapse = match next {
                Some(Ok(Some(chunk))) => {
                    let flow = self.absorb(chunk)?;
                    if flow == Flow::Ended {
                        return Ok(flow);
                    }
                    if self.is_live() {
                        self.commit();
                        self.flush().await?;
                    }
                    // Taken after the flush, so that a slow client is not held against the upstream.
                    let now = clock::now();
                    if flow == Flow::Progressed {
                        self.progressed = now;
                    }
                    if flow == Flow::Progressed || now < due {
                        continue;
                    }
                    Failure::Silent(timeout)
                }
                Some(Ok(None)) => self.absorb_rest().map(|()| Failure::Cut)?,
                Some(Err(_)) => Failure::Reset,
                None => Failure::Silent(timeout),
            };
            return if self.attempt.reader.is_complete() { Ok(Flow::Idle) } else { Err(lapse) };
        }
    }

    fn conclude(&mut self) -> Result<(), Failure> {
        let usage = self.attempt.usage();
        self.attempt.passage.end(usage, &mut self.pending)?;
        self.attempt.check_calls()
    }

    fn due(&self) -> (Instant, &'static str) {
        let (timeouts, reader) = (&self.attempt.candidate.settings.timeouts, &self.attempt.reader);
        let usual = if self.has_content {
            (timeouts.idle, "idle")
        } else {
            (timeouts.first_content, "first_content")
        };
        if reader.is_complete() {
            // The deadline must not turn a complete answer into an error.
            let last_moment = self.attempt.call.admitted.deadline.last_start();
            return ((self.progressed + usual.0.min(USAGE_WAIT)).min(last_moment), "idle");
        }
        let stretched = usual.max((timeouts.unstreamed, "unstreamed"));
        let (limit, name) = if reader.is_thinking() { stretched } else { usual };
        (self.progressed + limit, name)
    }

    fn absorb(&mut self, chunk: Bytes) -> Result<Flow, Failure> {
        let phase =
            |attempt: &Attempt<'_>| (attempt.reader.is_thinking(), attempt.reader.is_complete());
        let mut flow = Flow::Idle;
        self.framer.push(chunk);
        while let Some(frame) = self.framer.next_frame().map_err(|_| Overflow::Body)? {
            let before = phase(self.attempt);
            self.attempt.call.trail.trace(|it| it.read_frame(&frame));
            let signal = self.attempt.reader.read_frame(&frame);
            let is_content = signal == Signal::Content;
            match signal {
                Signal::End => return self.pass(frame, false).map(|()| Flow::Ended),
                Signal::Content => {
                    flow = Flow::Progressed;
                    self.note_content();
                }
                // The client did not ask for this chunk, and may index its empty `choices`.
                Signal::UsageOnly if self.attempt.call.admitted.request.options.omits_usage => {
                    continue;
                }
                Signal::Quiet | Signal::UsageOnly => {}
                Signal::Error(error) => return Err(self.provider_failure(*error, frame)),
                Signal::Unfinished => return Err(Failure::Cut),
                Signal::Garbled => return Err(Failure::Garbled),
            }
            if phase(self.attempt) != before {
                flow = Flow::Progressed;
            }
            self.pass(frame, is_content)?;
        }
        let held = self.attempt.passage.held_bytes();
        if held > self.attempt.call.trail.snapshot.config.limits.reply_body {
            return Err(Overflow::Body.into());
        }
        self.partial.resize(self.framer.buffered() + held)?;
        Ok(flow)
    }

    /// The last event may lack its blank line, and an error may come as bare JSON.
    fn absorb_rest(&mut self) -> Result<(), Failure> {
        let rest = self.framer.take_rest();
        match self.attempt.reader.read_frame(&rest) {
            Signal::Error(error) => Err(self.provider_failure(*error, rest)),
            Signal::Garbled | Signal::Unfinished => Ok(()),
            Signal::UsageOnly if self.attempt.call.admitted.request.options.omits_usage => Ok(()),
            _ if self.attempt.reader.is_complete() => self.pass(sse::terminated(rest), false),
            _ => Ok(()),
        }
    }

    fn pass(&mut self, frame: Bytes, is_content: bool) -> Result<(), Failure> {
        self.attempt.passage.frame(frame, is_content, &mut self.pending)
    }

    fn is_translated(&self) -> bool {
        self.attempt.passage.translator.is_some()
    }

    fn note_content(&mut self) {
        if !std::mem::replace(&mut self.has_content, true) {
            self.attempt.confirm();
        }
    }

    /// An error that may be relayed joins the held events, as long as no content is among them.
    fn provider_failure(&mut self, error: ProviderError, frame: Bytes) -> Failure {
        let (_, next) = judge_class(error.class, self.attempt.candidate.circumstances);
        let may_be_relayed =
            matches!(next, Next::Relay | Next::LargerOrRelay | Next::ElsewhereOrRelay);
        let is_kept = may_be_relayed
            && !self.has_content
            && !self.is_translated()
            && self.pass(frame, false).is_ok()
            && self.attempt.passage.voided().is_none();
        Failure::provider(error, is_kept.then(|| self.attempt.response(&self.reply, Bytes::new())))
    }

    /// Does what is still owed to the client before a failure is acted on.
    async fn wind_up(&mut self, mut failure: Failure) -> Failure {
        if let Failure::Provider(rejection) = &mut failure
            && let Some(reply) = &mut rejection.reply
        {
            self.read_trailer().await;
            *reply.body_mut() = self.pending.take();
        } else if self.is_live() && !matches!(failure, Failure::ClientGone) {
            // What came before the fault goes out, so that the network's cuts do not decide the outcome.
            self.commit();
            if let Err(gone) = self.flush().await {
                return gone;
            }
        }
        failure
    }

    fn is_live(&self) -> bool {
        self.attempt.passage.shows_content && self.attempt.call.admitted.delivery == Delivery::Live
    }

    /// From here on no other attempt can follow, so what was kept for one is let go.
    fn commit(&mut self) {
        if self.attempt.call.stage != Stage::Open {
            return;
        }
        let headers = self.attempt.reply_headers(&std::mem::take(&mut self.reply.headers));
        let call = &mut *self.attempt.call;
        call.stage = Stage::Committed;
        call.admitted.request.release_body();
        call.admitted.forwarded = Forwarded::default();
        let _ = call.admitted.index.resize(0);
        if let Some(outlet) = &mut call.outlet {
            outlet.open(headers);
        }
    }

    /// Once the answer is complete the client no longer matters: only the usage is still to come,
    /// and hanging up must not be a way to be charged an estimate instead.
    async fn flush(&mut self) -> Result<(), Failure> {
        let (call, reader) = (&mut *self.attempt.call, &self.attempt.reader);
        let Some(outlet) = call.outlet.as_mut().filter(|_| !self.pending.is_empty()) else {
            return Ok(());
        };
        call.next_sequence = self.attempt.passage.next_sequence(reader.next_sequence());
        if reader.is_complete() {
            outlet.outlast_client();
        }
        match outlet.send(self.pending.take()).await {
            Err(gone) if !reader.is_complete() => Err(gone.into()),
            _ => Ok(()),
        }
    }

    /// Takes in what follows the last event, such as a `[DONE]`. Reading to the end of the body also
    /// lets the connection be used again.
    async fn read_trailer(&mut self) {
        let (limit, due) = (self.pending.len() + MAX_TRAILER, clock::now() + TRAILER_WAIT);
        loop {
            let frame = match self.framer.next_frame() {
                Ok(Some(frame)) => frame,
                Ok(None) => match clock::before(due, self.reply.next_chunk()).await {
                    Some(Ok(Some(chunk))) => {
                        self.framer.push(chunk);
                        continue;
                    }
                    Some(Ok(None)) if self.framer.buffered() > 0 => self.framer.take_rest(),
                    _ => return,
                },
                Err(_) => return,
            };
            // An answer that has been settled as complete is not to be followed by an error.
            let spoils = self.attempt.call.stage == Stage::Delivered
                && matches!(
                    self.attempt.reader.read_frame(&frame),
                    Signal::Error(_) | Signal::Garbled
                );
            if !spoils
                && !self.is_translated()
                && (self.pending.len() + frame.len() > limit || self.pass(frame, false).is_err())
            {
                return;
            }
        }
    }
}

/// How long the usage and the end marker may lag behind the finish reason.
const USAGE_WAIT: Duration = Duration::from_secs(10);
const TRAILER_WAIT: Duration = Duration::from_secs(2);
/// Room for the `response.failed` that follows an error, which repeats the request's tools.
const MAX_TRAILER: usize = 1 << 20;
