//! One execution for each workflow and `Idempotency-Key`.
//!
//! A keyed call runs as a flight, apart from any client. The flight [`claim`]s its [`key`] in the
//! store, and writes the reply, fresh or stored, to a [`tape`]. Every caller, the first included, only
//! [`follow`]s that tape, which is why none of them leaving affects the rest.

mod claim;
mod follow;
mod key;
mod tape;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt as _, Either};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::claim::{Backlog, Claim, Found, Turn};
pub(super) use self::claim::{Fate, outcome_unknown};
pub(super) use self::follow::Follower;
pub(super) use self::key::{IDEMPOTENCY_KEY, Key};
use self::tape::{Recording, Stage, Tape};
use super::deadline::Deadline;
use super::respond::Response;
use super::trail::Trail;
use crate::clock;
use crate::config::OnOutage;
use crate::gateway::Gateway;
use crate::refusal::{Reason, Refusal};

/// This node's flights, by the fingerprint of their request.
#[derive(Default)]
pub struct Flights {
    tapes: Mutex<HashMap<[u8; 32], watch::Sender<Tape>>>,
    landing: Notify,
    backlog: Backlog,
}

/// Where an execution says what it did. It must say so before its last bytes go out.
#[derive(Clone, Default)]
pub(super) struct Receipt(Arc<Mutex<Option<Fate>>>);

struct Flight {
    gateway: Arc<Gateway>,
    key: Key,
    tape: watch::Sender<Tape>,
}

/// Answers a keyed request, calling `start` only if nothing else has done so or is doing so.
///
/// `start` resolves to the execution. No caller is told to come back before it has.
pub(super) async fn answer<S, F>(
    key: Key,
    is_write: bool,
    follower: Follower,
    start: impl FnOnce(Trail) -> S + Send + 'static,
) -> Result<Response, Refusal>
where
    S: Future<Output = F> + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let (trail, deadline) = (follower.trail.clone(), follower.deadline);
    let (tape, is_first) =
        trail.gateway.flights.join(&key, trail.snapshot.config.limits.connections.get())?;
    let is_async = key.is_async;
    if is_first {
        let flight = Flight { gateway: Arc::clone(&trail.gateway), key, tape: tape.clone() };
        tokio::spawn(async move {
            match flight.await_turn(is_write, deadline).await {
                Ok(Turn::Replay(stored)) => flight.replay(stored),
                Ok(Turn::Execute(claim)) => flight.execute(Some(claim), trail, start).await,
                Err(refusal) => {
                    let is_waived = refusal.reason == Reason::StoreUnavailable
                        && trail.snapshot.config.on_outage == OnOutage::Allow;
                    match is_waived && !is_write {
                        true => flight.execute(None, trail, start).await,
                        false => flight.end(Stage::Refused(refusal), None),
                    }
                }
            }
        });
    }
    Ok(follower.follow(tape, is_first, is_async).await)
}

impl Flights {
    /// Resolves when there is none.
    pub async fn landed(&self) {
        loop {
            let landing = self.landing.notified();
            if self.tapes.lock().is_empty() {
                return;
            }
            landing.await;
        }
    }

    /// Also says whether the flight is new.
    fn join(&self, key: &Key, limit: usize) -> Result<(watch::Sender<Tape>, bool), Refusal> {
        let mut tapes = self.tapes.lock();
        if let Some(tape) = tapes.get(&key.fingerprint) {
            return Ok((tape.clone(), false));
        }
        if tapes.len() >= limit {
            let message = "Too many calls with an Idempotency-Key are running. Try again shortly.";
            return Err(Refusal::new(Reason::Overloaded, message).at_limit("connections"));
        }
        Ok((tapes.entry(key.fingerprint).or_default().clone(), true))
    }
}

