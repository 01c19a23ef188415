//! Carries a call between Chat, Responses and Messages. No I/O and no clock.
//!
//! A request is read into a [`prompt`] and a reply into an [`answer`], which belong to no API. So
//! each API needs two readers and two writers, and knows nothing of the others.
//!
//! Text is never decoded: a string's contents are copied from between one pair of quotes to between
//! another, and a schema is copied whole. That is quick, and it gives the same bytes on every turn,
//! which is what a provider's prompt cache needs.

/// Appends formatted text to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt($out, format_args!($($format)*));
    }};
}

/// The same for an item or a member, with a comma unless it is the first.
macro_rules! add {
    ($out:expr, $($format:tt)*) => {{
        if !$out.ends_with(['[', '{']) {
            $out.push(',');
        }
        put!($out, $($format)*);
    }};
}

mod answer;
mod chat;
pub mod error;
mod messages;
mod nesting;
mod prompt;
mod responses;
mod schema;
mod text;
mod translator;

use self::prompt::Prompt;
pub use self::translator::{Heading, Translator, Untranslatable};
use super::quirks::{IdRule, Quirks};
use super::{Api, CapField, Dropped, Request};
use crate::wire::json::quote;

/// What a request is translated for.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub api: Api,
    pub model: &'a str,
    pub quirks: &'a Quirks,
}

/// A request in a target's API. It lacks its output cap, which is known only once it is reserved.
pub struct Translated {
    /// All of the body but for that cap and the closing brace.
    pub body: String,
    pub dropped: Dropped,
    pub terms: translator::Terms,
}

/// Why a target cannot be given a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {why}")]
pub struct Inexpressible {
    field: String,
    why: &'static str,
}

impl<'a> Target<'a> {
    /// The ways that translation offers to reach `model`, the better first. `apis` lacks the client's.
    pub fn choose(
        request: &Request,
        apis: &[Api],
        model: &'a str,
        quirks: &'a Quirks,
    ) -> [Option<Self>; 2] {
        let mut usable =
            apis.iter().copied().filter(|api| ![*api, request.endpoint.api].contains(&Api::Gemini));
        let mut ways = [usable.next(), usable.next()];
        if ways[1] == Some(Api::Responses)
            && quirks.tools_need_responses.contains(model)
            && request.declares_tools()
        {
            ways.reverse();
        }
        ways.map(|api| Some(Self { api: api?, model, quirks }))
    }

    pub fn translate(&self, request: &Request) -> Result<Translated, Inexpressible> {
        if let Some(field) = request.provider_state() {
            return Err(Inexpressible::new(field, "refers to state that another provider holds"));
        }
        let (client, root) = (request.endpoint.api, request.root());
        // Read as empty, such a list would be lost without a word.
        let is_misshapen = |key: &&str| {
            let list = root.get(key);
            list.is_filled() && !list.is_array() && !(*key == "input" && list.is_string())
        };
        let history = if client == Api::Responses { "input" } else { "messages" };
        if let Some(field) = [history, "tools"].into_iter().find(is_misshapen) {
            return Err(Inexpressible::new(field, "must be a list"));
        }
        let mut prompt = Prompt::default();
        match client {
            Api::Chat => chat::read_prompt(root, &mut prompt)?,
            Api::Responses => responses::read_prompt(root, request.has_lost_tools, &mut prompt)?,
            Api::Messages | Api::Gemini => messages::read_prompt(root, &mut prompt)?,
        }
        let terms = translator::Terms::of(request, &mut prompt);
        prompt.adapt(self)?;
        prompt.fit_ids(
            self.quirks
                .tool_ids
                .filter(|_| self.api == Api::Chat)
                .unwrap_or(IdRule::usual_for(self.api)),
        );

        let mut body = String::with_capacity(root.raw().len() + root.raw().len() / 8 + 256);
        let out = &mut body;
        put!(out, r#"{{"model":{}"#, quote(self.model));
        match self.api {
            Api::Chat => chat::write_prompt(out, &mut prompt, self)?,
            Api::Responses => responses::write_prompt(out, &mut prompt)?,
            Api::Messages | Api::Gemini => messages::write_prompt(out, &mut prompt, self)?,
        }
        for (key, value) in [("temperature", prompt.temperature), ("top_p", prompt.top_p)] {
            value.inspect(|value| add!(out, r#""{key}":{value}"#));
        }
        if request.streams {
            add!(out, r#""stream":true"#);
            if self.api == Api::Chat && self.quirks.stream_options {
                add!(out, r#""stream_options":{{"include_usage":true}}"#);
            }
        }
        Ok(Translated { body, dropped: prompt.dropped, terms })
    }

    /// What completes a [`Translated::body`].
    pub fn ending(&self, output_cap: Option<u64>) -> String {
        let key = match self.api {
            Api::Chat => {
                self.quirks.output_cap_field.unwrap_or(CapField::usual_for(self.model)).key()
            }
            Api::Responses => "max_output_tokens",
            Api::Messages | Api::Gemini => "max_tokens",
        };
        output_cap.map_or("}".to_owned(), |cap| format!(r#","{key}":{cap}}}"#))
    }
}

impl Inexpressible {
    /// `field` can come from a client and goes into a record, so it is cut down to a plain name.
    fn new(field: &str, why: &'static str) -> Self {
        let plain =
            field.chars().filter(|letter| letter.is_ascii_alphanumeric() || "_.".contains(*letter));
        Self { field: plain.take(64).collect(), why }
    }

    fn unmatched(field: &str) -> Self {
        Self::new(field, "has no equivalent in its API")
    }
}
