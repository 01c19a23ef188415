//! The agents' port. This file routes a request to its handler.
//!
//! | Request | Handler |
//! |---|---|
//! | A call to a model | [`model`] |
//! | A call to a tool API | [`service`] |
//! | A stored response, conversation or file | [`stored`] |
//! | The list of models, or one of them | [`model_list`] |
//! | A workflow's own status | [`workflow`] |
//! | A new envelope | [`mint`] |
//! | Anything else | [`unsupported`] |
//!
//! The other modules are what the handlers share. Each request has a [`context`] and a [`base_url`]. Its
//! [`credentials`] name its workflow, whose [`workflow_state`] and envelope decide which [`tools`]
//! it may use. Its [`deadline`], a kill or a shutdown is an [`interruption`]. With an
//! `Idempotency-Key`, it is answered through [`replay`]. On a cloud's path, its response is converted
//! for that [`cloud_client`]. The stored objects that it names have [`owners`].
//! A web page's request is allowed through [`cors`].

mod base_url;
mod client;
mod cloud_client;
mod context;
mod cors;
mod credentials;
mod deadline;
mod headers;
mod interruption;
mod mint;
mod model;
mod model_list;
mod owners;
mod replay;
mod service;
mod stored;
mod tools;
mod unsupported;
mod workflow;
mod workflow_state;

use std::future::ready;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, StatusCode, header};
use hyper::body::Incoming;

use self::base_url::ModelPath;
pub use self::base_url::{ENVELOPES, PROVIDERS};
pub use self::client::ClientConnection;
use self::cloud_client::CloudClient;
use self::context::RequestContext;
use self::cors::AllowedOrigin;
use crate::dialect::stored::Resource;
use crate::dialect::{Api, Endpoint};
use crate::error::Refusal;
use crate::transport::RequestBody;
use crate::transport::method::Allowed;
use crate::transport::respond::{Response, ResponseFuture};

/// A guard from the server, which is held for as long as work on a request goes on.
pub trait InFlight: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> InFlight for T {}

/// Each handler's future is boxed on its own, so that a request holds no memory for any other's, and a
/// long stream none for its own start.
pub fn handle(
    connection: &Arc<ClientConnection>,
    request: Request<Incoming>,
    in_flight: impl InFlight,
) -> ResponseFuture {
    let (mut head, body) = request.into_parts();
    let context = RequestContext::begin(connection);
    let origin = (head.headers.get(header::ORIGIN))
        .and_then(|origin| AllowedOrigin::of(origin, &context.snapshot.config.cors_origins));
    if let Some(answer) = origin.as_ref().and_then(|it| it.preflight(&head.method, &head.headers)) {
        return Box::pin(ready(answer));
    }
    let body = RequestBody::new(body);
    credentials::take_from_path(&context, &mut head);
    let model_path = ModelPath::of(head.uri.path());
    let endpoint = model_path.endpoint(head.uri.query().unwrap_or_default());
    let api = endpoint
        .as_ref()
        .map_or_else(|| Api::of_client(&model_path.path, &head.headers), |it| it.api);
    let cloud_client =
        model_path.cloud.map(|cloud| CloudClient::new(cloud, endpoint.as_ref(), &head.headers));

    let response = match find_route(&context, &head, (&model_path.path, endpoint, api)) {
        Ok(route) => dispatch(context, (route, api), head, body, in_flight),
        Err(response) => Box::pin(ready(*response)),
    };
    if origin.is_none() && cloud_client.is_none() {
        return response;
    }
    Box::pin(async move {
        let mut response = response.await;
        if let Some(client) = cloud_client {
            response = Box::pin(client.convert(response, api)).await;
        }
        origin.inspect(|origin| origin.mark(response.headers_mut()));
        response
    })
}

