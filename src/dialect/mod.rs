//! What the gateway knows of each provider API. No I/O and no clock.
//!
//! Each API has a folder that implements [`Dialect`], and a line in the `apis!` table below. The
//! other files hold the logic that the APIs share, each beside the part of the trait that it calls.

#[macro_use]
pub mod translate;

mod bill;
mod chat;
pub mod client_body;
pub mod cloud;
mod compatible_errors;
mod content;
mod converse;
mod drift;
mod dropped;
mod endpoint;
pub mod error;
pub mod estimate;
pub mod extras;
pub mod finish;
pub mod framing;
mod gemini;
pub mod headers;
mod history;
mod interactions;
pub mod media;
mod messages;
pub mod model_id;
pub mod model_quirks;
mod names;
mod openrouter;
mod prefix;
pub mod premium;
mod provider_error;
pub mod quirks;
mod reader;
mod request;
mod responses;
pub mod stored;
mod tool_calls;
mod tool_list;
mod unknown;
mod unlisted;
mod usage;

use std::collections::BTreeSet;
use std::fmt;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

pub use self::bill::{Bill, ReportedCost};
pub use self::dropped::Dropped;
pub use self::endpoint::{Endpoint, Operation};
use self::extras::ExtrasFormat;
use self::framing::FramingFormat;
pub use self::headers::KeyHeader;
use self::history::HistoryFormat;
pub use self::history::Provenance;
pub use self::names::FieldKind;
pub use self::provider_error::{Class, ProviderError};
pub use self::quirks::CapField;
use self::quirks::Quirks;
use self::reader::ResponseFormat;
pub use self::reader::{Reader, Signal};
use self::request::RequestFormat;
pub use self::request::{Edits, Request};
pub use self::tool_calls::ToolCallFilter;
use self::tool_calls::ToolCallFormat;
pub use self::tool_list::Masked;
use self::tool_list::ToolListFormat;
use self::translate::Translation;
pub use self::unknown::{NameKind, UnknownNames};
use crate::error::Refusal;

macro_rules! apis {
    ($($name:ident => $dialect:expr,)*) => {
        /// A provider API. The config spells it in lower case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum Api { $($name),* }

        impl Api {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn dialect(self) -> &'static dyn Dialect {
                match self { $(Self::$name => &$dialect),* }
            }
        }
    };
}

apis! {
    Chat => chat::Chat,
    Responses => responses::Responses,
    Messages => messages::Messages,
    Gemini => gemini::Gemini,
    Converse => converse::Converse,
    Interactions => interactions::Interactions,
}

