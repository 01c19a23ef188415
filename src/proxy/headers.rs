//! Which headers cross the gateway. Both directions go by a list of what may, so that no credential
//! crosses by oversight.

use std::borrow::Cow;
use std::cell::LazyCell;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};

use super::credentials;
use crate::budget::Usd;
use crate::config::{self, Secret};
use crate::dialect::cloud::{Cloud, CloudName, bedrock};
use crate::dialect::headers::{self as api_headers, Recipients};
use crate::dialect::{Api, KeyHeader};
use crate::telemetry::RequestId;
use crate::transport::Payload;
use crate::wire::event_stream;

/// What is kept of a client's request head.
#[derive(Default)]
pub(super) struct Forwarded {
    headers: Vec<(HeaderName, HeaderValue, Recipients)>,
    /// The API whose query flag the client sent, such as Anthropic's `beta=true`.
    flagged_api: Option<Api>,
    /// The caller's own provider key, if the route passes it through.
    pub key: Option<Secret>,
}

/// Whose key a request to an upstream carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyOwner {
    Gateway,
    Caller,
    /// The upstream expects the caller's key, and may not have it.
    Nobody,
}

/// Where, below an upstream's base URL, a request goes.
pub(super) struct Destination<'a> {
    pub upstream: &'a config::Upstream,
    pub api: Api,
    pub path: String,
    pub query: Option<&'a str>,
    pub owner: KeyOwner,
}

impl Forwarded {
    /// `api` is the one that the client called.
    pub fn from(head: &Parts, api: Api, key: Option<Secret>) -> Self {
        // A client may use its key as a session's name, which must not carry it to every upstream.
        let secrets =
            LazyCell::new(|| [credentials::token(head), key.as_ref().map(Secret::expose)]);
        let holds_secret = |value: &HeaderValue| {
            let mut secrets = secrets.iter().flatten();
            secrets.any(|secret| {
                (SHORTEST_SECRET..=value.len()).contains(&secret.len())
                    && memchr::memmem::find(value.as_bytes(), secret.as_bytes()).is_some()
            })
        };
        let kept = head.headers.iter().filter_map(|(name, value)| {
            let recipients = match FORWARDED.contains(&name.as_str()) {
                true => Recipients::All,
                false if bedrock::FORWARDED.contains(&name.as_str()) => Recipients::Bedrock,
                false => api_headers::recipients(name.as_str())?,
            };
            (!holds_secret(value)).then(|| (name.clone(), value.clone(), recipients))
        });
        let has_flag = head.uri.query().is_some_and(|query| api_headers::has_flag(api, query));
        let headers = kept.collect();
        Self { headers, flagged_api: has_flag.then_some(api), key }
    }

