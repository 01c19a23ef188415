//! One client call, from its admission to the last byte that its client gets.
//!
//! 1. [`mod@admit`] checks the envelope, reads the body and finds the route.
//! 2. [`Call`] holds the deadline and turns the outcome into what the client gets.
//! 3. [`dispatch`] works through the route's [`targets`], reserving for each try with the [`meter`].
//! 4. [`attempt`] sends one [`outbound`] request, after any [`wind_down`], and settles what it cost.
//! 5. [`relay`] passes a stream on, event by event, through a [`passage`] to the client.
//!
//! The call owns its attempts: dropping it closes the upstream connection and settles the bill.

mod admit;
mod attempt;
mod dispatch;
mod meter;
mod outbound;
mod passage;
mod relay;
mod targets;
mod wind_down;

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use self::admit::Admitted;
pub(super) use self::admit::admit;
use self::dispatch::Dispatch;
use self::meter::{End, Meter};
use crate::api;
use crate::bell::undisturbed;
use crate::proxy::failure::Rejection;
use crate::proxy::headers;
use crate::proxy::interruption::{self, Interruption};
use crate::proxy::once::{self, Fate, Follower, Key};
use crate::proxy::outlet::{self, KeepAlive, Outlet};
use crate::proxy::respond::{self, Response};
use crate::proxy::standing::Standing;
use crate::proxy::tools;
use crate::proxy::trail::Trail;
use crate::refusal::{Reason, Refusal};
use crate::telemetry::{CallOutcome, Decision, Details, Tally};

pub(super) struct Call {
    trail: Trail,
    admitted: Admitted,
    meter: Meter,
    /// Present while the client waits for a stream.
    outlet: Option<Outlet>,
    attempts: u32,
    stage: Stage,
    /// Whether the request has lost what its iteration may not use.
    is_wound_down: bool,
    /// The `sequence_number` that an error event would have.
    next_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// None of an answer has gone out, so any target may still give it.
    Open,
    /// Part of an answer has gone out.
    Committed,
    /// The whole answer has gone out.
    Delivered,
    /// The call has failed, and that has been recorded.
    Failed,
}

enum Answer {
    Whole(Response),
    /// It has gone through the outlet.
    Streamed,
}

/// Why a call has no answer.
enum Halt {
    Refused(Refusal),
    /// The call was cut off from outside, and keeps its iteration.
    Interrupted(Refusal),
    /// A provider's error that is the caller's to see.
    Rejected(Box<Rejection>),
    ClientGone,
}

impl Call {
    pub fn new(trail: Trail, admitted: Admitted) -> Box<Self> {
        let takes_iteration = admitted.request.endpoint.operation.takes_iteration();
        let meter = Meter::new(&trail, takes_iteration, admitted.deadline.at);
        Box::new(Self {
            trail,
            admitted,
            meter,
            outlet: None,
            attempts: 0,
            stage: Stage::Open,
            is_wound_down: false,
            next_sequence: 0,
        })
    }

    pub async fn respond(mut self: Box<Self>, presence: impl Send + 'static) -> Response {
        if !self.admitted.request.streams {
            // Boxed, so that a connection that carries a stream is not sized for this.
            return match Box::pin(self.run(pending())).await {
                Ok(Answer::Whole(response)) => response,
                Ok(Answer::Streamed) => unreachable!("only a call with an outlet streams"),
                Err(halt) => self.fail(halt).0,
            };
        }

        let keep_alive =
            KeepAlive { bytes: self.admitted.keep_alive, every: self.admitted.heartbeat };
        let patience = self.trail.snapshot.config.limits.slow_client;
        let known = HeaderMap::from_iter([(headers::REQUEST_ID, self.trail.id_header())]);
        let (outlet, inlet) = outlet::channel(known, keep_alive, patience);
        let stream = Tally::new(&self.trail.gateway.metrics.active_streams);
        tokio::spawn(async move {
            self.stream(outlet).await;
            drop((self, stream, presence));
        });
        inlet.response().await
    }

    /// Adds what is known of the call so far.
    fn describe(&self, headers: &mut HeaderMap) {
        headers.insert(headers::REQUEST_ID, self.trail.id_header());
        headers.insert(headers::ATTEMPTS, self.attempts.into());
        self.describe_admission(headers);
    }

    fn describe_admission(&self, headers: &mut HeaderMap) {
        if let Some(iteration) = self.meter.iteration() {
            headers.insert(headers::ITERATION, iteration.into());
        }
        if self.is_read_only() {
            headers.insert(headers::READ_ONLY, HeaderValue::from_static("true"));
        }
    }

