//! One call to a service: it passes the reply on, whole or event by event, and records how it ended.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method};

use super::attempts::Attempts;
use super::needs::{self, CallResult, Pending};
use super::{ServiceRequest, links, mcp};
use crate::budget::ToolAccess;
use crate::config::ServiceKind;
use crate::dialect::{Api, Class};
use crate::error::{Reason, Refusal};
use crate::idempotency::{Effect, outcome_unknown};
use crate::proxy::context::RequestContext;
use crate::proxy::interruption::Interruption;
use crate::proxy::{InFlight, headers, tools};
use crate::runtime::memory::{Overflow, Purpose};
use crate::telemetry::{CallOutcome, Decision, DecisionReason, Details};
use crate::transport::Reply;
use crate::transport::respond::{self, Response};
use crate::transport::stream::{self, BodySender, KeepAlive};
use crate::upstream::Failure;
use crate::wire::sse::{self, Event, Framer};

pub(super) struct ServiceCall {
    context: RequestContext,
    request: ServiceRequest,
    attempts: Attempts,
    /// Whether its end has been recorded. If it is dropped before that, its client has left.
    is_closed: bool,
    pending: Option<Pending>,
    _in_flight: Box<dyn InFlight>,
}

type Interrupted = BoxFuture<'static, Interruption>;

impl ServiceCall {
    pub async fn begin(
        context: RequestContext,
        request: ServiceRequest,
        in_flight: Box<dyn InFlight>,
    ) -> Self {
        let mut call = Self {
            context,
            request,
            attempts: Attempts::default(),
            is_closed: false,
            pending: None,
            _in_flight: in_flight,
        };
        if call.context.effect.is_some() && call.affects_needs() {
            call.pending = Some(needs::begin(&call.context, call.request.service).await);
        }
        call
    }

    pub async fn run(mut self, mut interrupted: Interrupted) -> Response {
        let received = tokio::select! {
            biased;
            received = self.attempts.run(&self.context, &self.request) => received,
            interruption = &mut interrupted => Err(interruption.into()),
        };
        self.attempts.release();
        match received {
            Ok((reply, Some(body))) => self.relay_whole(reply, body).await,
            Ok((reply, None)) => self.relay_events(reply, interrupted).await,
            Err(refusal) => self.fail(refusal).await,
        }
    }

    async fn relay_whole(mut self, reply: Reply, mut body: Bytes) -> Response {
        let answer = self.read_mcp(|| body.clone()).filter(|_| reply.status.is_success());
        let mut answer = answer.unwrap_or_default();
        match answer.edited.take().map(|json| self.context.memory.adopt_reply(json.into())) {
            Some(Ok(edited)) => body = edited,
            Some(Err(overflow)) => return self.fail(overflow.into()).await,
            None => {}
        }
        self.note_resumed(&answer).await;
        self.conclude(reply.status.as_u16(), &answer).await;
        let mut response = Response::new(respond::whole(body));
        (*response.status_mut(), *response.headers_mut()) = (reply.status, self.headers(&reply));
        response
    }

    async fn relay_events(mut self, mut reply: Reply, interrupted: Interrupted) -> Response {
        let keep_alive = KeepAlive {
            bytes: b": keep-alive\n\n",
            every: self.request.service(&self.context).upstream.timeouts.heartbeat,
        };
        let (mut sender, response) = stream::channel(
            HeaderMap::new(),
            keep_alive,
            self.context.snapshot.config.limits.slow_client,
        );
        sender.open(self.headers(&reply));
        if self.request.is_write {
            self.context.set_effect(Effect::Unknown);
        }
        tokio::spawn(async move {
            let client_disconnected = sender.client_disconnected();
            let passed = tokio::select! {
                biased;
                passed = self.pass_events(&mut reply, &mut sender) => passed.is_ok(),
                () = client_disconnected => return,
                _ = interrupted => false,
            };
            if !self.is_closed && passed {
                // An MCP stream that ends here has not brought its response. The call counts as
                // failed until a resumed stream brings it.
                let answer = self.request.mcp.as_ref().map(|_| mcp::Answer::missing());
                self.conclude(200, &answer.unwrap_or_default()).await;
            } else if !self.is_closed {
                self.fail(Refusal::new(
                    Reason::UpstreamsUnavailable,
                    "The service's stream broke off, so this reply is incomplete.",
                ))
                .await;
            }
            // A stream that broke is aborted, since a service's events have no form for an error.
            if passed {
                sender.end();
            }
        });
        response.wait().await
    }

