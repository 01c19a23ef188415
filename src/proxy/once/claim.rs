//! The store's word on who executes a keyed call, and what came of it.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::tape::Recording;
use crate::clock;
use crate::refusal::{Reason, Refusal};
use crate::store::{Entry, Expect, Store, StoreError};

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
    /// The call is this node's to execute.
    Ours(Claim),
    Reply(Recording),
    /// Another node is executing it.
    Elsewhere,
}

pub(super) struct Claim {
    record: Bytes,
    is_write: bool,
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

/// `span` is the longest that the execution can take.
pub(super) async fn find(
    store: &Store,
    key: &Key,
    is_write: bool,
    span: Duration,
) -> Result<Found, Refusal> {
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
                let sealed = store.get(&key.reply_place()).await?;
                match sealed.and_then(|sealed| Recording::decode(key.unseal(&sealed)?)) {
                    Some(reply) => {
                        if state == State::Failed {
                            store.swap(&key.place, Expect::Exactly(current), None).await?;
                        }
                        return Ok(Found::Reply(reply));
                    }
                    None if is_write && state == State::Done => {
                        let message = "The request with this Idempotency-Key succeeded, but its reply was too large \
                                       to keep. It has not been sent again.";
                        return Err(Refusal::new(Reason::ReplyNotKept, message));
                    }
                    None => {}
                }
            }
        }

        let running = entry(
            key,
            State::Running { node: store.node(), ticket: fastrand::u64(..) },
            span + KEPT,
            is_write,
        );
        let claim = Claim { record: running.value.clone(), is_write };
        if store.swap(&key.place, Expect::Exactly(current), Some(running)).await? {
            return Ok(Found::Ours(claim));
        }
    }
}

impl Claim {
    /// `reply` is `None` if it broke off. `is_awaited` says that a caller will come back for it.
    pub async fn close(
        &self,
        store: &Store,
        key: &Key,
        fate: Fate,
        reply: Option<&Recording>,
        is_awaited: bool,
    ) -> Result<(), StoreError> {
        let state = match fate {
            Fate::Done => Some(State::Done),
            Fate::Unknown => Some(State::Unknown),
            Fate::NotDone => (is_awaited && reply.is_some()).then_some(State::Failed),
        };
        let is_kept = matches!(state, Some(State::Done | State::Failed));
        let sealed = reply
            .filter(|reply| is_kept && reply.size() <= MAX_REPLY)
            .and_then(|reply| key.seal(reply.encode()));
        if let Some(sealed) = sealed {
            let entry = Entry {
                value: sealed.into(),
                expires: clock::wall().plus(KEPT),
                is_evictable: true,
            };
            // Without its reply, the record still keeps a write from being sent twice.
            let _ = store.swap(&key.reply_place(), Expect::Anything, Some(entry)).await;
        }
        let record = state.map(|state| {
            entry(
                key,
                state,
                if state == State::Unknown { KEPT_UNKNOWN } else { KEPT },
                self.is_write,
            )
        });
        store.swap(&key.place, Expect::Exactly(Some(self.record.clone())), record).await.map(drop)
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

const KEPT: Duration = Duration::from_hours(1);
const KEPT_UNKNOWN: Duration = Duration::from_hours(24);
const MAX_REPLY: usize = 16 << 20;
