//! Token counts in classes that do not overlap, whatever convention the provider reports in.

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
    pub fn from_total(input: u64, cache_read: u64, cache_write: u64, output: u64) -> Self {
        // A provider's subsets can exceed their parent. The parent is what it bills.
        let cache_read = cache_read.min(input);
        let cache_write = cache_write.min(input - cache_read);
        let fresh_input = input - cache_read - cache_write;
        Self { fresh_input, cache_read, cache_write, cache_write_1h: 0, output }
    }

    pub fn input(&self) -> u64 {
        self.fresh_input + self.cache_read + self.cache_write + self.cache_write_1h
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            fresh_input: self.fresh_input + other.fresh_input,
            cache_read: self.cache_read + other.cache_read,
            cache_write: self.cache_write + other.cache_write,
            cache_write_1h: self.cache_write_1h + other.cache_write_1h,
            output: self.output + other.output,
        }
    }
}
