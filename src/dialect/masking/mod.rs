//! Takes tools out of a request, wherever its API declares them, and leaves the request valid.

mod gemini;
mod messages;
mod openai;

use bytes::Bytes;

use super::Api;
use crate::policy::Mask;
use crate::wire::json::{Document, Splice, Value};

/// A request with a mask applied.
#[derive(Debug)]
pub struct Masked {
    pub body: Vec<Bytes>,
    /// The first few of the tools that were removed.
    pub removed: Vec<String>,
    /// A removed tool that the request insisted on.
    pub forced: Option<String>,
}

/// `None` if the request can stay as it is. `follows_wind_down` says that earlier turns of its
/// history may have seen other tools than it declares.
pub(super) fn apply(
    api: Api,
    document: &Document,
    mask: &Mask,
    follows_wind_down: bool,
) -> Option<Masked> {
    let root = document.root();
    let mut work = Work {
        splice: Splice::default(),
        tools: Sieve { mask, removed: Vec::new(), forced: None },
    };
    match api {
        Api::Chat => openai::chat(&mut work, root),
        Api::Responses => openai::responses(&mut work, root),
        Api::Messages => messages::mask(&mut work, root, follows_wind_down),
        Api::Gemini => gemini::mask(&mut work, root),
    }
    let Work { splice, tools: Sieve { removed, forced, .. } } = work;
    (!splice.is_empty()).then(|| Masked { body: splice.apply(document.text()), removed, forced })
}

struct Work<'a> {
    splice: Splice<'a>,
    tools: Sieve<'a>,
}

/// Judges tools, and remembers what it turned down.
struct Sieve<'a> {
    mask: &'a Mask,
    removed: Vec<String>,
    forced: Option<String>,
}

impl Sieve<'_> {
    /// Whether a declared tool stays.
    fn keeps(&mut self, names: &[&str]) -> bool {
        let is_kept = self.mask.permits_as(names);
        if !is_kept && self.removed.len() < MAX_NAMED {
            self.removed.push(shortened(names[0]));
        }
        is_kept
    }

    /// Whether a choice of this one tool can stay.
    fn may_force(&mut self, names: &[&str]) -> bool {
        let is_kept = self.mask.permits_as(names);
        if !is_kept {
            self.forced = Some(shortened(names[0]));
        }
        is_kept
    }

    /// What the model is to be told, if it has lost anything.
    fn notice(&self) -> Option<&'static str> {
        self.mask.notice().filter(|_| !self.removed.is_empty())
    }
}

/// Adds the notice to text that is a string or a list of text blocks. Says whether it was either.
fn add_notice<'a>(splice: &mut Splice<'a>, text: Value<'a>, notice: &str) -> bool {
    splice.append(text, &format!("\n\n{notice}"));
    splice.push(text, text_block(notice));
    text.is_string() || text.is_array()
}

fn text_block(text: &str) -> String {
    serde_json::json!({ "type": "text", "text": text }).to_string()
}

fn shortened(name: &str) -> String {
    name.chars().take(64).collect()
}

const MAX_NAMED: usize = 16;
