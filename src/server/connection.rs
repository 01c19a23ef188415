//! Serves one client connection, over HTTP/1.1 or HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::future::ready;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt as _;
use http::{Method, Request, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::listener::Port;
use super::read_limit::{LimitedReads, ReadLimit, SHORT_READ};
use super::watchdog::{InFlightGuard, Watchdog};
use crate::gateway::Gateway;
use crate::proxy::ClientConnection;
use crate::runtime::clock;
use crate::runtime::wake_flag::poll_when_woken;
use crate::transport::respond::{self, Response, ResponseFuture};
use crate::{admin, proxy};

enum Handler {
    Agents(Arc<ClientConnection>),
    Admin(Arc<Gateway>),
}

impl Handler {
    fn handle(&self, request: Request<Incoming>, in_flight: InFlightGuard) -> ResponseFuture {
        match self {
            _ if head_size(&request) > MAX_HEAD => Box::pin(ready(head_too_large())),
            Self::Agents(client) => proxy::handle(client, request, in_flight),
            Self::Admin(gateway) => {
                let response = admin::handle(Arc::clone(gateway), request);
                Box::pin(response.inspect(move |_| drop(in_flight)))
            }
        }
    }
}

/// A handler's response, made fit for HTTP.
struct Conformed {
    response: ResponseFuture,
    is_head: bool,
    /// Set if the request was large, so that its response decides how the next one is read.
    read_limit: Option<Arc<ReadLimit>>,
}

impl Future for Conformed {
    type Output = Result<Response, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = std::task::ready!(self.response.poll_unpin(cx));
        if let Some(read_limit) = &self.read_limit {
            read_limit.note_large_request(response.body().size_hint().exact().is_none());
        }
        Poll::Ready(Ok(respond::conform(response, self.is_head)))
    }
}

pub(super) async fn serve(
    stream: TcpStream,
    tls: Option<Arc<rustls::ServerConfig>>,
    port: Port,
    gateway: Arc<Gateway>,
    closing: watch::Receiver<bool>,
) {
    // Without this, the kernel would hold an event back to wait for the next.
    let _ = stream.set_nodelay(true);
    let timeout = gateway.snapshot().config.limits.slow_client;
    let Some(tls) = tls else { return serve_http(stream, port, gateway, timeout, closing).await };
    // Boxed, so that plain connections are not sized for TLS.
    Box::pin(async {
        let handshake = TlsAcceptor::from(tls).accept(stream);
        if let Some(Ok(stream)) = clock::before(clock::now() + timeout, handshake).await {
            serve_http(stream, port, gateway, timeout, closing).await;
        }
    })
    .await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    port: Port,
    gateway: Arc<Gateway>,
    timeout: Duration,
    mut closing: watch::Receiver<bool>,
) {
    let (watchdog, read_limit) = (Watchdog::new(), Arc::<ReadLimit>::default());
    let service = service_fn({
        let (watchdog, read_limit) = (Arc::clone(&watchdog), Arc::clone(&read_limit));
        let handler = match port {
            Port::Agents => Handler::Agents(ClientConnection::open(gateway)),
            Port::Admin => Handler::Admin(gateway),
        };
        move |request: Request<Incoming>| {
            let is_large = request.body().size_hint().lower() > SHORT_READ;
            Conformed {
                is_head: request.method() == Method::HEAD,
                read_limit: is_large.then(|| Arc::clone(&read_limit)),
                response: handler.handle(request, watchdog.begin_request()),
            }
        }
    });

    let stream = TokioIo::new(LimitedReads(watchdog.watch(stream), read_limit));
    let mut connection = pin!(PROTOCOLS.serve_connection(stream, service));
    let mut stalled = pin!(watchdog.stalled(timeout));

    let has_stalled = {
        let ending = pin!(async {
            tokio::select! {
                biased;
                () = &mut stalled => true,
                _ = closing.wait_for(|closing| *closing) => false,
            }
        });
        // An error here is the client's own, and it has had whatever answer it could get.
        tokio::select! {
            biased;
            _ = poll_when_woken(connection.as_mut()) => return,
            has_stalled = poll_when_woken(ending) => has_stalled,
        }
    };
    // Even a stalled connection is polled once more, so that an HTTP/2 client gets its GOAWAY.
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        _ = connection => {}
        () = ready(()), if has_stalled => {}
        () = stalled, if !has_stalled => {}
    }
}

/// Hyper's own limit is on its read buffer, which one large read can overshoot.
fn head_size(request: &Request<Incoming>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    target + fields.sum::<usize>()
}

fn head_too_large() -> Response {
    let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    respond::typed(status, "text/plain", "The request's head is larger than 64 KiB.\n")
}

static PROTOCOLS: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEAD).header_read_timeout(None);
    builder.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(MAX_STREAMS);
    builder
});

/// A larger request head gets status 431.
const MAX_HEAD: usize = 64 * 1024;
const MAX_STREAMS: u32 = 256;
