//! A workflow's status, as the HTTP routes show it. No I/O and no clock.

use serde::Serialize;
use serde_json::{Value, json};

use crate::budget::{
    self, Account, AccountId, Level, Limit, ReserveRequest, ToolAccess, Trip, Verdict,
};
use crate::error::Reason;
use crate::time::Timestamp;

/// A workflow's accounts, from the root of its tree down to its own.
struct Lineage<'a> {
    id: &'a AccountId,
    levels: Vec<Level<'a>>,
    own: Level<'a>,
}

/// Why a workflow's calls are refused.
#[derive(Serialize)]
struct Stop {
    reason: &'static str,
    limit: &'static str,
    /// Whose limit it is: the workflow's own or an ancestor's. `None` for the tenant's.
    workflow: Option<String>,
}

/// `accounts` run from the root of the tree down to the account of `id`.
pub fn describe(id: &AccountId, accounts: &[Account], observes: bool, now: Timestamp) -> Value {
    let Some(lineage) = Lineage::new(id, accounts) else { return Value::Null };
    let Level { account, limits } = lineage.own;
    let mut limits = json!(limits);
    if let Some(limits) = limits.as_object_mut() {
        limits.retain(|_, limit| !limit.is_null() && *limit != false);
        limits.insert("exp".into(), (account.expires.millis() / 1000).into());
    }
    let by_model = account.by_model.iter().map(|(model, used)| {
        json!({
            "model": model, "calls": used.iterations,
            "input_tokens": used.input_tokens, "output_tokens": used.output_tokens, "usd": used.usd,
        })
    });

    let stop = lineage.stop(observes, now);
    let state = match &stop {
        Some(stop) if stop.reason == Reason::WorkflowKilled.as_str() => "killed",
        Some(_) => "stopped",
        None if lineage.is_read_only() && !observes => "read_only",
        None => "active",
    };
    json!({
        "tenant": id.tenant(),
        "workflow": id.workflow(),
        "parent": id.workflow().rsplit_once('~').map(|(parent, _)| parent),
        "state": state,
        "stopped_by": stop,
        "used": account.used,
        "held": account.held,
        "limits": limits,
        "granted": account.granted,
        "failures": account.failures,
        "by_model": by_model.collect::<Value>(),
    })
}

impl<'a> Lineage<'a> {
    fn new(id: &'a AccountId, accounts: &'a [Account]) -> Option<Self> {
        let levels: Vec<_> = accounts.iter().map(|it| Level::new(it, &it.limits)).collect();
        Some(Self { id, own: *levels.last()?, levels })
    }

    fn is_read_only(&self) -> bool {
        self.levels
            .iter()
            .any(|it| it.limits.tool_access(it.account.iterations()) != ToolAccess::Full)
    }

    fn stop(&self, observes: bool, now: Timestamp) -> Option<Stop> {
        let at = |level: Option<usize>, limit: Limit| Stop {
            reason: Reason::of_limit(limit, level.is_none()).as_str(),
            limit: limit.name(),
            workflow: level
                .and_then(|level| Some(self.id.lineage().nth(level)?.workflow().to_owned())),
        };
        let smallest = ReserveRequest {
            opens: true,
            iteration: true,
            input: 1,
            output: 16,
            choices: 1,
            observes,
            ..ReserveRequest::default()
        };
        if let Verdict::Deny(denial) = budget::decide(&self.levels, &smallest, now) {
            return Some(at(Some(denial.level), denial.limit));
        }
        let failing = self.levels.iter().position(|it| it.account.has_spent_failures(&it.limits));
        // Whether tokens or dollars are left depends on the call, so the latest call is the measure.
        let tripped = self.levels.iter().enumerate().find_map(|(level, it)| {
            let Trip { limit, height } = it.account.tripped?;
            let owner = level.checked_sub(height.into());
            let is_spend = matches!(
                limit,
                Limit::Tokens | Limit::InputTokens | Limit::OutputTokens | Limit::Usd
            );
            // An ancestor speaks for itself, since it may have had a grant since.
            (is_spend && owner.is_none_or(|owner| owner == level)).then(|| at(owner, limit))
        });
        let expired = (now >= self.own.account.expires).then(|| Stop {
            reason: Reason::DeadlinePassed.as_str(),
            limit: "exp",
            workflow: Some(self.id.workflow().to_owned()),
        });
        failing
            .map(|level| at(Some(level), Limit::Failures))
            .or(tripped)
            .filter(|_| !observes)
            .or(expired)
    }
}
