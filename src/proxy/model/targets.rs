//! A route's targets as one call sees them.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};

use super::admit::Admitted;
use super::classify::TargetRole;
use super::quote::{Quote, Unpriced};
use super::requested::Requested;
use super::unanswered::{SkipKind, SkipReason};
use crate::budget::{AccountId, MediaKind, Price};
use crate::config::{self, Auth};
use crate::dialect::cloud::outgoing::Call;
use crate::dialect::cloud::{Cloud, CloudName, bedrock};
use crate::dialect::extras::{Extras, ProviderTool};
use crate::dialect::model_id::is_same_model;
use crate::dialect::translate::{self, Translated};
use crate::dialect::{Api, Endpoint, Operation, Provenance, Request};
use crate::error::Reason;
use crate::gateway::Snapshot;
use crate::proxy::context::RequestContext;
use crate::proxy::headers::{self, KeyOwner};
use crate::route;
use crate::runtime::clock;
use crate::telemetry::{DecisionReason, Details};
use crate::upstream::{Circuit, Upstream};

/// One target, with everything that the config says of it looked up.
pub(super) struct Candidate<'a> {
    pub target: &'a route::Target,
    pub settings: &'a config::Upstream,
    pub upstream: &'a Arc<Upstream>,
    /// The model that is sent to it.
    pub model: &'a str,
    pub price: Option<Arc<Price>>,
    /// Where the prices of any second models are found.
    pub prices: &'a config::Prices,
    /// The most that its input and output may come to together, if that is known.
    pub context_window: Option<u64>,
    /// The most output that it can give, if the target or the price table says.
    pub max_output_tokens: Option<u64>,
    pub role: TargetRole,
    /// Whether it serves the call's endpoint as it is.
    pub is_native: bool,
    /// How it is reached otherwise, if it can be.
    pub translation: Option<translate::Target<'a>>,
    /// The upstream's other API, for a request that `translation` cannot express.
    alternative: Option<translate::Target<'a>>,
    /// Whether it is where the route's calls usually go, and so holds what a request refers to.
    pub is_home: bool,
    /// Whether the call asks for one of Bedrock's guardrails, which would not be applied here.
    lacks_guardrail: bool,
    /// Whether the config chose its model for whatever a glob matches, so that it may be of another kind.
    is_catch_all: bool,
    /// What its model is known to be for, if not for text.
    serves: Option<MediaKind>,
    /// Why it cannot reach what the request refers to, if another upstream is known to hold that.
    held_at: Option<Box<str>>,
}

/// What a call requires of its targets.
pub(super) struct Requirements<'a> {
    pub request: &'a Request,
    pub input_tokens: u64,
    pub allows_fallback: bool,
    pub counts_dollars: bool,
}

impl<'a> Candidate<'a> {
    pub fn all(snapshot: &'a Snapshot, requested: &'a Requested, admitted: &Admitted) -> Vec<Self> {
        let (endpoint, has_key) = (&admitted.request.endpoint, admitted.forwarded.key.is_some());
        let route = &snapshot.config.routes[admitted.route.index];
        let is_native = |target: &route::Target, model: &str| {
            admitted.request.client_api == endpoint.api
                && endpoint
                    .is_served_by(&snapshot.config.upstreams[target.upstream].apis_for(model))
        };
        let targets = requested.at_each(&route.targets);
        let scope = admitted.request.rate_limit_scope();
        let home = targets
            .clone()
            .find(|(target, model)| is_native(target, model))
            .map(|it| it.0.upstream);
        let holder = admitted.objects.holder.as_deref();
        let candidate = |(index, (target, model)): (usize, (&'a route::Target, &'a str))| {
            let settings = &snapshot.config.upstreams[target.upstream];
            let model_is_ours = target.model.as_ref().is_some_and(|own| {
                *own != requested.name && !is_same_model(model, &requested.name)
            });
            let is_first = target.upstream == route.targets[0].upstream;
            let key = match (settings.auth, &settings.key) {
                (Auth::Passthrough, _) if is_first && has_key => KeyOwner::Caller,
                (Auth::Passthrough, None) if is_first => KeyOwner::Caller,
                (Auth::Passthrough, None) => KeyOwner::Nobody,
                _ => KeyOwner::Gateway,
            };
            // A substitute that refuses stop strings or a schema gets them emulated, which only translation does.
            let needs_emulation = model_is_ours
                && target.translate
                && translate::needs_emulation(&admitted.request, model, &settings.quirks);
            let is_native = is_native(target, model) && !needs_emulation;
            let may_translate =
                !is_native && target.translate && endpoint.operation == Operation::Generate;
            let [translation, alternative] = match may_translate {
                true => translate::Target::choose(
                    &admitted.request,
                    &settings.apis_for(model),
                    model,
                    &settings.quirks,
                ),
                false => [None, None],
            };
            let info = snapshot.config.prices.find(&settings.name, model);
            let held_at = holder
                .filter(|it| !it.is_at(&snapshot.config, settings))
                .and_then(|it| it.index(&snapshot.config))
                .map(|index| {
                    let (field, name) =
                        (&admitted.objects.field, &snapshot.config.upstreams[index].name);
                    format!("`{field}` refers to an object that `{name}` holds").into()
                });
            let cloud = settings.cloud.as_ref().map(Cloud::name);
            let mut candidate = Self {
                lacks_guardrail: admitted.forwarded.has(bedrock::GUARDRAIL)
                    && !(is_native && cloud == Some(CloudName::Bedrock)),
                held_at,
                is_native,
                translation,
                alternative,
                is_home: holder.is_some()
                    || Some(target.upstream) == home
                    || !route.is_fallback(index),
                target,
                settings,
                upstream: &snapshot.upstreams[target.upstream],
                model,
                is_catch_all: model_is_ours && !route.pattern.is_exact(),
                serves: info.price.as_ref().and_then(|price| price.serves),
                price: info.price.filter(|price| price.covers(media_kind(&admitted.request))),
                prices: &snapshot.config.prices,
                context_window: target.context.or(info.context_window),
                max_output_tokens: target.max_output_tokens.or(info.max_output_tokens),
                role: TargetRole {
                    key,
                    is_fallback: route.is_fallback(index),
                    model_is_ours,
                    is_translated: translation.is_some(),
                    changes_host: false,
                    is_cloud: cloud.is_some(),
                    scope: scope.filter(|_| translation.is_none()),
                },
            };
            if is_native && candidate.call(&admitted.request, endpoint).changes_host() {
                (candidate.role.changes_host, candidate.role.scope) = (true, None);
            }
            candidate
        };
        targets.enumerate().map(candidate).collect()
    }