    async fn pass_events(
        &mut self,
        reply: &mut Reply,
        sender: &mut BodySender,
    ) -> Result<(), Failure> {
        let mut framer = Framer::new(self.context.snapshot.config.limits.event);
        let mut partial = self.context.memory.permit(Purpose::Reply);
        while let Some(chunk) = reply.next_chunk().await.map_err(|_| Failure::Reset)? {
            framer.push(chunk);
            while let Some(frame) = framer.next_frame().map_err(|_| Overflow::Body)? {
                self.pass_event(frame, sender).await?;
            }
            partial.resize(framer.buffered())?;
        }
        match framer.take_rest() {
            rest if rest.is_empty() => Ok(()),
            rest => self.pass_event(rest, sender).await,
        }
    }

    /// An event counts as buffered for as long as a slow client leaves it here.
    async fn pass_event(&mut self, frame: Bytes, sender: &mut BodySender) -> Result<(), Failure> {
        let event = self.read_event(frame).await.to_vec();
        Ok(sender.send(self.context.memory.adopt_reply(event)?).await?)
    }

    async fn read_event(&mut self, frame: Bytes) -> Bytes {
        let Event::Data { data, .. } = Event::parse(&frame) else { return frame };
        let Some(answer) = self.read_mcp(|| Bytes::copy_from_slice(&data)) else { return frame };
        // The client may hang up as soon as it has its response.
        if answer.is_response && self.request.mcp.is_some() && !self.is_closed {
            self.conclude(200, &answer).await;
        }
        self.note_resumed(&answer).await;
        answer.edited.map_or(frame.clone(), |json| sse::with_data(&frame, &json))
    }

    /// A server may close a call's stream, and deliver the response when the client resumes it.
    async fn note_resumed(&mut self, answer: &mcp::Answer) {
        if answer.is_response && self.request.method == Method::GET {
            needs::end(&self.context, self.request.service, None, answer.tool_outcome(None)).await;
        }
    }

    fn read_mcp(&self, json: impl FnOnce() -> Bytes) -> Option<mcp::Answer> {
        let (config, service) =
            (&self.context.snapshot.config, self.request.service(&self.context));
        let (mask, mut hidden) = (tools::mask(&self.context, self.request.tool_access), Vec::new());
        let shows = |tool: &str| {
            let may_call = mcp::is_listed(&mask, service, tool)
                && (mask.tool_access == ToolAccess::Full || mcp::only_reads(config, service, tool));
            hidden.extend(
                (!may_call && hidden.len() < 16).then(|| tool.chars().take(64).collect::<String>()),
            );
            may_call || config.envelope.observes
        };
        let answer =
            (service.kind == ServiceKind::Mcp).then(|| mcp::Answer::read(json(), shows))?;
        if !hidden.is_empty() {
            let decision =
                if config.envelope.observes { Decision::Observed } else { Decision::Masked };
            self.context.record(
                decision,
                DecisionReason::Tools(mask.tool_access),
                Details { tools: Some(&hidden), ..self.details() },
            );
        }
        Some(answer)
    }

    fn headers(&self, reply: &Reply) -> HeaderMap {
        let mut relayed =
            super::headers::relayed(&reply.headers, self.request.method == Method::HEAD);
        links::rewrite(self.request.service(&self.context), &mut relayed);
        relayed.insert(headers::REQUEST_ID, headers::id(self.context.id));
        relayed.insert(headers::UPSTREAM, headers::text(&self.request.service(&self.context).name));
        relayed.insert(headers::ATTEMPTS, self.attempts.count().into());
        if self.request.tool_access != ToolAccess::Full && !self.context.observes() {
            relayed.insert(headers::READ_ONLY, HeaderValue::from_static("true"));
        }
        relayed
    }

