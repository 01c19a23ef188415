//! The rows that usage reports are made of. Each charge is in exactly one.

use serde::{Deserialize, Serialize};

use super::{KeyId, Settlement, Spend, Usd};
use crate::time::Day;

/// What was charged on one day for one tenant, key, upstream and model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    pub day: Day,
    pub name: RowName,
    pub totals: UsageTotals,
}

/// A tenant, a key, an upstream and a model, with tabs between them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowName(std::sync::Arc<str>);

/// This is stored, and its field names are those of the public JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageTotals {
    /// The attempts that were charged.
    pub calls: u64,
    /// It includes the next two.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub usd: Usd,
    pub unpriced_calls: u64,
    /// The part of `usd` that no provider reported.
    pub estimated_usd: Usd,
}

/// What a report says of a charge, beyond its amounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Breakdown {
    pub cache_read: u64,
    pub cache_write: u64,
    pub is_unpriced: bool,
    pub is_estimated: bool,
}

impl UsageRow {
    /// How many days a row is kept for, after its own.
    pub const KEPT_DAYS: i32 = 400;
}

impl RowName {
    pub fn new(tenant: &str, key: Option<KeyId>, upstream: &str, model: &str) -> Self {
        let digits = key.map(KeyId::digits);
        let key = digits.as_ref().and_then(|it| str::from_utf8(it).ok()).unwrap_or_default();
        let model = &model[..model.floor_char_boundary(MAX_MODEL)];
        Self([tenant, key, upstream, model].join("\t").into())
    }

    /// `rest` is what [`Self::without_tenant`] gave.
    pub fn of_tenant(tenant: &str, rest: &str) -> Self {
        Self([tenant, rest].join("\t").into())
    }

    /// The row that takes this one's charges, once a day has too many rows.
    pub fn overflow(&self) -> Self {
        Self::new(self.tenant(), self.key(), "*", "*")
    }

    pub fn without_tenant(&self) -> &str {
        self.0.split_once('\t').map_or("", |(_, rest)| rest)
    }

    pub fn tenant(&self) -> &str {
        self.part(0)
    }

    pub fn key(&self) -> Option<KeyId> {
        KeyId::parse(self.part(1))
    }

    pub fn upstream(&self) -> &str {
        self.part(2)
    }

    pub fn model(&self) -> &str {
        self.part(3)
    }

    /// Whether it is a row of this target.
    pub fn is_at(&self, upstream: &str, model: &str) -> bool {
        let rest = self.0.strip_suffix(model).and_then(|it| it.strip_suffix('\t'));
        rest.and_then(|it| it.strip_suffix(upstream)).is_some_and(|it| it.ends_with('\t'))
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(4, '\t').nth(index).unwrap_or_default()
    }
}

impl UsageTotals {
    /// One call whose end was never seen, unless it has cost neither tokens nor dollars.
    pub fn of_spend(spend: Spend) -> Self {
        let Spend { input_tokens, output_tokens, usd, .. } = spend;
        let calls = u64::from(spend.tokens() > 0 || usd.nanos() > 0);
        Self { calls, input_tokens, output_tokens, usd, estimated_usd: usd, ..Self::default() }
    }

    pub fn of_settlement(settlement: &Settlement<'_>) -> Self {
        let Breakdown { cache_read, cache_write, is_unpriced, is_estimated } = settlement.breakdown;
        let totals = Self::of_spend(settlement.charge);
        Self {
            // A call for an image may have neither tokens nor a price.
            calls: totals.calls.max(is_unpriced.into()),
            cache_read_tokens: cache_read,
            cache_write_tokens: cache_write,
            unpriced_calls: is_unpriced.into(),
            estimated_usd: if is_estimated { totals.usd } else { Usd::default() },
            ..totals
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// In the order of the fields, which is also Redis's.
    pub fn numbers(self) -> [u64; 8] {
        [
            self.calls,
            self.input_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.output_tokens,
            self.usd.nanos(),
            self.unpriced_calls,
            self.estimated_usd.nanos(),
        ]
    }

    pub fn from_numbers(numbers: [u64; 8]) -> Self {
        Self {
            calls: numbers[0],
            input_tokens: numbers[1],
            cache_read_tokens: numbers[2],
            cache_write_tokens: numbers[3],
            output_tokens: numbers[4],
            usd: Usd::from_nanos(numbers[5]),
            unpriced_calls: numbers[6],
            estimated_usd: Usd::from_nanos(numbers[7]),
        }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        let (ours, theirs) = (self.numbers(), other.numbers());
        Self::from_numbers(std::array::from_fn(|at| with(ours[at], theirs[at])))
    }
}

/// The longest that a client may name. It keeps a record of many rows within its limit.
const MAX_MODEL: usize = 256;
