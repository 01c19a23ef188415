//! Measures what Fuseline costs. `loadtest/run` and `loadtest/counts` build this driver and start it.
//!
//! One thread is both the clients and the provider. A wrong reply ends the run without figures.

mod bedrock;
mod build;
mod client;
mod counts;
mod envelopes;
mod gateway;
mod goal;
mod keys;
mod payload;
mod process;
mod provider;
mod proxy;
mod redis;
mod report;
mod rivals;
mod rounds;
mod scale;
mod teams;
mod tls;
mod trial;
mod workload;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
enum Mode {
    /// Measures Fuseline beside nginx, in interleaved rounds, and prints the medians.
    #[command(override_usage = "loadtest/run [OPTIONS] [WORKLOADS]...")]
    Run(rounds::Options),
    /// Counts the instructions, allocations and system calls of a call or an event, with Callgrind.
    #[command(override_usage = "loadtest/counts [OPTIONS] [WORKLOADS]...")]
    Counts(counts::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let run = async {
        match Mode::parse() {
            Mode::Run(options) => rounds::run(options).await,
            Mode::Counts(options) => counts::run(options).await,
        }
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its proxy and removes its files, which dying of a signal would not.
    tokio::select! {
        outcome = run => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

fn each_once<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}
