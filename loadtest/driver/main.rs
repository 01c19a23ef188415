//! Measures Fuseline beside nginx. `loadtest/run` builds this driver and pins it to a core.
//!
//! One thread is both the clients and the provider. A wrong reply ends the run without figures.

mod client;
mod envelopes;
mod payload;
mod process;
mod provider;
mod proxy;
mod report;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::proxy::{Kind, Rig};
use crate::report::Report;
use crate::workload::{Effort, Workload};

/// Measures Fuseline beside nginx, in interleaved rounds, and prints the medians.
#[derive(Parser)]
#[command(bin_name = "loadtest/run")]
struct Options {
    /// What to measure [default: all]
    workloads: Vec<Workload>,
    /// One round, a quarter as long: a rough answer
    #[arg(long)]
    quick: bool,
    /// [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// Measure this binary rather than a new release build
    #[arg(long)]
    binary: PathBuf,
    #[arg(long, hide = true)]
    proxy_core: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its proxy and removes its files, which dying of a signal would not.
    tokio::select! {
        report = run(options) => print!("{}", report?),
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
    Ok(())
}

async fn run(options: Options) -> Result<Report> {
    let rig = Rig::new(options.binary, options.proxy_core)?;
    let (effort, rounds) = if options.quick { (Effort::Quick, 1) } else { (Effort::Full, 5) };
    let rounds = options.rounds.unwrap_or(rounds);
    let mut workloads = Workload::value_variants().to_vec();
    workloads.retain(|each| options.workloads.is_empty() || options.workloads.contains(each));

    let mut report = Report::default();
    let mut kinds = [Kind::Nginx, Kind::Fuseline];
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for workload in &workloads {
            for kind in kinds {
                let figures = timeout(MEASUREMENT_LIMIT, workload.measure(&rig, kind, effort))
                    .await
                    .unwrap_or_else(|elapsed| Err(elapsed.into()))
                    .with_context(|| format!("{workload:?} through {kind:?}"))?;
                report.record(kind, figures);
            }
        }
        // Neither proxy should always be the one that goes first.
        kinds.reverse();
    }
    Ok(report)
}

const MEASUREMENT_LIMIT: Duration = Duration::from_secs(120);
