//! Remembers how each workflow's last call went, for the services that others need.

use serde::{Deserialize, Serialize};

use crate::budget::AccountId;
use crate::config::{OnOutage, Service};
use crate::persist;
use crate::proxy::trail::Trail;
use crate::store::{Entry, Expect, Place, Section, StoreError};

/// What a call says of its service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    #[default]
    Inconclusive,
    Succeeded,
    Failed,
}

/// A keyed call that has no answer yet. It outlives its client, so an agent that gives up on it
/// leaves no other trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pending(u64);

/// Stored in postcard's encoding, so a change needs a new format version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    last: Verdict,
    /// The latest to have begun.
    pending: Option<Pending>,
}

/// The first of the services that this one needs to which the workflow's last call has failed, or is
/// pending. A child that has made no call goes by its nearest ancestor, or minting one would be a way round.
pub(super) async fn unmet<'a>(
    trail: &Trail,
    service: &'a Service,
) -> Result<Option<&'a str>, StoreError> {
    let lineage: Vec<_> = trail.account().into_iter().flat_map(AccountId::lineage).collect();
    for needed in &service.needs {
        for account in lineage.iter().rev() {
            let stored = trail.gateway.store.get(&place(account, needed)).await;
            match stored.map(|bytes| Mark::decode(bytes.as_deref()).verdict()) {
                Ok(Verdict::Failed) => return Ok(Some(needed)),
                Ok(Verdict::Succeeded) => break,
                Err(error) if trail.snapshot.config.on_outage == OnOutage::Refuse => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

/// `service` is an index into the config's services.
pub(super) async fn begin(trail: &Trail, service: usize) -> Pending {
    let pending = Pending(fastrand::u64(..));
    if let Err(error) = amend(trail, service, |mark| Mark { pending: Some(pending), ..mark }).await
    {
        tracing::warn!(%error, "the start of a call to a needed service could not be stored");
    }
    pending
}

pub(super) async fn end(trail: &Trail, service: usize, call: Option<Pending>, verdict: Verdict) {
    if call.is_none() && verdict == Verdict::Inconclusive {
        return;
    }
    let Err(error) = amend(trail, service, |mark| mark.ended(call, verdict)).await else { return };
    tracing::warn!(%error, "the end of a call to a needed service could not be stored");
    if call.is_some() {
        // A repeat is replayed and ends nothing, so writes would stay suppressed.
        let trail = Trail { trace: None, ..trail.clone() };
        let end =
            move |mark: Mark| if mark.pending == call { mark.ended(call, verdict) } else { mark };
        persist::later("ending a call to a needed service", move || {
            let trail = trail.clone();
            async move { amend(&trail, service, end).await }
        });
    }
}

async fn amend(
    trail: &Trail,
    service: usize,
    change: impl Fn(Mark) -> Mark,
) -> Result<(), StoreError> {
    let (config, store) = (&trail.snapshot.config, &trail.gateway.store);
    let service = &config.services[service];
    let Some(claims) = trail.claims.as_ref().filter(|_| service.is_needed) else { return Ok(()) };
    let place = place(&claims.own.id, &service.name);
    loop {
        let stored = store.get(&place).await?;
        let mut old = Mark::decode(stored.as_deref());
        // For a workflow with no ancestor, no mark says the same as a success.
        if stored.is_none() && claims.ancestors.is_empty() {
            old.last = Verdict::Succeeded;
        }
        let new = change(old);
        let entry = Entry {
            value: postcard::to_stdvec(&new).expect("a mark has only numbers").into(),
            expires: claims.own.expires.plus(config.store.retention),
            is_evictable: true,
        };
        if new == old || store.swap(&place, Expect::Exactly(stored), Some(entry)).await? {
            return Ok(());
        }
    }
}

impl Mark {
    fn decode(bytes: Option<&[u8]>) -> Self {
        bytes.and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default()
    }

    fn verdict(self) -> Verdict {
        if self.pending.is_some() { Verdict::Failed } else { self.last }
    }

    /// A keyed call's end does not answer for one that began after it.
    fn ended(self, call: Option<Pending>, verdict: Verdict) -> Self {
        Self {
            last: if verdict == Verdict::Inconclusive { self.last } else { verdict },
            pending: self.pending.filter(|pending| call.is_some_and(|call| call != *pending)),
        }
    }
}

fn place(account: &AccountId, service: &str) -> Place {
    Place::of(Section::Needs, &[account.as_str().as_bytes(), service.as_bytes()])
}
