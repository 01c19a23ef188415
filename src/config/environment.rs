//! The upstream that the environment's variables give for a provider, as its own clients would find it.

use super::Auth;
use super::clients::{CloudVariables, ProviderVariables, is_true};
use super::error::unplaced;
use super::file::UpstreamTable;
use super::preset::Preset;
use super::spanned::Spanned;
use super::upstream::BaseUrl;
use crate::dialect::KeyHeader;

/// Why the environment gives no upstream for a provider.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NotFound {
    #[error("{0} is not set")]
    Unset(String),
    #[error("the key in {0} is not one line of text")]
    BadKey(String),
    #[error(
        "a base URL in the environment is unusable: {0} must be an http or https URL with no credentials"
    )]
    BadUrl(String),
    /// A cloud is asked for, and its settings are wrong or incomplete.
    #[error("{0}")]
    Unusable(String),
}

pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `read` gives a variable's value, unless it is unset or empty. `is_named` says whether a flag asks
/// for this provider, so that a cloud's credentials need no sign in the environment.
pub(super) fn upstream(
    variables: &ProviderVariables,
    is_named: bool,
    read: impl Fn(&str) -> Option<String>,
) -> Result<UpstreamTable, NotFound> {
    let unset = |name: Option<&str>| NotFound::Unset(name.unwrap_or_default().into());
    let mut table = UpstreamTable { provider: Some(variables.provider), ..Default::default() };
    let preset = Preset::of(table.provider);
    // The region gives these clouds' addresses, and their own credentials need no key.
    let is_regional = variables.cloud.is_some() && preset.api_key_env.is_none();
    let is_switched = !variables.switches_on(&read).is_empty();

    match variables.key_variables().find_map(|name| Some((name.to_owned(), read(name)?))) {
        Some((name, key)) if key.contains(char::is_control) => return Err(NotFound::BadKey(name)),
        Some((name, _)) => {
            if variables.bearer_keys.contains(&name) {
                table.quirks.auth_header = Some(KeyHeader::Authorization);
            }
            table.api_key_env = Some(unplaced(name));
        }
        None if variables.is_local || (is_regional && is_named) => {}
        None if is_switched || variables.has_identity(&read) => {
            table.auth = if is_regional { Auth::Key } else { Auth::Entra };
        }
        None => {
            let usual = preset.api_key_env.as_deref().filter(|_| variables.upstream.is_none());
            return Err(unset(usual.or(variables.key_variables().next())));
        }
    }

    table.base_url = variables
        .url_variables()
        .find_map(|name| Some(base_url(variables, name, &read(name)?)))
        .transpose()?;
    if let Some(cloud) = &variables.cloud {
        add_cloud_settings(&mut table, variables, cloud, &read)?;
    }
    if table.base_url.is_none() && preset.base_url.is_none() && !is_regional {
        return Err(unset(variables.url_variables().next()));
    }
    Ok(table)
}

/// Adds what only this cloud's clients read. Its standard variables are read for any upstream.
fn add_cloud_settings(
    table: &mut UpstreamTable,
    variables: &ProviderVariables,
    cloud: &CloudVariables,
    read: impl Fn(&str) -> Option<String>,
) -> Result<(), NotFound> {
    table.apis.clone_from(&cloud.apis);
    let value = |name: &Option<String>| Some(unplaced(read(name.as_ref()?)?));
    if let Some(switch) = variables.switches_on(&read).first() {
        (table.region, table.project) = (value(&switch.region), value(&switch.project));
        if let Some((calls_proxy, key)) = &switch.proxy_key
            && table.base_url.is_some()
            && is_true(read(calls_proxy))
            && read(key).is_some()
        {
            table.api_key_env = Some(unplaced(key.clone()));
        }
    }

    let general = cloud.general_url.as_ref().and_then(|name| Some((name, read(name)?)));
    let resource = (cloud.resource.as_ref())
        .and_then(|(name, url)| Some((name, url.replace("{name}", &read(name)?))));
    if let (None, Some((name, url))) = (&table.base_url, general.or(resource)) {
        let url = [url.trim_end_matches('/'), &variables.version].concat();
        table.base_url = Some(base_url(variables, name, &url)?);
    }
    // Each call to Vertex has its own version.
    if let (Some(url), "vertex") = (&mut table.base_url, variables.name()) {
        *url = unplaced(url.get_ref().trim_end_matches(&variables.version).to_owned());
    }
    Ok(())
}

