//! Token counts in classes that do not overlap, whatever convention the provider reports in.

use crate::wire::json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub fresh_input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Writes to Anthropic's one-hour cache, which cost more. They are not in `cache_write`.
    pub cache_write_1h: u64,
    /// Reasoning included.
    pub output: u64,
}

impl Usage {
    /// From a convention in which `input` includes the cached tokens.
    pub(super) fn from_total(input: u64, cache_read: u64, cache_write: u64, output: u64) -> Self {
        // A provider's subsets can exceed their parent. The parent is what it bills.
        let cache_read = cache_read.min(input);
        let cache_write = cache_write.min(input - cache_read);
        let fresh_input = input - cache_read - cache_write;
        Self { fresh_input, cache_read, cache_write, cache_write_1h: 0, output }
    }

    pub fn input(&self) -> u64 {
        self.fresh_input + self.cache_read + self.cache_write + self.cache_write_1h
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            fresh_input: self.fresh_input + other.fresh_input,
            cache_read: self.cache_read + other.cache_read,
            cache_write: self.cache_write + other.cache_write,
            cache_write_1h: self.cache_write_1h + other.cache_write_1h,
            output: self.output + other.output,
        }
    }
}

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
