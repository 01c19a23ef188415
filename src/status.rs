//! A workflow's status, as the HTTP routes show it. No I/O and no clock.

use serde_json::{Value, json};

use crate::budget::{self, Account, Ask, Level, Verdict};
use crate::clock::Timestamp;
use crate::store::AccountId;

pub fn describe(id: &AccountId, account: &Account, now: Timestamp) -> Value {
    let mut limits = json!(account.limits);
    if let Some(limits) = limits.as_object_mut() {
        limits.retain(|_, limit| !limit.is_null());
        limits.insert("exp".into(), (account.expires.millis() / 1000).into());
    }
    json!({
        "tenant": id.tenant(),
        "workflow": id.workflow(),
        "state": if is_stopped(account, now) { "stopped" } else { "active" },
        "used": account.used,
        "held": account.held,
        "limits": limits,
        "failures": account.failures,
    })
}

/// Whether even the smallest call would be refused.
fn is_stopped(account: &Account, now: Timestamp) -> bool {
    let smallest = Ask { iteration: true, input: 1, output: 16, choices: 1, ..Ask::default() };
    let verdict = budget::decide(&[Level { account, limits: &account.limits }], &smallest, now);
    now >= account.expires
        || account.has_spent_failures(&account.limits)
        || matches!(verdict, Verdict::Deny(_))
}
