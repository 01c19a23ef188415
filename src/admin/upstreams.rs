//! The state of each upstream and its breakers.

use serde_json::{Value, json};

use super::page::{Query, USUAL_PAGE, page, text};
use crate::clock;
use crate::gateway::Gateway;
use crate::refusal::Refusal;

pub(super) fn list(gateway: &Gateway, query: &Query) -> Result<Value, Refusal> {
    let (snapshot, now) = (gateway.snapshot(), clock::now());
    let after = query.cursor(Some)?;
    let mut all: Vec<_> = snapshot.config.destinations().zip(&snapshot.upstreams).collect();
    all.sort_by_key(|(settings, _)| &settings.name);
    let all = all.into_iter();
    let items = all.filter(|(settings, _)| Some(settings.name.as_str()) > after).map(|(settings, upstream)| {
        let breakers = upstream.circuits.all().into_iter().map(|circuit| {
            json!({ "model": circuit.model, "state": circuit.state(&settings.breaker, now).as_str() })
        });
        json!({
            "name": settings.name,
            "apis": settings.apis.iter().map(|api| api.as_str()).collect::<Value>(),
            "disabled": settings.disabled,
            "in_flight": upstream.load.in_flight(),
            "breakers": breakers.collect::<Value>(),
        })
    });
    Ok(page("upstreams", items.collect(), query.limit(USUAL_PAGE)?, |last| {
        text(last, "name").into()
    }))
}
