//! The command's environment: the user's own, in which every known provider URL and key is pointed
//! at the gateway or removed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::launcher;
use crate::config::Secrets;

pub type Variables = BTreeMap<OsString, OsString>;

pub fn for_agent(
    mut variables: Variables,
    secrets: &Secrets,
    url: &str,
    envelope: &str,
) -> Variables {
    let no_proxy = no_proxy(&variables);
    variables.retain(|name, value| {
        let name = name.to_string_lossy();
        !REMOVED.contains(&&*name) && !secrets.are_in(&name, &value.to_string_lossy())
    });
    let versioned = format!("{url}/v1");
    let settings: [(&[&str], &str); 5] = [
        (KEYS, envelope),
        (BASE_URLS, url),
        (VERSIONED_BASE_URLS, &versioned),
        (SWITCHES, "1"),
        (&NO_PROXY, &no_proxy),
    ];
    for (names, value) in settings {
        variables.extend(names.iter().map(|name| (name.into(), value.into())));
    }
    variables
}

/// On a terminal, Claude Code asks before it uses an API key that it has not seen, and advises against
/// it. It takes a bearer token without a question.
pub fn adapt_to_claude_code(variables: &mut Variables, command: &[OsString]) {
    if launcher::position(command, &["claude", "claude-code"]).is_some()
        && let Some(envelope) = variables.remove(OsStr::new("ANTHROPIC_API_KEY"))
    {
        variables.insert("ANTHROPIC_AUTH_TOKEN".into(), envelope);
    }
}

/// Clients differ in which spelling they read, so both get the hosts of both, and loopback.
fn no_proxy(variables: &Variables) -> String {
    let lists = NO_PROXY.iter().filter_map(|name| variables.get(&OsString::from(name))?.to_str());
    let mut hosts = Vec::new();
    for host in lists.flat_map(|list| list.split(',')).chain(["127.0.0.1", "localhost"]) {
        match host.trim() {
            // Most clients take it for "every host" only when it stands alone.
            "*" => return "*".into(),
            host if host.is_empty() || hosts.contains(&host) => {}
            host => hosts.push(host),
        }
    }
    hosts.join(",")
}

pub const ENVELOPE: &str = "FUSELINE_ENVELOPE";

const KEYS: &[&str] =
    &[ENVELOPE, "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"];

/// Frameworks read names of their own ahead of the SDKs' names.
const BASE_URLS: &[&str] = &[
    "FUSELINE_BASE_URL",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_URL",
    "ANTHROPIC_API_BASE",
    "GOOGLE_GEMINI_BASE_URL",
];
const VERSIONED_BASE_URLS: &[&str] = &["OPENAI_BASE_URL", "OPENAI_API_BASE"];

const SWITCHES: &[&str] = &[
    // openai-agents sends traces to OpenAI with its key, whatever the base URL.
    "OPENAI_AGENTS_DISABLE_TRACING",
    // Claude Code otherwise lets the provider and key in its settings files win over ours.
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",
];

const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

const REMOVED: &[&str] = &[
    // These open another gateway, even if this config does not name them.
    "FUSELINE_ADMIN_TOKEN",
    "FUSELINE_SECRET",
    // Credentials that a client would send in place of the envelope.
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_ACCESS_TOKEN",
    "CODEX_API_KEY",
    // Settings under which a client ignores its base URL.
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
    "GOOGLE_GENAI_USE_ENTERPRISE",
    "GOOGLE_GENAI_USE_VERTEXAI",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_added_to_the_hosts_that_need_no_proxy() {
        let merged = |upper: &str, lower: &str| {
            no_proxy(&[("NO_PROXY".into(), upper.into()), ("no_proxy".into(), lower.into())].into())
        };
        assert_eq!(merged("", ""), "127.0.0.1,localhost");
        assert_eq!(merged("a, localhost", "b,a"), "a,localhost,b,127.0.0.1");
        assert_eq!(merged("a", "*"), "*");
    }
}
