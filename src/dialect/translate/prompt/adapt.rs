//! Fits a prompt to what one target takes.

use foldhash::{HashMap, HashMapExt as _};

use super::{Choice, Format, Item, Part, Prompt, Strictness};

use crate::dialect::Api;
use crate::dialect::quirks::IdRule;
use crate::dialect::translate::schema::StrictMode;
use crate::dialect::translate::text::Text;
use crate::dialect::translate::text_filter::TextFilter;
use crate::dialect::translate::{Inexpressible, Target, Translation};

impl<'a> Prompt<'a> {
    /// Emulates, drops or refuses what this target does not take. Returns what the text of its
    /// answer must then go through.
    pub fn adapt(
        &mut self,
        target: &Target<'_>,
        api: &Translation,
    ) -> Result<Option<TextFilter>, Inexpressible> {
        let Target { model, quirks, .. } = target;
        if quirks.fixed_sampling.contains(model) {
            self.drop_sampling();
        }
        if !quirks.reasoning_models.contains(model) && self.effort.take().is_some() {
            self.dropped.add("effort");
        }
        if !quirks.json_schema {
            self.describe_schema()?;
        }
        let is_gemini = target.api == Api::Gemini || quirks.thought_signatures;
        if !self.signatures.is_empty() && (!is_gemini || target.refuses_signatures) {
            self.signatures.clear();
            self.dropped.add("thought_signature");
        }
        self.tools.retain(|tool| !tool.is_withdrawn);
        self.relax_unfit_schemas(api.strict_mode);
        if !api.takes_cache_marks {
            self.drop_cache_marks();
        }
        let mut attachments =
            self.items.iter().flat_map(Item::parts).filter(|part| part.text().is_none());
        if let Some(part) = attachments.next().filter(|_| !quirks.attachments) {
            let field = if matches!(part, Part::Image { .. }) { "image" } else { "file" };
            return Err(Inexpressible::new(field, "is an attachment, and it takes only text"));
        }
        if self.tools.is_empty() {
            if matches!(self.choice, Some(Choice::Any | Choice::Tool(_))) {
                return Err(Inexpressible::new(
                    "tool_choice",
                    "forces a tool that it cannot be given",
                ));
            }
            (self.choice, self.is_serial) = (None, false);
        }
        self.pair_results();
        let prefill = self.emulate_prefill()?;
        let refuses_stop = quirks.refuses_stop.contains(model);
        let emulated = self.take_stop_strings(|text, earlier| {
            !refuses_stop && (api.takes_stop_string)(text, earlier)
        })?;
        Ok(TextFilter::new(&prefill, &emulated))
    }

    /// Removes and returns the stop strings that the target does not take.
    fn take_stop_strings(
        &mut self,
        is_taken: impl Fn(&str, usize) -> bool,
    ) -> Result<Vec<&'a str>, Inexpressible> {
        let mut emulated = Vec::new();
        for text in std::mem::take(&mut self.stop.strings) {
            if is_taken(text, self.stop.strings.len()) {
                self.stop.strings.push(text);
            } else if emulated.len() < MAX_STOP_STRINGS && text.len() <= MAX_STOP_BYTES {
                emulated.push(text);
            } else {
                return Err(Inexpressible::new(
                    self.stop.field,
                    "has too many strings, or too long a one",
                ));
            }
        }
        Ok(emulated)
    }

    /// For a target with only a JSON mode. That will do unless the client was promised its schema.
    fn describe_schema(&mut self) -> Result<(), Inexpressible> {
        let Some(format @ Format { field, schema: Some(schema) }) = self.format else {
            return Ok(());
        };
        if schema.strictness != Strictness::Loose {
            return Err(Inexpressible::new(field, "needs structured output, which it lacks"));
        }
        self.add_instruction(format.instruction());
        self.format =
            schema.value.get("type").is("object").then_some(Format { field, schema: None });
        self.dropped.add(field);
        Ok(())
    }

    pub fn drop_cache_marks(&mut self) {
        let count = self.items.len();
        self.items.retain(|item| !matches!(item, Item::CacheMark { .. }));
        let is_tool_marked = self.tools.iter().any(|tool| tool.cache_mark.is_some());
        if self.items.len() < count || is_tool_marked || self.cache_mark.is_some() {
            self.dropped.add("cache_control");
        }
    }

    /// Strict mode is asked for only where the target would take the schema in it.
    fn relax_unfit_schemas(&mut self, strict_mode: StrictMode) {
        for tool in self.tools.iter_mut().filter(|tool| tool.is_strict) {
            if !strict_mode.accepts(tool.parameters) {
                tool.is_strict = false;
                self.dropped.add("tools.strict");
            }
        }
        if let Some(Format { field, schema: Some(schema) }) = &mut self.format
            && schema.strictness == Strictness::Implied
            && !strict_mode.accepts(schema.value)
        {
            schema.strictness = Strictness::Loose;
            self.dropped.add(&format!("{field}.strict"));
        }
    }

    pub fn drop_sampling(&mut self) {
        for (key, value) in [("temperature", &mut self.temperature), ("top_p", &mut self.top_p)] {
            if value.take().is_some() {
                self.dropped.add(key);
            }
        }
    }

    /// Makes every id legal and unique. The nth result with an id answers the nth call with it, so
    /// an id depends only on what comes before it.
    pub fn fit_ids(&mut self, rule: IdRule) {
        let mut seen: HashMap<Text<'a>, [u32; 2]> = HashMap::with_capacity(self.items.len() / 2);
        for item in &mut self.items {
            let (id, side) = match item {
                Item::ToolCall { id, .. } => (id, 0),
                Item::Result { id, .. } => (id, 1),
                _ => continue,
            };
            let count = &mut seen.entry(id.clone()).or_default()[side];
            if *count > 0 {
                *id = rule.derive(&format!("{id}#{count}")).into();
            } else if !rule.allows(id) {
                let signature = self.signatures.remove(&**id);
                *id = rule.derive(id).into();
                self.signatures.extend(signature.map(|signature| (id.clone(), signature)));
            }
            *count += 1;
        }
    }

    /// Turns later system messages into user messages in `<system>` tags. Moving them to the top
    /// would change the start of the prompt, and so invalidate the provider's prompt cache.
    pub fn demote_late_system(&mut self) {
        for item in self.items.iter_mut().skip_while(|item| item.may_open_prompt()) {
            if let Item::System(text) = item {
                *item = Item::User(Part::Text(format!(r"<system>\n{text}\n</system>").into()));
            }
        }
    }
}

/// These bound the work that each character of an answer costs.
const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 256;
