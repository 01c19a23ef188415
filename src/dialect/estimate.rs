//! Token estimates, for reserving before a call and for charging one that reports no usage.
//!
//! No tokenizer is involved: they differ between providers, and would cost more than the rest of
//! the request.

use fearless_simd::{Level, dispatch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Operation;
use super::content::{self, Content, Media};
use crate::wire::json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Estimate {
    #[default]
    Typical,
    /// A token for every byte of text, which no byte-level tokenizer exceeds.
    Strict,
}

/// The size of some text, as JSON spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextSize {
    bytes: u64,
    /// Its typical tokens, in units of which one token has [`TOKEN`].
    weight: u64,
}

impl TextSize {
    /// A long text is judged by evenly spaced samples, so that its length costs no time.
    pub fn add(&mut self, text: &[u8]) {
        self.bytes += text.len() as u64;
        if text.len() <= BLOCK {
            self.weight += weigh(text);
            return;
        }
        let blocks = text.chunks(BLOCK).step_by(text.len().div_ceil(BLOCK * SAMPLES));
        let (weight, sampled) = dispatch!(Level::new(), _ => weigh_all(blocks));
        self.weight += weight * text.len() as u64 / sampled;
    }

    /// Adds bytes that encode tokens and are not text, such as encrypted reasoning.
    fn add_opaque(&mut self, length: usize) {
        self.bytes += length as u64;
        self.weight += length as u64 * ASCII;
    }

    pub fn tokens(self, estimate: Estimate) -> u64 {
        match estimate {
            Estimate::Typical => self.weight.div_ceil(TOKEN),
            Estimate::Strict => self.bytes,
        }
    }
}

/// The weight and the length of some blocks. Inlined, so that it is compiled for each CPU.
#[inline(always)]
fn weigh_all<'a>(blocks: impl Iterator<Item = &'a [u8]>) -> (u64, u64) {
    let (mut weight, mut length) = (0, 0);
    for block in blocks {
        // With a fixed length, the compiled loops need no remainder.
        weight += match block.first_chunk::<BLOCK>() {
            Some(whole) => weigh(whole),
            None => weigh(block),
        };
        length += block.len() as u64;
    }
    (weight, length)
}

/// The weight of at most [`BLOCK`] bytes. It sums in byte lanes, which the compiler vectorises.
#[inline(always)]
fn weigh(block: &[u8]) -> u64 {
    let (mut wide, mut digits, mut escapes) = (0u8, 0u8, 0u8);
    for byte in block {
        wide += u8::from(!byte.is_ascii());
        digits += u8::from(byte.is_ascii_digit());
    }
    for (a, b) in block.iter().zip(block.get(1..).unwrap_or_default()) {
        escapes += u8::from(*a == b'\\') & u8::from(*b == b'u');
    }
    let (wide, escapes) = (u64::from(wide), u64::from(escapes));
    // An escape's own digits are not the text's.
    let digits = if escapes == 0 { u64::from(digits) } else { 0 };
    let rest = (block.len() as u64).saturating_sub(wide + digits + escapes * 6);
    rest * ASCII + wide * WIDE + (digits + escapes) * TOKEN
}

/// What a request body holds, with encoded attachments counted apart from text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputSize {
    text: TextSize,
    attachments: u64,
    /// The encoded size of those that are not images, and so cost more the longer they are.
    recorded_bytes: u64,
    /// Whether a model reads it as a prompt, to which its provider may add one of its own.
    is_prompt: bool,
    has_tools: bool,
    /// How many of its tools the provider defines, so that their descriptions are not in the body.
    built_in_tools: u64,
    /// How many of those stand for a whole set of tools.
    toolsets: u64,
    has_citations: bool,
}

impl InputSize {
    /// `found` is told of all that is not ordinary text, so that nothing else need walk the body.
    pub(super) fn of<'a>(
        root: Value<'a>,
        operation: Operation,
        mut found: impl FnMut(Value<'a>, Content),
    ) -> Self {
        let is_prompt = !matches!(operation, Operation::Embed | Operation::Media(_));
        let mut size = Self { is_prompt, ..Self::default() };
        let (body, start) = (root.raw(), root.span().start);
        let mut counted = 0;
        content::walk(root, &mut |value, content| {
            found(value, content);
            if size.add(value, content) {
                size.text.add(&body[counted..value.span().start - start]);
                counted = value.span().end - start;
            }
        });
        size.text.add(&body[counted..]);
        size
    }

    /// Counts a value, and says whether that takes the place of counting it as text.
    fn add(&mut self, value: Value<'_>, content: Content) -> bool {
        let length = value.raw().len();
        match content {
            // An attached text file is billed as text.
            Content::Inline(media) if media != Media::Text && value.raw().is_ascii() => {
                self.attachments += 1;
                self.recorded_bytes += if media == Media::Image { 0 } else { length as u64 };
                return true;
            }
            Content::Tokens if length >= SMALLEST_ENCODED => {
                self.text.add_opaque(length);
                return true;
            }
            Content::StateToken => return true,
            Content::Linked(Media::Image) => self.attachments += 1,
            Content::Tools => {
                self.has_tools |= value.is_filled();
                for kind in value.items().chain([value]).map(|tool| tool.get("type")) {
                    if !matches!(kind.contents(), b"" | b"function" | b"custom" | b"namespace") {
                        self.built_in_tools += 1;
                        self.toolsets += u64::from(kind.escaped().contains("_toolset_"));
                    }
                }
            }
            Content::Citations => self.has_citations = true,
            _ => {}
        }
        false
    }

