//! Everything that is decided before a target is chosen. A request refused here has spent nothing.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use super::billing::Admission;
use super::objects::Objects;
use crate::budget::ToolAccess;
use crate::config::{Auth, Config, Wanted};
use crate::dialect::cloud::incoming;
use crate::dialect::estimate::Estimate;
use crate::dialect::extras::SecondModel;
use crate::dialect::media::Upload;
use crate::dialect::{self, Dropped, Endpoint, Operation, Request, client_body};
use crate::error::{Reason, Refusal};
use crate::gateway::RouteId;
use crate::idempotency::IdempotencyKey;
use crate::proxy::base_url::ModelPath;
use crate::proxy::context::RequestContext;
use crate::proxy::credentials::allows_model;
use crate::proxy::deadline::Deadline;
use crate::proxy::headers::Forwarded;
use crate::proxy::{credentials, tools};
use crate::route::{Delivery, RouteMatch};
use crate::runtime::memory::{Buffer, MemoryPermit, Overflow, Purpose};
use crate::runtime::{clock, offload};
use crate::transport::RequestBody;
use crate::transport::encoding::Encoding;
use crate::transport::stream::KeepAlive;

/// A request that may go on to its route.
pub(super) struct Admitted {
    pub request: Request,
    /// What was taken out of the client's body, for every attempt.
    pub dropped: Dropped,
    /// Accounts for the request's index, as its body accounts for itself.
    index: MemoryPermit,
    /// The estimate of its input. Zero if it spends no tokens.
    pub input_tokens: u64,
    /// See [`Request::prompt_blocks`]. Empty unless tokens or dollars are limited.
    pub prompt_blocks: Arc<[u32]>,
    /// Whether its workflow has a ceiling on tokens or dollars.
    pub bounds_spend: bool,
    pub is_strict: bool,
    /// The output cap that is reserved for a request that names none.
    pub default_output_cap: u64,
    pub forwarded: Forwarded,
    pub route: RouteMatch,
    pub objects: Objects,
    /// The provider that its base URL names, or whose cloud's path it came on.
    provider: Option<Box<str>>,
    pub key: Option<Box<IdempotencyKey>>,
    /// Set if its history ends in a loop that is to stop the workflow.
    pub loop_length: Option<u64>,
    /// The tools that such a loop repeats.
    pub loop_tools: Vec<String>,
    pub delivery: Delivery,
    pub deadline: Deadline,
    pub keep_alive: KeepAlive,
    /// When the request's last byte came.
    pub received: Instant,
    /// When it began to wait out an outage, if that was under an earlier config.
    pub waiting_since: Option<Instant>,
    /// Whether it has lost the tools that its iteration may not use.
    is_wound_down: bool,
}

