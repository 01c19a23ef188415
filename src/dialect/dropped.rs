//! The names of what was left out of a request or a reply, for its decision record.

use crate::wire::json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dropped(Vec<String>);

impl Dropped {
    /// A name can come from a client, so only one that looks like a field's is kept as it is.
    pub fn add(&mut self, name: &str) {
        let is_field = name.len() <= 48
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
        self.push(if is_field && !name.is_empty() { name } else { "unknown" });
    }

    /// The same for one of Anthropic's betas, whose names are words and a date.
    pub fn add_beta(&mut self, name: &str) {
        let is_beta = name.len() <= 48
            && name
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        self.push(&["anthropic_beta.", if is_beta { name } else { "unknown" }].concat());
    }

    fn push(&mut self, name: &str) {
        if self.0.len() < MAX_NAMES && !self.0.iter().any(|known| known == name) {
            self.0.push(name.to_owned());
        }
    }

    /// Adds those of `keys` that `object` has a value for.
    pub fn add_filled(&mut self, object: Value<'_>, keys: &[&str]) {
        keys.iter().filter(|key| object.get(key).is_filled()).for_each(|key| self.add(key));
    }

    /// Adds every member of `object` that has a value and is not among those that were `read`.
    pub fn add_others(&mut self, prefix: &str, object: Value<'_>, read: &[&str]) {
        for (key, value) in object.members() {
            let name = key.contents();
            if !read.iter().any(|known| known.as_bytes() == name)
                && value.is_filled()
                && value.as_bool() != Some(false)
            {
                self.add(&[prefix, key.escaped()].concat());
            }
        }
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }
}

const MAX_NAMES: usize = 32;
