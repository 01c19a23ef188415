//! Responses. A refusal becomes HTTP here and nowhere else.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Body as _;

use super::encoding::Encoding;
use super::stream::Events;
use crate::dialect::{self, Api};
use crate::error::{Kind, Refusal};

pub type Body = Either<Full<Bytes>, Events>;
pub type Response = http::Response<Body>;
pub type ResponseFuture = BoxFuture<'static, Response>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

pub fn typed(status: StatusCode, content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    let mut response = Response::new(whole(bytes));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &impl serde::Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("our responses have only strings as keys");
    typed(StatusCode::OK, "application/json", body)
}

pub fn refusal(api: Api, refusal: &Refusal) -> Response {
    let mut response = json(&dialect::error::body(api, refusal));
    *response.status_mut() = refusal.status;
    let headers = response.headers_mut();
    headers.insert(REASON, HeaderValue::from_static(refusal.reason.as_str()));
    if !matches!(refusal.reason.kind(), Kind::Temporary | Kind::Expired) {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    if let Some(delay) = refusal.retry_after {
        headers.insert(header::RETRY_AFTER, (delay.as_secs_f64().ceil() as u64).max(1).into());
    }
    if refusal.status == StatusCode::UNSUPPORTED_MEDIA_TYPE {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(Encoding::ACCEPTED));
    }
    response
}

/// Applies HTTP's rules for every response, whether the gateway wrote it or relays it.
pub fn conform(mut response: Response, is_head: bool) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer realm=\"fuseline\"");
        response.headers_mut().entry(header::WWW_AUTHENTICATE).or_insert(challenge);
    }
    // hyper leaves the body out by itself only in HTTP/1.
    if is_head && let Some(length @ 1..) = response.body().size_hint().exact() {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        *response.body_mut() = whole(Bytes::new());
    }
    response
}

pub const REASON: HeaderName = HeaderName::from_static("x-fuseline-reason");
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
