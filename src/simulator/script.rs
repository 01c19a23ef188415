//! What the simulator is told to do, and which calls get a fault.
//!
//! One struct is both the flags of `fuseline simulate` and the body of the control route, so the
//! two cannot drift apart. The same script and seed affect the same calls, in order of arrival.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use clap::ValueEnum;
use http::StatusCode;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Script {
    /// What the model does
    #[arg(long, value_enum, default_value_t)]
    pub(crate) behaviour: Behaviour,
    /// The text of an answer; each word is a token
    #[arg(long)]
    pub(crate) text: Option<String>,
    /// Repeat or cut the text to this many tokens
    #[arg(long, value_name = "N")]
    pub(crate) tokens: Option<usize>,
    /// Milliseconds before a reply starts
    #[arg(long, value_name = "MS", default_value_t)]
    pub(crate) delay_ms: u32,
    /// Milliseconds between tokens
    #[arg(long, value_name = "MS", default_value_t)]
    pub(crate) pace_ms: u32,

    /// The tool to call while the request declares it [default: the first one declared]
    #[arg(long, value_name = "NAME")]
    pub(crate) tool: Option<String>,
    /// That tool's arguments [default: made from its schema]
    #[arg(long, value_name = "JSON", value_parser = Value::from_str)]
    pub(crate) arguments: Option<Value>,
    /// Call that tool even when the request does not offer it
    #[arg(long)]
    pub(crate) undeclared: bool,
    /// Tool calls in each reply [default: 1]
    #[arg(long, value_name = "N")]
    pub(crate) parallel: Option<usize>,

    /// An HTTP status, reset, early-end, stall, garbled or error-event; of several, one is drawn
    #[arg(long, visible_alias = "fault", value_name = "FAULT", value_delimiter = ',')]
    pub(crate) faults: Vec<Fault>,
    /// Where in the reply a fault strikes
    #[arg(long, value_enum, default_value_t)]
    pub(crate) at: FaultPosition,
    /// Send Retry-After with a status fault
    #[arg(long, value_name = "SECONDS")]
    pub(crate) retry_after: Option<u32>,
    /// Strike only the first N calls
    #[arg(long, value_name = "N")]
    pub(crate) first: Option<u64>,
    /// Strike this share of calls, from 0 to 1 [default: 1]
    #[arg(long)]
    pub(crate) share: Option<f64>,
    /// Seeds every random choice of fault
    #[arg(long, default_value_t)]
    pub(crate) seed: u64,
}

impl Script {
    pub(super) fn from_json(body: &[u8]) -> Result<Self, String> {
        let script: Self = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        script.check()?;
        Ok(script)
    }

