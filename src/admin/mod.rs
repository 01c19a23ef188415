//! The admin port: probes, metrics and the console's files for anyone, and the admin API for
//! whoever has its token.

mod console;
mod health;
mod listing;
mod page;
mod tickets;
mod upstreams;
mod workflows;

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use serde_json::Value;

use self::page::Query;
use crate::dialect::Api;
use crate::error::{Reason, Refusal};
use crate::gateway::Gateway;
use crate::tickets::Resolution;
use crate::transport::RequestBody;
use crate::transport::respond::{self, Response};

pub async fn handle(gateway: Arc<Gateway>, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let mut body = RequestBody::new(body);
    match (&head.method, head.uri.path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => respond::typed(StatusCode::OK, TEXT, "ok\n"),
        (&Method::GET | &Method::HEAD, "/readyz") => match health::why_not_ready(&gateway) {
            None => respond::typed(StatusCode::OK, TEXT, "ready\n"),
            Some(why) => respond::typed(StatusCode::SERVICE_UNAVAILABLE, TEXT, why),
        },
        (&Method::GET, "/metrics") => {
            respond::typed(StatusCode::OK, prometheus::TEXT_FORMAT, health::metrics(&gateway))
        }
        (&Method::GET | &Method::HEAD, path) if let Some(file) = console::file(path) => file,
        _ => {
            let mut response = match api(&gateway, &head, &mut body).await {
                Ok(answer) => respond::json(&answer),
                Err(refusal) => respond::refusal(Api::Chat, &refusal),
            };
            response
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            response
        }
    }
}

async fn api(
    gateway: &Arc<Gateway>,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Value, Refusal> {
    let no_route = || Refusal::new(Reason::NotFound, "The admin port has no such route.");
    let path = head.uri.path().strip_prefix("/admin/v1/").ok_or_else(no_route)?;
    authorize(gateway, head)?;

    let slow_client = gateway.snapshot().config.limits.slow_client;
    let query = Query::parse(head.uri.query().unwrap_or_default());
    // No name holds a slash, so an escaped slash is a separator too. A browser has no other way
    // to name a workflow that is called `..`.
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = path.trim_end_matches('/').split('/').collect();
    match (head.method.as_str(), &segments[..]) {
        ("POST", ["envelopes"]) => {
            workflows::mint(gateway, &body.read_object(&gateway.memory, slow_client).await?).await
        }
        ("GET", ["tickets"]) => tickets::list(gateway, &query).await,
        ("POST", ["tickets", id, "approve"]) => {
            let grant =
                workflows::read_grant(&body.read_object(&gateway.memory, slow_client).await?)?;
            run_uncancelled(tickets::decide(
                Arc::clone(gateway),
                (*id).into(),
                Resolution::Approve(grant),
            ))
            .await
        }
        ("POST", ["tickets", id, "deny"]) => {
            run_uncancelled(tickets::decide(Arc::clone(gateway), (*id).into(), Resolution::Deny))
                .await
        }
        ("GET", ["upstreams"]) => upstreams::list(gateway, &query),
        ("POST", ["upstreams", name, "reset"]) => upstreams::reset(gateway, name),
        ("POST", ["upstreams", "services", name, "reset"]) => {
            upstreams::reset(gateway, &format!("services/{name}"))
        }
        ("GET", ["workflows"]) => listing::list(gateway, &query).await,
        (method, ["workflows", tenant, workflow, action @ ..]) => {
            let id = workflows::id(tenant, workflow)?;
            match (method, action) {
                ("GET", []) => workflows::status(gateway, &id).await,
                ("GET", ["decisions"]) => workflows::decisions(gateway, &id, &query).await,
                ("POST", ["kill"]) => {
                    run_uncancelled(workflows::kill(Arc::clone(gateway), id)).await
                }
                ("POST", ["grant"]) => {
                    let grant = workflows::read_grant(
                        &body.read_object(&gateway.memory, slow_client).await?,
                    )?;
                    run_uncancelled(workflows::grant(Arc::clone(gateway), id, grant)).await
                }
                _ => Err(no_route()),
            }
        }
        _ => Err(no_route()),
    }
}

/// Runs a change in its own task, so that a client that disconnects cannot stop it between steps.
async fn run_uncancelled(
    change: impl Future<Output = Result<Value, Refusal>> + Send + 'static,
) -> Result<Value, Refusal> {
    tokio::spawn(change).await.unwrap_or_else(|_| {
        Err(Refusal::new(
            Reason::Overloaded,
            "The request was cut short. Check whether it took effect.",
        ))
    })
}

fn authorize(gateway: &Gateway, head: &Parts) -> Result<(), Refusal> {
    let value = head.headers.get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    let given = value
        .split_at_checked("bearer ".len())
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
    // Digests are compared, so that the time taken does not tell the token's length either.
    let given = digest(&SHA256, given.map_or(&[], |(_, token)| token.trim_ascii()));
    let expected = digest(&SHA256, gateway.snapshot().admin_token.expose().as_bytes());
    verify_slices_are_equal(given.as_ref(), expected.as_ref()).map_err(|_| {
        gateway.metrics.count_refusal(Reason::AdminTokenInvalid);
        Refusal::new(
            Reason::AdminTokenInvalid,
            "Send the admin token as `Authorization: Bearer`. Unless [admin] names one, it is in the \
             state folder, in admin.token.",
        )
    })
}

const TEXT: &str = "text/plain; charset=utf-8";
