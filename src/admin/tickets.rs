//! Listing and deciding tickets.

use std::sync::Arc;

use serde_json::Value;

use super::page::{DEFAULT_LIMIT, Query, page};
use super::workflows;
use crate::budget::AccountId;
use crate::error::Refusal;
use crate::gateway::Gateway;
use crate::runtime::clock;
use crate::telemetry::{Decision, Details};
use crate::tickets::{Resolution, State, Ticket};

pub(super) async fn list(gateway: &Gateway, query: &Query) -> Result<Value, Refusal> {
    let (limit, now) = (query.limit(DEFAULT_LIMIT)?, clock::wall());
    let after = query.cursor(|cursor| cursor.contains('.').then_some(cursor))?;
    let state = match query.get("state") {
        None => None,
        Some("open") => Some(State::Open),
        Some("approved") => Some(State::Approved),
        Some("denied") => Some(State::Denied),
        Some(_) => return Err(Refusal::invalid("`state` must be open, approved or denied.")),
    };
    let (tenant, workflow) = (query.get("tenant"), query.get("workflow"));
    let is_wanted = |ticket: &&Ticket| {
        let account = ticket.incident.account.as_ref();
        state.is_none_or(|state| ticket.state == state)
            && (tenant.is_none() || account.map(AccountId::tenant) == tenant)
            && (workflow.is_none() || account.map(AccountId::workflow) == workflow)
    };
    let tickets = gateway.tickets().list().await?;
    let start = tickets.partition_point(|ticket| Some(ticket.sort_key().as_str()) <= after);
    let wanted = tickets[start..].iter().filter(is_wanted);
    Ok(page("tickets", wanted, limit, |last| last.sort_key(), |ticket| ticket.describe(now)))
}

pub(super) async fn decide(
    gateway: Arc<Gateway>,
    id: String,
    resolution: Resolution,
) -> Result<Value, Refusal> {
    let ticket = gateway.tickets().decide(&id, resolution).await?;
    if let Some((account, grant)) = ticket.granted() {
        let details =
            Details { grant: Some(grant), ticket: Some(&ticket.id), ..Details::default() };
        workflows::record(&gateway, account, Decision::Granted, details).await;
    }
    Ok(ticket.describe(clock::wall()))
}
