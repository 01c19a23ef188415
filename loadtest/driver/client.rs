//! The clients. Every reply is compared, byte for byte, with what the provider sends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::envelopes::Envelopes;
use crate::payload::{EVENT, LAST_EVENTS, REPLY, Request};

#[derive(Clone)]
pub struct Load {
    pub address: SocketAddr,
    pub request: Arc<Request>,
    pub envelopes: Envelopes,
    pub metering: Metering,
}

/// Whether replies must show that the call was counted against its envelope.
#[derive(Clone, Copy, PartialEq)]
pub enum Metering {
    On,
    Off,
}

impl Load {
    /// Makes `calls` unstreamed calls, each connection sending its next as soon as it can.
    pub async fn call(&self, calls: usize, connections: usize) -> Result<Latencies> {
        let mut clients = JoinSet::new();
        for first in 0..connections {
            clients.spawn(self.clone().call_in_turn((first..calls).step_by(connections)));
        }
        let mut latencies = Vec::with_capacity(calls);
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
            let mut reader = EventReader { body, unread: BytesMut::new() };
            ensure!(reader.next().await? == EVENT, "a stream's first event is not the provider's");
            streams.events.fetch_add(1, Relaxed);
            streams.readers.spawn(reader.read_to_end(streams.events.clone()));
        }
        Ok(streams)
    }

    async fn call_in_turn(self, numbers: impl Iterator<Item = usize>) -> Result<Vec<Duration>> {
        let mut connection = self.connect().await?;
        let mut latencies = Vec::new();
        for number in numbers {
            let start = Instant::now();
            let body = self.send(&mut connection, number, &self.request.plain).await?;
            let reply = body.collect().await?.to_bytes();
            latencies.push(start.elapsed());
            ensure!(reply == REPLY, "not the provider's reply: {reply:?}");
        }
        Ok(latencies)
    }

    async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }

    async fn send(
        &self,
        connection: &mut Connection,
        call: usize,
        body: &Bytes,
    ) -> Result<Incoming> {
        let request = http::Request::post("/v1/chat/completions")
            .header(HOST, HeaderValue::from_static("localhost"))
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(AUTHORIZATION, self.envelopes.bearer(call))
            .body(Full::new(body.clone()))?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        if head.status != StatusCode::OK {
            bail!("{}: {:?}", head.status, body.collect().await?.to_bytes());
        }
        let counted = head.headers.contains_key("x-fuseline-iteration");
        ensure!(counted || self.metering == Metering::Off, "the call was not metered");
        Ok(body)
    }
}

type Connection = SendRequest<Full<Bytes>>;

/// Sorted, and never empty.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn percentile(&self, rank: usize) -> Duration {
        self.0[(self.0.len() * rank).div_ceil(100) - 1]
    }
}

#[derive(Default)]
pub struct Streams {
    readers: JoinSet<Result<()>>,
    events: Arc<AtomicUsize>,
}

impl Streams {
    /// Content events received so far, over all streams.
    pub fn events(&self) -> usize {
        self.events.load(Relaxed)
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
}

impl EventReader {
    async fn read_to_end(mut self, events: Arc<AtomicUsize>) -> Result<()> {
        let mut event = self.next().await?;
        while event == EVENT {
            events.fetch_add(1, Relaxed);
            event = self.next().await?;
        }
        let mut ending = event;
        ending.extend_from_slice(&self.unread);
        ending.extend_from_slice(&self.body.collect().await?.to_bytes());
        ensure!(ending == LAST_EVENTS, "not the provider's last events: {ending:?}");
        Ok(())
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
