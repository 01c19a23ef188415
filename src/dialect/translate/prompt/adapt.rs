//! Fits a prompt to what one target takes.

use std::collections::HashMap;

use super::{Choice, Format, Item, Part, Prompt, Strictness};

use crate::dialect::quirks::IdRule;
use crate::dialect::translate::schema::StrictMode;
use crate::dialect::translate::text::Text;
use crate::dialect::translate::{Inexpressible, Target};

impl<'a> Prompt<'a> {
    /// Drops or refuses what this target does not take, whichever API it speaks.
    pub fn adapt(
        &mut self,
        target: &Target<'_>,
        strict_mode: StrictMode,
    ) -> Result<(), Inexpressible> {
        let Target { model, quirks, .. } = target;
        if quirks.fixed_sampling.contains(model) {
            self.drop_sampling();
        }
        if !quirks.reasoning_models.contains(model) && self.effort.take().is_some() {
            self.dropped.add("effort");
        }
        if let Some(Format { field, schema: Some(_) }) = self.format.filter(|_| !quirks.json_schema)
        {
            return Err(Inexpressible::new(field, "needs structured output, which it lacks"));
        }
        self.relax_unfit_schemas(strict_mode);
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
        // A result must follow its call at once.
        for run in self.items.chunk_by_mut(|a, b| a.is_assistants() == b.is_assistants()) {
            run.sort_by_key(|item| !matches!(item, Item::Result { .. }));
        }
        Ok(())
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
                *id = rule.derive(id).into();
            }
            *count += 1;
        }
    }

    /// Turns later system messages into user messages in `<system>` tags. Moving them to the top
    /// would change the start of the prompt, and so invalidate the provider's prompt cache.
    pub fn demote_late_system(&mut self) {
        for item in self.items.iter_mut().skip_while(|item| matches!(item, Item::System(_))) {
            if let Item::System(text) = item {
                *item = Item::User(Part::Text(format!(r"<system>\n{text}\n</system>").into()));
            }
        }
    }
}
