//! Chooses the upstream for a new file or conversation. No I/O and no clock.
//!
//! Such a request names no model, and yet the model call that follows must be able to reach the object.
//! The choice depends neither on health nor on weights, because one call cannot use objects at two upstreams.

use crate::config::{self, Config};
use crate::dialect::Api;
use crate::dialect::cloud::Cloud;
use crate::dialect::stored::Resource;
use crate::envelope::Claims;
use crate::error::{Reason, Refusal};

/// Returns its index, and whether it is its route's first. `provider` is the one that the base URL names.
pub(super) fn choose(
    config: &Config,
    claims: Option<&Claims>,
    resource: &Resource,
    provider: Option<&str>,
) -> Result<(usize, bool), Refusal> {
    let may_use = |route: usize| match &config.inferred_routes {
        Some(inferred) => inferred.usual(resource.api, provider) == Some(route),
        None => claims.and_then(|it| it.models.as_ref()).is_none_or(|globs| {
            let pattern = config.routes[route].pattern.as_str();
            globs
                .iter()
                .any(|it| it.matches(pattern) || config.routes.find(it.as_str()) == Some(route))
        }),
    };
    // As in a model call, a name that no upstream has is ignored.
    let provider = provider.filter(|name| config.upstreams.iter().any(|it| is_named(it, name)));
    let allows_fallback = claims.is_none_or(|it| it.fallback);

    let mut choices = Vec::new();
    for (_, route) in config.routes.iter().enumerate().filter(|(index, _)| may_use(*index)) {
        for (index, target) in route.targets.iter().enumerate() {
            let (settings, is_fallback) =
                (&config.upstreams[target.upstream], route.is_fallback(index));
            if resource.is_served_by(&settings.apis, settings.cloud.as_ref())
                && matches!(settings.cloud, None | Some(Cloud::Azure))
                && provider.is_none_or(|name| is_named(settings, name))
                && (allows_fallback || !is_fallback)
            {
                let rank =
                    (settings.disabled.is_some(), is_fallback, distance(settings, resource.api));
                choices.push((rank, target.upstream, target.upstream == route.targets[0].upstream));
            }
        }
    }
    let best = choices.into_iter().min_by_key(|(rank, ..)| *rank);
    best.map(|(_, upstream, is_first)| (upstream, is_first)).ok_or_else(|| {
        let message = format!(
            "No route that this workflow may use has an upstream that stores {} in the {} API. \
             Add a route to such an upstream under [routes].",
            resource.collection.name(),
            resource.api,
        );
        Refusal::new(Reason::NoRoute, message)
    })
}

fn is_named(upstream: &config::Upstream, name: &str) -> bool {
    upstream.name == name || upstream.preset == Some(name)
}

/// Many servers speak an API and store nothing, so its own provider comes first.
fn distance(upstream: &config::Upstream, api: Api) -> u8 {
    match (api, upstream.preset) {
        (Api::Messages, Some("anthropic")) => 0,
        (Api::Chat | Api::Responses, Some("openai" | "azure")) => 0,
        (Api::Chat, _) if !upstream.apis.contains(&Api::Responses) => 2,
        // It may serve no model of Anthropic's at all.
        (Api::Messages, _) if !upstream.apis.contains(&Api::Messages) => 2,
        _ => 1,
    }
}
