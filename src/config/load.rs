//! Turns the file into a [`Config`], checking what the types alone cannot.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::additions::add_keyed_providers;
use super::error::{Problem, is_plain_word};
use super::file::{File, KeyTable, Mode, RouteTable, ServerTable, StoreTable, TargetTable};
use super::service::Service;
use super::sources::{self, Lookup, Sources};
use super::spanned::Spanned;
use super::upstream::Defaults;
use super::{
    Additions, Clients, Config, ConfigError, EnvelopePolicy, Fingerprint, InferredRoutes, Prices,
    RedisTarget, Secrets, Server, StorePolicy, Timeouts, Upstream, tls,
};
use crate::envelope::{self, Algorithm, Scope, SigningKey};
use crate::policy::ReadOnlyTools;
use crate::resilience::breaker;
use crate::route::{Delivery, Route, Routes, Target};
use crate::wire::glob::Glob;

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_watched(path, &Additions::default()).0
    }

    /// Also identifies the files that were read, so that a failed load can be tried again when one
    /// of them changes.
    pub fn load_watched(
        path: &Path,
        additions: &Additions,
    ) -> (Result<Self, ConfigError>, Fingerprint) {
        let mut sources = Sources::beside(path);
        let config = match sources.read(path) {
            Ok(text) => parse(&text, additions, &mut sources)
                .map_err(|problem| ConfigError::new(path, &text, problem)),
            Err(error) => {
                let problem = Problem::general(format!("cannot read the config file: {error}"));
                Err(ConfigError::new(path, "", problem))
            }
        };
        (config, sources.fingerprint())
    }

    /// The shipped `gateway.toml`, in place of the missing file at `path`.
    pub fn built_in(path: &Path) -> Result<Self, ConfigError> {
        const TEXT: &str = include_str!("../../gateway.toml");
        let mut sources = Sources::beside(path);
        // The failed read is part of the fingerprint, so a file that appears there is reloaded.
        let _ = sources.read(path);
        parse(TEXT, &Additions::default(), &mut sources)
            .map_err(|problem| ConfigError::new(path, TEXT, problem))
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn from_text(path: &Path, text: &str) -> Result<Self, ConfigError> {
        parse(text, &Additions::default(), &mut Sources::beside(path))
            .map_err(|problem| ConfigError::new(path, text, problem))
    }

    /// What an empty file would give.
    pub fn from_environment(additions: &Additions) -> anyhow::Result<Self> {
        Ok(parse("", additions, &mut Sources::beside(Path::new("")))?)
    }

    /// Fails if no call could be served. Loading does not, because `mint` and the admin commands
    /// read the config where no provider's key is set.
    pub fn require_routes(&self, path: &Path) -> Result<(), ConfigError> {
        let cause = "the config needs at least one [upstreams.NAME] table, or a provider's key in \
                     the environment, such as OPENAI_API_KEY";
        match self.routes.is_empty() {
            true => Err(ConfigError::new(path, "", Problem::within(0..0, cause))),
            false => Ok(()),
        }
    }
}

