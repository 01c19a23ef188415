//! What a workflow can ask of the gateway about itself.

use http::request::Parts;
use serde_json::json;

use super::credentials;
use super::intake::Intake;
use super::respond::{self, Response};
use super::standing::Standing;
use super::trail::Trail;
use crate::budget::{Account, Link};
use crate::envelope::{self, Parent};
use crate::refusal::Refusal;

/// It still answers once the envelope has expired, so that a run can report what it spent.
pub(super) async fn status(trail: &mut Trail, head: &Parts) -> Result<Response, Refusal> {
    let claims = credentials::identify(trail, head)?.ok_or_else(credentials::missing)?;
    let id = &claims.own.id;
    let stored = trail.gateway.store.lineage(id).await?;
    let chain = trail.chain();
    let presented = |(account, link): (Option<Account>, &Link)| Account {
        limits: link.limits,
        expires: link.expires,
        ..account.unwrap_or_default()
    };
    let links = chain.iter().filter(|link| !link.id.is_tenants());
    let accounts: Vec<_> = stored.into_iter().zip(links).map(presented).collect();
    Ok(respond::json(&trail.gateway.status(id, &accounts).await?))
}

pub(super) async fn mint_child(
    trail: &mut Trail,
    head: &Parts,
    body: &mut Intake,
) -> Result<Response, Refusal> {
    let claims = credentials::authenticate(trail, head)?.ok_or_else(credentials::missing)?;
    let asked = body.read_object(&trail.gateway).await?;
    Standing::of(trail).await?;

    let token = credentials::token(head).unwrap_or_default();
    let signed = envelope::Parts::decode(token).map_err(credentials::invalid)?.claims;
    let chain = trail.chain();
    let limits = chain.last().map(|own| own.limits).unwrap_or_default();
    let name = format!("{:012x}", fastrand::u64(..1 << 48));
    let envelope = Parent { claims: &claims, signed: &signed, limits }
        .derive(&asked, &name)
        .and_then(|child| trail.snapshot.keyring.mint(&child))
        .map_err(|cause| {
            Refusal::invalid(format!("The child's envelope cannot be made: {cause}."))
        })?;
    // The parent, so that it can be killed. A child has no account until it calls.
    trail.gateway.store.enrol(&chain).await?;
    Ok(respond::json(&json!({ "envelope": envelope })))
}
