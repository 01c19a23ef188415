//! Reads the entries of `model_list`, which LiteLLM calls deployments. No I/O and no clock.

use std::collections::HashMap;

use super::connection::{Connection, Shared};
use super::policy::{Limits, Policy};
use super::price::Price;
use super::provider::Provider;
use super::setting::{Context, Layers, Setting};
use crate::cli::import::catalogue::Catalogue;

pub struct ModelList {
    pub deployments: Vec<Deployment>,
    /// The path of an entry that sends any name to whichever provider has it.
    pub catch_all: Option<String>,
}

pub struct Deployment {
    pub path: String,
    /// The name that clients ask for. It may be a wildcard.
    pub name: String,
    /// The name that the provider is sent. It may be a wildcard if `name` is.
    pub model: String,
    pub connection: Connection,
    pub limits: Limits,
    pub price: Price,
    pub weight: Option<f64>,
    pub order: Option<u64>,
    /// The window that the config declares.
    pub context: Option<u64>,
    /// The window that the catalogue lists.
    pub listed_context: Option<u64>,
    pub max_output_tokens: Option<u32>,
}

struct Reader<'a, 'r> {
    /// The values of each entry of `credential_list`, and whether a deployment has used them.
    credentials: HashMap<String, (Setting<'a>, bool)>,
    shared: Shared<'a>,
    policy: &'r Policy,
    catalogue: &'r Catalogue,
    list: ModelList,
}

impl ModelList {
    pub fn read<'a>(
        entries: Vec<Setting<'a>>,
        credentials: Vec<Setting<'a>>,
        shared: Shared<'a>,
        policy: &Policy,
        catalogue: &Catalogue,
    ) -> Self {
        let credentials = credentials.into_iter().filter_map(|mut entry| {
            let name = entry.take("credential_name")?.unchecked_text()?;
            Some((name, (entry.take("credential_values")?, false)))
        });
        let list = Self { deployments: Vec::new(), catch_all: None };
        let mut reader =
            Reader { credentials: credentials.collect(), shared, policy, catalogue, list };
        for entry in entries {
            let (path, context) = (entry.path.clone(), entry.context);
            if let Err(reason) = reader.add(entry) {
                context.report().left_out(&path, reason);
            }
        }
        for (values, is_used) in reader.credentials.into_values() {
            if is_used { values.discard() } else { values.leave_out("No imported model uses it.") }
        }
        reader.list
    }

    /// Stands in for the catch-all entry, with the providers that a model's name gives away.
    pub fn expand_catch_all<'a>(&mut self, policy: &Policy, context: &'a Context<'a>) {
        let Some(path) = self.catch_all.take() else { return };
        context.report().changed(
            &path,
            "It covers only the models of OpenAI, Anthropic and Gemini. Add an upstream and a \
             route for any other provider.",
        );
        let mut nothing = Layers::new([]);
        let mut shared = Shared::read(&mut nothing, context);
        for provider in ["openai", "anthropic", "gemini"].into_iter().filter_map(Provider::named) {
            let mut model = "*".to_owned();
            let connection =
                Connection::read(provider, &mut model, &mut nothing, &mut shared, &path);
            let name = format!("{}/*", provider.name);
            if !self.deployments.iter().any(|it| it.name == name) {
                let limits = policy.limits(&mut nothing);
                self.deployments.push(Deployment::new(
                    path.clone(),
                    name,
                    model,
                    connection,
                    limits,
                ));
            }
        }
    }
}

impl Deployment {
    /// What clients put before the provider's own name for a model, as `groq` in `groq/*`.
    pub fn prefix(&self) -> Option<&str> {
        self.name
            .strip_suffix(&self.model)?
            .strip_suffix('/')
            .filter(|it| self.model.contains('*') && !it.contains('*'))
    }

    fn new(
        path: String,
        name: String,
        model: String,
        connection: Connection,
        limits: Limits,
    ) -> Self {
        Self {
            path,
            name,
            model,
            connection,
            limits,
            price: Price::default(),
            weight: None,
            order: None,
            context: None,
            listed_context: None,
            max_output_tokens: None,
        }
    }
}

