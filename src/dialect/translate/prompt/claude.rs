//! What Claude needs of a prompt, in either of the two APIs that serve it.
//!
//! Its thinking options and its signed reasoning are valid only for the model that they were made
//! for. They cross when a request goes to that same model at another host, and are dropped otherwise.

use super::{CacheMark, Effort, Format, Item, Prompt, Strictness, Tool};
use crate::dialect::translate::schema::{StrictMode, write_unbounded};
use crate::dialect::translate::text::{self, Text};
use crate::dialect::translate::{Deferred, Inexpressible};
use crate::wire::json::Value;

/// What makes a piece of Claude's reasoning valid in a later request. Escaped.
#[derive(Clone, Debug)]
pub enum Seal {
    Signature(String),
    /// The reasoning itself, encrypted.
    Redacted(String),
}

/// Claude's `thinking` option.
#[derive(Debug)]
pub struct Thinking {
    /// Its members other than the budget.
    members: String,
    budget: Option<u64>,
}

/// Whether two ids name the same Claude model, however their hosts spell it.
pub fn is_same_model(one: &str, other: &str) -> bool {
    fn name(id: &str) -> Option<impl Iterator<Item = &str>> {
        let is_date = |word: &str| word.len() == 8 && word.starts_with("20");
        let is_revision = |word: &str| matches!(word, "v1" | "v2" | "latest");
        let words = id[id.find("claude-")?..].split(['-', '.', '@', ':']);
        Some(words.take_while(move |word| !is_date(word) && !is_revision(word)))
    }
    name(one).zip(name(other)).is_some_and(|(one, other)| one.eq(other))
}

/// An assistant's turn with its calls at the end, so that their results follow them at once.
pub fn with_calls_last<'t, 'a>(turn: &'t [Item<'a>]) -> impl Iterator<Item = &'t Item<'a>> {
    let is_call = |item: &&Item<'_>| matches!(item, Item::ToolCall { .. });
    let (before, rest) = turn.split_at(turn.iter().take_while(|item| !is_call(item)).count());
    let texts = rest.iter().filter(|item| item.text().is_some());
    let mark = rest.iter().rfind(|item| mark_of(item).is_some());
    before.iter().chain(texts).chain(rest.iter().filter(is_call)).chain(mark)
}

