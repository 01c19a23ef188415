//! Edits to a document, applied by slicing the original bytes.
//!
//! The result is valid JSON whatever the combination of edits, provided that each inserted text is.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::{Value, quote};

/// A set of edits. Of two edits to one value the later wins, and an edit inside a value that is
/// itself replaced or removed has no effect.
#[derive(Debug, Default)]
pub struct Splice<'a> {
    replacements: Vec<Edit>,
    /// Containers that gain or lose children, by offset.
    containers: BTreeMap<usize, Box<ContainerEdit<'a>>>,
}

impl<'a> Splice<'a> {
    pub fn replace(&mut self, value: Value<'a>, json: impl Into<Bytes>) {
        if value.exists() {
            self.replacements.push(Edit { span: value.span(), text: json.into() });
        }
    }

    /// Replaces the member named `key`, or adds it after the others.
    pub fn set(&mut self, object: Value<'a>, key: &str, json: impl Into<String>) {
        let current = object.get(key);
        if current.exists() {
            self.replace(current, json.into());
        } else if object.is_object() {
            let mut name = quote(key);
            let added = &mut self.container_edit(object).added;
            added.retain(|member| !member.starts_with(&name));
            name.push(':');
            added.push(name + &json.into());
        }
    }

    /// Removes every member named `key`.
    pub fn remove(&mut self, object: Value<'a>, key: &str) {
        for (name, _) in object.members().filter(|(name, _)| name.is(key)) {
            self.container_edit(object).removed.push(name.span().start);
        }
    }

    /// Removes an array's item, or the member of an object whose key is `child`.
    pub fn remove_child(&mut self, container: Value<'a>, child: Value<'a>) {
        self.container_edit(container).removed.push(child.span().start);
    }