/// Everything that is particular to one API. The defaults suit OpenAI's and Anthropic's APIs.
pub trait Dialect:
    RequestFormat
    + ExtrasFormat
    + ResponseFormat
    + FramingFormat
    + HistoryFormat
    + ToolListFormat
    + ToolCallFormat
{
    fn profile(&self) -> &'static Profile;

    /// `None` if this API is not translated to or from the others.
    fn translation(&self) -> Option<&'static Translation> {
        None
    }

    /// Recognises a `POST` path that names the model, and so cannot be in [`Profile::paths`].
    fn parse_path(&self, _path: &str, _query: &str) -> Option<Endpoint> {
        None
    }

    /// Appends the path below an upstream's base URL, and returns the query that it needs.
    fn write_path(
        &self,
        endpoint: &Endpoint,
        _model: &str,
        out: &mut String,
    ) -> Option<&'static str> {
        let paths = self.profile().paths.iter();
        out.extend(paths.filter(|(_, it)| *it == endpoint.operation).map(|(path, _)| *path));
        None
    }

    /// What an upstream puts between its base URL and this API's paths.
    fn path_prefix<'a>(&self, _quirks: &'a Quirks) -> &'a str {
        ""
    }

    /// Whether an upstream of this API also serves this endpoint of another API.
    fn also_serves(&self, _endpoint: &Endpoint) -> bool {
        false
    }

    /// Whether a request to a path of no API looks as if one of this API's clients sent it.
    fn recognises_client(&self, _path: &str, _headers: &HeaderMap) -> bool {
        false
    }

    /// How it makes and names the objects that its provider stores, if it makes any.
    fn stored(&self) -> Option<&'static dyn stored::StoredFormat> {
        None
    }

    /// The body of an error reply.
    fn error_body(&self, refusal: &Refusal) -> serde_json::Value {
        json!({ "type": "error", "error": error::details(refusal) })
    }

    /// The body that passes on the error of an upstream that was called in another API.
    fn translated_error_body(&self, status: u16, error: &ProviderError) -> serde_json::Value {
        translate::error::common_body(status, error)
    }

    /// Appends the events that end a stream with an error. `sequence` is the next event's number.
    fn write_error_event(&self, refusal: &Refusal, sequence: u64, out: &mut Vec<u8>);

    /// Bytes that keep a stream open, and that this client does not take for part of the answer.
    fn keep_alive(&self, client: &HeaderMap) -> &'static [u8];

    /// The reply to a token count that the gateway estimated. `None` if it must not estimate one.
    fn token_count(&self, _input_tokens: u64) -> Option<serde_json::Value> {
        None
    }

    /// A model, as it is listed or looked up.
    fn model(&self, name: &str, limits: ModelLimits) -> serde_json::Value {
        // OpenAI's and Anthropic's clients each find the fields that they require.
        json!({
            "id": name, "object": "model", "created": 0, "owned_by": "fuseline",
            "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": limits.context_window, "max_tokens": limits.max_output_tokens,
        })
    }

    /// The reply to a request for the list of models.
    fn model_list(&self, names: &BTreeSet<String>) -> serde_json::Value {
        let model = |name: &String| self.model(name, ModelLimits::default());
        json!({
            "object": "list", "data": names.iter().map(model).collect::<Vec<_>>(),
            "has_more": false, "first_id": names.first(), "last_id": names.last(),
        })
    }
}

/// What is known of a model's size.
#[derive(Clone, Copy, Default)]
pub struct ModelLimits {
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
}

/// The facts about an API that need no code.
pub struct Profile {
    pub name: &'static str,
    /// Its `POST` paths, below `/v1` at the gateway and below the base URL at an upstream.
    pub paths: &'static [(&'static str, Operation)],
    /// Where its clients ask the gateway for the list of models.
    pub model_list_path: &'static str,
    /// The query that makes an upstream list all its models on one page.
    pub model_list_query: Option<&'static str>,
    pub headers: headers::Headers,
    /// The member of a request that holds the conversation.
    pub history_key: &'static str,
    /// The members that are removed for a substitute model that refuses sampling options.
    pub sampling_keys: &'static [&'static str],
    /// The members that give the media type of the base64 in a `data` member beside them.
    pub media_type_keys: &'static [&'static str],
    /// The members with which a request can ask to be billed above the list price.
    pub paid_options: &'static [premium::PaidOption],
    pub errors: provider_error::ErrorFormat,
    /// Whether an upstream usually accepts reasoning that another upstream signed or encrypted.
    pub takes_foreign_reasoning: bool,
    /// Whether a request must have an output cap, and the smallest cap that it may have.
    pub requires_cap: bool,
    pub smallest_cap: u64,
    /// OpenTelemetry's `gen_ai.operation.name` for a generation.
    pub trace_operation: &'static str,
    /// OpenTelemetry's `gen_ai.provider.name` for an upstream that has no preset.
    pub trace_provider: &'static str,
}

impl Api {
    /// The API in whose format to answer on a path that belongs to none.
    pub fn of_client(path: &str, headers: &HeaderMap) -> Self {
        let mut apis = Self::ALL.iter().copied();
        apis.find(|api| api.dialect().recognises_client(path, headers)).unwrap_or(Self::Chat)
    }

    pub fn profile(self) -> &'static Profile {
        self.dialect().profile()
    }

    pub fn as_str(self) -> &'static str {
        self.profile().name
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_is_found_by_its_own_name_and_paths() {
        for &api in Api::ALL {
            assert_eq!(serde_json::from_value::<Api>(api.as_str().into()).unwrap(), api);
            for &(path, operation) in api.profile().paths {
                let endpoint = Endpoint::parse(&format!("/v1{path}"), "").unwrap();
                let mut written = String::new();
                endpoint.write_path("model", &mut written);
                assert_eq!((endpoint.api, endpoint.operation, &*written), (api, operation, path));
            }
        }
    }
}
