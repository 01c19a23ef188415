//! Checks of the parsers against independent references, shared by the property tests and the
//! fuzz targets. Each panics on a disagreement.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value as Tree;

use super::event_stream::Decoder;
use super::json::{Document, Parser, Splice, SyntaxError, Value, scans_alike_everywhere};
use super::sse::{Event, Framer};

/// The scanner accepts what `serde_json` accepts, and edits give what editing its tree gives.
/// `choices` drives the edits.
pub fn check_json(text: &[u8], choices: &[u8]) {
    assert!(scans_alike_everywhere(text));
    let result = Parser::default().parse(text).map(drop);
    let reference = std::str::from_utf8(text)
        .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
    if result != Err(SyntaxError::TooDeep) {
        assert_eq!(result.is_ok(), reference, "{result:?}");
    }

    // A tree cannot hold lone surrogates or numbers beyond a float, although JSON can.
    let Ok(mut tree) = serde_json::from_slice::<Tree>(text) else { return };
    let document = Document::parse(Bytes::copy_from_slice(text)).expect("it was just accepted");
    assert_eq!(Splice::default().apply(document.text()).concat(), text);

    let (mut walked, mut expected) = (Vec::new(), Vec::new());
    document.root().walk(|object, key, value| {
        walked.push([object, key, value].map(Value::span));
        is_entered(key)
    });
    members_within(document.root(), &mut expected);
    assert_eq!(walked, expected);

    let mut splice = Splice::default();
    edit(document.root(), &mut tree, &mut splice, &mut choices.iter().copied());
    let edited = splice.apply(document.text()).concat();
    let parsed = serde_json::from_slice::<Tree>(&edited);
    assert_eq!(parsed.ok(), Some(tree), "{}", String::from_utf8_lossy(&edited));
}

/// What [`Value::walk`] should visit.
fn members_within(container: Value<'_>, found: &mut Vec<[Range<usize>; 3]>) {
    container.items().for_each(|item| members_within(item, found));
    for (key, value) in container.members() {
        found.push([container, key, value].map(Value::span));
        if is_entered(key) {
            members_within(value, found);
        }
    }
}

fn is_entered(key: Value<'_>) -> bool {
    key.raw().len() % 4 != 3
}

/// Makes the same edits to the document and to the tree, checking on the way that they read alike.
fn edit<'a>(
    value: Value<'a>,
    tree: &mut Tree,
    splice: &mut Splice<'a>,
    choices: &mut dyn Iterator<Item = u8>,
) {
    assert_eq!(value.as_str().as_deref(), tree.as_str());
    assert_eq!(value.decoded(), tree.as_str().unwrap_or_default().as_bytes());
    assert_eq!(value.as_bool(), tree.as_bool());
    assert!(tree.as_u64().is_none_or(|number| value.as_u64() == Some(number)));
    match tree {
        Tree::Object(members) => {
            for key in members.keys().cloned().collect::<Vec<_>>() {
                edit(value.get(&key), &mut members[&key], splice, choices);
                match choices.next().map(|choice| choice % 8) {
                    Some(0) => {
                        splice.remove(value, &key);
                        members.shift_remove(&key);
                    }
                    Some(1) => {
                        splice.set(value, &key, "[true]");
                        members[&key] = Tree::from([true]);
                    }
                    Some(2) => {
                        for (name, _) in value.members().filter(|(name, _)| name.is(&key)) {
                            splice.remove_child(value, name);
                        }
                        members.shift_remove(&key);
                    }
                    _ => {}
                }
            }
            if is_chosen(choices) && !value.get("n\"ew").exists() {
                splice.set(value, "n\"ew", "null");
                members.insert("n\"ew".into(), Tree::Null);
            }
        }
        Tree::Array(items) => {
            let is_number = |item: &Value<'_>| matches!(item.raw()[0], b'-' | b'0'..=b'9');
            let mut ours = value.items().filter(|item| !is_number(item));
            for item in items.iter_mut().filter(|item| !item.is_number()) {
                edit(ours.next().expect("an item is missing"), item, splice, choices);
            }
            assert!(ours.next().is_none());

            let mut kept_flags = Vec::new();
            let kept = splice.retain(value, |_, item| {
                let is_kept = is_number(&item) || !is_chosen(choices);
                kept_flags.extend((!is_number(&item)).then_some(is_kept));
                is_kept
            });
            let removed = kept_flags.iter().filter(|is_kept| !**is_kept).count();
            assert_eq!(kept + removed, value.items().count());
            let mut kept_flags = kept_flags.into_iter();
            items.retain(|item| item.is_number() || kept_flags.next() == Some(true));
            if is_chosen(choices) {
                splice.prepend(value, "{}");
                items.insert(0, Tree::Object(serde_json::Map::new()));
            }
            while is_chosen(choices) {
                splice.push(value, "false");
                items.push(Tree::Bool(false));
            }
        }
        Tree::String(text) if is_chosen(choices) => {
            splice.append(value, "\n\"é\\");
            text.push_str("\n\"é\\");
        }
        _ => {}
    }
}

