//! Which headers and query parameters cross to a service and back. No I/O and no clock.
//!
//! A tool API can use any header, so unlike for a provider, these lists name what may not cross.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;

use crate::config::Service;
use crate::dialect::KeyHeader;
use crate::idempotency::{IDEMPOTENCY_KEY, IdempotencyKey};

/// The base URL's own parameters may hold a key, and cannot be overridden.
pub(super) fn target(service: &Service, path: &str, query: Option<&str>, envelope: &str) -> String {
    let base = &service.upstream;
    let path =
        if path.is_empty() { service.own_path.clone() } else { [&base.base_path, path].concat() };
    let fixed = || pairs(base.base_query.as_deref());
    let is_fixed = |pair: &str| fixed().any(|own| name(own) == name(pair));
    // Some servers also split a query at a semicolon.
    let may_pass = |pair: &&str| !pair.contains(envelope) && !pair.split(';').any(is_fixed);
    let query: Vec<_> = fixed().chain(pairs(query).filter(may_pass)).collect();
    if query.is_empty() { path } else { format!("{path}?{}", query.join("&")) }
}

/// Several web frameworks take a request's real method from its query.
pub(super) fn overrides_method(query: Option<&str>) -> bool {
    let names = query.into_iter().flat_map(|query| query.split(['&', ';'])).map(name);
    names.into_iter().any(|name| {
        name.ends_with("_method") && name.starts_with(['_', '.', ' ', '+'])
            || name.contains("method-override")
            || name == "$httpmethod"
    })
}

pub(super) fn outgoing(
    service: &Service,
    incoming: &HeaderMap,
    envelope: &str,
    key: Option<&IdempotencyKey>,
) -> HeaderMap {
    let may_cross = |name: &HeaderName, value: &HeaderValue| {
        let spelled = spelling(name);
        let mut configured = service.key_header.iter().chain(service.upstream.headers.keys());
        !is_for_one_hop(name, incoming)
            && !KeyHeader::ALL.iter().any(|place| place.name() == *spelled)
            && !configured.any(|own| spelling(own) == spelled)
            && !NOT_THE_AGENTS.contains(&&*spelled)
            && !["x-fuseline-", "x-forwarded-", "x-original-", "x-http-method"]
                .iter()
                .any(|it| spelled.starts_with(it))
            && memchr::memmem::find(value.as_bytes(), envelope.as_bytes()).is_none()
    };
    let crossing = incoming.iter().filter(|(name, value)| may_cross(name, value));
    let mut headers: HeaderMap =
        crossing.map(|(name, value)| (name.clone(), value.clone())).collect();
    // A compressed reply could be neither filtered nor framed.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // To the service every workflow is one customer, so it gets a key that no two of them share.
    if let Some(scoped) = key.and_then(|key| HeaderValue::from_str(key.store_key.as_str()).ok()) {
        headers.insert(IDEMPOTENCY_KEY, scoped);
    }
    if let Some(secret) = &service.upstream.key {
        let name = service.key_header.clone().unwrap_or(header::AUTHORIZATION);
        let scheme = if service.key_header.is_none() { "Bearer " } else { "" };
        if let Ok(mut value) = HeaderValue::try_from([scheme, secret.expose()].concat()) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }
    headers.extend(service.upstream.headers.clone());
    headers
}

/// A cookie could stand for the service's key.
pub(super) fn relayed(reply: &HeaderMap, keeps_length: bool) -> HeaderMap {
    let may_cross = |name: &HeaderName| {
        !is_for_one_hop(name, reply)
            && !matches!(name.as_str(), "set-cookie" | "alt-svc" | "strict-transport-security")
            && !name.as_str().starts_with("x-fuseline-")
            && (keeps_length || name != header::CONTENT_LENGTH)
    };
    reply
        .iter()
        .filter(|(name, _)| may_cross(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn is_for_one_hop(name: &HeaderName, all: &HeaderMap) -> bool {
    let mut listed = all
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|it| it.to_str().ok())
        .flat_map(|it| it.split(','));
    matches!(
        name.as_str(),
        "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
    ) || name.as_str().starts_with("proxy-")
        || listed.any(|listed| listed.trim().eq_ignore_ascii_case(name.as_str()))
}

/// CGI and its heirs read an underscore as a hyphen.
fn spelling(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn pairs(query: Option<&str>) -> impl Iterator<Item = &str> {
    query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty())
}

fn name(pair: &str) -> String {
    percent_decode_str(pair.split('=').next().unwrap_or(pair)).decode_utf8_lossy().to_lowercase()
}

/// What the gateway sets itself, and what would change a request's method, path or sender.
const NOT_THE_AGENTS: &[&str] = &[
    "host",
    "content-length",
    "expect",
    "cookie",
    "forwarded",
    "x-real-ip",
    "x-method-override",
    "x-rewrite-url",
    IDEMPOTENCY_KEY,
];