fn parse(text: &str, additions: &Additions, sources: &mut Sources) -> Result<Config, Problem> {
    let mut file: File = toml::from_str(text).map_err(|error| Problem::from_toml(&error, text))?;
    let keyed = file
        .routes
        .is_empty()
        .then(|| add_keyed_providers(&mut file, &additions.fallbacks))
        .transpose()?;
    let fallbacks = additions.fallbacks.iter().map(|it| it.add_upstream_to(&mut file));
    let fallbacks = fallbacks.collect::<Result<Vec<_>, _>>()?;

    let breaker = file.breaker.resolve(breaker::Policy::default());
    let defaults = Defaults { breaker, timeouts: file.timeouts.resolve(Timeouts::default()) };
    let upstreams = file.upstreams.iter();
    let mut upstreams = upstreams
        .map(|(name, table)| Upstream::resolve(name, table, defaults, sources))
        .collect::<Result<Vec<_>, _>>()?;
    let fallbacks = fallbacks.iter().map(|it| it.target(&upstreams));
    let fallbacks = fallbacks.collect::<Result<Vec<_>, _>>()?;
    let (inferred_routes, routes) = if let Some(keyed) = keyed {
        let (inferred, routes) =
            InferredRoutes::new(&upstreams, keyed, &fallbacks, additions.delivery);
        (Some(inferred), routes)
    } else {
        let route =
            |(pattern, table)| route(pattern, table, &upstreams, &fallbacks, additions.delivery);
        (None, file.routes.iter().map(route).collect::<Result<_, _>>()?)
    };

    let mut keys: Vec<SigningKey> = Vec::new();
    for table in &file.envelope.keys {
        if keys.iter().any(|key| key.id() == table.kid.get_ref()) {
            return Err(Problem::at(&table.kid, "an earlier key has the same `kid`"));
        }
        keys.push(key(table, sources)?);
    }

    if let Some(name) = file.tenants.keys().find(|name| !envelope::is_name(name.get_ref())) {
        return Err(Problem::at(name, "a tenant's name must be 1 to 200 letters, digits or ._:@-"));
    }

    let mut warnings = Vec::new();
    let admin_token = file.admin.main_token(sources, &mut warnings)?;
    let max_iterations = file.envelope.max_iterations.unwrap_or(10);
    let issuers = file.envelope.issuers.iter();
    let issuers = issuers
        .map(|table| table.resolve(max_iterations, sources, &mut warnings))
        .collect::<Result<_, _>>()?;

    let prices = Prices::resolve(&file, &upstreams, sources)?;
    let model_quirks = Arc::new(prices.model_quirks());
    upstreams.iter_mut().for_each(|upstream| upstream.quirks.use_catalogue(&model_quirks));
    let read_only = (Clients::known().read_only_tools().map(Glob::new))
        .chain(file.tools.read_only.iter().chain(&additions.read_only_tools).cloned());
    let envelope = &file.envelope;
    let mut config = Config {
        server: server(&file.server, sources),
        tls: file.server.tls.as_ref().map(|table| tls::listener(table, sources)).transpose()?,
        admin_tls: file.admin.tls.as_ref().map(|it| tls::listener(it, sources)).transpose()?,
        cors_origins: file.server.cors_origins.iter().map(|origin| origin.0.clone()).collect(),
        limits: file.limits,
        breaker,
        retry: file.retry.resolve(),
        envelope: EnvelopePolicy {
            required: envelope.required.unwrap_or(true),
            observes: envelope.mode == Mode::Observe,
            max_iterations,
            max_failures: envelope.max_failures.unwrap_or(32),
            default_output_cap: envelope.default_output_cap.map_or(16_384, |cap| cap.get().into()),
            estimate: envelope.estimate,
        },
        keys,
        services: Service::resolve_all(&file.services, defaults, sources)?,
        webhooks: file.escalation.webhooks(sources, &mut warnings)?,
        due: file.escalation.due(),
        named_tokens: file.admin.named_tokens(admin_token.as_ref(), sources, &mut warnings)?,
        has_named_tokens: file.admin.has_named_tokens(),
        has_tenant_tokens: file.admin.has_tenant_tokens(),
        admin_token,
        issuers,
        read_only: ReadOnlyTools::with(read_only.collect()),
        loops: file.loops.clone(),
        tenants: file
            .tenants
            .iter()
            .map(|(name, tenant)| (name.get_ref().clone(), *tenant))
            .collect(),
        upstreams: upstreams.into_iter().map(Into::into).collect(),
        routes: Routes::new(routes),
        inferred_routes,
        prices,
        store: store_policy(&file.store),
        redis: redis(&file, sources)?,
        on_outage: file.store.on_outage,
        unknown_objects: file.store.unknown_objects,
        traces: file.telemetry.traces(sources, &mut warnings)?,
        secrets: Secrets::default(),
        warnings,
        fingerprint: sources.fingerprint(),
        hash: sources::hash(text),
    };
    config.secrets = sources.take_secrets();
    config.warnings.extend(setting_warnings(&config));
    Ok(config)
}

fn server(table: &ServerTable, sources: &Sources) -> Server {
    let loopback = |port| SocketAddr::from(([127, 0, 0, 1], port));
    Server {
        listen: table.listen.map_or(loopback(8800), |listen| listen.0),
        admin_listen: table.admin_listen.map_or(loopback(8801), |listen| listen.0),
        state_dir: sources.resolve(table.state_dir.as_deref().unwrap_or("fuseline-state".as_ref())),
        workers: table.workers.map(|workers| workers.get().into()),
        drain: table.drain.map_or(Duration::from_secs(30), |it| it.0),
        drain_notice: table.drain_notice.map_or(Duration::from_millis(500), |it| it.0),
    }
}

