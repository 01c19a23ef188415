//! `loadtest/run`: the proxies take turns at each workload, round after round.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::time::timeout;

use crate::build::Build;
use crate::each_once;
use crate::proxy::{Kind, Rig};
use crate::report::Report;
use crate::rivals::Rival;
use crate::trial::Trial;
use crate::workload::Workload;

#[derive(Args)]
pub struct Options {
    /// What to measure [default: small to idle]
    workloads: Vec<Workload>,
    /// One round, a quarter as long, at a smaller scale: a rough answer
    #[arg(long)]
    quick: bool,
    /// [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: Option<u32>,
    /// How long each measurement of CPU lasts [default: 2, or 0.5 with --quick]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// Also install and measure these, in small, agent, stream, open and latency
    #[arg(long, value_delimiter = ',', value_name = "RIVALS")]
    with: Vec<Rival>,
    /// Also write every round's figures here, for loadtest/chart.py
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Measure this binary rather than a new release build. Repeat it to compare several.
    #[arg(long, required = true, value_name = "[NAME=]PATH")]
    binary: Vec<String>,
    #[arg(long, hide = true)]
    proxy_core: u32,
    #[arg(long, hide = true)]
    load_core: u32,
    #[arg(long, hide = true)]
    rivals: PathBuf,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.1..=600.0).contains(&seconds), "expected 0.1 to 600");
    Ok(Duration::from_secs_f64(seconds))
}

pub async fn run(options: Options) -> Result<()> {
    let Options { quick, json, .. } = options;
    let builds = Build::list(&options.binary)?;
    let rig = Rig::new(&builds[0].path, options.rivals, options.proxy_core, options.load_core)?;
    let rounds = options.rounds.unwrap_or(if quick { 1 } else { 5 });
    let time = options.seconds.unwrap_or(Duration::from_millis(if quick { 500 } else { 2_000 }));
    let mut kinds = vec![Kind::Nginx];
    kinds.extend(builds.iter().map(Kind::Fuseline));
    for rival in each_once(options.with) {
        rival.install(&rig.rivals)?;
        kinds.push(Kind::Rival(rival));
    }
    let mut workloads = each_once(options.workloads);
    if workloads.is_empty() {
        workloads.extend(Workload::USUAL);
    }

    let mut report = Report::new(builds);
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for &workload in &workloads {
            for &kind in kinds.iter().filter(|&&kind| workload.includes(kind, round)) {
                if let (Kind::Fuseline(build), Some(feature)) = (kind, workload.needs())
                    && !build.has(feature)?
                {
                    eprintln!(
                        "  {}: {workload:?}: not measured, as it lacks the feature",
                        kind.name()
                    );
                    continue;
                }
                let trial = Trial { rig: &rig, kind, time, quick };
                let figures = timeout(workload.time_limit() + time * 10, workload.measure(&trial))
                    .await
                    .unwrap_or_else(|elapsed| Err(elapsed.into()))
                    .with_context(|| format!("{workload:?} through {}", kind.name()))?;
                figures.iter().for_each(|figure| eprintln!("  {}: {figure}", kind.name()));
                report.record(kind, figures);
            }
        }
        // No proxy should always be the one that goes first.
        kinds.reverse();
        // After every round, so that a run that is stopped leaves its whole rounds.
        if let Some(path) = &json {
            fs::write(path, format!("{:#}\n", report.to_json()))
                .with_context(|| format!("{report}\ncannot write {}", path.display()))?;
        }
    }
    print!("{report}");
    Ok(())
}
