//! One request to one model, and the reading of its reply.
//!
//! An attempt owns all that it needs and never touches its call, its client or the store. It says
//! what it has through [`Attempt::next`], and what it cost through [`Attempt::close`].

use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::admit::Admitted;
use super::billing::Charge;
use super::classify::TargetRole;
use super::cost::{self, Cost, Pricing, Requested};
use super::meter::{Meter, Reading};
use super::outbound::Outbound;
use super::pipeline::ResponsePipeline;
use super::responder::Events;
use super::stream_reader::StreamReader;
use super::targets::Candidate;
use super::unseen::{Assumption, Ending, Seen};
use super::whole_reply::{WholeReply, read_answer, read_error, response};
use crate::budget::{Breakdown, MediaKind, Spend, Usage, Usd};
use crate::config::Timeouts;
use crate::dialect::cloud::without_array;
use crate::dialect::cloud::{CloudName, bedrock};
use crate::dialect::finish::may_stop_unannounced;
use crate::dialect::media::{Order, ReplyBody};
use crate::dialect::stored::{Created, Object};
use crate::dialect::{
    Api, Dropped, NameKind, Operation, Reader, Signal, ToolCallFilter, translate,
};
use crate::proxy::context::RequestContext;
use crate::resilience::breaker::Outcome;
use crate::resilience::health::Report;
use crate::route::Delivery;
use crate::runtime::memory::{Buffer, MemoryBudget, Overflow, Purpose};
use crate::runtime::{clock, pinned};
use crate::telemetry::{AttemptSpan, DecisionReason, Details};
use crate::transport::Reply;
use crate::upstream::{self, Failure, ProviderFailure, Timeout};
use crate::wire::json::{Document, SyntaxError};

pub(super) struct Attempt {
    /// Its permits at the upstream. `None` once they have been released.
    permits: Option<upstream::AttemptPermit>,
    settings: AttemptSettings,
    state: State,
    pipeline: ResponsePipeline,
    span: Option<Box<AttemptSpan>>,
    /// What the target was not sent.
    dropped: Dropped,
    /// Whether the provider turned it down before doing any work.
    is_rejected: bool,
    /// Whether the head of a reply has come.
    has_head: bool,
    /// Whether its breaker has been told of its first content.
    is_confirmed: bool,
    /// The end of an answer that failed only for being empty.
    empty_answer: Option<Box<Progress>>,
}

/// What an attempt must know of its call and of the config.
pub(super) struct AttemptSettings {
    pub client_api: Api,
    pub upstream_api: Api,
    pub operation: Operation,
    /// Present in a call for images, speech, transcription or moderation.
    pub order: Option<Arc<Order>>,
    pub streams: bool,
    pub delivery: Delivery,
    /// Whether an unstreamed reply is a list of chunks.
    pub expects_array: bool,
    /// Whether the client reads AWS's binary event stream.
    pub reads_frames: bool,
    pub choices: u64,
    pub output_cap: Option<u64>,
    /// Whether an empty answer fails: another target could answer, and no stop string may explain it.
    pub rejects_empty: bool,
    /// Whether the client left out Chat's `include_usage`, which the gateway then added.
    pub omits_usage: bool,
    /// The estimate that is charged if the provider reports no usage.
    pub input_tokens: u64,
    pub assumption: Assumption,
    pub requested: Requested,
    pub role: TargetRole,
    /// The last moment at which the call can still end in good order.
    pub last_moment: Instant,
    pub memory: Arc<MemoryBudget>,
    pub max_reply: usize,
    pub max_event: usize,
    pub timeouts: Timeouts,
}

