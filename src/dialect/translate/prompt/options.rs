//! A prompt's options for its answer: reasoning effort, stop strings and output format.

use crate::dialect::Dropped;
use crate::dialect::quirks::is_plain;
use crate::dialect::translate::Inexpressible;
use crate::wire::json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Low,
    Medium,
    High,
}

#[derive(Debug, Default)]
pub struct StopStrings<'a> {
    /// The client's name for it.
    pub field: &'static str,
    pub strings: Vec<&'a str>,
}

/// A request for JSON.
#[derive(Clone, Copy, Debug)]
pub struct Format<'a> {
    /// The client's name for it.
    pub field: &'static str,
    /// Without one, any object will do.
    pub schema: Option<Schema<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Schema<'a> {
    pub name: &'a str,
    pub value: Value<'a>,
    pub strictness: Strictness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strictness {
    Loose,
    /// The client's API has no other mode.
    Implied,
    Demanded,
}

impl Effort {
    /// Every model that takes an effort takes these three, and few agree on the others.
    pub fn nearest(name: Value<'_>, dropped: &mut Dropped) -> Option<Self> {
        let effort = match name.contents() {
            b"" => return None,
            b"none" | b"minimal" | b"low" => Self::Low,
            b"medium" => Self::Medium,
            _ => Self::High,
        };
        if !name.is(effort.as_str()) {
            dropped.add("effort");
        }
        Some(effort)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl<'a> Format<'a> {
    /// `details` holds the `schema`, and may hold a `name` and `strict`.
    pub fn read(
        field: &'static str,
        kind: Value<'_>,
        details: Value<'a>,
        usual: Strictness,
    ) -> Result<Option<Self>, Inexpressible> {
        let value = details.get("schema");
        let schema = match kind.contents() {
            b"" | b"text" => return Ok(None),
            b"json_object" => None,
            b"json_schema" if value.is_object() => Some(Schema {
                name: Some(details.get("name").escaped())
                    .filter(|name| is_plain(name))
                    .unwrap_or("response"),
                value,
                strictness: match details.get("strict").as_bool() {
                    Some(true) => Strictness::Demanded,
                    _ => usual,
                },
            }),
            _ => return Err(Inexpressible::unmatched(field)),
        };
        Ok(Some(Self { field, schema }))
    }
}

/// The members that both of OpenAI's APIs describe it by.
impl std::fmt::Display for Schema<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, schema, is_strict) =
            (self.name, self.value.json(), self.strictness != Strictness::Loose);
        write!(f, r#""name":"{name}","schema":{schema},"strict":{is_strict}"#)
    }
}
