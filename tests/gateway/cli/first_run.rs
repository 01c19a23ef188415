//! A fresh clone or an empty folder serves the shipped config with no keys and no set-up.

use crate::harness::{Api, Call, Gateway, Home, eventually};

#[tokio::test]
async fn the_printed_curl_line_streams_an_answer() {
    let gateway = Gateway::start_in(fresh_clone()).await;
    eventually("the banner is printed", async || gateway.stdout().contains("curl ")).await;
    assert!(gateway.stdout().contains("fuseline-state/admin.token"));

    let call = curl_line(&gateway.stdout(), &format!("http://{}", gateway.address));
    assert_eq!(call.text().parse::<serde_json::Value>().unwrap()["model"], "demo");
    let response = gateway.send(&call).await;

    assert!(response.assert_ok().header("content-type").unwrap().starts_with("text/event-stream"));
    assert!(response.body.matches("\"content\"").count() > 1, "{}", response.body);
    assert!(response.body.ends_with("data: [DONE]\n\n"), "{}", response.body);
}

#[tokio::test]
async fn the_generated_key_is_shared_with_mint_and_survives_a_restart() {
    let home = fresh_clone();
    home.run(&["check"]).await.success();
    let mint = home.run(&["mint", "--workflow", "first", "--max-iterations", "1"]).await;
    let call = Call::new(Api::Chat, mint.success()).model("demo");

    let mut gateway = Gateway::start_in(home).await;
    gateway.send(&call).await.assert_ok();
    gateway.crash_and_restart().await;

    gateway.send(&call).await.assert_error(400, "iterations_spent");
}

/// `tests/install` serves from an empty folder, which takes the default ports.
#[tokio::test]
async fn an_empty_folder_gets_the_built_in_config() {
    let home = Home::empty();

    let mint = home.run(&["mint", "--workflow", "first"]).await;

    assert!(mint.stderr.contains("built-in config"), "{mint:#?}");
    assert!(mint.stderr.contains("Made the signing key"), "{mint:#?}");
    assert!(!home.run(&["mint"]).await.stderr.contains("signing key"));
    assert_eq!(home.read("fuseline-state/.gitignore"), "*\n");
    home.run(&["inspect", mint.success()]).await.success();
}

#[tokio::test]
async fn the_built_in_config_hides_no_mistake() {
    let home = Home::empty();

    for command in [&["check"][..], &["status"], &["serve", "--config", "gateway.toml"]] {
        let finished = home.run(command).await;
        assert!(finished.failure().contains("cannot read the config file"), "{finished:#?}");
    }
    assert!(!home.path("fuseline-state").exists());
}

/// The shipped file on free ports, and an empty environment, which disables the real providers.
fn fresh_clone() -> Home {
    let shipped =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/gateway.toml")).unwrap();
    assert!(shipped.contains(":8800") && shipped.contains(":8801"));
    Home::empty().file("gateway.toml", shipped.replace(":8800", ":0").replace(":8801", ":0"))
}

/// The request that the banner's `curl` command would make. It must be addressed to `origin`.
fn curl_line(banner: &str, origin: &str) -> Call {
    let command = banner[banner.find("curl ").unwrap()..].replace("\\\n", " ");
    let mut words = shell_words(command.lines().next().unwrap()).into_iter().skip(1);
    let mut call = Call::post("");
    while let Some(word) = words.next() {
        call = match &*word {
            "-H" => {
                let header = words.next().unwrap();
                let (name, value) = header.split_once(": ").unwrap();
                call.header(name, value)
            }
            "-d" => call.body(words.next().unwrap()),
            "-N" | "-s" | "-sN" => call,
            url => {
                call.path(url.strip_prefix(origin).unwrap_or_else(|| panic!("unexpected {url}")))
            }
        };
    }
    call
}

fn shell_words(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut quote = None;
    for character in line.chars() {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (None, ' ') => words.push(String::new()),
            (Some(open), _) if open == character => quote = None,
            _ => words.last_mut().unwrap().push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
