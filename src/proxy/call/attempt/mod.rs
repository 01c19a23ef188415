//! One request to one target.
//!
//! It is sent from here, its [`reply`] is read whole or handed to a [`Relay`], and then comes its [`close`].

mod close;
mod reply;

use std::time::{Duration, Instant};

use super::meter::Hold;
use super::outbound::{Draft, Outbound};
use super::passage::Passage;
use super::relay::Relay;
use super::targets::Candidate;
use super::{Answer, Call};
use crate::api::{Dropped, Operation, Reader, Usage};
use crate::clock;
use crate::proxy::failure::{Failure, Reach};
use crate::proxy::tools;
use crate::upstream::{Payload, Permit, Reply, SendError, Slot};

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
            Some(screen) => {
                Err(Failure::Forbidden(Box::new(tools::forbidden(&self.call.mask(), screen))))
            }
            None => Ok(()),
        }
    }

    /// What the answer has cost so far.
    pub fn usage(&self) -> Usage {
        self.reader.usage(self.input_tokens).0
    }

    async fn send(
        &mut self,
        draft: Draft,
        limit: Duration,
        timeout: &'static str,
    ) -> Result<Reply, Failure> {
        let Candidate { upstream, settings, .. } = self.candidate;
        let mut request = self.request(draft).await?;
        for _ in 0..MAX_STALE_CONNECTIONS {
            let loan =
                upstream.pool.checkout(&settings.timeouts).await.map_err(Failure::Unreachable)?;
            (self.reach, self.sent) = (Reach::Sent, clock::now());
            match clock::before(self.sent + limit, loan.send(request)).await {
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

    fn operation(&self) -> Operation {
        self.call.admitted.request.endpoint.operation
    }
}

/// A pooled connection that has just closed costs nothing but another try.
const MAX_STALE_CONNECTIONS: usize = 4;
