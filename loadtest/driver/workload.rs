//! The workloads. Each measurement starts its own proxy and warms it up before anything counts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tokio::time::sleep;

use crate::client::{Latencies, Load, Metering, Streams};
use crate::envelopes::WORKFLOWS;
use crate::payload::Request;
use crate::provider::{Behaviour, Provider};
use crate::proxy::{Kind, Proxy, Rig};
use crate::report::Figure;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// CPU per 1 KB request, at 64 connections
    Small,
    /// CPU per 100 KB request, at 64 connections
    Agent,
    /// CPU per event, with 200 streams of 50 events a second
    Stream,
    /// Memory per stream, with 1,000 idle streams
    Open,
    /// Time added to a call, at one connection
    Latency,
    /// Time added by falling back from a 429
    Failover,
}

impl Workload {
    pub async fn measure(self, rig: &Rig, kind: Kind, effort: Effort) -> Result<Vec<Figure>> {
        let trial = Trial { rig, kind, effort };
        let (small, agent) = (Request::small(), Request::agent());
        Ok(match self {
            Self::Small => vec![trial.cpu_per_request("Small", small, 40_000).await?],
            Self::Agent => vec![trial.cpu_per_request("Agent", agent, 8_000).await?],
            Self::Stream => vec![trial.cpu_per_event(small).await?],
            Self::Open => {
                vec![trial.memory_per_stream(small).await?, trial.memory_per_stream(agent).await?]
            }
            Self::Latency => {
                let mut figures = trial.added_latency(small).await?;
                figures.extend(trial.added_latency(agent).await?);
                figures
            }
            Self::Failover => trial.added_by_failover(small).await?,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Effort {
    Full,
    Quick,
}

impl Effort {
    fn scale(self, full: usize) -> usize {
        match self {
            Self::Full => full,
            Self::Quick => full / 4,
        }
    }
}

struct Trial<'a> {
    rig: &'a Rig,
    kind: Kind,
    effort: Effort,
}

impl Trial<'_> {
    async fn cpu_per_request(
        &self,
        name: &str,
        request: Arc<Request>,
        calls: usize,
    ) -> Result<Figure> {
        let calls = self.effort.scale(calls);
        let provider = Provider::start(&request, Behaviour::Answer).await?;
        let (proxy, load) = self.warm_proxy(&request, &[&provider], CONNECTIONS).await?;

        let before = proxy.process.cpu_time()?;
        load.call(calls, CONNECTIONS).await?;
        let spent = proxy.process.cpu_time()? - before;

        provider.expect_calls(WORKFLOWS + calls)?;
        Ok(Figure::micros(format!("{name}: CPU per request"), micros(spent) / calls as f64))
    }

    async fn cpu_per_event(&self, request: Arc<Request>) -> Result<Figure> {
        let provider = Provider::start(&request, Behaviour::Answer).await?;
        let (proxy, load) = self.warm_proxy(&request, &[&provider], 1).await?;
        let streams = load.open_streams(200).await?;

        // Only the steady state is timed, so the cost of opening a stream is not spread over it.
        let (cpu_before, events_before) = (proxy.process.cpu_time()?, streams.events());
        sleep(Duration::from_millis(self.effort.scale(2_000) as u64)).await;
        let spent = proxy.process.cpu_time()? - cpu_before;
        let events = streams.events() - events_before;

        finish(streams, &provider).await?;
        ensure!(events > 0, "no event arrived while the streams were open");
        Ok(Figure::micros("Stream: CPU per event".into(), micros(spent) / events as f64))
    }

    async fn memory_per_stream(&self, request: Arc<Request>) -> Result<Figure> {
        let provider = Provider::start(&request, Behaviour::IdleInStreams).await?;
        let (proxy, load) = self.warm_proxy(&request, &[&provider], 1).await?;

        let before = proxy.process.resident_kib()?;
        let streams = load.open_streams(IDLE_STREAMS).await?;
        let growth = proxy.process.resident_kib()? - before;

        finish(streams, &provider).await?;
        let name = format!("Open: memory per stream, {}", request.size);
        Ok(Figure::kib(name, growth / IDLE_STREAMS as f64))
    }

    async fn added_latency(&self, request: Arc<Request>) -> Result<Vec<Figure>> {
        let provider = Provider::start(&request, Behaviour::Answer).await?;
        let direct = self.load(provider.address, &request, Metering::Off);
        let direct = direct.call(self.effort.scale(TIMED_CALLS), 1).await?;
        let proxied = self.latencies(&request, &[&provider]).await?;
        Ok(added(&format!("Latency, {}", request.size), &direct, &proxied))
    }

    async fn added_by_failover(&self, request: Arc<Request>) -> Result<Vec<Figure>> {
        let limited = Provider::start(&request, Behaviour::RateLimit).await?;
        let healthy = Provider::start(&request, Behaviour::Answer).await?;
        let usual = self.latencies(&request, &[&healthy]).await?;
        let rescued = self.latencies(&request, &[&limited, &healthy]).await?;

        // Had a breaker opened, calls would have skipped the 429 and looked cheap.
        limited.expect_calls(WORKFLOWS + self.effort.scale(TIMED_CALLS))?;
        Ok(added("Failover on a 429", &usual, &rescued))
    }

    async fn latencies(&self, request: &Arc<Request>, targets: &[&Provider]) -> Result<Latencies> {
        let (_proxy, load) = self.warm_proxy(request, targets, 1).await?;
        load.call(self.effort.scale(TIMED_CALLS), 1).await
    }

    /// A proxy that has served one call for each workflow.
    async fn warm_proxy(
        &self,
        request: &Arc<Request>,
        targets: &[&Provider],
        connections: usize,
    ) -> Result<(Proxy, Load)> {
        let targets: Vec<_> = targets.iter().map(|provider| provider.address).collect();
        let proxy = self.rig.start(self.kind, &targets).await?;
        let load = self.load(proxy.address, request, self.kind.metering());
        load.call(WORKFLOWS, connections).await?;
        Ok((proxy, load))
    }

    fn load(&self, address: SocketAddr, request: &Arc<Request>, metering: Metering) -> Load {
        Load { address, request: request.clone(), envelopes: self.rig.envelopes.clone(), metering }
    }
}

async fn finish(streams: Streams, provider: &Provider) -> Result<()> {
    provider.finish_streams();
    let (received, sent) = (streams.finish().await?, provider.events_sent());
    ensure!(received == sent, "the provider sent {sent} events, and {received} arrived");
    Ok(())
}

fn added(name: &str, without: &Latencies, with: &Latencies) -> Vec<Figure> {
    let figure = |rank| {
        let added = micros(with.percentile(rank)) - micros(without.percentile(rank));
        Figure::micros(format!("{name}: added p{rank}"), added)
    };
    vec![figure(50), figure(99)]
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

const CONNECTIONS: usize = 64;
const IDLE_STREAMS: usize = 1_000;
const TIMED_CALLS: usize = 3_000;
