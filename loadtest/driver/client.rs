//! The clients. Every reply is compared with what the provider sends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::payload::{EVENT, EVENT_TEXT, Fidelity, LAST_EVENTS, REPLY_TEXT, Request};
use crate::tls::{Socket, Tls};

#[derive(Clone)]
pub struct Load {
    pub address: SocketAddr,
    pub tls: Option<Tls>,
    pub request: Arc<Request>,
    pub headers: HeaderMap,
    pub bearers: Bearers,
    pub metering: Metering,
    pub fidelity: Fidelity,
    pub pause: Option<Pause>,
}

/// Blocks the driver until it is time to send.
pub type Pause = Arc<dyn Fn() + Send + Sync>;

/// The `Authorization` header for each call, by its number.
pub type Bearers = Arc<dyn Fn(usize) -> Result<HeaderValue> + Send + Sync>;

/// A load goes on until it has both made this many calls and taken this long.
#[derive(Clone, Copy)]
pub struct Extent {
    pub calls: usize,
    pub time: Duration,
}

impl Extent {
    pub fn calls(calls: usize) -> Self {
        Self { calls, time: Duration::ZERO }
    }
}

/// Whether replies must show that the call was counted against its envelope.
#[derive(Clone, Copy, PartialEq)]
pub enum Metering {
    On,
    Off,
}

impl Load {
    /// Makes unstreamed calls, each connection sending its next as soon as it can.
    pub async fn call(&self, extent: Extent, connections: usize) -> Result<Latencies> {
        let end = Instant::now() + extent.time;
        let due = move |&number: &usize| number < extent.calls || Instant::now() < end;
        let mut clients = JoinSet::new();
        for first in 0..connections {
            let numbers = (first..).step_by(connections).take_while(due);
            clients.spawn(self.clone().call_in_turn(numbers));
        }
        let mut latencies = Vec::with_capacity(extent.calls);
        while let Some(client) = clients.join_next().await {
            latencies.extend(client??);
        }
        latencies.sort_unstable();
        Ok(Latencies(latencies))
    }

    /// Opens streams one after another, each as far as its first event.
    pub async fn open_streams(&self, count: usize) -> Result<Streams> {
        let mut streams = Streams::default();
        for number in 0..count {
            let mut connection = self.connect().await?;
            let body = self.send(&mut connection, number, &self.request.streamed).await?;
            let mut reader = EventReader { body, unread: BytesMut::new(), fidelity: self.fidelity };
            let first = reader.next().await?;
            ensure!(reader.is_content(&first), "not the provider's first event: {first:?}");
            streams.tally.lock().events += 1;
            streams.readers.spawn(reader.read_to_end(streams.tally.clone()));
        }
        Ok(streams)
    }

    async fn call_in_turn(self, numbers: impl Iterator<Item = usize>) -> Result<Vec<Duration>> {
        let mut connection = self.connect().await?;
        let mut latencies = Vec::new();
        for number in numbers {
            self.pause.iter().for_each(|pause| pause());
            let start = Instant::now();
            let body = self.send(&mut connection, number, &self.request.plain).await?;
            let reply = body.collect().await?.to_bytes();
            latencies.push(start.elapsed());
            ensure!(
                is_faithful(self.fidelity, &reply, self.request.reply, REPLY_TEXT),
                "not the provider's reply: {reply:?}"
            );
        }
        Ok(latencies)
    }

    async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => handshake(tls.connect(socket).await?).await,
            None => handshake(socket).await,
        }
    }

    async fn send(
        &self,
        connection: &mut Connection,
        call: usize,
        body: &Bytes,
    ) -> Result<Incoming> {
        let mut request = http::Request::post(self.request.path)
            .header(HOST, HeaderValue::from_static("localhost"))
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(AUTHORIZATION, (self.bearers)(call)?)
            .body(Full::new(body.clone()))?;
        request.headers_mut().extend(self.headers.clone());
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        if head.status != StatusCode::OK {
            bail!("{}: {:?}", head.status, body.collect().await?.to_bytes());
        }
        let counted = head.headers.contains_key("x-fuseline-iteration");
        ensure!(counted || self.metering == Metering::Off, "the call was not metered");
        ensure!(!head.headers.contains_key("x-fuseline-read-only"), "a workflow is winding down");
        Ok(body)
    }
}

