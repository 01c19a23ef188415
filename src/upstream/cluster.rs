//! Keeps this node's view of its upstreams in step with the other nodes'.
//!
//! Breakers and rate limits decide from local memory, so they go on working with the store gone. This
//! only passes on what each node has seen, and settles which of them probes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Upstream;
use super::circuit::{BreakerPermit, Circuit};
use crate::resilience::breaker::{Policy, State};
use crate::resilience::health::Health;
use crate::runtime::clock;
use crate::store::redis::{Probe, Redis};
use crate::store::{PeerMessage, Store};

/// How often [`sync`] is to be called.
pub const SYNC_INTERVAL: Duration = Duration::from_millis(100);

/// A permit from a breaker, unless it is for a probe that another node is making.
pub(super) async fn admit(
    store: &Store,
    circuit: Arc<Circuit>,
    policy: Policy,
    is_waiting: bool,
    now: Instant,
) -> Option<BreakerPermit> {
    let permit = Arc::clone(&circuit).admit(policy, is_waiting, now)?;
    // A node that has trouble of its own must neither wait for the others' probes nor hold them up.
    let is_shared_probe = permit.is_probe && !circuit.read(Health::has_local_cause);
    let Some(peers) = store.peers().filter(|_| is_shared_probe) else { return Some(permit) };
    // Noted before asking: if the caller leaves or the reply is lost, the lock must still be released.
    let serial = peers.serial();
    circuit.note_probe_lock(serial);
    let locked =
        Box::pin(peers.probe(&circuit.upstream, &circuit.model, serial, Probe::Hold)).await;
    if locked == Ok(false) {
        circuit.defer_probe_until(clock::now() + SYNC_INTERVAL);
        return None;
    }
    Some(permit)
}

/// Closes an upstream's breakers and ends its pauses, on every node.
pub fn reset(store: &Store, upstream: &Upstream) {
    upstream.reset();
    let message = || PeerMessage::Reset { upstream: upstream.settings.name.clone() };
    store.peers().inspect(|peers| peers.publish(message()));
}

/// Publishes what this node has seen, applies what the others have, and renews or releases its probe locks.
pub async fn sync(store: &Store, upstreams: &[&Upstream]) {
    let Some(peers) = store.peers() else { return };
    for upstream in upstreams {
        publish(upstream, peers, store.is_available());
    }
    for (message, age) in peers.exchange().await.unwrap_or_default() {
        apply_remote(upstreams, message, age);
    }
    for upstream in upstreams {
        for circuit in upstream.circuits.all() {
            let Some(serial) = circuit.take_probe_lock() else { continue };
            let action = match circuit.state(&upstream.settings.breaker, clock::now()) {
                State::HalfOpen { probing: true } => Probe::Hold,
                State::HalfOpen { probing: false } => Probe::Release,
                State::Closed | State::Open { .. } => Probe::Conclude,
            };
            if action == Probe::Hold {
                circuit.note_probe_lock(serial);
            }
            let _ = peers.probe(&circuit.upstream, &circuit.model, serial, action).await;
        }
    }
}

/// What was seen during an outage would be stale by its end, so it is not kept until then.
fn publish(upstream: &Upstream, peers: &Redis, is_available: bool) {
    let name = || upstream.settings.name.clone();
    for circuit in upstream.circuits.all() {
        if let Some(is_open) = circuit.take_unpublished().filter(|_| is_available) {
            let model = circuit.model.clone();
            peers.publish(PeerMessage::Breaker { upstream: name(), model, is_open });
        }
    }
    let (requests, tokens) = upstream.limiter.take_unpublished();
    if is_available && (requests, tokens) != (0.0, 0.0) {
        peers.publish(PeerMessage::Drawn { upstream: name(), requests, tokens });
    }
}

fn apply_remote(upstreams: &[&Upstream], message: PeerMessage, age: Duration) {
    let find = |name: &str| upstreams.iter().find(|it| it.settings.name == name);
    let now = clock::now();
    match message {
        PeerMessage::Breaker { upstream: name, model, is_open } => {
            let Some(upstream) = find(&name) else { return };
            upstream.circuits.learn(&model);
            let circuit = upstream.circuits.find(&model);
            if circuit.model == model
                && circuit.apply_remote(is_open, now.checked_sub(age).unwrap_or(now))
            {
                tracing::warn!(
                    upstream = name,
                    model,
                    is_open,
                    "another node's breaker changed state"
                );
            }
        }
        PeerMessage::Reset { upstream: name } => find(&name).into_iter().for_each(|it| it.reset()),
        // Older usage has been partly refilled by now, and a token bucket cannot say by how much.
        PeerMessage::Drawn { upstream: name, requests, tokens } if age < Duration::from_secs(5) => {
            if let Some(upstream) = find(&name) {
                upstream.limiter.apply_remote(upstream.settings.capacity, requests, tokens, now);
            }
        }
        PeerMessage::Drawn { .. } | PeerMessage::Notice(_) => {}
    }
}
