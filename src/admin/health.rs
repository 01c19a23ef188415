//! What needs no token: probes and metrics.

use crate::config::OnOutage;
use crate::gateway::{Gateway, Phase};
use crate::resilience::breaker::State;
use crate::runtime::clock;

pub(super) fn unready(gateway: &Gateway) -> Option<&'static str> {
    if *gateway.phase.borrow() != Phase::Serving {
        return Some("draining\n");
    }
    let refuses =
        !gateway.store.is_available() && gateway.snapshot().config.on_outage == OnOutage::Refuse;
    refuses.then_some("the store is unavailable\n")
}

pub(super) fn metrics(gateway: &Gateway) -> String {
    let (snapshot, now) = (gateway.snapshot(), clock::now());
    // Held until the end, so that two scrapes do not see each other's half-set readings.
    let readings = gateway.metrics.readings.lock();
    for family in [&readings.breaker_state, &readings.attempts_in_flight, &readings.config_info] {
        family.reset();
    }
    for upstream in snapshot.destinations() {
        let settings = &upstream.settings;
        readings
            .attempts_in_flight
            .with_label_values(&[&settings.name])
            .set(upstream.limiter.in_flight().into());
        for circuit in upstream.circuits.all() {
            let state = match circuit.state(&settings.breaker, now) {
                State::Closed => 0,
                State::Open { .. } => 1,
                State::HalfOpen { .. } => 2,
            };
            readings.breaker_state.with_label_values(&[&settings.name, &circuit.model]).set(state);
        }
    }
    readings.config_info.with_label_values(&[&snapshot.config.hash]).set(1);
    readings.buffered_bytes.set(gateway.memory.held() as i64);
    readings.workflows.set(gateway.store.workflows() as i64);
    readings.unsettled.set(gateway.store.peers().map_or(0, |peers| peers.unsettled()) as i64);
    readings.store_up.set(gateway.store.is_available().into());
    let dropped = gateway.store.peers().map_or(0, |peers| peers.dropped_settlements());
    readings.dropped_settlements.inc_by(dropped.saturating_sub(readings.dropped_settlements.get()));
    gateway.metrics.render()
}
