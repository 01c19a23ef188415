//! Google's credentials files, and the search for its application default credentials.

use std::path::{Path, PathBuf};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use jsonwebtoken::{Algorithm, EncodingKey};
use serde_json::Value;

use super::{Found, Identity, aws, in_home, is_true, url, url_at_host};
use crate::config::Secret;
use crate::config::environment::variable;
use crate::config::error::{Problem, is_plain_word};
use crate::config::sources::Sources;
use crate::config::spanned::Spanned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub grant: Grant,
    /// The service account that the grant's token is then exchanged for.
    pub impersonation: Option<Impersonation>,
    /// The project that is billed, if it is not the account's own.
    pub quota_project: Option<HeaderValue>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    ServiceAccount { url: Uri, email: String, key_id: Option<String>, key: Secret },
    User { url: Uri, client_id: String, client_secret: Secret, refresh_token: Secret },
    External(Box<External>),
    Metadata(Uri),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Impersonation {
    pub url: Uri,
    pub delegates: Vec<String>,
    pub lifetime_seconds: u64,
}

/// Workload identity federation: another issuer's token is exchanged for Google's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct External {
    pub url: Uri,
    pub audience: String,
    pub subject_token_type: String,
    pub subject: Subject,
    /// The member that holds the token, if the subject is JSON and not the token itself.
    pub json_field: Option<String>,
    pub workforce_project: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    File(PathBuf),
    /// The URL may hold a secret too.
    Url(Secret, HeaderMap),
    /// A signed request to `url`, which Google sends to learn who signed it.
    Aws {
        chain: aws::Chain,
        region: String,
        url: Uri,
    },
}

/// Also returns the project that the credentials name.
pub(in crate::config) fn find(
    upstream: &Spanned<String>,
    configured: Option<&Spanned<PathBuf>>,
    sources: &mut Sources,
) -> Result<(Found, Option<String>), Problem> {
    let span = configured.map_or(upstream.span(), Spanned::span);
    let problem = |cause: String| Problem::within(span.clone(), cause);
    let (path, name) = match (configured, variable(FILE_VARIABLE)) {
        (Some(path), _) => (sources.resolve(path.get_ref()), "the file of `credentials_file`"),
        (None, Some(path)) => (path.into(), "the file of GOOGLE_APPLICATION_CREDENTIALS"),
        (None, None) => match gcloud_file() {
            // Reading it has it watched, so a later login is noticed.
            Some(path) if sources.read(&path).is_ok() || path.exists() => (path, "gcloud's file"),
            _ => return Ok((metadata_server().map_err(problem)?, None)),
        },
    };
    from_file(&path, name, sources).map_err(|why| problem(format!("cannot use {name}: {why}")))
}

fn gcloud_file() -> Option<PathBuf> {
    let folder = variable("CLOUDSDK_CONFIG").map(PathBuf::from).or_else(|| in_home(GCLOUD_FOLDER));
    Some(folder?.join("application_default_credentials.json"))
}

fn metadata_server() -> Result<Found, String> {
    if is_true("NO_GCE_CHECK") {
        let why = "no Google credentials were found, and NO_GCE_CHECK is set";
        return Ok(Found::Nothing(why.into()));
    }
    let url = url_at_host("GCE_METADATA_HOST", "http://metadata.google.internal", METADATA_PATH)?;
    let quota_project = quota_project(None)?;
    let account = Account { grant: Grant::Metadata(url), impersonation: None, quota_project };
    Ok(Found::Identity(Identity::Google(account.into()), "Google's metadata server".into()))
}

fn from_file(
    path: &Path,
    name: &str,
    sources: &mut Sources,
) -> Result<(Found, Option<String>), String> {
    // An error in reading a `Value` gives a position, and quotes nothing.
    let file: Value = serde_json::from_str(&sources.read(path)?)
        .map_err(|error| format!("it is not JSON ({error})"))?;
    let is_impersonated = file["type"] == "impersonated_service_account";
    let origin = if is_impersonated { &file["source_credentials"] } else { &file };
    if is_impersonated {
        required(&file, IMPERSONATION_URL)?;
        origin.as_object().ok_or("it has no `source_credentials`")?;
        if optional(origin, IMPERSONATION_URL).is_some() {
            return Err("its `source_credentials` must not impersonate another account".into());
        }
    }
    let account = Account {
        grant: grant(origin, sources)?,
        impersonation: impersonation(&file)?,
        quota_project: quota_project(optional(&file, "quota_project_id"))?,
    };
    let who = match &account.grant {
        _ if is_impersonated => "the impersonated service account".to_owned(),
        Grant::ServiceAccount { email, .. } => {
            format!("the service account {}", email.escape_debug())
        }
        Grant::User { .. } => "the user's login".to_owned(),
        Grant::External(_) | Grant::Metadata(_) => "the external account".to_owned(),
    };
    let project = optional(&file, "project_id").or_else(|| optional(&file, "quota_project_id"));
    Ok((Found::Identity(Identity::Google(account.into()), format!("{who} in {name}")), project))
}