    async fn stream(&mut self, outlet: Outlet) {
        let departure = outlet.departure();
        self.outlet = Some(outlet);
        let result = self.run(departure).await;
        let Some(mut outlet) = self.outlet.take() else { return };

        match result {
            Err(Halt::ClientGone) => return,
            // What follows a complete answer cannot spoil it.
            Err(halt) if self.stage != Stage::Delivered => {
                let (response, refusal) = self.fail(halt);
                let api = self.admitted.request.endpoint.api;
                if outlet.answer(response)
                    || outlet
                        .send(api::error::event(api, &refusal, self.next_sequence))
                        .await
                        .is_err()
                {
                    return;
                }
            }
            _ => {}
        }
        outlet.end();
    }

    /// Works through the targets until one answers, or until something outside ends the call.
    async fn run(&mut self, departure: impl Future<Output = ()>) -> Result<Answer, Halt> {
        let snapshot = Arc::clone(&self.trail.snapshot);
        let model = self.admitted.request.model.clone();
        let interrupted = pin!(interruption::watch(&self.trail, self.admitted.deadline));
        let mut dispatch = Dispatch::new(self, &snapshot, &model);
        let interruption = tokio::select! {
            biased;
            () = departure => return Err(Halt::ClientGone),
            result = dispatch.run() => return result,
            interruption = undisturbed(interrupted) => interruption,
        };
        drop(dispatch);
        Err(self.interrupted(interruption))
    }

    /// A call that has waited in vain for a person gets the refusal that it was held for.
    fn interrupted(&mut self, interruption: Interruption) -> Halt {
        let held_for = self
            .meter
            .held_for
            .take()
            .filter(|_| matches!(interruption, Interruption::Deadline(_)));
        Halt::Interrupted(held_for.map_or_else(|| interruption.into(), |refusal| *refusal))
    }

    /// Closes the books on a failed call. Returns its error as a response, and for a client that
    /// already has its headers, as something that an event can carry.
    fn fail(&mut self, halt: Halt) -> (Response, Refusal) {
        let is_outage =
            matches!(&halt, Halt::Refused(it) if it.reason == Reason::UpstreamsUnavailable);
        self.meter.end(match halt {
            Halt::Interrupted(_) | Halt::ClientGone => End::Abandoned,
            _ if self.stage == Stage::Committed => End::Broken,
            _ if self.attempts > 0 || is_outage => End::Unanswered,
            _ => End::Unattempted,
        });
        self.stage = Stage::Failed;
        self.trail.sign(Fate::NotDone);

        let (refusal, reply) = match halt {
            Halt::Refused(refusal) | Halt::Interrupted(refusal) => {
                self.trail.note_refusal(&refusal);
                (refusal, None)
            }
            Halt::Rejected(rejection) => {
                self.trail.meters().count(CallOutcome::CallerError);
                (rejection.to_refusal(), rejection.reply)
            }
            Halt::ClientGone => (Refusal::invalid("The client left."), None),
        };
        let mut response = match reply {
            Some(reply) => reply.map(respond::whole),
            None => respond::refusal(self.admitted.request.endpoint.api, &refusal),
        };
        self.describe(response.headers_mut());
        (response, refusal)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if matches!(self.stage, Stage::Open | Stage::Committed) {
            self.trail.meters().count(CallOutcome::Cancelled);
            self.trail.record(Decision::Failed, "client_left", Details::default());
        }
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Makes a call that has an `Idempotency-Key`, unless it has been made already.
pub(super) async fn once(
    trail: &Trail,
    key: Key,
    admitted: Admitted,
    presence: Box<dyn Send + Sync>,
) -> Result<Response, Refusal> {
    let (request, keep_alive) =
        (&admitted.request, KeepAlive { bytes: admitted.keep_alive, every: admitted.heartbeat });
    let mask = tools::mask(trail, Standing::of(trail).await?.latitude);
    let follower = Follower {
        trail: trail.clone(),
        api: request.endpoint.api,
        deadline: admitted.deadline,
        keep_alive: request.streams.then_some(keep_alive),
        mask: (!mask.permits_all() && !trail.snapshot.config.envelope.observes).then_some(mask),
        presence,
    };
    once::answer(key, false, follower, |trail| ready(Call::new(trail, admitted).respond(()))).await
}
