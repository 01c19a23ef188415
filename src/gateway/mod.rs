//! What every request shares: the config in force, and the state that outlives any config.

mod balance;
mod budget_queues;
mod budgets;
mod recent_calls;
mod snapshot;
mod status;
mod tasks;

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use serde_json::Value;
use tokio::sync::watch;

pub use self::balance::describe_key;
use self::budget_queues::BudgetQueues;
pub use self::budget_queues::Place;
pub use self::budgets::Budget;
use self::budgets::ChargedBudgets;
use self::recent_calls::RecentCalls;
pub use self::recent_calls::{AcceptedCap, Learned};
pub use self::snapshot::{RouteId, Snapshot, keyring};
pub use self::status::{State, WorkflowStatus};
use crate::access::ApiKeys;
use crate::budget::{Account, AccountId, Limit};
use crate::config::Config;
use crate::envelope::{Claims, KeyRecord};
use crate::error::Reason;
use crate::idempotency::{DetachedCalls, Executions};
use crate::runtime::clock;
use crate::runtime::holdings::Holders;
use crate::runtime::memory::MemoryBudget;
use crate::store::folder::StateFolder;
use crate::store::{OnDamage, Store, StoreError};
use crate::telemetry::{
    Decision, DecisionReason, Details, Exporter, Metrics, Record, RequestId, log,
};
use crate::tickets::{TicketService, WebhookWorkers};
use crate::transport::LocalServer;

pub struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    simulator: LocalServer,
    webhooks: Arc<WebhookWorkers>,
    pub store: Arc<Store>,
    pub api_keys: Arc<ApiKeys>,
    pub charged_budgets: ChargedBudgets,
    /// Where the agents' port is, once it is bound.
    pub address: OnceLock<SocketAddr>,
    pub metrics: Metrics,
    pub exporter: Exporter,
    pub memory: Arc<MemoryBudget>,
    pub holders: Arc<Holders>,
    /// How many are open on the agents' port.
    pub connections: AtomicUsize,
    pub executions: Arc<Executions>,
    pub detached_calls: Arc<DetachedCalls>,
    pub budget_queues: Arc<BudgetQueues>,
    pub recent_calls: RecentCalls,
    /// Calls in flight watch this, so that they end when the server stops.
    pub phase: watch::Sender<Phase>,
    /// Is shown every decision as it is made, so it must be quick.
    pub observer: OnceLock<Observer>,
}

pub type Observer = Box<dyn Fn(&Record<'_>) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// `/readyz` fails, and calls are still served.
    Draining,
    /// The calls that are left are ended with an error.
    Stopping,
}

