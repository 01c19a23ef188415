//! One request to one target.
//!
//! An attempt is closed exactly once, by success, by failure or by being dropped. Closing it charges
//! the workflow, reports to the breaker and frees its place at the upstream.

use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};

use super::call::{Answer, Call, Stage};
use super::failure::{Failure, Next, Reach};
use super::headers::{self, Destination};
use super::intake::{self, DecodeError, Encoding};
use super::meter::{End, Hold};
use super::relay::Relay;
use super::respond;
use super::targets::Candidate;
use crate::api::{Edits, Operation, ProviderError, Reader, Screen, Signal, Usage};
use crate::breaker::Outcome;
use crate::budget::Spend;
use crate::buffers::{Buffer, Overflow, Purpose};
use crate::clock;
use crate::telemetry::{CallOutcome, Decision, Details};
use crate::upstream::{ConnectError, Payload, Permit, Reply, SendError, Slot};
use crate::wire::json::{Document, SyntaxError};

pub(super) struct Attempt<'a> {
    pub call: &'a mut Call,
    pub candidate: &'a Candidate<'a>,
    pub reader: Reader,
    pub screen: Option<Box<Screen>>,
    pub sent: Instant,
    /// `None` once the attempt has been closed.
    guards: Option<(Slot, Permit, Hold)>,
    reach: Reach,
    input_tokens: u64,
}

impl<'a> Attempt<'a> {
    pub fn new(
        call: &'a mut Call,
        candidate: &'a Candidate<'a>,
        guards: (Slot, Permit, Hold),
        input_tokens: u64,
    ) -> Self {
        let request = &call.admitted.request;
        let reader = Reader::new(request.endpoint.api, request.options.choices);
        Self {
            screen: call.screen(),
            call,
            candidate,
            reader,
            sent: clock::now(),
            guards: Some(guards),
            reach: Reach::Unsent,
            input_tokens,
        }
    }

    pub async fn run(&mut self) -> Result<Answer, Failure> {
        self.call.wind_down().await?;
        let timeouts = &self.candidate.settings.timeouts;
        let (limit, timeout) = match self.call.admitted.request.streams {
            true => (timeouts.headers, "headers").min((timeouts.first_content, "first_content")),
            false => (timeouts.unstreamed, "unstreamed"),
        };
        // Boxed, so that a long stream does not keep the memory that only its start needs.
        let reply = Box::pin(self.send(limit, timeout)).await?;

        if !reply.status.is_success() {
            self.reach = Reach::Rejected;
            Err(Box::pin(self.read_error(reply)).await)
        } else if self.call.admitted.request.streams {
            Relay::new(self, reply).run().await.map(|()| Answer::Streamed)
        } else {
            let due = self.sent + limit;
            clock::before(due, Box::pin(self.read_answer(reply)))
                .await
                .unwrap_or(Err(Failure::Silent(timeout)))
        }
    }

    /// Notes the first content, which is the sign that the target is healthy.
    pub fn confirm(&mut self) {
        let waited = clock::now().duration_since(self.sent);
        self.candidate.upstream.meters.first_content.observe(waited.as_secs_f64());
        if let Some((_, permit, _)) = &mut self.guards {
            permit.confirm();
        }
    }

    /// Fails if a complete answer has nothing left that the client may act on.
    pub fn check_calls(&self) -> Result<(), Failure> {
        match self.screen.as_deref().filter(|screen| screen.is_void()) {
            Some(screen) => Err(Failure::Forbidden(Box::new(self.call.forbidden(screen)))),
            None => Ok(()),
        }
    }

    /// Settles a complete answer. This comes before its last bytes go out, so that the client's next
    /// call finds the balance up to date.
    pub fn succeed(&mut self) {
        self.call.stage = Stage::Delivered;
        // Counting tokens can work while generating does not, so it is no sign of health.
        let outcome =
            if self.operation().spends_tokens() { Outcome::Success } else { Outcome::Neutral };
        self.close(outcome, Some(End::Completed), (Decision::Served, "ok"), Details::default());
        self.candidate.upstream.circuits.learn(self.candidate.model);
        let meters = self.call.trail.meters();
        meters.count(CallOutcome::Ok);
        if self.candidate.circumstances.is_fallback {
            meters.fallbacks.inc();
        }
    }

