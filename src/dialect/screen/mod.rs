//! Keeps forbidden tool calls in a reply from the client, and renumbers what is left.
//!
//! Agents run a call as soon as they see it, so an event goes on only once every call before it has
//! a verdict. Each event is therefore read twice: once to learn of its calls, and once to edit it.

mod chat;
mod gemini;
mod messages;
mod responses;

use std::collections::VecDeque;

use bytes::Bytes;
use smallvec::SmallVec;

use super::Api;
use crate::policy::Mask;
use crate::wire::json::{Parser, Splice, Value};
use crate::wire::sse::{self, Event};

pub struct ToolCallFilter {
    api: Api,
    parser: Parser,
    calls: Calls,
    held: VecDeque<Held>,
    held_bytes: usize,
    /// How many events have been left out.
    dropped: u64,
}

/// An event that the client may have.
pub struct Passed {
    pub frame: Bytes,
    /// Whether it still shows some of the answer.
    pub is_content: bool,
}

struct Held {
    frame: Bytes,
    is_content: bool,
    mentions: Mentions,
}

/// For each call that an event mentions, in order, its place in [`Calls::seen`].
type Mentions = SmallVec<[usize; 2]>;

/// What is left of an event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remains {
    Answer,
    /// Its calls are gone. It may still carry a role, a finish reason or usage.
    Husk,
    Nothing,
}

struct Calls {
    mask: Mask,
    seen: Vec<Call>,
    /// Set once an answer has ended with forbidden calls alone. Nothing passes after that.
    is_void: bool,
    /// Gemini signs only the first of parallel calls, and wants that signature back.
    spare_signature: Option<String>,
}

#[derive(Default)]
struct Call {
    choice: u64,
    /// Its index in the reply, as the provider counts.
    index: Option<u64>,
    id: Vec<u8>,
    name: String,
    /// `None` while its name may be incomplete.
    is_allowed: Option<bool>,
}

impl ToolCallFilter {
    pub fn new(api: Api, mask: Mask) -> Self {
        let calls = Calls { mask, seen: Vec::new(), is_void: false, spare_signature: None };
        Self {
            api,
            parser: Parser::default(),
            calls,
            held: VecDeque::new(),
            held_bytes: 0,
            dropped: 0,
        }
    }

    pub fn push(&mut self, frame: Bytes, is_content: bool) {
        let mut mentions = Mentions::new();
        if let Event::Data { name, data } = Event::parse(&frame)
            && let Ok(event) = self.parser.parse(&data)
        {
            let calls = &mut self.calls;
            match self.api {
                Api::Chat => chat::note(calls, event, &mut mentions),
                Api::Responses => responses::note(calls, kind(name, event), event, &mut mentions),
                Api::Messages => messages::note(calls, kind(name, event), event),
                Api::Gemini => gemini::note(calls, event, &mut mentions),
            }
        }
        if !self.calls.is_void {
            self.held_bytes += frame.len();
            self.held.push_back(Held { frame, is_content, mentions });
        }
    }

    /// The next event that may go out.
    pub fn pop(&mut self) -> Option<Passed> {
        loop {
            if self.calls.is_void || self.calls.seen.iter().any(|call| call.is_allowed.is_none()) {
                return None;
            }
            let Held { frame, is_content, mentions } = self.held.pop_front()?;
            self.held_bytes -= frame.len();
            match self.edit(&frame, &mentions) {
                (Remains::Nothing, _) => self.dropped += 1,
                (remains, edited) => {
                    let is_content = is_content && remains == Remains::Answer;
                    return Some(Passed { frame: edited.unwrap_or(frame), is_content });
                }
            }
        }
    }

    /// An unstreamed reply, without its forbidden calls. `None` if it had none.
    pub fn whole(&mut self, body: &Bytes) -> Option<Vec<Bytes>> {
        let reply = self.parser.parse(body).ok()?;
        let (calls, mut splice) = (&mut self.calls, Splice::default());
        match self.api {
            Api::Chat => chat::whole(calls, reply, &mut splice),
            Api::Responses => responses::whole(calls, reply, &mut splice),
            Api::Messages => messages::whole(calls, reply, &mut splice),
            Api::Gemini => gemini::whole(calls, reply, &mut splice),
        }
        (!splice.is_empty()).then(|| splice.apply(body))
    }

