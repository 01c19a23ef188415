//! What AWS's standard chain of credentials will find, as far as files and variables tell.

// aws-config's own functions take these names, which it has deprecated for those of an inner crate.
#![expect(deprecated)]

use std::error::Error as _;
use std::path::PathBuf;

use aws_config::profile::profile_file::{ProfileFileKind, ProfileFiles};
use aws_config::profile::{self, ProfileSet};
use futures_util::FutureExt as _;

use super::{Found, Identity, in_home, is_true};
use crate::config::Secret;
use crate::config::environment::variable;
use crate::config::sources::Sources;
use crate::config::spanned::Spanned;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    /// If it is set, no other source is tried.
    pub profile: Option<String>,
    /// The paths of AWS's config file and its credentials file.
    pub files: [Option<PathBuf>; 2],
    /// What those held at load, so that a reload notices a change.
    texts: Vec<Secret>,
}

/// Also returns the profile's region.
pub(in crate::config) fn find(
    profile: Option<&Spanned<String>>,
    sources: &mut Sources,
) -> Result<(Found, Option<String>), String> {
    let profile = profile.map(|name| name.get_ref().trim().to_owned());
    let found = |chain, source: &str| Found::Identity(Identity::Aws(chain), source.to_owned());
    if profile.is_none() && KEY_VARIABLES.iter().all(|name| variable(name).is_some()) {
        let source = "the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        return Ok((found(Chain::default(), source), None));
    }

    let files = FILES.map(|(name, default)| match variable(name) {
        Some(path) => path.strip_prefix("~/").map_or_else(|| Some(path.clone().into()), in_home),
        None => in_home(default),
    });
    let [config, credentials] = files.each_ref().map(|path| read(path.as_ref(), sources));
    let texts = [config?, credentials?];
    let profiles = parse(texts.clone(), profile.clone())?;
    let name = profiles.selected_profile();
    let (region, has_keys) = (profiles.get("region"), has_credentials(&profiles));
    if profile.is_some() && !has_keys {
        return Err("`profile` names no profile with credentials in AWS's files".into());
    }
    if name != "default" && profiles.get_profile(name).is_none() {
        return Err("AWS_PROFILE names no profile in AWS's files".into());
    }

    let chain = Chain { profile, files, texts: texts.map(Secret::new).into() };
    let found = if has_keys {
        found(chain, &format!("AWS's profile `{name}`"))
    } else if let Some(name) = ENDPOINT_VARIABLES.iter().find(|name| variable(name).is_some()) {
        found(chain, &format!("AWS's role from {name}"))
    } else if is_true("AWS_EC2_METADATA_DISABLED") {
        Found::Nothing("no AWS credentials were found, and AWS_EC2_METADATA_DISABLED is set".into())
    } else {
        found(chain, "AWS's instance metadata")
    };
    Ok((found, region.map(str::to_owned)))
}

/// AWS's crates are given the files' text, because they would refuse a byte-order mark.
pub fn profile_files([config, credentials]: [String; 2]) -> ProfileFiles {
    ProfileFiles::builder()
        .with_contents(ProfileFileKind::Config, config)
        .with_contents(ProfileFileKind::Credentials, credentials)
        .build()
}

/// A missing file counts as an empty one, and is watched all the same.
fn read(path: Option<&PathBuf>, sources: &mut Sources) -> Result<String, String> {
    match path.map(|path| (path, sources.read(path))) {
        Some((path, Err(error))) if path.exists() => {
            Err(format!("cannot read {}: {error}", path.display()))
        }
        Some((_, Ok(text))) => Ok(text),
        _ => Ok(String::new()),
    }
}

fn parse(texts: [String; 2], profile: Option<String>) -> Result<ProfileSet, String> {
    const INVALID: &str = "AWS's config file or credentials file is not valid";
    let (files, fs, env) = (profile_files(texts), Default::default(), Default::default());
    // With the text at hand, it has nothing to wait for.
    let parsed = profile::load(&fs, &env, &files, profile.map(Into::into)).now_or_never();
    parsed.ok_or(INVALID)?.map_err(|error| {
        // The parser's message gives a line's number, and nothing of its text.
        let cause = error.source().map(ToString::to_string).unwrap_or_default();
        format!("{INVALID}: {}", Vec::from_iter(cause.split_whitespace()).join(" "))
    })
}

fn has_credentials(profiles: &ProfileSet) -> bool {
    ["aws_access_key_id", "role_arn", "credential_process", "sso_session", "sso_start_url"]
        .iter()
        .any(|key| profiles.get(key).is_some())
}

pub(in crate::config) const REGION_VARIABLES: &[&str] = &["AWS_REGION", "AWS_DEFAULT_REGION"];
const KEY_VARIABLES: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const FILES: [(&str, &str); 2] =
    [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")];
/// In the order of the chain.
const ENDPOINT_VARIABLES: [&str; 3] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
