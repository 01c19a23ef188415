//! The bounds that `docs/estimates.md` states for real requests.

use crate::harness::{Config, Envelope, Gate, Gateway, Provider, Recording};

/// The provider added input of its own: a tool's results, or history that it holds.
const ESCAPING: [&str; 10] = [
    "gemini-google-cached-content",
    "gemini-google-code-execution",
    "gemini-google-stream-tool-use-prompt",
    "messages-anthropic-advisor-iterations",
    "messages-anthropic-cache-read-write",
    "messages-anthropic-stream-server-and-client-tool",
    "messages-anthropic-stream-web-search",
    "responses-openai-code-interpreter",
    "responses-openai-stream-web-search",
    "responses-openai-web-search",
];

#[tokio::test]
#[ignore = "needs the recordings"]
async fn a_typical_estimate_is_at_most_600_tokens_short_and_not_wildly_high() {
    for (name, held, reported) in held_and_reported("typical").await {
        assert!(reported <= held + 600, "{name}: {held} held, {reported} reported");
        assert!(held <= reported * 2 + 1200, "{name}: {held} held, {reported} reported");
    }
}

#[tokio::test]
#[ignore = "needs the recordings"]
async fn a_strict_estimate_is_short_only_of_the_prompt_for_citations() {
    for (name, held, reported) in held_and_reported("strict").await {
        let unseen = if name == "messages-anthropic-stream-text" { 112 } else { 0 };
        assert!(reported <= held + unseen, "{name}: {held} held, {reported} reported");
    }
}

/// The input tokens of each recorded request: as reserved, and as its provider counted them.
async fn held_and_reported(estimate: &str) -> Vec<(String, u64, u64)> {
    let mut recordings = Recording::all();
    recordings
        .retain(|it| it.has_request() && it.usage.is_some() && !ESCAPING.contains(&&*it.name));
    assert!(recordings.len() >= 40, "only {} requests are recorded", recordings.len());
    let provider = Provider::healthy();
    let config = Config::single(&provider)
        .with(&format!("envelope.estimate = '{estimate}'\nretry.retries = 0"));
    let gateway = Gateway::start(&config).await;

    let mut counts = Vec::new();
    for recording in recordings {
        let (gate, envelope) = (Gate::default(), Envelope::generous(&recording.name));
        provider.always(recording.reply().held(&gate));
        let call = gateway.spawn(1, &recording.call(&envelope));
        provider.called(counts.len() + 1).await;
        let held = gateway.status(&envelope).await.held.input_tokens;
        gate.open();
        call.join_all().await;
        counts.push((recording.name, held, recording.usage.unwrap().input));
    }
    counts
}
