//! A hash of a tool's arguments or result that leaves out what changes on every call anyway.
//!
//! Less is left out of arguments than of results. An id in a result is usually newly generated,
//! but an id in the arguments says which thing is being worked on.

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
    let text = || value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.raw()));
    if let Some(text) = only_text(value) {
        return hash(text, part, texts);
    } else if value.raw().len() > 2 * EDGE_BYTES {
        hash_text(&text(), part, &mut hasher);
    } else if value.is_object() {
        // A sum, because the order of keys means nothing.
        let members = value.members().filter_map(|(key, member)| {
            let (key, mut hasher) = (key.as_str()?, DefaultHasher::new());
            let is_date = || is_date_key(&key) && str::from_utf8(member.raw()).is_ok_and(is_epoch);
            if is_countdown(&key) {
                member.raw().hash(&mut hasher);
            } else if is_volatile_key(&key, part) || part == Part::Result && is_date() {
                return None;
            } else {
                hash(member, part, texts).hash(&mut hasher);
            }
            key.hash(&mut hasher);
            Some(hasher.finish())
        });
        members.fold(0, u64::wrapping_add).hash(&mut hasher);
    } else if value.is_array() {
        value.items().for_each(|item| hash(item, part, texts).hash(&mut hasher));
    } else if value.is_string() {
        let text = text();
        if texts > 0
            && text.trim_start().starts_with(['{', '['])
            && let Ok(nested) = Parser::default().parse(text.as_bytes())
        {
            return hash(nested, part, texts - 1);
        }
        hash_text(&text, part, &mut hasher);
    } else {
        value.raw().hash(&mut hasher);
    }
    hasher.finish()
}

/// Clients turn a string into a list of one block when they mark it for caching.
fn only_text(blocks: Value<'_>) -> Option<Value<'_>> {
    let block = blocks.first();
    let is_plain = |key: Value<'_>| matches!(key.contents(), b"type" | b"text" | b"cache_control");
    let is_text = matches!(block.get("type").contents(), b"text" | b"input_text" | b"output_text")
        && blocks.items().nth(1).is_none()
        && block.members().all(|(key, _)| is_plain(key));
    Some(block.get("text")).filter(|text| is_text && text.is_string())
}

/// Reading words is slow, so the middle of a long result is taken as it is. That can hide a loop,
/// and cannot make one up.
fn hash_text(text: &str, part: Part, hasher: &mut DefaultHasher) {
    if part == Part::Arguments {
        return text.hash(hasher);
    } else if text.len() <= 2 * EDGE_BYTES {
        return hash_words(text, hasher);
    }
    // The cuts go by words, so that a generated id of another length does not move them.
    let is_break = |at: &usize| matches!(text.as_bytes()[*at], b' ' | b',' | b'\n');
    let head = |words| (0..EDGE_BYTES).filter(is_break).take(words).last().unwrap_or(0);
    let tail = |words| {
        let breaks = (text.len() - EDGE_BYTES..text.len()).rev().filter(is_break);
        breaks.take(words).last().unwrap_or(text.len())
    };
    hash_words(&text[..head(EDGE_WORDS)], hasher);
    hash_words(&text[tail(EDGE_WORDS)..], hasher);
    // A cut may separate a value from the word that shows it to be progress, so the pieces overlap.
    text[head(EDGE_WORDS - 4)..tail(EDGE_WORDS - 4)].hash(hasher);
}

fn hash_words(text: &str, hasher: &mut DefaultHasher) {
    let is_gap = |letter: char| !letter.is_alphanumeric() && !"_-.:+".contains(letter);
    let (mut context, mut end) = (Context::default(), 0);
    for piece in text.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap).trim_end_matches(['.', ':']);
        let (gap, rest) = (&piece[word.len()..], &text[end + word.len()..]);
        end += piece.len();
        if !word.is_empty() {
            if !context.is_volatile(word, rest) {
                word.hash(hasher);
            }
            let is_label = rest.trim_start_matches(['"', '\'', '\\']).starts_with([':', '=']);
            context = Context { before: [context.before[1], word], is_labelled: is_label };
        }
        if gap.ends_with(['\n', ',']) || gap.ends_with('\\') && text[end..].starts_with('n') {
            context = Context::default();
        }
        gap.hash(hasher);
    }
}

