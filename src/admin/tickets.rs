//! Listing and deciding tickets.

use std::sync::Arc;

use serde_json::Value;

use super::page::{Query, USUAL_PAGE, page};
use super::workflows;
use crate::clock;
use crate::escalation::{self, Desk, Ruling};
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::telemetry::{Decision, Details};

pub(super) async fn list(gateway: &Gateway, query: &Query) -> Result<Value, Refusal> {
    let (limit, now) = (query.limit(USUAL_PAGE)?, clock::wall());
    let after = query.cursor(|cursor| cursor.contains('.').then_some(cursor))?;
    if query.get("state").is_some_and(|state| !["open", "approved", "denied"].contains(&state)) {
        return Err(Refusal::invalid("`state` must be open, approved or denied."));
    }
    let is_wanted = |item: &Value| {
        ["state", "tenant", "workflow"]
            .iter()
            .all(|key| query.get(key).is_none_or(|wanted| item[key] == wanted))
    };
    let tickets = Desk(gateway).list().await?;
    let ranked = tickets
        .iter()
        .map(|ticket| (ticket.rank(), ticket))
        .filter(|(rank, _)| Some(rank.as_str()) > after);
    let described = ranked
        .map(|(rank, ticket)| (rank, ticket.describe(now)))
        .filter(|(_, item)| is_wanted(item));
    let (ranks, items): (Vec<_>, _) = described.take(limit + 1).unzip();
    Ok(page("tickets", items, limit, |_| ranks[limit - 1].clone()))
}

pub(super) async fn decide(
    gateway: Arc<Gateway>,
    id: String,
    ruling: Ruling,
) -> Result<Value, Refusal> {
    let ticket = escalation::decide(&gateway, &id, ruling).await?;
    if let Some((account, raise)) = ticket.granted() {
        let details =
            Details { grant: Some(raise), ticket: Some(&ticket.id), ..Details::default() };
        workflows::record(&gateway, account, Decision::Granted, details).await;
    }
    Ok(ticket.describe(clock::wall()))
}
