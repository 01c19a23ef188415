//! Clients disagree about where a base URL ends. This finds what a path asks for, however its base
//! URL was spelt. No I/O and no clock.

use std::borrow::Cow;

use crate::dialect::Endpoint;
use crate::dialect::cloud::{self, CloudName};

/// A path below the gateway's own address.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ModelPath<'a> {
    /// The provider that a base URL ending in `/providers/NAME` names.
    pub provider: Option<&'a str>,
    /// The cloud whose path it is, and the deployment that one of Azure's names.
    pub cloud: Option<CloudName>,
    pub deployment: Option<&'a str>,
    /// The path as the APIs document it, with one version at its start.
    pub path: Cow<'a, str>,
}

impl<'a> ModelPath<'a> {
    pub fn of(written: &'a str) -> Self {
        let named = written.strip_prefix(PROVIDERS).and_then(|it| Some(it.split_at(it.find('/')?)));
        let (provider, path) = named.map_or((None, written), |(name, path)| (Some(name), path));
        let mut found = Self { provider, ..Self::default() };

        let (mut version, mut rest) = ("/v1", path);
        for _ in 0..MAX_BASE_SEGMENTS {
            let segment = rest.get(1..).and_then(|it| it.find('/')).map_or("", |at| &rest[..=at]);
            match segment {
                "/v1" | "/v1beta" => version = segment,
                "/v1beta1" => version = "/v1beta",
                // A base URL that ends in a slash.
                "/" => {}
                // google-genai needs this at the end of its base URL for Vertex.
                "/aiplatform.googleapis.com" => {}
                "/openai" | "/anthropic"
                    if version == "/v1" && provider.is_none_or(|it| it == "azure") =>
                {
                    found.cloud = Some(CloudName::Azure);
                }
                // Some providers' own clients add one of these.
                "/openai" | "/anthropic" => version = "/v1",
                "/api" if provider.is_some() => version = "/v1",
                _ => break,
            }
            rest = &rest[segment.len()..];
        }

        if found.cloud.is_some() {
            (found.deployment, rest) = named_segment(rest, "/deployments/")
                .map_or((None, rest), |(name, rest)| (Some(name), rest));
        } else if rest.starts_with("/model/") {
            found.cloud = Some(CloudName::Bedrock);
        } else if let Some(below) = below_location(rest) {
            found.cloud = Some(CloudName::Vertex);
            (version, rest) = match below.strip_prefix("/endpoints/openapi") {
                Some(chat) => ("/v1", chat),
                None => (version, below.strip_prefix("/publishers/google").unwrap_or(below)),
            };
        }
        let is_usual = path.len() == version.len() + rest.len() && path.starts_with(version);
        found.path = if is_usual { path.into() } else { [version, rest].concat().into() };
        found
    }

    /// What a `POST` to it asks of a model.
    pub fn endpoint(&self, query: &str) -> Option<Endpoint> {
        match self.cloud {
            Some(name) => cloud::endpoint(name, self.deployment, &self.path, query),
            None => Endpoint::parse(&self.path, query),
        }
    }
}

/// Splits a path below `/providers/NAME/envelopes/ENVELOPE` into the envelope and the path without it.
pub(super) fn split_envelope(path: &str) -> Option<(&str, String)> {
    let (provider, below) = named_segment(path, PROVIDERS)?;
    let (envelope, rest) = named_segment(below, ENVELOPES)?;
    Some((envelope, [PROVIDERS, provider, rest].concat()))
}

/// What follows the project and the location in one of Vertex's paths. A client that has an API key
/// leaves them out. The route decides which project is called.
fn below_location(path: &str) -> Option<&str> {
    if path.starts_with("/publishers/") {
        return Some(path);
    }
    Some(named_segment(named_segment(path, "/projects/")?.1, "/locations/")?.1)
}

/// The segment that follows `prefix`, and the rest of the path.
fn named_segment<'a>(path: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    let rest = path.strip_prefix(prefix)?;
    Some(rest.split_at(rest.find('/')?))
}

pub const PROVIDERS: &str = "/providers/";
pub const ENVELOPES: &str = "/envelopes/";
/// Enough for `/openai/v1` twice.
const MAX_BASE_SEGMENTS: usize = 4;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_documented_path() {
        for (written, provider, path) in [
            ("/v1/messages", None, "/v1/messages"),
            ("/messages", None, "/v1/messages"),
            ("/v1/v1/messages/count_tokens", None, "/v1/messages/count_tokens"),
            ("//v1//chat/completions", None, "/v1/chat/completions"),
            ("/models/m:generateContent", None, "/v1/models/m:generateContent"),
            ("/v1/v1beta/models", None, "/v1beta/models"),
            ("/v1beta/v1beta/models/m:countTokens", None, "/v1beta/models/m:countTokens"),
            ("/providers/groq/openai/v1/chat/completions", Some("groq"), "/v1/chat/completions"),
            ("/providers/glm/chat/completions", Some("glm"), "/v1/chat/completions"),
            ("/api/v1/models", None, "/v1/api/v1/models"),
            ("/providers/groq", None, "/v1/providers/groq"),
            // The envelope has been taken out by now, so this is a second one and names nothing.
            ("/providers/groq/envelopes/e/models", Some("groq"), "/v1/envelopes/e/models"),
            ("", None, "/v1"),
        ] {
            let expected = ModelPath { provider, path: path.into(), ..ModelPath::default() };
            assert_eq!(ModelPath::of(written), expected);
        }
    }

    #[test]
    fn a_clouds_path_loses_what_names_the_account() {
        use CloudName::{Azure, Bedrock, Vertex};
        for (written, cloud, deployment, path) in [
            ("/openai/deployments/d/embeddings", Some(Azure), Some("d"), "/v1/embeddings"),
            ("/openai/responses", Some(Azure), None, "/v1/responses"),
            ("/openai/v1/chat/completions", Some(Azure), None, "/v1/chat/completions"),
            ("/anthropic/v1/messages", Some(Azure), None, "/v1/messages"),
            ("/v1beta/openai/chat/completions", None, None, "/v1/chat/completions"),
            ("/model/a%3A0/invoke", Some(Bedrock), None, "/v1/model/a%3A0/invoke"),
            ("/v1beta1/publishers/google/models/m:x", Some(Vertex), None, "/v1beta/models/m:x"),
            (
                "/projects/p/locations/l/publishers/google/models/m:x",
                Some(Vertex),
                None,
                "/v1/models/m:x",
            ),
            (
                "/v1beta1/projects/p/locations/l/endpoints/openapi/chat/completions",
                Some(Vertex),
                None,
                "/v1/chat/completions",
            ),
        ] {
            let expected = ModelPath { provider: None, cloud, deployment, path: path.into() };
            assert_eq!(ModelPath::of(written), expected);
        }
    }
}