/// The handler of a request, or else its answer. `api` is the one in whose form errors are given.
fn find_route(
    context: &RequestContext,
    head: &Parts,
    (model_path, endpoint, api): (&str, Option<Endpoint>, Api),
) -> Result<Route, Box<Response>> {
    let upgrade = head.headers.get(header::UPGRADE);
    if upgrade.is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        // This status is what makes Codex move to POST at once.
        let mut response =
            context.refuse(api, &Refusal::invalid("WebSockets are not served. Use POST."));
        *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
        return Err(response.into());
    }

    let stored = || Resource::parse(model_path, api, &head.headers).map(Route::Stored);
    let lookup = || {
        model_list::looked_up(model_path, &head.method).map(OwnRoute::ModelLookup).map(Route::Own)
    };
    let route = Route::find(head.uri.path(), model_path, endpoint).or_else(stored).or_else(lookup);
    let route = route.ok_or_else(|| context.refuse(api, &unsupported::refusal(model_path)))?;
    if let Some(allowed) = route.allowed().filter(|it| !it.includes(&head.method)) {
        let response = allowed.answer_other(&head.method, |refusal| context.refuse(api, refusal));
        return Err(context.with_request_id(response).into());
    }
    Ok(route)
}

fn dispatch(
    mut context: RequestContext,
    (route, api): (Route, Api),
    mut head: Parts,
    mut body: RequestBody,
    in_flight: impl InFlight,
) -> ResponseFuture {
    match route {
        Route::Model(endpoint) => {
            context.begin_trace((&head.method, Some(&endpoint)), &mut head.headers);
            model::handle(context, head, endpoint, body, in_flight)
        }
        Route::Service => Box::pin(async move {
            context.begin_trace((&head.method, None), &mut head.headers);
            let answer = service::handle(&mut context, &head, &mut body, Box::new(in_flight)).await;
            context.finish(api, answer).await
        }),
        Route::Stored(resource) => Box::pin(async move {
            let (api, in_flight) = (resource.api, Box::new(in_flight));
            context.begin_trace((&head.method, None), &mut head.headers);
            let answer = stored::handle(&mut context, &head, resource, &mut body, in_flight).await;
            context.finish(api, answer).await
        }),
        Route::Own(route) => Box::pin(async move {
            let answer = match route {
                OwnRoute::ModelList => model_list::list(&mut context, &head, api).await,
                OwnRoute::ModelLookup(name) => {
                    model_list::look_up(&mut context, &head, (api, &name)).await
                }
                OwnRoute::Status => workflow::status(&mut context, &head).await,
                OwnRoute::Mint => mint::handle(&mut context, &head, &mut body).await,
            };
            let _in_flight = in_flight;
            context.finish(api, answer).await
        }),
    }
}

enum Route {
    Model(Endpoint),
    Service,
    Stored(Resource),
    Own(OwnRoute),
}

/// What the gateway answers itself.
enum OwnRoute {
    ModelList,
    ModelLookup(String),
    Status,
    Mint,
}

impl Route {
    fn find(path: &str, model_path: &str, endpoint: Option<Endpoint>) -> Option<Self> {
        endpoint.map(Self::Model).or_else(|| match path {
            "/fuseline/v1/workflow" => Some(Self::Own(OwnRoute::Status)),
            "/fuseline/v1/envelopes" => Some(Self::Own(OwnRoute::Mint)),
            _ if path.starts_with(service::PREFIX) => Some(Self::Service),
            _ => {
                let is_list =
                    Api::ALL.iter().any(|api| api.profile().model_list_path == model_path);
                is_list.then_some(Self::Own(OwnRoute::ModelList))
            }
        })
    }

    /// `None` for a service, which decides for itself.
    fn allowed(&self) -> Option<Allowed> {
        match self {
            Self::Model(_) | Self::Own(OwnRoute::Mint) => Some(Allowed::Post),
            Self::Own(_) => Some(Allowed::Get),
            Self::Stored(resource) => Some(Allowed::Listed(resource.methods())),
            Self::Service => None,
        }
    }
}
