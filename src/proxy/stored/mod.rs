//! The paths on which a tenant makes, reads and deletes the objects that providers store.
//!
//! A request goes to the one upstream that holds its object, or to the one that [`placement`] chooses for a
//! new object. A [`call`] sends it through an [`exchange`], and reads the reply. An answer that is read as a
//! stream goes through [`events`]. Nothing here is charged: an answer was, when it was made.

mod call;
mod events;
mod exchange;
mod json;
mod placement;

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::request::Parts;

use self::call::Call;
use self::exchange::Exchange;
use self::json::Json;
use super::base_url::ModelPath;
use super::context::RequestContext;
use super::deadline::Deadline;
use super::headers::{Forwarded, KeyOwner};
use super::owners::{self, Holder};
use super::workflow_state::WorkflowState;
use super::{InFlight, credentials, interruption, tools};
use crate::config::Auth;
use crate::dialect::Api;
use crate::dialect::stored::{Collection, References, Resource};
use crate::error::{Reason, Refusal};
use crate::gateway::RouteId;
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::transport::RequestBody;
use crate::transport::encoding::Encoding;
use crate::transport::respond::Response;

pub(super) async fn handle(
    context: &mut RequestContext,
    head: &Parts,
    resource: Resource,
    body: &mut RequestBody,
    in_flight: Box<dyn InFlight>,
) -> Result<Response, Refusal> {
    let arrived = clock::now();
    let claims = credentials::authenticate(context, head).await?;
    let state = WorkflowState::of(context).await?;
    let holder = match &resource.id {
        Some(id) => Some(owners::own(context, id, "this path").await?),
        None => None,
    };
    let body = read_body(context, head, body).await?;
    let referred = match resource.collection {
        Collection::Conversations => check_references(context, &body).await?,
        _ => None,
    };
    let holder = match holder.or(referred) {
        Some(holder) => holder,
        None => place(context, head, &resource)?,
    };
    let snapshot = Arc::clone(&context.snapshot);
    let config = &snapshot.config;
    let upstream = holder.index(config);
    let upstream = upstream.filter(|index| {
        let settings = &config.upstreams[*index];
        resource.is_served_by(&settings.apis, settings.cloud.as_ref())
    });
    let upstream = upstream.ok_or_else(|| {
        let message = format!(
            "The object is at the upstream `{}`, which the config no longer has in this API. An \
             operator can put that upstream back.",
            holder.upstream
        );
        Refusal::new(Reason::NotFound, message)
    })?;
    let route = config.routes.iter().position(|it| it.targets[0].upstream == upstream);
    context.route = route.map_or(RouteId::Unmatched, RouteId::Model);
    if !state.is_known && claims.is_some() {
        // This only lets an operator see and kill the workflow, so the request does not depend on it.
        let _ = context.gateway.store.register(&context.chain()).await;
    }

    let (context, settings) = (&*context, &config.upstreams[upstream]);
    let has_callers_key = holder.has_callers_key && settings.auth == Auth::Passthrough;
    let key = credentials::provider_key(context, head).filter(|_| has_callers_key);
    let deadline = Deadline::of(head, claims.as_deref(), &settings.timeouts, arrived)?;
    let exchange = Exchange {
        context,
        upstream,
        forwarded: Forwarded::from(head, resource.api, key),
        key: if has_callers_key { KeyOwner::Caller } else { KeyOwner::Gateway },
        deadline,
    };
    let mask = Some(tools::mask(context, state.tool_access));
    let mask = mask.filter(|it| !it.permits_all() && !context.observes());
    let call = Call { context, head, resource, holder, exchange, mask };
    tokio::select! {
        biased;
        answered = call.run(body, in_flight) => answered,
        interruption = interruption::watch(context, deadline) => Err(interruption.into()),
    }
}

/// Where a request that names no object goes.
fn place(context: &RequestContext, head: &Parts, resource: &Resource) -> Result<Holder, Refusal> {
    let (config, provider) = (&context.snapshot.config, ModelPath::of(head.uri.path()).provider);
    let claims = context.claims.as_deref().filter(|_| !context.observes());
    let (index, is_first) = placement::choose(config, claims, resource, provider)?;
    let settings = &config.upstreams[index];
    let takes_callers_key = settings.auth == Auth::Passthrough
        && is_first
        && (settings.key.is_none() || credentials::provider_key(context, head).is_some());
    let key = if takes_callers_key { KeyOwner::Caller } else { KeyOwner::Gateway };
    Ok(Holder::new(context, &settings.name, key))
}

async fn read_body(
    context: &RequestContext,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<Bytes, Refusal> {
    if head.method != Method::POST {
        return Ok(Bytes::new());
    }
    let (limits, encoding) = (&context.snapshot.config.limits, Encoding::of(&head.headers)?);
    let buffer = || context.memory.buffer(Purpose::Request, limits.request_body);
    let bytes = body.read(buffer(), limits.slow_client).await?;
    Ok(match encoding {
        Some(encoding) => encoding.decode(bytes, buffer()).await?,
        None => bytes,
    })
}

/// A conversation's items can name files and other items, as a model call's can.
async fn check_references(
    context: &RequestContext,
    body: &Bytes,
) -> Result<Option<Holder>, Refusal> {
    if body.is_empty() {
        return Ok(None);
    }
    let json = Json::parse(context, body, Purpose::Request).await?;
    let json = json.ok_or_else(|| Refusal::invalid("The request body is not acceptable JSON."))?;
    owners::check(context, &References::of(Api::Responses, json.document.root())?).await
}
