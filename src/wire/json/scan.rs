//! The validating pass. It accepts exactly RFC 8259 in UTF-8, within the limits below.
//!
//! It is compiled once for each set of vector instructions, and the best that the CPU has is picked
//! at run time. That takes one function, which is why it has no recursion and inlines its parts.

use fearless_simd::{Level, Simd, dispatch};

use super::string::Strings;

/// Where one value or key lies. Nodes are stored in document order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub start: u32,
    pub end: u32,
    /// The index of the first node that is not inside this one. Until it has closed, that of its parent.
    pub next: u32,
    /// For an object, the [`key_bit`] of each of its keys. For a key, [`KEY`] and the index of its object.
    /// A string that holds a backslash has [`ESCAPED`] as well.
    pub marks: u32,
}

pub(super) const ESCAPED: u32 = 1 << 31;
pub(super) const KEY: u32 = 1 << 30;
/// The marks below those two.
pub(super) const DETAIL: u32 = KEY - 1;

/// One of 30 bits that stands for a key, given its length and its first byte. Most keys that are asked
/// for are absent, and an object that lacks the bit need not be searched.
#[inline(always)]
pub(super) fn key_bit(length: usize, first: u8) -> u32 {
    // Two of the 32 remainders share a bit with others, so that the top two stay free.
    let bit = 1u32 << ((length + usize::from(first)) % 32);
    bit & DETAIL | bit >> 30
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("it is not valid UTF-8")]
    Encoding,
    #[error("it ends too early")]
    Truncated,
    #[error("unexpected character at byte {0}")]
    Unexpected(usize),
    #[error("it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it holds more than {MAX_NODES} keys and values, or 4 GiB")]
    TooLarge,
}

pub(super) fn scan(level: Level, text: &[u8], nodes: &mut Vec<Node>) -> Result<(), SyntaxError> {
    if u32::try_from(text.len()).is_err() {
        return Err(SyntaxError::TooLarge);
    }
    let scanned = dispatch!(level, simd => Scanner::new(simd, text, nodes).document());
    match scanned {
        Ok(Encoding::Ascii) => Ok(()),
        _ if simdutf8::basic::from_utf8(text).is_err() => Err(SyntaxError::Encoding),
        _ => scanned.map(drop),
    }
}

enum Encoding {
    Ascii,
    Unchecked,
}

struct Scanner<'a, S: Simd> {
    text: &'a [u8],
    at: usize,
    strings: Strings<'a, S>,
    nodes: &'a mut Vec<Node>,
    /// The innermost open object or array, and the bracket that will close it.
    container: u32,
    closer: u8,
    depth: usize,
}

impl<'a, S: Simd> Scanner<'a, S> {
    #[inline(always)]
    fn new(simd: S, text: &'a [u8], nodes: &'a mut Vec<Node>) -> Self {
        let strings = Strings::new(simd, text);
        Self { text, at: 0, strings, nodes, container: NO_NODE, closer: 0, depth: 0 }
    }

    #[inline(always)]
    fn document(mut self) -> Result<Encoding, SyntaxError> {
        loop {
            if self.closer == b'}' {
                self.key()?;
            }
            match self.peek() {
                Some(b'"') => _ = self.string(0)?,
                Some(bracket @ (b'{' | b'[')) => {
                    self.open(bracket)?;
                    if self.peek() != Some(self.closer) {
                        continue;
                    }
                }
                Some(b't') => self.literal(b"true")?,
                Some(b'f') => self.literal(b"false")?,
                Some(b'n') => self.literal(b"null")?,
                _ => self.numbers()?,
            }
            while self.depth > 0 && !self.eat(b',') {
                self.close()?;
            }
            if self.depth == 0 {
                let letters =
                    if self.strings.are_ascii() { Encoding::Ascii } else { Encoding::Unchecked };
                return if self.peek().is_none() { Ok(letters) } else { Err(self.unexpected()) };
            }
        }
    }

