//! What a model's tokens cost.

use super::{Usage, Usd};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub base: Rates,
    /// Rates for the whole of a call whose input is above a size, in rising order of that size.
    pub tiers: Vec<(u64, Rates)>,
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rates {
    pub input: Usd,
    pub cache_read: Usd,
    pub cache_write: Usd,
    pub cache_write_1h: Usd,
    pub output: Usd,
}

impl Price {
    pub fn rates(&self, input_tokens: u64) -> Rates {
        let tier = self.tiers.iter().rfind(|(above, _)| input_tokens > *above);
        tier.map_or(self.base, |(_, rates)| *rates)
    }

    /// The rates to reserve at. Input may be written to a cache, asked or not, and that can cost
    /// more than reading it fresh. `for_an_hour` is consulted only where it matters.
    pub fn dearest_rates(&self, input_tokens: u64, for_an_hour: impl FnOnce() -> bool) -> Rates {
        let rates = self.rates(input_tokens);
        let input = rates.input.max(rates.cache_write);
        let is_dearer = rates.cache_write_1h > input && for_an_hour();
        Rates { input: if is_dearer { rates.cache_write_1h } else { input }, ..rates }
    }

    pub fn cost(&self, usage: &Usage) -> Usd {
        self.rates(usage.input()).cost(usage)
    }
}

impl Rates {
    /// Rounded up, so that no call is free by rounding.
    pub fn cost(&self, usage: &Usage) -> Usd {
        let classes = [
            (usage.fresh_input, self.input),
            (usage.cache_read, self.cache_read),
            (usage.cache_write, self.cache_write),
            (usage.cache_write_1h, self.cache_write_1h),
            (usage.output, self.output),
        ];
        let total = classes.iter().fold(0u128, |total, (tokens, rate)| {
            total.saturating_add(u128::from(*tokens) * u128::from(rate.nanos()))
        });
        Usd::from_nanos(total.div_ceil(MILLION).try_into().unwrap_or(u64::MAX))
    }

    /// How many output tokens `budget` pays for.
    pub fn output_for(&self, budget: Usd) -> u64 {
        let tokens = (u128::from(budget.nanos()) * MILLION).checked_div(self.output.nanos().into());
        tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX)
    }
}

const MILLION: u128 = 1_000_000;