    /// Removes the items that `keep` rejects, and returns how many are left.
    pub fn retain(
        &mut self,
        array: Value<'a>,
        mut keep: impl FnMut(&mut Self, Value<'a>) -> bool,
    ) -> usize {
        let mut kept = 0;
        for item in array.items() {
            if keep(self, item) {
                kept += 1;
            } else {
                self.remove_child(array, item);
            }
        }
        kept
    }

    pub fn push(&mut self, array: Value<'a>, json: impl Into<String>) {
        if array.is_array() {
            self.container_edit(array).added.push(json.into());
        }
    }

    /// Puts an item before the others. Of several, only the last is kept.
    pub fn prepend(&mut self, array: Value<'a>, json: impl Into<String>) {
        if array.is_array() {
            self.container_edit(array).leading = Some(json.into());
        }
    }

    /// Adds text to the end of a string.
    pub fn append(&mut self, string: Value<'a>, text: &str) {
        if string.is_string() {
            let end = string.span().end;
            self.replacements
                .push(Edit { span: end - 1..end, text: Bytes::from(quote(text)).slice(1..) });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.replacements.is_empty() && self.containers.is_empty()
    }

    /// The edited document, as slices of `original` and the inserted texts.
    pub fn apply(self, original: &Bytes) -> Vec<Bytes> {
        let mut edits = self.replacements;
        // The sort is stable and the first edit of a span is the one that is kept.
        edits.reverse();
        for container_edit in self.containers.into_values() {
            container_edit.into_edits(&mut edits);
        }
        edits.sort_by_key(|edit| (edit.span.start, Reverse(edit.span.end)));

        let mut pieces = Vec::with_capacity(edits.len() * 2 + 1);
        let mut copied = 0;
        for edit in edits {
            if edit.span.start >= copied {
                pieces.push(original.slice(copied..edit.span.start));
                pieces.push(edit.text);
                copied = edit.span.end;
            }
        }
        pieces.push(original.slice(copied..));
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }

    fn container_edit(&mut self, container: Value<'a>) -> &mut ContainerEdit<'a> {
        self.containers.entry(container.span().start).or_insert_with(|| {
            Box::new(ContainerEdit {
                container,
                removed: Vec::new(),
                leading: None,
                added: Vec::new(),
            })
        })
    }
}

#[derive(Debug)]
struct Edit {
    span: Range<usize>,
    text: Bytes,
}

#[derive(Debug)]
struct ContainerEdit<'a> {
    container: Value<'a>,
    /// The offsets at which the removed children start.
    removed: Vec<usize>,
    leading: Option<String>,
    added: Vec<String>,
}

impl ContainerEdit<'_> {
    fn into_edits(mut self, edits: &mut Vec<Edit>) {
        self.removed.sort_unstable();
        let members =
            self.container.members().map(|(key, value)| key.span().start..value.span().end);
        let children = members.chain(self.container.items().map(Value::span));

        // A removed child takes the comma before it along, or the one after if it leads the rest.
        let mut any_kept = false;
        let mut previous_end = None;
        for child in children {
            let gap = previous_end.unwrap_or(child.start)..child.start;
            previous_end = Some(child.end);
            if self.removed.binary_search(&child.start).is_ok() {
                edits.push(Edit { span: gap.start..child.end, text: Bytes::new() });
            } else if !std::mem::replace(&mut any_kept, true) && !gap.is_empty() {
                edits.push(Edit { span: gap, text: Bytes::new() });
            }
        }

        if let Some(leading) = self.leading {
            let bracket = self.container.span().start;
            let text = format!("[{leading}{}", if any_kept { "," } else { "" });
            edits.push(Edit { span: bracket..bracket + 1, text: text.into() });
            any_kept = true;
        }
        if !self.added.is_empty() {
            let bracket = self.container.span().end - 1;
            let mut text = String::with_capacity(self.added.iter().map(|it| it.len() + 1).sum());
            for child in &self.added {
                text.extend(std::mem::replace(&mut any_kept, true).then_some(','));
                text.push_str(child);
            }
            edits.push(Edit { span: bracket..bracket, text: text.into() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Document;
    use super::*;

    fn edited(text: &'static str, edit: impl for<'a> Fn(&mut Splice<'a>, Value<'a>)) -> String {
        let document = Document::parse(Bytes::from_static(text.as_bytes())).unwrap();
        let mut splice = Splice::default();
        edit(&mut splice, document.root());
        String::from_utf8(splice.apply(document.text()).concat()).unwrap()
    }

    #[test]
    fn untouched_bytes_keep_their_spelling() {
        let text = r#"{ "z" : 1.50, "mod\u0065l": "a" ,"s":"\u00e9" }"#;
        let result = edited(text, |splice, root| splice.set(root, "model", "\"b\""));
        assert_eq!(result, r#"{ "z" : 1.50, "mod\u0065l": "b" ,"s":"\u00e9" }"#);
    }

    #[test]
    fn commas_follow_removals_and_additions() {
        let text = r#"{"a":1,"b":2,"c":3}"#;
        assert_eq!(edited(text, |splice, root| splice.remove(root, "a")), r#"{"b":2,"c":3}"#);
        assert_eq!(edited(text, |splice, root| splice.remove(root, "c")), r#"{"a":1,"b":2}"#);
        let replaced_all = edited(text, |splice, root| {
            ["a", "b", "c"].iter().for_each(|key| splice.remove(root, key));
            splice.set(root, "d", "4");
        });
        assert_eq!(replaced_all, r#"{"d":4}"#);
    }

    #[test]
    fn arrays_gain_and_lose_items_at_both_ends() {
        for (kept, expected) in [("a", r#"[0,"a\n",9]"#), ("b", r#"[0,"b\n",9]"#), ("", "[0,9]")] {
            let result = edited(r#"["a","b"]"#, |splice, root| {
                splice.retain(root, |splice, item| {
                    splice.append(item, "\n");
                    item.is(kept)
                });
                splice.prepend(root, "0");
                splice.push(root, "9");
            });
            assert_eq!(result, expected);
        }
    }
}
