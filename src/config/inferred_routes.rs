//! The routes of a config that names none. Each upstream has one, and a call takes that of the
//! provider whose model it asks for. No I/O and no clock.

use super::additions::KeyedProviders;
use super::preset::Preset;
use super::{Clients, Prices, Upstream};
use crate::dialect::cloud::CloudName;
use crate::dialect::{Api, Endpoint};
use crate::route::{Delivery, Route, RouteMatch, Target};
use crate::wire::glob::Glob;

#[derive(Default)]
pub struct InferredRoutes {
    /// In the order of their routes.
    providers: Vec<Provider>,
    /// Whether a last route has only the fallbacks.
    has_fallbacks: bool,
    pub(super) warnings: Vec<String>,
}

/// What a call asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub model: &'a str,
    pub api: Api,
    /// The provider that its base URL names.
    pub provider: Option<&'a str>,
}

#[derive(Default)]
struct Provider {
    name: String,
    preset: Option<&'static str>,
    apis: Vec<Api>,
    /// The APIs whose SDKs call it unless they are told otherwise.
    own_apis: &'static [Api],
    /// Whether its address is not the preset's.
    is_redirected: bool,
    /// Whether the config file or a flag names it, and not only the environment.
    is_named: bool,
    is_disabled: bool,
    /// Whether it takes only the calls that name it or come on its paths. A cloud's credentials are
    /// often in the environment for other work.
    is_reserved: bool,
    /// Whether a fallback names it, and whether nothing else does.
    is_fallback: bool,
    is_only_fallback: bool,
    /// The models that fallbacks name at it, if it is a local server. No catalogue lists those.
    models: Vec<String>,
}

impl InferredRoutes {
    pub(super) fn new(
        upstreams: &[Upstream],
        keyed: KeyedProviders,
        fallbacks: &[Target],
        delivery: Delivery,
    ) -> (Self, Vec<Route>) {
        let known = &Clients::known().providers;
        let place = |upstream: &Upstream| {
            let name = keyed.stand_ins.get(&upstream.name).copied().unwrap_or(&upstream.name);
            known.iter().position(|it| it.name() == name)
        };
        let mut order: Vec<_> = (0..upstreams.len()).collect();
        order.sort_by_key(|index| place(&upstreams[*index]).unwrap_or(usize::MAX));

        let provider = |&index: &usize| {
            let upstream = &upstreams[index];
            let variables = place(upstream).map(|place| &known[place]);
            let preset_url =
                variables.and_then(|it| Preset::of(Some(it.provider)).base_url.as_ref());
            let named = fallbacks.iter().filter(|target| target.upstream == index);
            let is_fallback = named.clone().next().is_some();
            let is_local = known.iter().any(|it| it.is_local && Some(it.name()) == upstream.preset);
            let models = named.filter(|_| is_local).filter_map(|it| it.model.clone()).collect();
            let (is_keyed, is_configured) =
                (keyed.added.contains(&&*upstream.name), keyed.configured.contains(&upstream.name));
            Provider {
                name: upstream.name.clone(),
                preset: upstream.preset,
                apis: upstream.apis.clone(),
                own_apis: variables.map_or(&[], |it| &it.own_apis),
                is_redirected: preset_url.is_none_or(|url| !upstream.is_at_host_of(url)),
                is_named: is_configured || is_fallback,
                is_fallback,
                is_only_fallback: !is_keyed && !is_configured,
                is_disabled: upstream.disabled.is_some(),
                is_reserved: !is_configured
                    && variables
                        .and_then(|it| it.cloud.as_ref())
                        .is_some_and(|it| !it.takes_any_call),
                models,
            }
        };
        let route = |first: Option<Target>| Route {
            pattern: Glob::new("*"),
            lacks_primary: first.is_none(),
            prefix: String::new(),
            targets: first.into_iter().chain(fallbacks.iter().cloned()).collect(),
            delivery,
            hedge: None,
        };
        let has_fallbacks = !fallbacks.is_empty();
        let firsts = order.iter().map(|index| Some(Target::at(*index)));
        let routes = firsts.chain(has_fallbacks.then_some(None)).map(route).collect();
        let providers = order.iter().map(provider).collect();
        (Self { providers, has_fallbacks, warnings: keyed.warnings }, routes)
    }

