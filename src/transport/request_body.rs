//! Reads a request's body, within limits on its size and its speed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::runtime::memory::{Buffer, MemoryBudget, Overflow, Purpose};

/// A body that has not been read yet.
pub struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }

    /// The client may pause for `timeout` at a time, and must keep up a minimal pace beyond it.
    pub async fn read(&mut self, mut buffer: Buffer, timeout: Duration) -> Result<Bytes, Refusal> {
        let Some(body) = &mut self.0 else { return Ok(Bytes::new()) };
        let announced = body.size_hint().exact().unwrap_or(0);
        buffer.expect(announced.try_into().unwrap_or(usize::MAX))?;

        let mut start = None;
        while !body.is_end_stream() {
            let (now, earned) = (clock::now(), (buffer.len() / MIN_BYTES_PER_SECOND) as u64);
            let due = now.min(*start.get_or_insert(now) + Duration::from_secs(earned)) + timeout;
            let frame = match clock::before(due, body.frame()).await {
                Some(Some(Ok(frame))) => frame,
                Some(None) => break,
                Some(Some(Err(_))) => {
                    return Err(Refusal::invalid(
                        "The request body was cut short. Send the request again.",
                    ));
                }
                None => {
                    self.0 = None;
                    return Err(Refusal::invalid(
                        "The request body came too slowly. Send it faster, or raise \
                         `slow_client` under [limits].",
                    )
                    .at_limit("slow_client"));
                }
            };
            buffer.extend(frame.data_ref().map_or(&[], |data| data))?;
        }
        self.0 = None;
        Ok(buffer.freeze())
    }

    /// Reads the small JSON object that the gateway's own routes take. No body is an empty one.
    pub async fn read_object(
        &mut self,
        memory: &Arc<MemoryBudget>,
        timeout: Duration,
    ) -> Result<Map<String, Value>, Refusal> {
        let body = self.read(memory.buffer(Purpose::Request, LARGEST_OBJECT), timeout).await?;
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
impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(clock::before(clock::now() + LINGER, discard));
        }
    }
}

impl From<Overflow> for Refusal {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Body => Self::new(
                Reason::RequestTooLarge,
                "The request body is larger than this gateway's `request_body` or `buffered_total` \
                 allows. Send less, or raise them under [limits].",
            )
            .at_limit("request_body"),
            Overflow::Total => Self::new(
                Reason::Overloaded,
                "The gateway's buffers are full, or this workflow is using its whole share of \
                 them. Try again shortly. If this keeps happening, raise `buffered_total` under \
                 [limits].",
            )
            .at_limit("buffered_total"),
        }
    }
}

const LARGEST_OBJECT: usize = 64 * 1024;
const MIN_BYTES_PER_SECOND: usize = 16 * 1024;
const LINGER: Duration = Duration::from_secs(5);
