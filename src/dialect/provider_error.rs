//! Classifies a provider's error, by its body first and then by its status. The same rules serve
//! every API, because compatible servers and routers mix the APIs' error formats.
//!
//! Providers echo parts of a request in their messages. Wording that would count against a breaker
//! is therefore matched only at the start of a message, where a caller cannot put it.

use std::time::Duration;

use http::HeaderMap;

use crate::time::Timestamp;
use crate::wire::json::{Parser, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderError {
    pub class: Class,
    /// The HTTP status, or the one that an error inside a 200 stands for.
    pub status: Option<u16>,
    /// The provider's words. They can hold the prompt or part of a key, so they are never logged.
    pub message: String,
    /// The provider's own `code`, which clients act on.
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    /// A per-minute allowance of input tokens that the error names.
    input_quota: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Transient,
    RateLimited,
    BadKey,
    OutOfCredit,
    /// A redirect, or another status that no API answers with: the base URL is probably wrong.
    Misdirected,
    ContextTooLong,
    /// Larger than this account's whole rate limit, so it can never succeed here.
    OverQuota,
    UnknownModel,
    /// This server does not do what was asked, although another might.
    Unsupported,
    /// The model wrote a tool call that its own provider rejected.
    Misgenerated,
    /// A content filter turned it down.
    Filtered,
    /// The provider's safety system has stopped the conversation. No other target may continue it.
    SafetyStop,
    /// A rate limit on something in this one request, such as compiling its schemas.
    RequestLimited,
    /// Any other mistake in the request.
    Caller,
}

impl Class {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Transient => "provider_error",
            Self::RateLimited | Self::RequestLimited => "rate_limited",
            Self::BadKey => "key_rejected",
            Self::OutOfCredit => "out_of_credit",
            Self::Misdirected => "misdirected",
            Self::ContextTooLong => "context_too_long",
            Self::OverQuota => "over_quota",
            Self::UnknownModel => "unknown_model",
            Self::Unsupported => "unsupported",
            Self::Misgenerated => "misgenerated",
            Self::SafetyStop => "safety_stop",
            Self::Filtered | Self::Caller => "caller_error",
        }
    }
}

impl ProviderError {
    /// Classifies a reply whose status is not a success.
    pub fn from_reply(status: u16, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Box<Self> {
        let mut parser = Parser::default();
        let fields = parser.parse(body).map_or_else(|_| ErrorFields::default(), ErrorFields::read);
        fields.classify(Some(status), requested_delay(headers, now))
    }

    /// The error that a reply or an event with status 200 carries, if any.
    pub fn inside(body: Value<'_>) -> Option<Box<Self>> {
        let error = unwrapped(body).get("error");
        (error.is_filled() && error.as_bool() != Some(false)).then(|| Self::describe(body))
    }

    /// Classifies something inside a 200 that is known to be an error.
    pub(super) fn describe(body: Value<'_>) -> Box<Self> {
        ErrorFields::read(body).classify(None, None)
    }

    pub(super) fn unexplained() -> Box<Self> {
        ErrorFields::default().classify(None, None)
    }

    /// Whether the provider says that the agent itself is misbehaving.
    pub fn blames_agent(&self) -> bool {
        self.code.as_deref() == Some(MISALIGNMENT)
    }

    /// Whether the provider turned down reasoning that it did not sign, or did not store.
    pub fn blames_reasoning(&self) -> bool {
        const PHRASES: &[&str] = &[
            "invalid `signature`",
            "invalid signature",
            "bound to a different conversation",
            "encrypted content",
            "item with id 'rs_",
            "begins with 'rs'",
        ];
        let message = self.message.to_lowercase();
        self.code.as_deref() == Some("invalid_encrypted_content")
            || PHRASES.iter().any(|it| message.contains(it))
    }

    /// Whether the provider does not have the stored response that the request continues.
    pub fn blames_stored_state(&self) -> bool {
        self.code.as_deref() == Some("previous_response_not_found")
    }

    /// Reclassifies a rate limit as `OverQuota` if the request alone is larger than the quota.
    pub fn check_quota(&mut self, input_tokens: u64) {
        if self.class == Class::RateLimited && self.input_quota.is_some_and(|q| input_tokens > q) {
            self.class = Class::OverQuota;
        }
    }
}

/// What an error body says, gathered from the places where providers put it.
#[derive(Default)]
struct ErrorFields {
    /// Its `code`, `type`, `status` and the reasons in its details.
    labels: Vec<String>,
    status: Option<u16>,
    message: String,
    code: Option<String>,
    delay: Option<Duration>,
    daily_quota: bool,
    input_quota: Option<u64>,
    flagged: bool,
}

impl ErrorFields {
    fn read(body: Value<'_>) -> Self {
        let body = unwrapped(body);
        let error = if body.get("error").is_object() { body.get("error") } else { body };
        let details = error.get("details");
        let violations = || details.items().flat_map(|detail| detail.get("violations").items());
        let quota_id = |violation: Value<'_>, part| {
            violation.get("quotaId").as_str().is_some_and(|id| id.contains(part))
        };

