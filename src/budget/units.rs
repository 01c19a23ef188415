//! The prices of models that are billed by the image, the character or the second.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Usd;

/// What a model is for, if that is neither generating text nor embedding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MediaKind {
    Images,
    Speech,
    Transcription,
    Moderation,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitPrices {
    pub per_image: Option<Usd>,
    /// What replaces `per_image` for a quality, a size, or both with a space between, in lower case.
    pub image_variants: BTreeMap<String, Usd>,
    pub per_million_characters: Option<Usd>,
    pub per_audio_minute: Option<Usd>,
    /// A shorter recording is billed as this long.
    pub min_audio_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Units<'a> {
    Images { count: u64, quality: &'a str, size: &'a str },
    Characters(u64),
    Seconds(u64),
}

impl MediaKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Speech => "speech",
            Self::Transcription => "transcription",
            Self::Moderation => "moderation",
        }
    }
}

impl UnitPrices {
    /// The kinds of call that these prices are for.
    pub fn kinds(&self) -> impl Iterator<Item = MediaKind> + use<> {
        let kinds = [
            self.per_image.and(Some(MediaKind::Images)),
            self.per_million_characters.and(Some(MediaKind::Speech)),
            self.per_audio_minute.and(Some(MediaKind::Transcription)),
        ];
        kinds.into_iter().flatten()
    }

    /// Rounded up. `None` if the model is not billed by this unit.
    pub fn cost(&self, units: Units<'_>) -> Option<Usd> {
        let (count, price, per) = match units {
            Units::Images { count, quality, size } => (count, self.image(quality, size)?, 1),
            Units::Characters(count) => (count, self.per_million_characters?, 1_000_000),
            Units::Seconds(count) => {
                (count.max(self.min_audio_seconds.unwrap_or(0)), self.per_audio_minute?, 60)
            }
        };
        let nanos = (u128::from(count) * u128::from(price.nanos())).div_ceil(per);
        Some(Usd::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
    }

    fn image(&self, quality: &str, size: &str) -> Option<Usd> {
        let (usual, variant) = (self.per_image?, |name: &str| self.image_variants.get(name));
        let listed = variant(&format!("{quality} {size}")).or(variant(quality).max(variant(size)));
        Some(listed.copied().unwrap_or(usual))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(dollars: f64) -> Usd {
        Usd::from_dollars(dollars).unwrap()
    }

    #[test]
    fn an_image_has_the_price_of_its_most_exact_variant() {
        let variants = [("hd", 0.08), ("1024x1792", 0.07), ("hd 1024x1792", 0.12), ("big", 0.1)];
        let prices = UnitPrices {
            per_image: Some(usd(0.04)),
            image_variants: variants.map(|(name, price)| (name.to_owned(), usd(price))).into(),
            ..UnitPrices::default()
        };
        for (quality, size, dollars) in [
            ("", "", 0.08),
            ("hd", "1024x1024", 0.16),
            ("standard", "1024x1792", 0.14),
            ("hd", "1024x1792", 0.24),
            ("hd", "big", 0.2),
        ] {
            assert_eq!(prices.cost(Units::Images { count: 2, quality, size }), Some(usd(dollars)));
        }
        assert_eq!(prices.cost(Units::Seconds(1)), None);
    }

    #[test]
    fn a_short_recording_is_billed_as_the_minimum() {
        let prices = UnitPrices {
            per_audio_minute: Some(usd(0.006)),
            min_audio_seconds: Some(10),
            ..UnitPrices::default()
        };
        let costs = [3, 11].map(|seconds| prices.cost(Units::Seconds(seconds)));
        assert_eq!(costs, [Some(usd(0.001)), Some(usd(0.0011))]);
    }
}
