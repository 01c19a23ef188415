//! A reply as it is produced, for any number of callers to read and for the store to keep.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use crate::error::Refusal;

#[derive(Default)]
pub struct ReplayBuffer {
    pub stage: Stage,
    /// A stream is here from its head on. Any other reply comes whole, at the end.
    pub reply: Option<RecordedReply>,
    /// Whether the reply came from the store.
    pub is_stored: bool,
    /// Whether a caller has been told to come back for the reply.
    pub is_awaited: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// The store has not yet said whether the call is to be executed.
    #[default]
    Starting,
    Running,
    /// The execution is over, and its end is being stored.
    Closing,
    Ended,
    /// The reply stopped short.
    Broken,
    Refused(Refusal),
}

#[derive(Clone, Debug)]
pub struct RecordedReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub is_stream: bool,
    pub chunks: Vec<Bytes>,
}

/// What precedes the body in a stored reply, in postcard's encoding. It can never gain a field,
/// because an older build would take that for the start of the body.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    is_stream: bool,
    headers: Vec<(String, Vec<u8>)>,
}

impl Stage {
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Ended | Self::Broken | Self::Refused(_))
    }
}

impl RecordedReply {
    pub fn size(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    pub fn body(&self) -> Bytes {
        match &self.chunks[..] {
            [only] => only.clone(),
            chunks => chunks.concat().into(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let headers =
            self.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        let head = Head {
            status: self.status.as_u16(),
            is_stream: self.is_stream,
            headers: headers.collect(),
        };
        let mut bytes = postcard::to_stdvec(&head).expect("a head has only strings and numbers");
        self.chunks.iter().for_each(|chunk| bytes.extend_from_slice(chunk));
        bytes
    }

    pub fn decode(bytes: &Bytes) -> Option<Self> {
        let (Head { status, is_stream, headers }, body) = postcard::take_from_bytes(bytes).ok()?;
        let header = |(name, value): (String, Vec<u8>)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        Some(Self {
            status: StatusCode::from_u16(status).ok()?,
            headers: headers.into_iter().map(header).collect::<Option<_>>()?,
            chunks: vec![bytes.slice_ref(body)],
            is_stream,
        })
    }
}
