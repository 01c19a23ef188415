//! Token estimates, for reserving before a call and for charging one that reports no usage.
//!
//! No tokenizer is involved: they differ between providers, and would cost more than the rest of
//! the request.

use serde::Deserialize;

use crate::wire::json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Estimate {
    #[default]
    Typical,
    /// A token for every byte of text, which no byte-level tokenizer exceeds.
    Strict,
}

/// The size of some text, by what predicts its tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TextSize {
    bytes: u64,
    /// Those of `bytes` that are outside ASCII.
    wide: u64,
}

impl TextSize {
    pub fn add(&mut self, text: &[u8]) {
        self.bytes += text.len() as u64;
        if !text.is_ascii() {
            // Sums in byte lanes, which the compiler vectorises.
            let in_block = |block: &[u8]| block.iter().map(|byte| byte >> 7).sum::<u8>();
            self.wide += text.chunks(128).map(|block| u64::from(in_block(block))).sum::<u64>();
        }
    }

    pub fn tokens(self, estimate: Estimate) -> u64 {
        match estimate {
            Estimate::Typical => (self.bytes - self.wide).div_ceil(4) + self.wide.div_ceil(3),
            Estimate::Strict => self.bytes,
        }
    }
}

/// What a request body holds, with encoded attachments counted apart from text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputSize {
    text: TextSize,
    attachments: u64,
}

impl InputSize {
    pub fn of(root: Value<'_>) -> Self {
        let mut size = Self::default();
        size.text.add(root.raw());
        let mut key = root;
        for value in root.descendants() {
            if value.raw().len() >= SMALLEST_ATTACHMENT && is_attachment(key, value.contents()) {
                size.text.bytes -= value.contents().len() as u64;
                size.attachments += 1;
            }
            key = value;
        }
        size
    }

    pub fn tokens(self, estimate: Estimate) -> u64 {
        let each = match estimate {
            Estimate::Typical => TYPICAL_ATTACHMENT,
            Estimate::Strict => LARGE_ATTACHMENT,
        };
        self.text.tokens(estimate) + self.attachments * each
    }
}

/// Base64 in a place where providers decode it. Pasted into a message, it is billed as text.
fn is_attachment(key: Value<'_>, contents: &[u8]) -> bool {
    const KEYS: [&str; 6] = ["data", "url", "image_url", "file_data", "file_url", "result"];
    if contents.is_empty() || !KEYS.iter().any(|name| key.is(name)) {
        return false;
    }
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=-_\\".contains(byte);
    let encoded =
        contents.starts_with(b"data:") || contents.iter().take(SMALLEST_ATTACHMENT).all(is_base64);
    encoded && contents.is_ascii()
}

const SMALLEST_ATTACHMENT: usize = 256;
/// About what a full-size image costs at OpenAI and Anthropic.
const TYPICAL_ATTACHMENT: u64 = 1_600;
/// The most that one image costs at Anthropic or Gemini.
const LARGE_ATTACHMENT: u64 = 4_784;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::Document;

    fn tokens(body: String, estimate: Estimate) -> u64 {
        InputSize::of(Document::parse(body.into()).unwrap().root()).tokens(estimate)
    }

    #[test]
    fn an_attachment_is_not_text_but_pasted_base64_is() {
        let blob = "QUJD".repeat(100_000);
        let image = format!(r#"{{"url":"data:image/png;base64,{blob}"}}"#);
        assert_eq!(tokens(image, Estimate::Typical), 1_603);
        assert_eq!(tokens(format!(r#"{{"data":"{blob}"}}"#), Estimate::Strict), 4_795);
        assert_eq!(tokens(format!(r#"{{"content":"{blob}"}}"#), Estimate::Typical), 100_004);
    }
}