fn base_url(
    variables: &ProviderVariables,
    name: &str,
    value: &str,
) -> Result<Spanned<String>, NotFound> {
    let mut url = value.trim_end_matches('/').to_owned();
    // OLLAMA_HOST is a host, with or without a port.
    if variables.is_local && !url.contains("://") {
        let preset = Preset::of(Some(variables.provider)).base_url.as_deref().map(BaseUrl::parse);
        let port = preset.and_then(|it| it.ok()?.origin.port_u16()).filter(|_| !url.contains(':'));
        url = port.map_or_else(|| format!("http://{url}"), |port| format!("http://{url}:{port}"));
    }
    // Clients disagree about whether these variables hold the version.
    let last_segment = variables.version.rfind('/').map_or("", |at| &variables.version[at..]);
    if variables.origins.iter().any(|it| it == name) && !url.ends_with(last_segment) {
        url.push_str(&variables.version);
    }
    BaseUrl::parse(&url).map_err(|_| NotFound::BadUrl(name.into()))?;
    Ok(unplaced(url))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Clients;

    fn url(provider: &str, set: &[(&str, &str)]) -> Result<Option<String>, NotFound> {
        let variables = Clients::known().providers.iter().find(|it| it.name() == provider).unwrap();
        let read = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        upstream(variables, false, read).map(|table| table.base_url.map(|it| it.to_string()))
    }

    #[test]
    fn a_base_url_gets_its_version_once() {
        let keys = [("ANTHROPIC_API_KEY", "k"), ("GROQ_API_KEY", "k"), ("OPENAI_API_KEY", "k")];
        for (provider, name, value, expected) in [
            ("anthropic", "ANTHROPIC_BASE_URL", "http://a/", "http://a/v1"),
            ("anthropic", "ANTHROPIC_BASE_URL", "http://a/v1/", "http://a/v1"),
            ("groq", "GROQ_BASE_URL", "http://a", "http://a/openai/v1"),
            ("groq", "GROQ_API_BASE", "http://a/v1", "http://a/v1"),
            ("openai", "OPENAI_BASE_URL", "http://a/api", "http://a/api"),
            ("ollama", "OLLAMA_HOST", "box", "http://box:11434/v1"),
            ("ollama", "OLLAMA_HOST", "box:1", "http://box:1/v1"),
        ] {
            let found = url(provider, &[&keys[..], &[(name, value)]].concat());
            assert_eq!(found, Ok(Some(expected.into())), "{name}={value}");
        }
    }

    #[test]
    fn a_cloud_is_at_the_address_that_its_clients_would_call() {
        let signs = ["AWS_PROFILE", "GOOGLE_CLOUD_LOCATION", "AZURE_CLIENT_ID"].map(|it| (it, "x"));
        for (provider, name, value, expected) in [
            ("bedrock", "AWS_REGION", "us-east-1", None),
            ("bedrock", "AWS_ENDPOINT_URL", "http://a/", Some("http://a")),
            ("bedrock", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "http://a/b", Some("http://a/b")),
            ("vertex", "ANTHROPIC_VERTEX_BASE_URL", "http://a/v1/", Some("http://a")),
            ("vertex", "GOOGLE_VERTEX_BASE_URL", "http://a/", Some("http://a")),
            ("azure", "AZURE_OPENAI_ENDPOINT", "http://a/", Some("http://a/openai/v1")),
            ("foundry", "ANTHROPIC_FOUNDRY_BASE_URL", "http://a/b/", Some("http://a/b/v1")),
            (
                "foundry",
                "ANTHROPIC_FOUNDRY_RESOURCE",
                "a",
                Some("https://a.services.ai.azure.com/anthropic/v1"),
            ),
        ] {
            let found = url(provider, &[&signs[..], &[(name, value)]].concat());
            assert_eq!(found, Ok(expected.map(String::from)), "{name}={value}");
        }
    }

    #[test]
    fn what_is_missing_or_wrong_is_named() {
        let key = ("AZURE_OPENAI_API_KEY", "k");
        assert_eq!(url("azure", &[]), Err(NotFound::Unset(key.0.into())));
        assert_eq!(url("azure", &[key]), Err(NotFound::Unset("AZURE_OPENAI_ENDPOINT".into())));
        assert_eq!(url("azure", &[(key.0, "a\nb")]), Err(NotFound::BadKey(key.0.into())));
        assert_eq!(
            url("azure", &[key, ("AZURE_OPENAI_ENDPOINT", "acme")]),
            Err(NotFound::BadUrl("AZURE_OPENAI_ENDPOINT".into()))
        );
        assert_eq!(url("ollama", &[]), Ok(None));
    }
}
