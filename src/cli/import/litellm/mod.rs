//! Translates a LiteLLM proxy config. No I/O and no clock.

mod address;
mod advice;
mod connection;
mod credentials;
mod deployment;
mod fallbacks;
mod groups;
mod policy;
mod price;
mod provider;
mod routes;
mod setting;
mod upstreams;

use anyhow::ensure;

use self::connection::Shared;
use self::deployment::ModelList;
use self::fallbacks::Fallbacks;
use self::groups::Groups;
use self::policy::Policy;
pub use self::provider::presets;
use self::setting::{Context, Layers, Setting};
use super::catalogue::Catalogue;
use super::output::Output;
use super::report::Report;
use super::sources::Document;

/// There is no output if no model could be carried over. `variable` reads the environment.
pub fn translate(
    documents: Vec<Document>,
    variable: &dyn Fn(&str) -> Option<String>,
    catalogue: &Catalogue,
) -> anyhow::Result<(Option<Output>, Report)> {
    let context = Context::new(&documents, variable);
    let output = read(documents, &context, catalogue)?;
    Ok((output, context.into_report()))
}

/// Every setting that is still unread when this returns adds itself to the report.
fn read<'a>(
    documents: Vec<Document>,
    context: &'a Context<'a>,
    catalogue: &Catalogue,
) -> anyhow::Result<Option<Output>> {
    // An included file adds to the lists of those before it, and replaces their other sections.
    let roots = documents.into_iter().rev().map(|document| Setting::root(document, context));
    let mut roots = Layers::new(roots);
    let entries = roots.take_lists("model_list");
    ensure!(
        !entries.is_empty(),
        "the config has no `model_list` with models in it. Models in LiteLLM's database cannot be \
         imported, and a config inside Helm values or a ConfigMap needs a file of its own"
    );
    ensure!(entries.len() <= MAX_DEPLOYMENTS, "the config has more than {MAX_DEPLOYMENTS} models");

    // These two take many of the same keys, and the router's win.
    let sections = ["router_settings", "litellm_settings"].map(|name| roots.take(name));
    let mut settings = Layers::new(sections.into_iter().flatten());
    // Nothing in this one has a counterpart, but each key gets its own advice.
    drop(Layers::new(roots.take("general_settings")));
    for (_, variable) in roots.take("environment_variables").into_iter().flat_map(Setting::entries)
    {
        variable.leave_out("The file sets no variables. Set this one outside it, if it is needed.");
    }

    let policy = Policy::read(&mut settings);
    let credentials = roots.take_lists("credential_list");
    let shared = Shared::read(&mut settings, context);
    let mut models = ModelList::read(entries, credentials, shared, &policy, catalogue);
    if models.deployments.is_empty() && models.catch_all.is_none() {
        return Ok(None);
    }

    let needs_routes = models.catch_all.is_none()
        || !routes::are_needless(&models.deployments)
        || ["model_group_alias", "fallbacks", "default_fallbacks", "context_window_fallbacks"]
            .iter()
            .any(|key| settings.has(key));
    let mut output = if needs_routes {
        models.expand_catch_all(&policy, context);
        let groups = Groups::new(&models.deployments, settings.take("model_group_alias"));
        let fallbacks = Fallbacks::read(&mut settings, &groups);
        routes::build(&models.deployments, &groups, &fallbacks, context)
    } else {
        routes::without_routes(&models.deployments, context)
    };
    output.policies = policy.tables;
    context.report().task(
        "Callers",
        "LiteLLM's keys do not work here. Give each app an API key (`fuseline keys create`) or an \
         envelope (`fuseline mint`), and the address http://127.0.0.1:8800.",
    );
    Ok(Some(output))
}

/// Deployments are compared in pairs, so their number bounds the time that an import takes.
const MAX_DEPLOYMENTS: usize = 2000;
