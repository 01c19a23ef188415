//! Puts a conversation's turns into a form that every API takes.

use foldhash::{HashMap, HashMapExt as _};

use super::{Item, Part, Prompt};
use crate::dialect::translate::Inexpressible;
use crate::dialect::translate::text;

impl<'a> Prompt<'a> {
    /// Makes every call's result follow it at once. Responses lets a result come late, or answer an
    /// item that translation has dropped, and the other APIs refuse both.
    pub(super) fn pair_results(&mut self) {
        let items = std::mem::take(&mut self.items);
        self.items.reserve(items.len());
        let mut items = items.into_iter().peekable();
        let (mut unanswered, mut others) = (HashMap::with_capacity(items.len() / 2), Vec::new());
        while items.peek().is_some() {
            let turn_start = self.items.len();
            while let Some(item) = items.next_if(Item::is_assistants) {
                if let Item::ToolCall { id, .. } = &item {
                    *unanswered.entry(id.clone()).or_insert(0_usize) += 1;
                }
                self.items.push(item);
            }
            if items.peek().is_none() {
                return;
            }
            let turn = turn_start..self.items.len();
            let mut answer = |id: &str| {
                unanswered.get_mut(id).filter(|count| **count > 0).map(|it| *it -= 1).is_some()
            };
            while let Some(item) = items.next_if(|item| !item.is_assistants()) {
                match item {
                    Item::Result { ref id, .. } if answer(id) => self.items.push(item),
                    Item::Result { id, parts, is_error } => {
                        let kind = if is_error { "error" } else { "result" };
                        let label = format!("The {kind} of the earlier tool call {id}:");
                        others.push(Item::User(Part::Text(label.into())));
                        others.extend(parts.into_iter().map(Item::User));
                        self.dropped.add("tool_result.id");
                    }
                    _ => others.push(item),
                }
            }
            for position in turn {
                if let Item::ToolCall { id, .. } = &self.items[position]
                    && answer(id)
                {
                    let parts = [Part::Text(NO_RESULT.into())].into();
                    self.items.push(Item::Result { id: id.clone(), parts, is_error: false });
                }
            }
            self.items.append(&mut others);
        }
    }

    /// Asks in words for a final assistant message to be continued, since few models do so unasked.
    /// Returns its text, which the model may repeat all the same.
    pub(super) fn emulate_prefill(&mut self) -> Result<String, Inexpressible> {
        if !self.has_prefill {
            return Ok(String::new());
        }
        let texts: Vec<_> = self.final_assistant_turn()?.iter().filter_map(Item::text).collect();
        let prefill = texts.join(text::PARAGRAPH);
        if !prefill.is_empty() {
            self.items.push(Item::User(Part::Text(CONTINUE_PREFILL.into())));
            self.dropped.add("prefill");
        }
        Ok(prefill)
    }

    /// For an API that needs a user's turn, and would take a final assistant message for a prefill.
    pub fn end_with_user(&mut self) -> Result<(), Inexpressible> {
        if self.items.is_empty() {
            return Err(Inexpressible::new("messages", "is empty"));
        }
        if !self.final_assistant_turn()?.is_empty() || self.split().1.is_empty() {
            self.items.push(Item::User(Part::Text(NEXT_TURN.into())));
        }
        Ok(())
    }

    /// For an API that refuses a conversation which the assistant opens.
    pub fn begin_with_user(&mut self) {
        let turns = self.split().1;
        if turns.first().is_some_and(Item::is_assistants) {
            let opening = self.items.len() - turns.len();
            self.items.insert(opening, Item::User(Part::Text(NEXT_TURN.into())));
        }
    }

    /// Keeps the marks that follow something to cache, and of those the last `limit`.
    pub fn limit_cache_marks(&mut self, limit: usize) {
        let is_mark = |item: &Item<'_>| matches!(item, Item::CacheMark { .. });
        let mut markable = None;
        self.items.retain(|item| {
            let previous = markable.take();
            markable = (!is_mark(item)).then(|| item.is_assistants());
            !is_mark(item) || previous == Some(item.is_assistants())
        });
        let mut excess = self.items.iter().filter(|it| is_mark(it)).count().saturating_sub(limit);
        if excess > 0 {
            self.dropped.add("cache_control");
        }
        self.items.retain(|item| {
            let is_excess = excess > 0 && is_mark(item);
            excess -= usize::from(is_excess);
            !is_excess
        });
    }

    /// The assistant's items that the conversation ends with, if it ends with any.
    fn final_assistant_turn(&self) -> Result<&[Item<'a>], Inexpressible> {
        let start = self.items.iter().rposition(|item| !item.is_assistants());
        let turn = &self.items[start.map_or(0, |position| position + 1)..];
        if turn.iter().any(|item| matches!(item, Item::ToolCall { .. })) {
            return Err(Inexpressible::new("messages", "ends in a tool call that has no result"));
        }
        Ok(turn)
    }
}

const NO_RESULT: &str = "This call has not returned a result.";
const NEXT_TURN: &str = "Continue.";
const CONTINUE_PREFILL: &str = "Your last message is unfinished. Continue it from the exact character \
     where it stops. Write only the rest: do not repeat any of it, and add no introduction.";