    /// Why this target cannot take the call at all, if it cannot.
    pub fn unfit(&self, required: &Requirements<'_>) -> Option<SkipReason> {
        let Requirements { request, input_tokens, .. } = *required;
        let (endpoint, is_fallback) = (&request.endpoint, self.role.is_fallback);
        let unable = |reason, text: &str| SkipReason::new(SkipKind::Unable, reason, text);

        Some(if let Some(text) = &self.held_at {
            unable(DecisionReason::Inexpressible, text)
        } else if !self.is_reachable() {
            unable(
                DecisionReason::ApiUnsupported,
                &format!("it does not speak the {} API", endpoint.api),
            )
        } else if !self.target.embeds && endpoint.operation == Operation::Embed {
            unable(DecisionReason::ApiUnsupported, "it is no embedding model")
        } else if self.is_catch_all && self.serves != media_kind(request) {
            let text = match media_kind(request).map(MediaKind::as_str) {
                Some(kind) => format!("its model has no `serves = \"{kind}\"` under [prices]"),
                None => "its model is not for text".to_owned(),
            };
            unable(DecisionReason::ApiUnsupported, &text)
        } else if !self.target.tools && request.declares_tools() {
            unable(DecisionReason::ToolsUnsupported, "it takes no `tools`")
        } else if self.lacks_guardrail {
            unable(DecisionReason::Inexpressible, "it would not apply the call's Bedrock guardrail")
        } else if is_fallback && !required.allows_fallback {
            unable(DecisionReason::FallbackForbidden, "the envelope says `fallback: false`")
        // Local servers drop the start of a long history without saying so.
        } else if is_fallback && self.target.context.is_some_and(|context| input_tokens > context) {
            unable(DecisionReason::ContextTooSmall, "the request is larger than its `context`")
        } else if required.counts_dollars
            && let Some(unpriced) = self.unpriced(request)
        {
            SkipReason::new(SkipKind::Unpriced, Reason::ModelUnpriced.into(), unpriced)
        } else {
            SkipReason::new(
                SkipKind::Down,
                DecisionReason::UpstreamDisabled,
                self.settings.disabled.as_ref()?,
            )
        })
    }

    /// What an attempt here may be billed for that has no known price.
    pub fn unpriced(&self, request: &Request) -> Option<Unpriced> {
        let spends_tokens = request.endpoint.operation.spends_tokens();
        let is_only_tokens = self.price.is_some()
            && request.extras.has_only_tokens()
            && ProviderTool::implied_by(self.model).is_none();
        (spends_tokens && !is_only_tokens)
            .then(|| Quote::of(self, request, 0, clock::wall()).unpriced)?
    }

