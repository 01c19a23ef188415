//! The list of workflows: its filters, its orders and its cursors.

use serde_json::{Value, json};

use super::page::{DEFAULT_LIMIT, Query};
use super::workflows;
use crate::budget::{AccountId, Usd};
use crate::error::Refusal;
use crate::gateway::Gateway;
use crate::runtime::clock;
use crate::store::{Listing, Order, Position};

pub(super) async fn list(gateway: &Gateway, query: &Query) -> Result<Value, Refusal> {
    let listing = read(query)?;
    let (order, limit) = (listing.order, listing.limit);
    let mut positions = gateway.store.list(Listing { limit: limit + 1, ..listing }).await?;
    let has_more = positions.len() > limit;
    positions.truncate(limit);

    let mut items = Vec::new();
    for Position { id, .. } in &positions {
        // It may have expired since it was listed.
        let Some(accounts) = workflows::accounts(gateway, id).await? else { continue };
        let mut status = gateway.status(id, &accounts).await?;
        if let [root] = &accounts[..] {
            status.descendants = Some(root.descendants);
        }
        items.push(status);
        // The embedded store never yields, and this thread may also be serving calls.
        tokio::task::yield_now().await;
    }
    let next_cursor = positions.last().filter(|_| has_more).map(|last| cursor(order, last));
    Ok(json!({ "workflows": items, "next_cursor": next_cursor }))
}

fn read(query: &Query) -> Result<Listing, Refusal> {
    let order = match query.get("sort") {
        None | Some("id") => Order::Id,
        Some("spend") => Order::Spend,
        Some(_) => return Err(Refusal::invalid("`sort` must be id or spend.")),
    };
    let under = query.get("under").map(|text| {
        let id = text.split_once('/').and_then(|(tenant, id)| workflows::id(tenant, id).ok());
        id.ok_or_else(|| Refusal::invalid("`under` must be a tenant, a slash and a workflow's id."))
    });
    Ok(Listing {
        tenant: query.get("tenant").map(Into::into),
        under: under.transpose()?,
        roots_only: query.flag("roots")?,
        live_at: query.flag("live")?.then(clock::wall),
        search: query.get("search").map(Into::into),
        order,
        after: query.cursor(|cursor| position(order, cursor))?,
        limit: query.limit(DEFAULT_LIMIT)?,
    })
}

fn cursor(order: Order, position: &Position) -> String {
    match order {
        Order::Id => position.id.to_string(),
        Order::Spend => format!("{}:{}", position.spend().nanos(), position.id),
    }
}

fn position(order: Order, cursor: &str) -> Option<Position> {
    let (nanos, id) = if order == Order::Id { ("0", cursor) } else { cursor.split_once(':')? };
    let (tenant, workflow) = id.split_once('/')?;
    Some(Position::new(Usd::from_nanos(nanos.parse().ok()?), AccountId::new(tenant, workflow)))
}
