//! Patterns in which `*` stands for any run of characters, and nothing else is special.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Glob(String);

impl Glob {
    pub fn new(pattern: impl Into<String>) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some((head, rest)) = self.0.split_once('*') else { return self.0 == text };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
        // Taking each part at its first occurrence leaves the most room for the others.
        between
            .and_then(|text| {
                middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
            })
            .is_some()
    }

    pub fn is_exact(&self) -> bool {
        !self.0.contains('*')
    }

    /// Orders the patterns that match one name: an exact name first, then the longest.
    pub fn precedence(&self) -> impl Ord + use<> {
        (!self.is_exact(), std::cmp::Reverse(self.0.len()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, text, expected) in [
            ("gpt-*", "gpt-4.1", true),
            ("gpt-*", "gpt-", true),
            ("*", "", true),
            ("a*b*c", "a-c-b-c", true),
            ("a*a", "a", false),
            ("a*b*b", "ab", false),
            ("gpt-4.?", "gpt-4.1", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }
}
