//! Finds the stored objects that a request names.
//!
//! One table of keys serves every API, because compatible servers accept one API's parts in
//! another's request. Keys match in any case and every copy of a key counts, as some server may
//! read it so.

use std::borrow::Cow;

use crate::dialect::Api;
use crate::dialect::content::is_ordinary;
use crate::error::Refusal;
use crate::wire::json::Value;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference<'a> {
    pub id: Cow<'a, str>,
    /// Whether another upstream could do without the object, as it can without earlier reasoning.
    pub is_optional: bool,
    /// What names it, for an error's message.
    pub field: &'static str,
}

#[derive(Debug, Default)]
pub struct References<'a>(Vec<Reference<'a>>);

impl<'a> References<'a> {
    /// Each object comes once.
    pub fn of(api: Api, request: Value<'a>) -> Result<Self, Refusal> {
        let mut found = Self::default();
        request.walk(|object, key, value| {
            // Deeper down, an `input` is a tool's arguments.
            let is_history = key.is("input") && object.span() == request.span();
            is_history || found.read_member(object, key, value)
        });
        if let Some(format) = api.dialect().stored() {
            format.find_references(request, &mut found);
        }
        if found.0.len() > MAX_REFERENCES {
            return Err(Refusal::invalid(format!(
                "A request may refer to stored objects at most {MAX_REFERENCES} times."
            )));
        }
        found.0.sort_unstable();
        found.0.dedup_by(|later, first| later.id == first.id);
        Ok(found)
    }

    pub fn all(&self) -> &[Reference<'a>] {
        &self.0
    }

    pub fn has_container(&self) -> bool {
        let names = |field| matches!(field, "container" | "container_id" | "environment");
        self.0.iter().any(|it| names(it.field) && !it.is_optional)
    }

    /// `value` is an id, a list of ids, or an object with an `id`.
    pub fn add(&mut self, field: &'static str, value: Value<'a>, is_optional: bool) {
        let inside = value.members().filter(|(key, _)| Self::is_key(*key, "id")).map(|it| it.1);
        let ids = [value].into_iter().chain(value.items()).chain(inside).filter_map(Value::as_str);
        let room = (MAX_REFERENCES + 1).saturating_sub(self.0.len());
        let ids = ids.filter(|id| !id.is_empty()).take(room);
        self.0.extend(ids.map(|id| Reference { id, is_optional, field }));
    }

    pub fn is_key(key: Value<'_>, name: &str) -> bool {
        key.decoded().eq_ignore_ascii_case(name.as_bytes())
    }

    /// Says whether what is inside the value has still to be read.
    #[inline(always)]
    fn read_member(&mut self, owner: Value<'a>, key: Value<'a>, value: Value<'a>) -> bool {
        is_ordinary(key.contents()) || self.read_rare_member(owner, key, value)
    }

    fn read_rare_member(&mut self, owner: Value<'a>, key: Value<'a>, value: Value<'a>) -> bool {
        let name = key.decoded();
        if let Some(field) = FIELDS.iter().find(|it| it.as_bytes().eq_ignore_ascii_case(&name)) {
            // A call in the history only says where it ran.
            self.add(field, value, owner.get("type").contents().ends_with(b"_call"));
        }
        match key.contents() {
            // A prompt's variables are files or text, under any names.
            b"variables" => value.members().for_each(|(_, variable)| {
                variable.walk(|owner, key, value| self.read_member(owner, key, value));
            }),
            b"thread" => self.add("thread", value.get("previous_message_id"), false),
            // A tool's arguments, results and schema are data, whatever they look like.
            b"arguments" | b"args" | b"input" | b"input_examples" | b"input_schema" | b"json"
            | b"parameters" | b"properties" | b"response" | b"schema" => {}
            b"result" if value.is_object() => {}
            // Labels, and citations of files, attach nothing.
            b"annotations" | b"citations" | b"client_metadata" | b"metadata" | b"results" => {}
            _ => return true,
        }
        false
    }
}

const FIELDS: [&str; 7] = [
    "container",
    "container_id",
    "conversation",
    "file_id",
    "file_ids",
    "previous_interaction_id",
    "previous_response_id",
];
const MAX_REFERENCES: usize = 10_000;
