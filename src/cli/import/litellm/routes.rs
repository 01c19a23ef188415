//! Turns model groups, aliases and fallbacks into routes. No I/O and no clock.

use std::collections::HashSet;

use super::deployment::Deployment;
use super::fallbacks::{Fallbacks, MAX_TARGETS};
use super::groups::{Groups, Member, tiers};
use super::setting::Context;
use super::upstreams::Upstreams;
use crate::cli::import::output::{Keys, Output, Route, Target};
use crate::envelope::is_name;

/// Whether each deployment is a wildcard such as `groq/*`, with a prefix of its own. A config with no
/// routes serves those by itself, and is the closest translation of an entry for any provider.
pub fn are_needless(deployments: &[Deployment]) -> bool {
    let mut prefixes = HashSet::new();
    deployments.iter().all(|it| {
        it.model == "*" && it.prefix().is_some_and(|name| is_name(name) && prefixes.insert(name))
    })
}

pub fn without_routes<'d>(deployments: &'d [Deployment], context: &'d Context<'d>) -> Output {
    let mut upstreams = Upstreams::new(context);
    for deployment in deployments {
        upstreams.add(deployment, deployment.prefix());
    }
    context.report().changed(
        "model_list",
        "Wildcards alone need no routes. The gateway then serves every provider whose key is in \
         its environment.",
    );
    Output { upstreams: upstreams.tables, prices: upstreams.prices, ..Output::default() }
}

pub fn build<'d>(
    deployments: &'d [Deployment],
    groups: &Groups<'d>,
    fallbacks: &Fallbacks,
    context: &'d Context<'d>,
) -> Output {
    let mut upstreams = Upstreams::new(context);
    let names = deployments.iter().map(|it| upstreams.add(it, None)).collect();
    let mut builder = Builder { upstreams: names, groups, fallbacks, context, routes: Vec::new() };

    let named = deployments.iter().filter(|it| it.prefix().is_none()).map(|it| it.name.as_str());
    let aliases = groups.aliases.iter().map(|(alias, _)| alias.as_str());
    // A model behind a wildcard needs a route of its own if it has its own fallbacks.
    let with_fallbacks = fallbacks.keys().into_iter().filter(|name| !name.contains('*'));
    for name in named.chain(aliases).chain(with_fallbacks) {
        builder.add(name, name, None);
    }
    deployments.iter().for_each(|deployment| builder.add_prefixed(deployment));
    let Upstreams { tables, prices, .. } = upstreams;
    Output { upstreams: tables, routes: builder.routes, prices, policies: Vec::new() }
}

struct Builder<'b, 'd> {
    /// The name of each deployment's upstream.
    upstreams: Vec<String>,
    groups: &'b Groups<'d>,
    fallbacks: &'b Fallbacks,
    context: &'d Context<'d>,
    routes: Vec<Route>,
}

impl Builder<'_, '_> {
    /// For `openai/*`, LiteLLM also takes the names of OpenAI's own models without the prefix.
    fn add_prefixed(&mut self, deployment: &Deployment) {
        let Some(prefix) = deployment.prefix() else { return };
        let Deployment { name, model, connection, .. } = deployment;
        self.add(name, name, Some(format!("{prefix}/")));
        if model == "*" && prefix == connection.provider.name {
            connection.provider.families().iter().for_each(|family| self.add(family, name, None));
        }
    }

    /// Adds a route that serves `pattern` as LiteLLM serves `name`, unless there is one already.
    fn add(&mut self, pattern: &str, name: &str, strip_prefix: Option<String>) {
        if self.routes.iter().all(|route| route.name != pattern) {
            let targets = self.targets(pattern, name);
            self.routes.push(Route { name: pattern.to_owned(), strip_prefix, targets });
        }
    }

    fn targets(&self, pattern: &str, name: &str) -> Vec<Target> {
        let subject = format!("The route \"{pattern}\"");
        let for_context = self.fallbacks.for_context(name);
        let general = self.fallbacks.chain(name).into_iter();
        let steps = [(name, None)]
            .into_iter()
            .chain(general.map(|it| (it, Some(format!("fallback: {it}")))))
            .chain(for_context.iter().map(|it| (it.as_str(), Some(format!("long prompts: {it}")))));

        let (mut targets, mut seen) = (Vec::<Target>::new(), HashSet::new());
        for (group, comment) in steps {
            let mut members = self.groups.members(group);
            members.retain(|it| seen.insert((&self.upstreams[it.index], it.model.clone())));
            if comment.is_some() && targets.len() + members.len() > MAX_TARGETS {
                let remark = format!("Fallbacks past {MAX_TARGETS} targets were left out.");
                self.context.report().changed(&subject, remark);
                break;
            }
            let is_for_context = for_context.iter().any(|it| it == group);
            for tier in tiers(members) {
                // Neighbours with weights are one tier, so this one would merge with the last.
                let would_merge = targets.last().is_some_and(|it| it.keys.has("weight"));
                let is_shared = tier.len() > 1;
                if is_shared && would_merge {
                    let remark =
                        "Its second group of targets is tried in order, and shares no load.";
                    self.context.report().changed(&subject, remark);
                }
                for (member, weight) in tier {
                    let mut keys = self.target(&member, pattern, !for_context.is_empty());
                    keys.set("weight", (is_shared && !would_merge).then_some(weight));
                    if is_for_context && !keys.has("context") {
                        let task =
                            "Set `context` on its targets, or long prompts will not move on.";
                        self.context.report().task(&subject, task);
                    }
                    targets.push(Target { keys, comment: comment.clone() });
                }
            }
        }
        targets
    }

    fn target(&self, member: &Member<'_>, pattern: &str, needs_context: bool) -> Keys {
        let Member { index, deployment, model } = member;
        let mut keys = Keys::default();
        keys.set("upstream", self.upstreams[*index].as_str());
        keys.set("model", model.as_deref().filter(|model| *model != pattern));
        keys.set(
            "context",
            deployment.context.or(deployment.listed_context.filter(|_| needs_context)),
        );
        keys.set("max_output_tokens", deployment.max_output_tokens);
        keys
    }
}
