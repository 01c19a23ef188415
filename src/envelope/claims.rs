//! What an envelope says. Every error names the claim at fault.

use serde_json::{Map, Value};

use super::Invalid;
use crate::budget::{Limits, Usd};
use crate::clock::Timestamp;
use crate::glob::Glob;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    pub tenant: String,
    pub workflow: String,
    pub expires: Timestamp,
    pub not_before: Option<Timestamp>,
    pub limits: Limits,
    /// `None` allows every model.
    pub models: Option<Vec<Glob>>,
    pub fallback: bool,
}

impl Claims {
    /// `bound_tenant` is the only tenant that the signing key may speak for.
    pub(super) fn parse(
        claims: &Map<String, Value>,
        bound_tenant: Option<&str>,
    ) -> Result<Self, Invalid> {
        let fields = Fields(claims);
        let tenant = match (fields.name("tenant")?, bound_tenant) {
            (Some(named), Some(bound)) if named != bound => {
                return Err(Invalid::new("its `tenant` is not the one that its key belongs to"));
            }
            (named, bound) => named.or(bound).unwrap_or(DEFAULT_TENANT),
        };
        Ok(Self {
            tenant: tenant.to_owned(),
            workflow: fields.name("sub")?.ok_or_else(|| missing("sub"))?.to_owned(),
            expires: fields.time("exp")?.ok_or_else(|| missing("exp"))?,
            not_before: fields.time("nbf")?,
            limits: fields.limits()?,
            models: fields.globs("models")?,
            fallback: fields.flag("fallback")?.unwrap_or(true),
        })
    }

    pub fn allows_model(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(model)))
    }
}

/// Whether `text` can be a workflow's or a tenant's id.
pub fn is_name(text: &str) -> bool {
    (1..=200).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:@-".contains(&byte))
}

/// Typed access to a JSON object. A `null` is a wrong type, not an absence: it is what a bug in the
/// minting code yields, and reading it as "no ceiling" would be the costly guess.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub fn limits(self) -> Result<Limits, Invalid> {
        let is_typo = |key: &&String| key.starts_with("max_") && !CEILINGS.contains(&key.as_str());
        if let Some(typo) = self.0.keys().find(is_typo) {
            let typo: String = typo.chars().take(64).collect();
            let known = CEILINGS.join(", ");
            return Err(Invalid::new(format!("`{typo}` is not a ceiling; those are {known}")));
        }
        Ok(Limits {
            max_iterations: self.count("max_iterations")?,
            max_tokens: self.count("max_tokens")?,
            max_input_tokens: self.count("max_input_tokens")?,
            max_output_tokens: self.count("max_output_tokens")?,
            max_usd: self.dollars("max_usd")?,
            max_failures: self.count("max_failures")?,
        })
    }

    pub fn count(self, key: &str) -> Result<Option<u64>, Invalid> {
        self.read(key, "a whole number from 0 to 2^53", |value| {
            let whole = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
            value.as_u64().or(whole.map(|number| number as u64)).filter(|count| *count <= 1 << 53)
        })
    }

    pub fn dollars(self, key: &str) -> Result<Option<Usd>, Invalid> {
        self.read(key, "a number of dollars from 0 to 1,000,000,000", |value| {
            Usd::from_dollars(value.as_f64()?)
        })
    }

    /// RFC 7519 allows fractions of a second. Milliseconds, a common slip, are out of range.
    pub fn time(self, key: &str) -> Result<Option<Timestamp>, Invalid> {
        self.read(key, "a time in seconds since 1970", |value| {
            let seconds =
                value.as_f64().filter(|s| (0.0..=Timestamp::MAX_SECONDS as f64).contains(s))?;
            Some(Timestamp::from_millis((seconds * 1e3).round() as u64))
        })
    }

    pub fn name(self, key: &str) -> Result<Option<&'a str>, Invalid> {
        self.read(key, "1 to 200 letters, digits or ._:@-", |value| {
            value.as_str().filter(|text| is_name(text))
        })
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>, Invalid> {
        self.read(key, "true or false", Value::as_bool)
    }

    pub fn globs(self, key: &str) -> Result<Option<Vec<Glob>>, Invalid> {
        self.read(key, "a list of strings", |value| {
            value.as_array()?.iter().map(|item| item.as_str().map(Glob::new)).collect()
        })
    }

    pub fn read<T>(
        self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let wrong = || Invalid::new(format!("`{key}` must be {expected}"));
        self.0.get(key).map(|value| convert(value).ok_or_else(wrong)).transpose()
    }
}

fn missing(key: &str) -> Invalid {
    Invalid::new(format!("`{key}` is required"))
}

pub const DEFAULT_TENANT: &str = "default";

const CEILINGS: [&str; 6] = [
    "max_iterations",
    "max_tokens",
    "max_input_tokens",
    "max_output_tokens",
    "max_usd",
    "max_failures",
];
