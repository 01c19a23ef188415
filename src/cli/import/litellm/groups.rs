//! Model groups: the deployments that answer to each name. No I/O and no clock.

use std::cmp::Reverse;

use super::deployment::Deployment;
use super::setting::{Setting, is_safe};
use crate::wire::glob::Glob;

pub struct Groups<'d> {
    deployments: &'d [Deployment],
    /// Each alias, with the name that it stands for.
    pub aliases: Vec<(String, String)>,
}

/// A deployment, as it serves one name.
#[derive(Clone)]
pub struct Member<'d> {
    /// Its place among the deployments.
    pub index: usize,
    pub deployment: &'d Deployment,
    /// `None` if the provider is sent whatever the client asked for.
    pub model: Option<String>,
}

impl<'d> Groups<'d> {
    pub fn new(deployments: &'d [Deployment], aliases: Option<Setting<'_>>) -> Self {
        let mut groups = Self { deployments, aliases: Vec::new() };
        let mut found = Vec::new();
        for (alias, setting) in aliases.into_iter().flat_map(Setting::entries) {
            if found.len() >= MAX_ALIASES {
                setting.leave_out("There are too many aliases.");
                continue;
            }
            let (path, context) = (setting.path.clone(), setting.context);
            let name = setting.model_name();
            match name.filter(|name| !groups.members(name).is_empty()) {
                Some(name) if is_safe(&alias) => found.push((alias, name)),
                _ => context.report().left_out(&path, "It is not a name for an imported model."),
            }
        }
        groups.aliases = found;
        groups
    }

    /// The deployments of that name, or else those of the longest wildcard that matches it.
    pub fn members(&self, name: &str) -> Vec<Member<'d>> {
        let name = self.aliases.iter().find(|(alias, _)| alias == name).map_or(name, |it| &it.1);
        let names = || self.deployments.iter().map(|it| it.name.as_str());
        let wildcards = names().filter(|it| it.contains('*') && Glob::new(*it).matches(name));
        let group = names().find(|it| *it == name);
        let group = group.or_else(|| wildcards.min_by_key(|it| Reverse(it.len())));

        let members = self.deployments.iter().enumerate();
        let members = members.filter(|(_, it)| Some(it.name.as_str()) == group);
        let member = |(index, deployment): (usize, &'d Deployment)| {
            let model = if deployment.model.contains('*') {
                let prefix = deployment.prefix().unwrap_or(deployment.connection.provider.name);
                name.strip_prefix(prefix).and_then(|it| it.strip_prefix('/')).unwrap_or(name)
            } else {
                &deployment.model
            };
            Member { index, deployment, model: (!model.contains('*')).then(|| model.to_owned()) }
        };
        members.map(member).collect()
    }
}

/// Splits members into those that share load, in the order in which they are tried. Each has its
/// weight, and the heaviest is first.
pub fn tiers(mut members: Vec<Member<'_>>) -> Vec<Vec<(Member<'_>, u32)>> {
    const METRICS: [fn(&Deployment) -> Option<f64>; 3] =
        [|it| it.weight, |it| it.limits.rpm.map(f64::from), |it| it.limits.tpm.map(f64::from)];
    members.sort_by_key(|it| it.deployment.order.unwrap_or(u64::MAX));
    let mut tiers = Vec::new();
    for peers in members.chunk_by(|a, b| a.deployment.order == b.deployment.order) {
        // LiteLLM goes by the first metric that any of them has. Those that lack it are spares.
        let mut candidates = METRICS.iter().map(|metric| {
            peers.iter().map(|it| metric(it.deployment).unwrap_or(0.0)).collect::<Vec<_>>()
        });
        let shares = candidates.find(|shares| shares.iter().any(|share| *share > 0.0));
        let weights = whole_numbers(&shares.unwrap_or_else(|| vec![1.0; peers.len()]));
        let mut weighted: Vec<_> = peers.iter().cloned().zip(weights).collect();
        weighted.sort_by_key(|(_, weight)| Reverse(*weight));
        for tier in weighted.chunk_by(|a, b| (a.1 == 0) == (b.1 == 0)) {
            tiers.push(tier.iter().map(|(it, weight)| (it.clone(), (*weight).max(1))).collect());
        }
    }
    tiers
}

/// Keeps whole numbers as the user wrote them, and scales fractions so that the largest is 1000.
fn whole_numbers(shares: &[f64]) -> Vec<u32> {
    let largest = shares.iter().copied().fold(0.0, f64::max);
    let are_whole = shares.iter().all(|it| it.fract() == 0.0) && largest <= f64::from(u32::MAX);
    let scale = |share: f64| if are_whole { share } else { (share / largest * 1000.0).round() };
    shares.iter().map(|it| if *it > 0.0 { scale(*it).max(1.0) as u32 } else { 0 }).collect()
}

/// Each alias repeats a whole route, so their number bounds the size of the output.
const MAX_ALIASES: usize = 500;
