//! Puts a gateway through provider faults, disconnects and reloads. Any breach fails the run.

mod call;
#[path = "../driver/envelopes.rs"]
mod envelopes;
mod judge;
#[expect(dead_code, reason = "nothing is pinned or timed here")]
#[path = "../driver/process.rs"]
mod process;
mod report;
mod stack;
mod storm;
mod survival;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::report::Report;

/// Checks the gateway's promises under random faults.
#[derive(Parser)]
#[command(bin_name = "loadtest/chaos")]
struct Options {
    /// 4,000 mixed calls and 200 workflows, in place of 100,000 and 3,000
    #[arg(long)]
    quick: bool,
    /// Chooses the calls, the disconnects and the faults
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Test this binary rather than a new release build
    #[arg(long)]
    binary: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its processes and removes its files.
    tokio::select! {
        outcome = run(options) => outcome,
        () = sleep(TIME_LIMIT) => bail!("not finished after {TIME_LIMIT:?}"),
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(Options { quick, seed, binary }: Options) -> Result<()> {
    let (calls, workflows) = if quick { (4_000, 200) } else { (100_000, 3_000) };
    let seed = u64::from(seed) << 32;
    let mut report = Report::default();
    storm::exact_usage(&binary, calls / 20, seed, &mut report).await?;
    storm::run(&binary, calls, seed, &mut report).await?;
    survival::run(&binary, workflows, seed, &mut report).await?;
    report.finish()
}

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