/// What leads up to a word in its line or clause.
#[derive(Default)]
struct Context<'a> {
    before: [&'a str; 2],
    /// Whether the last of those is a key, and so the word its value.
    is_labelled: bool,
}

impl Context<'_> {
    /// `rest` is the text after `word`.
    fn is_volatile(&self, word: &str, rest: &str) -> bool {
        let last = self.before[1];
        let is_noise = self.is_labelled && is_volatile_key(last, Part::Result)
            || last == "in" && is_measured_time(word)
            || is_epoch(word) && (!self.is_labelled || is_date_key(last))
            || is_clock_or_token(word) && !is_file_name(word);
        is_noise
            && !self.before.into_iter().any(is_countdown)
            && ![" left", " remaining"].iter().any(|next| rest.starts_with(next))
    }
}

fn is_volatile_key(key: &str, part: Part) -> bool {
    let normalised = normalised(key);
    // `start_timestamp` says which records are wanted.
    let has_per_call_suffix = PER_CALL_SUFFIXES
        .iter()
        .any(|end| normalised.strip_suffix(end).is_some_and(|stem| !RANGE_BOUNDS.contains(&stem)));
    has_per_call_suffix
        || PER_CALL_KEYS.contains(&&*normalised)
        || part == Part::Result
            && (GENERATED_KEYS.contains(&&*normalised)
                || GENERATED_SUFFIXES.iter().any(|end| key.ends_with(end)))
}

/// A key that may hold either a date or a count.
fn is_date_key(key: &str) -> bool {
    matches!(&*normalised(key), "at" | "date" | "epoch" | "created" | "updated" | "modified")
}

