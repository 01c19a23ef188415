//! `fuseline import litellm`.

use toml::Table;

use crate::harness::{Api, Call, Gateway, Home, Provider, Reply};

const IMPORT: [&str; 3] = ["import", "litellm", "config.yaml"];
const ONE_MODEL: &str = "model_list: [{model_name: chat, litellm_params: {model: gpt-4.1}}]\n";

struct Imported {
    home: Home,
    text: String,
    report: String,
}

impl Imported {
    async fn from(yaml: &str) -> Self {
        Self::within(Home::empty(), yaml).await
    }

    async fn within(home: Home, yaml: &str) -> Self {
        home.write("config.yaml", yaml);
        let finished = home.run(&IMPORT).await;
        assert_eq!(finished.success(), "");
        Self { text: home.read("gateway.toml"), report: finished.stderr, home }
    }

    /// Requires the output to have exactly these entries, among others, in each top-level table.
    #[track_caller]
    fn assert_has(&self, expected: &str) {
        let actual: Table = self.text.parse().unwrap();
        for (name, table) in expected.parse::<Table>().unwrap() {
            for (key, value) in table.as_table().unwrap() {
                assert_eq!(actual[&name].get(key), Some(value), "{name}.{key} in\n{}", self.text);
            }
        }
    }

    #[track_caller]
    fn assert_reports(&self, texts: &[&str]) {
        for text in texts {
            assert!(self.report.contains(text), "no `{text}` in\n{}", self.report);
        }
    }

    /// Returns an envelope too.
    async fn serve(self) -> (Gateway, String) {
        let server = "[server]\nlisten = '127.0.0.1:0'\nadmin_listen = '127.0.0.1:0'";
        self.home.write("gateway.toml", format!("{}\n{server}", self.text));
        let envelope = self.home.run(&["mint", "--workflow", "run"]).await.success().to_owned();
        (Gateway::start_in(self.home).await, envelope)
    }
}

#[tokio::test]
async fn the_imported_file_serves_calls_and_falls_back() {
    let (primary, spare) = (Provider::healthy(), Provider::healthy());
    let yaml = format!(
        "model_list:
  - model_name: chat
    litellm_params: {{model: openai/gpt-4.1, api_base: '{}', api_key: os.environ/FIRST}}
  - model_name: spare
    litellm_params: {{model: anthropic/claude-haiku-4-5, api_base: os.environ/URL}}
router_settings: {{num_retries: 1, fallbacks: [{{chat: [spare]}}]}}",
        primary.base_url()
    );
    let home = Home::empty().env("FIRST", "one").env("ANTHROPIC_API_KEY", "two");
    let imported = Imported::within(home.env("URL", spare.base_url()), &yaml).await;
    imported.assert_reports(&["It passes", "URL was read now", "fuseline keys create"]);
    let (gateway, envelope) = imported.serve().await;
    let call = Call::new(Api::Chat, &envelope).model("chat");

    gateway.send(&call).await.assert_served_by("local");
    assert_eq!(primary.last().model(), "gpt-4.1");
    assert_eq!(primary.last().header("authorization"), Some("Bearer one"));
    assert_eq!(spare.calls(), 0);

    primary.always(Reply::error(503));
    gateway.send(&call).await.assert_served_by("anthropic");
    assert_eq!(spare.last().model(), "claude-haiku-4-5");
    assert_eq!(spare.last().header("x-api-key"), Some("two"));
}

