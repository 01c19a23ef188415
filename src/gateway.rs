//! What every request shares: the config in force, and the state that outlives any config.

use std::sync::Arc;

use arc_swap::ArcSwap;
use serde_json::Value;
use tokio::sync::watch;

use crate::budget::{Account, AccountId};
use crate::buffers::Buffers;
use crate::config::{self, Config, Secret};
use crate::envelope::{Key, Keyring};
use crate::escalation::{Desk, Webhook};
use crate::proxy::{Flights, ModelCache};
use crate::store::folder::StateFolder;
use crate::store::{OnDamage, Store, StoreError};
use crate::telemetry::{Decision, Details, Exporter, Metrics, Record, RequestId, RouteMeters, log};
use crate::upstream::Upstream;
use crate::{clock, status};

pub struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    pub store: Store,
    pub metrics: Metrics,
    pub exporter: Exporter,
    pub buffers: Arc<Buffers>,
    pub flights: Flights,
    /// Calls in flight watch this, and look again at whether they may go on when it is marked.
    pub phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// `/readyz` fails, and calls are still served.
    Draining,
    /// The calls that are left are ended with an error.
    Stopping,
}

/// One config with everything derived from it. A request keeps the one that it started with.
pub struct Snapshot {
    pub config: Config,
    pub keyring: Keyring,
    pub admin_token: Secret,
    /// In the order of [`Config::destinations`].
    pub upstreams: Vec<Upstream>,
    /// In the order of `config.routes`, and then of `config.services`.
    pub routes: Vec<RouteMeters>,
    /// For requests that end before they have a route.
    pub unrouted: RouteMeters,
    pub models: ModelCache,
    pub webhooks: Vec<Webhook>,
}

impl Gateway {
    pub fn new(config: Config, on_damage: OnDamage) -> anyhow::Result<Arc<Self>> {
        let metrics = Metrics::new()?;
        Ok(Arc::new(Self {
            store: match &config.redis {
                Some(target) => Store::shared(target.clone(), config.store),
                None => Store::embedded(
                    &StateFolder::open(&config.server.state_dir)?,
                    config.store,
                    on_damage,
                )?,
            },
            buffers: Buffers::new(config.limits.buffered_total),
            exporter: Exporter::start(config.traces.as_ref(), &metrics),
            snapshot: ArcSwap::from_pointee(Snapshot::new(config, None, &metrics)?),
            phase: watch::Sender::new(Phase::Serving),
            flights: Flights::default(),
            metrics,
        }))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// Writes a decision to the log, and keeps it with its workflow.
    pub fn record(
        &self,
        (account, request_id): (Option<&AccountId>, RequestId),
        decision: Decision,
        reason: &'static str,
        details: Details<'_>,
    ) {
        let (at, details) = (clock::wall(), &details);
        let record = Record { at, account, request_id, decision, reason, details };
        let line = record.to_line();
        if tracing::enabled!(tracing::Level::INFO) {
            log::write_line(&line);
        }
        if let Some(id) = account {
            self.store.record(id, &line);
        }
    }

    /// `accounts` run from the root of the workflow's tree down to its own.
    pub async fn status(&self, id: &AccountId, accounts: &[Account]) -> Result<Value, StoreError> {
        let mut status =
            status::describe(id, accounts, self.snapshot().config.envelope.observes, clock::wall());
        let stop = &status["stopped_by"];
        if let Some(reason) = stop["reason"].as_str() {
            let owner = stop["workflow"]
                .as_str()
                .map_or(id.clone(), |owner| AccountId::new(id.tenant(), owner));
            if let Some(ticket) = Desk(self).open_ticket(&owner, reason).await? {
                status["state"] =
                    if ticket.holds(clock::wall()) { "waiting" } else { "stopped" }.into();
                status["ticket"] = ticket.id.into();
            }
        }
        Ok(status)
    }

    /// Puts `config` in force for new requests. On an error nothing changes.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let old = self.snapshot();
        let new = Snapshot::new(config, Some(&old), &self.metrics)?;
        for route in old.config.routes.iter() {
            if !new.config.routes.iter().any(|kept| kept.pattern == route.pattern) {
                self.metrics.forget_route(route.pattern.as_str());
            }
        }
        for upstream in old.config.destinations().filter(|it| new.upstream(&it.name).is_none()) {
            self.metrics.forget_upstream(&upstream.name);
            if upstream.apis.is_empty() {
                self.metrics.forget_route(&upstream.name);
            }
        }
        self.store.set_policy(new.config.store);
        self.buffers.set_limit(new.config.limits.buffered_total);
        self.exporter.reconfigure(new.config.traces.as_ref());
        self.snapshot.store(Arc::new(new));
        Ok(())
    }
}

impl Snapshot {
    fn new(config: Config, earlier: Option<&Self>, metrics: &Metrics) -> anyhow::Result<Self> {
        // With Redis and configured secrets, the folder is never touched.
        let folder = || StateFolder::open(&config.server.state_dir);
        let keyring = keyring(&config, folder)?;
        let upstreams = config.destinations().enumerate().map(|(index, settings)| {
            let earlier = earlier.and_then(|snapshot| snapshot.upstream(&settings.name));
            Upstream::new(settings, &config.routes.models_named_at(index), earlier, metrics)
        });
        let webhook = |settings: &config::Webhook| {
            let running = earlier
                .and_then(|it| it.webhooks.iter().find(|webhook| webhook.settings == *settings));
            running
                .cloned()
                .unwrap_or_else(|| Webhook::start(settings.clone(), metrics.webhooks.clone()))
        };
        Ok(Self {
            webhooks: config.webhooks.iter().map(webhook).collect(),
            keyring,
            admin_token: config.admin_token.clone().map_or_else(|| folder()?.admin_token(), Ok)?,
            upstreams: upstreams.collect(),
            routes: config
                .routes
                .iter()
                .map(|route| route.pattern.as_str())
                .chain(config.services.iter().map(|it| it.upstream.name.as_str()))
                .map(|label| metrics.route(label))
                .collect(),
            unrouted: metrics.route(""),
            models: ModelCache::default(),
            config,
        })
    }

    fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.upstreams.get(self.config.destinations().position(|it| it.name == name)?)
    }
}

/// The config's keys, or else the one that is generated in the state folder.
pub fn keyring(
    config: &Config,
    folder: impl FnOnce() -> anyhow::Result<StateFolder>,
) -> anyhow::Result<Keyring> {
    if !config.keys.is_empty() {
        return Ok(Keyring::new(config.keys.clone()));
    }
    let secret = folder()?.signing_secret()?;
    Ok(Keyring::new(vec![Key::hs256("local", secret.expose().as_bytes())?]))
}
