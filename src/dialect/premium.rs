//! Options with which a request asks to be billed above its model's list price.

use crate::wire::json::Value;

/// The first such option in a request. A value that is not known to be ordinary counts, since
/// providers keep adding more expensive ones.
pub fn option(root: Value<'_>) -> Option<&'static str> {
    root.members().filter(|(_, value)| value.is_set()).find_map(|(key, value)| {
        // Some servers ignore case, in keys or in values.
        let key = key.as_str()?;
        let (name, ordinary) = OPTIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&key))?;
        let value = value.as_str().unwrap_or_default();
        (!ordinary.iter().any(|it| it.eq_ignore_ascii_case(&value))).then_some(*name)
    })
}

/// Each option, with the values that cost the list price or less.
const OPTIONS: [(&str, &[&str]); 4] = [
    ("service_tier", ORDINARY_TIERS),
    ("serviceTier", ORDINARY_TIERS),
    ("speed", &["standard"]),
    ("inference_geo", &["global"]),
];
const ORDINARY_TIERS: &[&str] =
    &["auto", "default", "flex", "on_demand", "standard", "standard_only", "unspecified"];
