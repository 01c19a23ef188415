//! Finds the end of a string, which is where nearly all of an agent's request lies.
//!
//! A block of 64 bytes becomes a few masks with one bit for each byte, and common escapes are checked
//! by arithmetic on those. So source code, with an escape every few bytes, costs what prose does.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

/// Validates the string whose contents begin at `start`.
///
/// Returns the offset past its closing quote and whether it holds an escape, or else the offset of
/// the first byte that is wrong.
#[inline(always)]
pub(super) fn skip(simd: impl Simd, text: &[u8], start: usize) -> Result<(usize, bool), usize> {
    let mut block = Block::load(simd, text, start);
    let first = block.quotes() | block.backslashes() | block.controls() | block.non_ascii();
    let end = start + first.trailing_zeros() as usize;
    if first != 0 && text.get(end) == Some(&b'"') {
        return Ok((end + 1, false));
    }

    let (mut base, mut starts_escaped) = (start, false);
    let (mut has_escapes, mut non_ascii) = (false, 0);
    loop {
        let (quotes, backslashes) = (block.quotes(), block.backslashes());
        let leaders = escape_leaders(backslashes & !u64::from(starts_escaped));
        let escaped = leaders << 1 | u64::from(starts_escaped);
        let common = quotes | backslashes | block.any_of(b"ntr");
        non_ascii |= block.non_ascii();

        let mut stops = (quotes | block.controls()) & !escaped | escaped & !common;
        while stops != 0 {
            let bit = stops & stops.wrapping_neg();
            let at = base + bit.trailing_zeros() as usize;
            if bit & escaped != 0 {
                check_rare_escape(text, at)?;
            } else if bit & quotes != 0 && (non_ascii == 0 || is_utf8(&text[start..at])) {
                return Ok((at + 1, has_escapes || backslashes & (bit - 1) != 0));
            } else {
                return Err(at);
            }
            stops ^= bit;
        }

        has_escapes |= backslashes != 0;
        starts_escaped = leaders >> (BLOCK - 1) != 0;
        base += BLOCK;
        if base >= text.len() {
            return Err(text.len());
        }
        block = Block::load(simd, text, base);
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
#[inline]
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

fn is_utf8(contents: &[u8]) -> bool {
    simdutf8::basic::from_utf8(contents).is_ok()
}

/// Up to 64 bytes of a text. In its masks, bits past the end of the text are clear.
struct Block<S: Simd> {
    bytes: u8x64<S>,
    /// How many of `bytes` come before the block. Near the end of a text, the load starts early.
    lead: usize,
}

impl<S: Simd> Block<S> {
    #[inline(always)]
    fn load(simd: S, text: &[u8], at: usize) -> Self {
        let rest = &text[at..];
        if let Some(bytes) = rest.first_chunk() {
            return Self { bytes: u8x64::load_array_ref(simd, bytes), lead: 0 };
        }
        if let Some(bytes) = text.last_chunk().filter(|_| !rest.is_empty()) {
            return Self { bytes: u8x64::load_array_ref(simd, bytes), lead: BLOCK - rest.len() };
        }
        let mut padded = [b' '; BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        Self { bytes: u8x64::load_array(simd, padded), lead: 0 }
    }

    #[inline(always)]
    fn quotes(&self) -> u64 {
        self.bytes.simd_eq(b'"').to_bitmask() >> self.lead
    }

    #[inline(always)]
    fn backslashes(&self) -> u64 {
        self.bytes.simd_eq(b'\\').to_bitmask() >> self.lead
    }

    #[inline(always)]
    fn controls(&self) -> u64 {
        self.bytes.simd_lt(b' ').to_bitmask() >> self.lead
    }

    #[inline(always)]
    fn non_ascii(&self) -> u64 {
        self.bytes.simd_gt(0x7f).to_bitmask() >> self.lead
    }

    #[inline(always)]
    fn any_of(&self, [a, b, c]: &[u8; 3]) -> u64 {
        let found = self.bytes.simd_eq(*a) | self.bytes.simd_eq(*b) | self.bytes.simd_eq(*c);
        found.to_bitmask() >> self.lead
    }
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
