//! The workloads that are counted. Each goes in lockstep: the client and the provider send nothing
//! until the gateway is at rest, so that what it does depends on no race with them.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::callgrind::Callgrind;
use super::lockstep::{Lockstep, wait_for_rest};
use super::profile;
use super::record::Counts;
use crate::client::{Extent, Pause, Streams};
use crate::keys;
use crate::payload::Request;
use crate::process::Process;
use crate::provider::Behaviour;
use crate::proxy::Setup;
use crate::redis::Redis;
use crate::trial::{Bench, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Case {
    /// A 1 KB request with an envelope
    Small,
    /// A 1 KB request with an API key
    Key,
    /// A 100 KB request
    Agent,
    /// A 100 KB request that is translated from Messages to Chat
    Translated,
    /// One event of a stream
    Event,
    /// A 1 KB request with Redis as the store. Redis's own work is not counted.
    Redis,
}

impl Case {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The counts for one call or event. Callgrind's file is copied into `keep`.
    pub async fn count(
        self,
        trial: &Trial<'_>,
        connections: usize,
        keep: Option<&Path>,
    ) -> Result<Counts> {
        let (mut lockstep, mut callgrind) = (Lockstep::build()?, Callgrind::new()?);
        let launcher = [lockstep.launcher(), callgrind.launcher()].concat();
        let redis = if self == Self::Redis { Some(Redis::start().await?) } else { None };
        let tables = redis.as_ref().map(Redis::store_table).unwrap_or_default();
        let setup = Setup { launcher: &launcher, tables: &tables, ..Setup::default() };
        let mut bench = trial.cold(&self.request(), Behaviour::IdleInStreams, None, setup).await?;

        // The audit looks at a workflow, so there is one even if the counted calls have keys.
        bench.call(Extent::calls(1), 1).await?;
        // First sight of an envelope or a key is slow here, so each connection keeps to one.
        let bearers = match self {
            Self::Key => keys::in_turn(keys::make(bench.proxy.admin()?, connections).await?),
            _ => bench.load.bearers.clone(),
        };
        bench.load.bearers = Arc::new(move |call| bearers(call % connections));
        let stream = if self == Self::Event { Some(bench.open_streams(1).await?) } else { None };

        let servers = redis.iter().map(|it| &it.process).chain([&bench.proxy.process]);
        let servers: Vec<_> = servers.map(Process::id).collect();
        if connections == 1 {
            let servers = servers.clone();
            let pause: Pause = Arc::new(move || wait_for_rest(&servers));
            bench.provider.pause_before_replies(pause.clone());
            bench.load.pause = Some(pause);
        }

        callgrind.instrument(&bench.proxy.process).await?;
        let mut run = async |steps| {
            match &stream {
                Some(stream) => relay_events(&bench, stream, steps, &servers).await,
                None => drop(bench.call(Extent::calls(steps), connections).await?),
            }
            // The connections that the calls have left are closed by tasks of the driver's.
            sleep(Duration::from_millis(5)).await;
            lockstep.run_timers(&servers)?;
            callgrind.dump(&bench.proxy.process).await
        };
        // After a warm-up, a short run and a long one both connect once and run the timers once.
        // So their difference is the cost of the further steps alone.
        let steps = self.steps().max(4 * connections);
        run(2 * connections).await?;
        let (short, long) = (run(connections).await?, run(connections + steps).await?);
        bench.finish(stream).await?;

        if let Some(folder) = keep {
            fs::write(folder.join(format!("{}.callgrind", self.name())), &long)?;
        }
        ensure!(long.contains("\nfn=mi_"), "mimalloc was not seen. The binary needs its symbols");
        let (short, long) = (profile::totals(&short)?, profile::totals(&long)?);
        Ok(long.for_each_beyond(short, steps))
    }

    fn request(self) -> Arc<Request> {
        match self {
            Self::Agent => Request::agent(),
            Self::Translated => Request::agent_in_messages(),
            Self::Small | Self::Key | Self::Event | Self::Redis => Request::small(),
        }
    }

    /// A debug build takes half a second for a large request here.
    fn steps(self) -> usize {
        match self {
            Self::Agent | Self::Translated => 5,
            Self::Small | Self::Key | Self::Redis => 50,
            Self::Event => 200,
        }
    }
}

async fn relay_events(bench: &Bench, stream: &Streams, count: usize, servers: &[u32]) {
    for _ in 0..count {
        let seen = stream.events();
        bench.provider.send_event();
        while stream.events() == seen {
            yield_now().await;
            wait_for_rest(servers);
        }
    }
}