    /// Whether the answer had forbidden calls and no other.
    pub fn is_void(&self) -> bool {
        self.calls.is_void
    }

    /// The names of the calls that were kept back.
    pub fn forbidden(&self) -> impl Iterator<Item = &str> {
        self.calls.forbidden().map(|call| call.name.as_str())
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn edit(&mut self, frame: &[u8], mentions: &[usize]) -> (Remains, Option<Bytes>) {
        const UNCHANGED: (Remains, Option<Bytes>) = (Remains::Answer, None);
        if self.calls.forbidden().next().is_none() {
            return UNCHANGED;
        }
        let Event::Data { data, .. } = Event::parse(frame) else { return UNCHANGED };
        let Ok(event) = self.parser.parse(&data) else { return UNCHANGED };
        let (calls, mut splice) = (&mut self.calls, Splice::default());
        let remains = match self.api {
            Api::Chat => chat::edit(calls, event, mentions, &mut splice),
            Api::Responses => responses::edit(calls, event, mentions, self.dropped, &mut splice),
            Api::Messages => messages::edit(calls, event, &mut splice),
            Api::Gemini => gemini::edit(calls, event, mentions, &mut splice),
        };
        if splice.is_empty() {
            return (remains, None);
        }
        (
            remains,
            Some(sse::with_data(frame, &splice.apply(&Bytes::copy_from_slice(&data)).concat())),
        )
    }
}

impl Calls {
    /// Adds a call, and returns its place.
    fn add(&mut self, mut call: Call) -> usize {
        if self.seen.len() >= MAX_CALLS || call.id.len() + call.name.len() > MAX_NAME_AND_ID {
            self.is_void = true;
            (call.id, call.name) = Default::default();
            self.seen.truncate(MAX_CALLS);
        }
        self.seen.push(call);
        self.seen.len() - 1
    }

    /// Adds a call whose name is known to be whole, and says whether it may pass.
    fn judge(&mut self, choice: u64, index: Option<u64>, name: Value<'_>) -> bool {
        let name = name.as_str().unwrap_or_default().into_owned();
        let is_allowed = self.mask.permits(&name);
        self.add(Call { choice, index, name, is_allowed: Some(is_allowed), ..Call::default() });
        is_allowed
    }

    /// Notes that one of the reply's answers has ended.
    fn finish(&mut self, choice: u64) {
        let (mut any_forbidden, mut any_allowed) = (false, false);
        for call in self.seen.iter_mut().filter(|call| call.choice == choice) {
            let is_allowed = *call.is_allowed.get_or_insert_with(|| self.mask.permits(&call.name));
            (any_allowed, any_forbidden) =
                (any_allowed || is_allowed, any_forbidden || !is_allowed);
        }
        self.is_void |= any_forbidden && !any_allowed;
    }

    fn is_forbidden(&self, place: usize) -> bool {
        self.seen.get(place).is_none_or(|call| call.is_allowed != Some(true))
    }

    fn forbidden(&self) -> impl Iterator<Item = &Call> {
        self.seen.iter().filter(|call| call.is_allowed == Some(false))
    }

    /// Lowers an index by the forbidden calls that came before it.
    fn renumber<'a>(&self, splice: &mut Splice<'a>, index: Value<'a>) {
        let Some(own) = index.as_u64() else { return };
        let gone =
            self.forbidden().filter(|call| call.index.is_some_and(|index| index < own)).count();
        if gone > 0 {
            splice.replace(index, own.saturating_sub(gone as u64).to_string());
        }
    }
}

/// Some servers send no event names, and some no types.
fn kind<'a>(name: &'a [u8], event: Value<'a>) -> &'a [u8] {
    Some(event.get("type").contents()).filter(|kind| !kind.is_empty()).unwrap_or(name)
}

const MAX_CALLS: usize = 1024;
const MAX_NAME_AND_ID: usize = 4096;
