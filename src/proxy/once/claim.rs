//! The store's word on who executes a keyed call, and what came of it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::tape::Recording;
use crate::gateway::Gateway;
use crate::proxy::intake;
use crate::refusal::{Reason, Refusal};
use crate::store::{Entry, Expect, Place, Store, StoreError};
use crate::{clock, persist};

/// Stored in postcard's encoding, so a change needs a new format version.
#[derive(Serialize, Deserialize)]
struct Record {
    fingerprint: [u8; 32],
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    /// `ticket` tells one execution on a node from the next.
    Running {
        node: u64,
        ticket: u64,
    },
    Done,
    /// It failed, and a caller who was told to come back has not yet heard so.
    Failed,
    Unknown,
}

pub(super) enum Found {
    Turn(Turn),
    /// Another node is executing it.
    Elsewhere,
}

/// What this node is to do about a call.
pub(super) enum Turn {
    Execute(Claim),
    Replay(Recording),
}

pub(super) struct Claim {
    record: Bytes,
    is_write: bool,
}

/// What takes the place of a claim.
struct Release {
    fingerprint: [u8; 32],
    place: Place,
    claimed: Bytes,
    /// `None` frees the key.
    record: Option<Entry>,
    reply: Option<(Place, Entry)>,
}

/// The releases that wait for the store, by the fingerprint of their request.
#[derive(Default)]
pub(super) struct Backlog(Mutex<HashMap<[u8; 32], Weak<Overdue>>>);

/// It is in the backlog for as long as it lasts.
struct Overdue {
    release: Release,
    gateway: Arc<Gateway>,
}

/// What an execution did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::proxy) enum Fate {
    Done,
    /// It had no effect, so the key is free for another try.
    NotDone,
    /// A write was sent, and nothing says whether it took effect.
    Unknown,
}

/// `span` is the longest that the execution can take. This must not be cancelled: its swap could
/// still commit, and leave a claim that nobody holds.
pub(super) async fn find(
    gateway: &Arc<Gateway>,
    key: &Key,
    is_write: bool,
    span: Duration,
) -> Result<Found, Refusal> {
    let store = &gateway.store;
    // Or this node would take its own claim for a lost one, and execute the call again.
    let overdue = gateway.flights.backlog.0.lock().get(&key.fingerprint).and_then(Weak::upgrade);
    if let Some(overdue) = overdue {
        overdue.store().await?;
    }
    loop {
        let current = store.get(&key.place).await?;
        let record = current.as_ref().and_then(|bytes| postcard::from_bytes::<Record>(bytes).ok());
        let is_same = record.as_ref().is_some_and(|record| record.fingerprint == key.fingerprint);
        match record.map(|record| record.state) {
            None => {}
            Some(State::Failed) if !is_same => {}
            Some(_) if !is_same => {
                let message =
                    "This Idempotency-Key was used for a different request. Use a new key.";
                return Err(Refusal::new(Reason::IdempotencyConflict, message));
            }
            // This node's own would be among its flights, so one that is not has been lost.
            Some(State::Running { node, .. })
                if node != store.node() && store.is_alive(node).await? =>
            {
                return Ok(Found::Elsewhere);
            }
            Some(State::Running { .. }) if !is_write => {}
            Some(State::Running { .. } | State::Unknown) => {
                return Err(outcome_unknown(
                    "an earlier request with this Idempotency-Key was sent",
                ));
            }
            Some(state @ (State::Done | State::Failed)) => {
                match stored_reply(gateway, key).await? {
                    Some(reply) => {
                        if state == State::Failed {
                            store.swap(&key.place, Expect::Exactly(current), None).await?;
                        }
                        return Ok(Found::Turn(Turn::Replay(reply)));
                    }
                    None if is_write && state == State::Done => {
                        let message = "The request with this Idempotency-Key succeeded, but its reply could not \
                                       be kept. It has not been sent again.";
                        return Err(Refusal::new(Reason::ReplyNotKept, message));
                    }
                    None => {}
                }
            }
        }

        let state = State::Running { node: store.node(), ticket: fastrand::u64(..) };
        let running = entry(key, state, span + kept(state, is_write), is_write);
        let claim = Claim { record: running.value.clone(), is_write };
        match store.swap(&key.place, Expect::Exactly(current), Some(running)).await {
            Ok(true) => return Ok(Found::Turn(Turn::Execute(claim))),
            Ok(false) => {}
            Err(error) => {
                // The swap may have happened all the same.
                if error == StoreError::Unavailable {
                    claim.release(key).store_later(gateway);
                }
                return Err(error.into());
            }
        }
    }
}

async fn stored_reply(gateway: &Gateway, key: &Key) -> Result<Option<Recording>, Refusal> {
    let sealed = gateway.store.get(&key.reply_place()).await?;
    let Some(plain) = sealed.and_then(|sealed| key.unseal(&sealed)) else { return Ok(None) };
    Ok(Recording::decode(&gateway.buffers.adopt_reply(plain).map_err(intake::overflow)?))
}

