//! Gives one caller the reply that is on a tape.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;
use tokio::sync::watch;

use super::tape::{Recording, Stage, Tape};
use crate::api::{self, Api, Screen};
use crate::clock;
use crate::policy::Mask;
use crate::proxy::deadline::Deadline;
use crate::proxy::outlet::{self, KeepAlive, Outlet};
use crate::proxy::respond::{self, Response};
use crate::proxy::trail::Trail;
use crate::proxy::{headers, intake, tools};
use crate::refusal::{Reason, Refusal};
use crate::telemetry::{CallOutcome, Decision, Details};
use crate::wire::sse::Framer;

pub(in crate::proxy) struct Follower {
    pub trail: Trail,
    /// The form of its errors.
    pub api: Api,
    pub deadline: Deadline,
    /// Present if the caller waits for a stream.
    pub keep_alive: Option<KeepAlive>,
    /// The tools that it may be shown now, if not all. A reply was checked only when it was made.
    pub mask: Option<Mask>,
    pub presence: Box<dyn Send + Sync>,
}

/// Why a follower stops early.
enum Stop {
    Refused(Refusal),
    /// The client has left, or must not be given a clean end.
    Cut,
}

impl Follower {
    pub(super) async fn follow(
        self,
        tape: watch::Sender<Tape>,
        is_first: bool,
        is_async: bool,
    ) -> Response {
        if is_async && defers(&tape, self.deadline).await {
            return self.trail.stamp(accepted());
        }
        let known = HeaderMap::from_iter([(headers::REQUEST_ID, self.trail.id_header())]);
        let keep_alive = self.keep_alive.unwrap_or(KeepAlive::NEVER);
        let (mut outlet, inlet) =
            outlet::channel(known, keep_alive, self.trail.snapshot.config.limits.slow_client);
        let mut tape = tape.subscribe();
        tokio::spawn(async move {
            // The first caller's deadline is the flight's own, which reports it.
            let due =
                self.deadline.at + if is_first { Duration::from_secs(5) } else { Duration::ZERO };
            let departure = outlet.departure();
            let played = tokio::select! {
                played = self.play(&mut tape, &mut outlet, is_first) => played,
                () = departure => Err(Stop::Cut),
                () = clock::sleep_until(due) => Err(Stop::Refused(self.deadline.refusal())),
            };
            let may_end = match played {
                Ok(()) => true,
                Err(Stop::Cut) => false,
                Err(Stop::Refused(refusal)) => {
                    !outlet.answer(self.trail.refuse(self.api, &refusal))
                        && self.keep_alive.is_some()
                        && outlet.send(api::error::event(self.api, &refusal, 0)).await.is_ok()
                }
            };
            if may_end {
                outlet.end();
            }
            drop(self.presence);
        });
        inlet.response().await
    }

    async fn play(
        &self,
        tape: &mut watch::Receiver<Tape>,
        outlet: &mut Outlet,
        is_first: bool,
    ) -> Result<(), Stop> {
        // A reply that must be checked again is checked whole.
        let may_start = |tape: &Tape| {
            tape.stage.is_over() || (tape.reply.is_some() && (self.mask.is_none() || is_first))
        };
        let (stage, reply, is_stored) = tape
            .wait_for(may_start)
            .await
            .map(|it| (it.stage.clone(), it.reply.clone(), it.is_stored))
            .map_err(|_| Stop::Cut)?;
        let mut reply = match (stage, reply) {
            (Stage::Refused(refusal), _) => return Err(Stop::Refused(refusal)),
            (Stage::Broken, _) | (_, None) => {
                return Err(Stop::Refused(Refusal::new(
                    Reason::UpstreamsUnavailable,
                    "The reply broke off. Send the request again.",
                )));
            }
            (_, Some(reply)) => reply,
        };
        let mut sent = reply.chunks.len();
        if is_stored || !is_first {
            self.mark_as_replayed(&mut reply).map_err(Stop::Refused)?;
        }

        if !reply.is_stream {
            let mut response = Response::new(respond::whole(reply.body()));
            (*response.status_mut(), *response.headers_mut()) =
                (reply.status, reply.headers.clone());
            return if outlet.answer(response) {
                Ok(())
            } else {
                Err(Stop::Refused(late_error(&reply)))
            };
        }
        outlet.open(reply.headers);
        let mut unsent = reply.chunks;
        loop {
            for chunk in unsent {
                outlet.send(chunk).await.map_err(|_| Stop::Cut)?;
            }
            let length = |tape: &Tape| tape.reply.as_ref().map_or(0, |reply| reply.chunks.len());
            let tape = tape
                .wait_for(|tape| length(tape) > sent || tape.stage.is_over())
                .await
                .map_err(|_| Stop::Cut)?;
            unsent = tape
                .reply
                .iter()
                .flat_map(|reply| reply.chunks.iter().skip(sent))
                .cloned()
                .collect();
            sent += unsent.len();
            if unsent.is_empty() {
                return if tape.stage == Stage::Ended { Ok(()) } else { Err(Stop::Cut) };
            }
        }
    }

