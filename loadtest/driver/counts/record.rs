//! The counts that the repository keeps for each kind of build, and how new ones compare with them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::case::Case;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counts {
    pub instructions: f64,
    pub allocations: f64,
    pub system_calls: f64,
}

impl Counts {
    pub fn named(self) -> [(&'static str, f64); 3] {
        [
            ("instructions", self.instructions),
            ("allocations", self.allocations),
            ("system calls", self.system_calls),
        ]
    }

    /// What each of `steps` more calls or events added to `base`.
    pub fn for_each_beyond(self, base: Self, steps: usize) -> Self {
        let each = |total: f64, base: f64| (total - base).max(0.0) / steps as f64;
        Self {
            instructions: each(self.instructions, base.instructions),
            allocations: each(self.allocations, base.allocations),
            system_calls: each(self.system_calls, base.system_calls),
        }
    }

    pub fn rounded(self) -> Self {
        let hundredths = |count: f64| (count * 100.0).round() / 100.0;
        Self {
            instructions: self.instructions.round(),
            allocations: hundredths(self.allocations),
            system_calls: hundredths(self.system_calls),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Rose,
    Steady,
    Fell,
}

impl Change {
    pub fn between(recorded: f64, now: f64) -> Self {
        let margin = (recorded * TOLERANCE).max(LEAST_MARGIN);
        if now > recorded + margin {
            Self::Rose
        } else if now < recorded - margin {
            Self::Fell
        } else {
            Self::Steady
        }
    }
}

/// By the kind of build, and then by workload.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record(BTreeMap<String, BTreeMap<Case, Counts>>);

impl Record {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(toml::from_str(&fs::read_to_string(path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        fs::write(path, format!("{HEADING}\n{}", toml::to_string(self)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn get(&self, build: &str, case: Case) -> Option<Counts> {
        self.0.get(build)?.get(&case).copied()
    }

    pub fn set(&mut self, build: &str, case: Case, counts: Counts) {
        self.0.entry(build.to_owned()).or_default().insert(case, counts.rounded());
    }
}

pub const TOLERANCE: f64 = 0.05;
/// Of a count near zero, 5% is less than one stray allocation in a whole run.
const LEAST_MARGIN: f64 = 0.1;

const HEADING: &str = "\
# What one call or one event costs under Callgrind on x86-64, for each kind of build.
# `loadtest/counts --binary PATH --record BUILD` writes this, and `--check BUILD` compares with it.
# `debug` is target/debug/fuseline as `cargo test --tests --no-run` leaves it, which is what CI checks.
";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_more_than_five_percent() {
        for (now, expected) in [
            (1_051.0, Change::Rose),
            (1_050.0, Change::Steady),
            (950.0, Change::Steady),
            (949.0, Change::Fell),
        ] {
            assert_eq!(Change::between(1_000.0, now), expected, "{now}");
        }
    }

    #[test]
    fn a_count_near_zero_ignores_noise_but_not_one_more() {
        assert_eq!(Change::between(0.01, 0.03), Change::Steady);
        assert_eq!(Change::between(0.0, 1.0), Change::Rose);
        assert_eq!(Change::between(1.0, 0.0), Change::Fell);
    }

    #[test]
    fn recording_one_build_keeps_the_others() {
        let counts = |instructions| Counts { instructions, allocations: 7.25, system_calls: 4.0 };
        let file = tempfile::NamedTempFile::new().unwrap();
        for (build, instructions) in [("debug", 900.0), ("dist", 100.0), ("debug", 800.4)] {
            let mut record = Record::read(file.path()).unwrap();
            record.set(build, Case::Small, counts(instructions));
            record.write(file.path()).unwrap();
        }
        let record = Record::read(file.path()).unwrap();
        assert_eq!(record.get("debug", Case::Small), Some(counts(800.0)));
        assert_eq!(record.get("dist", Case::Small), Some(counts(100.0)));
        assert_eq!(record.get("dist", Case::Agent), None);
    }
}
