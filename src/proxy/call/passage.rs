//! What a reply goes through on its way to the client: translation, and then the check of its tool
//! calls. Most replies need neither, and pass as they came.

use bytes::Bytes;

use crate::api::{Screen, Usage};
use crate::buffers::Buffer;
use crate::proxy::failure::Failure;
use crate::translate::{Translator, Untranslatable};

#[derive(Default)]
pub(super) struct Passage {
    pub translator: Option<Box<Translator>>,
    pub screen: Option<Box<Screen>>,
    /// Whether any of the answer is among the events that have come out.
    pub shows_content: bool,
}

impl Passage {
    pub fn begin(&mut self, out: &mut Buffer) -> Result<(), Failure> {
        self.translate(false, out, |translator, events| {
            translator.begin(events);
            Ok(())
        })
    }

    pub fn frame(
        &mut self,
        frame: Bytes,
        is_content: bool,
        out: &mut Buffer,
    ) -> Result<(), Failure> {
        match self.translator {
            Some(_) => {
                self.translate(true, out, |translator, events| translator.frame(&frame, events))
            }
            None => self.check(frame, is_content, out),
        }
    }

    /// Adds what is still owed, once the answer is complete.
    pub fn end(&mut self, usage: Usage, out: &mut Buffer) -> Result<(), Failure> {
        self.translate(false, out, |translator, events| translator.end(usage, events))
    }

    pub fn whole(
        &mut self,
        mut body: Bytes,
        usage: Usage,
        mut buffer: Buffer,
    ) -> Result<Bytes, Failure> {
        if let Some(translator) = &mut self.translator {
            buffer.extend(translator.whole(&body, usage)?.as_bytes())?;
            body = buffer.take();
        }
        self.screened(body, buffer)
    }

    /// A body in the client's API, without its forbidden calls.
    pub fn screened(&mut self, body: Bytes, mut buffer: Buffer) -> Result<Bytes, Failure> {
        let Some(pieces) = self.screen.as_mut().and_then(|screen| screen.whole(&body)) else {
            return Ok(body);
        };
        pieces.iter().try_for_each(|piece| buffer.extend(piece))?;
        Ok(buffer.take())
    }

    /// The screen, if the answer has had forbidden calls and no other.
    pub fn voided(&self) -> Option<&Screen> {
        self.screen.as_deref().filter(|screen| screen.is_void())
    }

    pub fn held_bytes(&self) -> usize {
        self.translator.as_ref().map_or(0, |it| it.held_bytes())
            + self.screen.as_ref().map_or(0, |it| it.held_bytes())
    }

    /// The `sequence_number` that the client expects next, given the one that the upstream would send.
    pub fn next_sequence(&self, upstream: u64) -> u64 {
        let next = self.translator.as_ref().map_or(upstream, |it| it.next_sequence());
        next.saturating_sub(self.screen.as_ref().map_or(0, |it| it.dropped()))
    }

    fn translate(
        &mut self,
        is_content: bool,
        out: &mut Buffer,
        step: impl FnOnce(&mut Translator, &mut String) -> Result<(), Untranslatable>,
    ) -> Result<(), Failure> {
        let Some(translator) = &mut self.translator else { return Ok(()) };
        let mut events = String::new();
        step(translator, &mut events)?;
        let events = Bytes::from(events);
        let mut start = 0;
        for end in memchr::memmem::find_iter(&events, b"\n\n").map(|blank| blank + 2) {
            self.check(events.slice(std::mem::replace(&mut start, end)..end), is_content, out)?;
        }
        Ok(())
    }

    fn check(&mut self, frame: Bytes, is_content: bool, out: &mut Buffer) -> Result<(), Failure> {
        let Some(screen) = &mut self.screen else {
            self.shows_content |= is_content;
            return Ok(out.extend(&frame)?);
        };
        screen.push(frame, is_content);
        while let Some(passed) = screen.pop() {
            self.shows_content |= passed.is_content;
            out.extend(&passed.frame)?;
        }
        Ok(())
    }
}
