//! The lock in the store that says which node executes a keyed call, and the record that replaces it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Executions;
use super::key::IdempotencyKey;
use super::replay_buffer::RecordedReply;
use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::store::{Entry, Expect, Key, Store, StoreError, format, retry_in_background};

/// This is stored. `docs/storage.md` says how it may change.
#[derive(Serialize, Deserialize)]
struct Record {
    fingerprint: [u8; 32],
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    /// `nonce` tells one execution on a node from the next.
    Running {
        node: u64,
        nonce: u64,
    },
    Done,
    /// It failed, and a caller who was told to come back has not yet heard so.
    Failed,
    Unknown,
}

pub(super) enum Lookup {
    Here(Action),
    /// Another node is executing it.
    Elsewhere,
}

/// What this node is to do about a call.
pub(super) enum Action {
    Execute(Lock),
    Replay(RecordedReply),
}

pub(super) struct Lock {
    record: Bytes,
    is_write: bool,
}

/// What takes the place of a lock.
struct Release {
    fingerprint: [u8; 32],
    store_key: Key,
    locked: Bytes,
    /// `None` frees the key.
    record: Option<Entry>,
    reply: Option<(Key, Entry)>,
}

/// The releases that wait for the store, by the fingerprint of their request.
#[derive(Default)]
pub(super) struct Backlog(Mutex<HashMap<[u8; 32], Weak<PendingRelease>>>);

/// It is in the backlog for as long as it lasts.
struct PendingRelease {
    release: Release,
    executions: Arc<Executions>,
}

/// What an execution did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Done,
    /// It had no effect, so the key is free for another try.
    NotDone,
    /// A write was sent, and nothing says whether it took effect.
    Unknown,
}

/// `span` is the longest that the execution can take. This must not be cancelled: its swap could
/// still commit, and leave a lock that nobody holds.
pub(super) async fn find(
    executions: &Arc<Executions>,
    key: &IdempotencyKey,
    is_write: bool,
    span: Duration,
) -> Result<Lookup, Refusal> {
    let store = &executions.store;
    // Or this node would take its own lock for a lost one, and execute the call again.
    let pending = executions.backlog.0.lock().get(&key.fingerprint).and_then(Weak::upgrade);
    if let Some(pending) = pending {
        pending.store().await?;
    }
    loop {
        let current = store.get(&key.store_key).await?;
        let record = current.as_ref().and_then(|bytes| format::decode::<Record>(bytes));
        let is_same = record.as_ref().is_some_and(|record| record.fingerprint == key.fingerprint);
        match record.map(|record| record.state) {
            None => {}
            Some(State::Failed) if !is_same => {}
            Some(_) if !is_same => {
                let message =
                    "This Idempotency-Key was used for a different request. Use a new key.";
                return Err(Refusal::new(Reason::IdempotencyConflict, message));
            }
            // This node's own would be among its executions, so one that is not has been lost.
            Some(State::Running { node, .. })
                if node != store.node() && store.is_alive(node).await? =>
            {
                return Ok(Lookup::Elsewhere);
            }
            Some(State::Running { .. }) if !is_write => {}
            Some(State::Running { .. } | State::Unknown) => {
                return Err(outcome_unknown(
                    "an earlier request with this Idempotency-Key was sent",
                ));
            }
            Some(state @ (State::Done | State::Failed)) => {
                match stored_reply(executions, key).await? {
                    Some(reply) => {
                        if state == State::Failed {
                            store.swap(&key.store_key, Expect::Exactly(current), None).await?;
                        }
                        return Ok(Lookup::Here(Action::Replay(reply)));
                    }
                    None if is_write && state == State::Done => {
                        let message = "The request with this Idempotency-Key succeeded, but its reply could not \
                                       be kept. It has not been sent again. Ask the service for the result.";
                        return Err(Refusal::new(Reason::ReplyNotKept, message));
                    }
                    None => {}
                }
            }
        }

        let state = State::Running { node: store.node(), nonce: fastrand::u64(..) };
        let running = entry(key, state, span + kept(state, is_write), is_write);
        let lock = Lock { record: running.value.clone(), is_write };
        match store.swap(&key.store_key, Expect::Exactly(current), Some(running)).await {
            Ok(true) => return Ok(Lookup::Here(Action::Execute(lock))),
            Ok(false) => {}
            Err(error) => {
                // The swap may have happened all the same.
                if error.is_temporary() {
                    lock.release(key).store_later(executions);
                }
                return Err(error.into());
            }
        }
    }
}

async fn stored_reply(
    executions: &Executions,
    key: &IdempotencyKey,
) -> Result<Option<RecordedReply>, Refusal> {
    let sealed = executions.store.get(&key.reply_key()).await?;
    let Some(plain) = sealed.and_then(|sealed| key.unseal(&sealed)) else { return Ok(None) };
    Ok(RecordedReply::decode(&executions.memory.adopt_reply(plain)?))
}

