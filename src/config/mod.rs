//! `gateway.toml`, parsed once into types that cannot hold a dangling name or an unread secret.

mod additions;
mod admin;
mod clients;
mod cloud;
mod environment;
mod error;
mod escalation;
mod file;
pub mod identity;
mod inferred_routes;
mod issuer;
mod load;
mod model_ids;
mod preset;
mod prices;
mod redis_url;
mod schema;
mod secret;
mod service;
mod sources;
mod spanned;
mod store;
mod telemetry;
mod tenant;
mod tls;
mod units;
mod upstream;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::additions::{Additions, Fallback};
pub use self::admin::{Actor, NamedToken, Role};
pub use self::clients::{Client, Clients, JsonSettings, ProviderVariables};
pub use self::error::ConfigError;
pub use self::escalation::{DueTimes, Priority, Webhook, WebhookFormat};
pub use self::file::{Limits, OnOutage, UnknownObjects};
pub use self::inferred_routes::{InferredRoutes, Wanted};
pub use self::issuer::{Issuer, KeySource};
pub use self::load::setting_warnings;
pub use self::prices::Prices;
pub use self::redis_url::{RedisLayout, RedisTarget};
pub use self::schema::json_schema;
pub use self::secret::{Secret, Secrets};
pub use self::service::{Service, ServiceKind};
pub use self::sources::{Fingerprint, clean_text};
pub use self::store::StorePolicy;
pub use self::telemetry::Traces;
pub use self::tenant::Tenant;
pub use self::upstream::{Address, Auth, Capacity, Upstream};
use crate::budget::{AccountId, Chain, Link};
use crate::dialect::estimate::Estimate;
use crate::envelope::{ApiKey, Claims, SigningKey};
use crate::policy::{LoopPolicy, ReadOnlyTools};
use crate::resilience::{RetryPolicy, breaker};
use crate::route::{RouteMatch, Routes};
use crate::time::Timestamp;
use crate::wire::glob::Glob;

pub struct Config {
    pub server: Server,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub admin_tls: Option<Arc<rustls::ServerConfig>>,
    /// The web pages that may call the agents' port.
    pub cors_origins: Vec<Glob>,
    pub limits: Limits,
    pub breaker: breaker::Policy,
    pub retry: RetryPolicy,
    pub envelope: EnvelopePolicy,
    /// Empty if the state folder's generated key is to be used.
    pub keys: Vec<SigningKey>,
    /// `None` if the state folder's generated token is to be used.
    pub admin_token: Option<Secret>,
    pub named_tokens: Vec<NamedToken>,
    /// Whether the file has any, even if their variables are unset here.
    pub has_named_tokens: bool,
    /// Whether some who can reach the admin port must not learn of other tenants.
    pub has_tenant_tokens: bool,
    pub issuers: Vec<Issuer>,
    pub read_only: ReadOnlyTools,
    pub loops: LoopPolicy,
    pub tenants: HashMap<String, Tenant>,
    pub upstreams: Vec<Arc<Upstream>>,
    pub routes: Routes,
    /// Set if the file names no routes. It then chooses among `routes`, in place of their patterns.
    pub inferred_routes: Option<InferredRoutes>,
    pub services: Vec<Service>,
    pub webhooks: Vec<Webhook>,
    pub due: DueTimes,
    pub prices: Prices,
    pub store: StorePolicy,
    /// `None` for the embedded store.
    pub redis: Option<RedisTarget>,
    pub on_outage: OnOutage,
    pub unknown_objects: UnknownObjects,
    /// `None` while tracing is off.
    pub traces: Option<Traces>,
    pub secrets: Secrets,
    /// Settings that are valid but probably not intended.
    pub warnings: Vec<String>,
    pub fingerprint: Fingerprint,
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub state_dir: PathBuf,
    pub workers: Option<usize>,
    pub drain: Duration,
    /// How long new connections are still accepted after `/readyz` has begun to fail.
    pub drain_notice: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    pub connect: Duration,
    pub headers: Duration,
    pub first_content: Duration,
    pub idle: Duration,
    pub unstreamed: Duration,
    pub total: Duration,
    pub heartbeat: Duration,
    /// The silence after which the target gets a health check. Zero for never.
    pub suspect: Duration,
    /// Whether a stream with no other target to go to may be silent for as long as an unstreamed
    /// call. It may unless the file sets `headers` or `first_content`.
    pub is_patient: bool,
    /// How long a pooled connection may sit unused, and how long it is reused at all.
    pub connection_idle: Duration,
    pub connection_age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnvelopePolicy {
    pub required: bool,
    /// Whether limits are only recorded.
    pub observes: bool,
    /// The default for envelopes that have no ceiling at all.
    pub max_iterations: u64,
    pub max_failures: u64,
    pub default_output_cap: u64,
    pub estimate: Estimate,
}

impl Config {
    /// The upstreams, and then the services.
    pub fn destinations(&self) -> impl Iterator<Item = &Upstream> {
        self.upstreams.iter().chain(self.services.iter().map(|it| &it.upstream)).map(Arc::as_ref)
    }

