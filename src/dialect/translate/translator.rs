//! Translates one reply, as a stream or whole.
//!
//! A provider may interleave its blocks, and a client's API may want them one after another. So the
//! first unfinished block goes out as it grows, and the later ones wait behind it.

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use super::answer::{Answer, Block, Ending, Kind, Scribe, Stop};
use super::prompt::{Alias, Item, Prompt};
use super::{chat, messages, responses, text};
use crate::budget::Usage;
use crate::dialect::quirks::IdRule;
use crate::dialect::{Api, Dropped, Request};
use crate::wire::json::Parser;
use crate::wire::sse::Event;

pub struct Translator {
    upstream: Api,
    terms: Terms,
    /// Makes the ids that are derived here differ from one reply to the next.
    salt: String,
    parser: Parser,
    answer: Answer,
    items: responses::Items,
    scribe: Box<dyn Scribe>,
    /// How much of the first unfinished block has gone out. `None` until it has been opened.
    sent: Option<usize>,
}

/// What a reply's translation needs to know of its request, which is gone by then.
#[derive(Debug)]
pub struct Terms {
    client: Api,
    aliases: Vec<Alias>,
    /// Hashes of the ids that the history has used.
    ids: Vec<u64>,
    shows_reasoning: bool,
    omits_usage: bool,
}

/// What a reply says of itself.
pub struct Heading {
    /// Letters and digits that no other reply has.
    pub id: String,
    /// As JSON.
    pub model: String,
    /// Seconds since 1970.
    pub created: u64,
}

/// The reply cannot be put into the client's API without passing off something broken as whole.
#[derive(Debug)]
pub struct Untranslatable;

impl Terms {
    pub(super) fn of(request: &Request, prompt: &mut Prompt<'_>) -> Self {
        let ids = prompt.items.iter().filter_map(|item| match item {
            Item::Call { id, .. } => Some(hash(id)),
            _ => None,
        });
        Self {
            client: request.endpoint.api,
            ids: ids.collect(),
            aliases: std::mem::take(&mut prompt.aliases),
            shows_reasoning: prompt.shows_reasoning,
            omits_usage: request.options.omits_usage,
        }
    }
}

impl Translator {
    pub fn new(upstream: Api, terms: Terms, heading: Heading) -> Self {
        Self {
            upstream,
            salt: heading.id.clone(),
            parser: Parser::default(),
            answer: Answer { shows_reasoning: terms.shows_reasoning, ..Answer::default() },
            items: responses::Items::default(),
            scribe: match terms.client {
                Api::Chat => Box::new(chat::Writer::new(heading, terms.omits_usage)),
                Api::Responses => Box::new(responses::Writer::new(heading)),
                Api::Messages | Api::Gemini => Box::new(messages::Writer::new(heading)),
            },
            sent: None,
            terms,
        }
    }

    /// The events that open a stream. They hold none of the answer.
    pub fn begin(&mut self, out: &mut String) {
        self.scribe.begin(out);
    }

    /// Writes whatever of the answer this frame lets go out.
    pub fn frame(&mut self, frame: &[u8], out: &mut String) -> Result<(), Untranslatable> {
        if let Event::Data { name, data } = Event::parse(frame)
            && let Ok(event) = self.parser.parse(&data)
        {
            let kind =
                Some(event.get("type").contents()).filter(|kind| !kind.is_empty()).unwrap_or(name);
            match self.upstream {
                Api::Chat => chat::read_answer(event, "delta", &mut self.answer),
                Api::Responses => self.items.read_event(kind, event, &mut self.answer),
                Api::Messages | Api::Gemini => messages::read_event(kind, event, &mut self.answer),
            }
        }
        self.advance(out, false)
    }

    /// Writes the rest of a stream whose answer is complete.
    pub fn end(&mut self, usage: Usage, out: &mut String) -> Result<(), Untranslatable> {
        self.advance(out, true)?;
        self.scribe.end(out, ending(&self.answer, usage));
        Ok(())
    }

    pub fn whole(&mut self, body: &[u8], usage: Usage) -> Result<String, Untranslatable> {
        let reply = self.parser.parse(body).map_err(|_| Untranslatable)?;
        match self.upstream {
            Api::Chat => chat::read_answer(reply, "message", &mut self.answer),
            Api::Responses => self.items.read_response(reply, &mut self.answer),
            Api::Messages | Api::Gemini => messages::read_reply(reply, &mut self.answer),
        }
        let client = self.terms.client;
        self.answer.blocks.retain(|block| !is_left_out(client, block));
        for place in 0..self.answer.blocks.len() {
            self.identify(place);
            self.complete(place)?;
        }
        self.answer.blocks.retain(|block| !is_withheld(block));
        let mut out = String::with_capacity(self.answer.size + 512);
        self.scribe.whole(&mut out, ending(&self.answer, usage));
        if self.answer.is_garbled { Err(Untranslatable) } else { Ok(out) }
    }

    pub fn held_bytes(&self) -> usize {
        self.answer.size
    }

    pub fn next_sequence(&self) -> u64 {
        self.scribe.next_sequence()
    }

