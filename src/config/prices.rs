//! Finds the price of a model at an upstream.

use serde::Deserialize;

use super::file::Named;
use crate::budget::{Price, Rates, Usd};
use crate::glob::Glob;

#[derive(Debug, Default)]
pub struct Prices {
    /// In order of precedence.
    entries: Vec<(Glob, Price)>,
}

/// Dollars per million tokens.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceTable {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
}

impl Prices {
    pub(super) fn new(tables: &Named<PriceTable>) -> Self {
        let entry = |(name, table): (&toml::Spanned<String>, &PriceTable)| {
            let cache_write = table.cache_write.unwrap_or(table.input);
            let base = Rates {
                input: table.input,
                cache_read: table.cache_read.unwrap_or(table.input),
                cache_write,
                cache_write_1h: cache_write,
                output: table.output,
            };
            (Glob::new(name.get_ref()), Price { base, tiers: Vec::new() })
        };
        let mut entries: Vec<_> = tables.iter().map(entry).collect();
        entries.sort_by_key(|(glob, _)| glob.precedence());
        Self { entries }
    }

    /// An entry for `upstream/model` wins over one for the model alone.
    pub fn find(&self, upstream: &str, model: &str) -> Option<&Price> {
        let qualified = |glob: &Glob| {
            let rest = glob.as_str().strip_prefix(upstream).and_then(|rest| rest.strip_prefix('/'));
            rest.is_some_and(|rest| Glob::new(rest).matches(model))
        };
        let entries = || self.entries.iter();
        let found = entries().find(|(glob, _)| qualified(glob));
        found.or_else(|| entries().find(|(glob, _)| glob.matches(model))).map(|(_, price)| price)
    }
}