    /// The checks that read the whole request, which are left until this target's turn has come.
    /// They settle which API it is reached in.
    pub fn prepare(&mut self, request: &Request) -> Result<Option<Box<Translated>>, SkipReason> {
        let unable =
            |why: String| SkipReason::new(SkipKind::Unable, DecisionReason::Inexpressible, why);
        // A caller who wrote for this very model hears from its provider.
        if (self.role.model_is_ours || self.translation.is_some())
            && let Some(field) = self.settings.quirks.refused_field(self.model, request.root())
            && (field == "tool_choice" || self.translation.is_none())
        {
            return Err(unable(format!("`{field}` is refused by this model")));
        }
        if let Some(target) = self.translation {
            let translated = target.translate(request).or_else(|why| {
                let second = self.alternative.and_then(|other| other.translate(request).ok());
                let translated = second.ok_or_else(|| unable(why.to_string()))?;
                std::mem::swap(&mut self.translation, &mut self.alternative);
                Ok(translated)
            });
            return translated.map(|it| Some(Box::new(it)));
        }
        if self.role.is_fallback
            && let Some(feature) = self.call(request, &request.endpoint).lacking(request.root())
        {
            return Err(unable(format!("`{feature}` is not available in its cloud")));
        }
        match (!self.is_home).then(|| request.provider_state()).flatten() {
            None => Ok(None),
            Some(field) => {
                Err(unable(format!("`{field}` refers to state that another provider holds")))
            }
        }
    }

    /// An attempt here for the client's `request`, that goes to `endpoint`.
    pub fn call<'c>(&'c self, request: &'c Request, endpoint: &'c Endpoint) -> Call<'c> {
        Call {
            client: request.endpoint.cloud.as_deref().filter(|_| self.is_native),
            cloud: self.settings.cloud.as_ref(),
            base_path: &self.settings.base_path,
            quirks: &self.settings.quirks,
            endpoint,
            model: self.model,
            streams: request.streams,
        }
    }

    /// What `request` may be billed for here beyond its tokens.
    pub fn extras<'r>(&self, request: &'r Request) -> Cow<'r, Extras> {
        let Extras { has_audio, has_image, .. } = request.extras;
        let cloud = self.settings.cloud.as_ref().map(Cloud::name);
        if self.translation.is_some() {
            // A translation keeps the attachments, and none of the options or provider-run tools.
            Cow::Owned(Extras { has_audio, has_image, ..Extras::default() })
        } else if self.role.changes_host && cloud.is_some_and(CloudName::wraps_messages) {
            // Bedrock and Vertex are sent none of the options of Anthropic's own service.
            let (premium, other_models) = Default::default();
            Cow::Owned(Extras { premium, other_models, ..request.extras.clone() })
        } else {
            Cow::Borrowed(&request.extras)
        }
    }

    /// What may have gone into a history that this target is sent in `api`, beside these others.
    pub fn provenance(&self, api: Api, all: &[Self]) -> Provenance {
        let takes_others =
            self.settings.quirks.foreign_reasoning.unwrap_or(api.profile().takes_foreign_reasoning);
        Provenance {
            is_mixed: all
                .iter()
                .any(|it| it.is_reachable() && it.target.upstream != self.target.upstream),
            is_translated: all.iter().any(|it| it.translation.is_some()),
            is_foreign: !self.is_home && !takes_others,
            is_fallback: self.role.is_fallback,
        }
    }

    /// The client may ask for a smaller cap than the target's API takes.
    pub fn smallest_cap(&self) -> u64 {
        self.translation.map_or(1, |target| target.api.profile().smallest_cap)
    }

    fn is_reachable(&self) -> bool {
        self.is_native || self.translation.is_some()
    }

    /// Those of this target's headers that the client gets, and the ones that name the target.
    pub fn reply_headers(&self, upstream: &HeaderMap) -> HeaderMap {
        let mut headers = headers::relayed(upstream);
        let is_fallback = match self.role.is_fallback {
            true => const { HeaderValue::from_static("true") },
            false => const { HeaderValue::from_static("false") },
        };
        headers.insert(headers::UPSTREAM, headers::text(&self.settings.name));
        headers.insert(headers::MODEL, headers::text(self.model));
        headers.insert(headers::FALLBACK, is_fallback);
        if self.translation.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        headers
    }

    pub fn upstream_api(&self, request: &Request) -> Api {
        self.translation.map_or(request.endpoint.api, |target| target.api)
    }

    /// Where what the workflow's calls have shown of this target is kept.
    pub fn recent_calls_key<'k>(
        &'k self,
        context: &'k RequestContext,
    ) -> Option<(&'k AccountId, &'k str, &'k str)> {
        Some((context.account()?, &self.settings.name, self.model))
    }

    pub fn circuit(&self) -> Arc<Circuit> {
        self.upstream.circuits.find(self.model)
    }

    pub fn details(&self) -> Details<'a> {
        Details {
            upstream: Some(&self.settings.name),
            model: Some(self.model),
            fallback: self.role.is_fallback.then_some(true),
            ..Details::default()
        }
    }
}

fn media_kind(request: &Request) -> Option<MediaKind> {
    request.order.as_ref().map(|order| order.task.kind())
}
