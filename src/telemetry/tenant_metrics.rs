//! The metrics that name tenants. They are apart from the rest, because not every reader may see them.

use foldhash::HashMap;
use prometheus::{Counter, CounterVec, GaugeVec, IntCounter, IntCounterVec, Registry, TextEncoder};

use super::metrics::{Registrar, TOKEN_KINDS, opts};
use crate::budget::{Usage, Usd};

pub struct TenantMetrics {
    registry: Registry,
    tokens: IntCounterVec,
    cost: CounterVec,
    /// What has been used, the ceiling and `warn_at`. They are set at each scrape, under this lock.
    budgets: parking_lot::Mutex<[GaugeVec; 3]>,
}

/// A tenant's budget for its current period.
pub struct BudgetGauges<'a> {
    pub tenant: &'a str,
    pub used: Usd,
    pub ceiling: Usd,
    pub warn_at: f64,
}

pub(super) struct SpendCounters {
    pub tokens: [IntCounter; 4],
    pub cost: Counter,
}

/// One upstream's counters for each configured tenant, and under the empty name for all others.
pub struct SpendByTenant(HashMap<String, SpendCounters>);

impl TenantMetrics {
    pub(super) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let add = Registrar(&registry);
        let gauges = |name, help| add.metric(GaugeVec::new(opts(name, help), &["tenant"]));
        Ok(Self {
            tokens: add.counters(TOKENS.0, TOKENS.1, &["upstream", "kind", "tenant"])?,
            cost: add.metric(CounterVec::new(opts(COST.0, COST.1), &["upstream", "tenant"]))?,
            budgets: parking_lot::Mutex::new([
                gauges("tenant_used_usd", "Dollars that a tenant has used in this period.")?,
                gauges("tenant_limit_usd", "Its ceiling for this period, with its grants.")?,
                gauges("tenant_warn_ratio", "The part of that at which it is warned.")?,
            ]),
            registry,
        })
    }

    pub fn upstream<'a>(
        &self,
        upstream: &str,
        tenants: impl Iterator<Item = &'a String>,
    ) -> SpendByTenant {
        let counters = |tenant: &str| SpendCounters {
            tokens: TOKEN_KINDS
                .map(|kind| self.tokens.with_label_values(&[upstream, kind, tenant])),
            cost: self.cost.with_label_values(&[upstream, tenant]),
        };
        let names = tenants.map(String::as_str).chain([""]);
        SpendByTenant(names.map(|name| (name.to_owned(), counters(name))).collect())
    }

    /// Drops the series of an upstream or a tenant that has left the config.
    pub fn forget(&self, upstream: &str, tenant: &str) {
        for kind in TOKEN_KINDS {
            let _ = self.tokens.remove_label_values(&[upstream, kind, tenant]);
        }
        let _ = self.cost.remove_label_values(&[upstream, tenant]);
    }

    pub(super) fn render(&self, budgets: &[BudgetGauges<'_>]) -> String {
        let families = self.budgets.lock();
        families.iter().for_each(GaugeVec::reset);
        for BudgetGauges { tenant, used, ceiling, warn_at } in budgets {
            for (family, value) in
                families.iter().zip([used.dollars(), ceiling.dollars(), *warn_at])
            {
                family.with_label_values(&[tenant]).set(value);
            }
        }
        let text = TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default();
        // Prometheus takes an empty label for none, but a script that reads these lines would not.
        text.replace("tenant=\"\",", "")
    }
}

impl SpendByTenant {
    pub fn count(&self, tenant: &str, usage: &Usage, cost: Usd) {
        self.0.get(tenant).or_else(|| self.0.get("")).inspect(|it| it.count(usage, cost));
    }
}

impl SpendCounters {
    pub fn count(&self, usage: &Usage, cost: Usd) {
        let tokens = [usage.fresh_input, usage.cache_read, usage.cache_writes(), usage.output];
        // Most calls have none of some kinds, and every worker would have to fetch those counters.
        for (counter, tokens) in self.tokens.iter().zip(tokens).filter(|(_, tokens)| *tokens > 0) {
            counter.inc_by(tokens);
        }
        self.cost.inc_by(cost.dollars());
    }
}

/// The names and descriptions of the families that also exist without tenants.
pub(super) const TOKENS: (&str, &str) = ("tokens_total", "Tokens charged, each in one kind.");
pub(super) const COST: (&str, &str) = ("cost_usd_total", "Dollars charged.");
