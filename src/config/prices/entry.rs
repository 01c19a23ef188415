//! What the config, or the catalogue, says of one model.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::schedule::{Date, Day, Hours, schedule};
use crate::budget::{
    MediaKind, Multiplier, Price, RateCard, Rates, Schedule, TieredRates, UnitPrices, Usd,
};
use crate::config::spanned::Spanned;

/// Any key may be missing, since `same_as` may supply it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "PriceTable")]
#[schemars(
    with = "PriceTable",
    description = "Dollars per million tokens, and the model's limits."
)]
pub(in crate::config) struct Entry {
    pub same_as: Option<Spanned<String>>,
    usual: Card,
    changes: Option<Vec<(Schedule, Card)>>,
    regions: BTreeMap<String, Multiplier>,
    per_request: Option<Usd>,
    units: UnitPrices,
    pub serves: Option<MediaKind>,
    pub fees: BTreeMap<String, Usd>,
    pub max_output_tokens: Option<u64>,
    pub context_window: Option<u64>,
}

/// The keys of a [`RateCard`].
#[derive(Clone, Debug, Default)]
struct Card {
    rates: RateKeys,
    tiers: Option<Vec<(u64, Rates)>>,
    service_tiers: BTreeMap<String, TieredRates>,
}

impl Entry {
    pub fn free() -> Self {
        toml::from_str("input = 0\noutput = 0").expect("these two rates make a price")
    }

    /// This entry's keys, and those of `base` where it has none.
    pub fn over(&self, base: &Self) -> Self {
        // A rate that this entry sets holds at all times.
        let inherited = base.changes.iter().flatten();
        let inherited = inherited.map(|(when, card)| (when.clone(), self.usual.over(card)));
        Self {
            same_as: base.same_as.clone(),
            usual: self.usual.over(&base.usual),
            changes: self.changes.clone().or_else(|| Some(inherited.collect())),
            regions: merged(&self.regions, &base.regions),
            per_request: self.per_request.or(base.per_request),
            units: units_over(&self.units, &base.units),
            serves: self.serves.or(base.serves),
            fees: merged(&self.fees, &base.fees),
            max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
            context_window: self.context_window.or(base.context_window),
        }
    }

    pub fn price(&self) -> Result<Price, &'static str> {
        let changes = self.changes.iter().flatten();
        let changes = changes.map(|(when, card)| Ok((when.clone(), card.resolve()?)));
        if self.units.per_image.is_none() && !self.units.image_variants.is_empty() {
            return Err("`image_variants` needs `per_image`, for the images that it does not list");
        }
        let (unit_kind, RateKeys { input, output, .. }) =
            (self.units.kinds().next(), self.usual.rates);
        let has_only_units = unit_kind.is_some() && input.or(output).is_none();
        Ok(Price {
            usual: if has_only_units { RateCard::default() } else { self.usual.resolve()? },
            changes: changes.collect::<Result<_, &'static str>>()?,
            regions: self.regions.clone(),
            endpoint_premium: None,
            fees: self.fees.clone(),
            per_request: self.per_request.unwrap_or_default(),
            units: self.units.clone(),
            has_only_units,
            serves: self.serves.or(unit_kind),
            is_presumed: false,
        })
    }
}

impl Card {
    fn over(&self, base: &Self) -> Self {
        Self {
            rates: self.rates.over(base.rates),
            tiers: self.tiers.as_ref().or(base.tiers.as_ref()).cloned(),
            service_tiers: merged(&self.service_tiers, &base.service_tiers),
        }
    }

    fn resolve(&self) -> Result<RateCard, &'static str> {
        let input = self.rates.input.ok_or("missing key `input`, or `same_as`")?;
        let output = self.rates.output.ok_or("missing key `output`, or `same_as`")?;
        let base = self.rates.resolve(input, output);
        Ok(RateCard {
            standard: TieredRates { base, tiers: self.tiers.clone().unwrap_or_default() },
            service_tiers: self.service_tiers.clone(),
        })
    }
}

