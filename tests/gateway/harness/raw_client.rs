//! A client that writes exactly what it is told to, however unfinished.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::response::{OpenResponse, Response};
use super::wait::with_timeout;

pub struct RawClient(TcpStream);

impl RawClient {
    pub async fn connect(address: SocketAddr) -> Self {
        Self(TcpStream::connect(address).await.unwrap())
    }

    /// Sends the head of a Chat call, whose body is framed by the header `framing`.
    pub async fn post(address: SocketAddr, envelope: &str, framing: &str) -> Self {
        let mut client = Self::connect(address).await;
        client
            .write(format!(
                "POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\n\
             authorization: Bearer {envelope}\r\n{framing}\r\n\r\n"
            ))
            .await;
        client
    }

    /// Sends a Chat call whose body never comes.
    pub async fn post_unfinished_over_http2(address: SocketAddr, envelope: &str) -> Response {
        let io = TokioIo::new(Self::connect(address).await.0);
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("http://gateway/v1/chat/completions")
            .header("authorization", format!("Bearer {envelope}"));
        let response = sender.send_request(request.body(Unfinished).unwrap());
        OpenResponse::new(with_timeout("the gateway answers", response).await.unwrap())
            .finish()
            .await
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        with_timeout("the gateway reads", self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    pub async fn read_until(&mut self, text: &str) -> String {
        let mut received = Vec::new();
        loop {
            let read = with_timeout("the gateway writes", self.0.read_buf(&mut received)).await;
            let so_far = String::from_utf8_lossy(&received);
            if so_far.contains(text) {
                return so_far.into_owned();
            }
            assert!(read.unwrap() > 0, "the connection closed without {text:?}: {so_far}");
        }
    }

    /// Waits for the gateway to hang up, by a close or a reset.
    pub async fn closed(mut self) {
        let _ = with_timeout("the gateway hangs up", self.0.read_to_end(&mut Vec::new())).await;
    }
}

struct Unfinished;

impl Body for Unfinished {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<std::io::Result<Frame<Bytes>>>> {
        Poll::Pending
    }
}
