//! The headers that belong to an API, and that may therefore cross the gateway.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Api;

pub struct Headers {
    /// Where an upstream takes its key, unless the config says otherwise.
    pub key: KeyHeader,
    /// The client's headers that go only to an upstream that is called in this API.
    pub forwarded: &'static [&'static str],
    /// The client's headers that select something in an account, and go only with the caller's key.
    pub account: &'static [&'static str],
    /// The prefix under which the provider adds headers, and asks gateways to pass unknown ones on.
    pub open_prefix: Option<&'static str>,
    /// The headers that an upstream is sent if the client gave none of the same name.
    pub defaults: &'static [(&'static str, &'static str)],
    /// The headers of a reply that the client gets. A name that ends in `-` is a prefix.
    pub relayed: &'static [&'static str],
    /// A pair in the client's query that is forwarded like a header.
    pub query_flag: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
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

/// Which upstreams may get one of a client's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipients {
    All,
    /// Those that are called in an API that [`Headers::forwards`] it.
    OfItsApi,
    /// The one that gets the caller's own key.
    OfCallersKey,
    Bedrock,
}

impl Headers {
    pub fn forwards(&self, name: &str) -> bool {
        self.forwarded.contains(&name) || self.unlisted(name) == Some(Unlisted::Feature)
    }

    fn selects_account(&self, name: &str) -> bool {
        self.account.contains(&name) || self.unlisted(name) == Some(Unlisted::Account)
    }

    /// What a header under the open prefix is for, judged by the words of its name.
    fn unlisted(&self, name: &str) -> Option<Unlisted> {
        let rest = name.strip_prefix(self.open_prefix?)?;
        let has = |words: &[&str]| rest.split(['-', '_', '.']).any(|word| words.contains(&word));
        Some(if has(CREDENTIAL_WORDS) {
            Unlisted::Credential
        } else if has(ACCOUNT_WORDS) {
            Unlisted::Account
        } else {
            Unlisted::Feature
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unlisted {
    Credential,
    Account,
    Feature,
}

/// `None` if no API has a use for this header of a client's.
pub fn recipients(name: &str) -> Option<Recipients> {
    let unlisted = || recipients_among(&INDEX.open, name);
    INDEX.recipients.get(name).copied().or_else(unlisted)
}

/// Every API's list applies to every reply, since a router passes on another provider's headers.
pub fn is_relayed(name: &str) -> bool {
    INDEX.relayed.contains(name)
        || INDEX.relayed_prefixes.iter().any(|prefix| name.starts_with(prefix))
        || INDEX.open.iter().any(|it| it.unlisted(name) == Some(Unlisted::Feature))
}

/// Whether a client's query has the [`Headers::query_flag`] of its API.
pub fn has_flag(api: Api, query: &str) -> bool {
    api.profile().headers.query_flag.is_some_and(|flag| query.split('&').any(|pair| pair == flag))
}

fn recipients_among(apis: &[&Headers], name: &str) -> Option<Recipients> {
    if apis.iter().any(|it| it.selects_account(name)) {
        Some(Recipients::OfCallersKey)
    } else {
        apis.iter().any(|it| it.forwards(name)).then_some(Recipients::OfItsApi)
    }
}

/// All the APIs' lists together. An SDK's request and a provider's reply have some forty headers to look up.
struct Index {
    recipients: HashMap<&'static str, Recipients>,
    relayed: HashSet<&'static str>,
    relayed_prefixes: Vec<&'static str>,
    /// The APIs that have an open prefix.
    open: Vec<&'static Headers>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let all = Vec::from_iter(Api::ALL.iter().map(|api| &api.profile().headers));
    let listed = all.iter().flat_map(|it| it.forwarded.iter().chain(it.account));
    let relayed = all.iter().flat_map(|it| it.relayed).copied();
    Index {
        recipients: listed.filter_map(|it| Some((*it, recipients_among(&all, it)?))).collect(),
        relayed: relayed.clone().collect(),
        relayed_prefixes: Vec::from_iter(BTreeSet::from_iter(
            relayed.filter(|it| it.ends_with('-')),
        )),
        open: all.iter().copied().filter(|it| it.open_prefix.is_some()).collect(),
    }
});

#[rustfmt::skip]
const CREDENTIAL_WORDS: &[&str] = &[
    "apikey", "assertion", "auth", "authorization", "bearer", "cookie", "credential", "credentials",
    "jwt", "key", "oauth", "password", "secret", "signature", "token",
];

/// An id is among them, because it may name anything that an account holds.
#[rustfmt::skip]
const ACCOUNT_WORDS: &[&str] = &[
    "account", "behalf", "billing", "customer", "id", "org", "organization", "profile", "project",
    "team", "tenant", "user", "uuid", "workspace",
];
