//! A model and a service in one, which counts its calls and reports the same usage for each.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{RwLock, RwLockWriteGuard};

pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 20;

pub struct Provider {
    pub address: SocketAddr,
    calls: AtomicU64,
    paused: RwLock<()>,
}

impl Provider {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let provider = Arc::new(Self { address, calls: 0.into(), paused: RwLock::default() });
        let shared = Arc::clone(&provider);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let provider = Arc::clone(&shared);
                let service = service_fn(move |request| Arc::clone(&provider).answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        provider
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    /// Calls are counted, but get no answer until the guard is dropped.
    pub async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.paused.write().await
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<String>, Infallible> {
        let _ = request.into_body().collect().await;
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        drop(self.paused.read().await);
        let message = json!({"role": "assistant", "content": format!("This is call {number}.")});
        let body = json!({
            "choices": [{"message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
        });
        let response = Response::builder().header("content-type", "application/json");
        Ok(response.body(body.to_string()).unwrap())
    }
}
