//! A deployment's own prices. No I/O and no clock.

use super::provider::Provider;
use super::setting::{Layers, Setting};
use crate::cli::import::catalogue::Catalogue;
use crate::cli::import::output::Keys;

#[derive(Default)]
pub struct Price {
    /// The keys of its `[prices]` entry. There are none if the catalogue's price applies.
    pub keys: Keys,
    /// The catalogue's name for the model, if the deployment has another.
    pub base_model: Option<String>,
}

impl Price {
    pub fn read(
        params: &mut Layers<'_>,
        preset: Option<&str>,
        model: &str,
        catalogue: &Catalogue,
    ) -> Self {
        let base_model = params.take("base_model").and_then(|setting| {
            let (path, context) = (setting.path.clone(), setting.context);
            let written = setting.text()?;
            let name = Provider::of(&written, None).map_or(written.as_str(), |(_, name)| name);
            if !catalogue.has_price(preset, name) {
                let reason = "The price catalogue lacks this model. Give it rates under [prices].";
                context.report().left_out(&path, reason);
                return None;
            }
            Some(name.to_owned()).filter(|name| name != model)
        });

        let mut rates = Keys::default();
        for (theirs, ours, units) in RATES {
            let rate = params.take(theirs).and_then(Setting::number);
            // Rounding removes the noise of binary fractions, as in 0.15000000000000002.
            rates.set(ours, rate.map(|rate| (rate * units * 1e9).round() / 1e9));
        }

        let mut keys = Keys::default();
        keys.set("same_as", base_model.as_deref());
        let is_by_token =
            RATES.iter().any(|(_, key, _)| !key.starts_with("per_") && rates.has(key));
        let missing: Vec<_> = ["input", "output"].into_iter().filter(|it| !rates.has(it)).collect();
        if is_by_token && !missing.is_empty() && base_model.is_none() {
            // As in LiteLLM, a rate that is not given is the model's usual one, or else nothing.
            match catalogue.has_price(preset, model) {
                true => keys.set("same_as", model),
                false => missing.into_iter().for_each(|key| rates.set(key, 0)),
            }
        }
        keys.append(&rates);
        Self { keys, base_model }
    }
}

/// LiteLLM's key, Fuseline's, and how many of the first's units make one of the second's.
const RATES: &[(&str, &str, f64)] = &[
    ("input_cost_per_token", "input", 1e6),
    ("output_cost_per_token", "output", 1e6),
    ("cache_read_input_token_cost", "cache_read", 1e6),
    ("cache_creation_input_token_cost", "cache_write", 1e6),
    ("cache_creation_input_token_cost_above_1hr", "cache_write_1h", 1e6),
    ("input_cost_per_audio_token", "audio_input", 1e6),
    ("output_cost_per_audio_token", "audio_output", 1e6),
    ("output_cost_per_reasoning_token", "reasoning_output", 1e6),
    ("output_cost_per_image", "per_image", 1.0),
];