        let labels = ["code", "type", "status"].map(|key| error.get(key)).into_iter();
        let labels = labels
            .chain([details.get("error_code")])
            .chain(details.items().map(|detail| detail.get("reason")));
        let text = error.get("message").or(body.get("error")).or(body.get("detail"));
        let message = text.as_str().unwrap_or_else(|| String::from_utf8_lossy(text.raw()));
        let message: String = message.chars().take(MAX_MESSAGE).collect();
        let numbers = ["status_code", "code", "status"].map(|key| error.get(key).as_u64());
        Self {
            labels: labels.filter_map(|label| Some(label.as_str()?.into_owned())).collect(),
            status: numbers
                .into_iter()
                .flatten()
                .find(|n| (400..600).contains(n))
                .map(|n| n as u16),
            delay: details
                .items()
                .find_map(|detail| parse_span(&detail.get("retryDelay").as_str()?))
                .or_else(|| delay_in_message(&message)),
            daily_quota: violations().any(|violation| quota_id(violation, "PerDay")),
            input_quota: violations()
                .filter(|violation| quota_id(*violation, "InputTokens"))
                .find_map(|violation| super::usage::count(violation.get("quotaValue"))),
            code: error.get("code").as_str().filter(|code| code.len() <= 64).map(Into::into),
            flagged: ["flagged_input", "patterns"]
                .iter()
                .any(|it| error.get("metadata").get(it).exists()),
            message,
        }
    }

    fn classify(self, http: Option<u16>, header_delay: Option<Duration>) -> Box<ProviderError> {
        let status = http.or(self.status);
        let class = self.class_by_body(status).unwrap_or_else(|| match status {
            // OpenRouter's 402 with a delay means that a top-up is in progress.
            Some(402) if header_delay.is_some() => Class::RateLimited,
            Some(402) => Class::OutOfCredit,
            Some(401 | 403) => Class::BadKey,
            Some(429) => Class::RateLimited,
            Some(501) => Class::Unsupported,
            Some(408 | 498 | 499 | 500..) => Class::Transient,
            Some(407 | ..=399) => Class::Misdirected,
            Some(_) => Class::Caller,
            None if self.has(CALLER_LABELS) => Class::Caller,
            None => Class::Transient,
        });
        // Only a provider that is busy gets to pause a target.
        let busy = matches!(
            class,
            Class::RateLimited | Class::RequestLimited | Class::Transient | Class::OutOfCredit
        );
        let in_body = self.delay.filter(|_| class == Class::RateLimited);
        Box::new(ProviderError {
            class,
            status,
            message: self.message,
            code: self.code,
            retry_after: header_delay.or(in_body).filter(|_| busy),
            input_quota: self.input_quota,
        })
    }

    fn class_by_body(&self, status: Option<u16>) -> Option<Class> {
        let message = self.message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let opens = |phrases: &[&str]| phrases.iter().any(|phrase| message.starts_with(phrase));

        // Codes come first. Wording only refines a code that is too general, or stands in for none.
        Some(if self.has(SAFETY_LABELS) {
            Class::SafetyStop
        } else if self.has(DISABLED_FEATURE_LABELS) {
            Class::Unsupported
        } else if self.has(BAD_INPUT_LABELS) {
            Class::Caller
        } else if self.has(&["schema_compilation_rate_limit_exceeded"]) {
            Class::RequestLimited
        } else if self.has(CONTEXT_LABELS) {
            Class::ContextTooLong
        } else if self.has(CREDIT_LABELS) || self.daily_quota || opens(CREDIT_OPENINGS) {
            Class::OutOfCredit
        } else if self.has(&["model_not_found", "DeploymentNotFound"]) {
            Class::UnknownModel
        } else if self.has(KEY_LABELS) || opens(&["incorrect api key", "api key not valid"]) {
            Class::BadKey
        } else if self.has(&["tool_use_failed", "output_parse_failed"]) {
            Class::Misgenerated
        } else if self.has(FILTER_LABELS)
            || self.flagged
            || status == Some(403) && opens(&["request blocked"])
        {
            Class::Filtered
        } else if opens(&["request too large for"]) {
            Class::OverQuota
        } else if self.has(RATE_LABELS) {
            Class::RateLimited
        } else if self.has(&["overloaded_error", "server_is_overloaded"]) {
            Class::Transient
        } else if status != Some(429) && says(CONTEXT_PHRASES) {
            Class::ContextTooLong
        } else if status == Some(404) && says(&["model"]) {
            Class::UnknownModel
        } else if status == Some(403) && says(FOREIGN_RESOURCE_PHRASES)
            || self.status == Some(500) && self.has(&["server_error"]) && says(LLAMACPP_MISTAKES)
        {
            Class::Caller
        } else if status == Some(403) && says(ENTITLEMENT_PHRASES)
            || matches!(status, Some(404 | 405)) && message.is_empty()
        {
            Class::Unsupported
        } else {
            return None;
        })
    }

