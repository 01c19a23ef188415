//! Reads the token counts that providers report.

use super::{Api, NameKind, UnknownNames};
use crate::budget::Usage;
use crate::wire::json::Value;

/// One report of a reply's tokens so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub usage: Usage,
    /// Whether it states the input, and the output, even as zero.
    pub has_input: bool,
    pub has_output: bool,
}

/// The names of the counts in one of OpenAI's APIs.
pub(super) struct Keys {
    pub input: &'static str,
    pub input_details: &'static str,
    pub output: &'static str,
    pub output_details: &'static str,
}

impl Counts {
    /// Reads a report in OpenAI's convention, where the details are parts of the two main counts.
    pub(super) fn from_totals(report: Value<'_>, keys: &Keys) -> Self {
        let (inputs, outputs) = (report.get(keys.input_details), report.get(keys.output_details));
        let part = |holder: Value<'_>, key| count(holder.get(key)).unwrap_or(0);
        let mut cache_read = part(inputs, "cached_tokens");
        let mut cache_write =
            part(inputs, "cache_write_tokens").max(part(inputs, "cache_creation_input_tokens"));
        let mut reasoning_output = part(outputs, "reasoning_tokens");
        let (mut input, mut output) =
            (count(report.get(keys.input)), count(report.get(keys.output)));
        // Compatible servers have their own names for these, or use those of another API.
        for (key, value) in report.members() {
            let tokens = || count(value).unwrap_or(0);
            match key.contents() {
                b"prompt_cache_hit_tokens"
                | b"cached_tokens"
                | b"num_cached_tokens"
                | b"cache_read_input_tokens" => cache_read = cache_read.max(tokens()),
                b"prompt_token_details" => {
                    cache_read = cache_read.max(part(value, "cached_tokens"))
                }
                b"cache_creation_input_tokens" => cache_write = cache_write.max(tokens()),
                b"reasoning_tokens" if Some(tokens()) <= output => {
                    reasoning_output = reasoning_output.max(tokens());
                }
                b"prompt_tokens" | b"input_tokens" if input.is_none() => input = count(value),
                b"completion_tokens" | b"output_tokens" if output.is_none() => {
                    output = count(value)
                }
                _ => {}
            }
        }
        let (audio_input, image_input) =
            (part(inputs, "audio_tokens"), part(inputs, "image_tokens"));

        if let (Some(stated @ 1..), Some(total)) = (input, count(report.get("total_tokens"))) {
            // The total may hold tokens that are in neither count. xAI and Google leave out
            // reasoning, Mistral leaves out audio, and some proxies leave out the cache.
            let rest = total.saturating_sub(stated + output.unwrap_or(0));
            let is_left_out = |kind: &u64| {
                *kind > 0
                    && rest != reasoning_output
                    && (rest == *kind || rest == kind + reasoning_output)
            };
            let kinds = [audio_input, image_input, cache_read + cache_write];
            let more_input = kinds.into_iter().find(is_left_out).unwrap_or(0);
            input = Some(stated + more_input);
            output = Some(output.unwrap_or(0) + rest - more_input);
        }

        let whole =
            Usage::from_total(input.unwrap_or(0), cache_read, cache_write, output.unwrap_or(0));
        let lifetimes = inputs.get("cache_write_tokens_details");
        let cache_write_12h = part(lifetimes, "ttl_12h_tokens").min(whole.cache_write);
        let usage = Usage {
            cache_write: whole.cache_write - cache_write_12h,
            cache_write_12h,
            audio_input,
            image_input,
            video_input: part(inputs, "video_tokens"),
            audio_output: part(outputs, "audio_tokens"),
            image_output: part(outputs, "image_tokens"),
            reasoning_output,
            ..whole
        };
        Self { usage, has_input: input.is_some(), has_output: output.is_some() }
    }

    /// Whether it counts no tokens at all.
    pub(super) fn is_zero(&self) -> bool {
        self.usage.input() == 0 && self.usage.output == 0
    }

    /// This report with the counts of `earlier` that it leaves out or repeats as zero.
    pub(super) fn after(self, earlier: Self) -> Self {
        let (new, old) = (self.usage, earlier.usage);
        let only_repeats_total = new.input() == old.input()
            && new.fresh_input == new.input()
            && new.audio_input + new.image_input + new.video_input == 0;
        let input = if new.input() == 0 || only_repeats_total { old } else { new };
        let output = if new.output == 0 { old } else { new };
        let usage = Usage {
            output: output.output,
            audio_output: output.audio_output,
            image_output: output.image_output,
            video_output: output.video_output,
            reasoning_output: output.reasoning_output,
            ..input
        };
        Self {
            usage,
            has_input: self.has_input || earlier.has_input,
            has_output: self.has_output || earlier.has_output,
        }
    }
}

/// Notes the members of a report, and of its details, that hold something and are on no list.
pub(super) fn note_unknown_fields(report: Value<'_>, unknown: &mut UnknownNames) {
    let is_details = |key: &[u8]| key.ends_with(b"_tokens_details") || key == b"cache_creation";
    let details = report.members().filter(|(key, _)| is_details(key.contents()));
    for (key, value) in report.members().chain(details.flat_map(|(_, it)| it.members())) {
        let is_listed = |api: &Api| {
            api.dialect().usage_fields().iter().any(|it| it.as_bytes() == key.contents())
        };
        if value.is_filled() && value.raw() != b"0" && !Api::ALL.iter().any(is_listed) {
            unknown.add(NameKind::UsageField, key.contents());
        }
    }
}

/// A reported count. Providers also write them as floats and as strings.
#[inline]
pub(super) fn count(value: Value<'_>) -> Option<u64> {
    value.exists().then(|| read_count(value))?
}

fn read_count(value: Value<'_>) -> Option<u64> {
    let lenient = || {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        (number >= 0.0).then(|| number.ceil() as u64)
    };
    value.as_u64().or_else(lenient).map(|count| count.min(MAX_COUNT))
}

/// Far above any real call, and low enough that no sum of counts in one reply can overflow.
pub(super) const MAX_COUNT: u64 = 1 << 40;
