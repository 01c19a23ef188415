//! What API keys cost a call, and how long a month's report takes, on both stores.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::HeaderValue;
use serde_json::Value;

use crate::client::{Bearers, Extent};
use crate::envelopes::WORKFLOWS;
use crate::goal::Goal;
use crate::keys;
use crate::payload::Request;
use crate::provider::Behaviour;
use crate::proxy::Setup;
use crate::redis::Redis;
use crate::report::Figure;
use crate::trial::{Bench, CONNECTIONS, Trial, cpu_for_each, micros};

/// `small`, with as many keys as it has envelopes.
pub async fn small_with_key(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut bench =
        trial.warm(&Request::small(), Behaviour::Answer, Setup::default(), CONNECTIONS).await?;
    let envelopes = bench.load.bearers.clone();
    let keys = match &bench.proxy.admin {
        Some(admin) => keys::in_turn(keys::make(admin, WORKFLOWS).await?),
        None => keys::stand_in()?,
    };
    bench.load.bearers = keys.clone();
    bench.call(Extent::calls(WORKFLOWS), CONNECTIONS).await?;
    let each = bench.cpu_per_call(trial.sustained()).await?;
    let mut figures =
        vec![Figure::new("Small, API key: CPU per request", each, "µs").against(Goal::SMALL_CPU)];

    if trial.kind.is_fuseline() {
        let turns = take_turns(&mut bench, [envelopes, keys], None, trial.time).await?;
        figures.push(Figure::new("Small: key over envelope", quantile(ratios(&turns), 0.5), "x"));
    }
    bench.audit().await?;
    Ok(figures)
}

pub async fn measure(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for store in ["Embedded store", "Redis"] {
        for is_report in [false, true] {
            let redis = if store == "Redis" { Some(Redis::start().await?) } else { None };
            let tables = redis.as_ref().map(Redis::store_table).unwrap_or_default();
            let setup = Setup { tables: &tables, ..Setup::default() };
            figures.extend(match is_report {
                false => calls(trial, store, setup, redis.as_ref()).await?,
                true => report(trial, store, setup).await?,
            });
        }
    }
    Ok(figures)
}

/// One gateway holds all the keys and as many envelopes, and takes turns at calls with a sample of each.
///
/// A sample is spread over the gateway's memory, which costs cache misses whatever the credential is. The
/// turns against the first envelopes, which lie together, show what those add.
async fn calls(
    trial: &Trial<'_>,
    store: &str,
    setup: Setup<'_>,
    redis: Option<&Redis>,
) -> Result<Vec<Figure>> {
    let mut bench = trial.warm(&Request::small(), Behaviour::Answer, setup, CONNECTIONS).await?;
    let count = if trial.quick { WORKFLOWS } else { 100_000 };
    let first_envelopes = bench.load.bearers.clone();
    let keys = keys::make(bench.proxy.admin()?, count).await?;
    let keys = use_all_and_sample(&mut bench, keys).await?;
    let envelopes = trial.rig.envelopes.sign(WORKFLOWS..WORKFLOWS + count)?;
    let envelopes = use_all_and_sample(&mut bench, envelopes).await?;

    let time = if trial.quick { trial.time } else { trial.time * 10 };
    let turns = take_turns(&mut bench, [envelopes, keys.clone()], redis, time).await?;
    let against_first = take_turns(&mut bench, [first_envelopes, keys], redis, time / 2).await?;
    bench.audit().await?;
    let median = |side: usize| quantile(turns.iter().map(|pair| pair[side]).collect(), 0.5);
    let figure =
        |name, value, unit| Figure::new(format!("{store}, {count} keys: {name}"), value, unit);
    Ok(vec![
        figure("CPU per call, envelope", median(0), "µs"),
        figure("CPU per call, key", median(1), "µs"),
        figure("key over envelope", quantile(ratios(&turns), 0.5), "x"),
        figure("the same, lower quartile", quantile(ratios(&turns), 0.25), "x"),
        figure("the same, upper quartile", quantile(ratios(&turns), 0.75), "x"),
        figure("key over one of the first envelopes", quantile(ratios(&against_first), 0.5), "x"),
    ])
}

/// Each credential makes one call, so that it has an account and is in the gateway's memory.
async fn use_all_and_sample(bench: &mut Bench, all: Vec<HeaderValue>) -> Result<Bearers> {
    bench.load.bearers = keys::in_turn(all.clone());
    bench.call(Extent::calls(all.len()), CONNECTIONS).await?;
    Ok(keys::in_turn(all.iter().step_by(all.len() / WORKFLOWS).cloned().collect()))
}

/// The microseconds of CPU for each call, Redis's included, in pairs of short turns. A machine's
/// speed drifts little within a pair, and the two sides take turns at going first.
async fn take_turns(
    bench: &mut Bench,
    sides: [Bearers; 2],
    redis: Option<&Redis>,
    time: Duration,
) -> Result<Vec<[f64; 2]>> {
    let (mut pairs, mut order, started) = (Vec::new(), [0, 1], Instant::now());
    bench.proxy.admin()?.wait_until_settled().await?;
    while pairs.len() < 2 || started.elapsed() < time {
        let mut pair = [0.0; 2];
        for side in order {
            bench.load.bearers = sides[side].clone();
            let in_redis = redis.map(|it| it.process.cpu_time()).transpose()?;
            let before = bench.proxy.process.cpu_time()?;
            let calls = bench.call(Extent::calls(WORKFLOWS), CONNECTIONS).await?.calls();
            if let Some((redis, before)) = redis.zip(in_redis) {
                bench.proxy.admin()?.wait_until_settled().await?;
                pair[side] += cpu_for_each(&redis.process, before, calls)?;
            }
            pair[side] += cpu_for_each(&bench.proxy.process, before, calls)?;
        }
        pairs.push(pair);
        order.reverse();
    }
    Ok(pairs)
}

fn ratios(pairs: &[[f64; 2]]) -> Vec<f64> {
    pairs.iter().map(|[envelope, key]| key / envelope).collect()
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
    Ok(vec![Figure::new(name, quantile(times, 0.5), "ms")])
}

/// Between two values, it is in proportion between them.
fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = (values.len() - 1) as f64 * share;
    let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
    below + (above - below) * place.fract()
}