    pub(super) fn find(&self, wanted: Wanted<'_>, prices: &Prices) -> Option<RouteMatch> {
        self.choose(wanted, |upstream, model| prices.lists(upstream, model))
    }

    /// The provider of the calls on a cloud's paths, if the gateway has that cloud.
    pub fn of_cloud(&self, cloud: CloudName, api: Api) -> Option<&str> {
        let preset = match cloud {
            CloudName::Bedrock => "bedrock",
            CloudName::Vertex => "vertex",
            CloudName::Azure => "azure",
        };
        let own = self.providers.iter().filter(|it| it.preset == Some(preset) && !it.is_disabled);
        own.min_by_key(|it| !it.apis.contains(&api)).map(|it| it.name.as_str())
    }

    /// The route of a call whose model no provider is known to have.
    pub fn usual(&self, api: Api, provider: Option<&str>) -> Option<usize> {
        let own = || self.position(|it| it.own_apis.contains(&api));
        let only = |may_be_fallback: bool| {
            let speaks = |it: &Provider| {
                Endpoint::generation(api).is_served_by(&it.apis)
                    && !it.is_only_fallback
                    && !it.is_reserved
                    && (may_be_fallback || !it.is_fallback)
            };
            self.position(speaks)
                .filter(|_| self.providers.iter().filter(|it| speaks(it)).count() == 1)
        };
        let fallbacks = self.has_fallbacks.then_some(self.providers.len());
        match provider {
            Some(name) => self.named(name).or(fallbacks),
            None => own().or_else(|| only(false)).or_else(|| only(true)).or(fallbacks),
        }
    }

    /// `lists` says whether the catalogue has a model under an upstream's provider.
    fn choose(&self, wanted: Wanted<'_>, lists: impl Fn(&str, &str) -> bool) -> Option<RouteMatch> {
        let Wanted { model, api, provider } = wanted;
        let usual = self.usual(api, provider).map(RouteMatch::whole_name);
        if provider.is_some() {
            return usual;
        }

        // A user who has pointed an SDK at a server of their own, such as their company's, does not
        // expect its prompts to go elsewhere only because another key is set.
        let own = self.providers.iter().find(|it| it.own_apis.contains(&api));
        let is_open = |it: &Provider| it.is_named || own.is_none_or(|own| !own.is_redirected);
        let has = |it: &Provider, model: &str| {
            !it.is_disabled
                && (it.models.iter().any(|named| named == model) || lists(&it.name, model))
        };
        let prefixed = model.split_once('/').and_then(|(name, rest)| {
            let index = self.named(name).filter(|index| is_open(&self.providers[*index]))?;
            Some((RouteMatch { index, prefix_length: name.len() + 1 }, rest))
        });
        // A redirected provider may be one such as OpenRouter, whose own names have these prefixes.
        let prefixed = prefixed.filter(|(found, _)| {
            let provider = &self.providers[found.index];
            !(provider.is_redirected && provider.own_apis.contains(&api))
        });
        let listed = || {
            let at_own = self.position(|it| it.own_apis.contains(&api) && has(it, model));
            at_own.or_else(|| self.position(|it| !it.is_reserved && is_open(it) && has(it, model)))
        };
        (prefixed.filter(|(found, rest)| has(&self.providers[found.index], rest)))
            .map(|(found, _)| found)
            .or_else(|| listed().map(RouteMatch::whole_name))
            .or(prefixed.map(|(found, _)| found))
            .or(usual)
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.position(|it| it.name == name).or_else(|| self.position(|it| it.preset == Some(name)))
    }