fn store_policy(table: &StoreTable) -> StorePolicy {
    let defaults = StorePolicy::default();
    StorePolicy {
        retention: table.retention.map_or(defaults.retention, |it| it.0),
        lease: table.lease.map_or(defaults.lease, |it| it.0.max(MIN_LEASE)),
        max_workflows: table.max_workflows.map_or(defaults.max_workflows, Into::into),
        decision_log: table.decision_log.map_or(defaults.decision_log, |size| size.0),
        replies: table.replies.map_or(defaults.replies, |size| size.0),
        max_objects: table.max_objects.map_or(defaults.max_objects, Into::into),
    }
}

/// An unset variable is an error here. If each node fell back to its own store, each would allow
/// the whole budget.
fn redis(file: &File, sources: &mut Sources) -> Result<Option<RedisTarget>, Problem> {
    let StoreTable { redis_url_env, redis_url_file, ca_file, .. } = &file.store;
    let span =
        redis_url_env.as_ref().map(Spanned::span).or(redis_url_file.as_ref().map(Spanned::span));
    let wrong = |cause: &str| Problem::within(span.clone().unwrap_or_default(), cause);
    let url = match sources.secret("redis_url", redis_url_env.as_ref(), redis_url_file.as_ref())? {
        Lookup::NotConfigured => return Ok(None),
        Lookup::Unset(why) => {
            return Err(wrong(&format!("the store has no URL: {why}; set it to a Redis URL")));
        }
        Lookup::Found(url) => url,
    };
    if file.envelope.keys.is_empty() {
        return Err(wrong(
            "nodes that share a store need the same keys; add an [[envelope.keys]] table",
        ));
    }
    ca_file.as_ref().map(|path| tls::authorities(path, sources)).transpose()?;
    let authorities = ca_file.as_ref().map(|path| sources.file("ca_file", path)).transpose()?;
    RedisTarget::parse(url.expose(), authorities).map(Some).map_err(wrong)
}

fn route(
    pattern: &Spanned<String>,
    table: &RouteTable,
    upstreams: &[Upstream],
    fallbacks: &[Target],
    usual_delivery: Delivery,
) -> Result<Route, Problem> {
    check_model_name(pattern)?;
    if table.targets.is_empty() {
        let advice = "add one, as in targets = [{ upstream = \"NAME\" }]";
        return Err(Problem::at(pattern, format!("route `{pattern}` has no targets; {advice}")));
    }
    let targets = table.targets.iter().map(|table| target(table, upstreams));
    let mut targets = targets.collect::<Result<Vec<_>, _>>()?;
    for fallback in fallbacks {
        if !targets
            .iter()
            .any(|it| (it.upstream, &it.model) == (fallback.upstream, &fallback.model))
        {
            targets.push(fallback.clone());
        }
    }
    Ok(Route {
        pattern: Glob::new(pattern.get_ref()),
        prefix: table.strip_prefix.as_ref().map_or(Ok(String::new()), |it| prefix(it, pattern))?,
        targets,
        delivery: table.delivery.unwrap_or(usual_delivery),
        hedge: table.hedge.map(|it| it.0),
        lacks_primary: false,
    })
}

fn prefix(prefix: &Spanned<String>, pattern: &Spanned<String>) -> Result<String, Problem> {
    let before_star = pattern.get_ref().split_once('*').map(|(start, _)| start);
    if !before_star.is_some_and(|start| start.starts_with(prefix.get_ref())) {
        let cause = "`strip_prefix` must be the start of a route's glob, before its first `*`; \
                     a route for one model names it with `model` instead";
        return Err(Problem::at(prefix, cause));
    }
    Ok(prefix.get_ref().clone())
}

