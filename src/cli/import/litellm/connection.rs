//! Where a deployment's calls go, and with which key. No I/O and no clock.

use super::address::Address;
use super::credentials::{Credentials, Headers, Key};
use super::provider::Provider;
use super::setting::{Context, Layers, Setting};
use crate::cli::import::output::{BLANK, Keys};

/// Deployments with equal connections can share an upstream.
#[derive(Clone, PartialEq)]
pub struct Connection {
    pub provider: Provider,
    /// What to call the upstream.
    pub label: String,
    /// The upstream's keys, apart from `api_key_env`.
    pub keys: Keys,
    pub key: Option<Key>,
}

/// What the config says for all deployments.
pub struct Shared<'a> {
    context: &'a Context<'a>,
    credentials: Credentials,
    vertex_project: Option<String>,
    vertex_location: Option<String>,
}

impl<'a> Shared<'a> {
    pub fn read(settings: &mut Layers<'a>, context: &'a Context<'a>) -> Self {
        let mut credentials = Credentials::default();
        credentials.prefers_entra =
            settings.take("enable_azure_ad_token_refresh").is_some_and(Setting::flag);
        Self {
            context,
            credentials,
            vertex_project: settings.take("vertex_project").and_then(Setting::text),
            vertex_location: settings.take("vertex_location").and_then(Setting::text),
        }
    }
}

impl Connection {
    /// `model` is corrected if the parameters name it in another way.
    pub fn read<'a>(
        mut provider: Provider,
        model: &mut String,
        params: &mut Layers<'a>,
        shared: &mut Shared<'a>,
        path: &str,
    ) -> Self {
        let context = shared.context;
        let written = params
            .take_any(&["aws_bedrock_runtime_endpoint", "api_base", "base_url"])
            .or_else(|| context.implied(&format!("{}_BASE_URL", provider.stem)))
            .or_else(|| context.implied(&format!("{}_API_BASE", provider.stem)));
        let has_own_address = written.is_some();
        let address = written.and_then(|it| Address::read(it, provider.preset));
        let host = address.as_ref().map(|it| it.host.as_str());

        let mut label = provider.preset.unwrap_or(provider.name).to_owned();
        let is_at_openai = host.is_some_and(|it| it.ends_with("api.openai.com"));
        if provider == Provider::OPENAI && has_own_address && !is_at_openai {
            // The prefix only says that the server is compatible, so OpenAI's quirks do not apply.
            provider.preset = None;
            label = host.map_or("server", server_label).to_owned();
        }
        let needs_address = has_own_address
            || matches!(provider.preset, Some("azure" | "vllm"))
            || (provider.preset.is_none() && provider.base_url.is_none());

        let mut keys = Keys::default();
        keys.set("provider", provider.preset);
        let blank = |key: &str| {
            context.report().task(path, format!("Replace \"{BLANK}\" in its upstream's `{key}`."));
            BLANK.to_owned()
        };
        match &address {
            Some(address) => keys.set("base_url", address.url.as_str()),
            None if needs_address => keys.set("base_url", blank("base_url")),
            None => keys.set("base_url", provider.base_url),
        }
        keys.set("apis", provider.preset.is_none().then(|| vec!["chat"]));
        if let Some(deployment) = address.and_then(|it| it.deployment) {
            *model = deployment;
        }

        // The gateway reads `standard` itself, so a reference to that needs no key in the file.
        let place = |setting: Setting<'_>, key: &str, standard: &str| {
            if setting.variable().as_deref() == Some(standard) {
                setting.discard();
                return None;
            }
            Some(setting.text().unwrap_or_else(|| blank(key)))
        };
        let region = match provider.preset {
            Some("bedrock") => {
                let in_model = bedrock_model(model, params);
                match params.take("aws_region_name") {
                    Some(region) => place(region, "region", "AWS_REGION"),
                    None => in_model.or_else(|| context.implied("AWS_REGION_NAME")?.text()),
                }
            }
            Some("vertex") => {
                let project = match params.take_any(&["vertex_project", "vertex_ai_project"]) {
                    Some(project) => place(project, "project", "GOOGLE_CLOUD_PROJECT"),
                    None => (shared.vertex_project.clone())
                        .or_else(|| context.implied("VERTEXAI_PROJECT")?.text()),
                };
                keys.set("project", project);
                match params.take_any(&["vertex_location", "vertex_ai_location"]) {
                    Some(region) => place(region, "region", "GOOGLE_CLOUD_LOCATION"),
                    // Fuseline's default is `global`, which would move the data elsewhere.
                    None => (shared.vertex_location.clone())
                        .or_else(|| context.implied("VERTEXAI_LOCATION")?.text())
                        .or_else(|| Some("us-central1".to_owned())),
                }
            }
            _ => None,
        };
        if let Some(region) = region.as_ref().filter(|it| *it != BLANK) {
            label = format!("{label}-{region}");
        }
        keys.set("region", region);

        let headers = Headers::read(params);
        keys.set_table("headers", headers.plain);
        let mut key = shared.credentials.read(provider, params, headers.key, &mut keys);
        let may_lack_key = provider.is_self_hosted || provider.preset.is_none();
        if let Some(dummy) = key.take_if(|key| may_lack_key && key.is_dummy()) {
            context.report().left_out(&dummy.path, "It is a placeholder, so no key is sent.");
        }
        Self { provider, label, keys, key }
    }
}

/// The telling part of a host's name, such as `example` in `api.example.com`.
fn server_label(host: &str) -> &str {
    let is_number = |it: char| it.is_ascii_digit() || it == '[';
    match host.split('.').find(|label| !["api", "www"].contains(label)) {
        _ if ["localhost", "127.0.0.1", "0.0.0.0", "host.docker.internal"].contains(&host) => {
            "local"
        }
        Some(label) if !label.starts_with(is_number) => label,
        _ => "server",
    }
}

/// Removes LiteLLM's hints from a Bedrock id, and returns the region if the id names one.
fn bedrock_model(model: &mut String, params: &mut Layers<'_>) -> Option<String> {
    let is_region = |it: &str| it.matches('-').count() >= 2 && !it.contains(['.', ':']);
    let mut region = None;
    while let Some((hint, rest)) = model.split_once('/') {
        if is_region(hint) {
            region = Some(hint.to_owned());
        } else if !["converse", "invoke"].contains(&hint) {
            break;
        }
        *model = rest.to_owned();
    }
    if let Some(id) = params.take("model_id").and_then(Setting::text) {
        *model = id;
    }
    region.or_else(|| model.strip_prefix("arn:")?.split(':').nth(2).map(str::to_owned))
}
