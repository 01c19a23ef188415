//! The keys that place an upstream in a cloud, and that say how the gateway proves itself there.

use http::header;

use super::environment::variable;
use super::error::Problem;
use super::file::UpstreamTable;
use super::identity::{self, Found, Identity};
use super::preset::Preset;
use super::sources::{Lookup, Sources};
use super::spanned::Spanned;
use super::upstream::Auth;
use crate::dialect::cloud::Cloud;

/// An upstream's cloud, if it has one, and its credentials.
pub(super) struct Access {
    pub cloud: Option<Cloud>,
    /// It is `Unset` too if a cloud's credentials were looked for, and none were found.
    pub key: Lookup,
    pub identity: Option<Identity>,
    /// Where a cloud upstream's credentials come from.
    pub source: Option<String>,
}

pub(super) fn resolve(
    name: &Spanned<String>,
    table: &UpstreamTable,
    sources: &mut Sources,
) -> Result<Access, Problem> {
    let provider = table.provider.map(|it| it.name());
    check_keys(name, table, provider)?;
    let (key, key_source) = key(table, provider, sources)?;
    let is_authorization =
        |name: &Spanned<String>| header::AUTHORIZATION == name.get_ref().as_str();
    let source = key_source.or_else(|| {
        table.headers.keys().any(is_authorization).then(|| "the header in `headers`".to_owned())
    });
    let needs_identity = source.is_none();

    let (cloud, found) = match provider {
        Some("bedrock") => {
            let profile = table.profile.as_ref();
            let found = needs_identity.then(|| identity::aws::find(profile, sources));
            let found = found.transpose().map_err(|cause| Problem::at(name, cause))?;
            let (found, profiles_region) = found.unzip();
            let region = REGION_AT_AWS.read(name, &table.region, profiles_region.flatten())?;
            (Some(Cloud::Bedrock { region }), found)
        }
        Some("vertex") => {
            let file = table.credentials_file.as_ref();
            let found = needs_identity.then(|| identity::google::find(name, file, sources));
            let (found, files_project) = found.transpose()?.unzip();
            let project = PROJECT.read(name, &table.project, files_project.flatten())?;
            let region = REGION_AT_GOOGLE.read(name, &table.region, Some("global".into()))?;
            (Some(Cloud::Vertex { project, region }), found)
        }
        Some("azure") => {
            let found = (table.auth == Auth::Entra).then(|| identity::entra::find(sources));
            (Some(Cloud::Azure), found.transpose().map_err(|cause| Problem::at(name, cause))?)
        }
        _ => (None, None),
    };
    Ok(match found {
        None => Access { source: source.filter(|_| cloud.is_some()), cloud, key, identity: None },
        Some(Found::Nothing(why)) => {
            Access { cloud, key: Lookup::Unset(why), identity: None, source: None }
        }
        Some(Found::Identity(identity, source)) => {
            Access { cloud, key, identity: Some(identity), source: Some(source) }
        }
    })
}

/// Refuses a key that would have no effect.
fn check_keys(
    name: &Spanned<String>,
    table: &UpstreamTable,
    provider: Option<&str>,
) -> Result<(), Problem> {
    let entra = (table.auth == Auth::Entra).then(|| name.span());
    let (profile, file) = (table.profile.as_ref(), table.credentials_file.as_ref());
    let credentials: [(_, _, &[&str]); 3] = [
        ("`profile`", profile.map(Spanned::span), &["bedrock"]),
        ("`credentials_file`", file.map(Spanned::span), &["vertex"]),
        ("`auth = \"entra\"`", entra, &["azure"]),
    ];
    let places: [(_, _, &[&str]); 2] = [
        ("`region`", table.region.as_ref().map(Spanned::span), &["bedrock", "vertex"]),
        ("`project`", table.project.as_ref().map(Spanned::span), &["vertex"]),
    ];
    for (key, span, providers) in credentials.iter().chain(&places) {
        if let Some(span) = span.clone().filter(|_| !providers.contains(&provider.unwrap_or(""))) {
            let providers = providers.join("\" or \"");
            return Err(Problem::within(span, format!("{key} needs the provider \"{providers}\"")));
        }
    }
    let rival = match (&table.api_key_env, &table.api_key_file, table.auth) {
        (Some(_), ..) => "`api_key_env`",
        (_, Some(_), _) => "`api_key_file`",
        (.., Auth::Passthrough) => "`auth = \"passthrough\"`",
        _ => return Ok(()),
    };
    match credentials.into_iter().find_map(|(key, span, _)| Some((key, span?))) {
        Some((key, span)) => Err(Problem::within(span, format!("set {key} or {rival}, not both"))),
        None => Ok(()),
    }
}

