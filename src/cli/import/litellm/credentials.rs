//! How a deployment proves itself to its provider. No I/O and no clock.

use std::collections::{BTreeMap, HashMap};

use super::provider::Provider;
use super::setting::{Layers, Secret, Setting};
use crate::cli::import::output::Keys;

/// An upstream's key, with the path that it came from.
#[derive(Clone)]
pub struct Key {
    pub secret: Secret,
    pub path: String,
}

/// Reads the credentials of one deployment after another.
#[derive(Default)]
pub struct Credentials {
    /// `enable_azure_ad_token_refresh`.
    pub prefers_entra: bool,
    /// What each of the clouds' standard variables must hold. All upstreams share them.
    standard: HashMap<&'static str, Key>,
}

impl Credentials {
    /// Adds to `keys` whatever the upstream needs besides its key.
    pub fn read(
        &mut self,
        provider: Provider,
        params: &mut Layers<'_>,
        header_key: Option<(&'static str, Setting<'_>)>,
        keys: &mut Keys,
    ) -> Option<Key> {
        if provider.preset == Some("vertex") {
            keys.set("credentials_file", params.take("vertex_credentials").and_then(google_file));
            return None;
        }
        let written = params.take("api_key").filter(|it| it.peek() != "").map(Key::from);
        let token = (provider.preset == Some("azure")).then(|| params.take("azure_ad_token"));
        let in_header = token.flatten().map(|token| {
            ("authorization", token.differs("The token is sent as it is, and is not renewed."))
        });
        let written = match (written, in_header.or(header_key)) {
            (None, Some((header, setting))) => {
                keys.set("quirks.auth_header", header);
                Some(setting.into())
            }
            (Some(key), Some((_, setting))) => {
                setting.leave_out("An upstream has one key, and that is `api_key`.");
                Some(key)
            }
            (key, None) => key,
        };

        match provider.preset.unwrap_or_default() {
            "bedrock" if written.is_none() => {
                self.read_standard(params, AWS);
                keys.set("profile", params.take("aws_profile_name").and_then(Setting::text));
                None
            }
            "azure"
                if written.is_none()
                    && (self.read_standard(params, ENTRA) || self.prefers_entra) =>
            {
                keys.set("auth", "entra");
                None
            }
            _ if provider.is_self_hosted => written,
            _ => written.or_else(|| {
                let variable = format!("{}_API_KEY", provider.stem);
                Some(Key { secret: Secret::Variable(variable), path: String::new() })
            }),
        }
    }

    /// Returns whether the deployment has any of these settings.
    fn read_standard(&mut self, params: &mut Layers<'_>, names: &[(&str, &'static str)]) -> bool {
        let mut has_any = false;
        for (name, variable) in names {
            let Some(setting) = params.take(name) else { continue };
            has_any = true;
            let (context, key) = (setting.context, Key::from(setting));
            let first = self.standard.entry(variable).or_insert_with(|| key.clone());
            if first.secret != key.secret {
                let reason = format!(
                    "All upstreams share {variable}, which is for {}. Give this one a `profile` or \
                     an `api_key_env`.",
                    first.path
                );
                context.report().left_out(&key.path, reason);
            } else if key.secret != Secret::Variable((*variable).to_owned()) {
                let task = format!("Put this value in {variable}. It was not copied.");
                context.report().task(&key.path, task);
            }
        }
        has_any
    }
}

impl Key {
    /// LiteLLM's client insists on a key, so configs invent one for servers that take none.
    pub fn is_dummy(&self) -> bool {
        const DUMMIES: &str = "none empty dummy dummy-key fake fake-key na n/a not-needed no-key \
                               ollama lm-studio sk-no-key-required";
        let Secret::Literal(text) = &self.secret else { return false };
        DUMMIES.split(' ').any(|dummy| dummy.eq_ignore_ascii_case(text))
    }
}

impl From<Setting<'_>> for Key {
    fn from(setting: Setting<'_>) -> Self {
        Self { path: setting.path.clone(), secret: setting.secret() }
    }
}

/// The same key, wherever it was written.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.secret == other.secret
    }
}

#[derive(Default)]
pub struct Headers<'a> {
    pub plain: BTreeMap<String, String>,
    /// A header that carries the upstream's key.
    pub key: Option<(&'static str, Setting<'a>)>,
}

impl<'a> Headers<'a> {
    /// Any header could hold a secret, so only those that are known not to are copied.
    pub fn read(params: &mut Layers<'a>) -> Self {
        let tables = [params.take("headers"), params.take("extra_headers")];
        let mut all: Vec<_> = tables.into_iter().flatten().flat_map(Setting::entries).collect();
        all.extend(params.take("organization").map(|it| ("openai-organization".to_owned(), it)));

        let mut headers = Self::default();
        for (name, setting) in all {
            let name = name.to_ascii_lowercase();
            let is_bearer = setting.peek().as_str().is_some_and(|it| it.starts_with("Bearer "));
            let key_header = ["api-key", "x-api-key", "x-goog-api-key", "authorization"]
                .into_iter()
                .find(|it| *it == name && (is_bearer || name != "authorization"));
            if let Some(header) = key_header.filter(|_| headers.key.is_none()) {
                let remark = "It becomes the upstream's key. Leave \"Bearer\" out of its variable.";
                headers.key =
                    Some((header, if is_bearer { setting.differs(remark) } else { setting }));
            } else if PLAIN_HEADERS.split(' ').any(|plain| plain == name) {
                headers.plain.extend(setting.text().map(|value| (name, value)));
            } else {
                setting.leave_out(
                    "It may be secret. If it is not, add it to the upstream's `headers`.",
                );
            }
        }
        headers
    }
}

/// LiteLLM takes the name of a file here, or the file's contents.
fn google_file(setting: Setting<'_>) -> Option<String> {
    const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
    if setting.peek().as_str().is_some_and(|it| it.ends_with(".json") && !it.contains('{')) {
        return setting.text();
    }
    let (context, key) = (setting.context, Key::from(setting));
    if key.secret != Secret::Variable(VARIABLE.to_owned()) {
        let task = format!("Keep these credentials in a file, and put its path in {VARIABLE}.");
        context.report().task(&key.path, task);
    }
    None
}

const AWS: &[(&str, &str)] = &[
    ("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
    ("aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"),
    ("aws_session_token", "AWS_SESSION_TOKEN"),
];

const ENTRA: &[(&str, &str)] = &[
    ("tenant_id", "AZURE_TENANT_ID"),
    ("client_id", "AZURE_CLIENT_ID"),
    ("client_secret", "AZURE_CLIENT_SECRET"),
];

const PLAIN_HEADERS: &str = "anthropic-beta anthropic-version openai-beta openai-organization \
                             openai-project http-referer x-title user-agent x-goog-user-project";
