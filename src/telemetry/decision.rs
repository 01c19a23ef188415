//! The record of one thing that the gateway decided about a call.

use std::cell::RefCell;
use std::fmt;
use std::io::Write as _;

use serde::Serialize;

use super::DecisionReason;
use crate::budget::{AccountId, Grant, Usd};
use crate::time::Timestamp;

pub struct Record<'a> {
    pub at: Timestamp,
    pub account: Option<&'a AccountId>,
    pub request_id: RequestId,
    pub decision: Decision,
    pub reason: DecisionReason,
    pub details: &'a Details<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Served,
    Refused,
    Retried,
    FellBack,
    Skipped,
    Clamped,
    Failed,
    Held,
    Masked,
    Observed,
    Replayed,
    Granted,
    Killed,
    Checked,
    Truncated,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Refused => "refused",
            Self::Retried => "retried",
            Self::FellBack => "fell_back",
            Self::Skipped => "skipped",
            Self::Clamped => "clamped",
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Masked => "masked",
            Self::Observed => "observed",
            Self::Replayed => "replayed",
            Self::Granted => "granted",
            Self::Checked => "checked",
            Self::Truncated => "truncated",
            Self::Killed => "killed",
        }
    }
}

/// Declares a struct of optional fields, of which only those that are set are written.
macro_rules! sparse {
    ($(#[$about:meta])* $name:ident<$life:lifetime> { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Default)]
        pub struct $name<$life> {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl $name<'_> {
            fn add_to(&self, line: &mut Vec<u8>) {
                $(if let Some(value) = &self.$field {
                    add(line, concat!(",\"", stringify!($field), "\":"), value);
                })*
            }
        }
    };
}

sparse! {
    /// Names and numbers only. Nothing that a provider or a prompt said may go in here.
    Details<'a> {
        upstream: &'a str,
        model: &'a str,
        /// Set if that target is one of its route's fallbacks.
        fallback: bool,
        service: &'a str,
        /// The service whose failure suppressed a write.
        needs: &'a str,
        ticket: &'a str,
        attempt: u32,
        iteration: u64,
        status: u16,
        /// The claim or setting that tripped.
        limit: &'a str,
        /// The ancestor whose limit that is.
        ancestor: &'a str,
        /// Tools that were taken out of a request, or that a loop repeats.
        tools: &'a [String],
        /// A count of tool calls: those kept from the client, or those in a cycle.
        calls: usize,
        grant: Grant,
        /// The API that the call was translated to.
        api: &'a str,
        /// Fields that a target was not sent, or that the client was not.
        dropped: &'a [String],
        output_cap: u64,
        input_tokens: u64,
        output_tokens: u64,
        usd: Usd,
        /// The models that were billed besides the one that answered, and their share of `usd`.
        second_models: &'a [String],
        second_models_usd: Usd,
        /// Set when the provider did not report the usage in full, or a price is not known.
        estimated: bool,
        detail: &'a str,
    }
}

impl Record<'_> {
    /// One JSON object and a newline. The stores find a line's owner by the order of its members.
    pub fn to_line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(384);
        add_opening(&mut line, self.at);
        if let Some(id) = self.account {
            add(&mut line, r#","tenant":"#, id.tenant());
            add(&mut line, r#","workflow":"#, id.workflow());
        }
        // These are the gateway's own words, and need no escapes.
        line.extend_from_slice(br#","request_id":""#);
        line.extend_from_slice(self.request_id.as_bytes());
        line.extend_from_slice(br#"","decision":""#);
        line.extend_from_slice(self.decision.as_str().as_bytes());
        line.extend_from_slice(br#"","reason":""#);
        line.extend_from_slice(self.reason.as_str().as_bytes());
        line.push(b'"');
        self.details.add_to(&mut line);
        line.extend_from_slice(b"}\n");
        line
    }
}

fn add_opening(line: &mut Vec<u8>, at: Timestamp) {
    thread_local! {
        /// Working out a date costs as much as the rest of a line, and a busy worker needs the same one again.
        static LATEST: RefCell<(Option<Timestamp>, Vec<u8>)> = RefCell::default();
    }
    LATEST.with_borrow_mut(|(time, opening)| {
        if time.replace(at) != Some(at) {
            opening.clear();
            let _ = write!(opening, r#"{{"at":"{at}""#);
        }
        line.extend_from_slice(opening);
    });
}

#[inline]
fn add(line: &mut Vec<u8>, key: &str, value: &(impl Serialize + ?Sized)) {
    line.extend_from_slice(key.as_bytes());
    serde_json::to_writer(line, value).expect("a record has only strings and numbers");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId([u8; 24]);

impl RequestId {
    pub fn random() -> Self {
        let mut digits = [0; 24];
        fastrand::fill(&mut digits);
        Self(digits.map(|bits| match bits & 15 {
            digit @ ..10 => b'0' + digit,
            letter => b'a' + letter - 10,
        }))
    }

    pub fn as_bytes(&self) -> &[u8; 24] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).expect("the digits are ASCII")
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
