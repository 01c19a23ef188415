//! What the command line and the environment add to a config file, before it is resolved.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use super::clients::ProviderVariables;
use super::environment::{self, NotFound};
use super::error::{Problem, is_plain_word, unplaced};
use super::file::{File, UpstreamTable};
use super::prices::Entry;
use super::sources::Sources;
use super::spanned::Spanned;
use super::upstream::Defaults;
use super::{Clients, Timeouts, Upstream};
use crate::resilience::breaker;
use crate::route::{Delivery, Target};
use crate::wire::glob::Glob;

/// What `fuseline run` adds.
#[derive(Debug, Default)]
pub struct Additions {
    /// The last targets of every route.
    pub fallbacks: Vec<Fallback>,
    pub read_only_tools: Vec<Glob>,
    /// For the routes that name none.
    pub delivery: Delivery,
}

/// A model at a preset or at a configured upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub(super) provider: String,
    pub(super) model: String,
}

impl FromStr for Fallback {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_control);
        let parts = text.split_once('/').map(|(provider, model)| (provider.trim(), model.trim()));
        let (provider, model) = parts
            .filter(|(provider, model)| is_name(provider) && is_name(model))
            .ok_or("expected PROVIDER/MODEL, such as openai/gpt-4.1")?;
        if model.contains(',') {
            return Err("expected one model; repeat the flag for each");
        }
        Ok(Self { provider: provider.into(), model: model.into() })
    }
}

impl Fallback {
    /// Gives the file the upstream that it needs, and returns it under that upstream's name.
    pub(super) fn add_upstream_to(&self, file: &mut File) -> Result<Self, Problem> {
        let upstream = self.find_or_add_upstream(file)?;
        // A dollar ceiling skips a target that has no price.
        let preset = file.upstreams.get(upstream.as_str()).and_then(|table| table.provider);
        let is_local =
            Clients::known().providers.iter().any(|it| it.is_local && Some(it.provider) == preset);
        let names = [self.model.clone(), format!("{upstream}/{}", self.model)];
        let mut priced = file.prices.keys().map(|pattern| Glob::new(pattern.get_ref()));
        if is_local && !priced.any(|pattern| names.iter().any(|name| pattern.matches(name))) {
            file.prices.insert(unplaced(format!("{upstream}/{}", self.model)), Entry::free());
        }
        Ok(Self { provider: upstream, model: self.model.clone() })
    }

    fn find_or_add_upstream(&self, file: &mut File) -> Result<String, Problem> {
        if file.upstreams.contains_key(self.provider.as_str()) {
            return Ok(self.provider.clone());
        }
        let known = &Clients::known().providers;
        let Some(variables) =
            known.iter().find(|it| it.name().eq_ignore_ascii_case(&self.provider))
        else {
            let configured = file.upstreams.keys().map(|name| name.get_ref().as_str());
            let mut names: Vec<_> = configured.chain(known.iter().map(|it| it.name())).collect();
            names.sort_unstable();
            names.dedup();
            return Err(self.unusable(&format!("the provider must be one of {}", names.join(", "))));
        };
        if let Some(name) = stand_in(file, variables, &[]) {
            return Ok(name);
        }
        let Err(why) = add_upstream(file, variables, true) else {
            return Ok(variables.name().into());
        };
        let same_preset =
            file.upstreams.iter().find(|it| it.1.provider == Some(variables.provider));
        same_preset.map(|(name, _)| name.to_string()).ok_or_else(|| self.unusable(&why.to_string()))
    }

    pub(super) fn target(&self, upstreams: &[Upstream]) -> Result<Target, Problem> {
        let upstream = upstreams.iter().position(|it| it.name == self.provider);
        let upstream = upstream.ok_or_else(|| self.unusable("there is no such upstream"))?;
        if let Some(why) = &upstreams[upstream].disabled {
            return Err(self.unusable(why));
        }
        // Another model's embeddings cannot be compared with those that the client has.
        Ok(Target { model: Some(self.model.clone()), embeds: false, ..Target::at(upstream) })
    }

