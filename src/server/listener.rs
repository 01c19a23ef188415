//! Accepts connections, up to a limit, and tells them when to close.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};

use super::connection;
use super::supervisor::Supervisor;
use crate::dialect::{self, Api};
use crate::error::{Reason, Refusal};
use crate::gateway::Gateway;
use crate::runtime::clock;
use crate::runtime::tasks::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    Agents,
    Admin,
}

pub(super) struct Listener {
    pub address: SocketAddr,
    /// Each connection holds a receiver, so this also counts them.
    closing: watch::Sender<bool>,
    /// Runs the loop that accepts connections, until it is taken out.
    accepting: Mutex<Option<Supervisor>>,
}

impl Listener {
    pub fn start(socket: TcpListener, port: Port, gateway: &Arc<Gateway>) -> io::Result<Self> {
        let (address, closing) = (socket.local_addr()?, watch::Sender::new(false));
        let mut accepting = Supervisor::new(gateway.metrics.task_restarts.clone());
        let (socket, gateway, sender) = (Arc::new(socket), Arc::clone(gateway), closing.clone());
        accepting.run(Task::new("accept", move || {
            accept(Arc::clone(&socket), port, Arc::clone(&gateway), sender.clone())
        }));
        Ok(Self { address, closing, accepting: Mutex::new(Some(accepting)) })
    }

    /// Stops accepting, and resolves once every connection has finished its requests.
    pub async fn close(&self) {
        self.accepting.lock().take();
        self.closing.send_replace(true);
        self.closing.closed().await;
    }
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(
    socket: Arc<TcpListener>,
    port: Port,
    gateway: Arc<Gateway>,
    closing: watch::Sender<bool>,
) {
    let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
    let mut is_failing = false;
    loop {
        let stream = match socket.accept().await {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            // Most likely there are no descriptors left. Connections wait in the backlog meanwhile.
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::error!(%error, "cannot accept connections");
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        is_failing = false;

        let snapshot = gateway.snapshot();
        let (limit, tls) = match port {
            Port::Agents => (snapshot.config.limits.connections.get(), snapshot.config.tls.clone()),
            Port::Admin => (MAX_ADMIN_CONNECTIONS, snapshot.config.admin_tls.clone()),
        };
        if closing.receiver_count() < limit {
            tokio::spawn(connection::serve(
                stream,
                tls,
                port,
                Arc::clone(&gateway),
                closing.subscribe(),
            ));
            continue;
        }
        gateway.metrics.count_refusal(Reason::Overloaded);
        // Saying why over TLS would cost a handshake, which is what there is no room for.
        if let (None, Ok(permit)) = (tls, Arc::clone(&refusing).try_acquire_owned()) {
            tokio::spawn(async move {
                clock::before(clock::now() + Duration::from_secs(1), refuse(stream)).await;
                drop(permit);
            });
        }
    }
}

async fn refuse(mut stream: TcpStream) -> io::Result<()> {
    let message =
        "The gateway has as many connections as `limits.connections` allows. Try again shortly.";
    let body = dialect::error::body(
        Api::Chat,
        &Refusal::new(Reason::Overloaded, message).at_limit("connections"),
    );
    let body = body.to_string();
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         retry-after: 1\r\nx-fuseline-reason: overloaded\r\nconnection: close\r\n\r\n{body}",
        body.len(),
    );
    // Clients drop a response that comes before their request, or that a reset follows.
    let mut discarded = [0; 1024];
    let _ = stream.read(&mut discarded).await?;
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await?;
    while stream.read(&mut discarded).await? > 0 {}
    Ok(())
}

const BACKLOG: u32 = 4096;
const MAX_ADMIN_CONNECTIONS: usize = 512;
/// Past this many connections that are being told why, others are simply closed.
const MAX_REFUSING: usize = 256;
