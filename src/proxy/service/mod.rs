//! `/services/{name}/...`: a reverse proxy for an agent's tool APIs.
//!
//! This module decides whether a request may go. A [`call`] sends it in one or more [`attempts`], with the
//! [`headers`] that may cross, and relays the reply with its [`links`] rewritten.
//! [`mcp`] knows what a request of that protocol
//! means, and [`needs`] how a workflow's earlier calls went.

mod attempts;
mod call;
mod headers;
mod links;
mod mcp;
mod needs;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method};

use self::call::ServiceCall;
use super::context::RequestContext;
use super::deadline::Deadline;
use super::replay::Subscriber;
use super::workflow_state::WorkflowState;
use super::{InFlight, credentials, interruption, tools};
use crate::budget::ToolAccess;
use crate::config::{Service, ServiceKind};
use crate::dialect::Api;
use crate::error::{Reason, Refusal};
use crate::gateway::RouteId;
use crate::idempotency::IdempotencyKey;
use crate::policy::service_path;
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::telemetry::Details;
use crate::transport::RequestBody;
use crate::transport::respond::{self, Response};

pub(super) const PREFIX: &str = "/services/";

/// A request as the service will get it.
struct ServiceRequest {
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
    tool_access: ToolAccess,
}

pub(super) async fn handle(
    context: &mut RequestContext,
    head: &Parts,
    body: &mut RequestBody,
    in_flight: Box<dyn InFlight>,
) -> Result<Response, Refusal> {
    let (request, key) = admit(context, head, body).await?;
    if let Some(response) = request.refuse_unlisted_tool(context) {
        return Ok(response);
    }
    let Some(key) = key else { return Ok(request.start(context.clone(), in_flight).await.await) };
    let subscriber = Subscriber {
        context: context.clone(),
        api: Api::Chat,
        deadline: request.deadline,
        keep_alive: None,
        mask: None,
        in_flight,
    };
    // The rules for writes come after the key: a repeat sends nothing, and its caller needs to know that it is done.
    subscriber.answer(key, request.is_write, |context| request.start(context, Box::new(()))).await
}

