//! Query strings, and the paging that every list shares.

use serde_json::{Value, json};

use crate::error::Refusal;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(own, value)| own == key && !value.is_empty())?;
        Some(value)
    }

    pub fn flag(&self, key: &str) -> Result<bool, Refusal> {
        let wrong = |_| Refusal::invalid(format!("`{key}` must be true or false."));
        self.get(key).map_or(Ok(false), str::parse).map_err(wrong)
    }

    pub fn limit(&self, default: usize) -> Result<usize, Refusal> {
        match self.get("limit").map(str::parse::<usize>) {
            None => Ok(default),
            Some(Ok(limit @ 1..)) => Ok(limit.min(MAX_LIMIT)),
            Some(_) => Err(Refusal::invalid("`limit` must be a whole number, 1 or more.")),
        }
    }

    /// The position after which the page starts, parsed by `read`.
    pub fn cursor<'a, T>(
        &'a self,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let wrong = || Refusal::invalid("`cursor` must be the `next_cursor` of an earlier page.");
        self.get("cursor").map(|cursor| read(cursor).ok_or_else(wrong)).transpose()
    }
}

/// One page of a list. `items` start after the cursor, and each is written as `show` gives it. If
/// there are more than `limit`, the page has a `next_cursor`.
pub(super) fn page<T>(
    name: &str,
    items: impl IntoIterator<Item = T>,
    limit: usize,
    cursor: impl FnOnce(&T) -> String,
    show: impl FnMut(T) -> Value,
) -> Value {
    let mut rest = items.into_iter();
    let items: Vec<_> = rest.by_ref().take(limit).collect();
    let next_cursor = rest.next().and(items.last()).map(cursor);
    json!({ name: Value::from_iter(items.into_iter().map(show)), "next_cursor": next_cursor })
}

pub(super) const DEFAULT_LIMIT: usize = 100;
pub(super) const MAX_LIMIT: usize = 1000;
