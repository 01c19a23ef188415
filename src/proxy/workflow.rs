//! What a workflow can ask of the gateway about itself.

use http::request::Parts;
use serde_json::json;

use super::credentials;
use super::intake::Intake;
use super::respond::{self, Response};
use super::trail::Trail;
use crate::budget::{Account, Denial, Limit, Link};
use crate::envelope::{self, Parent};
use crate::refusal::Refusal;
use crate::{clock, status};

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
    let observes = trail.snapshot.config.envelope.observes;
    Ok(respond::json(&status::describe(id, &accounts, observes, clock::wall())))
}

pub(super) async fn mint_child(
    trail: &mut Trail,
    head: &Parts,
    body: &mut Intake,
) -> Result<Response, Refusal> {
    let claims = credentials::authenticate(trail, head)?.ok_or_else(credentials::missing)?;
    let asked = body.read_object(&trail.gateway).await?;
    let (store, own) = (&trail.gateway.store, &claims.own.id);
    let lineage = store.lineage(own).await?;
    if let Some((id, _)) =
        own.lineage().zip(lineage).find(|(_, it)| it.as_ref().is_some_and(|it| it.killed))
    {
        return Err(Refusal::of_denial(Denial::new(0, Limit::Kill, 0, 0), &id, own));
    }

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
    store.enrol(&chain).await?;
    Ok(respond::json(&json!({ "envelope": envelope })))
}