    fn has(&self, labels: &[&str]) -> bool {
        self.labels.iter().any(|label| labels.contains(&label.as_str()))
    }
}

/// Google wraps the error of a streamed call in an array.
fn unwrapped(body: Value<'_>) -> Value<'_> {
    if body.is_array() { body.first() } else { body }
}

/// `retry-after-ms`, or `retry-after` in seconds or as a date.
fn requested_delay(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let millis = header("retry-after-ms").and_then(|text| seconds(text.parse::<f64>().ok()? / 1e3));
    // Azure has sent zero milliseconds beside one second.
    millis.filter(|delay| !delay.is_zero()).or_else(|| {
        let text = header("retry-after")?;
        match text.parse() {
            Ok(number) => seconds(number),
            Err(_) => Some(Timestamp::from(httpdate::parse_http_date(text).ok()?).since(now)),
        }
    })
}

/// OpenAI's errors inside a stream give the delay only as "Please try again in 1.2s".
fn delay_in_message(message: &str) -> Option<Duration> {
    let mut words = message.split_once("ry again in ")?.1.split_whitespace();
    let span = words.next()?.trim_end_matches(['.', ',']);
    match words.next() {
        Some(unit) if unit.starts_with("second") => seconds(span.parse().ok()?),
        _ => parse_span(span),
    }
}

fn parse_span(text: &str) -> Option<Duration> {
    let exact = || seconds(text.strip_suffix('s')?.parse().ok()?);
    exact().or_else(|| Some(humantime::parse_duration(text).ok()?.min(MAX_DELAY)))
}

fn seconds(number: f64) -> Option<Duration> {
    (number >= 0.0).then(|| Duration::from_secs_f64(number.min(MAX_DELAY.as_secs_f64())))
}

/// One wrong header must not take a target away for good.
const MAX_DELAY: Duration = Duration::from_secs(3600);
const MAX_MESSAGE: usize = 2000;

const CONTEXT_LABELS: &[&str] = &["context_length_exceeded", "exceed_context_size_error"];
const CONTEXT_PHRASES: &[&str] = &[
    "prompt is too long",
    "prompt too long",
    "input token count",
    "maximum context length",
    "maximum prompt length",
    "exceed context limit",
    "exceeds the context window",
];
const CREDIT_LABELS: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
];
const CREDIT_OPENINGS: &[&str] = &[
    "you have reached your specified api usage limits",
    "you have reached your specified workspace api usage limits",
    "your credit balance is too low",
];
const KEY_LABELS: &[&str] =
    &["invalid_api_key", "authentication_error", "API_KEY_INVALID", "UNAUTHENTICATED"];
const RATE_LABELS: &[&str] = &[
    "rate_limit_exceeded",
    "rate_limit_error",
    "slow_down",
    "RateLimitReached",
    "RESOURCE_EXHAUSTED",
];
const MISALIGNMENT: &str = "misalignment_policy_violation";
pub(super) const SAFETY_LABELS: &[&str] = &[MISALIGNMENT, "bio_policy", "cyber_policy"];
/// The key is good, but an administrator has turned off something that this request uses.
const DISABLED_FEATURE_LABELS: &[&str] = &[
    "organization_media_urls_disabled",
    "organization_mcp_servers_disabled",
    "organization_url_fetch_disabled",
    "organization_not_enrolled_in_beta",
];
const FILTER_LABELS: &[&str] = &[
    "content_filter",
    "content_policy_violation",
    "image_content_policy_violation",
    "invalid_prompt",
];
const BAD_INPUT_LABELS: &[&str] = &[
    "invalid_image",
    "invalid_image_format",
    "invalid_image_mode",
    "invalid_image_url",
    "invalid_base64_image",
    "image_too_large",
    "image_too_small",
    "image_parse_error",
    "image_file_too_large",
    "image_file_not_found",
    "empty_image_file",
    "unsupported_image_media_type",
    "failed_to_download_image",
    "data_residency_mismatch",
];
/// For errors inside a 200, which have no status to fall back on.
const CALLER_LABELS: &[&str] = &[
    "invalid_request_error",
    "BadRequestError",
    "INVALID_ARGUMENT",
    "not_found_error",
    "request_too_large",
    "previous_response_not_found",
];
/// Gemini answers 403 when a request names a file or a cache that the account does not have.
const FOREIGN_RESOURCE_PHRASES: &[&str] = &["access the file", "cachedcontent not found"];
/// A caller can ask for something that a good key is not entitled to.
const ENTITLEMENT_PHRASES: &[&str] = &["model", "resource", "beta"];
/// llama.cpp reports any exception as a 500, those from parsing a request included.
const LLAMACPP_MISTAKES: &[&str] = &[
    "requires --jinja",
    "json.exception",
    "parse error",
    "failed to parse messages",
    "failed to parse tool",
    "input is not supported",
    "unsupported content",
    "unsupported param",
    "invalid tool_choice",
    "roles must alternate",
    "jinja exception",
];