pub(super) async fn admit(
    context: &mut RequestContext,
    head: &Parts,
    endpoint: Endpoint,
    body: &mut RequestBody,
) -> Result<Admitted, Refusal> {
    let arrived = clock::now();
    // The envelope comes first, so that a stranger cannot make us hold a body.
    let claims = credentials::authenticate(context, head).await?;
    let (config, memory) = (&context.snapshot.config, &context.memory);

    let encoding = Encoding::of(&head.headers)?;
    let buffer = || memory.buffer(Purpose::Request, config.limits.request_body);
    let mut bytes = body.read(buffer(), config.limits.slow_client).await?;
    let received = clock::now();
    if let Some(encoding) = encoding {
        bytes = encoding.decode(bytes, buffer()).await?;
    }
    let mut upload = None;
    if let Some(content_type) = Upload::announced(endpoint.operation, &head.headers)? {
        let (form, summary) =
            offload(bytes.len(), move || Upload::parse(&content_type, bytes)).await?;
        (upload, bytes) = (Some(Box::new(form)), buffer().adopt(summary)?);
    }
    let idempotency_key =
        IdempotencyKey::of(head, context.account(), credentials::token, &bytes)?.map(Box::new);
    let spare = buffer();
    let Parsed { mut request, dropped, headers } =
        offload(bytes.len(), move || parse(endpoint, bytes, spare)).await?;
    request.upload = upload;
    let mut index = memory.permit(Purpose::Request);
    index.resize(request.index_size())?;

    context.trace(|it| it.name_model(&request));
    let model = &request.model;
    let path = ModelPath::of(head.uri.path());
    let of_cloud = || config.inferred_routes.as_ref()?.of_cloud(path.cloud?, request.client_api);
    let provider: Option<Box<str>> = path.provider.or_else(of_cloud).map(Into::into);
    let route =
        config.route(Wanted { model, api: request.client_api, provider: provider.as_deref() });
    context.route = route_id(route);
    let allows = |model| claims.as_ref().is_none_or(|claims| allows_model(claims, model));
    if !allows(model) && !route.is_some_and(|route| allows(route.model(model))) {
        let subject = if context.has_workflow() { "workflow's envelope" } else { "API key" };
        let message = format!(
            "This {subject} does not allow model `{model}`. Do not retry. Only the models in its \
             `models` list are allowed."
        );
        context.enforce(Refusal::new(Reason::ModelForbidden, message).at_limit("models"))?;
    }
    let route = route.ok_or_else(|| no_route(config, model))?;

    tools::restrict(context, &mut request).await?;
    check_second_models(context, &request)?;
    let objects = Objects::of(context, &request).await?;

    let first = &config.upstreams[config.routes[route.index].targets[0].upstream];
    let key = (first.auth == Auth::Passthrough).then(|| credentials::provider_key(context, head));
    let mut forwarded = Forwarded::from(head, request.endpoint.api, key.flatten());
    forwarded.replace(&headers);
    let spends_tokens = request.endpoint.operation.spends_tokens();
    let deadline = Deadline::of(head, claims.as_deref(), &first.timeouts, arrived)?;
    let delivery = delivery(head)?.unwrap_or(config.routes[route.index].delivery);
    let (loop_length, loop_tools) = tools::find_loop(context, &request).unzip();
    Ok(Admitted {
        deadline,
        delivery,
        forwarded,
        keep_alive: match request.order {
            // Its reply may turn out to be sound, or to be no stream.
            Some(_) => KeepAlive::NEVER,
            None => KeepAlive {
                bytes: dialect::error::keep_alive(request.client_api, &head.headers),
                every: first.timeouts.heartbeat,
            },
        },
        input_tokens: if spends_tokens {
            request.input.tokens(config.envelope.estimate)
        } else {
            0
        },
        prompt_blocks: Arc::default(),
        bounds_spend: false,
        is_strict: config.envelope.estimate == Estimate::Strict,
        default_output_cap: config.envelope.default_output_cap,
        waiting_since: None,
        is_wound_down: false,
        loop_length,
        loop_tools: loop_tools.unwrap_or_default(),
        key: idempotency_key,
        request,
        dropped,
        index,
        route,
        objects,
        provider,
        received,
    })
}

impl Admitted {
    /// Notes that its workflow has a ceiling on tokens or dollars, for which its input is then forecast.
    pub fn bound_spend(&mut self) {
        self.bounds_spend = true;
        if !self.is_strict && self.input_tokens >= SMALLEST_CACHED {
            self.prompt_blocks = self.request.prompt_blocks().into();
        }
    }

    /// Takes out the tools that the reserved iteration may not use. Says whether the request changed.
    pub async fn wind_down(
        &mut self,
        context: &RequestContext,
        Admission { tool_access, is_low, follows_wind_down, .. }: Admission,
    ) -> Result<bool, Overflow> {
        let is_affected = tool_access != ToolAccess::Full || follows_wind_down;
        if !is_affected
            || self.is_wound_down
            || self.request.endpoint.operation != Operation::Generate
        {
            return Ok(false);
        }
        let mask = tools::mask(context, tool_access);
        let masked = self.request.masked(&mask, follows_wind_down);
        let is_changed = masked.is_some();
        if let Some(masked) = masked {
            Box::pin(tools::replace(context, &mut self.request, (&mask, is_low), masked)).await?;
        }
        self.is_wound_down = true;
        Ok(is_changed)
    }

