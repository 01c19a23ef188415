//! The lines that frame a run, made from the workflow's status. No I/O and no clock.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::budget::Usd;
use crate::error::{Kind, Reason};

/// Every limit in force. Those that the `claims` did not ask for are marked as defaults.
pub fn limits(status: &Value, claims: &Map<String, Value>) -> [String; 1] {
    let in_force = status["limits"].as_object().into_iter().flatten();
    let defaults = in_force.filter(|(name, _)| !claims.contains_key(*name));
    let asked = claims.iter().filter(|(name, _)| !NOT_LIMITS.contains(&name.as_str()));
    let mut limits: Vec<_> = asked.map(|(name, value)| format!("{name} {value}")).collect();
    limits.extend(defaults.map(|(name, value)| format!("{name} {value} (default)")));

    let [issued, expires] = ["iat", "exp"].map(|name| claims.get(name).and_then(Value::as_u64));
    // `iat` is rounded down and `exp` up.
    let seconds = expires.zip(issued).map_or(0, |(end, start)| end.saturating_sub(start + 1));
    limits.push(format!("ttl {}", humantime::format_duration(Duration::from_secs(seconds))));
    let workflow = status["workflow"].as_str().unwrap_or_default();
    [format!("limits of {workflow}: {}", limits.join(", "))]
}

/// The gateway's own errors, which the command may have kept to itself.
pub fn refusals(counts: &[(Reason, u64)]) -> Vec<String> {
    let line = |(reason, count): &(Reason, u64)| {
        let verdict = if reason.kind() == Kind::Terminal { "stopped" } else { "warning" };
        let advice = match reason {
            Reason::ModelUnpriced => "; add [prices] to a config file, or use --max-tokens",
            _ => "",
        };
        format!("{verdict}: {} refused with {}{advice}", calls(*count), reason.as_str())
    };
    counts.iter().map(line).collect()
}

pub fn spend(status: &Value) -> Vec<String> {
    let used = &status["used"];
    if used["iterations"] == 0 && used["input_tokens"] == 0 {
        return vec!["spent nothing: no model call was served through the gateway".into()];
    }
    let models = status["by_model"].as_array().into_iter().flatten().map(|entry| {
        let model = entry["model"].as_str().unwrap_or_default();
        format!("  {}: {}", model.escape_debug(), amounts(entry, "calls"))
    });
    [format!("spent {}", amounts(used, "iterations"))].into_iter().chain(models).collect()
}

fn amounts(usage: &Value, calls_key: &str) -> String {
    let count = |key: &str| usage[key].as_u64().unwrap_or_default();
    let usd = usage["usd"].as_f64().and_then(Usd::from_dollars).unwrap_or_default();
    let doubt = if usd == Usd::default() { " (free or unpriced)" } else { "" };
    format!(
        "${usd}{doubt} in {}, {} input and {} output tokens",
        calls(count(calls_key)),
        count("input_tokens"),
        count("output_tokens")
    )
}

fn calls(count: u64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

const NOT_LIMITS: [&str; 4] = ["sub", "tenant", "iat", "exp"];
