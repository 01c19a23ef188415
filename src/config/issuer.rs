//! The OIDC issuers whose tokens can be traded for envelopes.

use std::path::PathBuf;

use http::Uri;
use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::Problem;
use super::sources::Sources;
use super::spanned::Spanned;
use super::tls;
use crate::envelope::oidc::IssuerRule;
use crate::envelope::{Template, is_name};

pub struct Issuer {
    pub rule: IssuerRule,
    pub keys: KeySource,
}

/// Where an issuer's public keys are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySource {
    pub issuer: String,
    /// `None` if discovery finds it.
    pub jwks_url: Option<Uri>,
    pub extra_roots: Vec<CertificateDer<'static>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct IssuerTable {
    /// What a token's `iss` must be.
    issuer: Spanned<String>,
    /// What a token's `aud` must be, or hold.
    audience: Spanned<String>,
    /// Further claims that a token must have. Text is a glob, and a list is a choice.
    #[serde(default, rename = "match")]
    required: Map<String, Value>,
    /// The tenant of the envelopes that are given out.
    tenant: Spanned<String>,
    /// The claims of those envelopes, and `ttl`, their longest life.
    run: Option<Spanned<Map<String, Value>>>,
    /// Where the issuer's keys are. By default, discovery finds them.
    jwks_url: Option<Spanned<String>>,
    /// A PEM file of certificate authorities to trust beside the system's.
    ca_file: Option<Spanned<PathBuf>>,
}

impl IssuerTable {
    /// `max_iterations` is the ceiling of a `run` that sets none.
    pub fn resolve(
        &self,
        max_iterations: u64,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Issuer, Problem> {
        let url = |key: &str, text: &Spanned<String>| {
            KeySource::safe_url(text.get_ref().trim()).ok_or_else(|| {
                Problem::at(
                    text,
                    format!("`{key}` must be an https URL, or an http one on loopback"),
                )
            })
        };
        let jwks_url = self.jwks_url.as_ref().map(|it| url("jwks_url", it)).transpose()?;
        if jwks_url.is_none() {
            url("issuer", &self.issuer)?;
        }
        let (issuer, tenant) = (self.issuer.get_ref().trim(), self.tenant.get_ref());
        if !is_name(tenant) {
            return Err(Problem::at(
                &self.tenant,
                "`tenant` must be 1 to 200 letters, digits or ._:@-",
            ));
        }
        if self.audience.get_ref().trim().is_empty() {
            return Err(Problem::at(&self.audience, "`audience` cannot be empty"));
        }
        if self.required.is_empty() {
            if OPEN_TO_ALL.contains(&issuer.trim_end_matches('/')) {
                let cause = "anyone can get a token from this issuer, so `match` must say which \
                             tokens to accept, as in match = { sub = \"repo:acme/*\" }";
                return Err(Problem::at(&self.issuer, cause));
            }
            warnings.push(format!(
                "issuer `{issuer}` has no `match`, so each of its tokens for this audience gets an envelope"
            ));
        }
        let run = self.run.as_ref().map(|run| run.get_ref().clone()).unwrap_or_default();
        let run = Template::parse(tenant, &run).map_err(|cause| {
            let span = self.run.as_ref().map_or(self.tenant.span(), Spanned::span);
            Problem::within(span, format!("in `run`, {cause}"))
        })?;
        let roots =
            self.ca_file.as_ref().map(|path| tls::authorities(path, sources)).transpose()?;
        Ok(Issuer {
            rule: IssuerRule {
                issuer: issuer.to_owned(),
                audience: self.audience.get_ref().trim().to_owned(),
                required: self.required.clone(),
                run: run.bounded(max_iterations),
            },
            keys: KeySource {
                issuer: issuer.to_owned(),
                jwks_url,
                extra_roots: roots.unwrap_or_default(),
            },
        })
    }
}

impl KeySource {
    /// Whoever can change the keys on their way can make any token.
    pub fn safe_url(text: &str) -> Option<Uri> {
        let url: Uri = text.parse().ok()?;
        let host = url.host()?.trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let is_safe =
            url.scheme_str() == Some("https") || (url.scheme_str() == Some("http") && is_loopback);
        is_safe.then_some(url)
    }
}

/// These sign tokens with any audience, for anyone who has an account.
const OPEN_TO_ALL: [&str; 4] = [
    "https://token.actions.githubusercontent.com",
    "https://gitlab.com",
    "https://accounts.google.com",
    "https://agent.buildkite.com",
];
