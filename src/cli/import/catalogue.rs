//! What the price catalogue knows of a model, before there is a config to ask.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::{Config, ConfigError};

/// A config that is never served, with an upstream named after each preset.
pub struct Catalogue(Config);

impl Catalogue {
    pub fn load(presets: BTreeSet<&str>) -> Result<Self, ConfigError> {
        // Naming a key keeps the loader from looking for a cloud's credentials.
        const COMMON: &str = "base_url = 'http://localhost', api_key_env = 'FUSELINE_UNUSED'";
        let mut text = format!(
            "routes.any.targets = [{{ upstream = 'any' }}]\n\
             upstreams.any = {{ {COMMON}, apis = ['chat'] }}\n"
        );
        for name in presets {
            let place = match name {
                "bedrock" => ", region = 'us-east-1'",
                "vertex" => ", region = 'global', project = 'any'",
                _ => "",
            };
            text += &format!("upstreams.{name} = {{ {COMMON}, provider = '{name}'{place} }}\n");
        }
        Config::from_text(Path::new("the price catalogue"), &text).map(Self)
    }

    pub fn has_price(&self, preset: Option<&str>, model: &str) -> bool {
        self.0.prices.find(preset.unwrap_or("any"), model).price.is_some()
    }

    pub fn context_window(&self, preset: Option<&str>, model: &str) -> Option<u64> {
        self.0.prices.find(preset.unwrap_or("any"), model).context_window
    }
}