/// A connection without TLS, for requests that are not part of the load.
pub struct Session {
    connection: Connection,
    bearer: String,
}

impl Session {
    pub async fn open(address: SocketAddr, token: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { connection: handshake(socket).await?, bearer: format!("Bearer {token}") })
    }

    /// With a body it is a POST. Anything but a 200 is an error.
    pub async fn fetch(&mut self, path: &str, body: Option<String>) -> Result<String> {
        let request = http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(path)
            .header(HOST, "localhost")
            .header(AUTHORIZATION, &self.bearer)
            .body(Full::from(body.unwrap_or_default()))?;
        self.connection.ready().await?;
        let (head, body) = self.connection.send_request(request).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status == StatusCode::OK, "{path}: {}: {body}", head.status);
        Ok(body)
    }
}

async fn handshake(socket: impl Socket + 'static) -> Result<Connection> {
    let (connection, driver) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

fn is_faithful(fidelity: Fidelity, received: &[u8], sent: &str, gist: &str) -> bool {
    match fidelity {
        Fidelity::Bytes => received == sent.as_bytes(),
        Fidelity::Meaning => memmem::find(received, gist.as_bytes()).is_some(),
    }
}

type Connection = SendRequest<Full<Bytes>>;

/// Sorted, and never empty.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn calls(&self) -> usize {
        self.0.len()
    }

    pub fn percentile(&self, rank: usize) -> Duration {
        self.0[(self.0.len() * rank).div_ceil(100) - 1]
    }
}

#[derive(Default)]
pub struct Streams {
    readers: JoinSet<Result<()>>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    events: usize,
    longest_gap: Duration,
}

impl Streams {
    /// Content events received so far, over all streams.
    pub fn events(&self) -> usize {
        self.tally.lock().events
    }

    /// The longest that any stream has waited from one event to the next.
    pub fn longest_gap(&self) -> Duration {
        self.tally.lock().longest_gap
    }

    /// Waits for every stream to end properly, and returns how many content events arrived.
    pub async fn finish(mut self) -> Result<usize> {
        while let Some(reader) = self.readers.join_next().await {
            reader??;
        }
        Ok(self.events())
    }
}

struct EventReader {
    body: Incoming,
    unread: BytesMut,
    fidelity: Fidelity,
}

impl EventReader {
    async fn read_to_end(mut self, tally: Arc<Mutex<Tally>>) -> Result<()> {
        let mut ending = loop {
            let since = Instant::now();
            let event = self.next().await?;
            let mut tally = tally.lock();
            tally.longest_gap = tally.longest_gap.max(since.elapsed());
            if !self.is_content(&event) {
                break event;
            }
            tally.events += 1;
        };
        ending.extend_from_slice(&self.unread);
        ending.extend_from_slice(&self.body.collect().await?.to_bytes());
        ensure!(
            is_faithful(self.fidelity, &ending, LAST_EVENTS, "[DONE]"),
            "not the provider's last events: {ending:?}"
        );
        Ok(())
    }

    fn is_content(&self, event: &[u8]) -> bool {
        is_faithful(self.fidelity, event, EVENT, EVENT_TEXT)
    }

    /// The next event, leaving out keep-alive comments.
    async fn next(&mut self) -> Result<BytesMut> {
        loop {
            match memmem::find(&self.unread, b"\n\n") {
                Some(end) if self.unread.starts_with(b":") => self.unread.advance(end + 2),
                Some(end) => return Ok(self.unread.split_to(end + 2)),
                None => {
                    let frame = self.body.frame().await.context("a stream ended early")??;
                    self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
            }
        }
    }
}
