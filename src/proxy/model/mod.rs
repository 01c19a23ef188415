//! One model call, from its admission to the last byte that its client gets.
//!
//! 1. [`mod@admit`] checks the envelope, reads the body and finds the route.
//! 2. [`Call`] runs the rest under the deadline, and turns a failure into an error that the [`responder`] sends.
//! 3. [`attempt_loop`] is the attempt loop. [`failover`] picks the next of the route's [`targets`],
//!    [`demand`] works out what it may cost, [`billing`] reserves that, and [`outbound`] builds its
//!    request with an [`output_cap`].
//! 4. An [`attempt`] sends that request, and reads the reply whole or with a [`stream_reader`]. The
//!    reply goes through a [`pipeline`], which translates it and removes forbidden tool calls.
//! 5. [`attempt_loop`] passes the answer to the client and settles the bill. After a failure,
//!    [`classify`] says what comes next. If no target is left, [`unanswered`] words the error.
//!
//! While a [`running`] attempt is silent, a [`health_check`] finds out whether its target has hung.
//! The owners of the stored [`objects`] that a call names are checked, and those that it makes are recorded.
//!
//! A call for images or sound takes the same steps, and a [`meter`] says what it holds and costs.
//!
//! The call owns its attempts: dropping it closes the upstream connection and settles the bill.

mod admit;
mod attempt;
mod attempt_loop;
mod billing;
mod classify;
mod cost;
mod demand;
mod failover;
mod health_check;
mod meter;
mod objects;
mod outbound;
mod output_cap;
mod pipeline;
mod quote;
mod requested;
mod responder;
mod running;
mod stream_reader;
mod targets;
mod unanswered;
mod unseen;
mod whole_reply;

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use self::admit::{Admitted, admit};
use self::attempt_loop::AttemptLoop;
use self::billing::{Billing, CallEnd};
use self::requested::Requested;
use self::responder::{Responder, Stage};
use super::context::RequestContext;
use super::interruption::{self, Interruption};
use super::replay::Subscriber;
use super::workflow_state::WorkflowState;
use super::{InFlight, headers, tools};
use crate::dialect::Endpoint;
use crate::error::{Reason, Refusal};
use crate::idempotency::{Effect, IdempotencyKey, RequestIdentity, UnstreamedCall};
use crate::runtime::wake_flag::poll_when_woken;
use crate::runtime::{boxed, pinned};
use crate::telemetry::{CallOutcome, Decision, DecisionReason, Details, GaugeGuard};
use crate::transport::RequestBody;
use crate::transport::respond::{self, Response, ResponseFuture};
use crate::transport::stream;
use crate::upstream::ProviderFailure;

struct Call {
    context: RequestContext,
    admitted: Admitted,
    billing: Billing,
    responder: Responder,
}

enum Answer {
    Whole(Response),
    /// It has been sent to the client, event by event.
    Streamed,
}

/// Why a call has no answer.
enum CallError {
    Refused(Refusal),
    /// The call was cut off from outside, and keeps its iteration.
    Interrupted(Interruption),
    /// The model called only forbidden tools. This too keeps its iteration.
    Forbidden(Refusal),
    /// A provider's error that is the caller's to see.
    Provider(Box<ProviderFailure>),
    ClientGone,
}

/// Answers a `POST` to one of the model APIs.
pub(super) fn handle(
    mut context: RequestContext,
    head: Parts,
    endpoint: Endpoint,
    mut body: RequestBody,
    in_flight: impl InFlight,
) -> ResponseFuture {
    pinned(|| async move {
        let api = endpoint.api;
        let response = match admit(&mut context, &head, endpoint, &mut body).await {
            Ok(admitted) => start(context, head, admitted, in_flight),
            Err(refusal) => Box::pin(async move { context.finish(api, Err(refusal)).await }),
        };
        response.await
    })
}

fn start(
    context: RequestContext,
    head: Parts,
    mut admitted: Admitted,
    in_flight: impl InFlight,
) -> ResponseFuture {
    if let Some(key) = admitted.key.take() {
        return Box::pin(async move {
            let api = admitted.request.endpoint.api;
            let answered = call_once(&context, *key, admitted, Box::new(in_flight)).await;
            context.finish(api, answered).await
        });
    }
    let Admitted { request, .. } = &admitted;
    let (false, Some(claims), Some(holdings)) =
        (request.streams, &context.claims, context.memory.holdings())
    else {
        return Call::new(context, admitted).respond(in_flight);
    };
    let identity = RequestIdentity {
        claims: Arc::clone(claims),
        holdings: Arc::clone(holdings),
        endpoint: request.endpoint.clone(),
        features: feature_headers(&head),
        body: request.body().clone(),
    };
    drop(head);
    let Some(earlier) = context.gateway.detached_calls.claim(&identity) else {
        return call_detachably(context, admitted, identity, in_flight);
    };
    Box::pin(async move {
        let Some(earlier) = earlier.await else {
            return call_detachably(context, admitted, identity, in_flight).await;
        };
        drop(admitted);
        join(&context, earlier, identity).await
    })
}

