//! Spots a key that was written where none belongs, such as in a URL's path or a model's name.
//!
//! This is the second guard. The first is that the value of a setting which is meant for a secret
//! is never written anywhere. No I/O and no clock.

pub fn may_be_in(text: &str) -> bool {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-' && it != '_').any(is_key)
}

/// Whether a variable's name says that it holds a secret.
pub fn is_named_by(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    name.split('_').any(|word| word.ends_with("KEY") || SECRET_WORDS.contains(&word))
}

fn is_key(word: &str) -> bool {
    let is_uuid = word.len() == 36 && word.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
    let is_random =
        |run: &str| run.len() >= 24 && run.chars().filter(char::is_ascii_digit).count() >= 2;
    is_uuid
        || word.starts_with("sk-")
        || (word.len() >= 20 && PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
        || word.split(['-', '_']).any(is_random)
}

const PREFIXES: &[&str] = &["AKIA", "ASIA", "AIza", "eyJ", "gsk_", "nvapi-", "sk_"];
const SECRET_WORDS: &[&str] = &["SECRET", "TOKEN", "PASSWORD", "PASS", "CREDENTIALS"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_told_from_long_names() {
        for key in ["sk-1234", "api_key:sk-abc", "/v1/0123456789abcdef0123456789abcdef/openai"] {
            assert!(may_be_in(key), "{key}");
        }
        for name in ["us.meta.llama4-maverick-17b-instruct-v1:0", "task-runner", "ASIA_API_KEY"] {
            assert!(!may_be_in(name), "{name}");
        }
    }
}