/// Declares the tables that hold rates, from one list of the optional rates and their defaults.
/// The keys are repeated in each, because a flattened table cannot refuse unknown keys.
macro_rules! rate_tables {
    ($kinds:tt $(struct $name:ident<$required:ty> $fields:tt)*) => {
        rate_tables!(@keys $kinds);
        $(rate_tables!(@table $kinds $name $required, $fields);)*
    };
    (@keys [$($kind:ident = $default:ident,)*]) => {
        /// Dollars per million tokens.
        #[derive(Clone, Copy, Debug, Default)]
        struct RateKeys {
            input: Option<Usd>,
            output: Option<Usd>,
            $($kind: Option<Usd>,)*
        }

        impl RateKeys {
            fn over(self, base: Self) -> Self {
                Self {
                    input: self.input.or(base.input),
                    output: self.output.or(base.output),
                    $($kind: self.$kind.or(base.$kind),)*
                }
            }

            fn resolve(self, input: Usd, output: Usd) -> Rates {
                let mut rates = Rates { input, output, ..Rates::default() };
                $(rates.$kind = self.$kind.unwrap_or(rates.$default);)*
                rates
            }
        }
    };
    (@table [$($kind:ident = $default:ident,)*] $name:ident $required:ty, { $($fields:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            /// Dollars for a million input tokens. The other rates are in the same unit.
            input: $required,
            /// Dollars for a million output tokens, reasoning included.
            output: $required,
            $($kind: Option<Usd>,)*
            $($fields)*
        }

        impl $name {
            fn keys(&self) -> RateKeys {
                let (input, output) = (self.input.into(), self.output.into());
                RateKeys { input, output, $($kind: self.$kind,)* }
            }
        }
    };
}

rate_tables! {
    [
        cache_read = input,
        cache_write = input,
        cache_write_1h = cache_write,
        cache_write_12h = cache_write,
        audio_input = input,
        image_input = input,
        video_input = input,
        audio_cache_read = cache_read,
        image_cache_read = cache_read,
        audio_output = output,
        image_output = output,
        video_output = output,
        reasoning_output = output,
    ]

    struct PriceTable<Option<Usd>> {
        /// The model whose rates and limits fill in the keys that are not set here.
        same_as: Option<Spanned<String>>,
        /// Rates for the whole of a call with a long input, in rising order.
        tiers: Option<Tiers>,
        /// Rates for a call with this `service_tier` or `speed`.
        #[serde(default)]
        service_tiers: BTreeMap<String, ServiceTierTable>,
        /// Other rates for certain times, in UTC. The last one that applies is used.
        changes: Option<Vec<ChangeTable>>,
        /// A multiplier on every rate for a call in this region.
        #[serde(default)]
        regions: BTreeMap<String, Premium>,
        /// Dollars for each call, on top of its tokens.
        per_request: Option<Usd>,
        /// Dollars for each image.
        per_image: Option<Usd>,
        /// The price in place of `per_image` for a quality, a size, or both.
        #[serde(default)]
        image_variants: BTreeMap<String, Usd>,
        /// Dollars for a million characters that are spoken.
        per_million_characters: Option<Usd>,
        /// Dollars for a minute that is transcribed.
        per_audio_minute: Option<Usd>,
        /// A shorter recording is charged as this long.
        min_audio_seconds: Option<u32>,
        /// What the model is for, if not text or embeddings.
        serves: Option<MediaKind>,
        /// Dollars for one use of a tool that the provider runs.
        #[serde(default)]
        fees: BTreeMap<String, Usd>,
        /// The most that the model can write.
        max_output_tokens: Option<NonZeroU32>,
        /// The most that input and output may come to together.
        context_window: Option<NonZeroU32>,
    }

    struct TierTable<Usd> {
        /// These rates apply when the input has more tokens than this.
        above: u64,
    }

    struct ServiceTierTable<Usd> {
        tiers: Option<Tiers>,
    }

    struct ChangeTable<Usd> {
        from: Option<Date>,
        #[serde(default)]
        days: Vec<Day>,
        #[serde(default)]
        hours: Vec<Hours>,
        tiers: Option<Tiers>,
        #[serde(default)]
        service_tiers: BTreeMap<String, ServiceTierTable>,
    }
}

#[derive(JsonSchema)]
#[schemars(with = "Vec<TierTable>")]
struct Tiers(Vec<(u64, Rates)>);

#[derive(JsonSchema)]
#[schemars(with = "f64", extend("minimum" = 0, "maximum" = 1000))]
struct Premium(Multiplier);

impl From<PriceTable> for Entry {
    fn from(table: PriceTable) -> Self {
        let change = |it: ChangeTable| {
            (schedule(it.from, &it.days, &it.hours), card(it.keys(), it.tiers, it.service_tiers))
        };
        let regions = table.regions.iter().map(|(name, it)| (name.to_ascii_lowercase(), it.0));
        let variants = table.image_variants.iter().map(|(name, it)| (name.to_lowercase(), *it));
        Self {
            regions: regions.collect(),
            units: UnitPrices {
                per_image: table.per_image,
                image_variants: variants.collect(),
                per_million_characters: table.per_million_characters,
                per_audio_minute: table.per_audio_minute,
                min_audio_seconds: table.min_audio_seconds.map(Into::into),
            },
            serves: table.serves,
            usual: card(table.keys(), table.tiers, table.service_tiers),
            same_as: table.same_as,
            changes: table.changes.map(|changes| changes.into_iter().map(change).collect()),
            per_request: table.per_request,
            fees: table.fees,
            max_output_tokens: table.max_output_tokens.map(|max| max.get().into()),
            context_window: table.context_window.map(|max| max.get().into()),
        }
    }
}

impl<'de> Deserialize<'de> for Tiers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tiers = Vec::<TierTable>::deserialize(deserializer)?;
        if !tiers.is_sorted_by(|a, b| a.above < b.above) {
            let cause = "each tier's `above` must be larger than the one before";
            return Err(de::Error::custom(cause));
        }
        Ok(Self(
            tiers.iter().map(|it| (it.above, it.keys().resolve(it.input, it.output))).collect(),
        ))
    }
}

