//! Finds the ends of strings, which is where nearly all of an agent's request lies.
//!
//! A block of 64 bytes becomes a few masks with one bit for each byte, and common escapes are checked
//! by arithmetic on those. So source code, with an escape every few bytes, costs what prose does,
//! and the short strings that share a block cost one look at it.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

/// Goes through the strings of one text, in order.
pub(super) struct Strings<'a, S: Simd> {
    simd: S,
    text: &'a [u8],
    /// Where the block that the masks describe begins.
    base: usize,
    /// Quotes that are not escaped, and what needs a closer look: controls and rare escapes.
    stops: u64,
    quotes: u64,
    /// The bytes that follow a backslash which begins an escape.
    escaped: u64,
    /// 1 if that goes for the first byte of the next block.
    carry: u64,
    /// All the blocks so far, ORed together.
    seen: u8x64<S>,
}

impl<'a, S: Simd> Strings<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, text: &'a [u8]) -> Self {
        let seen = u8x64::splat(simd, 0);
        let mut strings =
            Self { simd, text, base: 0, stops: 0, quotes: 0, escaped: 0, carry: 0, seen };
        strings.load(0, 0);
        strings
    }

    /// Validates the string whose contents begin at `start`, except for its encoding.
    ///
    /// Returns the offset past its closing quote and whether it holds an escape, or else the offset
    /// of the first byte that is wrong.
    #[inline(always)]
    pub fn skip(&mut self, start: usize) -> Result<(usize, bool), usize> {
        if start - self.base >= BLOCK {
            self.load(start - start % BLOCK, 0);
        }
        let ahead = u64::MAX << (start - self.base);
        let (mut stops, mut escaped, mut has_escapes) =
            (self.stops & ahead, self.escaped & ahead, false);
        loop {
            while stops == 0 {
                if self.base + BLOCK >= self.text.len() {
                    return Err(self.text.len());
                }
                has_escapes |= escaped != 0;
                self.load(self.base + BLOCK, self.carry);
                (stops, escaped) = (self.stops, self.escaped);
            }
            let (at, bit) =
                (self.base + stops.trailing_zeros() as usize, stops & stops.wrapping_neg());
            if bit & self.quotes != 0 {
                return Ok((at + 1, has_escapes || escaped & (bit - 1) != 0));
            }
            if bit & escaped == 0 {
                return Err(at);
            }
            check_rare_escape(self.text, at)?;
            stops ^= bit;
        }
    }

    /// Whether the strings so far are certain to be ASCII.
    #[inline(always)]
    pub fn are_ascii(&self) -> bool {
        self.seen.simd_gt(0x7f).all_false()
    }

    #[inline(always)]
    fn load(&mut self, base: usize, carry: u64) {
        let rest = &self.text[base..];
        let block = match rest.first_chunk() {
            Some(bytes) => u8x64::load_array_ref(self.simd, bytes),
            None => u8x64::load_array(self.simd, padded(rest)),
        };
        let (quotes, backslashes) = (block.simd_eq(b'"'), block.simd_eq(b'\\'));
        let letters = block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r');
        let common = (quotes | backslashes | letters).to_bitmask();
        let backslashes = backslashes.to_bitmask();

        self.escaped = escape_leaders(backslashes & !carry) << 1 | carry;
        // Not taken from the leaders, so that the next block need not wait for them.
        self.carry = match backslashes.leading_ones() {
            u64::BITS => carry,
            last_run => u64::from(last_run % 2),
        };
        self.quotes = quotes.to_bitmask() & !self.escaped;
        self.stops = self.quotes | block.simd_lt(b' ').to_bitmask() | self.escaped & !common;
        (self.base, self.seen) = (base, self.seen | block);
    }
}

/// The backslashes that begin an escape: the first, third and so on of each run.
#[inline(always)]
fn escape_leaders(backslashes: u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let run_starts = backslashes & !(backslashes << 1);
    // Adding one at the start of a run carries all the way through it, and clears it.
    let odd_runs = backslashes & backslashes.wrapping_add(run_starts & EVEN);
    backslashes & (odd_runs ^ EVEN)
}

/// `letter` is the offset past the backslash.
#[inline(always)]
fn check_rare_escape(text: &[u8], letter: usize) -> Result<(), usize> {
    match text.get(letter..).unwrap_or_default() {
        [b'u', rest @ ..] => match rest.first_chunk::<4>() {
            Some(digits) if digits.iter().all(|digit| IS_HEX[usize::from(*digit)]) => Ok(()),
            _ => Err(letter - 1),
        },
        [b'/' | b'b' | b'f', ..] => Ok(()),
        _ => Err(letter),
    }
}

#[cold]
fn padded(end: &[u8]) -> [u8; BLOCK] {
    let mut block = [b' '; BLOCK];
    block[..end.len()].copy_from_slice(end);
    block
}

const BLOCK: usize = 64;

/// A table, because digits and letters alternate too freely for a branch to predict.
const IS_HEX: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = (byte as u8).is_ascii_hexdigit();
        byte += 1;
    }
    table
};