    /// Ends a call that got a reply. `answer` is the MCP response in it, and empty if it has none.
    async fn conclude(&mut self, status: u16, answer: &mcp::Answer) {
        let effect = match status {
            // A write that reports an error may have done part of its work.
            ..=399 if answer.result == CallResult::Failed && !self.request.is_write => {
                Effect::NotDone
            }
            ..=399 => Effect::Done,
            // A server that fails may have failed after it acted.
            500.. if self.request.is_write => Effect::Unknown,
            _ => Effect::NotDone,
        };
        let result = match status {
            ..=399 if self.request.service(&self.context).kind == ServiceKind::Http => {
                CallResult::Succeeded
            }
            // Under MCP only a tool's result counts, since a client pings and lists in between.
            ..=399 => answer.tool_outcome(self.request.mcp.as_ref()),
            401 | 403 | 408 | 429 | 500.. => CallResult::Failed,
            // A request that was wrong says nothing of the service.
            _ => CallResult::Inconclusive,
        };
        self.close(effect, result).await;
        self.record_reply(status);
    }

    async fn fail(&mut self, mut refusal: Refusal) -> Response {
        let effect = self.effect_if_cut();
        if effect == Effect::Unknown && refusal.reason != Reason::OutcomeUnknown {
            refusal.message = outcome_unknown(&format!(
                "the request was sent, but ended in `{}`",
                refusal.reason.as_str()
            ))
            .message;
            refusal.retry_after = None;
        }
        self.close(effect, CallResult::Failed).await;
        self.context.record_refusal(&refusal, self.details());
        let mut response = self.context.with_request_id(respond::refusal(Api::Chat, &refusal));
        if effect == Effect::Unknown {
            response.headers_mut().insert(respond::SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response
    }

    /// This comes before the client hears, so that its next request finds it done.
    async fn close(&mut self, effect: Effect, result: CallResult) {
        self.is_closed = true;
        self.context.set_effect(effect);
        if self.affects_needs() {
            needs::end(&self.context, self.request.service, self.pending, result).await;
        }
    }

    fn record_reply(&self, status: u16) {
        let (decision, reason, outcome) = match status {
            ..400 => (Decision::Served, DecisionReason::Ok, CallOutcome::Ok),
            408 | 429 | 500.. => {
                (Decision::Failed, DecisionReason::ServiceFailed, CallOutcome::Failed)
            }
            _ => (
                Decision::Failed,
                DecisionReason::Provider(Class::Caller),
                CallOutcome::CallerError,
            ),
        };
        self.context.metrics().count(outcome);
        self.context.record(decision, reason, Details { status: Some(status), ..self.details() });
    }

    fn effect_if_cut(&self) -> Effect {
        if self.request.is_write && self.attempts.is_sent() {
            Effect::Unknown
        } else {
            Effect::NotDone
        }
    }

    /// An MCP client's listening stream and its goodbye fetch nothing.
    fn affects_needs(&self) -> bool {
        self.request.service(&self.context).kind == ServiceKind::Http || self.request.mcp.is_some()
    }

    fn details(&self) -> Details<'_> {
        Details { attempt: Some(self.attempts.count()), ..self.request.details(&self.context) }
    }
}

/// An agent that gave up on a call has none of what it would have fetched.
impl Drop for ServiceCall {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        self.context.metrics().count(CallOutcome::Cancelled);
        self.context.record(Decision::Failed, DecisionReason::ClientLeft, self.details());
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && self.affects_needs()
        {
            let (context, service, call) =
                (self.context.clone(), self.request.service, self.pending);
            runtime.spawn(
                async move { needs::end(&context, service, call, CallResult::Failed).await },
            );
        }
    }
}