    /// Finds its route again, after the config has changed.
    pub fn reroute(&mut self, context: &mut RequestContext) -> Result<(), Refusal> {
        context.snapshot = context.gateway.snapshot();
        let (config, model) = (&context.snapshot.config, &self.request.model);
        let provider = self.provider.as_deref();
        let route = config.route(Wanted { model, api: self.request.client_api, provider });
        context.route = route_id(route);
        self.route = route.ok_or_else(|| no_route(config, model))?;
        Ok(())
    }

    /// Frees what only another attempt would need.
    pub fn release(&mut self) {
        self.request.release_body();
        self.forwarded = Forwarded::default();
        let _ = self.index.resize(0);
    }
}

struct Parsed {
    request: Request,
    dropped: Dropped,
    /// See [`incoming::Plain::headers`].
    headers: HeaderMap,
}

/// `spare` takes the body if that has to be edited first.
fn parse(endpoint: Endpoint, body: Bytes, mut spare: Buffer) -> Result<Parsed, Refusal> {
    let (endpoint, body, headers) = match incoming::to_plain(&endpoint, &body)? {
        Some(plain) => (plain.endpoint, spare.join(&plain.body)?, plain.headers),
        None => (endpoint, body, HeaderMap::new()),
    };
    let mut dropped = Dropped::default();
    let request = client_body::parse(&endpoint, body.clone()).or_else(|refusal| {
        let pieces = client_body::without_lost_references(body, &mut dropped).ok_or(refusal)?;
        client_body::parse(&endpoint, spare.join(&pieces)?)
    })?;
    Ok(Parsed { request, dropped, headers })
}

fn route_id(route: Option<RouteMatch>) -> RouteId {
    route.map_or(RouteId::Unmatched, |found| RouteId::Model(found.index))
}

fn no_route(config: &Config, model: &str) -> Refusal {
    let advice = match config.inferred_routes {
        Some(_) => {
            "Set its provider's key where the gateway starts, or ask for it as PROVIDER/MODEL."
        }
        None => "Ask for another model, or add this one under [routes] in the gateway's config.",
    };
    Refusal::new(Reason::NoRoute, format!("No route serves model `{model}`. {advice}"))
}

/// Holds advisors and the provider's own fallbacks to the `models` claim.
fn check_second_models(context: &RequestContext, request: &Request) -> Result<(), Refusal> {
    let spends_tokens = request.endpoint.operation.spends_tokens();
    let Some(claims) = context.claims.as_ref().filter(|_| spends_tokens) else { return Ok(()) };
    let forbidden = request.extras.second_models().find_map(|model| match model {
        SecondModel::Named(name) => (!allows_model(claims, name))
            .then(|| format!("model `{name}`, which this request names as a second model")),
        SecondModel::Unnamed(option) => (!claims.allows_model("*"))
            .then(|| format!("every model, and `{option}` lets the provider choose one")),
    });
    let Some(forbidden) = forbidden else { return Ok(()) };
    let message = format!(
        "This workflow's envelope does not allow {forbidden}. Do not retry. Only the models in \
         its `models` list are allowed."
    );
    context.enforce(Refusal::new(Reason::ModelForbidden, message).at_limit("models"))
}

fn delivery(head: &Parts) -> Result<Option<Delivery>, Refusal> {
    match head.headers.get(DELIVERY).map(|value| value.as_bytes().to_ascii_lowercase()).as_deref() {
        None => Ok(None),
        Some(b"live") => Ok(Some(Delivery::Live)),
        Some(b"whole") => Ok(Some(Delivery::Whole)),
        Some(_) => Err(Refusal::invalid("x-fuseline-delivery must be `live` or `whole`.")),
    }
}

/// No provider caches a prompt of fewer tokens.
const SMALLEST_CACHED: u64 = 1024;
const DELIVERY: HeaderName = HeaderName::from_static("x-fuseline-delivery");
