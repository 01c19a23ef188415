//! Lets a client's retry join the call that it gave up on, so that the answer is paid for once.
//!
//! A provider finishes and bills an unstreamed call whether or not anyone is still listening, and
//! an SDK whose timeout passes sends the same bytes again within a few seconds.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt as _;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::budget::AccountId;
use crate::dialect::Endpoint;
use crate::envelope::Claims;
use crate::runtime::holdings::{Holdings, Resource};
use crate::transport::respond::{Response, ResponseFuture};

/// The calls on this node whose clients have just left.
#[derive(Default)]
pub struct DetachedCalls {
    offers: Mutex<HashMap<AccountId, Vec<Offer>>>,
    /// Lets a call skip the lock, since usually there are none.
    count: AtomicUsize,
}

/// What a retry has in common with the call that it repeats.
pub struct RequestIdentity {
    pub claims: Arc<Claims>,
    pub holdings: Arc<Holdings>,
    pub endpoint: Endpoint,
    /// The values of the headers that select an API's version and features.
    pub features: Vec<HeaderValue>,
    pub body: Bytes,
}

pub struct UnstreamedCall {
    pub response: ResponseFuture,
    pub attendance: Arc<Attendance>,
}

/// What a call and whoever is polling it tell each other.
#[derive(Default)]
pub struct Attendance {
    /// Whether an attempt is under way. If none is, there is nothing to keep.
    pub is_attempting: AtomicBool,
    /// Whether nobody is waiting for the answer, so that no further attempt may start.
    pub is_detached: AtomicBool,
}

struct Offer {
    identity: RequestIdentity,
    /// Takes the channel on which the call is to be handed over.
    claim: oneshot::Sender<oneshot::Sender<UnstreamedCall>>,
}

/// Runs a call. If it is dropped before that has ended, as it is when the client leaves, the call runs
/// on for a moment, or to its end if it has no workflow.
pub struct Attended {
    calls: Arc<DetachedCalls>,
    /// `None` once it has ended.
    call: Option<(RequestIdentity, UnstreamedCall)>,
}

impl DetachedCalls {
    pub fn attend(self: Arc<Self>, identity: RequestIdentity, call: UnstreamedCall) -> Attended {
        call.attendance.is_detached.store(false, Ordering::Relaxed);
        Attended { calls: self, call: Some((identity, call)) }
    }

    /// Takes over a detached call of the same request, if there is one. It may end before it is handed over.
    pub fn claim(
        &self,
        identity: &RequestIdentity,
    ) -> Option<impl Future<Output = Option<UnstreamedCall>> + use<>> {
        if self.count() == 0 {
            return None;
        }
        let offer = {
            let mut all = self.offers.lock();
            let offers = all.get_mut(&identity.claims.own.id)?;
            let is_open = |it: &Offer| !it.claim.is_closed() && it.identity.is_same(identity);
            offers.remove(offers.iter().position(is_open)?)
        };
        let (sender, call) = oneshot::channel();
        offer.claim.send(sender).ok()?;
        Some(call.map(Result::ok))
    }

    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    fn detach(self: &Arc<Self>, identity: RequestIdentity, call: UnstreamedCall) {
        let is_attempting = call.attendance.is_attempting.load(Ordering::Relaxed);
        let unit = identity.holdings.take(Resource::DetachedCalls, self.count(), MAX_DETACHED);
        let (Ok(runtime), Some(unit), true) = (Handle::try_current(), unit, is_attempting) else {
            return;
        };
        call.attendance.is_detached.store(true, Ordering::Relaxed);

        let (calls, account) = (Arc::clone(self), identity.claims.own.id.clone());
        // An assumed charge errs high so as to stop a runaway. A key's users would pay for that all
        // month, so their calls run on until the provider says what they cost.
        let longest = if identity.claims.workflow().is_some() { GRACE } else { Duration::MAX };
        let (claim, claimed) = oneshot::channel();
        self.offers.lock().entry(account.clone()).or_default().push(Offer { identity, claim });
        self.count.fetch_add(1, Ordering::Relaxed);
        runtime.spawn(async move {
            let _ = tokio::time::timeout(longest, run_until_claimed(call, claimed)).await;
            calls.remove_closed(&account);
            drop(unit);
        });
    }

    fn remove_closed(&self, account: &AccountId) {
        self.count.fetch_sub(1, Ordering::Relaxed);
        let mut all = self.offers.lock();
        let Some(offers) = all.get_mut(account) else { return };
        offers.retain(|offer| !offer.claim.is_closed());
        if offers.is_empty() {
            all.remove(account);
        }
    }
}

async fn run_until_claimed(
    mut call: UnstreamedCall,
    mut claimed: oneshot::Receiver<oneshot::Sender<UnstreamedCall>>,
) -> Option<()> {
    let claimant = tokio::select! {
        biased;
        claimant = &mut claimed => claimant,
        response = &mut call.response => {
            // After a failure, a retry is better served by a call of its own.
            call.response = Box::pin(ready(Some(response).filter(|it| it.status().is_success())?));
            call.attendance.is_attempting.store(true, Ordering::Relaxed);
            tokio::time::timeout(GRACE, claimed).await.ok()?
        }
    };
    claimant.ok()?.send(call).ok()
}

impl RequestIdentity {
    /// An answer has been checked against the tools that its own envelope allows.
    fn is_same(&self, other: &Self) -> bool {
        self.endpoint == other.endpoint
            && self.claims.tools == other.claims.tools
            && self.features == other.features
            && self.body == other.body
    }
}

impl Future for Attended {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Response> {
        let Some((_, call)) = &mut self.call else { return Poll::Pending };
        let response = ready!(call.response.poll_unpin(cx));
        self.call = None;
        Poll::Ready(response)
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        if let Some((identity, call)) = self.call.take() {
            self.calls.detach(identity, call);
        }
    }
}

/// The official SDKs wait up to two seconds before their third retry.
const GRACE: Duration = Duration::from_secs(3);
const MAX_DETACHED: usize = 1024;
