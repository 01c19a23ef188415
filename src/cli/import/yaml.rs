//! Parses one YAML file, within limits. An error never quotes the file, which may hold keys.
//! No I/O and no clock.

use anyhow::{anyhow, bail};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options};

/// The most that the text may come to once its aliases are expanded.
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// Room for thousands of deployments.
const MAX_NODES: usize = 200_000;

pub fn parse(name: &str, text: &str) -> anyhow::Result<Map<String, Value>> {
    let mut options = Options::default();
    options.with_snippet = false;
    // LiteLLM's parser takes the last of a repeated key, and real configs rely on that.
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    // Otherwise `y` and `n` would be booleans, which they are not to LiteLLM.
    options.strict_booleans = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.alias_limits.max_total_replayed_events = MAX_NODES;
    if let Some(budget) = &mut options.budget {
        budget.max_nodes = MAX_NODES;
        budget.max_total_scalar_bytes = MAX_EXPANDED_BYTES;
        // It is usual for hundreds of deployments to share one anchor.
        budget.enforce_alias_anchor_ratio = false;
    }
    let value = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column()));
        anyhow!("{name}{}: {}", place.unwrap_or_default(), cause(&error))
    })?;
    match value {
        Value::Object(settings) => Ok(settings),
        Value::Null => Ok(Map::new()),
        _ => bail!("{name} is not a LiteLLM config: expected YAML with keys such as `model_list`"),
    }
}

fn cause(error: &Error) -> String {
    let cause = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => "the YAML is nested too deeply",
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "the YAML is too large once its aliases are expanded"
        }
        Error::RecursiveReferencesRequireWeakTypes { .. } => "an alias refers to itself",
        Error::UnknownAnchor { .. } => "this alias has no anchor; put a wildcard in quotes",
        Error::MultipleDocuments { .. } => "expected one YAML document, and found several",
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` needs a mapping or a list of mappings",
        // The scanner's messages describe the syntax, and name one character at most.
        Error::ExternalMessage { msg, .. } => {
            return format!("invalid YAML: {}", super::report::printable(msg));
        }
        _ => "invalid YAML",
    };
    cause.to_owned()
}
