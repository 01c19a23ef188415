//! The workloads that look for limits: many streams, many workflows, large bodies, TLS, workers.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::time::sleep;

use crate::client::{Bearers, Extent};
use crate::payload::Request;
use crate::provider::Behaviour;
use crate::proxy::{MAX_USD, Setup};
use crate::report::Figure;
use crate::trial::{CONNECTIONS, Trial, cpu_for_each, micros};

pub async fn crowd(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let request = if trial.quick { Request::small() } else { Request::agent() };
    let each = trial.memory_per_stream(&request, 8_000).await?;
    Ok(vec![Figure::new(
        format!("8,000 streams: memory per stream, {}", request.size),
        each,
        "KiB",
    )])
}

pub async fn million(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let (name, count) =
        if trial.quick { ("10,000 workflows", 10_000) } else { ("A million workflows", 1_000_000) };
    let secret = NamedTempFile::new()?;
    fs::write(&secret, SECRET)?;
    let tables = format!(
        "[[envelope.keys]]\nkid = 'many'\nalg = 'HS256'\nsecret_file = {:?}",
        secret.path()
    );
    let setup = Setup { tables: &tables, ..Setup::default() };
    let mut bench = trial.cold(&Request::small(), Behaviour::Answer, None, setup).await?;
    bench.load.bearers = a_workflow_for_each_call()?;

    let empty = bench.proxy.process.resident_kib()?;
    bench.call(Extent::calls(count), CONNECTIONS).await?;
    let full = bench.proxy.process.resident_kib()?;
    bench.audit().await?;

    let proxy = trial.rig.crash_and_restart(bench.proxy, Setup::default()).await?;
    let restarted = proxy.process.resident_kib()?;
    let admin = proxy.admin.as_ref().context("only Fuseline has workflows")?;
    admin.expect_metric("workflows", count).await?;
    for number in (0..count).rev().step_by(count / 100) {
        let status = admin.workflow(number).await?;
        ensure!(status["used"]["iterations"] == 1, "the crash changed a balance: {status}");
    }

    let each = |resident: f64| (resident - empty) * 1024.0 / count as f64;
    Ok(vec![
        Figure::new(format!("{name}: memory for each"), each(full), "B"),
        Figure::new(format!("{name}: the same, restarted"), each(restarted), "B"),
        Figure::new(format!("{name}: time to restart"), micros(proxy.time_to_ready) / 1e3, "ms"),
    ])
}

/// Signed as they are needed, with HS256 because EdDSA would take most of the run.
fn a_workflow_for_each_call() -> Result<Bearers> {
    let key = EncodingKey::from_secret(SECRET.as_bytes())?;
    let expiry = jsonwebtoken::get_current_timestamp() + 24 * 60 * 60;
    Ok(Arc::new(move |call| {
        let claims = json!({
            "sub": format!("workflow-{call}"),
            "exp": expiry,
            "max_iterations": 100,
            "max_tokens": 1_000_000,
            "max_usd": MAX_USD,
        });
        let envelope = jsonwebtoken::encode(&Header::default(), &claims, &key)?;
        Ok(format!("Bearer {envelope}").try_into()?)
    }))
}

pub async fn bodies(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    // The first is what the others are held against.
    for request in [Request::agent(), Request::large(1), Request::large(10)] {
        let mut bench = trial.cold(&request, Behaviour::Answer, None, Setup::default()).await?;
        bench.call(Extent::calls(2), 1).await?;
        let stream = bench.open_streams(1).await?;

        let before = bench.proxy.process.cpu_time()?;
        let calls = bench.call(Extent { calls: 5, time: trial.time }, 1).await?.calls();
        let each = cpu_for_each(&bench.proxy.process, before, calls * request.plain.len())?;
        // A gap counts only once it has ended.
        let seen = stream.events();
        while stream.events() == seen {
            sleep(Duration::from_millis(5)).await;
        }
        let gap = micros(stream.longest_gap()) / 1e3;
        bench.finish([stream]).await?;

        let name = format!("Bodies, {}", request.size);
        figures.push(Figure::new(format!("{name}: CPU per byte"), each * 1e3, "ns"));
        figures.push(Figure::new(format!("{name}: longest gap in a stream"), gap, "ms"));
    }
    Ok(figures)
}

pub async fn tls(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let setup = Setup { tls: Some(&trial.rig.tls), ..Setup::default() };
    let small = trial.cpu_per_request(&Request::small(), setup).await?;
    let agent = trial.cpu_per_request(&Request::agent(), setup).await?;
    let event = trial.cpu_per_event(setup).await?;
    Ok(vec![
        Figure::new("TLS, Small: CPU per request", small, "µs"),
        Figure::new("TLS, Agent: CPU per request", agent, "µs"),
        Figure::new("TLS, Stream: CPU per event", event, "µs"),
    ])
}

/// With more workers than cores, one is often stopped while it holds a lock. A lock that many need
/// then shows as more switches, and more CPU, for each call.
pub async fn workers(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (name, workers) in
        [("One worker", 1), ("Two workers", 2), ("4 workers", 4), ("16 workers", 16)]
    {
        let setup = Setup { workers: Some(workers), ..Setup::default() };
        let mut bench =
            trial.warm(&Request::small(), Behaviour::Answer, setup, CONNECTIONS).await?;

        let switches_before = bench.proxy.process.voluntary_switches()?;
        let (before, started) = (bench.proxy.process.cpu_time()?, Instant::now());
        let calls = bench.call(trial.sustained(), CONNECTIONS).await?.calls();
        let rate = calls as f64 / started.elapsed().as_secs_f64();
        let each = cpu_for_each(&bench.proxy.process, before, calls)?;
        let switches = bench.proxy.process.voluntary_switches()?.saturating_sub(switches_before);
        bench.audit().await?;

        figures.push(Figure::new(format!("{name}: throughput"), rate, "calls/s"));
        figures.push(Figure::new(format!("{name}: CPU per request"), each, "µs"));
        let switches = switches as f64 / calls as f64;
        figures.push(Figure::new(format!("{name}: voluntary switches"), switches, "per call"));
    }
    Ok(figures)
}

const SECRET: &str = "the-signing-secret-of-a-load-test-on-loopback";
