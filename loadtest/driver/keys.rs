//! API keys, made through the admin port, with a ceiling that is checked but never reached.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use http::HeaderValue;
use serde_json::{Value, json};

use crate::client::Bearers;
use crate::gateway::Admin;
use crate::proxy::MAX_USD;

/// They belong to 20 tenants.
pub async fn make(admin: &Admin, count: usize) -> Result<Vec<HeaderValue>> {
    let make_share = async |first: usize| {
        let (mut session, mut keys) = (admin.session().await?, Vec::new());
        for number in (first..count).step_by(SESSIONS) {
            let key = json!({
                "name": format!("app-{number}"),
                "tenant": format!("team-{}", number % 20),
                "max_usd": MAX_USD,
                "period": "month",
            });
            let made: Value =
                session.fetch("/admin/v1/keys", Some(key.to_string())).await?.parse()?;
            keys.push(format!("Bearer {}", made["key"].as_str().context("no key")?).try_into()?);
        }
        anyhow::Ok(keys)
    };
    Ok(try_join_all((0..SESSIONS.min(count)).map(make_share)).await?.concat())
}

/// As long as a real key, for a proxy that only passes it on.
pub fn stand_in() -> Result<Bearers> {
    Ok(in_turn(vec![format!("Bearer fl-{:012}-{:064}", 0, 0).try_into()?]))
}

pub fn in_turn(keys: Vec<HeaderValue>) -> Bearers {
    Arc::new(move |call| Ok(keys[call % keys.len()].clone()))
}

/// Keys that are made together share the writes that make them durable.
const SESSIONS: usize = 64;
