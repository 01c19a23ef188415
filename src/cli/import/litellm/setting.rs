//! A part of the config that has not been read yet.
//!
//! Reading a setting consumes it, and one that is dropped unread reports itself. So a key that the
//! import does not know cannot be lost silently. No I/O and no clock.

use std::cell::{RefCell, RefMut};
use std::mem;
use std::time::Duration;

use serde_json::{Map, Value};

use super::advice;
use crate::cli::import::report::{Report, is_invisible};
use crate::cli::import::secrets;
use crate::cli::import::sources::Document;

pub struct Setting<'a> {
    /// Such as `model_list[0].litellm_params.rpm`.
    pub path: String,
    pub context: &'a Context<'a>,
    /// Null once it has been read.
    value: Value,
    /// Whether its keys are reported one by one.
    is_open: bool,
}

/// Mappings that take the same keys. The first that has a key wins.
pub struct Layers<'a>(Vec<Setting<'a>>);

/// What all settings share.
pub struct Context<'a> {
    report: RefCell<Report>,
    /// The config's own `environment_variables`, which win over the process's.
    own_variables: Map<String, Value>,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

/// The value of a setting that is meant for a key or a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    Variable(String),
    /// Kept only to tell whether two deployments have the same key.
    Literal(String),
}

impl<'a> Setting<'a> {
    pub fn root(document: Document, context: &'a Context<'a>) -> Self {
        let path = document.included_as.map(|name| format!("{name}: ")).unwrap_or_default();
        Self { path, context, value: document.settings.into(), is_open: true }
    }

    /// A key with no value counts as absent.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        self.is_open = true;
        let value = self.value.as_object_mut()?.shift_remove(key)?;
        (!value.is_null()).then(|| self.child(key, value))
    }

    pub fn entries(mut self) -> Vec<(String, Self)> {
        let Value::Object(entries) = self.value.take() else {
            return self.refuse("a mapping").unwrap_or_default();
        };
        entries.into_iter().map(|(key, value)| (key.clone(), self.child(&key, value))).collect()
    }

    pub fn items(mut self) -> Vec<Self> {
        let Value::Array(items) = self.value.take() else {
            return self.refuse("a list").unwrap_or_default();
        };
        let item = |(index, value)| self.at(format!("{}[{index}]", self.path), value);
        items.into_iter().enumerate().map(item).collect()
    }

    /// One line of text that is safe to write into the output.
    pub fn text(self) -> Option<String> {
        let (path, context) = (self.path.clone(), self.context);
        let text = self.unchecked_text()?;
        if secrets::may_be_in(&text) {
            context.report().left_out(&path, "The value looks like a key, so it was not copied.");
            return None;
        }
        Some(text)
    }

    /// One line of text, from which the caller must remove any secret.
    pub fn unchecked_text(mut self) -> Option<String> {
        let text = match self.variable() {
            Some(name) => self.read_variable(&name)?,
            None => scalar(&self.value.take()).unwrap_or_default(),
        };
        if text.is_empty() || text.len() > MAX_TEXT_BYTES || text.contains(is_invisible) {
            return self.refuse("one line of text");
        }
        Some(text)
    }

    /// A name, written alone or as `{model: NAME}`.
    pub fn model_name(mut self) -> Option<String> {
        match self.take("model") {
            Some(name) => name.text(),
            None => self.text(),
        }
    }

    pub fn secret(mut self) -> Secret {
        let variable = self.variable();
        let value = self.value.take();
        let literal = || Secret::Literal(scalar(&value).unwrap_or_else(|| value.to_string()));
        variable.map_or_else(literal, Secret::Variable)
    }

    /// Zero or more, and small enough for any key that takes a number.
    pub fn number(self) -> Option<f64> {
        self.parse("a number, zero or more", |number| {
            (0.0..1e15).contains(&number).then_some(number)
        })
    }

    pub fn count(self) -> Option<u32> {
        let range = 1.0..=f64::from(u32::MAX);
        self.parse("a number from 1 to 4294967295", |it| range.contains(&it).then_some(it as u32))
    }

    pub fn seconds(self) -> Option<Duration> {
        self.parse("seconds, from 0.001 to ten million", |it| {
            (0.001..=1e7).contains(&it).then(|| Duration::from_millis((it * 1e3).round() as u64))
        })
    }

    pub fn flag(self) -> bool {
        self.text().is_some_and(|text| ["true", "yes", "on"].contains(&&*text.to_lowercase()))
    }

    /// The variable that it refers to. LiteLLM does not expand `${NAME}`, but many configs are
    /// passed through `envsubst` first.
    pub fn variable(&self) -> Option<String> {
        let text = self.value.as_str()?.trim();
        let name = text.strip_prefix("os.environ/");
        let name = name.or_else(|| text.strip_prefix("${")?.strip_suffix('}'))?;
        let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        (is_name && !name.is_empty() && !secrets::may_be_in(name)).then(|| name.to_owned())
    }

    /// Looks at the value without consuming it.
    pub fn peek(&self) -> &Value {
        &self.value
    }

    /// For a setting that is read in several places.
    pub fn copy(&self) -> Self {
        self.at(self.path.clone(), self.value.clone())
    }

    pub fn leave_out(mut self, reason: impl Into<String>) {
        self.value.take();
        self.context.report().left_out(&self.path, reason);
    }

    /// For a setting that the output or the report covers in some other way.
    pub fn discard(mut self) {
        self.value.take();
    }

    /// Says how its effect differs from that in LiteLLM.
    pub fn differs(self, remark: impl Into<String>) -> Self {
        self.context.report().changed(&self.path, remark);
        self
    }

    fn parse<T>(self, expected: &str, convert: impl Fn(f64) -> Option<T>) -> Option<T> {
        let emptied = self.at(self.path.clone(), Value::Null);
        let number = self.unchecked_text()?.replace('_', "").parse().ok();
        number.and_then(convert).or_else(|| emptied.refuse(expected))
    }

    fn read_variable(&mut self, name: &str) -> Option<String> {
        self.value.take();
        if secrets::is_named_by(name) {
            let reason = format!("{name} may hold a secret, so its value was not copied.");
            self.context.report().left_out(&self.path, reason);
            return None;
        }
        let value = self.context.variable(name);
        let mut report = self.context.report();
        match value {
            Some(_) => report.changed(&self.path, format!("{name} {READ_ONCE}")),
            None => {
                report.left_out(&self.path, format!("{name} is not set. Set it and import again."))
            }
        }
        value
    }

    fn refuse<T>(&self, expected: &str) -> Option<T> {
        self.context.report().left_out(&self.path, format!("Expected {expected}."));
        None
    }

    fn child(&self, key: &str, value: Value) -> Self {
        // A missing space, as in `{api_key:abc}`, makes the value a part of the key.
        let end = key.find([':', '=', ' ']).filter(|_| value.is_null()).unwrap_or(key.len());
        let is_hidden = secrets::may_be_in(&key[..end]) || end > 100;
        let key = if is_hidden { "(hidden)" } else { &key[..end] };
        let dot = if self.path.is_empty() || self.path.ends_with(' ') { "" } else { "." };
        self.at(format!("{}{dot}{key}", self.path), value)
    }

    fn at(&self, path: String, value: Value) -> Self {
        Self { path, context: self.context, value, is_open: false }
    }
}