impl<'a> Reader<'a, '_> {
    /// An error is the reason why the whole entry is left out.
    fn add(&mut self, mut entry: Setting<'a>) -> Result<(), String> {
        let path = entry.path.clone();
        let name = entry.take("model_name").and_then(Setting::text);
        let mut own = entry.take("litellm_params");
        let credential = own.as_mut().and_then(|it| it.take("litellm_credential_name"));
        let credential = credential.and_then(|it| self.credential(it));
        let info = entry.take("model_info");
        let mut params = Layers::new([own, credential, info, Some(entry)].into_iter().flatten());

        let (name, provider, mut model) = match identify(name, &mut params) {
            Ok((name, Some(provider), model)) => (name, provider, model),
            Ok((_, None, _)) => {
                self.list.catch_all = Some(path);
                return Ok(());
            }
            Err(reason) => {
                params.discard();
                return Err(reason);
            }
        };
        let connection =
            Connection::read(provider, &mut model, &mut params, &mut self.shared, &path);
        let preset = connection.provider.preset;
        let price = Price::read(&mut params, preset, &model, self.catalogue);
        let listed_as = price.base_model.as_ref().unwrap_or(&model);
        let listed_context = self.catalogue.context_window(preset, listed_as);
        let limits = self.policy.limits(&mut params);
        let deployment = Deployment {
            price,
            weight: params.take("weight").and_then(Setting::number),
            order: params.take("order").and_then(Setting::number).map(|it| it as u64),
            context: params.take("max_input_tokens").and_then(Setting::count).map(u64::from),
            listed_context,
            max_output_tokens: params.take("max_output_tokens").and_then(Setting::count),
            ..Deployment::new(path, name, model, connection, limits)
        };
        let Deployment { name, model, .. } = &deployment;
        if model.trim() != model || model.is_empty() {
            return Err("The model's name is empty, or has space around it.".to_owned());
        }
        if model.contains('*') && model != name && deployment.prefix().is_none() {
            return Err(
                "A route cannot rewrite a part of a name. Add one for each model.".to_owned()
            );
        }
        self.list.deployments.push(deployment);
        Ok(())
    }

    fn credential(&mut self, name: Setting<'a>) -> Option<Setting<'a>> {
        let found = name.peek().as_str().and_then(|name| self.credentials.get_mut(name));
        let Some((values, is_used)) = found else {
            name.leave_out("`credential_list` has no entry of this name.");
            return None;
        };
        name.discard();
        *is_used = true;
        Some(values.copy())
    }
}

/// The name that clients use, the provider, and the provider's name for the model. Only the
/// catch-all entry has no provider.
fn identify(
    name: Option<String>,
    params: &mut Layers<'_>,
) -> Result<(String, Option<Provider>, String), String> {
    let (Some(name), Some(written)) = (name, params.take("model").and_then(Setting::text)) else {
        return Err("It needs a `model_name`, and a `model` in `litellm_params`.".to_owned());
    };
    if params.has("mock_response") {
        return Err("It is a mock. The preset `simulator` is Fuseline's stand-in.".to_owned());
    }
    let explicit = params.take("custom_llm_provider").and_then(Setting::text);
    let is_bare = explicit.is_none() && !written.contains('/');
    let (provider, model) = match Provider::of(&written, explicit.as_deref()) {
        Some(found) => found,
        None if is_bare && params.has("api_base") => (Provider::OPENAI, written.as_str()),
        None if is_bare && name == "*" && written == "*" => return Ok((name, None, written)),
        None => {
            let unknown = explicit.as_deref().or(written.split('/').next()).unwrap_or_default();
            return Err(format!(
                "No supported provider matches `{unknown}`. If it has an OpenAI-compatible API, \
                 add an upstream with `base_url` and `apis = [\"chat\"]`."
            ));
        }
    };
    // These pick an API or a request format in LiteLLM, and are no part of the name.
    let hints: &[_] = match provider.name {
        "openai" | "azure" => &["responses/", "o_series/", "gpt5_series/"],
        _ => &[],
    };
    let mut model =
        hints.iter().fold(model, |it, hint| it.strip_prefix(hint).unwrap_or(it)).to_owned();
    if provider.name == "fireworks_ai" && !model.contains(['/', '*']) {
        model.insert_str(0, "accounts/fireworks/models/");
    }
    Ok((name, Some(provider), model))
}
