//! One request to one target.
//!
//! An attempt is closed exactly once, by success, by failure or by being dropped. Closing it charges
//! the workflow, reports to the breaker and frees its place at the upstream.

use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::call::{Answer, Call, Stage};
use super::failure::{Failure, Next, Reach, Rejection};
use super::headers;
use super::intake::{self, DecodeError, Encoding};
use super::meter::{End, Hold};
use super::once::Fate;
use super::outbound::{Draft, Outbound};
use super::passage::Passage;
use super::relay::Relay;
use super::respond;
use super::targets::Candidate;
use crate::api::{Class, Dropped, Operation, ProviderError, Reader, Signal, Usage};
use crate::breaker::Outcome;
use crate::budget::Spend;
use crate::buffers::{Buffer, Overflow, Purpose};
use crate::escalation::{Matter, Priority};
use crate::telemetry::{CallOutcome, Decision, Details};
use crate::upstream::{Payload, Permit, Reply, SendError, Slot};
use crate::wire::json::{Document, SyntaxError};
use crate::{clock, translate};

pub(super) struct Attempt<'a> {
    pub call: &'a mut Call,
    pub candidate: &'a Candidate<'a>,
    pub reader: Reader,
    pub passage: Passage,
    pub sent: Instant,
    /// `None` once the attempt has been closed.
    guards: Option<(Slot, Permit, Hold)>,
    reach: Reach,
    input_tokens: u64,
    /// What the target was not sent.
    dropped: Dropped,
}

impl<'a> Attempt<'a> {
    pub fn new(
        call: &'a mut Call,
        candidate: &'a Candidate<'a>,
        guards: (Slot, Permit, Hold),
        input_tokens: u64,
    ) -> Self {
        let request = &call.admitted.request;
        let api = candidate.translation.map_or(request.endpoint.api, |target| target.api);
        let reader = Reader::new(api, request.options.choices);
        let Candidate { settings, model, circumstances, .. } = candidate;
        call.trail
            .trace(|it| it.begin_model_attempt(settings, (api, model), circumstances.is_fallback));
        Self {
            passage: Passage { screen: call.screen(), ..Passage::default() },
            dropped: Dropped::default(),
            call,
            candidate,
            reader,
            sent: clock::now(),
            guards: Some(guards),
            reach: Reach::Unsent,
            input_tokens,
        }
    }

    pub async fn run(&mut self, draft: Draft) -> Result<Answer, Failure> {
        let timeouts = &self.candidate.settings.timeouts;
        let (limit, timeout) = match self.call.admitted.request.streams {
            true => (timeouts.headers, "headers").min((timeouts.first_content, "first_content")),
            false => (timeouts.unstreamed, "unstreamed"),
        };
        // Boxed, so that a long stream does not keep the memory that only its start needs.
        let reply = Box::pin(self.send(draft, limit, timeout)).await?;
        self.call.trail.trace(|it| it.read_status(reply.status));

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
        match self.passage.voided() {
            Some(screen) => Err(Failure::Forbidden(Box::new(super::tools::forbidden(
                &self.call.mask(),
                screen,
            )))),
            None => Ok(()),
        }
    }

    /// What the answer has cost so far.
    pub fn usage(&self) -> Usage {
        self.reader.usage(self.input_tokens).0
    }

