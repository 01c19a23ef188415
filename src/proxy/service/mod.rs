//! `/services/{name}/...`: a reverse proxy for an agent's tool APIs.
//!
//! This module decides whether a request may go. An [`exchange`] sends it, with the [`fields`] that may
//! cross, and relays the reply with its [`links`] rewritten. [`mcp`] knows what a request of that protocol
//! means, and [`needs`] how a workflow's earlier calls went.

mod exchange;
mod fields;
mod links;
mod mcp;
mod needs;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method};

use self::exchange::Exchange;
use super::deadline::Deadline;
use super::intake::Intake;
use super::once::{self, Follower, Key};
use super::respond::{self, Response};
use super::standing::Standing;
use super::trail::Trail;
use super::{credentials, interruption, tools};
use crate::api::Api;
use crate::budget::Latitude;
use crate::buffers::Purpose;
use crate::clock;
use crate::config::{Service, ServiceKind};
use crate::policy::path;
use crate::refusal::{Reason, Refusal};
use crate::telemetry::Details;

pub(super) const PREFIX: &str = "/services/";

/// A request as the service will get it.
struct Order {
    /// An index into the config's services.
    service: usize,
    method: Method,
    /// The path and the query.
    target: String,
    headers: HeaderMap,
    body: Bytes,
    is_write: bool,
    mcp: Option<mcp::Message>,
    deadline: Deadline,
    /// What the workflow may do as of now.
    latitude: Latitude,
}

pub(super) async fn handle(
    trail: &mut Trail,
    head: &Parts,
    body: &mut Intake,
    presence: Box<dyn Send + Sync>,
) -> Result<Response, Refusal> {
    let (order, key) = admit(trail, head, body).await?;
    if let Some(response) = order.refuse_unlisted_tool(trail) {
        return Ok(response);
    }
    let Some(key) = key else { return Ok(order.start(trail.clone(), presence).await.await) };
    let follower = Follower {
        trail: trail.clone(),
        api: Api::Chat,
        deadline: order.deadline,
        keep_alive: None,
        mask: None,
        presence,
    };
    // The rules for writes come after the key: a repeat sends nothing, and its caller needs to know that it is done.
    once::answer(key, order.is_write, follower, |trail| order.start(trail, Box::new(()))).await
}

async fn admit(
    trail: &mut Trail,
    head: &Parts,
    body: &mut Intake,
) -> Result<(Order, Option<Key>), Refusal> {
    let arrived = clock::now();
    let claims = credentials::authenticate(trail, head)?.ok_or_else(credentials::missing)?;
    let (config, below) = (&trail.snapshot.config, &head.uri.path()[PREFIX.len()..]);
    let (name, path) = below.split_at(below.find('/').unwrap_or(below.len()));
    let index = config.services.iter().position(|service| service.name == name);
    let index = index.ok_or_else(|| {
        Refusal::new(Reason::NotFound, "No service has that name. Add it under [services].")
    })?;
    let service = &config.services[index];
    trail.route = Some(config.routes.len() + index);
    trail.trace(|it| it.name_service(&service.name));

    if !path::stays_below(path) {
        return Err(Refusal::invalid(
            "The path could be read as leaving the service's base URL. Send it without dot segments or backslashes.",
        ));
    }
    if !may_pass(service.kind, &head.method) {
        return Err(Refusal::invalid("That method is not passed on to a service."));
    }
    let buffer = trail.gateway.buffers.buffer(Purpose::Request, config.limits.request_body);
    let body = body.read(buffer, config.limits.slow_client).await?;
    let key = Key::of(head, trail.account(), &body)?;
    let is_rpc = service.kind == ServiceKind::Mcp && head.method == Method::POST;
    if service.kind == ServiceKind::Mcp && !is_rpc && !body.is_empty() {
        return Err(Refusal::invalid("An MCP request may have a body only if it is a POST."));
    }
    let mcp = is_rpc.then(|| mcp::Message::read(&head.headers, &body)).transpose()?;

    let standing = Standing::of(trail).await?;
    if !standing.is_known {
        trail.gateway.store.enrol(&trail.chain()).await?;
    }
    let envelope = credentials::token(head).unwrap_or_default();
    let order = Order {
        service: index,
        method: head.method.clone(),
        target: fields::target(service, path, head.uri.query(), envelope),
        headers: fields::outgoing(service, &head.headers, envelope, key.as_ref()),
        is_write: is_write(trail, service, head, path, mcp.as_ref()),
        deadline: Deadline::of(head, Some(&claims), &service.upstream.timeouts, arrived)?,
        latitude: standing.latitude.min(Latitude::ReadOnly),
        body,
        mcp,
    };
    Ok((order, key))
}

