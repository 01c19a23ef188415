//! The URLs in a reply's headers, made fit for the agent. No I/O and no clock.

use http::{HeaderMap, HeaderValue, Uri, header};
use percent_encoding::percent_decode_str;

use super::PREFIX;
use crate::config::{Address, Service};
use crate::policy::service_path;

/// No URL keeps a parameter of the base URL, which may hold a key. One that lies under the base URL
/// leads back through the gateway.
pub(super) fn rewrite(service: &Service, headers: &mut HeaderMap) {
    for (name, value) in headers.iter_mut() {
        let text = || String::from_utf8_lossy(value.as_bytes());
        let rewritten = match *name {
            header::LOCATION | header::CONTENT_LOCATION => url(service, &text()),
            header::LINK => list(service, &text()),
            _ => continue,
        };
        if rewritten != text() {
            *value = rewritten.try_into().unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// A `Link` has each of its URLs between angle brackets.
fn list(service: &Service, links: &str) -> String {
    let link = |piece: &str| match piece.strip_suffix('>').and_then(|it| it.rsplit_once('<')) {
        Some((before, target)) => format!("{before}<{}>", url(service, target)),
        None => piece.to_owned(),
    };
    links.split_inclusive('>').map(link).collect()
}

fn url(service: &Service, url: &str) -> String {
    let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let (resource, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let fixed = service.upstream.base_query.iter().flat_map(|query| query.split('&'));
    let is_fixed = |pair: &str| fixed.clone().any(|own| decoded(own) == decoded(pair));
    let pairs = query.strip_prefix('?').into_iter().flat_map(|query| query.split('&'));
    let kept: Vec<_> = pairs.filter(|pair| !is_fixed(pair)).collect();
    // An empty reference would mean the request's own query.
    let mark = if kept.is_empty() && (query.is_empty() || !resource.is_empty()) { "" } else { "?" };
    let own = below_base(service, resource).map(|below| [PREFIX, &service.name, &below].concat());
    [own.as_deref().unwrap_or(resource), mark, &kept.join("&"), fragment].concat()
}

/// `None` also for a relative path, which means the same through the gateway.
fn below_base(service: &Service, resource: &str) -> Option<String> {
    let Address::Network { origin, .. } = &service.upstream.address else { return None };
    let uri: Uri = match resource.starts_with("//") {
        true => format!("{}:{resource}", origin.scheme_str()?).parse().ok()?,
        false => resource.parse().ok()?,
    };
    if !uri.path().starts_with('/') || (uri.host().is_some() && site(&uri) != site(origin)) {
        return None;
    }
    let below = uri.path().strip_prefix(&service.upstream.base_path)?;
    ((below.is_empty() || below.starts_with('/')) && service_path::stays_below(below))
        .then(|| below.to_owned())
}

fn site(uri: &Uri) -> Option<(&str, String, u16)> {
    let scheme = uri.scheme_str()?;
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, uri.host()?.to_ascii_lowercase(), port))
}

/// A server may encode a parameter anew.
fn decoded(pair: &str) -> String {
    percent_decode_str(pair).decode_utf8_lossy().replace('+', " ")
}