    /// Puts these in the place of the client's headers of the same names. An empty one leaves none.
    pub fn replace(&mut self, headers: &HeaderMap) {
        self.headers.retain(|(name, ..)| !headers.contains_key(name));
        let filled = headers.iter().filter(|(_, value)| !value.is_empty());
        self.headers
            .extend(filled.map(|(name, it)| (name.clone(), it.clone(), Recipients::OfItsApi)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.headers.iter().any(|(it, ..)| it == name)
    }

    /// `None` if the path cannot be written as a URI.
    pub fn request(
        &self,
        to: Destination<'_>,
        method: Method,
        body: Payload,
    ) -> Option<http::Request<Payload>> {
        let Destination { upstream, api, mut path, query, owner } = to;
        let rules = &api.profile().headers;
        let cloud = upstream.cloud.as_ref().map(Cloud::name);
        let takes_flag =
            self.flagged_api == Some(api) && !cloud.is_some_and(CloudName::wraps_messages);
        let flag = rules.query_flag.filter(|_| takes_flag);
        for (index, part) in
            [upstream.base_query.as_deref(), query, flag].into_iter().flatten().enumerate()
        {
            path.push(if index == 0 { '?' } else { '&' });
            path.push_str(part);
        }

        let mut headers = HeaderMap::with_capacity(self.headers.len() + 6);
        if method == Method::POST {
            headers.insert(header::CONTENT_TYPE, JSON);
        }
        // Usage cannot be read from a compressed stream.
        headers.insert(header::ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
        let key = if owner == KeyOwner::Caller { &self.key } else { &upstream.key };
        let key = key.as_ref().map(Secret::expose);
        // Azure takes a key for Claude where Anthropic does.
        let own_header = upstream.auth_header.filter(|it| {
            (cloud, *it) != (Some(CloudName::Azure), KeyHeader::ApiKey)
                || !path.contains("/anthropic/")
        });
        let key = key.map(|key| (key, own_header.unwrap_or(rules.key).for_key(key)));
        // A configured header takes the place of the caller's key, and then the account is not theirs.
        let has_callers_key = owner == KeyOwner::Caller
            && key.is_some_and(|(_, place)| !upstream.headers.contains_key(place.name()));
        for (name, value, recipients) in &self.headers {
            let may_cross = match recipients {
                // Bedrock refuses a type that it does not know, and nobody else knows its own.
                Recipients::All if name == header::ACCEPT => {
                    cloud != Some(CloudName::Bedrock) && value != event_stream::CONTENT_TYPE
                }
                Recipients::All => true,
                Recipients::Bedrock => cloud == Some(CloudName::Bedrock),
                Recipients::OfItsApi => rules.forwards(name.as_str()),
                Recipients::OfCallersKey => has_callers_key,
            };
            if may_cross {
                headers.append(name, value.clone());
            }
        }
        for (name, value) in rules.defaults {
            headers.entry(*name).or_insert(HeaderValue::from_static(value));
        }

        if let Some((key, place)) = key {
            let scheme = if place == KeyHeader::Authorization { "Bearer " } else { "" };
            let mut value = HeaderValue::try_from([scheme, key].concat()).ok()?;
            value.set_sensitive(true);
            headers.insert(place.name(), value);
        }
        for (name, value) in &upstream.headers {
            headers.insert(name, value.clone());
        }

        let mut request = http::Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = Uri::try_from(path).ok()?;
        *request.headers_mut() = headers;
        Some(request)
    }
}

/// The headers of an upstream's reply that its client gets.
pub(super) fn relayed(upstream: &HeaderMap) -> HeaderMap {
    let is_relayed = |name: &str| {
        RELAYED.contains(&name)
            || api_headers::is_relayed(name)
            || name.starts_with("x-amzn-bedrock-")
    };
    let mut headers = HeaderMap::with_capacity(12);
    for (name, value) in upstream.iter().filter(|(name, _)| is_relayed(name.as_str())) {
        headers.append(name, value.clone());
    }
    headers
}

pub(super) fn id(id: RequestId) -> HeaderValue {
    HeaderValue::from_bytes(id.as_bytes()).expect("hex digits are a valid header value")
}

pub(super) fn dollars(amount: Usd) -> HeaderValue {
    HeaderValue::from_bytes(&amount.digits()).expect("a decimal number is a valid header value")
}

pub(super) fn number(number: u64) -> HeaderValue {
    HeaderValue::from_str(itoa::Buffer::new().format(number))
        .expect("digits are a valid header value")
}

/// A name as a header's value. What is not printable ASCII is percent-encoded.
pub(super) fn text(name: &str) -> HeaderValue {
    let encoded = match name.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        true => Cow::Borrowed(name),
        false => percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).into(),
    };
    HeaderValue::from_str(&encoded).expect("controls and non-ASCII bytes have been encoded")
}

/// The client's headers that every upstream gets. Each API's folder lists its own.
const FORWARDED: &[&str] = &[
    "accept",
    "user-agent",
    "traceparent",
    "tracestate",
    "x-client-request-id",
    // These name the calling application.
    "http-referer",
    "x-title",
    "x-openrouter-title",
    "x-openrouter-categories",
    "x-opencode-client",
    // Providers route a conversation by these, whichever API it is in, so that it finds its cache.
    "conversation-id",
    "conversation_id",
    "session-id",
    "session_id",
    "x-affinity",
    "x-conversation-id",
    "x-grok-conv-id",
    "x-multi-turn-session-id",
    "x-opencode-project",
    "x-opencode-request",
    "x-opencode-session",
    "x-opencode-session-id",
    "x-parent-session-id",
    "x-session-affinity",
    "x-session-id",
];
/// The same for an upstream's headers that the client gets.
const RELAYED: &[&str] = &[
    "content-type",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-request-id",
    "x-amzn-requestid",
    "x-amzn-errortype",
    "apim-request-id",
];
/// A shorter key is a placeholder such as `none`, which an ordinary header may hold by chance.
const SHORTEST_SECRET: usize = 12;

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-fuseline-request-id");
pub(super) const UPSTREAM: HeaderName = HeaderName::from_static("x-fuseline-upstream");
pub(super) const MODEL: HeaderName = HeaderName::from_static("x-fuseline-model");
pub(super) const ATTEMPTS: HeaderName = HeaderName::from_static("x-fuseline-attempts");
pub(super) const FALLBACK: HeaderName = HeaderName::from_static("x-fuseline-fallback");
pub(super) const ITERATION: HeaderName = HeaderName::from_static("x-fuseline-iteration");
pub(super) const REPLAYED: HeaderName = HeaderName::from_static("x-fuseline-replayed");
pub(super) const READ_ONLY: HeaderName = HeaderName::from_static("x-fuseline-read-only");
pub(super) const TRUNCATED: HeaderName = HeaderName::from_static("x-fuseline-truncated");
pub(super) const COST: HeaderName = HeaderName::from_static("x-fuseline-cost-usd");
pub(super) const REMAINING: HeaderName = HeaderName::from_static("x-fuseline-remaining-usd");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
