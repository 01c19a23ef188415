//! What every request shares: the config in force, and the state that outlives any config.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use crate::budget::AccountId;
use crate::buffers::Buffers;
use crate::clock;
use crate::config::{Config, Secret};
use crate::envelope::{Key, Keyring};
use crate::proxy::ModelCache;
use crate::store::folder::StateFolder;
use crate::store::{OnDamage, Store};
use crate::telemetry::{Decision, Details, Metrics, Record, RequestId, RouteMeters, log};
use crate::upstream::Upstream;

pub struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    pub store: Store,
    pub metrics: Metrics,
    pub buffers: Arc<Buffers>,
    /// Calls in flight watch this, and look again at whether they may go on when it is marked.
    pub phase: watch::Sender<Phase>,
    folder: StateFolder,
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
    /// In the order of `config.upstreams`.
    pub upstreams: Vec<Upstream>,
    /// In the order of `config.routes`.
    pub routes: Vec<RouteMeters>,
    /// For requests that end before they have a route.
    pub unrouted: RouteMeters,
    pub models: ModelCache,
}

impl Gateway {
    pub fn new(config: Config, on_damage: OnDamage) -> anyhow::Result<Arc<Self>> {
        let folder = StateFolder::open(&config.server.state_dir)?;
        let metrics = Metrics::new()?;
        Ok(Arc::new(Self {
            store: Store::open(&folder, config.store, on_damage)?,
            buffers: Buffers::new(config.limits.buffered_total),
            snapshot: ArcSwap::from_pointee(Snapshot::new(config, None, &folder, &metrics)?),
            phase: watch::Sender::new(Phase::Serving),
            metrics,
            folder,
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
        let (tenant, workflow) = account.map(|id| (id.tenant(), id.workflow())).unzip();
        let record =
            Record { at: clock::wall(), tenant, workflow, request_id, decision, reason, details };
        let line = record.to_line();
        if tracing::enabled!(tracing::Level::INFO) {
            log::write_line(&line);
        }
        if let Some(id) = account {
            self.store.record(id, &line);
        }
    }

    /// Puts `config` in force for new requests. On an error nothing changes.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let old = self.snapshot();
        let new = Snapshot::new(config, Some(&old), &self.folder, &self.metrics)?;
        for route in old.config.routes.iter() {
            if !new.config.routes.iter().any(|kept| kept.pattern == route.pattern) {
                self.metrics.forget_route(route.pattern.as_str());
            }
        }
        for upstream in old.config.upstreams.iter().filter(|it| new.upstream(&it.name).is_none()) {
            self.metrics.forget_upstream(&upstream.name);
        }
        self.store.set_policy(new.config.store);
        self.buffers.set_limit(new.config.limits.buffered_total);
        self.snapshot.store(Arc::new(new));
        Ok(())
    }
}

impl Snapshot {
    fn new(
        config: Config,
        earlier: Option<&Self>,
        folder: &StateFolder,
        metrics: &Metrics,
    ) -> anyhow::Result<Self> {
        let keyring = keyring(&config, || Ok(folder.clone()))?;
        let upstreams = config.upstreams.iter().enumerate().map(|(index, settings)| {
            let earlier = earlier.and_then(|snapshot| snapshot.upstream(&settings.name));
            Upstream::new(settings, &config.routes.models_named_at(index), earlier, metrics)
        });
        Ok(Self {
            keyring,
            admin_token: config.admin_token.clone().map_or_else(|| folder.admin_token(), Ok)?,
            upstreams: upstreams.collect(),
            routes: config
                .routes
                .iter()
                .map(|route| metrics.route(route.pattern.as_str()))
                .collect(),
            unrouted: metrics.route(""),
            models: ModelCache::default(),
            config,
        })
    }

    fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.upstreams.get(self.config.upstreams.iter().position(|it| it.name == name)?)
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
