//! Where traces go, and how many.

use std::path::PathBuf;

use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Problem;
use super::file::Named;
use super::sources::{Lookup, Sources};
use super::spanned::Spanned;
use super::units::Ratio;
use super::upstream::{self, BaseUrl};
use super::{Address, tls};

#[derive(Clone)]
pub struct Traces {
    pub address: Address,
    /// The path and query that spans are posted to.
    pub target: Uri,
    pub headers: HeaderMap,
    pub service_name: String,
    /// The share of calls that is sampled, among those whose caller has not decided.
    pub sample_ratio: f64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TelemetryTable {
    /// A collector's OTLP/HTTP URL. Without it, nothing is traced.
    otlp_endpoint: Option<Spanned<String>>,
    /// Headers that are added to every export.
    headers: Named<String>,
    /// The variable that holds secret headers, as `name=value,name=value`.
    headers_env: Option<Spanned<String>>,
    /// The file that holds those headers.
    headers_file: Option<Spanned<PathBuf>>,
    /// A PEM file of certificate authorities to trust beside the system's.
    ca_file: Option<Spanned<PathBuf>>,
    /// The spans' `service.name`. Default: `fuseline`.
    service_name: Option<String>,
    /// The share of calls without a `traceparent` that is traced. Default: 1.
    sample_ratio: Option<Ratio>,
}

impl TelemetryTable {
    /// `None` without an endpoint, and with a warning if the variable of its headers is unset.
    pub fn traces(
        &self,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Traces>, Problem> {
        let Some(endpoint) = &self.otlp_endpoint else { return Ok(None) };
        let wrong = || {
            Problem::at(endpoint, "`otlp_endpoint` must be an http or https URL, with no user name")
        };
        let url = BaseUrl::parse(endpoint.get_ref()).map_err(|_| wrong())?;
        // Vendors give their URL both with this ending and without it.
        let base = url.written_path.trim_end_matches('/').trim_end_matches(PATH);
        let query = url.query.map(|query| format!("?{query}")).unwrap_or_default();
        let roots =
            self.ca_file.as_ref().map(|path| tls::authorities(path, sources)).transpose()?;

        let mut headers = upstream::headers(&self.headers)?;
        match sources.secret("headers", self.headers_env.as_ref(), self.headers_file.as_ref())? {
            Lookup::NotConfigured => {}
            Lookup::Found(list) => headers.extend(self.secret_headers(list.expose())?),
            Lookup::Unset(why) => {
                warnings.push(format!("tracing is disabled: {why}"));
                return Ok(None);
            }
        }
        Ok(Some(Traces {
            address: Address::Network {
                origin: url.origin,
                extra_roots: roots.unwrap_or_default(),
            },
            target: format!("{base}{PATH}{query}").parse().map_err(|_| wrong())?,
            headers,
            service_name: self.service_name.clone().unwrap_or_else(|| "fuseline".into()),
            sample_ratio: self.sample_ratio.map_or(1.0, |ratio| ratio.0),
        }))
    }

    /// `list` has the form of OpenTelemetry's `OTEL_EXPORTER_OTLP_HEADERS`.
    fn secret_headers(&self, list: &str) -> Result<HeaderMap, Problem> {
        let (variable, file) = (self.headers_env.as_ref(), self.headers_file.as_ref());
        let span = variable.map(Spanned::span).or(file.map(Spanned::span)).unwrap_or_default();
        let pairs = list.split([',', '\n']).filter(|pair| !pair.trim().is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=')?;
            let value = percent_decode_str(value).decode_utf8().ok()?.into_owned();
            Some((Spanned::new(span.clone(), name.trim().to_owned()), value))
        });
        let pairs = pairs.collect::<Option<_>>().ok_or_else(|| {
            Problem::within(span.clone(), "the headers must be written name=value,name=value")
        })?;
        upstream::headers(&pairs)
    }
}

const PATH: &str = "/v1/traces";
