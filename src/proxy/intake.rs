//! Reads a request's body, within limits on its size, its pace and its expansion.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::task::JoinError;

use crate::buffers::{Buffer, Overflow, Purpose};
use crate::clock;
use crate::gateway::Gateway;
use crate::refusal::{Reason, Refusal};

/// A body that has not been read yet.
pub struct Intake(Option<Incoming>);

impl Intake {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }

    /// The client may pause for `patience` at a time, and must keep up a minimal pace beyond it.
    pub async fn read(&mut self, mut buffer: Buffer, patience: Duration) -> Result<Bytes, Refusal> {
        let Some(body) = &mut self.0 else { return Ok(Bytes::new()) };
        let announced = body.size_hint().exact().unwrap_or(0);
        buffer.expect(announced.try_into().unwrap_or(usize::MAX)).map_err(overflow)?;

        let start = clock::now();
        while !body.is_end_stream() {
            let earned = Duration::from_secs((buffer.len() / MIN_BYTES_PER_SECOND) as u64);
            let due = clock::now().min(start + earned) + patience;
            let frame = match clock::before(due, body.frame()).await {
                Some(Some(Ok(frame))) => frame,
                Some(None) => break,
                Some(Some(Err(_))) => {
                    return Err(Refusal::invalid("The request body was cut short."));
                }
                None => {
                    self.0 = None;
                    return Err(Refusal::invalid("The request body came too slowly.")
                        .at_limit("slow_client"));
                }
            };
            buffer.extend(frame.data_ref().map_or(&[], |data| data)).map_err(overflow)?;
        }
        self.0 = None;
        Ok(buffer.take())
    }

    /// Reads the small JSON object that the gateway's own routes take. No body is an empty one.
    pub async fn read_object(&mut self, gateway: &Gateway) -> Result<Map<String, Value>, Refusal> {
        let patience = gateway.snapshot().config.limits.slow_client;
        let body =
            self.read(gateway.buffers.buffer(Purpose::Request, LARGEST_OBJECT), patience).await?;
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        if body.is_empty() {
            return Ok(Map::new());
        }
        let wrong = |cause: &dyn std::fmt::Display| {
            Refusal::invalid(format!("The body must be a JSON object: {cause}."))
        };
        // Member by member, so that a number too large to read is refused by its name.
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_slice(body).map_err(|error| wrong(&error))?;
        let read = |(key, raw): (String, &RawValue)| match serde_json::from_str(raw.get()) {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(Refusal::invalid(format!("`{key}` is out of range."))),
        };
        members.into_iter().map(read).collect()
    }
}

/// Closing a socket with unread bytes resets it, and the client then never sees why it was refused.
/// So a body that was not wanted is read and thrown away, for a short while.
impl Drop for Intake {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(clock::before(clock::now() + LINGER, discard));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Gzip,
    Zstd,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let Some(name) = headers.get(header::CONTENT_ENCODING) else { return Ok(None) };
        match name.as_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(None),
            b"gzip" | b"x-gzip" => Ok(Some(Self::Gzip)),
            b"zstd" => Ok(Some(Self::Zstd)),
            _ => Err(Refusal::invalid("Content-Encoding must be gzip, zstd or identity.")),
        }
    }

    /// Stops as soon as the output passes the buffer's limit.
    pub async fn decode(self, encoded: Bytes, buffer: Buffer) -> Result<Bytes, DecodeError> {
        sized_work(usize::MAX, move || self.decode_here(&encoded, buffer)).await
    }

    fn decode_here(self, encoded: &[u8], mut buffer: Buffer) -> Result<Bytes, DecodeError> {
        let corrupt = |_| DecodeError::Corrupt;
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(encoded)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(encoded).map_err(corrupt)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).map_err(corrupt)?;
                Box::new(decoder)
            }
        };
        let mut block = [0; 32 * 1024];
        loop {
            match decoder.read(&mut block).map_err(corrupt)? {
                0 => return Ok(buffer.take()),
                length => buffer.extend(&block[..length]).map_err(DecodeError::Overflow)?,
            }
        }
    }
}

pub(super) enum DecodeError {
    Corrupt,
    Overflow(Overflow),
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Corrupt => {
                Self::invalid("The body does not decode as its Content-Encoding says.")
            }
            DecodeError::Overflow(which) => overflow(which),
        }
    }
}

/// Does work on `size` bytes, on a thread of its own if it is long enough to stall other streams.
pub(super) async fn sized_work<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size <= LARGEST_INLINE {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub(super) fn overflow(overflow: Overflow) -> Refusal {
    match overflow {
        Overflow::Body => Refusal::new(
            Reason::RequestTooLarge,
            "The request body is larger than this gateway's `request_body` or `buffered_total` allows.",
        )
        .at_limit("request_body"),
        Overflow::Total => {
            Refusal::new(Reason::Overloaded, "The gateway's buffers are full. Try again shortly.")
                .at_limit("buffered_total")
        }
    }
}

const LARGEST_OBJECT: usize = 64 * 1024;
/// Work on this much holds other streams up for about a tenth of a millisecond.
const LARGEST_INLINE: usize = 512 << 10;
const MIN_BYTES_PER_SECOND: usize = 16 * 1024;
const LINGER: Duration = Duration::from_secs(5);
/// 8 MiB, the most that RFC 9659 allows in HTTP.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;
