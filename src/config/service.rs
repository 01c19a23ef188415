//! A tool API that the gateway stands in front of.

use std::path::PathBuf;

use std::sync::Arc;

use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Upstream;
use super::error::Problem;
use super::file::{BreakerTable, Named, TimeoutsTable, UpstreamTable};
use super::sources::Sources;
use super::spanned::Spanned;
use super::upstream::{BaseUrl, Defaults};
use crate::dialect::Api;
use crate::envelope::is_name;
use crate::wire::glob::Glob;

#[derive(Debug)]
pub struct Service {
    pub name: String,
    /// Its connection settings, under the name `services/NAME`.
    pub upstream: Arc<Upstream>,
    /// The base URL's path as it was written. It is used when a request adds no path of its own.
    pub own_path: String,
    pub kind: ServiceKind,
    /// The header that its key goes in, if not `Authorization`.
    pub key_header: Option<http::HeaderName>,
    /// Calls that are read-only despite their method. For MCP, these are tools and have no method.
    read_only: Vec<(Option<Method>, Glob)>,
    pub needs: Vec<String>,
    /// Whether another service needs this one, so that its failures must be remembered.
    pub is_needed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServiceKind {
    #[default]
    Http,
    Mcp,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ServiceTable {
    /// The service's URL. The rest of a call's path is appended.
    base_url: Spanned<String>,
    /// Whether it is a plain HTTP API or an MCP server. Default: `http`.
    #[serde(default)]
    kind: ServiceKind,
    /// The variable that holds the service's key.
    api_key_env: Option<Spanned<String>>,
    /// The file that holds the service's key.
    api_key_file: Option<Spanned<PathBuf>>,
    /// The header for the key. By default it is sent as `Authorization: Bearer`.
    api_key_header: Option<Spanned<String>>,
    /// A PEM file of certificate authorities to trust beside the system's.
    ca_file: Option<Spanned<PathBuf>>,
    /// Headers that are added to every request.
    #[serde(default)]
    headers: Named<String>,
    /// The calls that change nothing, such as `GET /search*`, or for MCP the tools.
    #[serde(default)]
    read_only: Vec<Spanned<String>>,
    /// The services whose failure suppresses this one's writes.
    #[serde(default)]
    needs: Vec<Spanned<String>>,
    /// Overrides `[breaker]` for this service.
    #[serde(default)]
    breaker: BreakerTable,
    /// Overrides `[timeouts]` for this service.
    #[serde(default)]
    timeouts: TimeoutsTable,
}

impl Service {
    pub(super) fn resolve_all(
        tables: &Named<ServiceTable>,
        defaults: Defaults,
        sources: &mut Sources,
    ) -> Result<Vec<Self>, Problem> {
        let mut needs = tables.values().flat_map(|table| &table.needs);
        if let Some(unknown) =
            needs.find(|needed| !tables.keys().any(|name| name.get_ref() == needed.get_ref()))
        {
            return Err(Problem::at(
                unknown,
                "`needs` names a service that the config does not have",
            ));
        }
        tables
            .iter()
            .map(|(name, table)| {
                let is_needed = tables
                    .values()
                    .flat_map(|it| &it.needs)
                    .any(|it| it.get_ref() == name.get_ref());
                Ok(Self { is_needed, ..Self::resolve(name, table, defaults, sources)? })
            })
            .collect()
    }

    fn resolve(
        name: &Spanned<String>,
        table: &ServiceTable,
        defaults: Defaults,
        sources: &mut Sources,
    ) -> Result<Self, Problem> {
        if !is_name(name.get_ref()) {
            return Err(Problem::at(name, "a service's name must be letters, digits or ._:@-"));
        }
        let upstream_table = UpstreamTable {
            base_url: Some(table.base_url.clone()),
            // An upstream must have an API. This one is only a placeholder, and is removed below.
            apis: Some(vec![Api::Chat]),
            api_key_env: table.api_key_env.clone(),
            api_key_file: table.api_key_file.clone(),
            ca_file: table.ca_file.clone(),
            headers: table.headers.clone(),
            ..UpstreamTable::default()
        };
        let settings = Defaults {
            breaker: table.breaker.resolve(defaults.breaker),
            timeouts: table.timeouts.resolve(defaults.timeouts),
        };
        let upstream = Upstream::resolve(name, &upstream_table, settings, sources)?;
        let header = |name: &Spanned<String>| {
            name.get_ref()
                .trim()
                .parse()
                .map_err(|_| Problem::at(name, "this is not a valid header name"))
        };
        Ok(Self {
            name: name.get_ref().clone(),
            upstream: Arc::new(Upstream {
                cloud: None,
                name: format!("services/{name}"),
                apis: Vec::new(),
                ..upstream
            }),
            own_path: BaseUrl::parse(table.base_url.get_ref())
                .map(|url| url.written_path)
                .unwrap_or_default(),
            kind: table.kind,
            key_header: table.api_key_header.as_ref().map(header).transpose()?,
            read_only: table
                .read_only
                .iter()
                .map(|entry| read_only(entry, table.kind))
                .collect::<Result<_, _>>()?,
            needs: table.needs.iter().map(|name| name.get_ref().clone()).collect(),
            is_needed: false,
        })
    }

    /// Whether `read_only` lists a method and a path, or with no method a tool.
    pub fn lists(&self, method: Option<&Method>, subject: &str) -> bool {
        self.read_only.iter().any(|(own, glob)| own.as_ref() == method && glob.matches(subject))
    }
}

fn read_only(
    entry: &Spanned<String>,
    kind: ServiceKind,
) -> Result<(Option<Method>, Glob), Problem> {
    let words: Vec<_> = entry.get_ref().split_whitespace().collect();
    let read = match (kind, &words[..]) {
        (ServiceKind::Mcp, [tool]) => Some((None, Glob::new(*tool))),
        (ServiceKind::Http, [method, path]) if path.starts_with(['/', '*']) => {
            method.to_ascii_uppercase().parse().ok().map(|method| (Some(method), Glob::new(*path)))
        }
        _ => None,
    };
    read.ok_or_else(|| {
        Problem::at(
            entry,
            "expected a method and a path, such as \"POST /search\", or for MCP a tool's name",
        )
    })
}