    /// Settles a complete answer. This comes before its last bytes go out, so that the client's next
    /// call finds the balance up to date.
    pub fn succeed(&mut self) {
        self.call.stage = Stage::Delivered;
        self.call.trail.sign(Fate::Done);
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

    pub fn fail(mut self, failure: &mut Failure) -> Next {
        if let Failure::Provider(rejection) = failure {
            self.prepare_to_relay(rejection);
        }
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
        if outcome == Outcome::Failure
            && error.is_some_and(|it| matches!(it.class, Class::BadKey | Class::OutOfCredit))
        {
            let trail = &self.call.trail;
            let matter = Matter::new(failure.reason(), Priority::High, trail.claims.as_deref());
            Matter { upstream: Some(self.candidate.settings.name.clone()), ..matter }
                .report_later(&trail.gateway);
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
        if self.candidate.translation.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        self.call.describe(&mut headers);
        headers
    }

    pub fn buffer(&self) -> Buffer {
        let trail = &self.call.trail;
        trail.gateway.buffers.buffer(Purpose::Reply, trail.snapshot.config.limits.reply_body)
    }

    async fn send(
        &mut self,
        draft: Draft,
        limit: std::time::Duration,
        timeout: &'static str,
    ) -> Result<Reply, Failure> {
        let Candidate { upstream, settings, .. } = self.candidate;
        let mut request = self.request(draft).await?;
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

    async fn request(&mut self, mut draft: Draft) -> Result<http::Request<Payload>, Failure> {
        if self.call.wind_down().await?
            && let Some(target) = self.candidate.translation
        {
            let translated = target
                .translate(&self.call.admitted.request)
                .map_err(|why| Failure::Inexpressible(Box::new(why)))?;
            draft.translated = Some(Box::new(translated));
        }
        let granted = self.guards.as_ref().and_then(|(_, _, hold)| hold.output_cap);
        let Outbound { mut request, translator, dropped } =
            draft.finish(self.call, self.candidate, granted)?;
        (self.passage.translator, self.dropped) = (translator, dropped);
        self.call.trail.trace(|it| it.pass_on(request.headers_mut()));
        Ok(request)
    }

    async fn read_answer(&mut self, mut reply: Reply) -> Result<Answer, Failure> {
        let body = self.read_body(&mut reply, self.buffer()).await?;
        let text = body.clone();
        let signal = match intake::sized_work(body.len(), move || Document::parse(text)).await {
            Ok(json) => {
                self.call.trail.trace(|it| it.read_reply(json.root()));
                self.reader.read_reply(self.operation(), json.root())
            }
            Err(SyntaxError::TooLarge | SyntaxError::TooDeep) => return Err(Overflow::Body.into()),
            Err(_) => Signal::Garbled,
        };
        match signal {
            Signal::End => {
                if self.operation().spends_tokens() {
                    self.confirm();
                }
                let body = self.passage.whole(body, self.usage(), self.buffer())?;
                self.check_calls()?;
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

    /// Puts an error into the client's API, or else takes any forbidden call out of it.
    fn prepare_to_relay(&mut self, rejection: &mut Rejection) {
        let (client, earlier) = (self.call.admitted.request.endpoint.api, rejection.reply.take());
        if self.candidate.translation.is_none() {
            rejection.reply = earlier.and_then(|reply| {
                let (head, body) = reply.into_parts();
                Some(http::Response::from_parts(
                    head,
                    self.passage.screened(body, self.buffer()).ok()?,
                ))
            });
            return;
        }
        translate::error::reword(client, &mut rejection.error);
        let (status, body) = translate::error::reply(&rejection.error);
        let mut reply = http::Response::new(body.to_string().into());
        *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        *reply.headers_mut() = earlier
            .map_or_else(|| self.reply_headers(&HeaderMap::new()), |it| it.into_parts().0.headers);
        rejection.reply = Some(reply);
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

        let calls = self.passage.screen.as_ref().map(|screen| screen.forbidden().count());
        if calls > Some(0) {
            let details = Details { calls, ..self.candidate.details() };
            self.call.trail.record(Decision::Masked, "tool_forbidden", details);
        }
        for name in self.passage.translator.iter().flat_map(|it| it.dropped().names()) {
            self.dropped.add(name);
        }
        let details = Details {
            api: self.candidate.translation.map(|target| target.api.as_str()),
            dropped: Some(self.dropped.names()).filter(|names| !names.is_empty()),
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
        self.call.trail.trace(|it| it.end_model_attempt(note, &usage, &details));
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
