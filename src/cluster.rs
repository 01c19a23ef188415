//! Keeps this node's view of its upstreams in step with the other nodes'.
//!
//! Breakers and rate limits decide from local memory, so they go on working with the store gone. This
//! only passes on what each node has seen, and settles which of them probes.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::breaker::{Policy, State};
use crate::clock;
use crate::gateway::{Gateway, Snapshot};
use crate::store::redis::{Probe, Redis};
use crate::store::{News, Store};
use crate::upstream::{Circuit, Permit};

/// A permit from a breaker, unless it is for a probe that another node is making.
pub async fn admit(
    store: &Store,
    circuit: Arc<Circuit>,
    policy: Policy,
    now: Instant,
) -> Option<Permit> {
    let permit = Arc::clone(&circuit).admit(policy, now)?;
    let Some(peers) = store.peers().filter(|_| permit.is_probe) else { return Some(permit) };
    // Noted before asking: if the caller leaves or the reply is lost, the right must still be given back.
    let serial = peers.serial();
    circuit.note_right(serial);
    let right = Box::pin(peers.probe(&circuit.upstream, &circuit.model, serial, Probe::Hold)).await;
    if right == Ok(false) {
        circuit.yield_until(clock::now() + INTERVAL);
        return None;
    }
    Some(permit)
}

/// Runs for as long as the gateway does.
pub async fn keep_in_step(gateway: Weak<Gateway>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(gateway) = gateway.upgrade() else { return };
        exchange(&gateway).await;
    }
}

pub async fn exchange(gateway: &Gateway) {
    let Some(peers) = gateway.store.peers() else { return };
    let snapshot = gateway.snapshot();
    tell(&snapshot, peers, gateway.store.is_available());
    for (news, age) in peers.exchange().await.unwrap_or_default() {
        hear(&snapshot, news, age);
    }
    for (settings, upstream) in snapshot.config.destinations().zip(&snapshot.upstreams) {
        for circuit in upstream.circuits.all() {
            let Some(serial) = circuit.take_right() else { continue };
            let action = match circuit.state(&settings.breaker, clock::now()) {
                State::HalfOpen { probing: true } => Probe::Hold,
                State::HalfOpen { probing: false } => Probe::Release,
                State::Closed | State::Open { .. } => Probe::Conclude,
            };
            if action == Probe::Hold {
                circuit.note_right(serial);
            }
            let _ = peers.probe(&circuit.upstream, &circuit.model, serial, action).await;
        }
    }
}

/// What was seen during an outage would be stale by its end, and is not kept for it.
fn tell(snapshot: &Snapshot, peers: &Redis, is_available: bool) {
    for (settings, upstream) in snapshot.config.destinations().zip(&snapshot.upstreams) {
        let name = || settings.name.clone();
        for circuit in upstream.circuits.all() {
            if let Some(is_open) = circuit.take_untold().filter(|_| is_available) {
                peers.publish(News::Breaker {
                    upstream: name(),
                    model: circuit.model.clone(),
                    is_open,
                });
            }
        }
        let (requests, tokens) = upstream.load.take_untold();
        if is_available && (requests, tokens) != (0.0, 0.0) {
            peers.publish(News::Drawn { upstream: name(), requests, tokens });
        }
    }
}

fn hear(snapshot: &Snapshot, news: News, age: Duration) {
    let find = |name: &str| {
        snapshot.config.destinations().zip(&snapshot.upstreams).find(|(it, _)| it.name == name)
    };
    let now = clock::now();
    match news {
        News::Breaker { upstream: name, model, is_open } => {
            let Some((_, upstream)) = find(&name) else { return };
            upstream.circuits.learn(&model);
            let circuit = upstream.circuits.find(&model);
            if circuit.model == model {
                tracing::warn!(
                    upstream = name,
                    model,
                    is_open,
                    "another node's breaker changed state"
                );
                circuit.hear(is_open, now.checked_sub(age).unwrap_or(now));
            }
        }
        // An older draw has been partly earned back, and a bucket cannot say by how much.
        News::Drawn { upstream: name, requests, tokens } if age < Duration::from_secs(5) => {
            find(&name).inspect(|(settings, upstream)| {
                upstream.load.hear(settings.capacity, requests, tokens, now)
            });
        }
        News::Drawn { .. } | News::Notice(_) => {}
    }
}

const INTERVAL: Duration = Duration::from_millis(100);