fn is_chosen(choices: &mut dyn Iterator<Item = u8>) -> bool {
    choices.next().is_some_and(|choice| choice % 3 == 0)
}

/// Frames are the stream's own bytes, end only at blank lines, and do not depend on `cuts`.
pub fn check_sse(stream: &[u8], cuts: &[u8]) {
    let (whole, rest) = frames(stream, &mut std::iter::empty());
    assert_eq!([whole.concat(), rest.to_vec()].concat(), stream);
    assert_eq!(frames(stream, &mut cuts.iter().copied().cycle()), (whole.clone(), rest));

    for frame in whole {
        let text: String = frame.iter().map(|byte| char::from(*byte)).collect();
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines: Vec<_> = text.split_terminator('\n').collect();
        assert_eq!(
            lines.iter().position(|line| line.is_empty()),
            Some(lines.len() - 1),
            "{text:?}"
        );

        if let Event::Data { data, .. } = Event::parse(&frame) {
            let lines = text.strip_prefix("\u{ef}\u{bb}\u{bf}").unwrap_or(&text).split('\n');
            let values = lines
                .filter_map(|line| line.strip_prefix("data:").or((line == "data").then_some("")));
            let expected: Vec<_> =
                values.map(|value| value.strip_prefix(' ').unwrap_or(value)).collect();
            assert_eq!(
                data.iter().map(|byte| char::from(*byte)).collect::<String>(),
                expected.join("\n")
            );
        }
    }
}

fn frames(stream: &[u8], cuts: &mut dyn Iterator<Item = u8>) -> (Vec<Bytes>, Bytes) {
    let (mut framer, mut frames) = (Framer::new(usize::MAX), Vec::new());
    let mut rest = Bytes::copy_from_slice(stream);
    while !rest.is_empty() {
        let length = cuts.next().map_or(usize::MAX, |cut| usize::from(cut % 16) + 1);
        framer.push(rest.split_to(length.min(rest.len())));
        frames.extend(std::iter::from_fn(|| framer.next_frame().expect("there is no limit")));
    }
    (frames, framer.take_rest())
}

/// Each of AWS's frames gives at most one event, whatever it holds and wherever the stream is cut.
/// `contents` are the frames' headers and payloads. They get right lengths and checksums here, since
/// random bytes would never get past those.
pub fn check_event_stream(contents: &[(&[u8], &[u8])], tail: &[u8], cuts: &[u8]) {
    let mut stream = Vec::new();
    for (headers, payload) in contents {
        let lengths = [16 + headers.len() + payload.len(), headers.len()];
        let mut frame = lengths.map(|it| (it as u32).to_be_bytes()).concat();
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        frame.extend([*headers, *payload].concat());
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        stream.extend(frame);
    }
    stream.extend(tail);

    let decode = |cuts: &mut dyn Iterator<Item = u8>| {
        let (mut decoder, mut events, mut rest) =
            (Decoder::new(1 << 20, true), Vec::new(), &*stream);
        while !rest.is_empty() {
            let length = cuts.next().map_or(usize::MAX, |cut| usize::from(cut % 16) + 1);
            let piece;
            (piece, rest) = rest.split_at(length.min(rest.len()));
            events.extend(decoder.decode(piece));
        }
        (events, decoder.fault().ok_or(decoder.buffered()))
    };
    let (events, end) = decode(&mut std::iter::empty());
    assert_eq!(decode(&mut cuts.iter().copied().cycle()), (events.clone(), end));

    let (events, rest) = frames(&events, &mut std::iter::empty());
    assert!(rest.is_empty() && events.iter().all(|it| Event::parse(it) != Event::Foreign));
    // A tail of this length could be a frame of its own.
    if tail.len() < 16 {
        assert!(events.len() <= contents.len());
        assert_eq!(end == Err(0), events.len() == contents.len() && tail.is_empty());
    }
}