    pub fn route(&self, wanted: Wanted<'_>) -> Option<RouteMatch> {
        match &self.inferred_routes {
            Some(inferred) => inferred.find(wanted, &self.prices),
            None => model_ids::find_route(&self.routes, wanted.model).map(|index| RouteMatch {
                index,
                prefix_length: self.routes[index].prefix_length(wanted.model),
            }),
        }
    }

    /// The accounts that a call with these claims is charged to, with the limits in force for each.
    pub fn chain(&self, claims: &Claims, key: Option<&ApiKey>, now: Timestamp) -> Chain {
        let (name, policy) = (claims.own.id.tenant(), &self.envelope);
        let tenant = self.tenants.get(name).map(|tenant| tenant.link(name, now));
        let own = claims.workflow().map(|_| &claims.own);
        let workflows = claims.ancestors.iter().chain(own).map(|link| Link {
            limits: link.limits.or_defaults(policy.max_iterations, policy.max_failures),
            ..link.clone()
        });
        tenant.into_iter().chain(key.map(|key| key.link(now))).chain(workflows).collect()
    }

    /// The accounts that can hold what the configured tenants have spent in their current periods.
    pub fn tenant_accounts(&self, now: Timestamp) -> Vec<AccountId> {
        let ids = self.tenants.keys().flat_map(|name| Tenant::accounts_around(name, now));
        BTreeSet::from_iter(ids).into_iter().collect()
    }

    /// Puts back the settings that only a restart can change, and names those that differed.
    pub fn keep_fixed_settings_of(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(new: &mut T, old: &T) -> bool {
            std::mem::replace(new, old.clone()) != *old
        }
        // A new certificate is taken up, but a port does not change its protocol.
        fn keep_protocol<T: Clone>(new: &mut Option<T>, old: &Option<T>) -> bool {
            let switches = new.is_some() != old.is_some();
            if switches {
                new.clone_from(old);
            }
            switches
        }
        let (new, old) = (&mut self.server, &running.server);
        let changes = [
            ("server.listen", keep(&mut new.listen, &old.listen)),
            ("server.admin_listen", keep(&mut new.admin_listen, &old.admin_listen)),
            ("server.state_dir", keep(&mut new.state_dir, &old.state_dir)),
            ("server.workers", keep(&mut new.workers, &old.workers)),
            ("server.tls", keep_protocol(&mut self.tls, &running.tls)),
            ("admin.tls", keep_protocol(&mut self.admin_tls, &running.admin_tls)),
            ("store.redis_url_env", keep(&mut self.redis, &running.redis)),
        ];
        changes.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect()
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(5),
            headers: Duration::from_mins(4),
            first_content: Duration::from_mins(4),
            idle: Duration::from_mins(4),
            unstreamed: Duration::from_mins(9),
            total: Duration::from_mins(30),
            heartbeat: Duration::from_secs(10),
            suspect: Duration::from_secs(6),
            is_patient: true,
            connection_idle: Duration::from_secs(30),
            connection_age: Duration::from_mins(5),
        }
    }
}