    pub fn dropped(&self) -> &Dropped {
        &self.answer.dropped
    }

    fn advance(&mut self, out: &mut String, is_last: bool) -> Result<(), Untranslatable> {
        if self.answer.is_garbled {
            return Err(Untranslatable);
        }
        while let Some(block) = self.answer.blocks.get(self.answer.closed) {
            let place = self.answer.closed;
            let is_followed = place + 1 < self.answer.blocks.len();
            let is_whole = is_last || is_followed && !block.may_resume();
            if self.sent.is_none() {
                if is_whole && is_left_out(self.terms.client, block) {
                    self.answer.blocks.remove(place);
                    continue;
                }
                if !is_whole && !self.may_open(block) {
                    break;
                }
                self.identify(place);
            }
            if is_whole {
                self.complete(place)?;
            }
            if is_withheld(&self.answer.blocks[place]) {
                self.answer.blocks.remove(place);
                continue;
            }
            self.write(out, place, is_whole);
            if !is_whole {
                break;
            }
        }
        Ok(())
    }

    /// A call's name is whole once its arguments have begun.
    fn may_open(&self, block: &Block) -> bool {
        match block.kind {
            Kind::Call => {
                let is_custom = self.alias(block).is_some_and(|alias| alias.is_custom);
                block.has_substance && !block.call.name.is_empty() && !is_custom
            }
            _ => !is_left_out(self.terms.client, block),
        }
    }

    fn write(&mut self, out: &mut String, place: usize, is_whole: bool) {
        let block = &mut self.answer.blocks[place];
        let sent = self.sent.unwrap_or_else(|| {
            self.scribe.open(out, block);
            0
        });
        if let Some(unsent) = block.text.get(sent..).filter(|unsent| !unsent.is_empty()) {
            self.scribe.extend(out, block, unsent);
        }
        // Only Responses repeats the text at the end.
        if !block.is_call() && self.terms.client != Api::Responses {
            self.answer.size -= block.text.len();
            block.text.clear();
        }
        self.sent = (!is_whole).then_some(block.text.len());
        if is_whole {
            self.scribe.close(out, block);
            self.answer.closed += 1;
        }
    }

    /// Gives a call the name that the client knows, and an id that it can send back to anyone.
    fn identify(&mut self, place: usize) {
        let Self { terms, answer, salt, .. } = self;
        let block = &mut answer.blocks[place];
        if !block.is_call() {
            return;
        }
        if let Some(alias) = terms.aliases.iter().find(|alias| alias.flat == block.call.name) {
            (block.call.name, block.call.namespace) = (alias.name.clone(), alias.namespace.clone());
            block.kind = if alias.is_custom { Kind::CustomCall } else { Kind::Call };
        }
        let (rule, id) = (IdRule::usual_for(terms.client), &block.call.id);
        let is_usable = rule.allows(id) && !terms.ids.contains(&hash(id));
        block.call.shown_id =
            if is_usable { id.clone() } else { rule.derive(&format!("{salt}#{place}")) };
        terms.ids.push(hash(id));
    }

    /// Checks a call whose arguments will grow no further.
    fn complete(&mut self, place: usize) -> Result<(), Untranslatable> {
        let is_last = place + 1 == self.answer.blocks.len();
        let may_be_cut = is_last && self.answer.stop != Stop::Done;
        let block = &mut self.answer.blocks[place];
        if !block.is_call() {
            return Ok(());
        }
        if !block.has_substance && !may_be_cut {
            block.text.push_str("{}");
        }
        let object = text::object_in(&block.text);
        block.call.is_cut |= object.is_none() && may_be_cut;
        if is_withheld(block) {
            self.answer.dropped.add("custom_tool_call");
            return Ok(());
        }
        let needs_object = self.terms.client == Api::Messages || block.kind == Kind::CustomCall;
        if (needs_object && object.is_none() && !may_be_cut)
            || (block.call.name.is_empty() && !may_be_cut)
        {
            return Err(Untranslatable);
        }
        if block.kind == Kind::CustomCall {
            let object = object.unwrap_or_default();
            let input =
                self.parser.parse(object.as_bytes()).ok().map(|arguments| arguments.get("input"));
            block.text = input
                .filter(|it| it.is_string())
                .map_or(text::escape(&object), |it| it.escaped().into());
        }
        Ok(())
    }

    fn alias(&self, block: &Block) -> Option<&Alias> {
        self.terms.aliases.iter().find(|alias| alias.flat == block.call.name)
    }
}

fn ending(answer: &Answer, usage: Usage) -> Ending<'_> {
    let reasoning_tokens = answer.reasoning_tokens.min(usage.output);
    Ending { blocks: &answer.blocks, stop: answer.stop, usage, reasoning_tokens }
}

/// Free text has no syntax by which a client could tell that half of it is missing.
fn is_withheld(block: &Block) -> bool {
    block.kind == Kind::CustomCall && block.call.is_cut
}

/// Anthropic refuses a history with a block of white space alone.
fn is_left_out(client: Api, block: &Block) -> bool {
    client == Api::Messages && !block.is_call() && !block.has_substance
}

fn hash(id: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(id)
}
