//! `fuseline check`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use super::ConfigFile;
use crate::config::Config;
use crate::dialect::model_id::is_opaque_arn;
use crate::route::{Route, Target};
use crate::runtime::clock;
use crate::wire::glob::Glob;

pub fn run(file: &ConfigFile) -> anyhow::Result<ExitCode> {
    if file.is_absent() {
        eprintln!("With no gateway.toml here, `fuseline serve` would use the built-in config.");
    }
    let (path, config) = (file.path(), Config::load(file.path())?);
    config.require_routes(path)?;
    let old_prices = config.prices.age_warning(clock::wall());
    for warning in config.warnings.iter().chain(&unpriced(&config)).chain(&old_prices) {
        eprintln!("warning: {warning}");
    }
    super::print(format_args!("{} is valid", path.display()))?;
    if config.inferred_routes.is_some() {
        super::print("It names no routes, so a call goes to whichever of these has its model:")?;
    }
    for route in config.routes.iter() {
        let targets = route.targets.iter().map(|target| {
            let upstream = &config.upstreams[target.upstream].name;
            let exact = route.pattern.is_exact().then(|| route.pattern.as_str());
            let id = target
                .model
                .as_deref()
                .or(exact)
                .and_then(|it| config.model_id(route, target, it, false));
            let model = id.as_deref().or(target.model.as_deref());
            model.map_or(upstream.clone(), |model| format!("{upstream}/{model}"))
        });
        super::print(format_args!(
            "  {} -> {}",
            route.pattern,
            targets.collect::<Vec<_>>().join(", ")
        ))?;
    }
    for upstream in config.upstreams.iter().filter(|it| it.disabled.is_none()) {
        if let Some(source) = &upstream.credentials_source {
            super::print(format_args!("Credentials of `{}`: {source}.", upstream.name))?;
        }
    }
    super::print(format_args!("{}.", config.prices.origin()))?;
    Ok(ExitCode::SUCCESS)
}

/// A warning for each target that no dollar ceiling can use. One that takes whatever model a glob
/// lets through is named only if none of those has a price.
pub(super) fn unpriced(config: &Config) -> BTreeSet<String> {
    let warning = |route: &Route, target: &Target| {
        let upstream = &config.upstreams[target.upstream].name;
        let models = target.model.as_ref().map_or_else(|| route.unprefixed_pattern(), Glob::new);
        let id = |name: &str| config.model_id(route, target, name, true);
        (!config.prices.covers_any(upstream, &models, id)).then(|| {
            let advice = match is_opaque_arn(models.as_str()) {
                true => {
                    format!("add [prices.\"{models}\"] with `same_as` set to the id of its model")
                }
                false => format!(
                    "check its name, or add [prices.\"{upstream}/{models}\"] to a config file"
                ),
            };
            format!(
                "`{upstream}/{models}` has no price, so calls under `max_usd` skip it; {advice}"
            )
        })
    };
    let routes = config.routes.iter();
    routes.flat_map(|route| route.targets.iter().filter_map(|it| warning(route, it))).collect()
}
