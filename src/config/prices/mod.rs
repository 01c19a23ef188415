//! Finds the id, price and limits of a model at an upstream: in the config, or else in the catalogue.

mod catalogue;
mod configured;
mod entry;
mod naming;
mod provider;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use quick_cache::Equivalent;
use quick_cache::sync::Cache;
use schemars::JsonSchema;
use serde::Deserialize;

use self::catalogue::Catalogue;
use self::configured::{Configured, Resolved};
pub(super) use self::entry::Entry;
use self::naming::{GLOBAL, Naming};
use self::provider::{Provider, REGIONAL};
use super::Upstream;
use super::error::Problem;
use super::file::File;
use super::sources::Sources;
use crate::budget::{Price, Usd};
use crate::config::spanned::Spanned;
use crate::dialect::model_id::{self, BedrockId};
use crate::dialect::model_quirks::ModelTable;
use crate::time::Timestamp;
use crate::wire::glob::Glob;

#[derive(Debug)]
pub struct Prices {
    configured: Configured,
    /// The `[fees]` table.
    fees: BTreeMap<String, Usd>,
    catalogue: Catalogue,
    /// By the name of the upstream.
    providers: HashMap<String, Provider>,
    namings: HashMap<String, Naming>,
    /// The results of recent lookups, by upstream and model.
    found: Cache<(String, String), ModelInfo>,
    ids: Cache<(String, String), Option<Arc<str>>>,
}

/// What is known of one model at one upstream.
#[derive(Clone, Debug, Default)]
pub struct ModelInfo {
    /// Its rates, and the fees for provider-run tools.
    pub price: Option<Arc<Price>>,
    pub max_output_tokens: Option<u64>,
    /// The most that input and output may come to together.
    pub context_window: Option<u64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CatalogueTable {
    /// The catalogue, as a TOML file.
    file: Option<Spanned<PathBuf>>,
}

impl Prices {
    pub(super) fn resolve(
        file: &File,
        upstreams: &[Upstream],
        sources: &mut Sources,
    ) -> Result<Self, Problem> {
        let catalogue = file.catalogue.read(sources)?;
        let providers = upstreams.iter().map(|it| (it.name.clone(), Provider::of(it))).collect();
        let naming = |it: &Upstream| {
            Ok((it.name.clone(), Naming::of(it, &file.upstreams[it.name.as_str()])?))
        };
        Ok(Self {
            namings: upstreams.iter().map(naming).collect::<Result<_, Problem>>()?,
            ids: Cache::new(CACHED_MODELS),
            configured: Configured::resolve(&file.prices, &catalogue, &providers)?,
            fees: file.fees.clone(),
            catalogue,
            providers,
            found: Cache::new(CACHED_MODELS),
        })
    }

    /// What is known of `model` at the upstream with this name.
    pub fn find(&self, upstream: &str, model: &str) -> ModelInfo {
        cached(&self.found, upstream, model, || self.look_up(upstream, model))
    }

    /// The upstream's own id for `model`, if that differs.
    pub(super) fn id(&self, upstream: &str, model: &str) -> Option<Arc<str>> {
        let id = || Some(self.namings.get(upstream)?.id(model, &self.catalogue)?.into());
        cached(&self.ids, upstream, model, id)
    }

    /// Whether the catalogue has `model` among the models of this upstream's own provider.
    pub(super) fn lists(&self, upstream: &str, model: &str) -> bool {
        let is_bedrock = matches!(self.namings.get(upstream), Some(Naming::Bedrock { .. }));
        self.provider(upstream).name().is_some_and(|name| self.catalogue.has(name, model))
            || (is_bedrock && self.catalogue.ids(&model_id::plain_name(model)).is_some())
    }

    /// The catalogue's quirks, or the built-in ones if it is a file that has only prices.
    pub(super) fn model_quirks(&self) -> ModelTable {
        let own = self.catalogue.model_quirks();
        if own.0.is_empty() { Catalogue::built_in().model_quirks() } else { own }
    }

    /// Whether any of `models` has a price. `id` gives the id that one is sent by, if that differs.
    pub fn covers_any(
        &self,
        upstream: &str,
        models: &Glob,
        id: impl Fn(&str) -> Option<Arc<str>>,
    ) -> bool {
        let is_priced =
            |name: &str| self.find(upstream, id(name).as_deref().unwrap_or(name)).price.is_some();
        if models.is_exact() {
            return is_priced(models.as_str());
        }
        let lower = Glob::new(models.as_str().to_ascii_lowercase());
        let mut names = self.catalogue.models(self.provider(upstream));
        self.configured.overlap(upstream, models)
            || names.any(|name| lower.matches(name) && is_priced(name))
    }

    /// Says which catalogue is in use, and its date.
    pub fn origin(&self) -> String {
        let which = if self.catalogue.is_built_in() { "Built-in" } else { "The catalogue file's" };
        format!("{which} prices are from {:.10}", self.catalogue.date().to_string())
    }

    /// A warning if the catalogue is old enough to lack new models and changes of price.
    pub fn age_warning(&self, now: Timestamp) -> Option<String> {
        let days = now.since(self.catalogue.date()).as_secs() / Duration::from_hours(24).as_secs();
        (days > OLD_AFTER_DAYS).then(|| {
            format!(
                "the price catalogue is {days} days old, so costs may be wrong; \
                 name a newer one in `[catalogue] file` or {CATALOGUE_VARIABLE}"
            )
        })
    }

