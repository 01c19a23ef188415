//! One proxy's turn at a workload: starting it, warming it up, and the ways to measure it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::HeaderMap;

use crate::client::{Extent, Latencies, Load, Metering, Streams};
use crate::envelopes::WORKFLOWS;
use crate::payload::{CHAT_PATH, Fidelity, Request};
use crate::process::Process;
use crate::provider::{Behaviour, Provider};
use crate::proxy::{Kind, Proxy, Rig, Setup};
use crate::rivals::Rival;

pub struct Trial<'a> {
    pub rig: &'a Rig,
    pub kind: Kind,
    /// How long a measurement of CPU lasts.
    pub time: Duration,
    pub quick: bool,
}

impl Trial<'_> {
    /// A new proxy before a new provider. `first` is a target to try before that one.
    pub async fn cold(
        &self,
        request: &Arc<Request>,
        behaviour: Behaviour,
        first: Option<&Provider>,
        setup: Setup<'_>,
    ) -> Result<Bench> {
        let translates = self.kind.is_fuseline() && request.path != CHAT_PATH && !setup.bedrock;
        let fidelity =
            if translates || self.is_slow() { Fidelity::Meaning } else { Fidelity::Bytes };
        let signs = self.kind.is_fuseline() && setup.bedrock;
        let behaviour = if signs { Behaviour::AnswerIfSigned } else { behaviour };
        let provider = Provider::start(request, fidelity, behaviour, setup.tls.cloned()).await?;
        let targets: Vec<_> = first.into_iter().chain([&provider]).map(|it| it.address).collect();
        let proxy = self.rig.start(self.kind, &targets, setup).await?;
        let envelopes = self.rig.envelopes.clone();
        let load = Load {
            address: proxy.address,
            tls: setup.tls.cloned(),
            request: request.clone(),
            headers: match self.kind {
                Kind::Rival(rival) => rival.headers(provider.address)?,
                _ => HeaderMap::new(),
            },
            bearers: Arc::new(move |call| Ok(envelopes.bearer(call))),
            metering: if self.kind.is_fuseline() { Metering::On } else { Metering::Off },
            fidelity,
            pause: None,
        };
        Ok(Bench { proxy, provider, load, calls: 0 })
    }

    /// A proxy that has served one call for each workflow, or a slow one that has run a while.
    pub async fn warm(
        &self,
        request: &Arc<Request>,
        behaviour: Behaviour,
        setup: Setup<'_>,
        connections: usize,
    ) -> Result<Bench> {
        let mut bench = self.cold(request, behaviour, None, setup).await?;
        let extent = if self.is_slow() {
            Extent { calls: connections.max(20), time: self.time }
        } else {
            Extent::calls(WORKFLOWS)
        };
        bench.call(extent, connections).await?;
        Ok(bench)
    }

    /// In microseconds.
    pub async fn cpu_per_request(&self, request: &Arc<Request>, setup: Setup<'_>) -> Result<f64> {
        let mut bench = self.warm(request, Behaviour::Answer, setup, CONNECTIONS).await?;
        let each = bench.cpu_per_call(self.sustained()).await?;
        bench.audit().await?;
        Ok(each)
    }

    /// In microseconds.
    pub async fn cpu_per_event(&self, setup: Setup<'_>) -> Result<f64> {
        let mut bench = self.warm(&Request::small(), Behaviour::Answer, setup, 1).await?;
        let streams = bench.open_streams(self.streams(200)).await?;

        // Only the steady state is timed, so the cost of opening a stream is not spread over it.
        let (before, events_before) = (bench.proxy.process.cpu_time()?, streams.events());
        tokio::time::sleep(self.time).await;
        let each = cpu_for_each(&bench.proxy.process, before, streams.events() - events_before)?;
        bench.finish([streams]).await?;
        Ok(each)
    }

    /// In KiB.
    pub async fn memory_per_stream(&self, request: &Arc<Request>, count: usize) -> Result<f64> {
        let count = self.streams(count);
        let setup = Setup { streams: Some(count), ..Setup::default() };
        let mut bench = self.warm(request, Behaviour::IdleInStreams, setup, 1).await?;
        // What a proxy loads for its first stream is not a cost of each.
        let first = bench.open_streams(1).await?;

        let before = bench.proxy.process.resident_kib()?;
        let streams = bench.open_streams(count).await?;
        let growth = bench.proxy.process.resident_kib()? - before;

        if let Some(admin) = &bench.proxy.admin {
            admin.expect_metric("active_streams", 1 + count).await?;
        }
        bench.finish([first, streams]).await?;
        Ok(growth / count as f64)
    }

    /// Calls over one connection: straight to the provider, and then through the proxy.
    pub async fn latencies(
        &self,
        request: &Arc<Request>,
        setup: Setup<'_>,
    ) -> Result<[Latencies; 2]> {
        let mut bench = self.warm(request, Behaviour::Answer, setup, 1).await?;
        let address = bench.provider.address;
        let direct = Load { address, metering: Metering::Off, ..bench.load.clone() };
        let direct = direct.call(self.timed(), 1).await?;
        bench.calls += direct.calls();
        let proxied = bench.call(self.timed(), 1).await?;
        bench.audit().await?;
        Ok([direct, proxied])
    }

    /// The load for a measurement of CPU.
    pub fn sustained(&self) -> Extent {
        Extent { calls: CONNECTIONS, time: self.time }
    }

    /// The load for a measurement of latency, with enough calls for a p99 that is not the worst.
    pub fn timed(&self) -> Extent {
        Extent { calls: 200, time: self.time / 2 }
    }

    fn streams(&self, usual: usize) -> usize {
        match self.kind {
            Kind::Rival(rival) => usual / rival.stream_divisor(),
            _ => usual,
        }
    }

    /// These decode every request and reply, and write it anew.
    fn is_slow(&self) -> bool {
        matches!(self.kind, Kind::Rival(Rival::Litellm | Rival::Portkey))
    }
}

