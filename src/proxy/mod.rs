//! The agents' port.
//!
//! A request is a model [`call`], a call to a tool [`service`], or a question about [`models`] or its
//! own [`workflow`]. With an `Idempotency-Key`, the first two are made only [`once`].
//!
//! The rest is what those share. On the way in: [`credentials`], the body's [`intake`], the
//! [`deadline`], and the workflow's [`standing`] and [`tools`]. On the way out: [`headers`], a whole
//! reply from [`respond`], or a stream through an [`outlet`]. Whatever goes wrong is a [`failure`] or
//! an [`interruption`], and every decision is noted on the request's [`trail`].

mod call;
mod credentials;
mod deadline;
mod failure;
mod headers;
mod intake;
mod interruption;
mod models;
mod once;
mod outlet;
pub mod respond;
mod service;
mod standing;
mod tools;
mod trail;
mod workflow;

use std::sync::Arc;

use http::{Method, Request, StatusCode, header};
use hyper::body::Incoming;

pub use self::intake::Intake;
pub use self::models::ModelCache;
pub use self::once::Flights;
use self::respond::Response;
use self::trail::Trail;
use crate::api::{Api, Endpoint};
use crate::gateway::Gateway;
use crate::refusal::{Kind, Reason, Refusal};

/// Answers one request. `presence` is held for as long as work on it goes on.
pub async fn handle(
    gateway: Arc<Gateway>,
    request: Request<Incoming>,
    presence: impl Send + Sync + 'static,
) -> Response {
    let (mut head, body) = request.into_parts();
    let mut body = Intake::new(body);
    let mut trail = Trail::begin(gateway);
    let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
    let endpoint = Endpoint::parse(path, query);
    let api = endpoint.as_ref().map_or_else(|| likely_api(&head), |endpoint| endpoint.api);

    if head
        .headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        // This status is what makes Codex move to POST at once.
        let mut response =
            trail.refuse(api, &Refusal::invalid("WebSockets are not served. Use POST."));
        *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
        return response;
    }

    if (endpoint.is_some() && head.method == Method::POST) || path.starts_with(service::PREFIX) {
        trail.begin_trace((&head.method, endpoint.as_ref()), &mut head.headers);
    }
    let answered = match (&head.method, path, endpoint) {
        (&Method::POST, _, Some(endpoint)) => {
            match call::admit(&mut trail, &head, endpoint, &mut body).await {
                Ok(mut admitted) => match admitted.key.take() {
                    Some(key) => {
                        Box::pin(call::once(&trail, *key, admitted, Box::new(presence))).await
                    }
                    None => {
                        drop(head);
                        return call::Call::new(trail, admitted).respond(presence).await;
                    }
                },
                Err(refusal) => Err(refusal),
            }
        }
        _ if path.starts_with(service::PREFIX) => {
            Box::pin(service::handle(&mut trail, &head, &mut body, Box::new(presence))).await
        }
        (&Method::GET, "/v1/models" | "/v1beta/models", _) => {
            Box::pin(models::list(&mut trail, &head, api)).await
        }
        (&Method::GET, "/fuseline/v1/workflow", _) => workflow::status(&mut trail, &head).await,
        (&Method::POST, "/fuseline/v1/envelopes", _) => {
            Box::pin(workflow::mint_child(&mut trail, &head, &mut body)).await
        }
        _ => Err(Refusal::new(
            Reason::NotFound,
            "The gateway serves no such method and path. An OpenAI base URL ends in /v1; \
             an Anthropic or Gemini one does not.",
        )),
    };
    match answered {
        Ok(response) => trail.stamp(response),
        Err(refusal) => {
            // A workflow that is stopped at its first call must be there for a person to ask about.
            if refusal.reason.kind() == Kind::Terminal && trail.claims.is_some() {
                let _ = Box::pin(trail.gateway.store.enrol(&trail.chain())).await;
            }
            trail.refuse(api, &refusal)
        }
    }
}

/// Which form an answer should take, on a path that belongs to no one API.
fn likely_api(head: &http::request::Parts) -> Api {
    let is_google =
        head.uri.path().starts_with("/v1beta/") || head.headers.contains_key("x-goog-api-key");
    if is_google { Api::Gemini } else { Api::Chat }
}