fn feature_headers(head: &Parts) -> Vec<HeaderValue> {
    let selects = |name: &str| name.contains("-beta") || name == "anthropic-version";
    head.headers
        .iter()
        .filter(|(name, _)| selects(name.as_str()))
        .map(|(_, it)| it.clone())
        .collect()
}

/// Makes an unstreamed call that a retry can join, should its client leave.
fn call_detachably(
    context: RequestContext,
    admitted: Admitted,
    identity: RequestIdentity,
    in_flight: impl InFlight,
) -> ResponseFuture {
    let detached = Arc::clone(&context.gateway.detached_calls);
    let mut call = Call::new(context, admitted);
    let attendance = call.responder.attend();
    let response = call.respond(in_flight);
    Box::pin(detached.attend(identity, UnstreamedCall { response, attendance }))
}

/// Answers a retry with the call whose client has just left.
async fn join(
    context: &RequestContext,
    earlier: UnstreamedCall,
    identity: RequestIdentity,
) -> Response {
    // The answer may have been waiting since before the workflow was killed.
    if let Err(refusal) = WorkflowState::of(context).await {
        return context.refuse(identity.endpoint.api, &refusal);
    }
    context.record(Decision::Replayed, DecisionReason::Joined, Details::default());
    let mut response = Arc::clone(&context.gateway.detached_calls).attend(identity, earlier).await;
    let is_ok = response.status().is_success();
    context.metrics().count(if is_ok { CallOutcome::Ok } else { CallOutcome::Failed });
    response.headers_mut().insert(headers::REPLAYED, HeaderValue::from_static("true"));
    context.with_request_id(response)
}

/// Makes a call that has an `Idempotency-Key`, unless it has been made already.
async fn call_once(
    context: &RequestContext,
    key: IdempotencyKey,
    admitted: Admitted,
    in_flight: Box<dyn InFlight>,
) -> Result<Response, Refusal> {
    let mask = tools::mask(context, WorkflowState::of(context).await?.tool_access);
    let has_events = admitted.request.streams && !admitted.request.replies_with_audio();
    let subscriber = Subscriber {
        context: context.clone(),
        api: admitted.request.client_api,
        deadline: admitted.deadline,
        keep_alive: has_events.then_some(admitted.keep_alive),
        mask: (!mask.permits_all() && !context.observes()).then_some(mask),
        in_flight,
    };
    let prepare = |context| {
        let call = Call::new(context, admitted);
        ready(async move { call.respond(()).await })
    };
    subscriber.answer(key, false, prepare).await
}

impl Call {
    fn new(context: RequestContext, mut admitted: Admitted) -> Box<Self> {
        let takes_iteration = admitted.request.endpoint.operation.takes_iteration();
        let mut billing = Billing::new(&context, takes_iteration, admitted.deadline.at);
        billing.loop_tools = std::mem::take(&mut admitted.loop_tools);
        if billing.bounds_spend() {
            admitted.bound_spend();
        }
        let responder = Responder::new(context.id);
        boxed(|| Self { context, admitted, billing, responder })
    }

    /// A streamed call starts at once, in a task of its own.
    fn respond(mut self: Box<Self>, in_flight: impl InFlight) -> ResponseFuture {
        if !self.admitted.request.streams {
            return pinned(|| self.respond_whole(in_flight));
        }

        let early_headers =
            HeaderMap::from_iter([(headers::REQUEST_ID, headers::id(self.context.id))]);
        let slow_client = self.context.snapshot.config.limits.slow_client;
        let (sender, response) =
            stream::channel(early_headers, self.admitted.keep_alive, slow_client);
        let counted = GaugeGuard::new(&self.context.gateway.metrics.active_streams);
        let disconnected = sender.client_disconnected();
        self.responder.attach(sender);
        tokio::spawn(async move {
            let result = self.run(disconnected).await;
            // Boxed, so that a stream keeps no room for this until it ends.
            Box::pin(self.end_stream(result)).await;
            drop((self, counted, in_flight));
        });
        Box::pin(response.wait())
    }