    fn position(&self, is_wanted: impl Fn(&Provider) -> bool) -> Option<usize> {
        self.providers.iter().position(is_wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CATALOGUE: [(&str, &str); 7] = [
        ("openai", "gpt-4.1"),
        ("anthropic", "claude-sonnet-4-6"),
        ("groq", "llama-3.3"),
        ("groq", "openai/gpt-oss"),
        ("groq", "groq/compound"),
        ("openrouter", "openai/gpt-4.1"),
        ("openrouter", "meta/llama-3.3"),
    ];

    fn with(names: &[&str]) -> InferredRoutes {
        let provider = |name: &&str| {
            let variables =
                Clients::known().providers.iter().find(|it| it.name() == *name).unwrap();
            Provider {
                name: (*name).into(),
                apis: Preset::of(Some(variables.provider)).apis.clone(),
                own_apis: &variables.own_apis,
                ..Provider::default()
            }
        };
        InferredRoutes {
            providers: names.iter().map(provider).collect(),
            ..InferredRoutes::default()
        }
    }

    /// The provider and the model that it is asked for.
    fn chosen(routes: &InferredRoutes, api: Api, provider: Option<&str>, model: &str) -> String {
        let lists = |upstream: &str, model: &str| CATALOGUE.contains(&(upstream, model));
        routes.choose(Wanted { model, api, provider }, lists).map_or("none".into(), |found| {
            let name = routes.providers.get(found.index).map_or("fallbacks", |it| &it.name);
            format!("{name} {}", found.model(model))
        })
    }

    #[test]
    fn a_call_goes_to_the_provider_that_has_its_model() {
        let routes = with(&["openai", "anthropic", "groq", "openrouter"]);
        for (api, model, expected) in [
            (Api::Chat, "gpt-4.1", "openai gpt-4.1"),
            (Api::Chat, "brand-new", "openai brand-new"),
            (Api::Messages, "brand-new", "anthropic brand-new"),
            (Api::Chat, "claude-sonnet-4-6", "anthropic claude-sonnet-4-6"),
            (Api::Messages, "llama-3.3", "groq llama-3.3"),
            (Api::Chat, "groq/llama-3.3", "groq llama-3.3"),
            (Api::Chat, "groq/brand-new", "groq brand-new"),
            (Api::Chat, "groq/compound", "groq groq/compound"),
            (Api::Chat, "openai/gpt-4.1", "openai gpt-4.1"),
            (Api::Chat, "openai/gpt-oss", "groq openai/gpt-oss"),
            (Api::Chat, "openrouter/openai/gpt-4.1", "openrouter openai/gpt-4.1"),
            (Api::Chat, "meta/llama-3.3", "openrouter meta/llama-3.3"),
            (Api::Gemini, "gemini-9", "none"),
        ] {
            assert_eq!(chosen(&routes, api, None, model), expected);
        }
    }

    #[test]
    fn a_base_url_that_names_a_provider_decides() {
        let routes = with(&["openai", "openrouter"]);
        let at = |provider| chosen(&routes, Api::Chat, Some(provider), "openai/gpt-4.1");
        assert_eq!([at("openrouter"), at("groq")], ["openrouter openai/gpt-4.1", "none"]);
    }

    #[test]
    fn calls_stay_with_the_users_own_server_unless_another_was_named() {
        let mut routes = with(&["openai", "groq"]);
        routes.providers[0].is_redirected = true;
        for model in ["llama-3.3", "groq/llama-3.3", "openai/gpt-4.1"] {
            assert_eq!(chosen(&routes, Api::Chat, None, model), format!("openai {model}"));
        }
        routes.providers[1].is_named = true;
        assert_eq!(chosen(&routes, Api::Chat, None, "llama-3.3"), "groq llama-3.3");
    }

    #[test]
    fn a_fallback_at_the_only_provider_does_not_replace_the_model_that_is_asked_for() {
        let mut routes = with(&["groq"]);
        (routes.has_fallbacks, routes.providers[0].is_fallback) = (true, true);
        assert_eq!(chosen(&routes, Api::Chat, None, "new"), "groq new");
    }

    #[test]
    fn an_unknown_model_goes_to_the_only_provider_of_its_api_or_else_to_the_fallbacks() {
        assert_eq!(chosen(&with(&["anthropic", "groq"]), Api::Chat, None, "new"), "groq new");
        let mut routes = with(&["groq", "openrouter"]);
        assert_eq!(chosen(&routes, Api::Chat, None, "new"), "none");
        routes.has_fallbacks = true;
        assert_eq!(chosen(&routes, Api::Chat, None, "new"), "fallbacks new");
    }
}
