//! Why a setting that nothing reads is left out, and what to use instead. No I/O and no clock.

pub fn on(path: &str) -> &'static str {
    let key = path.rsplit(['.', ' ']).next().unwrap_or(path);
    let names = |names: &str| {
        names
            .split(' ')
            .any(|name| name.strip_suffix('*').map_or(name == key, |it| key.starts_with(it)))
    };
    if path.contains("model_info.") && !names("mode access_groups team_id") {
        return "Fuseline keeps no such details of a model.";
    }
    let otherwise = "The import knows no counterpart for it.";
    ADVICE.iter().find(|(keys, _)| names(keys)).map_or(otherwise, |(_, advice)| advice)
}

/// Keys, of which one that ends in `*` is a prefix, and the advice for them.
const ADVICE: &[(&str, &str)] = &[
    (
        "master_key",
        "The admin token does this job. One is generated, unless you set [admin] token_env = \
         \"FUSELINE_ADMIN_TOKEN\". It cannot call models.",
    ),
    (
        "database_* store_model_in_db allow_requests_on_db_unavailable proxy_batch_write_at",
        "Fuseline needs no database. Keys, teams, spend and models in LiteLLM's are not imported.",
    ),
    ("cache cache_* caching*", "Fuseline does not cache responses."),
    ("guardrails policies policy_attachments", "Fuseline has no content guardrails."),
    (
        "callbacks success_callback failure_callback service_callback* callback_settings langfuse_* otel",
        "There are no callbacks. Metrics are at /metrics on the admin port, and [telemetry] sends traces.",
    ),
    (
        "store_prompts_in_spend_logs turn_off_message_logging redact_*",
        "Fuseline does not log prompts or answers.",
    ),
    ("set_verbose json_logs log_level", "FUSELINE_LOG sets the log level."),
    ("telemetry", "Not needed: Fuseline reports nothing to its makers."),
    ("alert*", "[escalation] webhooks sends notices of budgets and stopped runs."),
    (
        "max_budget budget_duration provider_budget_config default_team_* max_internal_user_budget \
         max_end_user_budget default_key_generate_params upperbound_key_generate_params",
        "Set budgets in [tenants.NAME], or with `fuseline keys create --max-usd`.",
    ),
    (
        "access_groups team_id",
        "Every caller can use this model, unless its key or envelope lists `models`.",
    ),
    (
        "tags enable_tag_filtering",
        "There is no routing by tag. Give each group a route of its own.",
    ),
    (
        "drop_params modify_params additional_drop_params allowed_openai_params",
        "Fields that a fallback is known to refuse are dropped. Otherwise a request is sent as written.",
    ),
    (
        "temperature top_p top_k seed stop stream max_tokens max_completion_tokens reasoning_effort \
         thinking extra_body response_format presence_penalty frequency_penalty num_ctx",
        "The gateway adds no parameters to a request. Have the client send it.",
    ),
    ("api_version", "Not needed: Fuseline calls Azure's v1 API, which takes no version."),
    ("mode", "Not needed: the path that a client calls says what kind of call it is."),
    (
        "num_retries max_retries retry_policy model_group_retry_policy allowed_fails_policy",
        "[retry] and [breaker] apply to every model and every kind of error.",
    ),
    ("disable_cooldowns", "Circuit breakers are always on. [breaker] tunes them."),
    (
        "content_policy_fallbacks",
        "A content filter's refusal goes back to the client, and is never sent to another model.",
    ),
    ("fallbacks", "Add the fallback to the `targets` of the route."),
    (
        "background_health_checks health_check_*",
        "Providers are not polled. A health check is sent when a call goes silent.",
    ),
    ("ssl_*", "Certificates are always verified. An upstream's `ca_file` adds an authority."),
    (
        "aws_role_name aws_session_name aws_web_identity_token aws_external_id",
        "Put the role in an AWS profile, and name that as the upstream's `profile`.",
    ),
    ("pass_through_endpoints", "[services.NAME] forwards calls to other APIs."),
    ("mcp_servers", "Fuseline does not host a list of MCP servers. See [services.NAME]."),
    ("enable_jwt_auth litellm_jwtauth", "[[envelope.issuers]] accepts OIDC tokens."),
    ("max_request_size_mb", "Set [limits] request_body."),
    ("timeout request_timeout read_timeout connect_timeout", "Set it under [timeouts]."),
    ("host port", "Set [server] listen."),
];