impl Flight {
    /// Waits, until the deadline, for an execution on another node.
    async fn await_turn(&self, is_write: bool, deadline: Deadline) -> Result<Turn, Refusal> {
        let mut pause = Duration::from_millis(10);
        loop {
            let span = deadline.at.duration_since(clock::now());
            match claim::find(&self.gateway, &self.key, is_write, span).await? {
                Found::Turn(turn) => return Ok(turn),
                Found::Elsewhere => self.tape.send_modify(|tape| tape.stage = Stage::Running),
            }
            clock::sleep_until(deadline.at.min(clock::now() + pause)).await;
            if clock::now() >= deadline.at {
                return Err(deadline.refusal());
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn replay(self, stored: Recording) {
        self.tape.send_modify(|tape| tape.is_stored = true);
        self.end(Stage::Ended, Some(stored));
    }

    async fn execute<S: Future<Output = F>, F: Future<Output = Response>>(
        self,
        claim: Option<Claim>,
        mut trail: Trail,
        start: impl FnOnce(Trail) -> S,
    ) {
        let (receipt, limit) = (Receipt::default(), trail.snapshot.config.limits.reply_body);
        trail.receipt = Some(receipt.clone());
        let execution = Box::pin(start(trail).await);
        self.tape.send_modify(|tape| tape.stage = Stage::Running);
        let (reply, is_whole) = self.record(execution.await, &receipt, limit).await;

        let mut is_awaited = false;
        self.tape.send_modify(|tape| (tape.stage, is_awaited) = (Stage::Closing, tape.is_awaited));
        let fate = receipt.fate().unwrap_or(Fate::NotDone);
        if let Some(claim) = claim {
            let reply = is_whole.then_some(&reply);
            claim.close(&self.gateway, &self.key, fate, reply, is_awaited).await;
        }
        if is_awaited && fate == Fate::NotDone {
            // Whoever has come back by now gets the error from the tape, so must not find it stored too.
            self.leave();
            if self.is_followed() {
                let _ = claim::forget_failure(&self.gateway.store, &self.key).await;
            }
        }
        self.end(if is_whole { Stage::Ended } else { Stage::Broken }, Some(reply));
    }

    /// Reads a response to its end, and says whether it had one. A stream goes on the tape as it
    /// comes, but for its last events: a caller who has seen those must find the reply stored.
    async fn record(
        &self,
        response: Response,
        receipt: &Receipt,
        limit: usize,
    ) -> (Recording, bool) {
        let (head, mut body) = response.into_parts();
        let is_stream = matches!(body, Either::Right(_));
        let mut reply =
            Recording { status: head.status, headers: head.headers, is_stream, chunks: Vec::new() };
        let is_live = || is_stream && matches!(receipt.fate(), None | Some(Fate::Unknown));
        if is_stream {
            self.tape.send_modify(|tape| tape.reply = Some(reply.clone()));
        }
        let mut size = 0;
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map(|frame| frame.into_data().unwrap_or_default()) else {
                return (reply, false);
            };
            size += chunk.len();
            // A whole body has been counted already. Events count only while they pass, and these stay.
            let counted = match is_stream {
                true => self.gateway.buffers.adopt_reply(chunk.to_vec()).ok(),
                false => Some(chunk),
            };
            let Some(chunk) = counted.filter(|_| size <= limit) else { return (reply, false) };
            reply.chunks.push(chunk);
            if is_live() {
                self.tape.send_modify(|tape| {
                    let shown = &mut tape.reply.get_or_insert_with(|| reply.clone()).chunks;
                    shown.extend_from_slice(&reply.chunks[shown.len()..]);
                });
            }
        }
        (reply, true)
    }

    fn end(self, stage: Stage, reply: Option<Recording>) {
        let tape = self.tape.clone();
        // Out of the map first: whoever has seen the end and asks again must not join this flight.
        self.leave();
        tape.send_modify(|tape| (tape.stage, tape.reply) = (stage, reply));
    }

    /// Once the flight has left the map, every other handle on its tape is a caller's.
    fn is_followed(&self) -> bool {
        self.tape.sender_count() > 1 || self.tape.receiver_count() > 0
    }

    fn leave(&self) {
        let flights = &self.gateway.flights;
        let mut tapes = flights.tapes.lock();
        if tapes.get(&self.key.fingerprint).is_some_and(|tape| tape.same_channel(&self.tape)) {
            tapes.remove(&self.key.fingerprint);
            flights.landing.notify_waiters();
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.leave();
        self.tape.send_if_modified(|tape| {
            !tape.stage.is_over()
                && std::mem::replace(&mut tape.stage, Stage::Broken) != Stage::Broken
        });
    }
}

impl Receipt {
    pub fn set(&self, fate: Fate) {
        *self.0.lock() = Some(fate);
    }

    fn fate(&self) -> Option<Fate> {
        *self.0.lock()
    }
}

const LONGEST_PAUSE: Duration = Duration::from_millis(250);
