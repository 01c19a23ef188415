//! Gives each deployment an upstream, and a price there. No I/O and no clock.

use super::credentials::Key;
use super::deployment::Deployment;
use super::setting::{Context, Secret};
use crate::cli::import::output::{Keys, Table};
use crate::wire::glob::Glob;

pub struct Upstreams<'d> {
    context: &'d Context<'d>,
    /// The deployments of each table in `tables`.
    members: Vec<Vec<&'d Deployment>>,
    pub tables: Vec<Table>,
    pub prices: Vec<Table>,
    /// The variable that stands in for each key that the config holds.
    variables: Vec<(&'d Secret, String)>,
}

impl<'d> Upstreams<'d> {
    pub fn new(context: &'d Context<'d>) -> Self {
        let (members, tables, prices, variables) = Default::default();
        Self { context, members, tables, prices, variables }
    }

    /// Returns the name of the deployment's upstream. If `name` is given, it is not shared.
    pub fn add(&mut self, deployment: &'d Deployment, name: Option<&str>) -> String {
        let shared = self.members.iter().position(|members| {
            can_share(members[0], deployment)
                && !members.iter().any(|it| prices_clash(it, deployment))
        });
        let name = match shared.filter(|_| name.is_none()) {
            Some(index) => {
                self.members[index].push(deployment);
                self.tables[index].name.clone()
            }
            None => self.add_table(deployment, name),
        };
        // Every place that holds a literal key is reported, and not only the first.
        deployment.connection.key.iter().for_each(|key| drop(self.variable(key, &name)));

        let (entry, keys) = (format!("{name}/{}", deployment.model), &deployment.price.keys);
        if !keys.is_empty() && self.prices.iter().all(|it| it.name != entry) {
            self.prices.push(Table::new(&entry, "", keys.clone()));
        }
        name
    }

    fn add_table(&mut self, deployment: &'d Deployment, name: Option<&str>) -> String {
        let Deployment { connection, limits, .. } = deployment;
        let label = match has_quota(deployment) {
            true => slug(&format!("{}-{}", connection.label, deployment.name)),
            false => slug(&connection.label),
        };
        let is_free = |name: &String| self.tables.iter().all(|table| table.name != *name);
        let taken = self.tables.iter().filter(|it| it.name.starts_with(&label)).count();
        let numbered = (taken + 1..).map(|number| format!("{label}-{number}"));
        let mut candidates =
            name.map(str::to_owned).into_iter().chain([label.clone()]).chain(numbered);
        let name = candidates.find(is_free).unwrap_or_default();

        let mut keys = Keys::default();
        keys.append(&connection.keys);
        keys.set("api_key_env", connection.key.as_ref().map(|key| self.variable(key, &name)));
        keys.append(&limits.keys);
        let comment = format!("From {} ({}).", deployment.path, deployment.name);
        self.members.push(vec![deployment]);
        self.tables.push(Table { name: name.clone(), comment, keys });
        name
    }

    fn variable(&mut self, key: &'d Key, upstream: &str) -> String {
        if let Secret::Variable(name) = &key.secret {
            return name.clone();
        }
        let known = self.variables.iter().find(|(secret, _)| **secret == key.secret);
        let name = known.map(|(_, name)| name.clone()).unwrap_or_else(|| {
            // A provider's usual variable may already hold another key.
            let name = format!("FUSELINE_{}_KEY", upstream.replace('-', "_").to_ascii_uppercase());
            self.variables.push((&key.secret, name.clone()));
            name
        });
        let task = format!("Put this key in {name}. It was not copied.");
        self.context.report().task(&key.path, task);
        name
    }
}

/// LiteLLM counts a rate limit for each deployment, and Fuseline for each upstream. So a
/// deployment with one shares its upstream only with other names for the same model.
fn can_share(a: &Deployment, b: &Deployment) -> bool {
    a.connection == b.connection
        && a.limits.keys == b.limits.keys
        && (!has_quota(a) || (a.model == b.model && a.name != b.name))
}

/// A price here is for a model at an upstream, so one deployment's would apply to the other too.
fn prices_clash(a: &Deployment, b: &Deployment) -> bool {
    let covers = |a: &Deployment, b: &Deployment| Glob::new(&a.model).matches(&b.model);
    a.price.keys != b.price.keys && (covers(a, b) || covers(b, a))
}

fn has_quota(deployment: &Deployment) -> bool {
    ["rpm", "tpm", "max_concurrent"].iter().any(|key| deployment.limits.keys.has(key))
}

/// A name that suits a TOML key, a header and a variable.
fn slug(text: &str) -> String {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(40);
    if slug.is_empty() { "server".to_owned() } else { slug.trim_end_matches('-').to_owned() }
}
