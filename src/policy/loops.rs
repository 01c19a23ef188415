//! Finds a short cycle of tool calls at the end of a request's history.
//!
//! The history is in every request, so nothing of it needs to be kept.

use std::cell::OnceCell;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fingerprint::{self, Part};
use crate::wire::glob::Glob;
use crate::wire::json::Value;

/// One tool call in a request's history, with its result.
#[derive(Clone, Copy, Debug)]
pub struct ToolUse<'a> {
    pub name: Value<'a>,
    pub arguments: Value<'a>,
    pub result: Value<'a>,
}

/// The tool calls that a history repeats.
pub struct Cycle {
    pub calls: usize,
    /// In the order of their calls, and each only once.
    pub tools: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LoopPolicy {
    /// Whether a loop is only recorded, or stops its workflow. Default: `observe`.
    pub action: LoopAction,
    /// How often the same tool calls must get the same results to count as a loop. Default: 5.
    #[serde(deserialize_with = "repeats")]
    #[schemars(range(min = 2, max = 1000))]
    pub repeats: usize,
    /// Globs of the tools that may repeat.
    pub polling: Vec<Glob>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LoopAction {
    Observe,
    Stop,
}

impl LoopPolicy {
    /// The cycle that the history ends in, if it does. `latest` is newest first.
    pub fn cycle<'a>(&self, latest: impl Iterator<Item = ToolUse<'a>>) -> Option<Cycle> {
        let mut latest = latest.fuse().take(LONGEST_CYCLE * self.repeats).map(Step::new);
        // In a cycle the last call repeats a recent one. Most histories need be read no further.
        let mut steps: Vec<_> = latest.by_ref().take(LONGEST_CYCLE + 1).collect();
        let (last, recent) = steps.split_first()?;
        recent.iter().find(|it| last.has_same_name(it) && last.has_same(Part::Arguments, it))?;
        steps.extend(latest);
        let calls = (1..=LONGEST_CYCLE).find(|&length| {
            let Some(run) = steps.get(..length * self.repeats) else { return false };
            let pairs = || run.iter().zip(&run[length..]);
            // The cheapest checks come first.
            pairs().all(|(a, b)| a.has_same_name(b))
                && pairs().all(|(a, b)| a.has_same(Part::Arguments, b))
                && !run[..length].iter().any(|step| self.polls(step))
                && pairs().all(|(a, b)| a.has_same(Part::Result, b))
        })?;
        let mut tools = Vec::new();
        for step in steps[..calls].iter().rev() {
            let name = step.tool_use.name.as_str().unwrap_or_default();
            let name: String = name.chars().take(LONGEST_NAME).collect();
            if !name.is_empty() && !tools.contains(&name) {
                tools.push(name);
            }
        }
        Some(Cycle { calls, tools })
    }

    /// A cycle with a polling tool in it, such as sleep and check, is not a loop.
    fn polls(&self, step: &Step<'_>) -> bool {
        let name = step.tool_use.name.as_str().unwrap_or_default();
        self.polling.iter().any(|glob| glob.matches(&name))
    }
}

impl Default for LoopPolicy {
    fn default() -> Self {
        Self { action: LoopAction::Observe, repeats: 5, polling: Vec::new() }
    }
}

struct Step<'a> {
    tool_use: ToolUse<'a>,
    fingerprints: [OnceCell<u64>; 2],
}

impl<'a> Step<'a> {
    fn new(tool_use: ToolUse<'a>) -> Self {
        Self { tool_use, fingerprints: Default::default() }
    }

    fn has_same_name(&self, other: &Self) -> bool {
        self.tool_use.name.raw() == other.tool_use.name.raw()
    }

    fn has_same(&self, part: Part, other: &Self) -> bool {
        let value = |step: &Self| match part {
            Part::Arguments => step.tool_use.arguments,
            Part::Result => step.tool_use.result,
        };
        let hash = |step: &Self| {
            *step.fingerprints[part as usize].get_or_init(|| fingerprint::of(value(step), part))
        };
        value(self).raw() == value(other).raw() || hash(self) == hash(other)
    }
}

fn repeats<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    Some(usize::deserialize(deserializer)?)
        .filter(|repeats| (2..=1000).contains(repeats))
        .ok_or_else(|| serde::de::Error::custom("expected a whole number from 2 to 1,000"))
}

const LONGEST_CYCLE: usize = 4;
/// The caller writes the names, and they are kept in records and tickets.
const LONGEST_NAME: usize = 64;
