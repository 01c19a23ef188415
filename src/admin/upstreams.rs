//! The state of each upstream and its breakers, and its recent traffic.

use std::sync::Weak;
use std::time::Duration;

use serde_json::{Value, json};

use super::page::{Query, USUAL_PAGE, page, text};
use crate::breaker::State;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::route::Readiness;
use crate::upstream::{Traffic, Upstream};
use crate::{clock, config};

pub(super) fn list(gateway: &Gateway, query: &Query) -> Result<Value, Refusal> {
    let (snapshot, limit) = (gateway.snapshot(), query.limit(USUAL_PAGE)?);
    let (after, window) = (query.cursor(Some)?, window(query)?);
    let mut all: Vec<_> = snapshot.config.destinations().zip(&snapshot.upstreams).collect();
    all.retain(|(settings, _)| Some(settings.name.as_str()) > after);
    all.sort_by_key(|(settings, _)| &settings.name);
    let items = all.into_iter().map(|(settings, upstream)| describe(settings, upstream, window));
    Ok(page("upstreams", items.take(limit + 1).collect(), limit, |last| text(last, "name").into()))
}

/// Runs for as long as the gateway does.
pub async fn note_traffic(gateway: Weak<Gateway>) {
    while let Some(snapshot) = gateway.upgrade().map(|gateway| gateway.snapshot()) {
        for (settings, upstream) in snapshot.config.destinations().zip(&snapshot.upstreams) {
            let (totals, is_tripped) = (upstream.meters.totals(), is_tripped(settings, upstream));
            upstream.traffic.lock().note(totals, is_tripped, clock::wall());
        }
        drop(snapshot);
        tokio::time::sleep(Traffic::INTERVAL).await;
    }
}

fn window(query: &Query) -> Result<Option<Duration>, Refusal> {
    let most = Traffic::SPAN.as_secs();
    let read = |text: &str| {
        let seconds = text.parse().ok().filter(|seconds| (1..=most).contains(seconds));
        let wrong = || Refusal::invalid(format!("`window` must be from 1 to {most} seconds."));
        seconds.map(Duration::from_secs).ok_or_else(wrong)
    };
    query.get("window").map(read).transpose()
}

fn describe(settings: &config::Upstream, upstream: &Upstream, window: Option<Duration>) -> Value {
    let breakers = upstream.circuits.all().into_iter().map(|circuit| {
        let (policy, now) = (&settings.breaker, clock::now());
        let state = circuit.state(policy, now);
        let is_taken = matches!(circuit.readiness(policy, now), Readiness::Open { .. });
        json!({
            "model": circuit.model,
            "state": state.as_str(),
            "probing": matches!(state, State::HalfOpen { .. }) && is_taken,
            "paused_until": circuit.pause_left(now).map(|left| clock::wall().plus(left).to_string()),
        })
    });
    let mut item = json!({
        "name": settings.name,
        "apis": settings.apis.iter().map(|api| api.as_str()).collect::<Value>(),
        "disabled": settings.disabled,
        "in_flight": upstream.load.in_flight(),
        "breakers": breakers.collect::<Value>(),
    });
    if let Some(window) = window {
        let (traffic, is_tripped) = (upstream.traffic.lock(), is_tripped(settings, upstream));
        let history = traffic.history(window, upstream.meters.totals(), is_tripped, clock::wall());
        item["traffic"] = json!(history);
    }
    item
}

fn is_tripped(settings: &config::Upstream, upstream: &Upstream) -> bool {
    let now = clock::now();
    upstream.circuits.all().iter().any(|it| it.state(&settings.breaker, now) != State::Closed)
}