    pub fn fail(mut self, failure: &Failure) -> Next {
        let (outcome, next) = failure.judge(self.candidate.circumstances);
        let error = failure.error();
        if error.is_some() && !self.reader.has_spent() {
            self.reach = Reach::Rejected;
        }
        if let (Some(pause), Some((_, permit, _))) =
            (error.and_then(|it| it.retry_after), &self.guards)
            && outcome == Outcome::Failure
        {
            permit.pause_until(clock::now() + pause);
        }
        let text = failure.to_string();
        let details = Details {
            status: error.and_then(|it| it.status),
            detail: Some(&text),
            ..Details::default()
        };
        self.close(outcome, None, (Decision::Failed, failure.reason()), details);
        next
    }

    /// The headers of a reply that comes from this target.
    pub fn reply_headers(&self, upstream: &HeaderMap) -> HeaderMap {
        let mut headers = headers::relayed(upstream);
        let is_fallback = self.candidate.circumstances.is_fallback;
        headers.insert(headers::UPSTREAM, headers::text(&self.candidate.settings.name));
        headers.insert(headers::MODEL, headers::text(self.candidate.model));
        headers.insert(
            headers::FALLBACK,
            HeaderValue::from_static(if is_fallback { "true" } else { "false" }),
        );
        self.call.describe(&mut headers);
        headers
    }

    pub fn buffer(&self) -> Buffer {
        let trail = &self.call.trail;
        trail.gateway.buffers.buffer(Purpose::Reply, trail.snapshot.config.limits.reply_body)
    }