    fn mark_as_replayed(&self, reply: &mut Recording) -> Result<(), Refusal> {
        if let Some(mask) = &self.mask {
            let mut screen = Screen::new(self.api, mask.clone());
            if let Some(pieces) = screened(&mut screen, reply) {
                let body = self.trail.gateway.buffers.adopt_reply(pieces.concat());
                reply.chunks = vec![body.map_err(intake::overflow)?];
            }
            if screen.is_void() {
                return Err(tools::forbidden(mask, &screen));
            }
        }
        reply.headers.insert(headers::REQUEST_ID, self.trail.id_header());
        reply.headers.insert(headers::REPLAYED, HeaderValue::from_static("true"));
        self.trail.meters().count(if reply.status.as_u16() < 400 {
            CallOutcome::Ok
        } else {
            CallOutcome::Failed
        });
        let details = Details { status: Some(reply.status.as_u16()), ..Details::default() };
        self.trail.record(Decision::Replayed, "idempotency_key", details);
        Ok(())
    }
}

/// Whether the caller is to come back later. A refusal takes only a moment, and is worth waiting for.
async fn defers(tape: &watch::Sender<Tape>, deadline: Deadline) -> bool {
    let mut watcher = tape.subscribe();
    drop(clock::before(deadline.at, watcher.wait_for(|tape| tape.stage != Stage::Starting)).await);
    drop(clock::before(clock::now() + MOMENT, watcher.wait_for(|tape| tape.stage.is_over())).await);
    tape.send_if_modified(|tape| {
        tape.is_awaited |= tape.stage == Stage::Running;
        tape.stage == Stage::Running
    })
}

fn accepted() -> Response {
    let mut response = respond::json(
        &json!({ "state": "running", "message": "Send the same request again for the reply." }),
    );
    *response.status_mut() = StatusCode::ACCEPTED;
    response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    response.headers_mut().insert("preference-applied", HeaderValue::from_static("respond-async"));
    response
}

/// `None` if the reply can go as it is.
fn screened(screen: &mut Screen, reply: &Recording) -> Option<Vec<Bytes>> {
    let body = reply.body();
    if !reply.is_stream {
        return screen.whole(&body);
    }
    let (mut framer, mut frames) = (Framer::new(usize::MAX), Vec::new());
    framer.push(body);
    while let Ok(Some(frame)) = framer.next_frame() {
        screen.push(frame, false);
        frames.extend(std::iter::from_fn(|| screen.pop()).map(|passed| passed.frame));
    }
    Some(frames)
}

/// An error reply, for a caller whose stream a keep-alive has already begun.
fn late_error(reply: &Recording) -> Refusal {
    let body: serde_json::Value = serde_json::from_slice(&reply.body()).unwrap_or_default();
    let reason = Reason::ALL.iter().find(|reason| body["error"]["reason"] == reason.as_str());
    Refusal::new(
        reason.copied().unwrap_or(Reason::InvalidRequest),
        body["error"]["message"].as_str().unwrap_or("The call failed."),
    )
}

const MOMENT: Duration = Duration::from_millis(25);
