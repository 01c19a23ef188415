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
    /// The encoded size of those that are not images, and so cost more the longer they are.
    recorded_bytes: u64,
}

impl InputSize {
    pub fn of(root: Value<'_>) -> Self {
        let mut size = Self::default();
        size.text.add(root.raw());
        size.set_attachments_apart(root);
        size
    }

    pub fn tokens(self, estimate: Estimate) -> u64 {
        let (each, bytes_per_token) = match estimate {
            Estimate::Typical => (TYPICAL_IMAGE, 64),
            Estimate::Strict => (LARGE_IMAGE, 16),
        };
        self.text.tokens(estimate) + self.attachments * each + self.recorded_bytes / bytes_per_token
    }

    fn set_attachments_apart(&mut self, container: Value<'_>) {
        let is_large = |value: &Value<'_>| value.raw().len() >= SMALLEST_ATTACHMENT;
        container.items().filter(is_large).for_each(|item| self.set_attachments_apart(item));
        for (key, value) in container.members().filter(|(_, value)| is_large(value)) {
            if let Some(media_type) = attachment_type(container, key, value.contents()) {
                let length = value.contents().len() as u64;
                self.text.bytes -= length;
                self.attachments += 1;
                self.recorded_bytes += if media_type.starts_with(b"image") { 0 } else { length };
            } else if !value.is_string() && !holds_tool_data(key, value) {
                self.set_attachments_apart(value);
            }
        }
    }
}

/// The media type of base64 that stands where a provider decodes it. Anywhere else it is billed as
/// text, and so is an attached text file.
fn attachment_type<'a>(owner: Value<'a>, key: Value<'a>, contents: &'a [u8]) -> Option<&'a [u8]> {
    let media_type = match key.contents() {
        b"url" | b"image_url" | b"file_data" | b"file_url" => contents.strip_prefix(b"data:")?,
        b"data" if !owner.get("type").is("text") => {
            let keys = ["media_type", "mimeType", "mime_type", "format"];
            keys.into_iter().map(|key| owner.get(key).contents()).find(|found| !found.is_empty())?
        }
        b"result" if owner.get("type").is("image_generation_call") => b"image",
        _ => return None,
    };
    (!media_type.starts_with(b"text") && contents.is_ascii()).then_some(media_type)
}

/// A tool's arguments, results and schema reach the model as text, whatever they look like.
fn holds_tool_data(key: Value<'_>, value: Value<'_>) -> bool {
    matches!(key.contents(), b"tools" | b"args" | b"response")
        || (key.is("input") && value.is_object())
}

const SMALLEST_ATTACHMENT: usize = 256;
/// About what a full-size image costs at OpenAI and Anthropic.
const TYPICAL_IMAGE: u64 = 1_600;
/// The most that one image costs at Anthropic or Gemini.
const LARGE_IMAGE: u64 = 4_784;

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
        let inline = format!(r#"{{"mimeType":"image/png","data":"{blob}"}}"#);
        assert_eq!(tokens(inline.clone(), Estimate::Strict), 4_818);
        assert_eq!(tokens(format!(r#"{{"content":"{blob}"}}"#), Estimate::Typical), 100_004);
        assert_eq!(tokens(format!(r#"{{"response":{inline}}}"#), Estimate::Strict), 400_047);
    }
}
