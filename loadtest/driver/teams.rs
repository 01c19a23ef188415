//! What API keys cost a call, and how long a month's report takes, on both stores.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::client::Extent;
use crate::envelopes::WORKFLOWS;
use crate::keys;
use crate::payload::Request;
use crate::provider::Behaviour;
use crate::proxy::Setup;
use crate::redis::Redis;
use crate::report::Figure;
use crate::trial::{CONNECTIONS, Trial, cpu_for_each, micros};

pub async fn measure(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for store in ["Embedded store", "Redis"] {
        let (mut servers, url) = (Vec::new(), NamedTempFile::new()?);
        for is_report in [false, true] {
            let mut tables = String::new();
            if store == "Redis" {
                let redis = Redis::start().await?;
                fs::write(&url, format!("redis://{}", redis.address))?;
                tables = format!("[store]\nredis_url_file = {:?}", url.path());
                servers.push(redis);
            }
            let setup = Setup { tables: &tables, ..Setup::default() };
            figures.extend(match is_report {
                false => calls(trial, store, setup, servers.last()).await?,
                true => report(trial, store, setup).await?,
            });
        }
    }
    Ok(figures)
}

/// One gateway holds all the keys, and takes turns at calls with as many of them as there are envelopes.
async fn calls(
    trial: &Trial<'_>,
    store: &str,
    setup: Setup<'_>,
    redis: Option<&Redis>,
) -> Result<Vec<Figure>> {
    let mut bench = trial.warm(&Request::small(), Behaviour::Answer, setup, CONNECTIONS).await?;
    let count = if trial.quick { WORKFLOWS } else { 100_000 };
    let keys = keys::make(bench.proxy.admin()?, count).await?;
    let with_envelopes = bench.load.bearers.clone();
    // Every key is used once, so that each has an account and is in the gateway's memory.
    bench.load.bearers = keys::in_turn(keys.clone());
    bench.call(Extent::calls(count), CONNECTIONS).await?;
    let with_keys = keys::in_turn(keys.into_iter().step_by(count / WORKFLOWS).collect());

    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..if trial.quick { 1 } else { 7 } {
        for (costs, bearers) in rounds.iter_mut().zip([&with_envelopes, &with_keys]) {
            bench.load.bearers = bearers.clone();
            let in_redis = redis.map(|it| it.process.cpu_time()).transpose()?;
            let before = bench.proxy.process.cpu_time()?;
            let calls = bench.call(trial.sustained(), CONNECTIONS).await?.calls();
            bench.proxy.admin()?.wait_until_settled().await?;
            let shared = redis.zip(in_redis).map(|(it, at)| cpu_for_each(&it.process, at, calls));
            costs.push(
                cpu_for_each(&bench.proxy.process, before, calls)? + shared.unwrap_or(Ok(0.0))?,
            );
        }
    }
    bench.audit().await?;
    let [envelope, key] = rounds.map(median);
    Ok(vec![
        Figure::new(format!("{store}, {count} keys: CPU per call, envelope"), envelope, "µs"),
        Figure::new(format!("{store}, {count} keys: CPU per call, key"), key, "µs"),
    ])
}

/// Each of 1,000 keys calls on each day of a month.
async fn report(trial: &Trial<'_>, store: &str, setup: Setup<'_>) -> Result<Vec<Figure>> {
    let days = if trial.quick { 2 } else { 31 };
    let on = |days_ago| Setup { days_ago, ..setup };
    let mut bench = trial.cold(&Request::small(), Behaviour::Answer, None, on(days - 1)).await?;
    bench.load.bearers = keys::in_turn(keys::make(bench.proxy.admin()?, WORKFLOWS).await?);
    for days_ago in (0..days).rev() {
        bench.proxy = trial.rig.crash_and_restart(bench.proxy, on(days_ago)).await?;
        bench.load.address = bench.proxy.address;
        bench.call(Extent::calls(WORKFLOWS), CONNECTIONS).await?;
        bench.proxy.admin()?.wait_until_settled().await?;
    }

    let mut times = Vec::new();
    for _ in 0..5 {
        let started = Instant::now();
        let path = "/admin/v1/usage?from=2020-01-01&group_by=day,tenant,key,model,upstream";
        let text = bench.proxy.admin()?.get(path).await?;
        times.push(micros(started.elapsed()) / 1e3);
        let total = text.parse::<Value>()?["total"].take();
        ensure!(total["calls"] == bench.calls, "{} calls were reported as {total}", bench.calls);
    }
    let name = format!("{store}: report of {days} days and {WORKFLOWS} keys");
    Ok(vec![Figure::new(name, median(times), "ms")])
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