impl<'de> Deserialize<'de> for Premium {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Multiplier::new(f64::deserialize(deserializer)?)
            .map(Self)
            .ok_or_else(|| de::Error::custom("expected a multiplier from 0 to 1,000, such as 1.1"))
    }
}

fn card(rates: RateKeys, tiers: Option<Tiers>, others: BTreeMap<String, ServiceTierTable>) -> Card {
    let service_tier = |(name, it): (String, ServiceTierTable)| {
        let base = it.keys().resolve(it.input, it.output);
        let tiers = it.tiers.map(|tiers| tiers.0).unwrap_or_default();
        (name.to_ascii_lowercase(), TieredRates { base, tiers })
    };
    Card {
        rates,
        tiers: tiers.map(|tiers| tiers.0),
        service_tiers: others.into_iter().map(service_tier).collect(),
    }
}

fn units_over(own: &UnitPrices, base: &UnitPrices) -> UnitPrices {
    UnitPrices {
        per_image: own.per_image.or(base.per_image),
        image_variants: merged(&own.image_variants, &base.image_variants),
        per_million_characters: own.per_million_characters.or(base.per_million_characters),
        per_audio_minute: own.per_audio_minute.or(base.per_audio_minute),
        min_audio_seconds: own.min_audio_seconds.or(base.min_audio_seconds),
    }
}

fn merged<T: Clone>(own: &BTreeMap<String, T>, base: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    base.iter().chain(own).map(|(name, value)| (name.clone(), value.clone())).collect()
}
