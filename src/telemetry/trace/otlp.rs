//! The part of OTLP's protobuf messages that we use. No I/O and no clock.
//!
//! The field numbers are those of <https://github.com/open-telemetry/opentelemetry-proto>. They are
//! declared here because OpenTelemetry's SDK would bring a second HTTP client and a thread for it,
//! and add more to the build and the binary than all of this module.

use bytes::Bytes;
use prost::{Message, Oneof};

use super::context::Context;

/// The body of a request that exports `spans`, each of which is an encoded [`Span`].
pub(super) fn request(service_name: &str, spans: Vec<Bytes>) -> Bytes {
    let version = env!("CARGO_PKG_VERSION");
    let mut attributes = Vec::new();
    attributes.set("service.name", service_name);
    attributes.set("service.version", version);
    let scope = Some(Scope { name: "fuseline".into(), version: version.into() });
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource { attributes }),
        scope_spans: vec![ScopeSpans { scope, spans }],
    }];
    ExportRequest { resource_spans }.encode_to_vec().into()
}

/// How many spans a collector says that it rejected, in the body of a successful response.
pub(super) fn rejected(response: &[u8]) -> u64 {
    let partial = ExportResponse::decode(response).ok().and_then(|it| it.partial_success);
    partial.map_or(0, |it| it.rejected_spans.try_into().unwrap_or(0))
}

/// Times are nanoseconds since the Unix epoch.
#[derive(Message)]
pub(super) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start: u64,
    #[prost(fixed64, tag = "8")]
    end: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
    #[prost(uint32, tag = "12")]
    dropped_events_count: u32,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
    #[prost(fixed32, tag = "16")]
    flags: u32,
}

pub(super) enum Kind {
    Server = 2,
    Client = 3,
}

impl Span {
    pub fn new(kind: Kind, own: Context, parent: Option<Context>, name: String, now: u64) -> Self {
        Self {
            trace_id: own.trace.to_be_bytes().into(),
            span_id: own.span.to_be_bytes().into(),
            parent_span_id: parent.map(|it| it.span.to_be_bytes().into()).unwrap_or_default(),
            name,
            kind: kind as i32,
            start: now,
            flags: own.flags.into(),
            ..Self::default()
        }
    }

    pub fn add_event(&mut self, event: Event) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(event);
        } else {
            self.dropped_events_count = self.dropped_events_count.saturating_add(1);
        }
    }

    pub fn finish(&mut self, error: Option<&str>, now: u64) {
        self.end = now;
        self.status = error.map(|_| Status { code: STATUS_ERROR });
        self.attributes.set_some("error.type", error);
    }
}

#[derive(Message)]
pub(super) struct Event {
    #[prost(fixed64, tag = "1")]
    pub time: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    /// Text, declared as bytes so that a constant need not be copied.
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

pub(super) trait Attributes {
    /// Replaces any earlier value, since keys must be unique.
    fn set(&mut self, key: &'static str, value: impl Into<Scalar>);

    fn set_some(&mut self, key: &'static str, value: Option<impl Into<Scalar>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }
}

impl Attributes for Vec<Attribute> {
    fn set(&mut self, key: &'static str, value: impl Into<Scalar>) {
        self.retain(|attribute| attribute.key != key);
        let value = Some(AnyValue { scalar: Some(value.into()) });
        self.push(Attribute { key: key.into(), value });
    }
}

#[derive(Oneof)]
pub(super) enum Scalar {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}

impl From<&str> for Scalar {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<bool> for Scalar {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<u64> for Scalar {
    fn from(count: u64) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<f64> for Scalar {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "Scalar", tags = "1, 2, 3, 4")]
    scalar: Option<Scalar>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, optional, tag = "1")]
    scope: Option<Scope>,
    /// On the wire, a nested message is its bytes.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_spans: i64,
}

const STATUS_ERROR: i32 = 2;
const MAX_EVENTS: usize = 32;
