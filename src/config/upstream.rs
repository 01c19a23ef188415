//! One upstream's settings, with its preset applied and its key read.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;
use smallvec::SmallVec;

use super::cloud::Access;
use super::error::Problem;
use super::file::{Named, UpstreamTable};
use super::identity::Identity;
use super::preset::{Preset, Provider};
use super::sources::{Lookup, Sources};
use super::spanned::Spanned;
use super::{Secret, Timeouts, cloud, tls};
use crate::dialect::cloud::Cloud;
use crate::dialect::quirks::Quirks;
use crate::dialect::{Api, KeyHeader};
use crate::envelope::is_name;
use crate::resilience::breaker;

#[derive(Debug)]
pub struct Upstream {
    pub name: String,
    pub preset: Option<&'static str>,
    pub cloud: Option<Cloud>,
    pub address: Address,
    /// The base URL's path, with no trailing slash, and its query.
    pub base_path: String,
    pub base_query: Option<String>,
    pub apis: Vec<Api>,
    pub auth: Auth,
    pub key: Option<Secret>,
    /// What a cloud upstream with no key gets its tokens or signing keys with.
    pub identity: Option<Identity>,
    /// Where a cloud upstream's credentials come from, in words that hold no secret.
    pub credentials_source: Option<String>,
    /// The header for the key, if it is not the API's usual one.
    pub auth_header: Option<KeyHeader>,
    /// The reason why it is disabled, if it is.
    pub disabled: Option<String>,
    pub headers: HeaderMap,
    pub capacity: Capacity,
    pub breaker: breaker::Policy,
    pub timeouts: Timeouts,
    pub quirks: Quirks,
}

/// Where connections go. A reload keeps the connection pool if this has not changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Network { origin: Uri, extra_roots: Vec<CertificateDer<'static>> },
    Simulator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// The gateway's own key, if it has one.
    #[default]
    Key,
    /// The caller's key, where this is a route's first upstream.
    Passthrough,
    /// Tokens from Microsoft Entra ID.
    Entra,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub max_concurrent: Option<NonZeroU32>,
    pub rpm: Option<NonZeroU64>,
    pub tpm: Option<NonZeroU64>,
}

/// What an upstream inherits from the file's top-level tables.
#[derive(Clone, Copy)]
pub(super) struct Defaults {
    pub breaker: breaker::Policy,
    pub timeouts: Timeouts,
}