fn target(table: &TargetTable, upstreams: &[Upstream]) -> Result<Target, Problem> {
    let name = table.upstream.get_ref();
    let upstream =
        upstreams.iter().position(|upstream| upstream.name == *name).ok_or_else(|| {
            let known: Vec<_> = upstreams.iter().map(|upstream| upstream.name.as_str()).collect();
            let name = if is_plain_word(name) { format!(" `{name}`") } else { String::new() };
            Problem::at(
                &table.upstream,
                format!("unknown upstream{name}; the config has: {}", known.join(", ")),
            )
        })?;
    table.model.as_ref().map(check_model_name).transpose()?;
    Ok(Target {
        upstream,
        model: table.model.as_ref().map(|model| model.get_ref().clone()),
        tools: table.tools.unwrap_or(true),
        embeds: true,
        translate: table.translate.unwrap_or(true),
        max_output_tokens: table.max_output_tokens.map(|max| max.get().into()),
        context: table.context.map(Into::into),
        weight: table.weight.map(Into::into),
    })
}

fn check_model_name(name: &Spanned<String>) -> Result<(), Problem> {
    let text = name.get_ref();
    if text.is_empty() || text.trim() != text || text.contains(char::is_control) {
        return Err(Problem::at(name, "a model's name cannot be empty or have space around it"));
    }
    Ok(())
}

fn key(table: &KeyTable, sources: &mut Sources) -> Result<SigningKey, Problem> {
    let id = table.kid.get_ref();
    let wrong = |cause: &dyn std::fmt::Display| Problem::at(&table.alg, cause);
    let secret = sources.secret("secret", table.secret_env.as_ref(), table.secret_file.as_ref())?;
    let mut read =
        |key, path: &Option<_>| path.as_ref().map(|path| sources.file(key, path)).transpose();
    let public = read("public_key_file", &table.public_key_file)?;
    let private = read("private_key_file", &table.private_key_file)?;

    let key = match (table.alg.get_ref(), secret) {
        (Algorithm::Hs256, _) if public.is_some() || private.is_some() => {
            return Err(wrong(&"an HS256 key takes a secret, not key files"));
        }
        (Algorithm::Hs256, Lookup::Found(secret)) => {
            SigningKey::hs256(id, secret.expose().as_bytes())
        }
        (Algorithm::Hs256, Lookup::Unset(why)) => {
            let span = table.secret_env.as_ref().map_or(table.alg.span(), Spanned::span);
            return Err(Problem::within(span, format!("this key has no secret: {why}")));
        }
        (Algorithm::Hs256, Lookup::NotConfigured) => {
            return Err(wrong(&"an HS256 key needs `secret_env` or `secret_file`"));
        }
        (Algorithm::EdDsa, Lookup::NotConfigured) => {
            SigningKey::ed25519(id, public.as_deref(), private.as_deref())
        }
        (Algorithm::EdDsa, _) => return Err(wrong(&"an EdDSA key takes key files, not a secret")),
    };
    if let Some(tenant) =
        table.tenant.as_ref().filter(|tenant| !envelope::is_name(tenant.get_ref()))
    {
        return Err(Problem::at(tenant, "`tenant` must be 1 to 200 letters, digits or ._:@-"));
    }
    let tenant = table.tenant.as_ref().map(|tenant| tenant.get_ref().clone());
    let scope = Scope { audience: table.aud.clone(), issuer: table.iss.clone() };
    Ok(key.map_err(|invalid| wrong(&invalid))?.for_tenant(tenant).with_scope(scope))
}

/// The warnings that follow from the settings alone.
pub fn setting_warnings(config: &Config) -> Vec<String> {
    let disabled = config.destinations().filter_map(|upstream| {
        Some(format!("upstream `{}` is disabled: {}", upstream.name, upstream.disabled.as_ref()?))
    });
    let mut warnings: Vec<_> = disabled.collect();
    warnings.extend(config.inferred_routes.iter().flat_map(|it| it.warnings.clone()));
    if config.envelope.observes {
        warnings.push("`mode = \"observe\"`: limits are recorded, and none is enforced".into());
    }
    if !config.envelope.required && !config.server.listen.ip().is_loopback() {
        warnings.push(
            "`required = false` lets anyone who can reach the port spend without limit".into(),
        );
    }
    warnings
}

/// A node sends ten heartbeats a second, so a lease must cover several of them.
const MIN_LEASE: Duration = Duration::from_millis(500);
