//! The headers that belong to an API, and that may therefore cross the gateway.

use http::HeaderName;
use serde::Deserialize;

use super::Api;

pub struct Headers {
    /// Where an upstream takes its key, unless the config says otherwise.
    pub key: KeyHeader,
    /// The client's headers that go only to an upstream that is called in this API.
    pub forwarded: &'static [&'static str],
    /// The client's headers that select something in an account, and go only with the caller's key.
    pub account: &'static [&'static str],
    /// The headers that an upstream is sent if the client gave none of the same name.
    pub defaults: &'static [(&'static str, &'static str)],
    /// The headers of a reply that the client gets. A name that ends in `-` is a prefix.
    pub relayed: &'static [&'static str],
    /// A pair in the client's query that is forwarded like a header.
    pub query_flag: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyHeader {
    Authorization,
    XApiKey,
    ApiKey,
    XGoogApiKey,
}

impl KeyHeader {
    pub const ALL: [Self; 4] =
        [Self::Authorization, Self::XApiKey, Self::ApiKey, Self::XGoogApiKey];

    pub fn name(self) -> HeaderName {
        match self {
            Self::Authorization => http::header::AUTHORIZATION,
            Self::XApiKey => const { HeaderName::from_static("x-api-key") },
            Self::ApiKey => const { HeaderName::from_static("api-key") },
            Self::XGoogApiKey => const { HeaderName::from_static("x-goog-api-key") },
        }
    }

    /// Anthropic takes its OAuth tokens only as bearer tokens.
    pub fn for_key(self, key: &str) -> Self {
        let is_oauth = self == Self::XApiKey && key.starts_with("sk-ant-oat");
        if is_oauth { Self::Authorization } else { self }
    }
}

pub fn is_forwarded(name: &str) -> bool {
    Api::ALL.iter().any(|api| api.profile().headers.forwarded.contains(&name))
}

pub fn selects_account(name: &str) -> bool {
    Api::ALL.iter().any(|api| api.profile().headers.account.contains(&name))
}

/// Every API's list applies to every reply, since a router passes on another provider's headers.
pub fn is_relayed(name: &str) -> bool {
    let mut listed = Api::ALL.iter().flat_map(|api| api.profile().headers.relayed);
    listed.any(|it| name == *it || it.ends_with('-') && name.starts_with(it))
}

/// The API whose [`Headers::query_flag`] is in a client's query.
pub fn flagged_api(query: &str) -> Option<Api> {
    let is_given = |flag| query.split('&').any(|pair| pair == flag);
    Api::ALL.iter().copied().find(|api| api.profile().headers.query_flag.is_some_and(is_given))
}