    fn look_up(&self, upstream: &str, model: &str) -> ModelInfo {
        let provider = self.provider(upstream);
        let bedrock_id = BedrockId::parse(model);
        let listed = match (bedrock_id, self.namings.get(upstream)) {
            (Some(id), Some(Naming::Bedrock { region, .. })) => {
                self.catalogue.at_bedrock(id, Some(region))
            }
            _ => None,
        };
        let listed = listed.or_else(|| self.catalogue.find(provider, model));
        let names = [vec![model.to_owned()], model_id::aliases(model)].concat();
        let base = |it: &Resolved| match &it.entry.same_as {
            // An entry that builds on this very model keeps the price of its profile and region.
            Some(other) if listed.is_some() && names.contains(other.get_ref()) => listed.clone(),
            _ => it.base(&self.catalogue, provider),
        };
        // Each entry that matches, as the config's keys and the catalogue's, by precedence.
        let no_keys = Entry::default();
        let matches: Vec<_> = (self.configured.matching(upstream, &names))
            .map(|it| (&it.entry, base(it)))
            .chain(listed.clone().map(|it| (&no_keys, Some(it))))
            .collect();
        let entries: Vec<_> = (matches.iter())
            .map(|(own, base)| own.over(base.as_ref().map_or(&no_keys, |it| &it.entry)))
            .collect();

        let price = entries.first().and_then(|entry| entry.price().ok()).map(|mut price| {
            let is_regional = bedrock_id.is_some_and(|id| id.profile != Some(GLOBAL));
            let region = provider.region().or(is_regional.then_some(REGIONAL));
            price.endpoint_premium = region.and_then(|it| price.regions.get(it).copied());
            price.serves = price.serves.or(entries.iter().find_map(|entry| entry.serves));
            price.is_presumed = provider.name() == Some("azure")
                && self.configured.matching(upstream, &names).next().is_none();
            let listing = matches.iter().find_map(|(_, listing)| listing.as_ref());
            let sellers = listing.map(|it| it.provider.as_str()).into_iter().chain(provider.name());
            // Each layer replaces the fees of those before it.
            price.fees = (sellers.filter_map(|it| self.catalogue.entry(it)).map(|it| it.fees))
                .chain(listing.map(|it| it.entry.fees.clone()))
                .chain([self.fees.clone(), matches[0].0.fees.clone()])
                .flatten()
                .collect();
            // Codex offers this tool in every call, also to a model that only the config knows.
            if listing.is_none() && provider.name().is_none() {
                price
                    .fees
                    .entry("web_search".into())
                    .or_insert(Usd::from_nanos(USUAL_SEARCH_NANOS));
            }
            Arc::new(price)
        });
        // An entry that only changes a model's price leaves its known limits in place.
        ModelInfo {
            price,
            max_output_tokens: entries.iter().find_map(|entry| entry.max_output_tokens),
            context_window: entries.iter().find_map(|entry| entry.context_window),
        }
    }

    fn provider(&self, upstream: &str) -> Provider {
        self.providers.get(upstream).copied().unwrap_or_default()
    }
}

impl CatalogueTable {
    /// The file that the config names, or else the one that the environment names.
    fn read(&self, sources: &mut Sources) -> Result<Catalogue, Problem> {
        if let Some(path) = &self.file {
            return Catalogue::parse(&sources.file("catalogue.file", path)?).map_err(|cause| {
                Problem::at(path, format!("the file of `catalogue.file` is not valid: {cause}"))
            });
        }
        let path = std::env::var_os(CATALOGUE_VARIABLE).filter(|path| !path.is_empty());
        let Some(path) = path else { return Ok(Catalogue::built_in()) };
        sources.read(path.as_ref()).and_then(|text| Catalogue::parse(&text)).map_err(|cause| {
            Problem::general(format!("cannot use the file of {CATALOGUE_VARIABLE}: {cause}"))
        })
    }
}

fn cached<T: Clone>(
    cache: &Cache<(String, String), T>,
    upstream: &str,
    model: &str,
    look_up: impl FnOnce() -> T,
) -> T {
    cache.get(&BorrowedKey(upstream, model)).unwrap_or_else(|| {
        let found = look_up();
        if model.len() <= LONGEST_CACHED_NAME {
            cache.insert((upstream.to_owned(), model.to_owned()), found.clone());
        }
        found
    })
}

/// It hashes as the cache's own key does, so a lookup allocates nothing.
#[derive(Hash)]
struct BorrowedKey<'a>(&'a str, &'a str);

impl Equivalent<(String, String)> for BorrowedKey<'_> {
    fn equivalent(&self, (upstream, model): &(String, String)) -> bool {
        self.0 == upstream && self.1 == model
    }
}

const CATALOGUE_VARIABLE: &str = "FUSELINE_CATALOGUE";
/// What OpenAI and Anthropic both charge for a search.
const USUAL_SEARCH_NANOS: u64 = 10_000_000;
const OLD_AFTER_DAYS: u64 = 90;
const CACHED_MODELS: usize = 1024;
const LONGEST_CACHED_NAME: usize = 256;