impl Drop for Setting<'_> {
    fn drop(&mut self) {
        let paths = match self.value.take() {
            Value::Null => Vec::new(),
            Value::Object(rest) if self.is_open => {
                let path = |(key, value): (String, Value)| {
                    let mut child = self.child(&key, value);
                    child.value.take();
                    mem::take(&mut child.path)
                };
                rest.into_iter().map(path).collect()
            }
            _ => vec![mem::take(&mut self.path)],
        };
        for path in paths {
            self.context.report().left_out(&path, advice::on(&path));
        }
    }
}

impl<'a> Layers<'a> {
    pub fn new(layers: impl IntoIterator<Item = Setting<'a>>) -> Self {
        let mut layers: Vec<_> = layers.into_iter().collect();
        layers.iter_mut().for_each(|layer| layer.is_open = true);
        Self(layers)
    }

    pub fn take(&mut self, key: &str) -> Option<Setting<'a>> {
        self.take_any(&[key])
    }

    /// For a setting with several names. The first name wins.
    pub fn take_any(&mut self, keys: &[&str]) -> Option<Setting<'a>> {
        let mut found = Vec::new();
        for key in keys {
            found.extend(self.0.iter_mut().filter_map(|layer| layer.take(key)));
        }
        let mut found = found.into_iter();
        let first = found.next()?;
        for other in found {
            match other.value == first.value {
                true => other.discard(),
                false => other.leave_out(format!("{} overrides it.", first.path)),
            }
        }
        Some(first)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|layer| layer.value.get(key).is_some_and(|value| !value.is_null()))
    }

    /// The items of every layer's list, starting with the last layer.
    pub fn take_lists(&mut self, key: &str) -> Vec<Setting<'a>> {
        let lists = self.0.iter_mut().rev().filter_map(|layer| layer.take(key));
        lists.flat_map(Setting::items).collect()
    }

    pub fn discard(self) {
        self.0.into_iter().for_each(Setting::discard);
    }
}

impl<'a> Context<'a> {
    pub fn new(documents: &[Document], variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        let own = documents.iter().rev().find_map(|it| it.settings.get("environment_variables"));
        let own_variables = own.and_then(Value::as_object).cloned().unwrap_or_default();
        Self { report: RefCell::default(), own_variables, variable }
    }

    /// Do not keep this while a setting is dropped, because that writes to the report too.
    pub fn report(&self) -> RefMut<'_, Report> {
        self.report.borrow_mut()
    }

    pub fn into_report(self) -> Report {
        self.report.into_inner()
    }

    /// A variable that LiteLLM reads when the config says nothing, if it is set.
    pub fn implied(&'a self, name: &str) -> Option<Setting<'a>> {
        let value = self.variable(name)?.into();
        let setting = Setting { path: format!("${name}"), context: self, value, is_open: false };
        Some(setting.differs(format!("{name} {READ_ONCE}")))
    }

    fn variable(&self, name: &str) -> Option<String> {
        let value = match self.own_variables.get(name).and_then(scalar) {
            Some(own) => match own.strip_prefix("os.environ/") {
                Some(other) if secrets::is_named_by(other) => None,
                Some(other) => (self.variable)(other),
                None => Some(own),
            },
            None => (self.variable)(name),
        };
        Some(value?.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

/// Whether a key of a mapping can be written into the output as a model's name.
pub fn is_safe(key: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&key.len())
        && key.trim() == key
        && !key.contains(is_invisible)
        && !secrets::may_be_in(key)
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

const MAX_TEXT_BYTES: usize = 1000;
const READ_ONCE: &str = "was read now, and its value is in the file. The gateway will not read it.";