fn grant(file: &Value, sources: &mut Sources) -> Result<Grant, String> {
    let token_url = |key: &str, default: &str| {
        url(&format!("`{key}`"), optional(file, key).as_deref().unwrap_or(default))
    };
    Ok(match required(file, "type")?.as_str() {
        "service_account" => Grant::ServiceAccount {
            url: token_url("token_uri", TOKEN_URL)?,
            email: required(file, "client_email")?,
            key_id: optional(file, "private_key_id"),
            key: signing_key(required(file, "private_key")?)?,
        },
        "authorized_user" => Grant::User {
            url: token_url("token_uri", TOKEN_URL)?,
            client_id: required(file, "client_id")?,
            client_secret: Secret::new(required(file, "client_secret")?),
            refresh_token: Secret::new(required(file, "refresh_token")?),
        },
        "external_account" => {
            let source = &file["credential_source"];
            let is_json = source["format"]["type"] == "json";
            let field = is_json.then(|| required(&source["format"], "subject_token_field_name"));
            Grant::External(Box::new(External {
                url: token_url("token_url", "https://sts.googleapis.com/v1/token")?,
                audience: required(file, "audience")?,
                subject_token_type: required(file, "subject_token_type")?,
                subject: subject(source, sources)?,
                json_field: field.transpose()?,
                workforce_project: optional(file, "workforce_pool_user_project"),
            }))
        }
        other => {
            let kind = if is_plain_word(other) { format!("`{other}`") } else { "another".into() };
            return Err(format!(
                "its `type` must be service_account, authorized_user, external_account or \
                 impersonated_service_account, and is {kind}"
            ));
        }
    })
}

/// The key signs once here, so that a damaged one is a config error and not a failed call.
fn signing_key(pem: String) -> Result<Secret, String> {
    EncodingKey::from_rsa_pem(pem.as_bytes())
        .and_then(|key| jsonwebtoken::crypto::sign(b"", &key, Algorithm::RS256))
        .map_err(|_| "its `private_key` is not an RSA key in PEM form")?;
    Ok(Secret::new(pem))
}

fn subject(source: &Value, sources: &mut Sources) -> Result<Subject, String> {
    // AWS's source has a `url` too, which is that of its instance metadata.
    if source["environment_id"] == "aws1" {
        return aws_subject(source, sources);
    }
    if let Some(path) = optional(source, "file") {
        return Ok(Subject::File(path.into()));
    }
    let text = optional(source, "url").ok_or(
        "its `credential_source` must be a file, a URL or AWS; \
         executables and certificates are not supported",
    )?;
    url("the `url` of `credential_source`", &text)?;
    let mut headers = HeaderMap::new();
    for (name, value) in source["headers"].as_object().into_iter().flatten() {
        const INVALID: &str = "a header of `credential_source` is not valid";
        let name = HeaderName::try_from(name).map_err(|_| INVALID)?;
        let mut value: HeaderValue =
            value.as_str().and_then(|it| it.parse().ok()).ok_or(INVALID)?;
        value.set_sensitive(true);
        headers.try_insert(name, value).map_err(|_| INVALID)?;
    }
    Ok(Subject::Url(Secret::new(text), headers))
}

fn aws_subject(source: &Value, sources: &mut Sources) -> Result<Subject, String> {
    const KEY: &str = "regional_cred_verification_url";
    let (Found::Identity(Identity::Aws(chain), _), profiles_region) = aws::find(None, sources)?
    else {
        return Err("its source is AWS, and no AWS credentials were found".into());
    };
    let region = aws::REGION_VARIABLES.iter().find_map(|name| variable(name)).or(profiles_region);
    let region = region.ok_or("its source is AWS, so AWS_REGION must be set")?;
    let url = url(&format!("`{KEY}`"), &required(source, KEY)?.replace("{region}", &region))?;
    Ok(Subject::Aws { chain, region, url })
}

fn impersonation(file: &Value) -> Result<Option<Impersonation>, String> {
    let Some(text) = optional(file, IMPERSONATION_URL) else { return Ok(None) };
    let delegates = file["delegates"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let lifetime = file["service_account_impersonation"]["token_lifetime_seconds"].as_u64();
    Ok(Some(Impersonation {
        url: url(&format!("`{IMPERSONATION_URL}`"), &text)?,
        delegates: delegates.map(str::to_owned).collect(),
        lifetime_seconds: lifetime.unwrap_or(3600),
    }))
}

fn quota_project(in_file: Option<String>) -> Result<Option<HeaderValue>, String> {
    let project = variable("GOOGLE_CLOUD_QUOTA_PROJECT").or(in_file).map(HeaderValue::try_from);
    project.transpose().map_err(|_| "the quota project is not one line of text".into())
}

fn optional(object: &Value, key: &str) -> Option<String> {
    object[key].as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

fn required(object: &Value, key: &str) -> Result<String, String> {
    optional(object, key).ok_or_else(|| format!("it has no `{key}`"))
}

/// A service account's assertion is addressed to this, wherever it is sent.
pub const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const GCLOUD_FOLDER: &str = ".config/gcloud";
const METADATA_PATH: &str = "/computeMetadata/v1/instance/service-accounts/default/token";
const IMPERSONATION_URL: &str = "service_account_impersonation_url";