fn may_pass(kind: ServiceKind, method: &Method) -> bool {
    match kind {
        // TRACE would echo the service's key.
        ServiceKind::Http => {
            !["TRACE", "TRACK", "CONNECT"].iter().any(|it| it.eq_ignore_ascii_case(method.as_str()))
        }
        // Under any other method, a message would reach the server unread.
        ServiceKind::Mcp => {
            matches!(*method, Method::GET | Method::HEAD | Method::POST | Method::DELETE)
        }
    }
}

fn is_write(
    trail: &Trail,
    service: &Service,
    head: &Parts,
    path: &str,
    mcp: Option<&mcp::Message>,
) -> bool {
    match (mcp, &head.method) {
        _ if fields::overrides_method(head.uri.query()) => true,
        (Some(message), _) => message
            .tool
            .as_ref()
            .is_some_and(|tool| !mcp::only_reads(&trail.snapshot.config, service, tool)),
        (None, &Method::GET | &Method::HEAD) => false,
        // At the endpoint, it only ends a session.
        (None, &Method::DELETE) if service.kind == ServiceKind::Mcp => !mcp::is_endpoint(path),
        (None, method) => !service.lists(Some(method), if path.is_empty() { "/" } else { path }),
    }
}

impl Order {
    /// Does all that comes before sending, and resolves to the rest.
    async fn start(
        self,
        trail: Trail,
        presence: Box<dyn Send + Sync>,
    ) -> impl Future<Output = Response> {
        let interrupted = Box::pin(interruption::watch(&trail, self.deadline));
        let refused = if self.is_write { self.refuse_write(&trail).await } else { None };
        let exchange = match refused {
            Some(response) => Err(response),
            None => Ok(Exchange::begin(trail, self, presence).await),
        };
        async move {
            match exchange {
                Ok(exchange) => exchange.run(interrupted).await,
                Err(response) => response,
            }
        }
    }

    fn refuse_unlisted_tool(&self, trail: &Trail) -> Option<Response> {
        let (service, tool) = (self.service(trail), self.mcp.as_ref()?.tool.as_ref()?);
        if mcp::is_listed(&tools::mask(trail, Latitude::Full), service, tool) {
            return None;
        }
        let message = "This workflow's envelope does not allow that tool. Do not retry.";
        self.refuse(trail, Refusal::new(Reason::ToolForbidden, message).at_limit("tools"), None)
    }

    async fn refuse_write(&self, trail: &Trail) -> Option<Response> {
        if self.latitude != Latitude::Full {
            let message = "This workflow's budget is nearly spent, so it is read-only and may not write. Do not retry.";
            if let Some(response) = self.refuse(
                trail,
                Refusal::new(Reason::ReadOnly, message).at_limit("read_only_from"),
                None,
            ) {
                return Some(response);
            }
        }
        match needs::unmet(trail, self.service(trail)).await {
            Ok(needed) => {
                let message = format!(
                    "This write needs the service `{}`, and this workflow's last call to it failed or has no answer yet. It is held back until one succeeds.",
                    needed?
                );
                self.refuse(
                    trail,
                    Refusal::new(Reason::Suppressed, message).at_limit("needs"),
                    needed,
                )
            }
            Err(error) => Some(trail.refuse(Api::Chat, &error.into())),
        }
    }

    /// `None` if limits are only observed. An MCP client gets a tool's error, the one form that its model is shown.
    fn refuse(&self, trail: &Trail, refusal: Refusal, needs: Option<&str>) -> Option<Response> {
        let refusal = trail.enforce(refusal).err()?;
        trail.note_refusal_with(&refusal, Details { needs, ..self.details(trail) });
        Some(trail.stamp(match &self.mcp {
            Some(message) if message.tool.is_some() => message.tool_error(&refusal),
            _ => respond::refusal(Api::Chat, &refusal),
        }))
    }

    fn service<'a>(&self, trail: &'a Trail) -> &'a Service {
        &trail.snapshot.config.services[self.service]
    }

    fn details<'a>(&self, trail: &'a Trail) -> Details<'a> {
        Details { service: Some(&self.service(trail).name), ..Details::default() }
    }
}
