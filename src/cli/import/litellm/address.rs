//! Turns LiteLLM's `api_base` into a `base_url` that holds no secret. No I/O and no clock.

use http::Uri;

use super::setting::Setting;
use crate::cli::import::secrets;

pub struct Address {
    pub host: String,
    pub url: String,
    /// The Azure deployment that the URL named.
    pub deployment: Option<String>,
}

impl Address {
    /// Reports the cause if it gives `None`.
    pub fn read(setting: Setting<'_>, preset: Option<&str>) -> Option<Self> {
        let (path, context) = (setting.path.clone(), setting.context);
        let text = setting.unchecked_text()?;
        let refuse = |reason: &str| {
            context.report().left_out(&path, reason);
            None
        };
        let uri = text.parse::<Uri>().ok();
        let parts = uri.as_ref().and_then(|it| Some((it, it.scheme_str()?, it.authority()?)));
        let Some((uri, scheme @ ("http" | "https"), authority)) = parts else {
            return refuse("Expected an http or https URL.");
        };
        // An `@` past the host means that a password has a `/`, `?` or `#` in it.
        let has_user = authority.as_str().contains('@');
        let is_split = text.matches('@').count() > authority.as_str().matches('@').count();
        if is_split || secrets::may_be_in(uri.path()) {
            return refuse("A part of the URL looks like a key, so the URL was not copied.");
        }
        let is_version = |pair: &str| pair.starts_with("api-version=") && preset == Some("azure");
        if has_user || uri.query().is_some_and(|query| !query.split('&').all(is_version)) {
            context.report().task(
                &path,
                "The URL's password or query may be secret, and was removed. If the server needs \
                 it, use the upstream's `api_key_env` or `headers`, or add it to `base_url`.",
            );
        }

        let host_and_port = authority.as_str().rsplit('@').next().unwrap_or_default();
        let written = uri.path().trim_end_matches('/');
        let deployment =
            written.split_once("/openai/deployments/").filter(|_| preset == Some("azure"));
        Some(Self {
            host: authority.host().to_ascii_lowercase(),
            url: format!("{scheme}://{host_and_port}{}", base_path(written, preset)),
            deployment: deployment.and_then(|(_, rest)| rest.split('/').next()).map(str::to_owned),
        })
    }
}

/// LiteLLM adds the version for some providers, and accepts the URL of the endpoint itself.
fn base_path(written: &str, preset: Option<&str>) -> String {
    let without = |ends: &[&str]| {
        ends.iter().fold(written, |path, end| path.strip_suffix(end).unwrap_or(path))
    };
    match preset.unwrap_or_default() {
        "azure" => {
            let starts = ["/openai", "/anthropic", "/models"].map(|start| written.rfind(start));
            let end = starts.into_iter().flatten().next().unwrap_or(written.len());
            format!("{}/openai/v1", &written[..end])
        }
        "anthropic" => format!("{}/v1", without(&["/messages", "/v1"])),
        "ollama" => format!("{}/v1", without(&["/api/chat", "/api/generate", "/v1"])),
        "bedrock" | "vertex" => String::new(),
        _ => without(&["/chat/completions", "/embeddings"]).to_owned(),
    }
}
