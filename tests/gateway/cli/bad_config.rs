//! A bad config is pointed at, and a merely untidy one works.

use crate::harness::{
    Api, Call, Config, Envelope, Finished, Gateway, Home, PRIMARY_KEY, Provider, SECRET,
};

#[tokio::test]
async fn an_error_names_the_file_the_line_and_the_cause() {
    let valid = valid_config(&Provider::healthy());
    // What to replace, with what, the line that is then wrong, and a word of the cause.
    let mistakes = [
        ("failures = 5", "failures = ", 5, ""),
        ("failures = 5", "failurs = 5", 5, "failurs"),
        ("failures = 5", "failures = 'five'", 5, "expected"),
        ("failures = 5", "cooldown = 'soon'", 5, "duration"),
        ("failures = 5", "failure_ratio = 1.5", 5, "1"),
        ("base_url = 'http:", "base_url = 'ftp:", 7, "http"),
        ("apis = ['chat']", "apis = ['chats']", 8, "chat"),
        ("upstream = 'primary'", "upstream = 'primry'", 10, "primry"),
        ("[{ upstream = 'primary' }]", "[]", 9, "target"),
    ];

    for (right, wrong, line, word) in mistakes {
        let home = Home::new(valid.replace(right, wrong));
        for command in ["check", "serve"] {
            let (found, cause) = located(&home.run(&[command]).await);
            assert_eq!(found, line, "{wrong}: {cause}");
            assert!(!cause.is_empty() && cause.contains(word), "{wrong}: {cause}");
        }
    }
}

#[tokio::test]
async fn a_missing_file_is_named() {
    let check = Home::empty().run(&["check", "--config", "absent.toml"]).await;

    assert!(check.failure().contains("absent.toml"), "{check:#?}");
}

#[tokio::test]
async fn an_error_never_prints_what_could_be_a_secret() {
    let valid = valid_config(&Provider::healthy());
    let secret = "sk-live-0123456789";
    let slips = [
        format!("api_key = '{secret}'"),
        format!("api_key_env = {secret}"),
        format!("headers = '{secret}'"),
        format!("max_concurrent = '{secret}'"),
    ];

    for slip in slips {
        let home = Home::new(valid.replace("apis = ", &format!("{slip}\napis = ")));
        let check = home.run(&["check"]).await;
        assert_eq!(located(&check).0, 8);
        assert!(!format!("{check:?}").contains(secret), "{check:#?}");
    }
}

#[tokio::test]
async fn a_short_signing_secret_is_refused() {
    let home = Home::new(Config::single(&Provider::healthy())).env("FUSELINE_SECRET", "hunter2");

    let (_, cause) = located(&home.run(&["check"]).await);

    assert!(cause.contains("32") && !cause.contains("hunter2"), "{cause}");
}

#[tokio::test]
async fn a_byte_order_mark_crlf_and_a_trailing_slash_just_work() {
    let provider = Provider::healthy();
    let config = Config::single(&provider)
        .with(&format!("upstreams.primary.base_url = '{}/'", provider.base_url()));
    let text = format!("\u{feff}{}", config.to_string().replace('\n', "\r\n"));
    let gateway = Gateway::start_in(Home::new(text)).await;

    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();

    assert_eq!(provider.last().target(), "/v1/chat/completions");
}

#[tokio::test]
async fn a_trailing_newline_on_a_key_or_secret_just_works() {
    let provider = Provider::healthy();
    let from_variables = Config::single(&provider).to_string();
    let from_files = from_variables.replace("_env = ", "_file = ");

    for newline in ["\n", "\r\n"] {
        let (key, secret) = (format!("{PRIMARY_KEY}{newline}"), format!("{SECRET}{newline}"));
        for home in [
            Home::new(&from_variables).env("PRIMARY_KEY", &key).env("FUSELINE_SECRET", &secret),
            Home::empty()
                .file("gateway.toml", &from_files)
                .file("PRIMARY_KEY", &key)
                .file("FUSELINE_SECRET", &secret),
        ] {
            let gateway = Gateway::start_in(home).await;
            gateway.send(&Call::new(Api::Messages, &Envelope::generous("run"))).await.assert_ok();
            assert_eq!(provider.last().header("x-api-key"), Some(PRIMARY_KEY));
        }
    }
}

fn valid_config(provider: &Provider) -> String {
    format!(
        "[server]
        listen = '127.0.0.1:0'
        admin_listen = '127.0.0.1:0'
        [breaker]
        failures = 5
        [upstreams.primary]
        base_url = '{}'
        apis = ['chat']
        [routes.'*']
        targets = [{{ upstream = 'primary' }}]",
        provider.base_url()
    )
}

/// The line and the cause of an error printed as `FILE:LINE:COLUMN: cause`.
#[track_caller]
fn located(command: &Finished) -> (u32, String) {
    let parse = |error: &str| {
        let (position, cause) = error.split_once("gateway.toml:")?.1.split_once(": ")?;
        let (line, column) = position.split_once(':')?;
        column.parse::<u32>().ok()?;
        Some((line.parse().ok()?, cause.trim().to_owned()))
    };
    parse(command.failure()).unwrap_or_else(|| panic!("no position in {command:#?}"))
}