/// The upstream's key, and where it comes from if it is meant to have one.
fn key(
    table: &UpstreamTable,
    provider: Option<&str>,
    sources: &mut Sources,
) -> Result<(Lookup, Option<String>), Problem> {
    let own = sources.secret("api_key", table.api_key_env.as_ref(), table.api_key_file.as_ref())?;
    let usual = match provider {
        Some("bedrock") => {
            Some(BEDROCK_KEY).filter(|name| table.profile.is_none() && variable(name).is_some())
        }
        _ => Preset::of(table.provider).api_key_env.as_deref(),
    };
    let in_variable = |name: &str| Some(format!("the key in {name}"));
    Ok(match (own, table.auth, usual) {
        (own, Auth::Passthrough, _) => (own, Some("the caller's own key".into())),
        (Lookup::NotConfigured, Auth::Key, Some(name)) => {
            (sources.variable(name), in_variable(name))
        }
        (Lookup::NotConfigured, ..) => (Lookup::NotConfigured, None),
        (found @ Lookup::Found(_), ..) => match &table.api_key_env {
            Some(name) => (found, in_variable(name.get_ref())),
            None => (found, Some("the key in `api_key_file`".into())),
        },
        // The variable's name is not shown, because it might be a pasted key.
        (unset, ..) => (unset, Some("the key in `api_key_env`".into())),
    })
}

/// A setting that goes into a host's name or a path.
struct Place {
    key: &'static str,
    /// The standard variables that stand in for the key.
    variables: &'static [&'static str],
    /// What it may hold beside letters and digits.
    punctuation: &'static str,
}

impl Place {
    fn read(
        &self,
        upstream: &Spanned<String>,
        written: &Option<Spanned<String>>,
        default: Option<String>,
    ) -> Result<String, Problem> {
        let Self { key, variables, punctuation } = self;
        let (value, what) = match written {
            Some(value) => Some((value.get_ref().trim().to_owned(), format!("`{key}`"))),
            None => variables.iter().find_map(|name| Some((variable(name)?, (*name).to_owned()))),
        }
        .or_else(|| Some((default?, format!("the {key} that its credentials name"))))
        .ok_or_else(|| {
            let cause = format!("upstream `{upstream}` needs `{key}`, or {}", variables[0]);
            Problem::at(upstream, cause)
        })?;
        let is_valid = value.starts_with(|it: char| it.is_ascii_alphanumeric())
            && value.chars().all(|it| it.is_ascii_alphanumeric() || punctuation.contains(it));
        if !is_valid {
            let cause = format!("{what} must be letters, digits or {punctuation}");
            return Err(Problem::at(written.as_ref().unwrap_or(upstream), cause));
        }
        Ok(value)
    }
}

/// `None` if each account has an address of its own.
pub(super) fn public_url(cloud: &Cloud) -> Option<String> {
    Some(match cloud {
        Cloud::Bedrock { region } => format!("https://bedrock-runtime.{region}.amazonaws.com"),
        Cloud::Vertex { region, .. } => match region.as_str() {
            "global" => "https://aiplatform.googleapis.com".to_owned(),
            "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com"),
            _ => format!("https://{region}-aiplatform.googleapis.com"),
        },
        Cloud::Azure => return None,
    })
}

const BEDROCK_KEY: &str = "AWS_BEARER_TOKEN_BEDROCK";

const REGION_AT_AWS: Place =
    Place { key: "region", variables: identity::aws::REGION_VARIABLES, punctuation: "-" };
const REGION_AT_GOOGLE: Place = Place {
    key: "region",
    variables: &["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"],
    punctuation: "-",
};
const PROJECT: Place = Place {
    key: "project",
    variables: &["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"],
    punctuation: ".:-",
};