/// A proxy between its clients and its provider.
pub struct Bench {
    pub proxy: Proxy,
    pub provider: Provider,
    pub load: Load,
    /// How many the provider should have seen.
    pub calls: usize,
}

impl Bench {
    pub async fn call(&mut self, extent: Extent, connections: usize) -> Result<Latencies> {
        let latencies = self.load.call(extent, connections).await?;
        self.calls += latencies.calls();
        Ok(latencies)
    }

    /// In microseconds.
    pub async fn cpu_per_call(&mut self, extent: Extent) -> Result<f64> {
        let before = self.proxy.process.cpu_time()?;
        let calls = self.call(extent, CONNECTIONS).await?.calls();
        cpu_for_each(&self.proxy.process, before, calls)
    }

    pub async fn open_streams(&mut self, count: usize) -> Result<Streams> {
        self.calls += count;
        let streams = self.load.open_streams(count).await?;
        self.provider.let_streams_flow();
        Ok(streams)
    }

    /// Ends the streams, checks that they lost nothing, and audits.
    pub async fn finish(&self, batches: impl IntoIterator<Item = Streams>) -> Result<()> {
        self.provider.finish_streams();
        let mut received = 0;
        for streams in batches {
            received += streams.finish().await?;
        }
        let sent = self.provider.events_sent();
        ensure!(received == sent, "the provider sent {sent} events, and {received} arrived");
        self.audit().await
    }

    /// Fails if the proxy was cheap because it left work undone.
    pub async fn audit(&self) -> Result<()> {
        self.provider.expect_calls(self.calls)?;
        match &self.proxy.admin {
            Some(admin) => admin.audit().await,
            None => Ok(()),
        }
    }
}

/// The microseconds of CPU that `process` has used since `before`, shared among `count`.
pub fn cpu_for_each(process: &Process, before: Duration, count: usize) -> Result<f64> {
    ensure!(count > 0, "nothing arrived while the proxy was timed");
    Ok(micros(process.cpu_time()?.saturating_sub(before)) / count as f64)
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

pub const CONNECTIONS: usize = 64;
