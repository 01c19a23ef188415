//! What a workflow can ask of the gateway about itself.

use http::request::Parts;

use super::respond::{self, Response};
use super::trail::Trail;
use super::{credentials, meter};
use crate::refusal::Refusal;
use crate::{clock, status};

/// It still answers once the envelope has expired, so that a run can report what it spent.
pub(super) async fn status(trail: &mut Trail, head: &Parts) -> Result<Response, Refusal> {
    let claims = credentials::identify(trail, head)?;
    let (claims, id) = claims.zip(trail.account.as_ref()).ok_or_else(credentials::missing)?;
    let mut account =
        trail.gateway.store.account(id).await.map_err(meter::store_refusal)?.unwrap_or_default();
    account.limits = meter::with_defaults(claims.limits, &trail.snapshot.config.envelope);
    account.expires = claims.expires;
    Ok(respond::json(&status::describe(id, &account, clock::wall())))
}
