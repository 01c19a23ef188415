//! A cursor into a validated text.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::{DETAIL, ESCAPED, KEY, Node, key_bit};

/// One value of a document, or the absence of one.
///
/// Every accessor is total: asking an absent value, or one of another type, gives an absent value
/// or `None`. Paths can therefore be chained and checked once at the end.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    text: &'a [u8],
    nodes: &'a [Node],
    index: usize,
}

impl<'a> Value<'a> {
    pub(super) fn root(text: &'a [u8], nodes: &'a [Node]) -> Self {
        Self { text, nodes, index: 0 }
    }

    /// The member named `key`. Of several, the last, as in most parsers.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let bit = key_bit(key.len(), key.bytes().next().unwrap_or(b'"'));
        let may_have = self.node().is_some_and(|node| node.marks & bit != 0);
        self.at(if may_have { self.find(key) } else { ABSENT })
    }

    /// This value if it is set, and otherwise `other`.
    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    /// An object's keys and values, in order.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(b'{');
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    /// Shows `visit` each member at any depth, in the order of the text: its object, its key and its value.
    /// `visit` says whether to go into that value. This is one pass over the index, with no recursion.
    #[inline]
    pub fn walk(self, mut visit: impl FnMut(Self, Self, Self) -> bool) {
        let (mut index, end) = (self.index, self.node().map_or(0, |node| node.next as usize));
        while let Some([node, value, ..]) = self.nodes.get(index..end) {
            if node.marks & KEY == 0 {
                index += 1;
                continue;
            }
            let object = self.at((node.marks & DETAIL) as usize);
            let goes_in = visit(object, self.at(index), self.at(index + 1));
            index = if goes_in { index + 2 } else { value.next as usize };
        }
    }

    /// An array's items, in order. A run of numbers appears as one item, with no numeric value.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    /// The same from the last to the first.
    pub fn items_backwards(self) -> impl Iterator<Item = Self> {
        let mut indices = Vec::with_capacity(self.inside(b'[').len().min(1024));
        indices.extend(self.items().map(|item| item.index as u32));
        indices.into_iter().rev().map(move |index| self.at(index as usize))
    }

    pub fn first(self) -> Self {
        self.items().next().unwrap_or(self.at(ABSENT))
    }

    /// A key that this object holds twice. Case is ignored, because Go's decoder ignores it.
    pub fn duplicate_key(self) -> Option<Cow<'a, str>> {
        fn folded(key: &[u8]) -> impl Iterator<Item = u8> {
            key.iter().map(u8::to_ascii_lowercase)
        }
        self.members().nth(1)?;
        let mut keys: smallvec::SmallVec<[_; 16]> =
            self.members().map(|(key, _)| (key.decoded(), key.index)).collect();
        keys.sort_unstable_by(|(a, _), (b, _)| {
            a.len().cmp(&b.len()).then_with(|| folded(a).cmp(folded(b)))
        });
        let pair = keys.windows(2).find(|pair| pair[0].0.eq_ignore_ascii_case(&pair[1].0))?;
        self.at(pair[0].1).as_str()
    }

    pub fn exists(self) -> bool {
        self.node().is_some()
    }

    /// Present and not `null`.
    pub fn is_set(self) -> bool {
        !matches!(self.first_byte(), None | Some(b'n'))
    }

    /// Set, and not an empty string, array or object.
    pub fn is_filled(self) -> bool {
        match self.first_byte() {
            Some(b'"') => self.raw().len() > 2,
            Some(bracket @ (b'{' | b'[')) => self.children(bracket).next().is_some(),
            _ => self.is_set(),
        }
    }

    pub fn is_object(self) -> bool {
        self.first_byte() == Some(b'{')
    }

    pub fn is_array(self) -> bool {
        self.first_byte() == Some(b'[')
    }

    pub fn is_string(self) -> bool {
        self.first_byte() == Some(b'"')
    }

    /// Whether this is the string `text`, however it is escaped.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        self.node().is_some_and(|node| self.spells(node, text))
    }

    /// The decoded string. One with a lone surrogate has no UTF-8 form, and keeps its escapes.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        if !self.is_string() {
            return None;
        }
        match self.unescaped() {
            Some(decoded) => Some(Cow::Owned(decoded)),
            None => simdutf8::basic::from_utf8(self.contents()).ok().map(Cow::Borrowed),
        }
    }

    /// The bytes of [`Self::as_str`], for a caller that only compares them. Empty for any other value.
    #[inline]
    pub fn decoded(self) -> Cow<'a, [u8]> {
        self.unescaped().map_or_else(|| self.contents().into(), |text| text.into_bytes().into())
    }

    pub fn as_bool(self) -> Option<bool> {
        match self.first_byte()? {
            b't' => Some(true),
            b'f' => Some(false),
            _ => None,
        }
    }

    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        self.is_number().then(|| parse(self.raw()))?
    }

    /// A whole number that is not negative, in any spelling (`2`, `2.0`, `2e3`). It saturates.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        self.is_number().then(|| whole_number(self.raw()))?
    }

    /// The value as the sender wrote it. Empty if absent.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        &self.text[self.span()]
    }

    /// [`Self::raw`] as text, to be copied into another document.
    pub fn json(self) -> &'a str {
        simdutf8::basic::from_utf8(self.raw()).unwrap_or_default()
    }

    /// [`Self::contents`] as text, to be copied between the quotes of another string.
    #[inline]
    pub fn escaped(self) -> &'a str {
        match self.contents() {
            [] => "",
            contents => simdutf8::basic::from_utf8(contents).unwrap_or_default(),
        }
    }

    /// What lies between a string's quotes, still escaped. Empty for any other value.
    #[inline]
    pub fn contents(self) -> &'a [u8] {
        match self.raw() {
            [b'"', contents @ .., b'"'] => contents,
            _ => &[],
        }
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        self.node().map_or(0..0, |node| node.start as usize..node.end as usize)
    }

    #[inline(never)]
    fn find(&self, key: &str) -> usize {
        let Range { start: mut index, end } = self.inside(b'{');
        let (nodes, mut found) = (&self.nodes[..end], ABSENT);
        while let Some([name, value, ..]) = nodes.get(index..) {
            if self.spells(name, key) {
                found = index + 1;
            }
            index = value.next as usize;
        }
        found
    }

    /// Whether a node of this document is the string `text`.
    #[inline(always)]
    fn spells(&self, node: &Node, text: &str) -> bool {
        let span = node.start as usize..node.end as usize;
        if node.marks & ESCAPED != 0 {
            return unescapes_to(&self.text[span], text);
        }
        span.len() == text.len() + 2
            && matches!(&self.text[span], [b'"', contents @ .., _] if contents == text.as_bytes())
    }

    /// `None` unless it is a string with escapes that can be decoded.
    #[inline]
    fn unescaped(self) -> Option<String> {
        (self.node()?.marks & ESCAPED != 0).then(|| unescape(self.raw()))?
    }

    #[inline]
    fn is_number(self) -> bool {
        matches!(self.first_byte(), Some(b'-' | b'0'..=b'9'))
    }

    fn children(self, bracket: u8) -> impl Iterator<Item = Self> {
        let Range { start: mut index, end } = self.inside(bracket);
        std::iter::from_fn(move || {
            let child = (index < end).then(|| self.at(index))?;
            index = child.node()?.next as usize;
            Some(child)
        })
    }

    /// The nodes within this value, if it opens with `bracket`.
    #[inline]
    fn inside(self, bracket: u8) -> Range<usize> {
        match self.node() {
            Some(node) if self.first_byte() == Some(bracket) => self.index + 1..node.next as usize,
            _ => 0..0,
        }
    }

    #[inline]
    fn first_byte(self) -> Option<u8> {
        self.text.get(self.node()?.start as usize).copied()
    }

    #[inline]
    fn node(self) -> Option<&'a Node> {
        self.nodes.get(self.index)
    }

    #[inline]
    fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }
}

#[inline(never)]
fn unescape(string: &[u8]) -> Option<String> {
    serde_json::from_slice(string).ok()
}

/// `string` has its quotes. No character takes more than six bytes for each of its own.
#[cold]
fn unescapes_to(string: &[u8], text: &str) -> bool {
    let is_kept_as_written = || string[1..string.len() - 1] == *text.as_bytes();
    string.len() <= 6 * text.len() + 2
        && unescape(string).map_or_else(is_kept_as_written, |own| own == text)
}

fn parse<T: std::str::FromStr>(number: &[u8]) -> Option<T> {
    std::str::from_utf8(number).ok()?.parse().ok()
}

fn whole_number(number: &[u8]) -> Option<u64> {
    let add_digit = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    number.iter().try_fold(0, add_digit).or_else(|| {
        parse::<f64>(number).filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64)
    })
}

const ABSENT: usize = usize::MAX;