/// The time that is left is progress, unlike the time that has passed.
fn is_countdown(key: &str) -> bool {
    let normalised = normalised(key);
    normalised.contains("remaining")
        || normalised.contains("left")
        || key.split(['_', '-']).any(|word| word.eq_ignore_ascii_case("eta"))
        || key.strip_prefix("eta").is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

/// In lower case and without separators.
fn normalised(key: &str) -> String {
    key.chars().filter(|it| it.is_alphanumeric()).map(|it| it.to_ascii_lowercase()).collect()
}

/// As in "1 failed in 0.13s". Whole seconds are as likely to be a wait, as in "ready in 20s".
fn is_measured_time(word: &str) -> bool {
    let number = word.trim_end_matches(['m', 's']);
    number != word && number.split_once('.').is_some_and(|(a, b)| is_digits(a) && is_digits(b))
}

/// A count of seconds since 1970, or of their fractions.
fn is_epoch(word: &str) -> bool {
    let (whole, fraction) = word.split_once('.').unwrap_or((word, ""));
    matches!(whole.len(), 10 | 13 | 16 | 19)
        && whole.starts_with(['1', '2'])
        && is_digits(whole)
        && is_digits(fraction)
}

/// A time of day, a UUID, or a random token.
fn is_clock_or_token(word: &str) -> bool {
    let is_clock = |bytes: &[u8]| {
        bytes[2] == b':' && [0, 1, 3, 4].iter().all(|at| bytes[*at].is_ascii_digit())
    };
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
        || is_uuid
        || word.split(['_', '-', '.', ':']).any(is_random)
}

fn is_file_name(word: &str) -> bool {
    word.rsplit_once('.').is_some_and(|(_, extension)| {
        extension.len() <= 7 && extension.starts_with(|it: char| it.is_ascii_alphabetic())
    })
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

const MAX_NESTED_TEXTS: u8 = 2;
/// The most that is read word by word at each end of a long result.
const EDGE_BYTES: usize = 8 << 10;
const EDGE_WORDS: usize = 128;

const PER_CALL_SUFFIXES: &[&str] = &["nonce", "timestamp"];
const RANGE_BOUNDS: &[&str] =
    &["start", "end", "from", "to", "since", "until", "before", "after", "min", "max"];
const PER_CALL_KEYS: &[&str] = &[
    "ts",
    "requestedat",
    "requestid",
    "reqid",
    "traceid",
    "correlationid",
    "callid",
    "toolcallid",
    "idempotencykey",
    "cachecontrol",
];
const GENERATED_KEYS: &[&str] = &[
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
const GENERATED_SUFFIXES: &[&str] =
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
    fn results_that_differ_only_in_generated_ids_and_times_are_the_same() {
        for (a, b) in [
            (r#"{"ok":false,"id":1,"created_at":5}"#, r#"{"created_at":6, "id":2, "ok":false}"#),
            ("failed at 2026-01-02T10:00:01Z.", "failed at 2026-01-02T10:07:59Z."),
            ("[1767348001.25] no route", "[1767348002.5] no route"),
            ("Chunk ID: a1\nWall time: 0.1 seconds", "Chunk ID: b2\nWall time: 0.25 seconds"),
            ("{'error': 'no', 'request_id': 'r3'}", "{'error': 'no', 'request_id': 'r4'}"),
            (r#"Error: {"request_id":"r3","pid":7}"#, r#"Error: {"request_id":"r4","pid":8}"#),
            ("1 failed in 0.13s", "1 failed in 0.2s"),
            (r#"{"created":1767348001}"#, r#"{"created":1767348002}"#),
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
    fn results_that_show_progress_differ() {
        for (a, b) in [
            ("running, 41%", "running, 42%"),
            (r#"{"id":1,"done":3}"#, r#"{"id":2,"done":4}"#),
            ("[###  ]", "[#### ]"),
            ("id:\n3 left", "id:\n2 left"),
            ("wrote chapter12.txt", "wrote chapter13.txt"),
            (r#"[{"type":"text","content":"page 1"}]"#, r#"[{"type":"text","content":"page 2"}]"#),
            (r#"[{"type":"context","body":"1"}]"#, r#"[{"type":"context","body":"2"}]"#),
            (r#"[{"type":"text","text":"","page":1}]"#, r#"[{"type":"text","text":"","page":2}]"#),
            (r#"{"bytes_done":1100000000}"#, r#"{"bytes_done":1200000000}"#),
            ("{'bytes_done': 1100000000}", "{'bytes_done': 1200000000}"),
            (r#"{"remaining_time":50}"#, r#"{"remaining_time":40}"#),
            (r#"{"time_left_ms":50}"#, r#"{"time_left_ms":40}"#),
            (r#"{"eta":"00:50"}"#, r#"{"eta":"00:40"}"#),
            ("Remaining time: 50", "Remaining time: 40"),
            ("00:50 left", "00:40 left"),
            ("ready in 20s", "ready in 10s"),
            ("2 failed in 0.13s", "1 failed in 0.13s"),
            ("processed IMG2024a01b77.jpg", "processed IMG2024a02b77.jpg"),
            ("第一步", "第二步"),
        ] {
            assert!(!same(Part::Result, json!(a), json!(b)), "{a}");
        }
    }

    #[test]
    fn only_the_ends_of_a_long_result_are_searched_for_volatile_values() {
        let long = |[head, middle, tail]: [&str; 3]| {
            let filler = "ab çd ".repeat(EDGE_BYTES);
            json!(format!("{head} {filler}{middle} {filler}{tail}"))
        };
        let first = || long(["took: 1", "10:00:01", "10:00:01"]);
        assert!(same(Part::Result, first(), long(["took: 1.25", "10:00:01", "10:00:02"])));
        for other in [
            ["took: 1", "10:00:02", "10:00:01"],
            ["done: 1", "10:00:01", "10:00:01"],
            ["took: 1", "10:00:01", "done"],
        ] {
            assert!(!same(Part::Result, first(), long(other)), "{other:?}");
        }
    }

    #[test]
    fn arguments_lose_their_timestamps_and_keep_their_ranges() {
        let is_ignored = |key: &str| same(Part::Arguments, json!({key: 1}), json!({key: 2}));
        for key in ["requested_at", "client_timestamp", "requestNonce"] {
            assert!(is_ignored(key), "{key}");
        }
        assert!(!is_ignored("start_timestamp"));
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