async fn admit(
    context: &mut RequestContext,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<(ServiceRequest, Option<IdempotencyKey>), Refusal> {
    let arrived = clock::now();
    let claims =
        credentials::authenticate(context, head).await?.ok_or_else(credentials::missing)?;
    let (config, below) = (&context.snapshot.config, &head.uri.path()[PREFIX.len()..]);
    let (name, path) = below.split_at(below.find('/').unwrap_or(below.len()));
    let index = config.services.iter().position(|service| service.name == name);
    let index = index.ok_or_else(|| {
        Refusal::new(Reason::NotFound, "No service has that name. Add it under [services].")
    })?;
    let service = &config.services[index];
    context.route = RouteId::Service(index);
    context.trace(|it| it.name_service(&service.name));

    if !claims.allows_service(name) {
        let message = format!(
            "This workflow may not call the service `{name}`. Do not retry. Only the services in \
             its envelope's `services` list are allowed."
        );
        context.enforce(Refusal::new(Reason::ServiceForbidden, message).at_limit("services"))?;
    }
    if !service_path::stays_below(path) {
        return Err(Refusal::invalid(
            "The path could be read as leaving the service's base URL. Send it without dot segments or backslashes.",
        ));
    }
    if !may_pass(service.kind, &head.method) {
        return Err(Refusal::invalid(
            "The gateway does not pass that HTTP method on to this service. An MCP server takes \
             GET, HEAD, POST and DELETE. Other services take any method but TRACE, TRACK and \
             CONNECT.",
        ));
    }
    let buffer = context.memory.buffer(Purpose::Request, config.limits.request_body);
    let body = body.read(buffer, config.limits.slow_client).await?;
    let key = IdempotencyKey::of(head, context.account(), credentials::token, &body)?;
    let is_rpc = service.kind == ServiceKind::Mcp && head.method == Method::POST;
    if service.kind == ServiceKind::Mcp && !is_rpc && !body.is_empty() {
        return Err(Refusal::invalid("An MCP request may have a body only if it is a POST."));
    }
    let mcp = is_rpc.then(|| mcp::Message::read(&head.headers, &body)).transpose()?;

    let state = WorkflowState::of(context).await?;
    if !state.is_known {
        context.gateway.store.register(&context.chain()).await?;
    }
    let envelope = credentials::token(head).unwrap_or_default();
    let request = ServiceRequest {
        service: index,
        method: head.method.clone(),
        target: headers::target(service, path, head.uri.query(), envelope),
        headers: headers::outgoing(service, &head.headers, envelope, key.as_ref()),
        is_write: is_write(context, service, head, path, mcp.as_ref()),
        deadline: Deadline::of(head, Some(&claims), &service.upstream.timeouts, arrived)?,
        tool_access: state.tool_access.min(ToolAccess::ReadOnly),
        body,
        mcp,
    };
    Ok((request, key))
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
    context: &RequestContext,
    service: &Service,
    head: &Parts,
    path: &str,
    mcp: Option<&mcp::Message>,
) -> bool {
    match (mcp, &head.method) {
        _ if headers::overrides_method(head.uri.query()) => true,
        (Some(message), _) => message
            .tool
            .as_ref()
            .is_some_and(|tool| !mcp::only_reads(&context.snapshot.config, service, tool)),
        (None, &Method::GET | &Method::HEAD) => false,
        // At the endpoint, it only ends a session.
        (None, &Method::DELETE) if service.kind == ServiceKind::Mcp => !mcp::is_endpoint(path),
        (None, method) => !service.lists(Some(method), if path.is_empty() { "/" } else { path }),
    }
}

impl ServiceRequest {
    /// Does all that comes before sending, and resolves to the rest.
    async fn start(
        self,
        context: RequestContext,
        in_flight: Box<dyn InFlight>,
    ) -> impl Future<Output = Response> {
        let interrupted = Box::pin(interruption::watch(&context, self.deadline));
        let refused = if self.is_write { self.refuse_write(&context).await } else { None };
        let call = match refused {
            Some(response) => Err(response),
            None => Ok(ServiceCall::begin(context, self, in_flight).await),
        };
        async move {
            match call {
                Ok(call) => call.run(interrupted).await,
                Err(response) => response,
            }
        }
    }

    fn refuse_unlisted_tool(&self, context: &RequestContext) -> Option<Response> {
        let (service, tool) = (self.service(context), self.mcp.as_ref()?.tool.as_ref()?);
        if mcp::is_listed(&tools::mask(context, ToolAccess::Full), service, tool) {
            return None;
        }
        let message = "This workflow's envelope does not allow that tool. Do not retry. Only the \
                       tools in its `tools` list are allowed.";
        self.refuse(context, Refusal::new(Reason::ToolForbidden, message).at_limit("tools"), None)
    }

    async fn refuse_write(&self, context: &RequestContext) -> Option<Response> {
        if self.tool_access != ToolAccess::Full {
            let message = "This workflow's budget is nearly spent, so it is read-only and may \
                           not write. Do not retry. An operator can add to the budget with \
                           `fuseline grant`.";
            if let Some(response) = self.refuse(
                context,
                Refusal::new(Reason::ReadOnly, message).at_limit("read_only_from"),
                None,
            ) {
                return Some(response);
            }
        }
        match needs::unmet(context, self.service(context)).await {
            Ok(needed) => {
                let message = format!(
                    "This write needs the service `{}`, and this workflow's last call to it \
                     failed or has no answer yet. The write was not sent. Writes are refused \
                     until a call to that service succeeds.",
                    needed?
                );
                self.refuse(
                    context,
                    Refusal::new(Reason::Suppressed, message).at_limit("needs"),
                    needed,
                )
            }
            Err(error) => Some(context.refuse(Api::Chat, &error.into())),
        }
    }

    /// `None` if limits are only observed. An MCP client gets a tool's error, the one form that its model is shown.
    fn refuse(
        &self,
        context: &RequestContext,
        refusal: Refusal,
        needs: Option<&str>,
    ) -> Option<Response> {
        let refusal = context.enforce(refusal).err()?;
        context.record_refusal(&refusal, Details { needs, ..self.details(context) });
        Some(context.with_request_id(match &self.mcp {
            Some(message) if message.tool.is_some() => message.tool_error(&refusal),
            _ => respond::refusal(Api::Chat, &refusal),
        }))
    }

    fn service<'a>(&self, context: &'a RequestContext) -> &'a Service {
        &context.snapshot.config.services[self.service]
    }

    fn details<'a>(&self, context: &'a RequestContext) -> Details<'a> {
        Details { service: Some(&self.service(context).name), ..Details::default() }
    }
}
