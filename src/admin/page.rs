//! Query strings, and the paging that every list shares.

use serde_json::{Value, json};

use crate::error::Refusal;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        let decode =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(key, value)| (decode(key), decode(value))).collect())
    }

    /// An empty value is as good as none.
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
            Some(Ok(limit @ 1..)) => Ok(limit.min(LARGEST_PAGE)),
            Some(_) => Err(Refusal::invalid("`limit` must be a whole number, 1 or more.")),
        }
    }

    /// The place after which the page starts, as `read` makes it out.
    pub fn cursor<'a, T>(
        &'a self,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let wrong = || Refusal::invalid("`cursor` must be the `next_cursor` of an earlier page.");
        self.get("cursor").map(|cursor| read(cursor).ok_or_else(wrong)).transpose()
    }
}

/// `items` start after the cursor. If there are more than `limit`, another page follows.
pub(super) fn page(
    name: &str,
    mut items: Vec<Value>,
    limit: usize,
    cursor: impl FnOnce(&Value) -> String,
) -> Value {
    let has_more = items.len() > limit;
    items.truncate(limit);
    let next_cursor = items.last().filter(|_| has_more).map(cursor);
    json!({ name: items, "next_cursor": next_cursor })
}

pub(super) fn text<'a>(item: &'a Value, key: &str) -> &'a str {
    item[key].as_str().unwrap_or_default()
}

pub(super) const USUAL_PAGE: usize = 100;
pub(super) const LARGEST_PAGE: usize = 1000;