    /// Refuses a script that could not do what its author meant.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let shapes_faults =
            self.first.is_some() || self.share.is_some() || self.retry_after.is_some();
        let arguments = self.arguments.as_ref();
        if self.text.as_ref().is_some_and(|text| text.is_empty() || text.len() > MAX_TEXT) {
            Err("`text` must hold from 1 byte to 1 MiB")
        } else if self.tokens.is_some_and(|tokens| !(1..=MAX_TOKENS).contains(&tokens)) {
            Err("`tokens` must be from 1 to 200000")
        } else if self.parallel.is_some_and(|calls| !(1..=MAX_PARALLEL).contains(&calls)) {
            Err("`parallel` must be from 1 to 16")
        } else if self.share.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            Err("`share` must be from 0 to 1")
        } else if arguments.is_some_and(|value| !value.is_object() && !value.is_string()) {
            Err("`arguments` must be a JSON object, or a JSON string for a custom tool")
        } else if arguments.is_some_and(|value| value.to_string().len() > MAX_TEXT) {
            Err("`arguments` must be at most 1 MiB")
        } else if self.tool.is_none() && (self.undeclared || arguments.is_some()) {
            Err("`arguments` and `undeclared` need `tool`")
        } else if self.tool.is_some() && self.behaviour == Behaviour::Text {
            Err("`tool` needs `behaviour` to be `tool-once` or `loop`")
        } else if shapes_faults && self.faults.is_empty() {
            Err("`first`, `share` and `retry_after` need `faults`")
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Behaviour {
    /// Answer in text
    #[default]
    Text,
    /// Call a tool, then answer once the history holds a tool result
    ToolOnce,
    /// Call a tool for as long as one is offered
    Loop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultPosition {
    /// After a stream's opening events
    #[default]
    BeforeContent,
    /// Halfway through the answer
    AfterContent,
    /// One or the other, at random
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Status(StatusCode),
    Reset,
    EarlyEnd,
    Stall,
    Garbled,
    ErrorEvent,
}

impl FromStr for Fault {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = [Self::Reset, Self::EarlyEnd, Self::Stall, Self::Garbled, Self::ErrorEvent];
        let status = StatusCode::from_str(name).ok();
        let status = status.filter(|status| status.is_client_error() || status.is_server_error());
        named.into_iter().find(|fault| fault.to_string() == name).or(status.map(Self::Status)).ok_or(
            "a fault is a status from 400 to 599, reset, early-end, stall, garbled or error-event",
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Status(status) => status.as_str(),
            Self::Reset => "reset",
            Self::EarlyEnd => "early-end",
            Self::Stall => "stall",
            Self::Garbled => "garbled",
            Self::ErrorEvent => "error-event",
        })
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fault {
    /// A status may be written as a number.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(name) => name.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

/// A script, with its count of calls and its random number generator.
pub(super) struct ScriptState {
    script: Arc<Script>,
    calls: u64,
    rng: fastrand::Rng,
}

impl ScriptState {
    pub(super) fn new(script: Script) -> Self {
        Self { calls: 0, rng: fastrand::Rng::with_seed(script.seed), script: Arc::new(script) }
    }

    pub(super) fn script(&self) -> &Script {
        &self.script
    }

    /// The script for one more call, and the fault to inject into it, if any.
    pub(super) fn next_call(&mut self) -> (Arc<Script>, Option<InjectedFault>) {
        let Self { script, calls, rng } = self;
        *calls += 1;
        let is_affected = script.first.is_none_or(|first| *calls <= first)
            && script.share.is_none_or(|share| rng.f64() < share);
        let injected =
            rng.choice(&script.faults).filter(|_| is_affected).map(|&fault| InjectedFault {
                fault,
                after_content: match script.at {
                    FaultPosition::BeforeContent => false,
                    FaultPosition::AfterContent => true,
                    FaultPosition::Either => rng.bool(),
                },
            });
        (script.clone(), injected)
    }
}

/// The fault that is injected into one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct InjectedFault {
    pub(super) fault: Fault,
    pub(super) after_content: bool,
}

const MAX_TEXT: usize = 1 << 20;
const MAX_TOKENS: usize = 200_000;
const MAX_PARALLEL: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn injected_faults(script: &str, calls: usize) -> Vec<Option<InjectedFault>> {
        let mut state = ScriptState::new(Script::from_json(script.as_bytes()).unwrap());
        (0..calls).map(|_| state.next_call().1).collect()
    }

    #[test]
    fn first_leaves_later_calls_without_faults() {
        let fault = Fault::Status(StatusCode::TOO_MANY_REQUESTS);
        let injected = Some(InjectedFault { fault, after_content: false });
        assert_eq!(
            injected_faults(r#"{"faults":[429],"first":2}"#, 4),
            [injected, injected, None, None]
        );
    }

    #[test]
    fn a_share_is_near_its_size_and_fixed_by_its_seed() {
        let script =
            |seed| format!(r#"{{"faults":["reset",503],"at":"either","share":0.3,"seed":{seed}}}"#);
        let drawn = injected_faults(&script(1), 2000);
        assert!((520..680).contains(&drawn.iter().flatten().count()));
        for after_content in [false, true] {
            assert!(drawn.contains(&Some(InjectedFault { fault: Fault::Reset, after_content })));
        }
        assert_eq!(drawn, injected_faults(&script(1), 2000));
        assert_ne!(drawn, injected_faults(&script(2), 2000));
    }

    #[test]
    fn a_script_that_is_read_back_can_be_sent_again() {
        let script = Script::from_json(br#"{"faults":[529,"early-end"],"tokens":9}"#).unwrap();
        assert_eq!(Script::from_json(&serde_json::to_vec(&script).unwrap()), Ok(script));
    }

    #[test]
    fn errors_name_their_cause() {
        for (script, named) in [
            (r#"{"fautls":[]}"#, "fautls"),
            (r#"{"faults":[200]}"#, "400 to 599"),
            (r#"{"faults":[500],"share":30}"#, "`share`"),
            (r#"{"first":3}"#, "need `faults`"),
            (r#"{"tokens":0}"#, "`tokens`"),
            (r#"{"text":""}"#, "`text`"),
            (r#"{"tool":"book"}"#, "`behaviour`"),
            (r#"{"behaviour":"loop","undeclared":true}"#, "need `tool`"),
            (r#"{"behaviour":"loop","tool":"book","arguments":[]}"#, "JSON object"),
        ] {
            let problem = Script::from_json(script.as_bytes()).unwrap_err();
            assert!(problem.contains(named), "{script}: {problem}");
        }
    }
}