impl Upstream {
    pub(super) fn resolve(
        name: &Spanned<String>,
        table: &UpstreamTable,
        defaults: Defaults,
        sources: &mut Sources,
    ) -> Result<Self, Problem> {
        // The name goes into headers, metric labels and price keys.
        if !is_name(name.get_ref()) {
            return Err(Problem::at(name, "an upstream's name must be letters, digits or ._:@-"));
        }
        let needs = |key| {
            Problem::at(name, format!("upstream `{name}` needs {key}, or a `provider` that has it"))
        };
        let preset = Preset::of(table.provider);

        let Access { cloud, key, identity, source } = cloud::resolve(name, table, sources)?;
        let preset_url = cloud.as_ref().map_or(preset.base_url.clone(), cloud::public_url);
        let preset_url = preset_url.map(|url| Spanned::new(name.span(), url));
        let url =
            table.base_url.as_ref().or(preset_url.as_ref()).ok_or_else(|| needs("`base_url`"))?;
        let url = BaseUrl::parse(url.get_ref()).map_err(|cause| Problem::at(url, cause))?;
        let extra_roots = table.ca_file.as_ref().map(|path| tls::authorities(path, sources));
        let address = match table.provider {
            Some(Provider::SIMULATOR) if table.base_url.is_none() => Address::Simulator,
            _ => Address::Network {
                origin: url.origin,
                extra_roots: extra_roots.transpose()?.unwrap_or_default(),
            },
        };

        let apis = table.apis.clone().unwrap_or_else(|| preset.apis.clone());
        if apis.is_empty() {
            return Err(needs("`apis`, such as [\"chat\"]"));
        }

        let (key, disabled) = usable(key);
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key.expose()).is_err()) {
            return Err(Problem::at(
                name,
                format!("the key of upstream `{name}` is not one line of text"),
            ));
        }

        let (auth_header, mut quirks) = preset.quirks(&table.quirks);
        // The base URL may be the one that the provider gives for its Chat endpoint.
        if url.path.ends_with(&quirks.chat_path) {
            quirks.chat_path.clear();
        }

        // There a health check would queue behind the very call that it asks about.
        let suspect = if preset.one_at_a_time { Duration::ZERO } else { defaults.timeouts.suspect };
        let timeouts = Timeouts { suspect, ..defaults.timeouts };

        Ok(Self {
            name: name.get_ref().clone(),
            preset: table.provider.map(Provider::name),
            cloud,
            address,
            base_path: url.path,
            base_query: url.query,
            apis,
            auth: table.auth,
            key,
            identity,
            credentials_source: source,
            disabled: disabled.filter(|_| table.auth != Auth::Passthrough),
            headers: headers(&table.headers)?,
            capacity: Capacity {
                max_concurrent: table.max_concurrent,
                rpm: table.rpm,
                tpm: table.tpm,
            },
            breaker: table.breaker.resolve(defaults.breaker),
            timeouts: table.timeouts.resolve(timeouts),
            auth_header,
            quirks,
        })
    }

    /// The APIs in which it serves `model`, the best first.
    pub fn apis_for(&self, model: &str) -> SmallVec<[Api; 4]> {
        if let Some(cloud) = &self.cloud {
            return cloud.apis_for(model, &self.apis);
        }
        // Configs list Gemini's own API first, and rely on translated calls going to Chat.
        let mut apis = SmallVec::from_slice(&self.apis);
        apis.sort_by_key(|api| *api == Api::Gemini);
        apis
    }

    pub(super) fn is_at_host_of(&self, url: &str) -> bool {
        let Address::Network { origin, .. } = &self.address else { return false };
        BaseUrl::parse(url).is_ok_and(|url| url.origin == *origin)
    }
}

pub(super) struct BaseUrl {
    pub origin: Uri,
    /// The same as `written_path`, without a trailing slash.
    path: String,
    pub written_path: String,
    pub query: Option<String>,
}

impl BaseUrl {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "`base_url` must be an http or https URL, such as https://api.openai.com/v1";
        let url: Uri = text.trim().parse().map_err(|_| FORM)?;
        let scheme =
            url.scheme().filter(|s| [Scheme::HTTP, Scheme::HTTPS].contains(s)).ok_or(FORM)?;
        let has_valid_port =
            |a: &&Authority| a.port_u16().is_some() || a.as_str().ends_with(a.host());
        let authority =
            url.authority().filter(|a| !a.host().is_empty()).filter(has_valid_port).ok_or(FORM)?;
        if authority.as_str().contains('@') {
            return Err("`base_url` must not hold credentials; use `api_key_env` or `headers`");
        }
        Ok(Self {
            origin: format!("{scheme}://{authority}/").parse().map_err(|_| FORM)?,
            path: url.path().trim_end_matches('/').to_owned(),
            written_path: url.path().to_owned(),
            query: url.query().map(str::to_owned),
        })
    }
}

/// Returns the key, or the reason why a configured key is missing.
fn usable(lookup: Lookup) -> (Option<Secret>, Option<String>) {
    match lookup {
        Lookup::NotConfigured => (None, None),
        Lookup::Unset(why) => (None, Some(why)),
        Lookup::Found(key) => (Some(key), None),
    }
}

pub(super) fn headers(table: &Named<String>) -> Result<HeaderMap, Problem> {
    const RESERVED: [HeaderName; 4] = [
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::CONNECTION,
        header::ACCEPT_ENCODING,
    ];
    let mut headers = HeaderMap::new();
    for (key, value) in table {
        let name = HeaderName::try_from(key.get_ref())
            .map_err(|_| Problem::at(key, "this is not a valid header name"))?;
        if RESERVED.contains(&name) {
            return Err(Problem::at(key, format!("the gateway sets `{name}` itself")));
        }
        let mut value = HeaderValue::from_str(value.trim())
            .map_err(|_| Problem::at(key, "a header's value must be one line of text"))?;
        value.set_sensitive(true);
        headers
            .try_insert(name, value)
            .map_err(|_| Problem::at(key, "there are too many headers"))?;
    }
    Ok(headers)
}