#[tokio::test]
async fn clients_keep_the_prefixes_of_wildcards() {
    let (first, second) = (Provider::healthy(), Provider::healthy());
    let yaml = format!(
        "model_list:
  - {{model_name: lab/*, litellm_params: {{model: hosted_vllm/*, api_base: '{}'}}}}
  - {{model_name: desk/*, litellm_params: {{model: ollama/*, api_base: '{}'}}}}
  - {{model_name: chat, litellm_params: {{model: ollama/qwen, api_base: '{1}'}}}}",
        first.base_url(),
        second.base_url()
    );
    let (gateway, envelope) = Imported::from(&yaml).await.serve().await;

    for (name, provider) in [("lab", first), ("desk", second)] {
        let call = Call::new(Api::Chat, &envelope).model(&format!("{name}/qwen"));
        gateway.send(&call).await.assert_ok();
        assert_eq!(provider.last().model(), "qwen");
    }
}

#[tokio::test]
async fn wildcards_beside_named_models_become_globs() {
    let imported = Imported::from(
        "model_list:
  - {model_name: chat, litellm_params: {model: gpt-4.1}}
  - {model_name: 'grok-*', litellm_params: {model: 'xai/grok-*'}}
  - {model_name: anthropic/*, litellm_params: {model: anthropic/*}}
  - {model_name: groq/*, litellm_params: {model: groq/*}}
litellm_settings: {fallbacks: [{chat: [groq/llama]}]}",
    )
    .await;

    imported.assert_has(
        "[routes]
        chat.targets = [{ upstream = 'openai', model = 'gpt-4.1' }, { upstream = 'groq', model = 'llama' }]
        'grok-*'.targets = [{ upstream = 'xai' }]
        'anthropic/*' = { strip_prefix = 'anthropic/', targets = [{ upstream = 'anthropic' }] }
        'groq/*' = { strip_prefix = 'groq/', targets = [{ upstream = 'groq' }] }
        'claude-*'.targets = [{ upstream = 'anthropic' }]",
    );
    assert!(!imported.text.contains("[routes.\"*\"]"));
}

#[tokio::test]
async fn one_deployments_price_never_applies_to_another() {
    let imported = Imported::from(
        "model_list:
  - {model_name: other, litellm_params: {model: gpt-4.1}}
  - {model_name: free, litellm_params: {model: gpt-4o, input_cost_per_token: 0, output_cost_per_token: 0}}
  - {model_name: paid, litellm_params: {model: gpt-4o}}
  - {model_name: 'gpt-*', litellm_params: {model: 'openai/gpt-*', input_cost_per_token: 0.000001, output_cost_per_token: 0}}",
    )
    .await;

    imported.assert_has(
        "[routes]
        free.targets = [{ upstream = 'openai', model = 'gpt-4o' }]
        paid.targets = [{ upstream = 'openai-2', model = 'gpt-4o' }]
        'gpt-*'.targets = [{ upstream = 'openai-3' }]
        [prices]
        'openai/gpt-4o' = { input = 0.0, output = 0.0 }
        'openai-3/gpt-*' = { input = 1.0, output = 0.0 }",
    );
    assert!(!imported.text.contains("openai-2/"));
}

#[tokio::test]
async fn a_providers_own_names_follow_its_wildcard_to_another_address() {
    let imported = Imported::from(
        "model_list:
  - {model_name: openai/*, litellm_params: {model: openai/*, api_base: 'http://127.0.0.1:1/v1'}}",
    )
    .await;

    assert!(imported.text.contains("[routes.\"gpt-*\"]"), "{}", imported.text);
}

#[tokio::test]
async fn an_entry_for_any_provider_needs_no_routes() {
    let yaml = "model_list: [{model_name: '*', litellm_params: {model: '*'}}]";
    let imported = Imported::from(yaml).await;

    assert!(!imported.text.contains("[routes."));
    imported.assert_reports(&["every provider whose key is in its environment"]);
}

#[tokio::test]
async fn groups_become_tiers_and_fallbacks_follow_them() {
    let imported = Imported::from(
        "model_list:
  - {model_name: a, litellm_params: {model: groq/late, order: 2}}
  - {model_name: a, litellm_params: {model: groq/light, order: 1, weight: 0.25}}
  - {model_name: a, litellm_params: {model: groq/heavy, order: 1, weight: 0.5}}
  - {model_name: b, litellm_params: {model: xai/b1}}
  - {model_name: b, litellm_params: {model: xai/b2}}
  - {model_name: c, litellm_params: {model: mistral/c1}}
  - {model_name: c, litellm_params: {model: mistral/c2}}
  - {model_name: short, litellm_params: {model: gpt-4}, model_info: {max_input_tokens: 8000}}
  - {model_name: long, litellm_params: {model: gpt-4o}}
router_settings:
  model_group_alias: {other: {model: long}}
  fallbacks: [{a: [b]}, {b: [c, a]}, {short: []}]
  default_fallbacks: [short]
  context_window_fallbacks: [{short: [long]}]",
    )
    .await;

    imported.assert_has(
        "[routes]
        a.targets = [
            { upstream = 'groq', model = 'heavy', weight = 1000 },
            { upstream = 'groq', model = 'light', weight = 500 },
            { upstream = 'groq', model = 'late' },
            { upstream = 'xai', model = 'b1', weight = 1 },
            { upstream = 'xai', model = 'b2', weight = 1 },
            { upstream = 'mistral', model = 'c1' },
            { upstream = 'mistral', model = 'c2' },
            { upstream = 'openai', model = 'gpt-4', context = 8000 },
        ]
        short.targets = [
            { upstream = 'openai', model = 'gpt-4', context = 8000 },
            { upstream = 'openai', model = 'gpt-4o', context = 128000 },
        ]
        other.targets = [
            { upstream = 'openai', model = 'gpt-4o' },
            { upstream = 'openai', model = 'gpt-4', context = 8000 },
        ]",
    );
    imported.assert_reports(&["It passes", "shares no load"]);
}

#[tokio::test]
async fn max_fallbacks_ends_a_chain() {
    let imported = Imported::from(
        "model_list:
  - {model_name: x, litellm_params: {model: groq/x}}
  - {model_name: y, litellm_params: {model: groq/y}}
  - {model_name: z, litellm_params: {model: groq/z}}
router_settings: {max_fallbacks: 1, fallbacks: [{x: [y]}, {y: [z]}]}",
    )
    .await;

    imported.assert_has(
        "routes.x.targets = [{ upstream = 'groq' }, { upstream = 'groq', model = 'y' }]",
    );
}

#[tokio::test]
async fn limits_retries_prices_and_redis_are_carried_over() {
    let home = Home::empty()
        .env("CACHE", "redis://127.0.0.1:1")
        .env("FUSELINE_SECRET", &"s".repeat(32))
        .env("RPM", "60");
    let imported = Imported::within(
        home,
        "model_list:
  - model_name: a
    litellm_params: {model: groq/a, rpm: os.environ/RPM, max_parallel_requests: 4, input_cost_per_token: 1.5e-7}
    model_info: {output_cost_per_token: 0.0000006}
  - {model_name: b, litellm_params: {model: groq/b, stream_timeout: 1.5, cooldown_time: 9}}
litellm_settings: {num_retries: 5, request_timeout: 20}
router_settings: {num_retries: 3, allowed_fails: 2, cooldown_time: 60, redis_url: os.environ/CACHE}",
    )
    .await;

    imported.assert_has(
        "upstreams.groq-a = { provider = 'groq', api_key_env = 'GROQ_API_KEY', rpm = 60, max_concurrent = 4 }
        prices.'groq-a/a' = { input = 0.15, output = 0.6 }
        retry = { retries = 3, wait = '2m' }
        timeouts = { unstreamed = '20s', headers = '20s', first_content = '20s' }
        breaker = { failures = 3, cooldown = '1m' }
        store.redis_url_env = 'CACHE'
        [upstreams.groq]
        provider = 'groq'
        api_key_env = 'GROQ_API_KEY'
        timeouts = { headers = '1s 500ms', first_content = '1s 500ms' }
        breaker.cooldown = '9s'",
    );
    imported.assert_reports(&["It passes", "router_settings.num_retries overrides it"]);
}

#[tokio::test]
async fn the_clouds_are_carried_over() {
    let imported = Imported::from(
        "credential_list:
  - credential_name: shared
    credential_values: {api_key: os.environ/AZ, api_base: 'https://acme.example/'}
model_list:
  - model_name: az
    litellm_params: {model: azure/mine, litellm_credential_name: shared}
    model_info: {base_model: azure/gpt-4.1}
  - {model_name: aws, litellm_params: {model: bedrock/converse/eu-west-1/amazon.nova-pro-v1:0}}
  - {model_name: gcp, litellm_params: {model: gemini-2.5-pro, vertex_project: acme}}",
    )
    .await;

    imported.assert_has(
        "[upstreams]
        azure = { provider = 'azure', base_url = 'https://acme.example/openai/v1', api_key_env = 'AZ' }
        bedrock-eu-west-1 = { provider = 'bedrock', region = 'eu-west-1' }
        vertex-us-central1 = { provider = 'vertex', project = 'acme', region = 'us-central1' }
        [routes]
        aws.targets = [{ upstream = 'bedrock-eu-west-1', model = 'amazon.nova-pro-v1:0' }]
        [prices]
        'azure/mine'.same_as = 'gpt-4.1'",
    );
    imported.home.run(&["check"]).await.success();
}

#[tokio::test]
async fn whatever_is_not_carried_over_is_listed() {
    let imported = Imported::from(
        "model_list:
  - model_name: a
    novel: 1
    litellm_params: {model: azure/a, api_base: os.environ/ABSENT, temperature: 0, rpm: lots}
    model_info: {novel: 1}
  - {model_name: b, litellm_params: {model: sagemaker/b}}
  - 7
router_settings: {novel: {x: 1}, fallbacks: [{a: [b]}], content_policy_fallbacks: [{a: [a]}]}
general_settings: {novel: }
novel_section: [1]",
    )
    .await;

    imported.assert_reports(&[
        "model_list[0].novel\n",
        "model_list[0].litellm_params.temperature\n",
        "model_list[0].litellm_params.rpm\n",
        "model_list[0].model_info.novel\n",
        "model_list[1]\n",
        "model_list[2]\n",
        "router_settings.novel\n",
        "router_settings.fallbacks[0].a[0]\n",
        "router_settings.content_policy_fallbacks\n",
        "general_settings.novel\n",
        "novel_section\n",
        "ABSENT is not set",
        "AZURE_API_KEY\n",
        "does not pass",
    ]);
    assert!(imported.home.run(&["check"]).await.failure().contains("base_url"));
}

#[tokio::test]
async fn no_secret_is_copied() {
    let imported = Imported::within(
        Home::empty().env("SOME_KEY", "hush").env("URL", "http://me:hush@localhost/v1"),
        r#"environment_variables: {OTHER: hush}
model_list:
  - {model_name: a, litellm_params: {model: gpt-4.1, api_key: hush, api_key:hush}}
  - {model_name: a, litellm_params: {model: gpt-4.1, api_key: hush2, organization: os.environ/SOME_KEY}}
  - {model_name: b, litellm_params: {model: openai/b, api_base: os.environ/URL, api_key: os.environ/sk-hush}}
  - {model_name: b, litellm_params: {model: openai/b, api_base: "http://localhost/v1?key=hush"}}
  - {model_name: b, litellm_params: {model: openai/b, api_base: "http://me:1/hush@localhost"}}
  - {model_name: b, litellm_params: {model: openai/b, api_base: "http://localhost/sk-hush/v1"}}
  - {model_name: c, litellm_params: {model: groq/c, extra_headers: {Authorization: Bearer hush, x-own: hush}}}
  - {model_name: d, litellm_params: {model: bedrock/d, aws_access_key_id: hush, aws_secret_access_key: hush}}
  - {model_name: e, litellm_params: {model: vertex_ai/e, vertex_credentials: '{"private_key": "hush"}'}}
  - {model_name: f, litellm_params: {model: azure/f, client_secret: hush}}
  - {model_name: g, litellm_params: {model: sk-hush}}
router_settings: {redis_url: "redis://:hush@localhost", sk-hush: 1}
general_settings: {master_key: hush, database_url: "postgres://me:hush@localhost"}"#,
    )
    .await;

    for text in [&imported.text, &imported.report] {
        assert!(!text.contains("hush"), "{text}");
    }
    imported.assert_has(
        "upstreams.openai-2 = { provider = 'openai', api_key_env = 'FUSELINE_OPENAI_2_KEY' }",
    );
    imported.assert_reports(&[
        "AWS_SECRET_ACCESS_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "REDIS_URL",
    ]);
}

#[tokio::test]
async fn text_stays_text() {
    let imported = Imported::from(
        r#"model_list:
  - {model_name: "a\"] # '\\", litellm_params: {model: "groq/\"é\\"}}
  - {model_name: "b\n[server]", litellm_params: {model: groq/b}}
"\e[2J\nx": 1"#,
    )
    .await;

    imported.assert_has(r#"routes."a\"] # '\\".targets = [{ upstream = 'groq', model = '"é\' }]"#);
    imported.assert_reports(&["It passes", "model_list[1].model_name", r"\u{1b}[2J\nx"]);
    assert!(!imported.text.contains("server"));
}

#[tokio::test]
async fn includes_anchors_and_repeated_keys_work_as_in_litellm() {
    let home = Home::empty()
        .file("more/models.yaml", "include: [last.yaml]\nrouter_settings: {num_retries: 0}")
        .file("more/last.yaml", format!("{ONE_MODEL}novel: 1"));
    let yaml = "\u{feff}include: [more/models.yaml]
base: &base {model: groq/old, api_key: os.environ/MINE}
router_settings: {num_retries: 4}
model_list:
  - model_name: first
    model_name: chat
    litellm_params: {<<: *base, model: groq/new}";
    let imported = Imported::within(home, &yaml.replace('\n', "\r\n")).await;

    imported.assert_has(
        "retry = { retries = 0, wait = '0s' }
        upstreams.groq = { provider = 'groq', api_key_env = 'MINE' }
        routes.chat.targets = [
            { upstream = 'groq', model = 'new', weight = 1 },
            { upstream = 'openai', model = 'gpt-4.1', weight = 1 },
        ]",
    );
    imported
        .assert_reports(&["more/last.yaml: novel", "more/models.yaml: router_settings overrides"]);
}

#[tokio::test]
async fn bad_input_gets_a_clear_error_and_no_file() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    let long_bomb = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(9000));
    for (yaml, cause) in [
        ("a: 1\napi_key: \"hush\nb: [".to_owned(), "invalid YAML"),
        ("api_key: *hush".to_owned(), "config.yaml:1:10: this alias has no anchor"),
        ("api_key: !!int hush".to_owned(), "invalid YAML"),
        (bomb, "too large"),
        (long_bomb, "too large"),
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "nested too deeply"),
        ("#".repeat(5 << 20), "larger than 4 MiB"),
        ("include: [config.yaml]".to_owned(), "includes itself"),
        ("include: [absent.yaml]".to_owned(), "cannot include absent.yaml"),
        ("hush".to_owned(), "not a LiteLLM config"),
        (String::new(), "no `model_list`"),
        ("model_list: [{model_name: a}]".to_owned(), "no model could be carried over"),
    ] {
        let home = Home::empty().file("config.yaml", yaml);
        let finished = home.run(&IMPORT).await;
        let error = finished.failure();
        assert!(error.contains(cause) && !error.contains("hush"), "{cause}: {error}");
        assert!(!home.path("gateway.toml").exists());
    }
}

#[tokio::test]
async fn the_output_goes_where_it_is_asked_to_and_replaces_nothing() {
    let home = Home::empty().file("config.yaml", ONE_MODEL).file("gateway.toml", "# mine");
    let import = async |flags: &[&str]| home.run(&[&IMPORT[..], flags].concat()).await;

    assert!(import(&[]).await.failure().contains("gateway.toml already exists"));
    assert!(import(&["--out", "absent/a.toml"]).await.failure().contains("cannot create"));
    import(&["--out", "a.toml"]).await.success();
    import(&["--config", "b.toml"]).await.success();
    let printed = import(&["--out", "-"]).await;

    assert_eq!(printed.stdout, home.read("a.toml"));
    assert_eq!(printed.stdout, home.read("b.toml"));
    assert_eq!(home.read("gateway.toml"), "# mine");
    assert_eq!(home.path("").read_dir().unwrap().count(), 4);
}
