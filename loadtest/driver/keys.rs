//! API keys, made through the admin port, with a ceiling that is checked but never reached.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use http::HeaderValue;
use serde_json::json;

use crate::client::Bearers;
use crate::gateway::Admin;
use crate::proxy::MAX_USD;

/// They belong to 20 tenants.
pub async fn make(admin: &Admin, count: usize) -> Result<Vec<HeaderValue>> {
    let make = async |number: usize| {
        let tenant = format!("team-{}", number % 20);
        let key = json!({"name": format!("app-{number}"), "tenant": tenant, "max_usd": MAX_USD, "period": "month"});
        let made = admin.post("/admin/v1/keys", &key).await?;
        anyhow::Ok(format!("Bearer {}", made["key"].as_str().context("no key")?).try_into()?)
    };
    let mut keys = Vec::new();
    while keys.len() < count {
        keys.extend(try_join_all((keys.len()..count).take(8).map(&make)).await?);
    }
    Ok(keys)
}

pub fn in_turn(keys: Vec<HeaderValue>) -> Bearers {
    Arc::new(move |call| Ok(keys[call % keys.len()].clone()))
}
