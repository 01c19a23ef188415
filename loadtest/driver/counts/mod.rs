//! `loadtest/counts`: what a call or an event costs, in figures that a busy machine does not move.

mod callgrind;
mod case;
mod lockstep;
mod profile;
mod record;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tokio::time::timeout;

use self::case::Case;
use self::record::{Change, Counts, Record, TOLERANCE};
use crate::build::Build;
use crate::each_once;
use crate::proxy::{Kind, Rig};
use crate::trial::Trial;

#[derive(Args)]
pub struct Options {
    /// What to count [default: all]
    workloads: Vec<Case>,
    /// Count this binary rather than a new release build
    #[arg(long)]
    binary: String,
    /// Fail if a count is more than 5% above the one recorded for this kind of build, such as debug
    #[arg(long, value_name = "BUILD")]
    check: Option<String>,
    /// Write the counts into loadtest/counts.toml, as those of this kind of build
    #[arg(long, value_name = "BUILD", conflicts_with = "check")]
    record: Option<String>,
    /// Keep Callgrind's files in this folder, one for each workload
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// With more than one, calls share wake-ups and writes, and the counts are not steady
    #[arg(long, default_value_t = 1, conflicts_with_all = ["check", "record"])]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    connections: u8,
    #[arg(long, hide = true)]
    core: u32,
}

pub async fn run(options: Options) -> Result<()> {
    let Options { check, keep, core, .. } = options;
    let build = &Build::list(&[options.binary])?[0];
    let rig = Rig::new(&build.path, PathBuf::from("."), core, core)?;
    let trial =
        Trial { rig: &rig, kind: Kind::Fuseline(build), time: Duration::ZERO, quick: false };
    let mut cases = each_once(options.workloads);
    if cases.is_empty() {
        cases.extend(Case::value_variants());
    }
    keep.iter().try_for_each(fs::create_dir_all)?;
    let path = Path::new(RECORD);
    let uses_record = check.is_some() || options.record.is_some();
    let mut record = if uses_record { Record::read(path)? } else { Record::default() };

    let mut changes = Vec::new();
    for case in cases {
        let recorded = check.as_ref().map(|build| {
            let missing = || format!("{RECORD} has no counts for {build}.{}", case.name());
            record.get(build, case).with_context(missing)
        });
        let recorded = recorded.transpose()?;
        let count = async || {
            timeout(TIME_LIMIT, case.count(&trial, options.connections.into(), keep.as_deref()))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
                .with_context(|| format!("counting {}", case.name()))
        };
        let mut counts = count().await?;
        // A few stray system calls weigh on a short run. A real rise is there the second time too.
        let rose = |(change, _): &(Change, String)| *change == Change::Rose;
        if recorded.is_some_and(|it| changed(case, counts, it).iter().any(rose)) {
            counts = count().await?;
        }
        println!("{}", line(case, counts, recorded));
        changes.extend(recorded.into_iter().flat_map(|it| changed(case, counts, it)));
        if let Some(build) = &options.record {
            record.set(build, case, counts);
        }
    }
    if options.record.is_some() {
        record.write(path)?;
    }
    check.map_or(Ok(()), |build| judge(&changes, &build))
}

fn line(case: Case, counts: Counts, recorded: Option<Counts>) -> String {
    let cells = counts.named().into_iter().enumerate().map(|(column, (name, now))| {
        let before = recorded.map(|it| it.named()[column].1).filter(|&before| before > 0.0);
        let change = before.map(|before| format!(" ({:+.1}%)", (now / before - 1.0) * 100.0));
        let decimals = if column == 0 { 0 } else { 2 };
        format!("{now:>10.decimals$} {name}{}", change.unwrap_or_default())
    });
    format!("{:<10}{}", case.name(), cells.collect::<String>())
}

fn changed(case: Case, counts: Counts, recorded: Counts) -> Vec<(Change, String)> {
    let pairs = counts.rounded().named().into_iter().zip(recorded.named());
    pairs
        .map(|((name, now), (_, before))| {
            (
                Change::between(before, now),
                format!("\n  {}: {name}, {before} to {now}", case.name()),
            )
        })
        .collect()
}

/// A fall passes, but is pointed out, because it would hide a later rise.
fn judge(changes: &[(Change, String)], build: &str) -> Result<()> {
    let list = |wanted| -> String {
        changes.iter().filter(|(change, _)| *change == wanted).map(|(_, it)| it.as_str()).collect()
    };
    let (rises, falls, percent) = (list(Change::Rose), list(Change::Fell), TOLERANCE * 100.0);
    let command = format!("loadtest/counts --binary PATH --record {build}");
    if !falls.is_empty() {
        println!("These fell by more than {percent}%:{falls}\nKeep the gain with `{command}`.");
    }
    ensure!(
        rises.is_empty(),
        "these rose by more than {percent}%:{rises}\n\
         `--keep FOLDER` shows where. If the cost is worth it, run `{command}`."
    );
    Ok(())
}

const RECORD: &str = "loadtest/counts.toml";
const TIME_LIMIT: Duration = Duration::from_mins(10);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_in_any_count_fails_and_is_named() {
        let error = check(Counts { instructions: 500.0, system_calls: 11.0, ..RECORDED });
        let error = error.unwrap_err().to_string();
        assert!(error.contains("small: system calls, 10 to 11"), "{error}");
        assert!(!error.contains("instructions"), "{error}");
    }

    #[test]
    fn a_fall_or_a_small_rise_passes() {
        check(Counts { instructions: 500.0, allocations: 104.0, ..RECORDED }).unwrap();
    }

    fn check(now: Counts) -> Result<()> {
        judge(&changed(Case::Small, now, RECORDED), "debug")
    }

    const RECORDED: Counts =
        Counts { instructions: 1_000.0, allocations: 100.0, system_calls: 10.0 };
}
