//! The config that the import writes, and its layout as commented TOML. No I/O and no clock.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::report::printable;

/// Stands for a value that the user must supply. The loader refuses it as a URL, a region or a
/// project, so it cannot be overlooked.
pub const BLANK: &str = "FILL IN";

#[derive(Default)]
pub struct Output {
    pub upstreams: Vec<Table>,
    pub routes: Vec<Route>,
    pub prices: Vec<Table>,
    /// Tables such as `[retry]`. Their names are the import's own, and are written as they are.
    pub policies: Vec<Table>,
}

pub struct Table {
    pub name: String,
    pub comment: String,
    pub keys: Keys,
}

pub struct Route {
    pub name: String,
    pub strip_prefix: Option<String>,
    pub targets: Vec<Target>,
}

pub struct Target {
    pub keys: Keys,
    pub comment: Option<String>,
}

/// Keys in the order in which they are written. JSON's strings and numbers are also TOML's.
#[derive(Clone, Default, PartialEq)]
pub struct Keys(Vec<(&'static str, Value)>);

impl Output {
    /// The environment variables that it names.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let keys = self.upstreams.iter().chain(&self.policies).flat_map(|table| &table.keys.0);
        keys.filter(|(key, _)| key.ends_with("_env")).filter_map(|(_, value)| value.as_str())
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Imported from a LiteLLM config. Run `fuseline check` after each edit.")?;
        writeln!(f, "# Keys are read from the environment variables that are named here.")?;
        for table in &self.upstreams {
            table.write(f, &format!("upstreams.{}", key(&table.name)))?;
        }
        f.write_str(if self.routes.is_empty() { WITHOUT_ROUTES } else { ABOUT_ROUTES })?;
        for route in &self.routes {
            route.fmt(f)?;
        }
        if !self.prices.is_empty() {
            writeln!(f, "\n# Prices are in US dollars per million tokens.")?;
        }
        for table in &self.prices {
            table.write(f, &format!("prices.{}", key(&table.name)))?;
        }
        self.policies.iter().try_for_each(|table| table.write(f, &table.name))
    }
}

impl Table {
    pub fn new(name: &str, comment: &str, keys: Keys) -> Self {
        Self { name: name.to_owned(), comment: comment.to_owned(), keys }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, header: &str) -> fmt::Result {
        writeln!(f)?;
        if !self.comment.is_empty() {
            writeln!(f, "# {}", printable(&self.comment))?;
        }
        writeln!(f, "[{header}]")?;
        self.keys.assignments().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n[routes.{}]", Value::from(self.name.as_str()))?;
        if let Some(prefix) = &self.strip_prefix {
            writeln!(f, "strip_prefix = {}", Value::from(prefix.as_str()))?;
        }
        if let [Target { keys, comment: None }] = self.targets.as_slice() {
            return writeln!(f, "targets = [{keys}]");
        }
        writeln!(f, "targets = [")?;
        for Target { keys, comment } in &self.targets {
            let comment = comment.as_deref().map(|it| format!(" # {}", printable(it)));
            writeln!(f, "  {keys},{}", comment.unwrap_or_default())?;
        }
        writeln!(f, "]")
    }
}

impl Keys {
    /// Does nothing for `None`.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.push((key, value));
        }
    }

    pub fn set_duration(&mut self, key: &'static str, value: Option<Duration>) {
        self.set(key, value.map(|it| humantime::format_duration(it).to_string()));
    }

    pub fn set_table(&mut self, key: &'static str, table: BTreeMap<String, String>) {
        self.set(key, (!table.is_empty()).then(|| Value::from_iter(table)));
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| *name == key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn assignments(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| match value {
            Value::Object(table) => {
                let pairs = table.iter().map(|(name, value)| format!("{} = {value}", key(name)));
                format!("{name} = {{ {} }}", pairs.collect::<Vec<_>>().join(", "))
            }
            _ => format!("{name} = {value}"),
        })
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{ {} }}", self.assignments().collect::<Vec<_>>().join(", "))
    }
}

fn key(name: &str) -> String {
    let is_bare = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-' || it == '_');
    if is_bare && !name.is_empty() { name.to_owned() } else { Value::from(name).to_string() }
}

const ABOUT_ROUTES: &str = "
# A route's targets are tried in order. Neighbours that have a weight share the load.
";

const WITHOUT_ROUTES: &str = "
# There are no routes on purpose. A call for UPSTREAM/MODEL then goes to that upstream, and a call
# for a bare name goes to a provider that has the model. Adding a route turns this off.
";
