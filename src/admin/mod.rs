//! The admin port: health and metrics.

use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;

use crate::api::Api;
use crate::breaker::State;
use crate::clock;
use crate::config::OnOutage;
use crate::gateway::{Gateway, Phase};
use crate::proxy::respond::{self, Response};
use crate::refusal::{Reason, Refusal};

pub async fn handle(gateway: Arc<Gateway>, request: Request<Incoming>) -> Response {
    match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => respond::typed(StatusCode::OK, TEXT, "ok\n"),
        (&Method::GET | &Method::HEAD, "/readyz") => match unready(&gateway) {
            None => respond::typed(StatusCode::OK, TEXT, "ready\n"),
            Some(why) => respond::typed(StatusCode::SERVICE_UNAVAILABLE, TEXT, why),
        },
        (&Method::GET, "/metrics") => {
            respond::typed(StatusCode::OK, prometheus::TEXT_FORMAT, metrics(&gateway))
        }
        _ => respond::refusal(
            Api::Chat,
            &Refusal::new(Reason::NotFound, "The admin port has no such route."),
        ),
    }
}

fn unready(gateway: &Gateway) -> Option<&'static str> {
    if *gateway.phase.borrow() != Phase::Serving {
        return Some("draining\n");
    }
    let refuses =
        !gateway.store.is_available() && gateway.snapshot().config.on_outage == OnOutage::Refuse;
    refuses.then_some("the store is unavailable\n")
}

fn metrics(gateway: &Gateway) -> String {
    let (snapshot, now) = (gateway.snapshot(), clock::now());
    // Held until the end, so that two scrapes do not see each other's half-set readings.
    let readings = gateway.metrics.readings.lock();
    for family in [&readings.breaker_state, &readings.attempts_in_flight, &readings.config_info] {
        family.reset();
    }
    for (settings, upstream) in snapshot.config.upstreams.iter().zip(&snapshot.upstreams) {
        readings
            .attempts_in_flight
            .with_label_values(&[&settings.name])
            .set(upstream.load.in_flight().into());
        for circuit in upstream.circuits.all() {
            let state = match circuit.state(&settings.breaker, now) {
                State::Closed => 0,
                State::Open { .. } => 1,
                State::HalfOpen { .. } => 2,
            };
            readings.breaker_state.with_label_values(&[&settings.name, &circuit.model]).set(state);
        }
    }
    readings.config_info.with_label_values(&[snapshot.config.fingerprint.to_string()]).set(1);
    readings.buffered_bytes.set(gateway.buffers.held() as i64);
    readings.workflows.set(gateway.store.workflows() as i64);
    readings.store_up.set(gateway.store.is_available().into());
    gateway.metrics.render()
}

const TEXT: &str = "text/plain; charset=utf-8";
