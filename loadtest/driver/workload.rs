//! The workloads, and the figures that each gives. `scale` has those that run only when named.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use tokio::time::sleep;

use crate::build::Feature;
use crate::client::{Extent, Latencies};
use crate::envelopes::WORKFLOWS;
use crate::goal::Goal;
use crate::payload::{Fidelity, Request};
use crate::provider::{Behaviour, Provider};
use crate::proxy::{Kind, Setup};
use crate::redis::Redis;
use crate::report::Figure;
use crate::trial::{CONNECTIONS, Trial, cpu_for_each, micros};
use crate::{scale, teams};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// CPU per 1 KB request, at 64 connections
    Small,
    /// Small, with an API key in place of an envelope
    Key,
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
    /// CPU per 100 KB request that is translated from Messages to Chat
    Translated,
    /// CPU per 100 KB Messages request that is signed for Bedrock
    Bedrock,
    /// Time added with Redis as the store, and Redis's CPU per call
    Redis,
    /// Memory before any call, and time to ready
    Idle,
    /// Memory per stream, with 8,000 idle streams
    Crowd,
    /// Memory per workflow with a million of them, and time to restart after kill -9
    Million,
    /// CPU per byte of 1 MB and 10 MB requests, and how long they stall a stream
    Bodies,
    /// Small, agent and stream, with TLS on both sides
    Tls,
    /// Calls a second, CPU and context switches with 1, 2, 4 and 16 workers
    Workers,
    /// CPU per call with 100,000 API keys and with envelopes, and the time for a month's report
    Teams,
}

impl Workload {
    pub const USUAL: [Self; 11] = {
        use Workload::*;
        [Small, Key, Agent, Stream, Open, Latency, Failover, Translated, Bedrock, Redis, Idle]
    };

    /// Whether `kind` takes part in this round, counting from 1.
    pub fn includes(self, kind: Kind, round: u32) -> bool {
        match (self, kind) {
            (Self::Million | Self::Teams, _) => kind.is_fuseline() && round == 1,
            (Self::Workers, _) => kind.is_fuseline(),
            (_, Kind::Nginx | Kind::Fuseline(_)) => true,
            (
                Self::Small | Self::Agent | Self::Stream | Self::Open | Self::Latency,
                Kind::Rival(rival),
            ) => round <= rival.most_rounds(),
            (_, Kind::Rival(_)) => false,
        }
    }

    pub fn needs(self) -> Option<Feature> {
        match self {
            Self::Key | Self::Teams => Some(Feature::Keys),
            Self::Bedrock => Some(Feature::Bedrock),
            _ => None,
        }
    }

    /// Past this, something hangs.
    pub fn time_limit(self) -> Duration {
        Duration::from_mins(if matches!(self, Self::Million | Self::Teams) { 20 } else { 4 })
    }

    pub async fn measure(self, trial: &Trial<'_>) -> Result<Vec<Figure>> {
        match self {
            Self::Small => cpu(trial, "Small", Request::small(), Goal::SMALL_CPU).await,
            Self::Key => teams::small_with_key(trial).await,
            Self::Agent => cpu(trial, "Agent", Request::agent(), Goal::AGENT_CPU).await,
            Self::Stream => stream(trial).await,
            Self::Open => open(trial).await,
            Self::Latency => latency(trial).await,
            Self::Failover => failover(trial).await,
            Self::Translated => {
                cpu(trial, "Translated", Request::agent_in_messages(), Goal::REWRITE_CPU).await
            }
            Self::Bedrock => bedrock(trial).await,
            Self::Redis => redis(trial).await,
            Self::Idle => idle(trial).await,
            Self::Crowd => scale::crowd(trial).await,
            Self::Million => scale::million(trial).await,
            Self::Bodies => scale::bodies(trial).await,
            Self::Tls => scale::tls(trial).await,
            Self::Workers => scale::workers(trial).await,
            Self::Teams => teams::measure(trial).await,
        }
    }
}

async fn cpu(
    trial: &Trial<'_>,
    name: &str,
    request: Arc<Request>,
    goal: Goal,
) -> Result<Vec<Figure>> {
    let each = trial.cpu_per_request(&request, Setup::default()).await?;
    Ok(vec![Figure::new(format!("{name}: CPU per request"), each, "µs").against(goal)])
}

async fn bedrock(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let setup = Setup { bedrock: true, ..Setup::default() };
    let each = trial.cpu_per_request(&Request::agent_for_bedrock(), setup).await?;
    Ok(vec![Figure::new("Bedrock: CPU per request", each, "µs").against(Goal::REWRITE_CPU)])
}

async fn stream(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let each = trial.cpu_per_event(Setup::default()).await?;
    Ok(vec![Figure::new("Stream: CPU per event", each, "µs").against(Goal::EVENT_CPU)])
}

