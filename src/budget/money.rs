//! Money: an integer inside, and decimal dollars on the wire.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

/// Billionths of a US dollar. One token of the cheapest models costs a few.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(u64);

impl Usd {
    pub const MAX_DOLLARS: f64 = 1e9;

    pub fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// `None` unless `dollars` is from zero to [`Self::MAX_DOLLARS`].
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        (0.0..=Self::MAX_DOLLARS).contains(&dollars).then(|| Self((dollars * 1e9).round() as u64))
    }

    pub fn nanos(self) -> u64 {
        self.0
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// In decimal: exact, with at least two decimals.
    pub fn digits(self) -> SmallVec<[u8; 24]> {
        const BILLION: u64 = 1_000_000_000;
        let mut number = itoa::Buffer::new();
        let mut text = SmallVec::from_slice(number.format(self.0 / BILLION).as_bytes());
        let point = text.len();
        // The added billion keeps the fraction's leading zeros, and its digit makes room for the point.
        text.extend_from_slice(number.format(BILLION + self.0 % BILLION).as_bytes());
        text[point] = b'.';
        let zeros = text[point + 3..].iter().rev().take_while(|digit| **digit == b'0').count();
        text.truncate(text.len() - zeros);
        text
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_f64(self.dollars())
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(Self);
        }
        Self::from_dollars(f64::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("expected dollars, from 0 to 1,000,000,000"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_written_exactly_with_at_least_two_decimals() {
        for (nanos, text) in [
            (0, "0.00"),
            (1, "0.000000001"),
            (672_000, "0.000672"),
            (100_000_000, "0.10"),
            (10_000_000_000, "10.00"),
            (u64::MAX, "18446744073.709551615"),
        ] {
            assert_eq!(Usd::from_nanos(nanos).to_string(), text);
        }
    }
}