impl Claim {
    /// `reply` is `None` if it broke off. `is_awaited` says that a caller will come back for it.
    pub async fn close(
        self,
        gateway: &Arc<Gateway>,
        key: &Key,
        fate: Fate,
        reply: Option<&Recording>,
        is_awaited: bool,
    ) {
        let state = match fate {
            Fate::Done => Some(State::Done),
            Fate::Unknown => Some(State::Unknown),
            Fate::NotDone => (is_awaited && reply.is_some()).then_some(State::Failed),
        };
        let is_kept = matches!(state, Some(State::Done | State::Failed));
        let sealed = reply
            .filter(|reply| is_kept && reply.size() <= MAX_REPLY)
            .and_then(|reply| gateway.buffers.adopt_reply(key.seal(reply.encode())?).ok());
        let expires = clock::wall().plus(KEPT);
        let release = Release {
            record: state.map(|state| entry(key, state, kept(state, self.is_write), self.is_write)),
            reply: sealed
                .map(|value| (key.reply_place(), Entry { value, expires, is_evictable: true })),
            ..self.release(key)
        };
        if let Err(error) = release.store(&gateway.store).await {
            tracing::warn!(%error, "the end of a call with an Idempotency-Key could not be stored");
            release.store_later(gateway);
        }
    }

    fn release(self, key: &Key) -> Release {
        Release {
            fingerprint: key.fingerprint,
            place: key.place.clone(),
            claimed: self.record,
            record: None,
            reply: None,
        }
    }
}

impl Release {
    async fn store(&self, store: &Store) -> Result<(), StoreError> {
        if let Some((place, reply)) = &self.reply {
            // Without its reply, the record still keeps a write from being sent twice.
            let stored = store.swap(place, Expect::Anything, Some(reply.clone())).await;
            // A Redis that comes back between the two must not get the record alone.
            if stored == Err(StoreError::Unavailable) && store.peers().is_some() {
                return Err(StoreError::Unavailable);
            }
        }
        let claimed = Expect::Exactly(Some(self.claimed.clone()));
        store.swap(&self.place, claimed, self.record.clone()).await.map(drop)
    }

    /// Other nodes wait on a claim for as long as its own node lives.
    fn store_later(self, gateway: &Arc<Gateway>) {
        let overdue = Arc::new(Overdue { release: self, gateway: Arc::clone(gateway) });
        let backlog = &gateway.flights.backlog.0;
        backlog.lock().insert(overdue.release.fingerprint, Arc::downgrade(&overdue));
        persist::later("releasing an Idempotency-Key", move || {
            let overdue = Arc::clone(&overdue);
            async move { overdue.store().await }
        });
    }
}

impl Overdue {
    async fn store(&self) -> Result<(), StoreError> {
        let (release, store) = (&self.release, &self.gateway.store);
        // Once the key has been taken over, the reply's place is another execution's.
        if store.get(&release.place).await?.as_ref() != Some(&release.claimed) {
            return Ok(());
        }
        release.store(store).await
    }
}

impl Drop for Overdue {
    fn drop(&mut self) {
        let mut backlog = self.gateway.flights.backlog.0.lock();
        if backlog.get(&self.release.fingerprint).is_some_and(|it| it.strong_count() == 0) {
            backlog.remove(&self.release.fingerprint);
        }
    }
}

/// Frees a key whose failure was kept for a caller who is about to hear of it.
pub(super) async fn forget_failure(store: &Store, key: &Key) -> Result<(), StoreError> {
    let failed = entry(key, State::Failed, KEPT, false).value;
    store.swap(&key.place, Expect::Exactly(Some(failed)), None).await.map(drop)
}

pub(in crate::proxy) fn outcome_unknown(cause: &str) -> Refusal {
    let message = format!(
        "The outcome is unknown: {cause}, and the service may or may not have acted on it. It has not been sent again. Check with the service."
    );
    Refusal::new(Reason::OutcomeUnknown, message)
}

fn entry(key: &Key, state: State, span: Duration, is_write: bool) -> Entry {
    let value = postcard::to_stdvec(&Record { fingerprint: key.fingerprint, state })
        .expect("a record has only numbers");
    let is_evictable = !is_write && !matches!(state, State::Running { .. });
    Entry { value: value.into(), expires: clock::wall().plus(span), is_evictable }
}

/// How long a record outlasts its execution. A write that is left running has an unknown outcome.
fn kept(state: State, is_write: bool) -> Duration {
    match state {
        State::Running { .. } if is_write => KEPT_UNKNOWN,
        State::Unknown => KEPT_UNKNOWN,
        State::Running { .. } | State::Done | State::Failed => KEPT,
    }
}

const KEPT: Duration = Duration::from_hours(1);
const KEPT_UNKNOWN: Duration = Duration::from_hours(24);
const MAX_REPLY: usize = 16 << 20;