impl<'a> Prompt<'a> {
    /// Another model is given the effort that a budget stands for.
    pub fn read_thinking(&mut self, thinking: Value<'_>) {
        let (kind, display) = (thinking.get("type"), thinking.get("display"));
        let budget = thinking.get("budget_tokens").as_u64();
        self.shows_reasoning = !kind.is("disabled") && !display.is("omitted");
        if self.keeps_thinking && kind.is_string() {
            let mut members = format!(r#""type":{}"#, kind.json());
            if display.is_string() {
                put!(&mut members, r#","display":{}"#, display.json());
            }
            self.deferred.thinking = Some(Thinking { members, budget });
        } else {
            self.effort = self.effort.or(budget.map(Effort::of_budget));
        }
    }

    pub fn read_claudes_output_config(&mut self, config: Value<'a>) -> Result<(), Inexpressible> {
        if !config.exists() {
            return Ok(());
        }
        let format = config.get("format");
        self.format =
            Format::read("output_config.format", format.get("type"), format, Strictness::Implied)?
                .or(self.format.take());
        self.effort = Effort::nearest(config.get("effort"), &mut self.dropped).or(self.effort);
        self.dropped.add_others("output_config.", config, &["format", "effort"]);
        Ok(())
    }

    /// Adds signed reasoning if the target takes it. `field` is the client's name for it.
    pub fn add_sealed(&mut self, field: &str, text: &'a str, seal: Seal) {
        match self.keeps_thinking {
            true => self.items.push(Item::Sealed { text, seal }),
            false => self.dropped.add(field),
        }
    }

    pub fn fit_to_claude(&mut self) -> Result<(), Inexpressible> {
        self.note_dropped_reasoning();
        self.items.retain(|item| {
            !matches!(item, Item::Reasoning(_)) && !item.text().is_some_and(text::is_blank)
        });
        self.limit_cache_marks(usize::MAX);
        self.demote_late_system();
        self.end_with_user()?;
        if self.deferred.thinking.as_ref().is_some_and(|it| it.budget.is_some())
            && !self.may_keep_thinking_budget()
        {
            self.deferred.thinking = None;
            self.dropped.add("thinking");
        }
        if self.temperature > Some(1.0) {
            self.temperature = Some(1.0);
            self.dropped.add("temperature");
        }
        // Recent models take only one of the two.
        if self.temperature.is_some() && self.top_p.take().is_some() {
            self.dropped.add("top_p");
        }
        for tool in &mut self.tools {
            if let Some(keyword) = COMBINATORS.iter().find(|key| tool.parameters.get(key).exists())
            {
                describe_combinators(tool);
                self.dropped.add(&format!("tools.{keyword}"));
            }
        }
        if self.tools.iter().filter(|tool| tool.is_strict).count() > MAX_STRICT_TOOLS {
            self.tools.iter_mut().for_each(|tool| tool.is_strict = false);
            self.dropped.add("tools.strict");
        }
        Ok(())
    }

    /// Claude has only a strict mode. What does not fit it is asked for in words. Returns the schema
    /// that is to be enforced.
    pub fn fit_format_to_claude(&mut self) -> Result<Option<Text<'a>>, Inexpressible> {
        let Some(format @ Format { field, schema }) = self.format else { return Ok(None) };
        let enforced = match schema {
            Some(schema) if STRICT_MODE.accepts(schema.value) => {
                return Ok(Some(schema.value.json().into()));
            }
            Some(schema) if schema.strictness == Strictness::Demanded => {
                if !(StrictMode { allows_bounds: true, ..STRICT_MODE }).accepts(schema.value) {
                    return Err(Inexpressible::new(
                        field,
                        "has a strict schema that its API cannot enforce",
                    ));
                }
                let mut unbounded = String::new();
                write_unbounded(&mut unbounded, schema.value);
                self.dropped.add(&format!("{field}.bounds"));
                Some(unbounded.into())
            }
            _ => {
                self.dropped.add(field);
                None
            }
        };
        self.add_instruction(format.instruction());
        Ok(enforced)
    }

    /// A request may have only a few marks. The later ones cache the most, so those are kept.
    pub fn fit_cache_marks_to_claude(&mut self, may_add: bool) {
        let mut room = MAX_CACHE_MARKS - usize::from(self.cache_mark.is_some());
        self.limit_cache_marks(room);
        let mut marks: Vec<_> = self.items.iter().filter_map(mark_of).collect();
        room -= marks.len();
        for tool in self.tools.iter_mut().rev().filter(|tool| tool.cache_mark.is_some()) {
            if room == 0 {
                tool.cache_mark = None;
                self.dropped.add("cache_control");
            } else {
                marks.extend(tool.cache_mark);
                room -= 1;
            }
        }
        // A cache write costs extra, and only a call with tools is sure to repeat its prefix.
        if may_add && !self.tools.is_empty() && room > 0 && !marks.contains(&CacheMark::OneHour) {
            self.cache_mark.get_or_insert(CacheMark::Usual);
        }
    }

    fn may_keep_thinking_budget(&self) -> bool {
        let turns = self.split().1.chunk_by(|a, b| a.is_assistants() == b.is_assistants());
        let in_loop = turns
            .rev()
            .take_while(|turn| turn[0].is_assistants() || matches!(turn[0], Item::Result { .. }));
        let is_foreign =
            |item: &Item<'_>| matches!(item, Item::ToolCall { id, .. } if !is_own_id(id));
        allows_budget(in_loop.filter(|turn| turn[0].is_assistants()).map(|turn| Step {
            has_thinking: matches!(turn[0], Item::Sealed { .. }),
            has_foreign_call: turn.iter().any(is_foreign),
        }))
    }
}

/// One of the assistant's messages in a tool loop.
pub struct Step {
    /// Whether it opens with thinking that the target takes.
    pub has_thinking: bool,
    pub has_foreign_call: bool,
}

/// A budget for thinking is refused in a tool loop that another model had a part in. Claude may think
/// only in a loop's first step, so a later step without thinking is no proof of that.
pub fn allows_budget(newest_first: impl Iterator<Item = Step>) -> bool {
    let steps: Vec<_> = newest_first.collect();
    let is_all_claudes = steps.iter().all(|step| !step.has_foreign_call);
    steps.first().is_none_or(|latest| latest.has_thinking)
        || is_all_claudes && steps.last().is_some_and(|opening| opening.has_thinking)
}

/// Claude's calls have `toolu_` in their ids, and in Converse `tooluse_`.
pub fn is_own_id(id: &str) -> bool {
    id.contains("toolu_") || id.starts_with("tooluse_")
}

impl Deferred {
    /// The value of `thinking`. A budget must be below the output cap, and is left out if it cannot be.
    pub fn thinking_under(&self, output_cap: Option<u64>) -> Option<String> {
        let Thinking { members, budget } = self.thinking.as_ref()?;
        let Some(budget) = *budget else { return Some(format!("{{{members}}}")) };
        let budget = output_cap.map_or(Some(budget), |cap| fit_budget(budget, cap))?;
        Some(format!(r#"{{{members},"budget_tokens":{budget}}}"#))
    }
}

/// A budget for thinking that is below `cap`, if there can be one. Half leaves room to answer.
pub fn fit_budget(budget: u64, cap: u64) -> Option<u64> {
    if budget < cap {
        return Some(budget);
    }
    (cap > MIN_THINKING_BUDGET).then_some((cap / 2).max(MIN_THINKING_BUDGET))
}

pub fn mark_of(item: &Item<'_>) -> Option<CacheMark> {
    match item {
        Item::CacheMark { mark, .. } => Some(*mark),
        _ => None,
    }
}

/// Claude refuses a combinator at the top of a tool's schema, so it moves into the description.
fn describe_combinators(tool: &mut Tool<'_>) {
    let mut schema = String::from(r#"{"type":"object""#);
    for (key, value) in tool.parameters.members() {
        // The alternatives may have properties that the top does not list.
        let is_closing = key.is("additionalProperties") || key.is("unevaluatedProperties");
        if !is_closing && !key.is("type") && !COMBINATORS.iter().any(|it| key.is(it)) {
            add!(&mut schema, "{}:{}", key.json(), value.json());
        }
    }
    tool.schema = (schema + "}").into();
    let whole = text::escape(tool.parameters.json());
    put!(tool.description.to_mut(), r"\n\nThe input must match this schema:\n{whole}");
    tool.is_strict = false;
}

pub const STRICT_MODE: StrictMode = StrictMode {
    allows_any_root: true,
    allows_optional_properties: true,
    allows_recursion: false,
    allows_all_of: true,
    allows_uri_format: true,
    allows_bounds: false,
};
const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const MAX_CACHE_MARKS: usize = 4;
const MAX_STRICT_TOOLS: usize = 20;
const MIN_THINKING_BUDGET: u64 = 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_the_same_under_each_hosts_id() {
        for (other, is_same) in [
            ("claude-sonnet-4-5-20250929", true),
            ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", true),
            ("claude-sonnet-4-5@20250929", true),
            ("anthropic/claude-sonnet-4.5", true),
            ("claude-sonnet-4-20250514", false),
            ("claude-opus-4-5", false),
            ("gpt-5", false),
        ] {
            assert_eq!(is_same_model("claude-sonnet-4-5", other), is_same, "{other}");
        }
        assert!(!is_same_model("gpt-5", "gpt-5"));
    }
}
