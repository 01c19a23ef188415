//! The error for a path that the gateway does not serve. No I/O and no clock.

use crate::error::{Reason, Refusal};

/// `path` is as the APIs document it, with one version at its start. If a provider has such an
/// endpoint, the error names it, so that nobody looks for a mistake in their base URL.
pub(super) fn refusal(path: &str) -> Refusal {
    let message = match feature(path) {
        Some(feature) => format!(
            "This endpoint is unsupported: the gateway does not serve {feature}. Do not retry. \
             Call the provider directly for it."
        ),
        None => "The gateway serves no such path. A base URL is the gateway's address, with or \
                 without /v1."
            .to_owned(),
    };
    Refusal::new(Reason::NotFound, message)
}

fn feature(path: &str) -> Option<&'static str> {
    // OpenAI's and Anthropic's clients are served on the paths of a list of files and of one file.
    let is_file = |rest: &str| rest.is_empty() || rest.rfind('/') == Some(0);
    if ["/v1beta/files", "/v1/upload/"].iter().any(|start| path.starts_with(start))
        || path.strip_prefix("/v1/files").is_some_and(is_file)
    {
        return Some("Gemini's files");
    }
    let (_version, below) = path.get(1..)?.split_once('/')?;
    // An action on a model is at the end of its path.
    let action = (below.starts_with("model") || below.starts_with("publishers/"))
        .then(|| below.rsplit([':', '/']).next())
        .flatten();
    let is_named = |name: &str| match name.strip_prefix(':') {
        Some(name) => action == Some(name),
        None => below.strip_prefix(name).is_some_and(|rest| {
            name.ends_with('-') || rest.is_empty() || rest.starts_with(['/', ':'])
        }),
    };
    FEATURES.iter().find(|(_, names)| names.split(' ').any(is_named)).map(|(feature, _)| *feature)
}

/// What the official SDKs call, by the start of a path or by an `:action` on a model. A start that
/// ends in a hyphen stands for all the names that it begins. The first match counts.
const FEATURES: &[(&str, &str)] = &[
    (
        "batches",
        "batches messages/batches batchPredictionJobs async-invoke model-invocation- \
         :batchGenerateContent :asyncBatchEmbedContent",
    ),
    ("realtime sessions", "realtime live auth_tokens :invoke-with-bidirectional-stream"),
    ("vector stores", "vector_stores fileSearchStores corpora"),
    ("assistants and threads", "assistants threads chatkit"),
    ("fine-tuning", "fine_tuning tunedModels tuningJobs custom-models model-customization-"),
    ("videos", "videos :predictLongRunning :fetchPredictOperation"),
    ("uploads in parts", "uploads"),
    ("legacy completions", "completions complete"),
    ("stored chat completions", "chat/completions"),
    ("reranking", "rerank v2/rerank"),
    ("Gemini's context caches", "cachedContents"),
    ("Imagen and other predictions", ":predict"),
    ("token listings", ":computeTokens"),
    ("long-running operations", "operations"),
    ("custom voices", "audio/voices audio/voice_consents voices"),
    ("containers and skills", "containers skills"),
    ("evals", "evals"),
    ("decisions", "decisions"),
    ("safety and provenance checks", "safety content_provenance_checks"),
    (
        "agents that the provider runs",
        "agents sessions environments vaults memory_stores deployments deployment_runs dreams \
         tunnels user_profiles triggers credentials",
    ),
    (
        "the administration of a provider's account",
        "organization organizations projects compliance webhooks webhook_endpoints \
         webhook_event_types",
    ),
    ("Bedrock's guardrail checks", "guardrail guardrail-checks"),
    (
        "Bedrock's control plane",
        "inference-profiles foundation- guardrails imported-models prompt-routers model- \
         provisioned- evaluation- automated-reasoning- advanced-prompt- marketplace-model logging \
         create-foundation- delete-foundation- list-foundation- data-retention resource-policy \
         trusted-access-programs use-case-for-model-access enforcedGuardrailsConfiguration \
         tagResource untagResource listTagsForResource",
    ),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_matched_by_whole_segments() {
        for (path, expected) in [
            ("/v1/batches/batch_1/cancel", Some("batches")),
            ("/v1/messages/batches", Some("batches")),
            ("/v1beta/models/m:batchGenerateContent", Some("batches")),
            ("/v1/model-invocation-jobs", Some("batches")),
            ("/v1/model-copy-jobs", Some("Bedrock's control plane")),
            ("/v1/model/a%3A0/invoke-with-bidirectional-stream", Some("realtime sessions")),
            ("/v1/completions", Some("legacy completions")),
            ("/v1/upload/v1beta/files", Some("Gemini's files")),
            ("/v1/files", Some("Gemini's files")),
            ("/v1/files/a:download", Some("Gemini's files")),
            ("/v1/files/a/b", None),
            ("/v1/batchesx", None),
            ("/v1/api/v1/chat/completions", None),
            ("/v1/nothing:predict", None),
            ("/v1", None),
        ] {
            assert_eq!(feature(path), expected, "{path}");
        }
    }
}