    fn unusable(&self, why: &str) -> Problem {
        let name = if is_plain_word(&self.provider) { &self.provider } else { "that provider" };
        Problem::general(format!("--fallback cannot use {name}: {why}"))
    }
}

/// The providers whose keys are in the environment.
#[derive(Default)]
pub(super) struct KeyedProviders {
    pub added: Vec<&'static str>,
    /// The upstreams that the file had already.
    pub configured: Vec<String>,
    /// The file's upstreams that take a provider's place, with that provider.
    pub stand_ins: BTreeMap<String, &'static str>,
    /// Says why each of the others has no route.
    pub warnings: Vec<String>,
}

pub(super) fn add_keyed_providers(
    file: &mut File,
    fallbacks: &[Fallback],
) -> Result<KeyedProviders, Problem> {
    let configured = file.upstreams.keys().map(ToString::to_string).collect();
    let mut keyed = KeyedProviders { configured, ..KeyedProviders::default() };
    for variables in Clients::known().providers.iter().filter(|it| !it.is_local) {
        if file.upstreams.contains_key(variables.name()) {
            continue;
        }
        if let Some(name) = stand_in(file, variables, fallbacks) {
            keyed.stand_ins.insert(name, variables.name());
            continue;
        }
        match add_upstream(file, variables, false) {
            Ok(()) => keyed.added.push(variables.name()),
            Err(NotFound::Unset(_)) => {}
            // The run may well have no use for this provider.
            Err(why) if variables.own_apis.is_empty() => {
                keyed.warnings.push(format!("{} has no route: {why}", variables.name()));
            }
            Err(why) => return Err(Problem::general(why)),
        }
    }
    Ok(keyed)
}

/// An upstream of the file that reads this provider's key, such as a company's proxy. That key is then
/// meant for it, and not for the provider's own address, unless the environment gives an address too.
fn stand_in(file: &File, variables: &ProviderVariables, fallbacks: &[Fallback]) -> Option<String> {
    let has_address = variables.url_variables().any(|name| environment::variable(name).is_some());
    let found = file.upstreams.iter().find(|(name, table)| {
        let is_its_key =
            |name: &Spanned<String>| variables.key_variables().any(|it| it == name.get_ref());
        table.provider == Some(variables.provider)
            && table.api_key_file.is_none()
            && table.api_key_env.as_ref().is_none_or(is_its_key)
            && !fallbacks.iter().any(|it| it.provider == *name.get_ref())
    });
    found.filter(|_| !has_address && variables.upstream.is_none()).map(|(name, _)| name.to_string())
}

fn add_upstream(
    file: &mut File,
    variables: &ProviderVariables,
    is_named: bool,
) -> Result<(), NotFound> {
    let (name, read) = (unplaced(variables.name().to_owned()), environment::variable);
    let is_switched = !variables.switches_on(read).is_empty();
    let table = environment::upstream(variables, is_named, read).map_err(|why| match why {
        NotFound::Unset(_) if is_switched => NotFound::Unusable(why.to_string()),
        _ => why,
    })?;
    if let Some(why) = variables.cloud.as_ref().and_then(|_| fault(&name, &table)) {
        // A cloud's general credentials are often there for other work.
        let is_asked_for = is_named || is_switched || table.api_key_env.is_some();
        return Err(if is_asked_for { NotFound::Unusable(why) } else { NotFound::Unset(why) });
    }
    file.upstreams.insert(name, table);
    Ok(())
}

/// Why a cloud's upstream could not be used, such as a missing region. That must not fail the whole
/// config, which never asked for it. Only files and variables are read.
fn fault(name: &Spanned<String>, table: &UpstreamTable) -> Option<String> {
    let defaults = Defaults { breaker: breaker::Policy::default(), timeouts: Timeouts::default() };
    match Upstream::resolve(name, table, defaults, &mut Sources::beside(Path::new(""))) {
        Ok(upstream) => upstream.disabled,
        Err(problem) => Some(problem.to_string()),
    }
}
