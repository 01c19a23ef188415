//! Remembers how each workflow's last call went, for the services that others need.

use bytes::Bytes;

use crate::budget::AccountId;
use crate::config::{OnOutage, Service};
use crate::proxy::trail::Trail;
use crate::store::{Entry, Expect, Place, Section, StoreError};

/// The first of the services that this one needs to which the workflow's last call failed. A child
/// that has made no call goes by its nearest ancestor, or minting one would be a way round.
pub(super) async fn failed<'a>(
    trail: &Trail,
    service: &'a Service,
) -> Result<Option<&'a str>, StoreError> {
    let lineage: Vec<_> = trail.account().into_iter().flat_map(AccountId::lineage).collect();
    for needed in &service.needs {
        for account in lineage.iter().rev() {
            match trail.gateway.store.get(&place(account, needed)).await {
                Ok(Some(mark)) if mark == FAILED => return Ok(Some(needed)),
                Ok(Some(_)) => break,
                Err(error) if trail.snapshot.config.on_outage == OnOutage::Refuse => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

pub(super) async fn note(trail: &Trail, service: &Service, has_failed: bool) {
    let Some(claims) = trail.claims.as_ref().filter(|_| service.is_needed) else { return };
    let (store, place) = (&trail.gateway.store, place(&claims.own.id, &service.name));
    let value = if has_failed { FAILED } else { SUCCEEDED };
    // For a workflow with no ancestor, no mark says the same as a success.
    let current = store
        .get(&place)
        .await
        .map(|mark| mark.or(claims.ancestors.is_empty().then_some(SUCCEEDED)));
    if current != Ok(Some(value.clone())) {
        let expires = claims.own.expires.plus(trail.snapshot.config.store.retention);
        if let Err(error) = store
            .swap(&place, Expect::Anything, Some(Entry { value, expires, is_evictable: true }))
            .await
        {
            tracing::warn!(%error, service = service.name, "a call's outcome could not be stored");
        }
    }
}

fn place(account: &AccountId, service: &str) -> Place {
    Place::of(Section::Needs, &[account.as_str().as_bytes(), service.as_bytes()])
}

const FAILED: Bytes = Bytes::from_static(b"failed");
const SUCCEEDED: Bytes = Bytes::from_static(b"ok");