/// The futures are kept here, so that [`Attempt::next`] can be cancelled and called again.
enum State {
    Sending(BoxFuture<'static, Result<Reply, Failure>>),
    ReadingAnswer(BoxFuture<'static, Result<WholeReply, Failure>>),
    ReadingError(BoxFuture<'static, Failure>),
    Streaming(Box<StreamReader>),
    Done,
}

pub(super) enum Progress {
    /// The model has begun its answer, but none of that is for the client yet.
    Content,
    /// Part of a streamed answer is ready in [`Attempt::take_events`].
    Events,
    /// A streamed answer is complete, and its remaining events are ready there.
    StreamComplete,
    /// An unstreamed answer in the client's API, with the upstream's headers.
    Whole(Response<Bytes>),
}

/// What an attempt is charged, and what its breaker made of it.
pub(super) struct Closed {
    /// All its tokens, those of second models included.
    pub usage: Usage,
    /// `None` if the model has no price.
    pub cost: Option<Usd>,
    /// How that divides between the model that answered, second models and fees.
    pub parts: Cost,
    /// Whether the provider may have charged for it.
    pub is_billed: bool,
    /// Whether the provider did not report all of `usage`.
    pub is_estimated: bool,
    /// Set if some of its output was assumed, to how much was seen.
    pub unseen: Option<Seen>,
    /// Whether it was its target's only recent failure.
    pub is_isolated: bool,
}

impl Closed {
    pub fn charge<'a>(&self, upstream: &'a str, model: &'a str) -> Charge<'a> {
        let Self { usage, cost, .. } = self;
        let (input_tokens, output_tokens) = (usage.input(), usage.output);
        Charge {
            upstream,
            model,
            amount: Spend {
                iterations: 0,
                input_tokens,
                output_tokens,
                usd: cost.unwrap_or_default(),
            },
            breakdown: Breakdown {
                cache_read: usage.cache_read,
                cache_write: usage.cache_writes(),
                is_unpriced: self.is_billed && cost.is_none(),
                is_estimated: self.is_estimated,
            },
            unseen: None,
        }
    }

    /// The charge, for a decision record.
    pub fn details(&self) -> Details<'_> {
        let second_models = Some(&*self.parts.second_models).filter(|names| !names.is_empty());
        Details {
            input_tokens: Some(self.usage.input()),
            output_tokens: Some(self.usage.output),
            usd: self.cost,
            second_models,
            second_models_usd: second_models.map(|_| self.parts.second_models_usd),
            estimated: (self.is_estimated || self.parts.is_estimated).then_some(true),
            ..Details::default()
        }
    }
}

impl Attempt {
    /// A request that could not be built makes an attempt that fails at once.
    pub fn start(
        permits: upstream::AttemptPermit,
        outbound: Result<Outbound, Failure>,
        settings: AttemptSettings,
        filter: Option<Box<ToolCallFilter>>,
        span: Option<Box<AttemptSpan>>,
    ) -> Self {
        let (sending, translator, dropped): (BoxFuture<'static, _>, _, _) = match outbound {
            Ok(Outbound { mut request, translator, dropped }) => {
                span.as_ref().inspect(|span| span.propagate(request.headers_mut()));
                let timeout = settings.headers_timeout();
                (permits.send(request, timeout, |_| {}), translator, dropped)
            }
            Err(failure) => (Box::pin(ready(Err(failure))), None, Dropped::default()),
        };
        Self {
            permits: Some(permits),
            state: State::Sending(sending),
            pipeline: ResponsePipeline::new(settings.reader(), translator, filter),
            settings,
            span,
            dropped,
            is_rejected: false,
            has_head: false,
            is_confirmed: false,
            empty_answer: None,
        }
    }

    /// Waits until there is something for the client. Nothing is lost if it is cancelled, so
    /// several attempts can be raced. It must not be called again once it has ended or failed.
    pub async fn next(&mut self) -> Result<Progress, Failure> {
        loop {
            match &mut self.state {
                State::Streaming(stream) => {
                    let span = self.span.as_deref_mut();
                    let is_complete = stream.read(&mut self.pipeline, &self.settings, span).await;
                    let (has_content, has_events) = (stream.has_content(), stream.has_events());
                    let is_first_content = has_content && !self.is_confirmed;
                    if has_content {
                        self.confirm();
                    }
                    if is_complete? {
                        return self.complete_stream();
                    } else if has_events && self.is_live() {
                        return Ok(Progress::Events);
                    } else if is_first_content {
                        return Ok(Progress::Content);
                    }
                }
                State::Sending(sending) => {
                    let reply = sending.await;
                    self.state = State::Done;
                    self.begin_reply(reply?)?;
                }
                State::ReadingAnswer(reading) => {
                    let reply = reading.await;
                    self.state = State::Done;
                    return self.complete_answer(reply?);
                }
                State::ReadingError(reading) => {
                    let failure = reading.await;
                    self.state = State::Done;
                    return Err(failure);
                }
                State::Done => return Err(Failure::Cut),
            }
        }
    }

    /// Has it look for the stored objects that its reply creates. A translated reply shows none.
    pub fn collect(&mut self, created: Option<Created>) {
        self.pipeline.created = created.filter(|_| !self.pipeline.is_translated());
    }

    /// See [`Created::take`].
    pub fn take_created(&mut self) -> (Vec<Object>, u64) {
        self.pipeline.created.as_mut().map(Created::take).unwrap_or_default()
    }

    pub fn has_content(&self) -> bool {
        self.is_confirmed
    }

    pub fn streams(&self) -> bool {
        self.settings.streams
    }

    pub fn stopped_at_cap(&self) -> bool {
        self.pipeline.reader().stopped_at_cap()
    }

    /// Whether events that have been read are due to the client, whatever becomes of the rest.
    pub fn has_live_events(&self) -> bool {
        self.is_live() && matches!(&self.state, State::Streaming(stream) if stream.has_events())
    }

    pub fn take_events(&mut self) -> Option<Events> {
        let State::Streaming(stream) = &mut self.state else { return None };
        Some(Events {
            bytes: stream.take_events()?,
            next_sequence: self.pipeline.next_sequence(),
            is_complete: self.pipeline.reader().is_complete(),
        })
    }

    /// After [`Failure::Empty`], what [`Self::next`] would have returned had it accepted the answer.
    pub fn take_empty_answer(&mut self) -> Option<Progress> {
        self.empty_answer.take().map(|end| *end)
    }

    pub fn take_stream_headers(&mut self) -> HeaderMap {
        match &mut self.state {
            State::Streaming(stream) => stream.take_headers(),
            _ => HeaderMap::new(),
        }
    }

    /// Reads what follows a complete stream's last event, such as a `[DONE]`.
    pub async fn read_trailer(&mut self) {
        if let State::Streaming(stream) = &mut self.state {
            stream.read_trailer(&mut self.pipeline).await;
        }
    }

    /// Makes a provider's error fit for the client: in its API, and without any forbidden tool call.
    pub async fn prepare_error(&mut self, failure: &mut Failure) {
        let Failure::Provider(failure) = failure else { return };
        let ProviderFailure { error, reply } = &mut **failure;
        if let (State::Streaming(stream), Some(reply)) = (&mut self.state, reply.as_mut()) {
            *reply.body_mut() = stream.read_rest_of_error(&mut self.pipeline).await;
        }
        let (head, body) = reply.take().map(Response::into_parts).unzip();
        *reply = if self.settings.role.is_translated || self.settings.role.changes_host {
            translate::error::reword(self.settings.client_api, error);
            let (status, body) = translate::error::reply(self.settings.client_api, error);
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
            Some(response(
                status,
                head.map(|it| it.headers).unwrap_or_default(),
                body.to_string().into(),
            ))
        } else {
            let reads_array = self.settings.client_api == Api::Gemini;
            let body = body.map(|body| if reads_array { body } else { without_array(body) });
            let body =
                body.and_then(|body| self.pipeline.filtered(body, self.settings.buffer()).ok());
            head.zip(body).map(|(head, body)| Response::from_parts(head, body))
        };
    }

    /// Reports its end to its upstream and its trace, and says what it cost.
    pub fn close(
        &mut self,
        report: Report,
        failure: Option<&Failure>,
        error: Option<DecisionReason>,
        pricing: Pricing<'_>,
    ) -> Closed {
        let (reader, sent_at) = (self.pipeline.reader(), self.sent_at());
        let took = sent_at.map(|at| clock::now().saturating_duration_since(at));
        let ending = Ending {
            failure,
            has_hung: error == Some(DecisionReason::Hung),
            is_complete: reader.is_complete(),
            has_content: self.is_confirmed,
            has_begun_body: self.has_head
                && (!self.settings.streams || self.settings.order.is_some()),
            took: took.unwrap_or_default(),
        };
        let is_rejected = self.is_rejected
            || (failure.is_some_and(|it| it.error().is_some()) && !reader.has_spent());
        let is_billed = sent_at.is_some()
            && (!is_rejected || ending.is_proxy_timeout())
            && self.settings.operation.spends_tokens();
        let (reading, is_unseen) = match is_billed {
            true => self.settings.reading(reader, ending.seen(), pricing),
            false => Default::default(),
        };
        let Reading { usage, units_usd, is_estimated } = reading;
        let unseen = is_unseen.then(|| ending.seen());
        let parts = match took.filter(|_| is_billed) {
            Some(took) => {
                let (tokens, requested) = ((usage, !is_estimated), &self.settings.requested);
                let sent_at = clock::wall().minus(took);
                cost::cost(tokens, units_usd, reader.bill(), requested, pricing, sent_at)
            }
            None => Cost { total: pricing.price.map(|_| Usd::default()), ..Cost::default() },
        };
        let least = self.settings.assumption.strict_usd.filter(|_| is_unseen).unwrap_or_default();
        let cost = parts.total.map(|total| total.max(least));

        if let Some(permits) = &self.permits {
            let mut unknown = reader.unknown_names().clone();
            if let Some(code) = failure.and_then(|it| it.error()?.unknown_code()) {
                unknown.add(NameKind::ErrorCode, code.as_bytes());
            }
            permits.upstream.metrics.unknown_names.count(&unknown, clock::now);
        }
        let text = failure.filter(|_| report.outcome() == Outcome::Failure).map(Failure::to_string);
        let is_isolated = (self.permits.as_mut())
            .is_some_and(|permits| permits.report(report, text, &usage, cost.unwrap_or_default()));
        if let Some(mut span) = self.span.take() {
            span.set_usage(&usage, cost, is_estimated || parts.is_estimated);
            span.end(error.map(DecisionReason::as_str));
        }
        self.pipeline.dropped_fields().iter().for_each(|name| self.dropped.add(name));
        Closed { usage, cost, parts, is_billed, is_estimated, unseen, is_isolated }
    }

    /// Frees its slot at the upstream, although the end of its stream may still be read.
    pub fn release_slot(&mut self) {
        self.permits = None;
    }

    /// The fields that were left out of its request or of its reply.
    pub fn dropped(&self) -> &Dropped {
        &self.dropped
    }

    /// How many tool calls were kept from the client.
    pub fn forbidden_calls(&self) -> usize {
        self.pipeline.forbidden_calls()
    }

    fn begin_reply(&mut self, reply: Reply) -> Result<(), Failure> {
        if let Some(span) = &mut self.span {
            span.read_status(reply.status);
        }
        let Some(permits) = &self.permits else { return Ok(()) };
        let (settings, timeouts) = (&self.settings, &self.settings.timeouts);
        let sent_at = permits.sent_at().unwrap_or_else(clock::now);
        (self.has_head, self.is_rejected) = (true, !reply.status.is_success());
        self.state = if self.is_rejected {
            let buffer = settings.memory.buffer(Purpose::Reply, MAX_ERROR_BODY);
            let due =
                clock::now() + timeouts.connect.min(timeouts.headers).min(timeouts.unstreamed);
            State::ReadingError(Box::pin(read_error(reply, buffer, due, settings.input_tokens)))
        } else if settings.is_stream(&reply.headers) {
            let stream = StreamReader::new(reply, sent_at, &mut self.pipeline, settings)?;
            State::Streaming(Box::new(stream))
        } else {
            let (due, buffer) = (sent_at + timeouts.unstreamed, settings.buffer());
            State::ReadingAnswer(pinned(|| {
                let reading = clock::before(due, read_answer(reply, buffer));
                reading.map(|it| it.unwrap_or(Err(Failure::TimedOut("unstreamed"))))
            }))
        };
        Ok(())
    }

    fn complete_answer(&mut self, (mut reply, json): WholeReply) -> Result<Progress, Failure> {
        if !json.as_ref().is_ok_and(|it| it.root().is_object()) && self.settings.is_bare(&reply) {
            self.pipeline.read_bare_reply();
            self.confirm();
            return Ok(Progress::Whole(reply));
        }
        let json = match json {
            Ok(json) => json,
            Err(SyntaxError::TooLarge | SyntaxError::TooDeep) => return Err(Overflow::Body.into()),
            Err(_) if self.settings.operation == Operation::Generate => {
                self.join_events(&mut reply)?
            }
            Err(_) => return Err(Failure::Garbled),
        };
        if let Some(span) = &mut self.span {
            span.read_reply(self.settings.upstream_api, json.root());
        }
        match self.pipeline.read_reply(self.settings.operation, json.root()) {
            Signal::End => {}
            signal => return Err(failure_of(signal, Some(reply))),
        }
        self.pipeline.check_cap(self.settings.output_cap);
        if self.settings.operation.spends_tokens() && !self.fails_as_empty() {
            self.confirm();
        }
        let mut body = std::mem::take(reply.body_mut());
        if (self.settings.upstream_api, self.settings.operation)
            == (Api::Messages, Operation::CountTokens)
        {
            body = bedrock::plain_count(&body).unwrap_or(body);
        }
        *reply.body_mut() =
            self.pipeline.whole(body, json.root(), self.usage(), self.settings.buffer())?;
        self.check_tool_calls()?;
        self.check_empty(Progress::Whole(reply))
    }

    /// Rewrites the reply of a server that streams although it was not asked to.
    fn join_events(&mut self, reply: &mut Response<Bytes>) -> Result<Document, Failure> {
        let joined = self.pipeline.join_events(self.settings.upstream_api, reply.body().clone());
        let joined = joined.map_err(|signal| failure_of(signal, None))?;
        let joined = if self.settings.expects_array { vec![joined].into() } else { joined };
        *reply.body_mut() = self.settings.buffer().adopt(joined.to_string().into_bytes())?;
        reply
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Document::parse(reply.body().clone()).map_err(|_| Failure::Garbled)
    }

    fn fails_as_empty(&self) -> bool {
        self.settings.operation == Operation::Generate
            && self.settings.rejects_empty
            && self.pipeline.reader().is_empty()
    }

    /// Fails if a complete answer is empty and another target could give a better one.
    fn check_empty(&mut self, end: Progress) -> Result<Progress, Failure> {
        if !self.fails_as_empty() {
            return Ok(end);
        }
        self.empty_answer = Some(Box::new(end));
        Err(Failure::Empty)
    }

    fn complete_stream(&mut self) -> Result<Progress, Failure> {
        self.pipeline.check_cap(self.settings.output_cap);
        let usage = self.usage();
        if let State::Streaming(stream) = &mut self.state {
            stream.end(&mut self.pipeline, usage)?;
        }
        self.check_tool_calls()?;
        let end = self.check_empty(Progress::StreamComplete)?;
        self.confirm();
        Ok(end)
    }

    /// Fails if a complete answer has nothing left that the client may act on.
    fn check_tool_calls(&self) -> Result<(), Failure> {
        self.pipeline
            .only_forbidden_call()
            .map_or(Ok(()), |tool| Err(Failure::Forbidden(tool.into())))
    }

    /// Notes the first content, which is the sign that the target is healthy.
    fn confirm(&mut self) {
        if !std::mem::replace(&mut self.is_confirmed, true)
            && let Some(permits) = &mut self.permits
        {
            permits.record_latency();
            permits.confirm();
        }
    }

    fn is_live(&self) -> bool {
        self.pipeline.shows_content() && self.settings.delivery == Delivery::Live
    }

    fn sent_at(&self) -> Option<Instant> {
        self.permits.as_ref()?.sent_at()
    }

    pub fn usage(&self) -> Usage {
        self.pipeline.reader().usage(self.settings.input_tokens).0
    }
}

impl AttemptSettings {
    pub fn new(
        context: &RequestContext,
        admitted: &Admitted,
        candidate: &Candidate<'_>,
        has_alternative: bool,
    ) -> Self {
        let mut timeouts = candidate.settings.timeouts;
        // With nowhere else to go, giving up on a slow model could only lose its answer.
        if timeouts.is_patient && !has_alternative {
            timeouts.first_content = timeouts.first_content.max(timeouts.unstreamed);
            timeouts.headers = timeouts.first_content;
        }
        let (request, limits) = (&admitted.request, &context.snapshot.config.limits);
        // An image or a transcript may take as long to start as to finish.
        if request.order.as_ref().is_some_and(|order| order.task.kind() != MediaKind::Speech) {
            let Timeouts { headers, first_content, idle, unstreamed, .. } = &mut timeouts;
            for limit in [headers, first_content, idle] {
                *limit = (*limit).max(*unstreamed);
            }
        }
        let upstream_api = candidate.upstream_api(request);
        Self {
            client_api: request.client_api,
            upstream_api,
            operation: request.endpoint.operation,
            order: request.order.clone(),
            streams: request.streams,
            delivery: admitted.delivery,
            expects_array: request.endpoint.replies_with_array(),
            reads_frames: request.endpoint.cloud_name() == Some(CloudName::Bedrock),
            choices: request.options.choices,
            output_cap: request.options.output_cap,
            rejects_empty: has_alternative && !may_stop_unannounced(request, upstream_api),
            omits_usage: request.options.omits_usage,
            input_tokens: admitted.input_tokens,
            assumption: Assumption::default(),
            requested: Requested::new(&candidate.extras(request)),
            role: candidate.role,
            last_moment: admitted.deadline.last_start(),
            memory: Arc::clone(&context.memory),
            max_reply: limits.reply_body,
            max_event: limits.event,
            timeouts,
        }
    }

    /// An empty buffer for a reply.
    pub fn buffer(&self) -> Buffer {
        self.memory.buffer(Purpose::Reply, self.max_reply)
    }

    /// Whether this is a call for media whose client expects such a reply.
    pub fn expects(&self, body: ReplyBody) -> bool {
        self.order.as_ref().is_some_and(|order| order.reply == body)
    }

    fn reader(&self) -> Reader {
        match &self.order {
            Some(order) => Reader::of_media(order),
            None => Reader::new(self.upstream_api, self.choices),
        }
    }

    /// Whether a good reply with these headers is passed on as it comes.
    fn is_stream(&self, headers: &HeaderMap) -> bool {
        match &self.order {
            Some(order) => order.reply.is_stream(headers, self.delivery == Delivery::Live),
            None => self.streams,
        }
    }

    /// Whether a whole reply that is no JSON object is an answer all the same.
    fn is_bare(&self, reply: &Response<Bytes>) -> bool {
        self.order.as_ref().is_some_and(|order| order.is_bare_answer(reply.headers(), reply.body()))
    }

    /// What an attempt that may have been billed is charged for, and whether any of its output was assumed.
    fn reading(&self, reader: &Reader, seen: Seen, pricing: Pricing<'_>) -> (Reading, bool) {
        let is_strict = self.assumption.strict_usd.is_some();
        let (reported, is_estimated) = reader.usage(0);
        let (usage, is_unseen) = match &self.order {
            // A connection that drops at once is an outage, in which no model is running.
            Some(_) if seen == Seen::Dropped && !is_strict => return Default::default(),
            Some(order) => {
                return (Meter { order, price: pricing.price, is_strict }.read(reader), false);
            }
            None if is_estimated => self.assumption.complete(reader, self.input_tokens, seen),
            None => (reported, false),
        };
        (Reading { usage, units_usd: Usd::default(), is_estimated }, is_unseen)
    }

    fn headers_timeout(&self) -> Timeout {
        let Timeouts { headers, first_content, unstreamed, .. } = self.timeouts;
        match self.streams {
            true => Timeout(headers, "headers").min(Timeout(first_content, "first_content")),
            false => Timeout(unstreamed, "unstreamed"),
        }
    }
}

/// Why a reply that did not end well has failed. `reply` is kept with an error that it holds.
fn failure_of(signal: Signal, reply: Option<Response<Bytes>>) -> Failure {
    match signal {
        Signal::Error(error) => Failure::provider(*error, reply),
        Signal::Unfinished => Failure::Cut,
        _ => Failure::Garbled,
    }
}

const MAX_ERROR_BODY: usize = 1 << 20;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt as _;

    use super::*;
    use crate::proxy::headers::KeyOwner;
    use crate::upstream::testing::TestUpstream;

    const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
    const OPENING: &str = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n";
    const CONTENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";

    fn start(server: &TestUpstream) -> Attempt {
        let settings = AttemptSettings {
            client_api: Api::Chat,
            upstream_api: Api::Chat,
            operation: Operation::Generate,
            order: None,
            streams: true,
            delivery: Delivery::Live,
            expects_array: false,
            reads_frames: false,
            choices: 1,
            output_cap: None,
            rejects_empty: false,
            omits_usage: false,
            input_tokens: 100,
            assumption: Assumption::default(),
            requested: Requested::default(),
            role: TargetRole {
                key: KeyOwner::Gateway,
                is_fallback: false,
                model_is_ours: false,
                is_translated: false,
                changes_host: false,
                is_cloud: false,
                scope: None,
            },
            last_moment: clock::now() + Duration::from_secs(3600),
            memory: MemoryBudget::new(1 << 20),
            max_reply: 1 << 20,
            max_event: 1 << 20,
            timeouts: Timeouts::default(),
        };
        let outbound =
            Outbound { request: Default::default(), translator: None, dropped: Dropped::default() };
        Attempt::start(server.attempt(), Ok(outbound), settings, None, None)
    }

    #[tokio::test]
    async fn two_attempts_race_and_the_slower_one_loses_nothing_by_being_cancelled() {
        let (mut slow_server, mut fast_server) = (TestUpstream::new(0), TestUpstream::new(0));
        let (mut slow, mut fast) = (start(&slow_server), start(&fast_server));
        let servers = async {
            let (mut slow, mut fast) = (slow_server.request().await, fast_server.request().await);
            slow.write_all([HEAD, OPENING].concat().as_bytes()).await.unwrap();
            fast.write_all([HEAD, CONTENT].concat().as_bytes()).await.unwrap();
            (slow, fast)
        };
        let race = async {
            tokio::select! {
                biased;
                _ = slow.next() => panic!("an opening event is not content"),
                progress = fast.next() => assert!(matches!(progress, Ok(Progress::Events))),
            }
        };
        let ((mut slow_connection, _open), ()) = tokio::join!(servers, race);
        assert_eq!(fast.take_events().unwrap().bytes, CONTENT);

        slow_connection.write_all(CONTENT.as_bytes()).await.unwrap();
        assert!(matches!(slow.next().await, Ok(Progress::Events)));
        assert_eq!(slow.take_events().unwrap().bytes, [OPENING, CONTENT].concat());
    }

    #[tokio::test]
    async fn a_cut_stream_is_billed_an_estimate_and_a_rejection_nothing() {
        let rejection = "HTTP/1.1 503 Unavailable\r\ncontent-length: 0\r\n\r\n";
        for (reply, input_tokens) in [([HEAD, OPENING].concat(), 100), (rejection.into(), 0)] {
            let mut server = TestUpstream::new(0);
            let mut attempt = start(&server);
            let answer =
                async { server.request().await.write_all(reply.as_bytes()).await.unwrap() };
            let failure = tokio::join!(attempt.next(), answer).0.err().unwrap();

            let pricing = Pricing { model: "m", price: None, find: &|_| None };
            let bill =
                attempt.close(Report::Neutral, Some(&failure), Some(failure.reason()), pricing);
            assert_eq!((bill.usage.input(), bill.is_estimated), (input_tokens, input_tokens > 0));
        }
    }
}