    pub(super) fn has_tools(self) -> bool {
        self.has_tools
    }

    pub fn tokens(self, estimate: Estimate) -> u64 {
        let allowance = match estimate {
            Estimate::Typical => &TYPICAL,
            Estimate::Strict => &STRICT,
        };
        self.text.tokens(estimate)
            + self.attachments * allowance.attachment
            + self.recorded_bytes / allowance.recorded_bytes_per_token
            + u64::from(self.is_prompt) * allowance.system_prompt
            + u64::from(self.has_tools) * allowance.tool_prompt
            + self.built_in_tools * allowance.built_in_tool
            + self.toolsets * allowance.toolset
            + u64::from(self.has_citations) * allowance.citation_prompt
    }
}

/// The tokens that are allowed for each part of the input that is not text in the body.
struct Allowance {
    attachment: u64,
    recorded_bytes_per_token: u64,
    /// Some providers put a prompt of their own before every request. xAI's has about 680 tokens.
    system_prompt: u64,
    /// Most providers explain tools to the model, in several hundred tokens.
    tool_prompt: u64,
    built_in_tool: u64,
    /// Anthropic's toolset for a computer has about 4,500 tokens, and for a browser up to 7,550.
    toolset: u64,
    citation_prompt: u64,
}

const TYPICAL: Allowance = Allowance {
    // This is about what a full-size image costs at OpenAI and Anthropic.
    attachment: 1_600,
    recorded_bytes_per_token: 64,
    system_prompt: 0,
    tool_prompt: 600,
    built_in_tool: 700,
    toolset: 5_000,
    citation_prompt: 550,
};

const STRICT: Allowance = Allowance {
    // This is the most that one image costs at Anthropic or Gemini.
    attachment: 4_784,
    recorded_bytes_per_token: 16,
    system_prompt: 768,
    tool_prompt: 1_024,
    built_in_tool: 2_048,
    toolset: 6_000,
    citation_prompt: 1_024,
};

/// The weight of a token, and so of a digit or a `\uXXXX`. Some tokenizers split every number.
const TOKEN: u64 = 12;
const ASCII: u64 = TOKEN / 4;
/// A Chinese, Japanese or Korean character has three such bytes.
const WIDE: u64 = TOKEN / 3;
/// Small enough that a count of its bytes fits in a `u8`.
const BLOCK: usize = 128;
const SAMPLES: usize = 128;

const SMALLEST_ENCODED: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::Document;

    fn tokens(body: String, estimate: Estimate) -> u64 {
        InputSize::of(Document::parse(body.into()).unwrap().root(), Operation::Embed, |_, _| {})
            .tokens(estimate)
    }

    #[test]
    fn an_attachment_is_not_text_but_pasted_base64_is() {
        let blob = "QUJD".repeat(100_000);
        let image = format!(r#"{{"url":"data:image/png;base64,{blob}"}}"#);
        assert_eq!(tokens(image, Estimate::Typical), 1_602);
        let inline = format!(r#"{{"mimeType":"image/png","data":"{blob}"}}"#);
        assert_eq!(tokens(inline.clone(), Estimate::Strict), 4_816);
        assert_eq!(tokens(format!(r#"{{"content":"{blob}"}}"#), Estimate::Typical), 100_004);
        assert_eq!(tokens(format!(r#"{{"response":{inline}}}"#), Estimate::Strict), 400_047);
    }

    #[test]
    fn text_weighs_by_its_kind_however_it_is_spelled_and_wherever_it_lies() {
        let mixed = "word".repeat(30_000) + &"7".repeat(30_000);
        for (text, expected) in [
            ("word".repeat(30_000), 30_000),
            ("7".repeat(30_000), 30_000),
            ("語".repeat(30_000), 30_000),
            (r"\u8a9e".repeat(30_000), 30_000),
            (mixed, 60_000),
        ] {
            let found = tokens(format!(r#" {{"content":"{text}"}}"#), Estimate::Typical);
            assert!(found.abs_diff(expected) < expected / 25, "{found} for {}", &text[..12]);
        }
    }

    #[test]
    fn a_token_that_resumes_a_turn_is_not_text() {
        let token = "QUJD".repeat(100_000);
        for body in [
            format!(r#"{{"resumption":{{"type":"enabled","token":"{token}"}}}}"#),
            format!(r#"{{"fallback_credit_token":"{token}"}}"#),
            format!(r#"{{"continuationToken":"{token}"}}"#),
        ] {
            assert!(tokens(body, Estimate::Strict) < 30);
        }
    }

    #[test]
    fn the_digits_of_token_ids_and_encrypted_reasoning_are_not_tokens() {
        let ids = ["123"; 1000].join(",");
        for body in [
            format!(r#"{{"input":[{ids}]}}"#),
            format!(r#"{{"input":[[{ids}]]}}"#),
            format!(r#"{{"input":[{{"encrypted_content":"{ids}"}}]}}"#),
        ] {
            assert!((1000..1020).contains(&tokens(body, Estimate::Typical)));
        }
    }
}
