//! JSON that is read in place and edited by splicing.
//!
//! One pass validates a text and notes where each value lies. Nothing is decoded until it is asked
//! for, and a [`Splice`] leaves every byte that it was not told to change as the sender wrote it.

mod scan;
mod splice;
mod string;
mod value;

use bytes::Bytes;
use fearless_simd::Level;

use self::scan::Node;
pub use self::scan::SyntaxError;
pub use self::splice::Splice;
pub use self::value::Value;

/// A validated text together with its index.
#[derive(Debug, Default)]
pub struct Document {
    text: Bytes,
    nodes: Vec<Node>,
}

impl Document {
    pub fn parse(text: Bytes) -> Result<Self, SyntaxError> {
        let mut nodes = Vec::with_capacity((text.len() / 32).clamp(64, 4096));
        scan::scan(Level::new(), &text, &mut nodes)?;
        Ok(Self { text, nodes })
    }

    pub fn root(&self) -> Value<'_> {
        Value::root(&self.text, &self.nodes)
    }

    pub fn text(&self) -> &Bytes {
        &self.text
    }

    /// The memory that the index takes, beyond the text.
    pub fn index_size(&self) -> usize {
        self.nodes.capacity() * size_of::<Node>()
    }
}

/// An index that is reused from one text to the next, as for the events of a stream.
#[derive(Debug, Default)]
pub struct Parser {
    nodes: Vec<Node>,
}

impl Parser {
    pub fn parse<'a>(&'a mut self, text: &'a [u8]) -> Result<Value<'a>, SyntaxError> {
        self.nodes.clear();
        // One large event must not pin its index for the rest of a long stream.
        self.nodes.shrink_to(128);
        scan::scan(Level::new(), text, &mut self.nodes)?;
        Ok(Value::root(text, &self.nodes))
    }
}

/// Whether the scanner finds the same with every set of instructions that this CPU has.
#[cfg(any(test, fuzzing))]
pub(super) fn scans_alike_everywhere(text: &[u8]) -> bool {
    let scanned = |level| {
        let mut nodes = Vec::new();
        scan::scan(level, text, &mut nodes).map(|()| nodes)
    };
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let between = [best.as_sse4_2().map(Level::Sse4_2), best.as_avx2().map(Level::Avx2)];
    #[cfg(not(target_arch = "x86_64"))]
    let between = [None];
    let expected = scanned(Level::baseline());
    between.into_iter().flatten().chain([best]).all(|level| scanned(level) == expected)
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string can always be written")
}
