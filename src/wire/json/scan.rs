//! The validating pass. It accepts exactly RFC 8259 in UTF-8, within the limits below.

use super::string;

/// Where one value or key lies. Nodes are stored in document order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub start: u32,
    pub end: u32,
    /// The index of the first node that is not inside this one.
    pub next: u32,
    /// Whether a string holds a backslash.
    pub escaped: bool,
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

pub(super) fn scan(text: &[u8], nodes: &mut Vec<Node>) -> Result<(), SyntaxError> {
    if u32::try_from(text.len()).is_err() {
        return Err(SyntaxError::TooLarge);
    }
    simdutf8::basic::from_utf8(text).map_err(|_| SyntaxError::Encoding)?;

    let mut scanner = Scanner { text, at: 0, nodes };
    scanner.value(0)?;
    match scanner.peek() {
        None => Ok(()),
        Some(_) => Err(scanner.unexpected()),
    }
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    nodes: &'a mut Vec<Node>,
}

impl Scanner<'_> {
    fn value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(SyntaxError::TooDeep),
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b't') => self.literal(b"true"),
            Some(b'f') => self.literal(b"false"),
            Some(b'n') => self.literal(b"null"),
            _ => {
                let start = self.at;
                self.number()?;
                self.push(start, false)
            }
        }
    }

    fn object(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let index = self.open()?;
        if self.peek() != Some(b'}') {
            loop {
                if self.peek() != Some(b'"') {
                    return Err(self.unexpected());
                }
                self.string()?;
                if !self.eat(b':') {
                    return Err(self.unexpected());
                }
                self.value(depth)?;
                if !self.eat(b',') {
                    break;
                }
            }
        }
        self.close(index, b'}')
    }

    /// A run of numbers shares one node: embeddings hold millions, and nothing reads them.
    fn array(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let index = self.open()?;
        if self.peek() != Some(b']') {
            let mut in_run = false;
            loop {
                let is_number = matches!(self.peek(), Some(b'-' | b'0'..=b'9'));
                if in_run && is_number {
                    self.number()?;
                    let run = self.nodes.len() - 1;
                    self.nodes[run].end = self.at as u32;
                } else {
                    self.value(depth)?;
                }
                in_run = is_number;
                if !self.eat(b',') {
                    break;
                }
            }
        }
        self.close(index, b']')
    }

    fn string(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        match string::skip(self.text, start + 1) {
            Ok((end, escaped)) => {
                self.at = end;
                self.push(start, escaped)
            }
            Err(at) => {
                self.at = at;
                Err(self.unexpected())
            }
        }
    }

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

    fn digits(&mut self) -> Result<(), SyntaxError> {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.unexpected()) } else { Ok(()) }
    }

    fn literal(&mut self, word: &[u8]) -> Result<(), SyntaxError> {
        let start = self.at;
        if !self.text[start..].starts_with(word) {
            return Err(self.unexpected());
        }
        self.at += word.len();
        self.push(start, false)
    }

    fn open(&mut self) -> Result<usize, SyntaxError> {
        self.at += 1;
        self.push(self.at - 1, false)?;
        Ok(self.nodes.len() - 1)
    }

    fn close(&mut self, index: usize, bracket: u8) -> Result<(), SyntaxError> {
        if !self.eat(bracket) {
            return Err(self.unexpected());
        }
        self.nodes[index].end = self.at as u32;
        self.nodes[index].next = self.nodes.len() as u32;
        Ok(())
    }

    #[inline]
    fn push(&mut self, start: usize, escaped: bool) -> Result<(), SyntaxError> {
        if self.nodes.len() == MAX_NODES {
            return Err(SyntaxError::TooLarge);
        }
        let next = self.nodes.len() as u32 + 1;
        self.nodes.push(Node { start: start as u32, end: self.at as u32, next, escaped });
        Ok(())
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn skip_one(&mut self, choices: &[u8]) -> bool {
        let found = self.text.get(self.at).is_some_and(|byte| choices.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[cold]
    fn unexpected(&self) -> SyntaxError {
        if self.at < self.text.len() {
            SyntaxError::Unexpected(self.at)
        } else {
            SyntaxError::Truncated
        }
    }
}

const MAX_DEPTH: usize = 128;
/// Bounds the index at 32 MiB, whatever the text.
const MAX_NODES: usize = 1 << 21;