async fn open(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for request in [Request::small(), Request::agent()] {
        let each = trial.memory_per_stream(&request, 1_000).await?;
        let name = format!("Open: memory per stream, {}", request.size);
        figures.push(Figure::new(name, each, "KiB").against(Goal::STREAM_KIB));
    }
    Ok(figures)
}

async fn latency(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for request in [Request::small(), Request::agent()] {
        let latencies = trial.latencies(&request, Setup::default()).await?;
        figures.extend(added(
            &format!("Latency, {}", request.size),
            &latencies,
            Goal::ADDED_MICROS,
        ));
    }
    Ok(figures)
}

async fn failover(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let request = Request::small();
    let limited = Provider::start(&request, Fidelity::Bytes, Behaviour::RateLimit, None).await?;
    let time_calls = async |first: Option<&Provider>| {
        let mut bench = trial.cold(&request, Behaviour::Answer, first, Setup::default()).await?;
        bench.call(Extent::calls(WORKFLOWS), 1).await?;
        let latencies = bench.call(trial.timed(), 1).await?;
        // Had a breaker opened, calls would have skipped the 429 and looked cheap.
        first.map_or(Ok(()), |first| first.expect_calls(bench.calls))?;
        bench.audit().await.map(|()| latencies)
    };
    let latencies = [time_calls(None).await?, time_calls(Some(&limited)).await?];
    Ok(added("Failover on a 429", &latencies, Goal::FAILOVER_MICROS).into())
}

/// nginx has no store, so each figure is held against its plain one for a small request.
async fn redis(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let request = Request::small();
    let storeless = trial.latencies(&request, Setup::default()).await?;
    let mut figures = Vec::from(added("Embedded store", &storeless, Goal::NONE));

    for (name, tenant) in [("Redis", ""), ("Redis, tenant ceiling", TENANT_CEILING)] {
        let [in_redis, in_gateway] = if trial.kind.is_fuseline() {
            let redis = Redis::start().await?;
            let setup = Setup { tables: &(redis.store_table() + tenant), ..Setup::default() };
            let latencies = trial.latencies(&request, setup).await?;
            figures.extend(added(name, &latencies, Goal::REDIS_MICROS));
            cpu_with_redis(trial, &redis, setup).await?
        } else {
            figures.extend(added(name, &storeless, Goal::REDIS_MICROS));
            [trial.cpu_per_request(&request, Setup::default()).await?; 2]
        };
        let in_redis = Figure::new(format!("{name}: Redis's CPU per call"), in_redis, "µs");
        figures.push(in_redis.against(Goal::REDIS_CPU));
        figures.push(Figure::new(format!("{name}: gateway's CPU per call"), in_gateway, "µs"));
    }
    Ok(figures)
}

/// Redis's and the gateway's microseconds for each call.
async fn cpu_with_redis(trial: &Trial<'_>, redis: &Redis, setup: Setup<'_>) -> Result<[f64; 2]> {
    let mut bench = trial.warm(&Request::small(), Behaviour::Answer, setup, CONNECTIONS).await?;
    bench.proxy.admin()?.wait_until_settled().await?;
    let before = (redis.process.cpu_time()?, bench.proxy.process.cpu_time()?);
    let calls = bench.call(trial.sustained(), CONNECTIONS).await?.calls();
    bench.proxy.admin()?.wait_until_settled().await?;
    let in_redis = cpu_for_each(&redis.process, before.0, calls)?;
    let in_gateway = cpu_for_each(&bench.proxy.process, before.1, calls)?;
    bench.audit().await?;
    Ok([in_redis, in_gateway])
}

async fn idle(trial: &Trial<'_>) -> Result<Vec<Figure>> {
    let bench = trial.cold(&Request::small(), Behaviour::Answer, None, Setup::default()).await?;
    // Long enough for the work that it does once a second to have run.
    sleep(Duration::from_millis(1_200)).await;
    let resident = bench.proxy.process.resident_kib()? / 1024.0;
    let ready = micros(bench.proxy.time_to_ready) / 1e3;
    Ok(vec![
        Figure::new("Idle: resident memory", resident, "MiB").against(Goal::IDLE_MIB),
        Figure::new("Idle: time to ready", ready, "ms").against(Goal::READY_MILLIS),
    ])
}

fn added(name: &str, [without, with]: &[Latencies; 2], goal_for_p99: Goal) -> [Figure; 2] {
    let figure = |rank| {
        let added = micros(with.percentile(rank)) - micros(without.percentile(rank));
        Figure::new(format!("{name}: added p{rank}"), added, "µs")
    };
    [figure(50), figure(99).against(goal_for_p99)]
}

/// Envelopes that name no tenant are all in this one.
const TENANT_CEILING: &str = "[tenants.default]\nmax_usd = 1000000\nperiod = 'month'\n";
