//! Answers a call's client. It knows how much of an answer the client has had, and the
//! headers that describe the call.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::billing::Billing;
use crate::dialect::{self, Api};
use crate::error::Refusal;
use crate::idempotency::Attendance;
use crate::proxy::headers;
use crate::telemetry::RequestId;
use crate::transport::respond::Response;
use crate::transport::stream::{BodySender, ClientGone};

pub(super) struct Responder {
    request_id: RequestId,
    /// Present while the client waits for a stream.
    sender: Option<BodySender>,
    /// Present if an unstreamed call may run on after its client has left.
    attendance: Option<Arc<Attendance>>,
    stage: Stage,
    attempts: u32,
    /// The `sequence_number` that an error event would have.
    next_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// None of an answer has gone out, so any target may still give it.
    Open,
    /// Part of an answer has gone out, so no other attempt can follow.
    Committed,
    /// The answer is complete and has been charged.
    Delivered,
    /// The call has failed, and that has been recorded.
    Failed,
}

/// Events of a stream that are ready for the client.
pub(super) struct Events {
    pub bytes: Bytes,
    /// The `sequence_number` of the event after them.
    pub next_sequence: u64,
    /// Whether the answer is complete with them, so that only its usage may still come.
    pub is_complete: bool,
}

impl Responder {
    pub fn new(request_id: RequestId) -> Self {
        Self {
            request_id,
            sender: None,
            attendance: None,
            stage: Stage::Open,
            attempts: 0,
            next_sequence: 0,
        }
    }

    pub fn attach(&mut self, sender: BodySender) {
        self.sender = Some(sender);
    }

    pub fn attend(&mut self) -> Arc<Attendance> {
        Arc::clone(self.attendance.get_or_insert_default())
    }

    /// Notes that no attempt is under way, and fails if nobody is waiting for another.
    pub fn pause(&self) -> Result<(), ClientGone> {
        let Some(attendance) = &self.attendance else { return Ok(()) };
        attendance.is_attempting.store(false, Ordering::Relaxed);
        if self.is_detached() { Err(ClientGone) } else { Ok(()) }
    }

    pub fn is_detached(&self) -> bool {
        self.attendance.as_ref().is_some_and(|it| it.is_detached.load(Ordering::Relaxed))
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether it has been sent the headers of a stream, if only for a keep-alive.
    pub fn has_headers(&self) -> bool {
        self.sender.as_ref().is_some_and(BodySender::has_started)
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Counts an attempt, and returns its number. If a keep-alive has to start the response before
    /// the attempt answers, its headers will say what the reservation allowed.
    pub fn begin_attempt(&mut self, billing: &Billing) -> u32 {
        if let Some(sender) = &self.sender {
            sender.add_early_headers(|headers| add_budget(billing, headers));
        }
        self.attendance.iter().for_each(|it| it.is_attempting.store(true, Ordering::Relaxed));
        self.attempts += 1;
        self.attempts
    }

    pub fn add_headers(&self, billing: &Billing, headers: &mut HeaderMap) {
        headers.insert(headers::REQUEST_ID, headers::id(self.request_id));
        let attempts = match self.attempts {
            1 => const { HeaderValue::from_static("1") },
            attempts => headers::number(attempts.into()),
        };
        headers.insert(headers::ATTEMPTS, attempts);
        if (self.sender.is_none() || self.stage == Stage::Delivered) && self.attempts > 0 {
            headers.insert(headers::COST, headers::dollars(billing.cost()));
        }
        add_budget(billing, headers);
    }

    /// Starts the stream.
    pub fn commit(&mut self, headers: HeaderMap) {
        self.stage = Stage::Committed;
        if let Some(sender) = &mut self.sender {
            sender.open(headers);
        }
    }

    pub fn mark_delivered(&mut self) {
        self.stage = Stage::Delivered;
    }

    pub fn mark_failed(&mut self) {
        self.stage = Stage::Failed;
    }

    /// Once the answer is complete the client no longer matters: only the usage is still to come,
    /// and hanging up must not be a way to be charged an estimate instead.
    pub async fn send(&mut self, events: Option<Events>) -> Result<(), ClientGone> {
        let (Some(sender), Some(events)) = (&mut self.sender, events) else { return Ok(()) };
        self.next_sequence = events.next_sequence;
        if events.is_complete {
            sender.ignore_disconnect();
        }
        sender.send(events.bytes).await.or_else(|gone| events.is_complete.then_some(()).ok_or(gone))
    }

    /// Sends `response` if the stream has not started, and otherwise ends it with an error event.
    pub async fn send_error(&mut self, api: Api, response: Response, refusal: &Refusal) {
        let Some(sender) = &mut self.sender else { return };
        if !sender.answer(response)
            && sender.send(dialect::error::event(api, refusal, self.next_sequence)).await.is_ok()
        {
            sender.end();
        }
    }

    /// Sends `response` in place of the stream. If that has started, it is aborted.
    pub fn answer(&mut self, response: Response) {
        if let Some(mut sender) = self.sender.take() {
            sender.answer(response);
        }
    }

    pub fn end_stream(&mut self) {
        if let Some(sender) = &mut self.sender {
            sender.end();
        }
    }
}

fn add_budget(billing: &Billing, headers: &mut HeaderMap) {
    if let Some(iteration) = billing.iteration() {
        headers.insert(headers::ITERATION, headers::number(iteration));
    }
    if let Some(left) = billing.usd_left() {
        headers.insert(headers::REMAINING, headers::dollars(left));
    }
    if billing.is_read_only() {
        headers.insert(headers::READ_ONLY, HeaderValue::from_static("true"));
    }
}
