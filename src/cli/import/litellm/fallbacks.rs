//! LiteLLM's lists of fallbacks. No I/O and no clock.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::MAX_DEPLOYMENTS;
use super::groups::Groups;
use super::setting::{Layers, Setting, is_safe};

pub struct Fallbacks {
    general: Lists,
    for_context: Lists,
    /// After this many fallbacks, the lists of further ones are not followed.
    max_depth: usize,
}

/// The names to fall back to, by the name that was asked for. `*` is for every other name.
type Lists = HashMap<String, Vec<String>>;

impl Fallbacks {
    pub fn read(settings: &mut Layers<'_>, groups: &Groups<'_>) -> Self {
        let mut general = lists(settings.take("fallbacks"), groups);
        match settings.take("default_fallbacks") {
            Some(list) if general.contains_key("*") => {
                list.leave_out("`fallbacks` has a `*` entry.")
            }
            Some(list) => general.extend([("*".to_owned(), names(list, groups))]),
            None => {}
        }
        let for_context = settings.take("context_window_fallbacks").map(|it| {
            it.differs("A route has one list of targets, so these also answer during an outage.")
        });
        let max_depth = settings.take("max_fallbacks").and_then(Setting::number);
        Self {
            general,
            for_context: lists(for_context, groups),
            max_depth: max_depth.map_or(DEFAULT_MAX_DEPTH, |it| it as usize),
        }
    }

    /// The names that have a list of their own, in a fixed order.
    pub fn keys(&self) -> Vec<&str> {
        let keys = self.general.keys().chain(self.for_context.keys());
        let mut keys: Vec<_> = keys.map(String::as_str).filter(|key| *key != "*").collect();
        keys.sort_unstable();
        keys
    }

    /// The names that are tried after `name`. A fallback's own fallbacks come before the next one.
    pub fn chain<'s>(&'s self, name: &'s str) -> Vec<&'s str> {
        let (mut chain, mut pending) = (Vec::new(), vec![(name, 0)]);
        while let Some((next, depth)) = pending.pop().filter(|_| chain.len() <= MAX_TARGETS) {
            if !chain.contains(&next) {
                chain.push(next);
                let own = if depth < self.max_depth { list(&self.general, next) } else { &[] };
                pending.extend(
                    own.iter()
                        .enumerate()
                        .rev()
                        .map(|(place, it)| (it.as_str(), depth + place + 1)),
                );
            }
        }
        chain.split_off(1)
    }

    pub fn for_context(&self, name: &str) -> &[String] {
        list(&self.for_context, name)
    }
}

/// As in LiteLLM, an alias does not get the list of the name that it stands for.
fn list<'l>(lists: &'l Lists, name: &str) -> &'l [String] {
    lists.get(name).or_else(|| lists.get("*")).map_or(&[], Vec::as_slice)
}

fn lists(setting: Option<Setting<'_>>, groups: &Groups<'_>) -> Lists {
    let mut lists = Lists::new();
    let items = setting.into_iter().flat_map(Setting::items);
    for (name, list) in items.flat_map(Setting::entries) {
        if lists.len() >= MAX_DEPLOYMENTS {
            list.leave_out("The list is too long.");
        } else if name != "*" && (!is_safe(&name) || groups.members(&name).is_empty()) {
            list.leave_out(UNKNOWN);
        } else if let Entry::Vacant(entry) = lists.entry(name) {
            entry.insert(names(list, groups));
        } else {
            list.leave_out("An earlier entry is for the same model.");
        }
    }
    lists
}

fn names(list: Setting<'_>, groups: &Groups<'_>) -> Vec<String> {
    let mut items = list.items();
    let excess = items.split_off(items.len().min(MAX_TARGETS));
    excess.into_iter().for_each(|item| item.leave_out("The list is too long."));
    let name = |item: Setting<'_>| {
        let (path, context) = (item.path.clone(), item.context);
        let name = item.model_name()?;
        if groups.members(&name).is_empty() {
            context.report().left_out(&path, UNKNOWN);
            return None;
        }
        Some(name)
    };
    items.into_iter().filter_map(name).collect()
}

/// No more fallbacks are added to a route that has this many targets.
pub const MAX_TARGETS: usize = 64;

/// LiteLLM's default for `max_fallbacks`.
const DEFAULT_MAX_DEPTH: usize = 5;

const UNKNOWN: &str = "No imported model has this name.";
