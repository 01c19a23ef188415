//! Config errors. They give a line and a column, and never quote a value that could be a secret.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::spanned::Spanned;

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    /// Line and column, from one.
    position: Option<(usize, usize)>,
    cause: String,
}

impl ConfigError {
    pub(super) fn new(path: &Path, text: &str, problem: Problem) -> Self {
        let position = problem.offset.and_then(|offset| text.get(..offset)).map(|before| {
            let line = before.rsplit('\n').next().unwrap_or_default();
            (before.matches('\n').count() + 1, line.chars().count() + 1)
        });
        Self { path: path.to_owned(), position, cause: problem.cause }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some((line, column)) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// An error whose position is still a byte offset.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Problem {
    offset: Option<usize>,
    cause: String,
}

impl Problem {
    pub fn at<T>(value: &Spanned<T>, cause: impl fmt::Display) -> Self {
        Self::within(value.span(), cause)
    }

    pub fn within(span: Range<usize>, cause: impl fmt::Display) -> Self {
        Self { offset: Some(span.start), cause: cause.to_string() }
    }

    pub fn general(cause: impl fmt::Display) -> Self {
        Self { offset: None, cause: cause.to_string() }
    }

    pub fn from_toml(error: &toml::de::Error, text: &str) -> Self {
        let offset = error.span().map(|span| span.start);
        let mut cause = without_values(error.message());
        let line = offset.and_then(|at| text.get(..at)).and_then(|text| text.rsplit('\n').next());
        if let Some(key) = line.and_then(key_before) {
            cause = format!("`{key}`: {cause}");
        }
        let rest = offset.and_then(|at| text.get(at..)).unwrap_or_default();
        if rest.starts_with(['“', '”', '‘', '’']) {
            cause.push_str(" (use straight quotes)");
        }
        Self { offset, cause }
    }
}

/// A value that was not in the file. A problem with it is reported without a line.
pub(super) fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(usize::MAX..usize::MAX, value)
}

/// The key whose value begins at the end of `line`.
fn key_before(line: &str) -> Option<&str> {
    let key = line.trim_end().strip_suffix('=')?.trim_end();
    key.rsplit([' ', '\t', '{', ',']).next().filter(|key| is_plain_word(key))
}

/// Serde's messages quote the offending value, which may be a key pasted in the wrong place.
fn without_values(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected").unwrap_or((message, ""));
    let found = match found.split_once(['"', '`']) {
        Some((kind, value)) if kind.starts_with("unknown") || kind.starts_with("invalid") => {
            let is_name = kind.starts_with("unknown") && is_plain_word(value.trim_end_matches('`'));
            if is_name { found } else { kind.trim_end() }
        }
        _ => found,
    };
    let found =
        found.replace("unknown field", "unknown key").replace("missing field", "missing key");
    if expected.is_empty() { found } else { format!("{found}, expected{expected}") }
}

/// Whether text is too short and simple to be a credential, and so can be shown.
pub(super) fn is_plain_word(text: &str) -> bool {
    (1..=24).contains(&text.len())
        && !text.starts_with("sk-")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        && text.bytes().filter(u8::is_ascii_digit).count() <= 4
}