impl Gateway {
    /// `simulator` serves the upstreams whose provider is `simulator`.
    pub fn new(
        config: Config,
        on_damage: OnDamage,
        simulator: LocalServer,
    ) -> anyhow::Result<Arc<Self>> {
        let (metrics, memory) = (Metrics::new()?, MemoryBudget::new(config.limits.buffered_total));
        let store = Arc::new(match &config.redis {
            Some(target) => Store::shared(target.clone(), config.store),
            None => {
                let folder = StateFolder::open(&config.server.state_dir)?;
                Store::embedded(&folder, config.store, on_damage)?
            }
        });
        let webhooks = Arc::new(WebhookWorkers::new(metrics.webhooks.clone()));
        Ok(Arc::new(Self {
            exporter: Exporter::new(config.traces.as_ref(), &metrics),
            snapshot: ArcSwap::from_pointee(Snapshot::new(
                config, None, &store, &metrics, &simulator, &webhooks,
            )?),
            executions: Executions::new(Arc::clone(&store), Arc::clone(&memory)),
            api_keys: ApiKeys::new(Arc::clone(&store)),
            charged_budgets: ChargedBudgets::default(),
            address: OnceLock::new(),
            detached_calls: Arc::default(),
            budget_queues: Arc::default(),
            recent_calls: RecentCalls::new(),
            phase: watch::Sender::new(Phase::Serving),
            observer: OnceLock::new(),
            holders: Arc::default(),
            connections: 0.into(),
            simulator,
            webhooks,
            store,
            memory,
            metrics,
        }))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// The tickets, under the config that is in force now.
    pub fn tickets(&self) -> Arc<TicketService> {
        Arc::clone(&self.snapshot.load().tickets)
    }

    /// Writes a decision to the log, and keeps it with its workflow.
    pub fn record(
        &self,
        (account, request_id): (Option<&AccountId>, RequestId),
        decision: Decision,
        reason: DecisionReason,
        details: Details<'_>,
    ) {
        let (at, details) = (clock::wall(), &details);
        let record = Record { at, account, request_id, decision, reason, details };
        if let Some(observe) = self.observer.get() {
            observe(&record);
        }
        let line = record.to_line();
        if tracing::enabled!(tracing::Level::INFO) {
            log::write_line(&line);
        }
        // Only a workflow's records can be read back. Those of a key's other calls are in the log.
        if let Some(id) = account.filter(|id| !id.is_shared()) {
            self.store.record(id, &line, at);
        }
    }

    /// `accounts` run from the root of the workflow's tree down to its own.
    pub async fn status(
        &self,
        id: &AccountId,
        accounts: &[Account],
    ) -> Result<WorkflowStatus, StoreError> {
        let observes = self.snapshot().config.envelope.observes;
        let spent = match status::refused_from_above(accounts) {
            Some(account) => Box::pin(self.spent_budget(id.tenant(), account)).await?,
            None => None,
        };
        let mut status = WorkflowStatus::new(id, accounts, spent, observes, clock::wall());
        let Some(stop) = &status.stopped_by else { return Ok(status) };
        let owner = AccountId::new(id.tenant(), stop.workflow.as_deref().unwrap_or(id.workflow()));
        if let Some(ticket) = self.tickets().open_ticket(&owner, stop.reason.as_str()).await? {
            status.state =
                if ticket.holds(clock::wall()) { State::Waiting } else { State::Stopped };
            status.ticket = Some(ticket.id);
        }
        Ok(status)
    }

    /// Whether a workflow's tenant, or else its key, is still out of budget.
    async fn spent_budget(&self, tenant: &str, of: &Account) -> Result<Option<Reason>, StoreError> {
        let (snapshot, now) = (self.snapshot(), clock::wall());
        let tenant =
            snapshot.config.tenants.get(tenant).map(|it| Budget::of_tenant(tenant, it, now));
        let key = match of.key {
            Some(id) => self.api_keys.get(id).await?.map(|key| Budget::of_key(&key.record, now)),
            None => None,
        };
        for Budget { link, allowance, .. } in tenant.into_iter().chain(key) {
            if allowance.is_spent(&self.store.shared_account(&link.id).await?) {
                return Ok(Some(Reason::of_limit(Limit::Usd, &link.id)));
            }
        }
        Ok(None)
    }

    pub async fn key_status(&self, key: &KeyRecord) -> Result<Value, StoreError> {
        let now = clock::wall();
        Ok(describe_key(key, &self.store.shared_account(&key.link(now).id).await?, now))
    }

    /// The status of an envelope's workflow, under the limits in that envelope. The workflow need
    /// not have made a call yet.
    pub async fn envelope_status(&self, claims: &Claims) -> Result<WorkflowStatus, StoreError> {
        let chain = self.snapshot().config.chain(claims, None, clock::wall());
        let links = chain.iter().filter(|link| !link.id.is_shared());
        let stored = self.store.lineage(&claims.own.id).await?;
        let accounts = links.zip(stored).map(|(link, account)| Account {
            limits: link.limits,
            expires: link.expires,
            ..account.unwrap_or_default()
        });
        self.status(&claims.own.id, &Vec::from_iter(accounts)).await
    }

    /// Puts `config` in force for new requests. On an error nothing changes.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let old = self.snapshot();
        let Self { store, metrics, simulator, webhooks, .. } = self;
        let new = Snapshot::new(config, Some(&old), store, metrics, simulator, webhooks)?;
        for route in old.config.routes.iter() {
            if !new.config.routes.iter().any(|kept| kept.pattern == route.pattern) {
                self.metrics.forget_route(route.pattern.as_str());
            }
        }
        let is_gone = |name: &&String| new.destination(name).is_none();
        for name in old.destinations().map(|it| &it.settings.name).filter(is_gone) {
            self.metrics.forget_upstream(name);
        }
        for name in old.services.iter().map(|it| &it.settings.name).filter(is_gone) {
            self.metrics.forget_route(name);
        }
        for upstream in old.upstreams.iter().map(|it| &it.settings.name) {
            let has_left = |tenant: &&str| {
                is_gone(&upstream)
                    || !(tenant.is_empty() || new.config.tenants.contains_key(*tenant))
            };
            let tenants = old.config.tenants.keys().map(String::as_str).chain([""]);
            tenants.filter(has_left).for_each(|it| self.metrics.tenants.forget(upstream, it));
        }
        self.store.set_policy(new.config.store);
        self.memory.set_limit(new.config.limits.buffered_total);
        self.exporter.reconfigure(new.config.traces.as_ref());
        self.snapshot.store(Arc::new(new));
        Ok(())
    }
}
