//! The JSON Schema of `gateway.toml`, derived from the types that the file is read into.
//!
//! It checks the keys and the form of their values. Names, variables and files need `fuseline check`.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::file::File;
use super::preset::Provider;
use super::units::{DurationValue, Listen, PositiveDuration, Ratio, Size, WebOrigin};
use crate::budget::Usd;
use crate::dialect::model_quirks::Models;

/// In draft 7, which is the latest that every TOML editor reads.
pub fn json_schema() -> String {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(fit_to_toml)).into_generator();
    let mut schema = generator.into_root_schema_for::<File>();
    schema.insert("title".into(), "Fuseline's gateway.toml".into());
    format!("{:#}", schema.as_value())
}

/// Declares a second name for a key, which the derived schema would otherwise refuse.
pub(super) struct Alias(pub &'static str, pub &'static str);

impl Transform for Alias {
    fn transform(&mut self, table: &mut Schema) {
        let Self(alias, key) = *self;
        if let Some(Value::Object(keys)) = table.get_mut("properties") {
            keys.insert(alias.into(), keys[key].clone());
        }
    }
}

/// Takes out what only describes the Rust types. TOML has no null, since an absent key stands for it.
/// A derived `default` is the field's before the real default is applied, so descriptions give those.
fn fit_to_toml(schema: &mut Schema) {
    schema.remove("default");
    schema.remove("format");
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(kind) = schema.get_mut("type")
        && let Value::Array(kinds) = kind
    {
        kinds.retain(|kind| kind != "null");
        if let [only] = &mut kinds[..] {
            *kind = only.take();
        }
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}

/// The schemas of the values that are parsed by hand.
macro_rules! schemas {
    ($($value:ty => $schema:tt,)*) => {$(
        impl JsonSchema for $value {
            fn schema_name() -> Cow<'static, str> {
                stringify!($value).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    DurationValue => { "type": "string", "pattern": DURATION },
    PositiveDuration => { "type": "string", "pattern": DURATION },
    Size => { "type": ["string", "integer"], "minimum": 1, "pattern": SIZE },
    Ratio => { "type": "number", "minimum": 0, "maximum": 1 },
    Usd => { "type": "number", "minimum": 0, "maximum": Usd::MAX_DOLLARS },
    Listen => { "type": "string", "pattern": r":[0-9]+\s*$" },
    WebOrigin => { "type": "string" },
    Models => { "type": "array", "items": { "type": "string" } },
    Provider => { "type": "string", "enum": Vec::from_iter(Provider::all().map(Provider::name)) },
}

const DURATION: &str = r"^\s*(0|([0-9]+(\.[0-9]+)?\s*[a-zA-Zµ]+\s*)+)\s*$";
const SIZE: &str = r"^\s*[0-9.]+\s*(([kKmMgG][iI]?)?[bB])?\s*$";
