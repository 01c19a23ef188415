//! Reads the token counts that providers report.

use crate::wire::json::Value;

/// A reported count. Providers also write them as floats and as strings.
pub(super) fn count(value: Value<'_>) -> Option<u64> {
    let lenient = || {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        (number >= 0.0).then(|| number.ceil() as u64)
    };
    value.as_u64().or_else(lenient).map(|count| count.min(MAX_COUNT))
}

/// Far above any real call, and low enough that no sum of counts in one reply can overflow.
pub(super) const MAX_COUNT: u64 = 1 << 40;
