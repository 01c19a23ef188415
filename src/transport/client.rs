//! The HTTP client for webhooks, trace export and the command line, and delivery with backoff.
//!
//! It is hyper-util's client over our [`Connector`], so proxies and CA files work as they do for
//! upstreams. Model and service calls use [`super::Pool`] instead.

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, Connection, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower::util::BoxCloneSyncService;

use super::connect::{ConnectError, Connector, Transport, system_resolver};
use crate::config::{Address, Timeouts};
use crate::dialect::ProviderError;
use crate::runtime::clock;

/// A client of one server. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: legacy::Client<BoxCloneSyncService<Uri, TokioIo<Socket>, ConnectError>, Full<Bytes>>,
    connector: Arc<Connector>,
    origin: Uri,
}

/// No message quotes the URL or the response, since either may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("could not connect ({0})")]
    Connect(ConnectError),
    #[error("the connection broke")]
    Broken,
    #[error("no answer in time")]
    Timeout,
    #[error("HTTP {0}")]
    Status(u16),
}

impl Client {
    pub fn new(address: &Address) -> Self {
        let origin = match address {
            Address::Network { origin, .. } => origin.clone(),
            Address::Simulator => Uri::default(),
        };
        let connector = Arc::new(Connector::new(address.clone(), None, system_resolver()));
        let shared = Arc::clone(&connector);
        let connect = tower::service_fn(move |_: Uri| Socket::connect(Arc::clone(&shared)));
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Timeouts::default().connection_idle)
            .build(BoxCloneSyncService::new(connect));
        Self { http, connector, origin }
    }

    /// Sends a request whose URI is only a path and a query. Any status counts as a response.
    pub async fn send(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, ClientError> {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(uri).map_err(|_| ClientError::Broken)?;
        if let Some((_, Some(key))) = self.connector.forwarding() {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, key.clone());
        }
        let connection = capture_connection(&mut request);
        let response = self.http.request(request.map(Full::new)).await.map_err(|error| {
            let cause = error.source().and_then(|cause| cause.downcast_ref().cloned());
            cause.map_or(ClientError::Broken, ClientError::Connect)
        })?;
        if response.extensions().get::<ReuseUntil>().is_some_and(|it| clock::now() >= it.0) {
            connection.connection_metadata().iter().for_each(Connected::poison);
        }
        Ok(response)
    }
}

/// When and how often a request that failed is sent again.
pub struct Backoff {
    pub attempts: u32,
    pub first_delay: Duration,
    /// Each delay is this many times the one before.
    pub factor: u32,
    /// The limit on any delay, including one that `Retry-After` asks for.
    pub max_delay: Duration,
    pub retries_status: fn(u16) -> bool,
}

impl Backoff {
    /// Repeats `send` until it gets a 2xx response, or a status that is not retried, or runs out of
    /// attempts.
    pub async fn deliver<F>(&self, send: impl Fn() -> F) -> Result<Response<Incoming>, ClientError>
    where
        F: Future<Output = Result<Response<Incoming>, ClientError>>,
    {
        let (mut attempt, mut delay) = (1, self.first_delay);
        loop {
            let sent = clock::before(clock::now() + DELIVERY_TIMEOUT, send()).await;
            let (error, retry_after) = match sent.unwrap_or(Err(ClientError::Timeout)) {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let (status, headers) = (response.status().as_u16(), response.headers());
                    if !(self.retries_status)(status) {
                        return Err(ClientError::Status(status));
                    }
                    let error = ProviderError::from_reply(status, headers, b"", clock::wall());
                    (ClientError::Status(status), error.retry_after)
                }
                Err(error) => (error, None),
            };
            if attempt >= self.attempts {
                return Err(error);
            }
            let jittered = delay.mul_f64(0.5 + fastrand::f64() / 2.0);
            tokio::time::sleep(retry_after.unwrap_or(jittered).min(self.max_delay)).await;
            (attempt, delay) = (attempt + 1, delay.saturating_mul(self.factor));
        }
    }
}

/// A connection, with what hyper-util needs to know about it.
struct Socket {
    io: Box<dyn Transport>,
    is_proxied: bool,
    reuse_until: ReuseUntil,
}

/// A busy connection is still replaced after this time, so that a change in DNS is followed.
#[derive(Clone, Copy)]
struct ReuseUntil(Instant);

impl Socket {
    async fn connect(connector: Arc<Connector>) -> Result<TokioIo<Self>, ConnectError> {
        let (timeouts, now) = (Timeouts::default(), clock::now());
        Ok(TokioIo::new(Self {
            io: clock::before(now + timeouts.connect, connector.connect())
                .await
                .ok_or_else(|| ConnectError::Network("the `connect` timeout passed".into()))??,
            is_proxied: connector.forwarding().is_some(),
            reuse_until: ReuseUntil(now + timeouts.connection_age),
        }))
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxied).extra(self.reuse_until)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// How long one attempt at a delivery may take.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
pub const USER_AGENT: &str = concat!("fuseline/", env!("CARGO_PKG_VERSION"));