    #[inline(always)]
    fn key(&mut self) -> Result<(), SyntaxError> {
        if self.peek() != Some(b'"') {
            return Err(self.unexpected());
        }
        let start = self.at;
        let bits = match self.string(KEY | self.container)? {
            // An escape could spell any key.
            true => DETAIL,
            false => key_bit(self.at - start - 2, self.text[start + 1]),
        };
        self.nodes[self.container as usize].marks |= bits;
        if self.eat(b':') { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Says whether it holds an escape.
    #[inline(always)]
    fn string(&mut self, marks: u32) -> Result<bool, SyntaxError> {
        let start = self.at;
        match self.strings.skip(start + 1) {
            Ok((end, escaped)) => {
                self.at = end;
                self.push(start, if escaped { marks | ESCAPED } else { marks }).map(|()| escaped)
            }
            Err(at) => {
                self.at = at;
                Err(self.unexpected())
            }
        }
    }

    /// In an array, a run of numbers shares one node: embeddings hold millions, and nothing reads them.
    #[inline(always)]
    fn numbers(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        loop {
            self.number()?;
            let end = self.at;
            let goes_on = self.closer == b']'
                && self.eat(b',')
                && matches!(self.peek(), Some(b'-' | b'0'..=b'9'));
            if !goes_on {
                self.at = end;
                return self.push(start, 0);
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), SyntaxError> {
        self.skip_one(b"-");
        if !self.skip_one(b"0") {
            self.digits()?;
        }
        if self.skip_one(b".") {
            self.digits()?;
        }
        if self.skip_one(b"eE") {
            self.skip_one(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.unexpected()) } else { Ok(()) }
    }

    #[inline(always)]
    fn literal(&mut self, word: &[u8]) -> Result<(), SyntaxError> {
        let start = self.at;
        if !self.text[start..].starts_with(word) {
            return Err(self.unexpected());
        }
        self.at += word.len();
        self.push(start, 0)
    }

    #[inline(always)]
    fn open(&mut self, bracket: u8) -> Result<(), SyntaxError> {
        if self.depth == MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        let index = self.nodes.len();
        self.at += 1;
        self.push(self.at - 1, 0)?;
        self.nodes[index].next = std::mem::replace(&mut self.container, index as u32);
        (self.closer, self.depth) = (closer(bracket), self.depth + 1);
        Ok(())
    }

    #[inline(always)]
    fn close(&mut self) -> Result<(), SyntaxError> {
        if !self.eat(self.closer) {
            return Err(self.unexpected());
        }
        let next = self.nodes.len() as u32;
        let node = &mut self.nodes[self.container as usize];
        node.end = self.at as u32;
        self.container = std::mem::replace(&mut node.next, next);
        let parent = self.nodes.get(self.container as usize);
        self.closer = parent.map_or(0, |parent| closer(self.text[parent.start as usize]));
        self.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, start: usize, marks: u32) -> Result<(), SyntaxError> {
        if self.nodes.len() == MAX_NODES {
            return Err(SyntaxError::TooLarge);
        }
        let next = self.nodes.len() as u32 + 1;
        self.nodes.push(Node { start: start as u32, end: self.at as u32, next, marks });
        Ok(())
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        // A branch lets the processor go on before the byte has been loaded. An addition would not.
        if self.peek() != Some(byte) {
            return false;
        }
        self.at += 1;
        true
    }

    #[inline(always)]
    fn skip_one(&mut self, choices: &[u8]) -> bool {
        let found = self.text.get(self.at).is_some_and(|byte| choices.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn unexpected(&self) -> SyntaxError {
        if self.at < self.text.len() {
            SyntaxError::Unexpected(self.at)
        } else {
            SyntaxError::Truncated
        }
    }
}

fn closer(bracket: u8) -> u8 {
    if bracket == b'{' { b'}' } else { b']' }
}

const NO_NODE: u32 = u32::MAX;
const MAX_DEPTH: usize = 128;
/// Bounds the index at 32 MiB, whatever the text.
const MAX_NODES: usize = 1 << 21;
