//! `GET /v1/models` and `/v1/models/{id}`: the models that this caller can ask for.
//!
//! An exact route is listed by its name. For a glob, its first upstream is asked what it has.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::base_url::ModelPath;
use super::context::RequestContext;
use super::credentials::{self, allows_model};
use super::headers::{Destination, Forwarded, KeyOwner};
use crate::config::{Auth, Wanted};
use crate::dialect::cloud::Cloud;
use crate::dialect::{Api, ModelLimits};
use crate::error::{Reason, Refusal};
use crate::route::{Route, Target};
use crate::runtime::clock;
use crate::runtime::memory::Purpose;
use crate::transport::Payload;
use crate::transport::respond::{self, Response};
use crate::upstream::Timeout;
use crate::wire::json::Parser;

pub(super) async fn list(
    context: &mut RequestContext,
    head: &Parts,
    api: Api,
) -> Result<Response, Refusal> {
    let claims = credentials::authenticate(context, head).await?;
    let config = &context.snapshot.config;

    let mut names = BTreeSet::new();
    // Asking every provider that has a key would be slow, and the client expects only its own.
    let provider = ModelPath::of(head.uri.path()).provider;
    let only = config.inferred_routes.as_ref().map(|inferred| inferred.usual(api, provider));
    let routes = config.routes.iter().enumerate();
    for (_, route) in routes.filter(|(index, _)| only.is_none_or(|only| only == Some(*index))) {
        match first_enabled(context, route) {
            Some(_) if route.pattern.is_exact() => drop(names.insert(route.pattern.to_string())),
            Some(target) if target.model.is_none() => {
                let listed = models_at(context, target.upstream).await;
                let prefixed = listed.into_iter().map(|name| route.prefix.clone() + &name);
                names.extend(prefixed.filter(|name| route.pattern.matches(name)));
            }
            _ => {}
        }
    }
    names.retain(|name| claims.as_ref().is_none_or(|claims| claims.allows_model(name)));
    Ok(respond::json(&api.dialect().model_list(&names)))
}

/// The model that a path looks up, if it does. `path` is as the APIs document it.
pub(super) fn looked_up(path: &str, method: &Method) -> Option<String> {
    let below = |api: &Api| path.strip_prefix(api.profile().model_list_path)?.strip_prefix('/');
    let name = Api::ALL.iter().find_map(below).filter(|name| !name.is_empty())?;
    // A colon is part of some models' names, and in a `POST` it starts an action.
    let is_action = method == Method::POST && name.contains(':');
    (!is_action).then(|| percent_decode_str(name).decode_utf8_lossy().into_owned())
}

pub(super) async fn look_up(
    context: &mut RequestContext,
    head: &Parts,
    (api, name): (Api, &str),
) -> Result<Response, Refusal> {
    let claims = credentials::authenticate(context, head).await?;
    let config = &context.snapshot.config;
    let not_found = |why: &str| {
        Refusal::new(Reason::NotFound, format!("Model `{name:.256}` is not available: {why}."))
    };
    let provider = ModelPath::of(head.uri.path()).provider;
    let found = config.route(Wanted { model: name, api, provider });
    let found = found.ok_or_else(|| not_found("no route serves it"))?;
    let (route, requested) = (&config.routes[found.index], found.model(name));
    if claims.is_some_and(|it| !allows_model(&it, name) && !allows_model(&it, requested)) {
        return Err(not_found("this workflow's envelope does not allow it"));
    }
    let target = first_enabled(context, route);
    let target = target.ok_or_else(|| not_found("its upstreams are disabled"))?;
    let model = target.model.as_deref().unwrap_or(requested);
    let info = config.prices.find(&config.upstreams[target.upstream].name, model);

    // Providers leave aliases out of their lists, and some have no list.
    if !route.pattern.is_exact() && target.model.is_none() && info.context_window.is_none() {
        let listed = models_at(context, target.upstream).await;
        if !listed.is_empty() && !listed.iter().any(|it| it == model) {
            return Err(not_found("its upstream does not list it"));
        }
    }
    let limits = ModelLimits {
        context_window: target.context.or(info.context_window),
        max_output_tokens: target.max_output_tokens.or(info.max_output_tokens),
    };
    Ok(respond::json(&api.dialect().model(name, limits)))
}

fn first_enabled<'a>(context: &RequestContext, route: &'a Route) -> Option<&'a Target> {
    let upstreams = &context.snapshot.config.upstreams;
    route.targets.iter().find(|it| upstreams[it.upstream].disabled.is_none())
}

/// Empty if the upstream does not say.
async fn models_at(context: &RequestContext, upstream: usize) -> Vec<String> {
    let mut cache = context.snapshot.model_lists.lock().await;
    if cache.get(&upstream).is_none_or(|(stale, _)| clock::now() >= *stale) {
        let listed =
            clock::before(clock::now() + TIMEOUT, fetch(context, upstream)).await.flatten();
        let keep = if listed.is_some() { KEEP } else { KEEP_FAILURE };
        cache.insert(upstream, (clock::now() + keep, listed.unwrap_or_default()));
    }
    cache.get(&upstream).map(|(_, listed)| listed.clone()).unwrap_or_default()
}

async fn fetch(context: &RequestContext, index: usize) -> Option<Vec<String>> {
    let upstream = &context.snapshot.upstreams[index];
    let settings = &upstream.settings;
    // Bedrock and Vertex list their models in services of their own.
    if matches!(settings.cloud, Some(Cloud::Bedrock { .. } | Cloud::Vertex { .. }))
        || upstream.is_tripped(clock::now())
        || (settings.auth == Auth::Passthrough && settings.key.is_none())
    {
        return None;
    }

    let api = *settings.apis.first()?;
    let query = api.profile().model_list_query;
    let path = format!("{}/models", settings.base_path);
    let to = Destination { upstream: settings, api, path, query, owner: KeyOwner::Gateway };
    let request = Forwarded::default().request(to, Method::GET, Payload::default())?;
    let mut reply = upstream.send(request, Timeout(TIMEOUT, "headers")).await.ok()?;
    let mut body = context.memory.buffer(Purpose::Reply, MAX_LISTING);
    reply.read_to_end(&mut body).await.ok()?;
    let mut parser = Parser::default();
    let root = parser.parse(body.as_ref()).ok().filter(|_| reply.status.is_success())?;
    let names = root.get("data").or(root.get("models")).items();
    let names = names.filter_map(|model| model.get("id").or(model.get("name")).as_str());
    Some(names.map(|name| name.strip_prefix("models/").unwrap_or(&name).to_owned()).collect())
}

const TIMEOUT: Duration = Duration::from_secs(3);
const KEEP: Duration = Duration::from_mins(5);
const KEEP_FAILURE: Duration = Duration::from_secs(15);
const MAX_LISTING: usize = 8 << 20;
