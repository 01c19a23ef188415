//! A scriptable provider on a free loopback port. It writes HTTP/1.1 by hand, so a test decides
//! every byte, every pause and how the connection ends.

mod connection;
mod received;
mod reply;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use self::received::Received;
pub use self::reply::{Gate, Reply};
use super::eventually;
use super::tls::Identity;

pub struct Provider {
    base_url: String,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

struct State {
    queued: VecDeque<Reply>,
    default_reply: Box<dyn Fn(&Received) -> Reply + Send>,
    requests: Vec<Received>,
    connections: usize,
    abandoned: usize,
}

impl Provider {
    /// Answers each generation request with the default [`super::Answer`] in that request's API.
    pub fn healthy() -> Self {
        Self::listen(None)
    }

    pub fn healthy_over_tls(identity: &Identity) -> Self {
        Self::listen(Some(identity.acceptor()))
    }

    pub fn replying(reply: Reply) -> Self {
        let provider = Self::healthy();
        provider.always(reply);
        provider
    }

    /// Refuses connections. The port stays bound, so no other test can come to own it.
    pub fn unreachable() -> Self {
        let (socket, address) = bind();
        let server = tokio::spawn(async move {
            let _bound = socket;
            std::future::pending().await
        });
        Self { base_url: format!("http://{address}/v1"), state: State::new(), server }
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let (socket, address) = bind();
        let listener = socket.listen(1024).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let state = State::new();
        let shared = Arc::clone(&state);
        let server = tokio::spawn(async move {
            // Owned here, so that the connections end with the provider.
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                shared.lock().connections += 1;
                connections.spawn(connection::serve(stream, tls.clone(), Arc::clone(&shared)));
            }
        });
        Self { base_url: format!("{scheme}://{address}/v1"), state, server }
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// Queues a reply for one request. The queue is used up before the default reply.
    pub fn once(&self, reply: Reply) {
        self.state.lock().queued.push_back(reply);
    }

    /// Sets the default reply.
    pub fn always(&self, reply: Reply) {
        self.answer_with(move |_| reply.clone());
    }

    /// Sets the default reply to one that depends on the request.
    pub fn answer_with(&self, reply: impl Fn(&Received) -> Reply + Send + 'static) {
        self.state.lock().default_reply = Box::new(reply);
    }

    /// Makes the default reply a healthy one again.
    pub fn recover(&self) {
        self.answer_with(Received::healthy_reply);
    }

    pub fn calls(&self) -> usize {
        self.state.lock().requests.len()
    }

    /// Waits until at least `count` requests have arrived.
    pub async fn called(&self, count: usize) {
        eventually(&format!("the provider has {count} calls"), async || self.calls() >= count)
            .await;
    }

    #[track_caller]
    pub fn last(&self) -> Received {
        self.state.lock().requests.last().expect("the provider was never called").clone()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.state.lock().requests.iter().map(|request| request.body.clone()).collect()
    }

    /// Connections accepted so far, whether or not they carried a request.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// Replies that the gateway hung up on before they were finished.
    pub fn abandoned(&self) -> usize {
        self.state.lock().abandoned
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl State {
    fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            queued: VecDeque::new(),
            default_reply: Box::new(Received::healthy_reply),
            requests: Vec::new(),
            connections: 0,
            abandoned: 0,
        }))
    }

    fn reply_to(&mut self, request: Received) -> Reply {
        let reply = self.queued.pop_front().unwrap_or_else(|| (self.default_reply)(&request));
        self.requests.push(request);
        reply
    }
}

fn bind() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
