//! Follows one attempt's reply: what has been produced, what it cost, and whether it is complete.

use std::cell::RefCell;

use super::estimate::{Estimate, TextSize};
use super::{Api, Operation, ProviderError, chat, gemini, messages, responses};
use crate::budget::Usage;
use crate::wire::json::{Parser, Value};
use crate::wire::sse::Event;

#[derive(Debug)]
pub struct Reader {
    api: Api,
    progress: Progress,
}

/// What one event means for the relay.
#[derive(Debug, PartialEq, Eq)]
pub enum Signal {
    /// An opening event, a ping or an unknown event: it says nothing of the answer.
    Quiet,
    /// Text, reasoning or a tool call.
    Content,
    /// The chunk that Chat's `include_usage` adds.
    UsageOnly,
    /// The last event of a complete answer.
    End,
    Error(Box<ProviderError>),
    /// An end marker with no finished answer before it.
    Unfinished,
    Garbled,
}

impl Reader {
    pub fn new(api: Api, choices: u64) -> Self {
        let progress = Progress { choices: Choices::expecting(choices), ..Progress::default() };
        Self { api, progress }
    }

    pub fn read_frame(&mut self, frame: &[u8]) -> Signal {
        thread_local! {
            /// Shared by a thread's streams, so that it stays in the CPU's cache.
            static PARSER: RefCell<Parser> = RefCell::default();
        }
        PARSER.with_borrow_mut(|parser| self.read_frame_with(parser, frame))
    }

    fn read_frame_with(&mut self, parser: &mut Parser, frame: &[u8]) -> Signal {
        let (name, data) = match Event::parse(frame) {
            Event::Empty => return Signal::Quiet,
            Event::Data { name, data } => (name, data),
            Event::Foreign => {
                let bare = parser.parse(frame).ok().and_then(ProviderError::inside);
                return bare.map_or(Signal::Garbled, Signal::Error);
            }
        };
        if data.trim_ascii() == b"[DONE]" {
            self.progress.choices.expect_no_more();
            return if self.is_complete() { Signal::End } else { Signal::Unfinished };
        }
        let event = match parser.parse(&data) {
            Ok(event) if event.is_object() => event,
            _ if name == b"error" => return Signal::Error(ProviderError::unexplained()),
            _ if name == b"ping" => return Signal::Quiet,
            _ => return Signal::Garbled,
        };

        let signal = match self.api {
            Api::Chat => chat::read_event(&mut self.progress, event),
            Api::Responses => responses::read_event(&mut self.progress, name, event),
            Api::Messages => messages::read_event(&mut self.progress, name, event),
            Api::Gemini => gemini::read_event(&mut self.progress, event),
        };
        match ProviderError::inside(event) {
            Some(error) => Signal::Error(error),
            None if name == b"error" => Signal::Error(ProviderError::describe(event)),
            None => signal,
        }
    }

    /// Reads an unstreamed reply with status 200. The signal is `End`, `Error` or a fault of form.
    pub fn read_reply(&mut self, operation: Operation, reply: Value<'_>) -> Signal {
        let progress = &mut self.progress;
        let signal = match (self.api, operation) {
            (Api::Gemini, Operation::Generate) => gemini::read_reply(progress, reply),
            _ if !reply.is_object() => Signal::Garbled,
            (_, Operation::CountTokens) => Signal::End,
            (_, Operation::Embed) => chat::read_embeddings(progress, reply),
            (Api::Chat, _) => chat::read_reply(progress, reply),
            (Api::Responses, _) => responses::read_reply(progress, reply),
            (Api::Messages | Api::Gemini, _) => messages::read_reply(progress, reply),
        };
        progress.finished = true;
        ProviderError::inside(reply).map_or(signal, Signal::Error)
    }

    /// Whether the API's finish reason or terminal event has arrived.
    pub fn is_complete(&self) -> bool {
        self.progress.is_complete()
    }

    /// Whether the model is in a step that can be silent for minutes.
    pub fn is_thinking(&self) -> bool {
        self.progress.thinking
    }

    /// Whether the provider has reported usage or begun its output.
    pub fn has_spent(&self) -> bool {
        self.progress.usage.is_some() || self.progress.pieces > 0 || self.progress.has_begun
    }

    /// The `sequence_number` that the next Responses event should have.
    pub fn next_sequence(&self) -> u64 {
        self.progress.next_sequence
    }

    /// What to charge, and whether any of it is an estimate.
    pub fn usage(&self, input_estimate: u64) -> (Usage, bool) {
        let progress = &self.progress;
        if let Some(usage) = progress.usage
            && self.is_complete()
            && !progress.usage_is_early
        {
            return (usage, false);
        }
        let mut usage = progress.usage.unwrap_or_default();
        if usage.input() == 0 {
            usage.fresh_input = input_estimate;
        }
        // Every delta holds at least one token.
        let seen = progress.output.tokens(Estimate::Typical).max(progress.pieces);
        usage.output = usage.output.max(seen);
        (usage, true)
    }
}

/// The state that each API's module updates.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The latest report. Reports are running totals, so a later one replaces it.
    pub usage: Option<Usage>,
    /// Whether output has been seen since that report.
    usage_is_early: bool,
    pub choices: Choices,
    pub finished: bool,
    pub thinking: bool,
    /// Whether a block or an item has opened, and whether a block still is.
    pub has_begun: bool,
    pub in_block: bool,
    pub next_sequence: u64,
    output: TextSize,
    pieces: u64,
}

impl Progress {
    pub fn is_complete(&self) -> bool {
        self.finished || self.choices.are_finished()
    }

    /// Notes a piece of output, and says whether there was any.
    pub fn saw(&mut self, piece: Value<'_>) -> bool {
        let filled = piece.is_filled();
        if filled {
            self.output.add(if piece.is_string() { piece.contents() } else { piece.raw() });
            self.pieces += 1;
            self.usage_is_early = true;
        }
        filled
    }

    /// Notes a usage report. Some servers fill the field with zeros, which is no report.
    pub fn report(&mut self, usage: Option<Usage>) {
        if usage.is_some_and(|usage| usage != Usage::default()) {
            self.usage = usage;
            self.usage_is_early = false;
        }
    }
}

/// Which of a reply's parallel answers have begun and finished, as bit sets.
#[derive(Debug, Default)]
pub(super) struct Choices {
    expected: u32,
    begun: u128,
    finished: u128,
}

impl Choices {
    fn expecting(count: u64) -> Self {
        Self { expected: count.min(128) as u32, ..Self::default() }
    }

    pub fn note(&mut self, index: Value<'_>, finish_reason: Value<'_>) {
        let bit = 1 << index.as_u64().unwrap_or(0).min(127);
        self.begun |= bit;
        if finish_reason.is_filled() {
            self.finished |= bit;
        }
    }

    /// Some servers ignore `n`, which shows only when they end the stream.
    pub fn expect_no_more(&mut self) {
        self.expected = 1;
    }

    fn are_finished(&self) -> bool {
        self.finished == self.begun && self.finished.count_ones() >= self.expected.max(1)
    }
}
