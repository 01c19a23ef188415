//! Real providers' replies pass byte for byte and are charged what they report.

use crate::harness::{Config, Envelope, Gateway, Provider, Recording};

/// Streams that begin with status 200 and then report an error.
const ERRORS_UNDER_200: [&str; 3] = [
    "chat-groq-stream-error-event",
    "chat-openrouter-stream-error-chunk",
    "responses-openai-stream-error-quota",
];

/// Accepted for later, so not a generation. The gateway refuses its request.
const QUEUED: &str = "responses-openai-background-queued";

#[tokio::test]
#[ignore = "needs the recordings"]
async fn generations_pass_when_sent_whole() {
    replay_generations(usize::MAX).await;
}

#[tokio::test]
#[ignore = "needs the recordings"]
async fn generations_pass_when_chunks_straddle_events() {
    replay_generations(61).await;
    replay_generations(1021).await;
}

#[tokio::test]
#[ignore = "needs the recordings"]
async fn generations_pass_when_cut_at_every_byte() {
    replay_generations(1).await;
}

async fn replay_generations(chunk_size: usize) {
    let mut recordings = Recording::all();
    recordings.retain(|it| {
        it.status == 200 && it.name != QUEUED && !ERRORS_UNDER_200.contains(&&*it.name)
    });
    assert!(recordings.len() >= 60, "only {} generations are recorded", recordings.len());
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for recording in &recordings {
        let name = &recording.name;
        let envelope = Envelope::generous(name);
        provider.always(recording.reply().split(chunk_size));
        let call = recording.call(&envelope);
        let response = gateway.send(&call).await;

        assert_eq!((response.status, &response.body), (200, &recording.body), "{name}");
        assert_eq!(response.header("content-type"), Some(&*recording.content_type), "{name}");
        assert_eq!(provider.last().body, call.text(), "{name}");
        let usage = recording.usage.unwrap();
        let status = gateway.status(&envelope).await;
        assert_eq!(status.used.counts(), (1, usage.input, usage.output), "{name}");
        assert_eq!(status.held.counts(), (0, 0, 0), "{name}");
    }
    let successes = gateway.metrics().await.sum("attempts_total", &[("outcome", "success")]);
    assert_eq!((provider.calls(), successes), (recordings.len(), recordings.len() as f64));
}

#[tokio::test]
#[ignore = "needs the recordings"]
async fn a_200_that_carries_an_error_is_not_a_success() {
    let recordings = Recording::all();
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for name in ERRORS_UNDER_200 {
        let recording = recordings.iter().find(|recording| recording.name == name).unwrap();
        provider.always(recording.reply());
        let response = gateway.send(&recording.call(&Envelope::generous(name))).await;

        assert!(response.error().is_some(), "{name}: {response:#?}");
        assert!(!response.body.contains("[DONE]"), "{name}: {response:#?}");
    }
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.sum("requests_total", &[]), 3.0);
    assert_eq!(metrics.sum("requests_total", &[("outcome", "ok")]), 0.0);
    assert_eq!(metrics.sum("attempts_total", &[("outcome", "success")]), 0.0);
}
