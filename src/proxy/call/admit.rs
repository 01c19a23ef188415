//! Everything that is settled before a target is chosen. A request refused here has spent nothing.

use std::time::{Duration, Instant};

use http::HeaderName;
use http::request::Parts;

use crate::api::{self, Endpoint, Request};
use crate::buffers::{Purpose, Share};
use crate::clock;
use crate::config::Auth;
use crate::proxy::deadline::Deadline;
use crate::proxy::headers::Forwarded;
use crate::proxy::intake::{self, Encoding, Intake};
use crate::proxy::once::Key;
use crate::proxy::trail::Trail;
use crate::proxy::{credentials, tools};
use crate::refusal::{Reason, Refusal};
use crate::route::Delivery;

/// A request that may go on to its route.
pub(in crate::proxy) struct Admitted {
    pub request: Request,
    /// Accounts for the request's index, as its body accounts for itself.
    pub index: Share,
    pub forwarded: Forwarded,
    pub route: usize,
    pub key: Option<Box<Key>>,
    /// Set if its history ends in a loop that is to stop the workflow.
    pub loop_length: Option<u64>,
    pub delivery: Delivery,
    pub deadline: Deadline,
    pub keep_alive: &'static [u8],
    pub heartbeat: Duration,
    /// When the request's last byte came.
    pub received: Instant,
}

pub(in crate::proxy) async fn admit(
    trail: &mut Trail,
    head: &Parts,
    endpoint: Endpoint,
    body: &mut Intake,
) -> Result<Admitted, Refusal> {
    let arrived = clock::now();
    // The envelope comes first, so that a stranger cannot make us hold a body.
    let claims = credentials::authenticate(trail, head)?;
    let (config, buffers) = (&trail.snapshot.config, &trail.gateway.buffers);

    let encoding = Encoding::of(&head.headers)?;
    let buffer = || buffers.buffer(Purpose::Request, config.limits.request_body);
    let mut bytes = body.read(buffer(), config.limits.slow_client).await?;
    let received = clock::now();
    if let Some(encoding) = encoding {
        bytes = encoding.decode(bytes, buffer()).await?;
    }
    let idempotency_key = Key::of(head, trail.account(), &bytes)?.map(Box::new);
    let mut request =
        intake::sized_work(bytes.len(), move || Request::parse(endpoint, bytes)).await?;
    let mut index = buffers.share(Purpose::Request);
    index.resize(request.index_size()).map_err(intake::overflow)?;

    trail.trace(|it| it.name_model(&request));
    let model = &request.model;
    trail.route = config.routes.find(model);
    if claims.as_ref().is_some_and(|claims| !claims.allows_model(model)) {
        let message =
            format!("This workflow's envelope does not allow model `{model}`. Do not retry.");
        trail.enforce(Refusal::new(Reason::ModelForbidden, message).at_limit("models"))?;
    }
    let route = trail.route.ok_or_else(|| {
        let message =
            format!("No route serves model `{model}`. Ask for another, or add it under [routes].");
        Refusal::new(Reason::NoRoute, message)
    })?;

    hold_to_list_price(trail, &request)?;
    tools::restrict(trail, &mut request).await?;

    let first = &config.upstreams[config.routes[route].targets[0].upstream];
    let key = (first.auth == Auth::Passthrough).then(|| credentials::provider_key(trail, head));
    Ok(Admitted {
        deadline: Deadline::of(head, claims.as_deref(), &first.timeouts, arrived)?,
        delivery: delivery(head)?.unwrap_or(config.routes[route].delivery),
        forwarded: Forwarded::from(head, key.flatten()),
        keep_alive: api::error::keep_alive(request.endpoint.api, &head.headers),
        heartbeat: first.timeouts.heartbeat,
        loop_length: tools::find_loop(trail, &request),
        key: idempotency_key,
        request,
        index,
        route,
        received,
    })
}

/// A dollar ceiling counts list prices, so it would not hold over a call that is billed at more.
fn hold_to_list_price(trail: &Trail, request: &Request) -> Result<(), Refusal> {
    let Some(option) = api::premium::option(request.root()) else { return Ok(()) };
    let counts_dollars = trail.chain().iter().any(|link| link.limits.max_usd.is_some());
    if !counts_dollars || !request.endpoint.operation.spends_tokens() {
        return Ok(());
    }
    let message = format!(
        "This `{option}` may be billed above the list price, which is what `max_usd` counts. \
         Leave it out. Do not retry."
    );
    trail.enforce(Refusal::new(Reason::ModelUnpriced, message).at_limit("max_usd"))
}

fn delivery(head: &Parts) -> Result<Option<Delivery>, Refusal> {
    match head.headers.get(DELIVERY).map(|value| value.as_bytes().to_ascii_lowercase()).as_deref() {
        None => Ok(None),
        Some(b"live") => Ok(Some(Delivery::Live)),
        Some(b"whole") => Ok(Some(Delivery::Whole)),
        Some(_) => Err(Refusal::invalid("x-fuseline-delivery must be `live` or `whole`.")),
    }
}

const DELIVERY: HeaderName = HeaderName::from_static("x-fuseline-delivery");
