//! A cursor into a validated text.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::Node;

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
    pub fn get(self, key: &str) -> Self {
        let Range { start: mut index, end } = self.inside(b'{');
        let mut found = ABSENT;
        while let Some([name, value, ..]) = self.nodes.get(index..end) {
            let may_match = (name.end - name.start) as usize == key.len() + 2 || name.escaped;
            if may_match && self.at(index).is(key) {
                found = index + 1;
            }
            index = value.next as usize;
        }
        self.at(found)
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
        fn folded(key: &str) -> impl Iterator<Item = u8> {
            key.bytes().map(|byte| byte.to_ascii_lowercase())
        }
        let mut keys: smallvec::SmallVec<[_; 16]> =
            self.members().filter_map(|(key, _)| key.as_str()).collect();
        keys.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| folded(a).cmp(folded(b))));
        keys.windows(2)
            .find(|pair| pair[0].eq_ignore_ascii_case(&pair[1]))
            .map(|pair| pair[0].clone())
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
        match self.node() {
            Some(node) if node.escaped => self.as_str().is_some_and(|own| own == text),
            Some(node) => {
                (node.end - node.start) as usize == text.len() + 2
                    && self.is_string()
                    && self.contents() == text.as_bytes()
            }
            None => false,
        }
    }

    /// The decoded string. One with a lone surrogate has no UTF-8 form, and keeps its escapes.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        if !self.is_string() {
            return None;
        }
        if self.node()?.escaped
            && let Ok(decoded) = serde_json::from_slice::<String>(self.raw())
        {
            return Some(Cow::Owned(decoded));
        }
        simdutf8::basic::from_utf8(self.contents()).ok().map(Cow::Borrowed)
    }

    pub fn as_bool(self) -> Option<bool> {
        match self.first_byte()? {
            b't' => Some(true),
            b'f' => Some(false),
            _ => None,
        }
    }

    pub fn as_f64(self) -> Option<f64> {
        std::str::from_utf8(self.raw()).ok()?.parse().ok()
    }

    /// A whole number that is not negative, in any spelling (`2`, `2.0`, `2e3`). It saturates.
    pub fn as_u64(self) -> Option<u64> {
        let digits = std::str::from_utf8(self.raw()).ok()?;
        digits.parse().ok().or_else(|| {
            self.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|n| n as u64)
        })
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
    pub fn escaped(self) -> &'a str {
        simdutf8::basic::from_utf8(self.contents()).unwrap_or_default()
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

const ABSENT: usize = usize::MAX;