    async fn send(
        &mut self,
        limit: std::time::Duration,
        timeout: &'static str,
    ) -> Result<Reply, Failure> {
        let Candidate { upstream, settings, .. } = self.candidate;
        let mut request = self.request()?;
        for _ in 0..MAX_STALE_CONNECTIONS {
            let lease =
                upstream.pool.checkout(&settings.timeouts).await.map_err(Failure::Unreachable)?;
            (self.reach, self.sent) = (Reach::Sent, clock::now());
            match clock::before(self.sent + limit, lease.send(request)).await {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(SendError::Unsent(unsent))) => {
                    (self.reach, request) = (Reach::Unsent, *unsent)
                }
                Some(Err(SendError::Broken)) => return Err(Failure::Reset),
                None => return Err(Failure::Silent(timeout)),
            }
        }
        Err(Failure::Reset)
    }

    /// Built from the client's request and this target's config alone, never from an earlier attempt.
    fn request(&self) -> Result<http::Request<Payload>, Failure> {
        let (admitted, candidate) = (&self.call.admitted, self.candidate);
        let request = &admitted.request;
        let granted = self.guards.as_ref().and_then(|(_, _, hold)| hold.output_cap);
        // A target's maximum lowers the client's cap, and is no reason to add one. The price table's
        // may be out of date, so it acts only through a grant.
        let maximum =
            candidate.target.max_output_tokens.filter(|_| request.options.output_cap.is_some());
        let output_cap = granted.or(maximum).filter(|cap| request.exceeds(*cap));
        if output_cap.is_some() && request.endpoint.operation == Operation::Generate {
            let is_maximum = output_cap == candidate.max_output_tokens;
            let reason = if is_maximum { "target_maximum" } else { "budget" };
            self.call.trail.record(
                Decision::Clamped,
                reason,
                Details { output_cap, ..candidate.details() },
            );
        }

        let settings = candidate.settings;
        let edits = Edits {
            model: candidate.model,
            output_cap,
            cap_field: settings.quirks.output_cap_field,
        };
        let mut path = settings.base_path.clone();
        let query = request.endpoint.write_path(candidate.model, &mut path);
        let to = Destination {
            upstream: settings,
            api: request.endpoint.api,
            path,
            query,
            owner: candidate.circumstances.key,
        };
        let mut outgoing = admitted
            .forwarded
            .request(to, Method::POST, request.edited(&edits).into())
            .ok_or_else(|| {
                Failure::Unreachable(ConnectError::Network("its URL is not valid".into()))
            })?;
        candidate.upstream.pool.address_to(&mut outgoing);
        Ok(outgoing)
    }

    async fn read_answer(&mut self, mut reply: Reply) -> Result<Answer, Failure> {
        let body = self.read_body(&mut reply, self.buffer()).await?;
        let text = body.clone();
        let signal = match intake::sized_work(body.len(), move || Document::parse(text)).await {
            Ok(json) => self.reader.read_reply(self.operation(), json.root()),
            Err(SyntaxError::TooLarge | SyntaxError::TooDeep) => return Err(Overflow::Body.into()),
            Err(_) => Signal::Garbled,
        };
        match signal {
            Signal::End => {
                if self.operation().spends_tokens() {
                    self.confirm();
                }
                let body = self.screened(body)?;
                self.succeed();
                Ok(Answer::Whole(self.response(&reply, body).map(respond::whole)))
            }
            Signal::Error(error) => {
                Err(Failure::provider(*error, Some(self.response(&reply, body))))
            }
            Signal::Unfinished => Err(Failure::Cut),
            _ => Err(Failure::Garbled),
        }
    }

    fn screened(&mut self, body: Bytes) -> Result<Bytes, Failure> {
        let edited = self.screen.as_mut().and_then(|screen| screen.whole(&body));
        self.check_calls()?;
        let Some(pieces) = edited else { return Ok(body) };
        let mut buffer = self.buffer();
        pieces.iter().try_for_each(|piece| buffer.extend(piece))?;
        Ok(buffer.take())
    }

    /// The status alone is enough to go on, so a body that is slow, huge or broken is done without.
    async fn read_error(&mut self, mut reply: Reply) -> Failure {
        let buffer = self.call.trail.gateway.buffers.buffer(Purpose::Reply, MAX_ERROR_BODY);
        let timeouts = &self.candidate.settings.timeouts;
        let due = clock::now() + timeouts.connect.min(timeouts.headers).min(timeouts.unstreamed);
        let body =
            clock::before(due, self.read_body(&mut reply, buffer)).await.and_then(Result::ok);

        let text = body.as_deref().unwrap_or_default();
        let mut error =
            ProviderError::from_reply(reply.status.as_u16(), &reply.headers, text, clock::wall());
        error.weigh(self.input_tokens);
        Failure::provider(*error, body.map(|body| self.response(&reply, body)))
    }

    async fn read_body(&mut self, reply: &mut Reply, mut buffer: Buffer) -> Result<Bytes, Failure> {
        let announced =
            reply.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        buffer.expect(announced.unwrap_or(0))?;
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            buffer.extend(&chunk)?;
        }
        let body = buffer.take();
        // Some servers compress although they were asked not to.
        match Encoding::of(&reply.headers).map_err(|_| Failure::Garbled)? {
            None => Ok(body),
            Some(encoding) => match encoding.decode(body, buffer).await {
                Ok(decoded) => Ok(decoded),
                Err(DecodeError::Corrupt) => Err(Failure::Garbled),
                Err(DecodeError::Overflow(overflow)) => Err(overflow.into()),
            },
        }
    }

    fn operation(&self) -> Operation {
        self.call.admitted.request.endpoint.operation
    }

    pub fn response(&self, reply: &Reply, body: Bytes) -> http::Response<Bytes> {
        let mut response = http::Response::new(body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = self.reply_headers(&reply.headers);
        response
    }

    fn close(
        &mut self,
        outcome: Outcome,
        end: Option<End>,
        note: (Decision, &'static str),
        details: Details<'_>,
    ) {
        let Some((mut slot, mut permit, hold)) = self.guards.take() else { return };
        let spends = self.operation().spends_tokens();
        let (usage, estimated) = match self.reach {
            Reach::Sent if spends => self.reader.usage(self.input_tokens),
            _ => (Usage::default(), false),
        };
        let cost = self.candidate.price.map(|price| price.cost(&usage));
        let charge = Spend {
            iterations: 0,
            input_tokens: usage.input(),
            output_tokens: usage.output,
            usd: cost.unwrap_or_default(),
        };

        // The breaker hears first: settling wakes calls that would otherwise walk into the same fault.
        permit.report(outcome);
        if self.reach != Reach::Unsent {
            slot.used(charge.tokens());
        }
        self.call.meter.settle(hold, (self.candidate.model, charge), end);
        self.candidate.upstream.meters.count(outcome, &usage, charge.usd);

        let calls = self.screen.as_ref().map(|screen| screen.forbidden().count());
        if calls > Some(0) {
            let details = Details { calls, ..self.candidate.details() };
            self.call.trail.record(Decision::Masked, "tool_forbidden", details);
        }
        let details = Details {
            upstream: Some(&self.candidate.settings.name),
            model: Some(self.candidate.model),
            attempt: Some(self.call.attempts),
            iteration: self.call.meter.iteration(),
            input_tokens: Some(charge.input_tokens),
            output_tokens: Some(charge.output_tokens),
            usd: cost,
            estimated: estimated.then_some(true),
            ..details
        };
        self.call.trail.record(note.0, note.1, details);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Neutral, None, (Decision::Failed, "interrupted"), Details::default());
    }
}

/// A pooled connection that has just closed costs nothing but another try.
const MAX_STALE_CONNECTIONS: usize = 4;
const MAX_ERROR_BODY: usize = 1 << 20;
