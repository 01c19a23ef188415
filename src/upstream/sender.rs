//! Sends one request to an upstream, with its cloud's credentials if it has any.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request};
use parking_lot::Mutex;

use super::{Failure, Upstream};
use crate::credentials::{self, Credentials, Rejection};
use crate::runtime::{clock, pinned};
use crate::transport::{Payload, Reply, SendError};

pub(super) struct Sender<F> {
    pub upstream: Arc<Upstream>,
    /// When the request went out. `None` while the upstream cannot be at work on it.
    pub sent_at: Arc<Mutex<Option<Instant>>>,
    pub timeout: Timeout,
    pub last_headers: F,
}

/// A time limit, with the config key that an error names for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(pub Duration, pub &'static str);

impl<F: Fn(&mut HeaderMap) + Send + Sync> Sender<F> {
    /// Waits for the head of the reply.
    pub fn send<'a>(self, mut request: Request<Payload>) -> BoxFuture<'a, Result<Reply, Failure>>
    where
        F: 'a,
    {
        self.upstream.pool.address_to(&mut request);
        match self.upstream.credentials.clone() {
            Some(credentials) => {
                pinned(|| async move { self.send_with(&credentials, request).await })
            }
            None => pinned(|| async move { self.transmit(request).await }),
        }
    }

    /// A credential can expire or be revoked before its time. The upstream has done no work on a
    /// request that it turns down for that, so the request is sent once more with a new credential.
    async fn send_with(
        &self,
        credentials: &Credentials,
        request: Request<Payload>,
    ) -> Result<Reply, Failure> {
        let settings = &self.upstream.settings;
        let (path, patience) = (request.uri().path(), settings.timeouts.connect);
        let first = credentials.current(path, patience).await?;
        let reply =
            self.transmit(credentials.authorized(&request, &first, settings).await?).await?;
        let Some(rejection) = credentials::rejection(&reply) else { return Ok(reply) };

        let sent_at = self.sent_at.lock().take();
        match credentials.replacement(path, (&first, rejection), patience).await {
            Ok(second) if second != first => {
                drop(reply);
                self.transmit(credentials.authorized(&request, &second, settings).await?).await
            }
            Err(error) if rejection == Rejection::Invalid => Err(error.into()),
            _ => {
                *self.sent_at.lock() = sent_at;
                Ok(reply)
            }
        }
    }

    async fn transmit(&self, mut request: Request<Payload>) -> Result<Reply, Failure> {
        let Self { upstream, sent_at, timeout: Timeout(limit, name), last_headers } = self;
        for _ in 0..MAX_STALE_CONNECTIONS {
            let connection = upstream.pool.checkout(&upstream.settings.timeouts).await?;
            last_headers(request.headers_mut());
            let now = *sent_at.lock().insert(clock::now());
            match clock::before(now + *limit, connection.send(request)).await {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(SendError::Unsent(unsent))) => {
                    (*sent_at.lock(), request) = (None, *unsent)
                }
                Some(Err(SendError::Broken)) => return Err(Failure::Reset),
                None => return Err(Failure::TimedOut(name)),
            }
        }
        Err(Failure::Reset)
    }
}

/// A pooled connection that has just closed costs nothing but another try.
pub(super) const MAX_STALE_CONNECTIONS: usize = 4;
