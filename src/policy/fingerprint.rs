//! A hash of a tool's arguments or result that leaves out what changes on every call anyway.
//!
//! Less is left out of arguments than of results. An id in a result is usually a receipt, while an
//! id in the arguments says which thing is being worked on.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};

use crate::wire::json::{Parser, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Arguments,
    Result,
}

pub(super) fn of(value: Value<'_>, part: Part) -> u64 {
    hash(value, part, MAX_NESTED_TEXTS)
}

/// `texts` is how many more times a string may be opened as JSON.
fn hash(value: Value<'_>, part: Part, texts: u8) -> u64 {
    let mut hasher = DefaultHasher::new();
    let only_block = value.first();
    if only_block.get("type").contents().ends_with(b"text") && value.items().nth(1).is_none() {
        // Clients turn a string into a block when they mark it for caching.
        return hash(only_block.get("text"), part, texts);
    } else if value.is_object() {
        // A sum, because the order of keys means nothing.
        let members = value.members().filter_map(|(key, member)| {
            let key = key.as_str().filter(|key| !is_incidental_key(key, part))?;
            let mut hasher = DefaultHasher::new();
            (key, hash(member, part, texts)).hash(&mut hasher);
            Some(hasher.finish())
        });
        members.fold(0, u64::wrapping_add).hash(&mut hasher);
    } else if value.is_array() {
        value.items().for_each(|item| hash(item, part, texts).hash(&mut hasher));
    } else {
        let text = value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.raw()));
        if texts > 0
            && text.trim_start().starts_with(['{', '['])
            && let Ok(nested) = Parser::default().parse(text.as_bytes())
        {
            return hash(nested, part, texts - 1);
        }
        match part {
            Part::Arguments => text.hash(&mut hasher),
            Part::Result => hash_words(&text, &mut hasher),
        }
    }
    hasher.finish()
}

fn hash_words(text: &str, hasher: &mut DefaultHasher) {
    let is_gap = |letter: char| !letter.is_alphanumeric() && !"_-.:+".contains(letter);
    let mut is_labelled = false;
    for piece in text.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap).trim_end_matches(['.', ':']);
        let gap = &piece[word.len()..];
        if !word.is_empty() {
            if !is_labelled && !is_incidental_word(word) {
                word.hash(hasher);
            }
            is_labelled = gap.starts_with([':', '=']) && is_incidental_key(word, Part::Result);
        }
        is_labelled &= !gap.ends_with('\n');
        gap.hash(hasher);
    }
}

fn is_incidental_key(key: &str, part: Part) -> bool {
    let spells = |name: &&str| {
        let letters = key.bytes().filter(u8::is_ascii_alphanumeric);
        letters.map(|letter| letter.to_ascii_lowercase()).eq(name.bytes())
    };
    PER_CALL_KEYS.iter().any(spells)
        || part == Part::Result
            && (RECEIPT_KEYS.iter().any(spells)
                || RECEIPT_ENDINGS.iter().any(|end| key.ends_with(end)))
}

/// A time of day, a count of seconds since 1970, a UUID, or a random token.
fn is_incidental_word(word: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_clock = |bytes: &[u8]| {
        bytes[2] == b':' && [0, 1, 3, 4].iter().all(|at| bytes[*at].is_ascii_digit())
    };
    let whole = word.split('.').next().unwrap_or(word);
    let is_epoch = matches!(whole.len(), 10 | 13 | 16 | 19)
        && whole.starts_with(['1', '2'])
        && is_digits(whole);
    let is_uuid = word.len() == 36 && word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let is_random = |run: &str| {
        let switches =
            run.as_bytes().windows(2).filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit());
        run.len() >= 12
            && run.is_ascii()
            && (switches.count() >= 3 || run.bytes().all(|it| it.is_ascii_hexdigit()))
            && !is_digits(run)
    };
    word.as_bytes().windows(5).any(is_clock)
        || is_epoch
        || is_uuid
        || word.split(['_', '-', '.', ':']).any(is_random)
}

const MAX_NESTED_TEXTS: u8 = 2;
/// In lower case and without separators.
const PER_CALL_KEYS: &[&str] = &[
    "nonce",
    "timestamp",
    "ts",
    "requestid",
    "reqid",
    "traceid",
    "correlationid",
    "callid",
    "toolcallid",
    "idempotencykey",
    "cachecontrol",
];
const RECEIPT_KEYS: &[&str] = &[
    "id",
    "uuid",
    "pid",
    "time",
    "now",
    "elapsed",
    "duration",
    "durationseconds",
    "latency",
    "took",
];
const RECEIPT_ENDINGS: &[&str] =
    &["_id", "-id", "Id", "ID", "_at", "At", "_time", "Time", "_ms", "Ms"];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn same(part: Part, a: serde_json::Value, b: serde_json::Value) -> bool {
        let [a, b] =
            [a, b].map(|it| of(Parser::default().parse(it.to_string().as_bytes()).unwrap(), part));
        a == b
    }

    #[test]
    fn a_result_is_the_same_but_for_its_receipts() {
        for (a, b) in [
            (r#"{"ok":false,"id":1,"created_at":5}"#, r#"{"created_at":6, "id":2, "ok":false}"#),
            ("failed at 2026-01-02T10:00:01Z.", "failed at 2026-01-02T10:07:59Z."),
            ("[1767348001.25] no route", "[1767348002.5] no route"),
            ("Chunk ID: a1\nWall time: 0.1 seconds", "Chunk ID: b2\nWall time: 0.25 seconds"),
            ("error (req_011CT9xk2Lm8Pq4z)", "error (req_011CU3ab7Yt1Vw9r)"),
            (
                "job 123e4567-e89b-12d3-a456-426614174000",
                "job 00000000-0000-4000-8000-000000000001",
            ),
        ] {
            assert!(same(Part::Result, json!(a), json!(b)), "{a}");
        }
        let cached =
            json!([{"type": "text", "text": "no", "cache_control": {"type": "ephemeral"}}]);
        assert!(same(Part::Result, json!("no"), cached));
    }

    #[test]
    fn a_result_that_advances_is_not() {
        for (a, b) in [
            ("running, 41%", "running, 42%"),
            (r#"{"id":1,"done":3}"#, r#"{"id":2,"done":4}"#),
            ("[###  ]", "[#### ]"),
            ("id:\n3 left", "id:\n2 left"),
            ("wrote chapter12.txt", "wrote chapter13.txt"),
            ("第一步", "第二步"),
        ] {
            assert!(!same(Part::Result, json!(a), json!(b)), "{a}");
        }
    }

    #[test]
    fn arguments_keep_the_ids_that_name_their_subject() {
        assert!(same(
            Part::Arguments,
            json!(r#"{"q":"x","nonce":1}"#),
            json!(r#"{"nonce":2, "q":"x"}"#)
        ));
        assert!(!same(Part::Arguments, json!({"order_id": 1}), json!({"order_id": 2})));
        assert!(!same(Part::Arguments, json!({"from": "10:00"}), json!({"from": "11:00"})));
    }
}