impl Lock {
    /// `reply` is `None` if it broke off. `is_awaited` says that a caller will come back for it.
    pub async fn close(
        self,
        executions: &Arc<Executions>,
        key: &IdempotencyKey,
        effect: Effect,
        reply: Option<&RecordedReply>,
        is_awaited: bool,
    ) {
        let state = match effect {
            Effect::Done => Some(State::Done),
            Effect::Unknown => Some(State::Unknown),
            Effect::NotDone => (is_awaited && reply.is_some()).then_some(State::Failed),
        };
        let is_kept = matches!(state, Some(State::Done | State::Failed));
        let sealed = reply
            .filter(|reply| is_kept && reply.size() <= MAX_REPLY)
            .and_then(|reply| executions.memory.adopt_reply(key.seal(reply.encode())?).ok());
        let expires = clock::wall().plus(KEPT);
        let release = Release {
            record: state.map(|state| entry(key, state, kept(state, self.is_write), self.is_write)),
            reply: sealed.map(|value| {
                (key.reply_key(), Entry { value, expires, is_evictable: true, owner: key.owner })
            }),
            ..self.release(key)
        };
        if let Err(error) = release.store(&executions.store).await {
            tracing::warn!(%error, "the end of a call with an Idempotency-Key could not be stored");
            release.store_later(executions);
        }
    }

    fn release(self, key: &IdempotencyKey) -> Release {
        Release {
            fingerprint: key.fingerprint,
            store_key: key.store_key.clone(),
            locked: self.record,
            record: None,
            reply: None,
        }
    }
}

impl Release {
    async fn store(&self, store: &Store) -> Result<(), StoreError> {
        if let Some((key, reply)) = &self.reply {
            // Without its reply, the record still keeps a write from being sent twice.
            let stored = store.swap(key, Expect::Anything, Some(reply.clone())).await;
            // A Redis that comes back between the two must not get the record alone.
            if stored.is_err_and(StoreError::is_temporary) && store.peers().is_some() {
                return Err(StoreError::Unavailable);
            }
        }
        let locked = Expect::Exactly(Some(self.locked.clone()));
        store.swap(&self.store_key, locked, self.record.clone()).await.map(drop)
    }

    /// Other nodes wait on a lock for as long as its own node lives.
    fn store_later(self, executions: &Arc<Executions>) {
        let pending =
            Arc::new(PendingRelease { release: self, executions: Arc::clone(executions) });
        let backlog = &executions.backlog.0;
        backlog.lock().insert(pending.release.fingerprint, Arc::downgrade(&pending));
        retry_in_background("releasing an Idempotency-Key", move || {
            let pending = Arc::clone(&pending);
            async move { pending.store().await }
        });
    }
}

impl PendingRelease {
    async fn store(&self) -> Result<(), StoreError> {
        let (release, store) = (&self.release, &self.executions.store);
        // Once the key has been taken over, the stored reply is another execution's.
        if store.get(&release.store_key).await?.as_ref() != Some(&release.locked) {
            return Ok(());
        }
        release.store(store).await
    }
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        let mut backlog = self.executions.backlog.0.lock();
        if backlog.get(&self.release.fingerprint).is_some_and(|it| it.strong_count() == 0) {
            backlog.remove(&self.release.fingerprint);
        }
    }
}

/// Frees a key whose failure was kept for a caller who is about to hear of it.
pub(super) async fn forget_failure(store: &Store, key: &IdempotencyKey) -> Result<(), StoreError> {
    let failed = entry(key, State::Failed, KEPT, false).value;
    store.swap(&key.store_key, Expect::Exactly(Some(failed)), None).await.map(drop)
}

/// Turns a stored lock into one whose node has died, and leaves any other record as it is. A lock
/// in a backup is never released, even if its node still runs when the backup is restored.
pub fn abandon(stored: &mut Bytes) {
    if let Some(mut record) = format::decode::<Record>(stored)
        && let State::Running { node, .. } = &mut record.state
    {
        *node = 0;
        *stored = format::encode(&record);
    }
}

pub fn outcome_unknown(cause: &str) -> Refusal {
    let message = format!(
        "The outcome is unknown: {cause}, and the service may or may not have acted on it. It has not been sent again. Check with the service."
    );
    Refusal::new(Reason::OutcomeUnknown, message)
}

fn entry(key: &IdempotencyKey, state: State, span: Duration, is_write: bool) -> Entry {
    let value = format::encode(&Record { fingerprint: key.fingerprint, state });
    let is_evictable = !is_write && !matches!(state, State::Running { .. });
    Entry { value, expires: clock::wall().plus(span), is_evictable, owner: key.owner }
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
