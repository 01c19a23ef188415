//! Finds the end of a string, which is where nearly all of an agent's request lies.
//!
//! Blocks are compared with `wide`: SSE2 or NEON where the target has them as a baseline, and plain
//! arithmetic elsewhere.

use wide::u8x16;

/// Validates the string whose contents begin at `at`.
///
/// Returns the offset past its closing quote and whether it holds an escape, or else the offset of
/// the first byte that is wrong.
#[inline]
pub(super) fn skip(text: &[u8], mut at: usize) -> Result<(usize, bool), usize> {
    let mut escaped = false;
    while at < text.len() {
        let base = at;
        let mut stops = stops(&text[base..]);
        at += BLOCK;
        while stops != 0 {
            let offset = stops.trailing_zeros() as usize;
            let stop = base + offset;
            match text.get(stop) {
                Some(b'"') => return Ok((stop + 1, escaped)),
                Some(b'\\') => {
                    escaped = true;
                    at = at.max(escape_end(text, stop)?);
                    // The escaped byte may itself be a quote or a backslash.
                    stops &= !(0b11 << offset);
                }
                _ => return Err(stop),
            }
        }
    }
    Err(text.len())
}

#[inline]
fn escape_end(text: &[u8], backslash: usize) -> Result<usize, usize> {
    match text.get(backslash + 1) {
        Some(&byte) if SHORT_ESCAPES[usize::from(byte)] => Ok(backslash + 2),
        Some(b'u') => match text.get(backslash + 2..backslash + 6) {
            Some(digits) if digits.iter().all(u8::is_ascii_hexdigit) => Ok(backslash + 6),
            _ => Err(backslash),
        },
        _ => Err(backslash + 1),
    }
}

/// A bit for each quote, backslash and control character in the first block of `text`.
#[inline]
fn stops(text: &[u8]) -> u64 {
    let mut padded = [b' '; BLOCK];
    let block = text.first_chunk::<BLOCK>().unwrap_or_else(|| {
        padded[..text.len()].copy_from_slice(text);
        &padded
    });
    let (lanes, _) = block.as_chunks::<16>();
    lanes.iter().enumerate().fold(0, |bits, (index, lane)| {
        let lane = u8x16::from_array(*lane);
        let found = lane.simd_eq(u8x16::splat(b'"'))
            | lane.simd_eq(u8x16::splat(b'\\'))
            | lane.min(u8x16::splat(0x1f)).simd_eq(lane);
        bits | u64::from(found.to_bitmask()) << (index * 16)
    })
}

const BLOCK: usize = 64;

/// A table, because the letter after a backslash is too varied for a branch to predict.
const SHORT_ESCAPES: [bool; 256] = {
    let letters = br#""\/bfnrt"#;
    let mut table = [false; 256];
    let mut index = 0;
    while index < letters.len() {
        table[letters[index] as usize] = true;
        index += 1;
    }
    table
};
