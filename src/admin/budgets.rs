//! Tenants' balances, and grants to a tenant or a key.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::call::AdminCall;
use super::page::DEFAULT_LIMIT;
use crate::budget::{Account, Grant, Spend, UsageRow, UsageTotals};
use crate::config::{Config, Tenant};
use crate::envelope::parse_dollar_grant;
use crate::error::{Reason, Refusal};
use crate::gateway::{Budget, Gateway};
use crate::runtime::clock;
use crate::telemetry::BudgetGauges;
use crate::time::Day;

pub(super) async fn list_tenants(call: &AdminCall) -> Result<Value, Refusal> {
    let (limit, after) = (call.query.limit(DEFAULT_LIMIT)?, call.query.cursor(Some)?);
    let names = known_tenants(call).await?;
    let mut rest = names.iter().filter(|name| Some(name.as_str()) > after);
    let shown = Vec::from_iter(rest.by_ref().take(limit));
    let (today, mut tenants) = (usage_today(call, call.actor.tenant.as_deref()).await?, Vec::new());
    for name in &shown {
        tenants.push(describe(&call.gateway, name, &today).await?);
    }
    Ok(json!({ "tenants": tenants, "next_cursor": rest.next().and(shown.last()) }))
}

pub(super) async fn show_tenant(call: &AdminCall, name: &str) -> Result<Value, Refusal> {
    if !known_tenants(call).await?.contains(name) {
        let message = "No tenant has that name. A tenant appears once it is in the config, or \
                       has a key or a call. `fuseline tenants` lists them.";
        return Err(Refusal::new(Reason::NotFound, message));
    }
    describe(&call.gateway, name, &usage_today(call, Some(name)).await?).await
}

pub(super) async fn grant_to_tenant(call: &AdminCall, name: &str) -> Result<Value, Refusal> {
    show_tenant(call, name).await?;
    let tenant = call.gateway.snapshot().config.tenants.get(name).copied().unwrap_or_default();
    if let Some(grant) = grant(call, &Budget::of_tenant(name, &tenant, clock::wall())).await? {
        call.audit("tenant.grant", name, Some(name), json!({ "usd": grant.usd })).await;
    }
    show_tenant(call, name).await
}

/// Raises a budget for its current period. Returns the grant, unless it had been made already.
pub(super) async fn grant(call: &AdminCall, budget: &Budget) -> Result<Option<Grant>, Refusal> {
    let grant = parse_dollar_grant(&call.body)
        .map_err(|cause| Refusal::invalid(format!("The grant is not valid: {cause}.")))?;
    if budget.allowance.max_usd.is_none() {
        let remedy = match budget.link.id.key() {
            Some(_) => "Make a key that has one".to_owned(),
            None => format!("Set one under [tenants.{}] in the config", budget.link.id.tenant()),
        };
        let message = format!("It has no `max_usd`, so there is no ceiling to raise. {remedy}.");
        return Err(Refusal::invalid(message));
    }
    if grant.usd.nanos() == 0 {
        return Err(Refusal::invalid("The grant is not valid: `usd` must be more than 0."));
    }
    call.gateway.store.register(std::slice::from_ref(&budget.link)).await?;
    if !call.grant(&budget.link.id, grant).await? {
        return Ok(None);
    }
    // The grant has been made. Reporting an error here could lead to a second one.
    let _ = call.gateway.tickets().resolve_for_budget(&budget.link.id, grant).await;
    Ok(Some(grant))
}

/// The configured tenants that have a ceiling. A scrape does not wait long for the store.
pub(super) async fn gauges<'a>(gateway: &Gateway, config: &'a Config) -> Vec<BudgetGauges<'a>> {
    let due = clock::now() + Duration::from_secs(1);
    let read = async |name: &'a str, tenant: Tenant| {
        let Budget { link, allowance, .. } = Budget::of_tenant(name, &tenant, clock::wall());
        allowance.max_usd.filter(|_| gateway.store.is_available())?;
        let account = clock::before(due, gateway.store.shared_account(&link.id)).await?.ok()?;
        let (used, ceiling) = (account.used.usd, allowance.ceiling(&account)?);
        Some(BudgetGauges { tenant: name, used, ceiling, warn_at: allowance.warn_at })
    };
    let reads = Vec::from_iter(config.tenants.iter().map(|(name, tenant)| read(name, *tenant)));
    join_all(reads).await.into_iter().flatten().collect()
}

async fn known_tenants(
    AdminCall { gateway, actor, .. }: &AdminCall,
) -> Result<BTreeSet<String>, Refusal> {
    if let Some(own) = &actor.tenant {
        return Ok([own.clone()].into());
    }
    let mut names = BTreeSet::from_iter(gateway.store.tenants().await?);
    names.extend(gateway.snapshot().config.tenants.keys().cloned());
    Ok(names)
}

async fn usage_today(call: &AdminCall, tenant: Option<&str>) -> Result<Vec<UsageRow>, Refusal> {
    Ok(call.gateway.store.usage(Day::of(clock::wall()), tenant).await?)
}

/// A tenant that the config does not name has no account, so `today` says what it has used.
async fn describe(gateway: &Gateway, name: &str, today: &[UsageRow]) -> Result<Value, Refusal> {
    let configured = gateway.snapshot().config.tenants.get(name).copied();
    let budget = Budget::of_tenant(name, &configured.unwrap_or_default(), clock::wall());
    let account = match configured {
        Some(_) => gateway.store.shared_account(&budget.link.id).await?,
        None => {
            let own = today.iter().filter(|row| row.name.tenant() == name);
            let UsageTotals { calls, input_tokens, output_tokens, usd, .. } =
                own.fold(UsageTotals::default(), |sum, row| sum.plus(row.totals));
            let used = Spend { iterations: calls, input_tokens, output_tokens, usd };
            Account { used, ..Account::default() }
        }
    };
    let mut balance = budget.describe(&account);
    balance["configured"] = configured.is_some().into();
    Ok(balance)
}