    async fn respond_whole(mut self: Box<Self>, _in_flight: impl InFlight) -> Response {
        let response = match self.run(pending()).await {
            Ok(Answer::Whole(response)) => response,
            Ok(Answer::Streamed) => unreachable!("only a streamed request is answered so"),
            Err(error) => self.fail(error).0,
        };
        self.billing.stored().await;
        response
    }

    async fn end_stream(&mut self, result: Result<Answer, CallError>) {
        match result {
            Err(CallError::ClientGone) => {}
            // What follows a complete answer cannot spoil it.
            Err(error) if self.responder.stage() != Stage::Delivered => {
                let (response, refusal) = self.fail(error);
                let api = self.admitted.request.client_api;
                self.billing.stored().await;
                match self.admitted.request.replies_with_audio() {
                    true => self.responder.answer(response),
                    false => self.responder.send_error(api, response, &refusal).await,
                }
            }
            Ok(Answer::Whole(response)) => {
                self.billing.stored().await;
                self.responder.answer(response);
            }
            _ => self.responder.end_stream(),
        }
    }

    /// Works through the targets until one answers, or until something outside ends the call.
    async fn run(&mut self, disconnected: impl Future<Output = ()>) -> Result<Answer, CallError> {
        let Self { context, admitted, billing, responder } = self;
        let interrupted = pin!(interruption::watch(context, admitted.deadline));
        let attempt_loop = async {
            loop {
                let model = Requested::of(&context.snapshot.config, admitted);
                if let Some(answer) =
                    AttemptLoop::new(context, &model, admitted, billing, responder).run().await?
                {
                    return Ok(answer);
                }
                // A new key, address or fallback is just what a waiting call may need.
                admitted.reroute(context)?;
            }
        };
        tokio::select! {
            biased;
            () = disconnected => Err(CallError::ClientGone),
            result = attempt_loop => result,
            interruption = poll_when_woken(interrupted) => Err(CallError::Interrupted(interruption)),
        }
    }

    /// Settles and records a failed call. Returns its error as a response, and also as a refusal
    /// that an event can carry to a client that already has its headers.
    fn fail(&mut self, error: CallError) -> (Response, Refusal) {
        self.billing.end(match error {
            CallError::Interrupted(_) | CallError::Forbidden(_) | CallError::ClientGone => {
                CallEnd::Abandoned
            }
            _ if self.responder.stage() == Stage::Committed => CallEnd::Broken,
            _ if self.responder.attempts() > 0 => CallEnd::Unanswered,
            _ => CallEnd::Unattempted,
        });
        self.responder.mark_failed();
        self.context.set_effect(Effect::NotDone);

        let recorded = |refusal: Refusal| {
            let tools = Some(&*self.billing.loop_tools)
                .filter(|tools| refusal.reason == Reason::LoopDetected && !tools.is_empty());
            self.context.record_refusal(&refusal, Details { tools, ..Details::default() });
            (refusal, None)
        };
        let (refusal, reply) = match error {
            CallError::Refused(refusal) | CallError::Forbidden(refusal) => recorded(refusal),
            // A call that has waited in vain for a person gets the refusal that it was held for.
            CallError::Interrupted(Interruption::Deadline(_))
                if let Some(refusal) = self.billing.awaited_approval() =>
            {
                recorded(refusal.clone())
            }
            CallError::Interrupted(interruption) => recorded(interruption.into()),
            CallError::Provider(failure) => {
                self.context.metrics().count(CallOutcome::CallerError);
                (failure.to_refusal(), failure.reply)
            }
            CallError::ClientGone => {
                self.record_departure();
                (Refusal::invalid("The client left."), None)
            }
        };
        let mut response = match reply {
            Some(reply) => reply.map(respond::whole),
            None => respond::refusal(self.admitted.request.client_api, &refusal),
        };
        self.responder.add_headers(&self.billing, response.headers_mut());
        (response, refusal)
    }

    fn record_departure(&self) {
        self.context.metrics().count(CallOutcome::Cancelled);
        self.context.record(Decision::Failed, DecisionReason::ClientLeft, Details::default());
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if matches!(self.responder.stage(), Stage::Open | Stage::Committed) {
            self.record_departure();
        }
    }
}

impl CallError {
    fn is_outage(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.reason == Reason::UpstreamsUnavailable)
    }
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
