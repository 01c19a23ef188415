//! `check`, `keygen`, `mint` and `inspect`, and that a gateway accepts what they make.

use serde_json::Value;

use crate::harness::{Api, Call, Config, Envelope, Gateway, Home, Key, Provider, unix_time};

#[tokio::test]
async fn check_accepts_a_good_file_and_touches_nothing() {
    let provider = Provider::healthy();
    let home = Home::new(Config::single(&provider));

    home.run(&["check"]).await.success();

    assert!(!home.path("fuseline-state").exists());
    assert_eq!(provider.connections(), 0);
}

#[tokio::test]
async fn relative_paths_start_at_the_configs_folder() {
    let config = Config::single(&Provider::healthy())
        .with("envelope.keys = [{ kid = 'k1', alg = 'HS256', secret_file = 'secret' }]");
    let home = Home::empty().file("etc/other.toml", config).file("etc/secret", "s".repeat(32));

    home.run(&["check", "--config", "etc/other.toml"]).await.success();
    home.run(&["--config", "etc/other.toml", "mint", "--workflow", "run"]).await.success();
}

#[tokio::test]
async fn mint_needs_no_server_and_prints_the_token_alone() {
    let provider = Provider::healthy();
    let home = Home::new(Config::single(&provider));
    let flags = "mint --workflow nightly --max-iterations 2 --max-tokens 50000 --ttl 2h";

    let before = unix_time();
    let mint = home.run(&flags.split(' ').collect::<Vec<_>>()).await;
    let envelope = mint.success();

    let report: Value = home.run(&["inspect", envelope]).await.success().parse().unwrap();
    assert_eq!(report["valid"], true);
    assert_eq!(report["header"]["alg"], "HS256");
    assert_eq!(report["header"]["kid"], "k1");
    let claims = &report["claims"];
    assert_eq!(claims["sub"], "nightly");
    assert_eq!(claims["max_tokens"], 50_000);
    // `exp` is rounded up to a whole second, so that an envelope never lasts less than its ttl.
    let minted = claims["exp"].as_u64().unwrap() - 7200;
    assert!((before..=unix_time() + 1).contains(&minted), "{claims}");

    let gateway = Gateway::start_in(home).await;
    let call = Call::new(Api::Chat, envelope);
    gateway.send(&call).await.assert_ok();
    gateway.send(&call).await.assert_ok();
    gateway.send(&call).await.assert_error(400, "iterations_spent");
}

#[tokio::test]
async fn mint_refuses_an_envelope_that_the_gateway_would() {
    let home = Home::new(Config::single(&Provider::healthy()));

    let mint = home.run(&["mint", "--workflow", "has space"]).await;

    assert_ne!(mint.code, Some(0));
    assert_eq!(mint.stdout, "");
}

#[tokio::test]
async fn keygen_prints_a_fresh_secret_that_works() {
    let provider = Provider::healthy();
    let (first, second) =
        (Home::empty().run(&["keygen"]).await, Home::empty().run(&["keygen"]).await);
    assert_ne!(first.success(), second.success());

    let home = Home::new(Config::single(&provider)).env("FUSELINE_SECRET", &first.stdout);
    let gateway = Gateway::start_in(home).await;

    let envelope = Envelope::new("run").sign_with(&Key::hs256(first.success()));
    gateway.send(&Call::new(Api::Chat, &envelope)).await.assert_ok();
}

#[tokio::test]
async fn keygen_writes_an_eddsa_pair_that_mints_and_verifies() {
    let provider = Provider::healthy();
    let with_key = |files: &str| {
        Config::single(&provider)
            .with(&format!("envelope.keys = [{{ kid = 'ed', alg = 'EdDSA', {files} }}]"))
    };
    let minter =
        Home::new(with_key("public_key_file = 'ed.pub.pem', private_key_file = 'ed.key.pem'"));
    let keygen = ["keygen", "--alg", "EdDSA", "--out", "ed"];
    minter.run(&keygen).await.success();
    let mint = minter.run(&["mint", "--workflow", "run"]).await;

    let verifier = Home::new(with_key("public_key_file = 'ed.pub.pem'"))
        .file("ed.pub.pem", minter.read("ed.pub.pem"));
    verifier.run(&["mint", "--workflow", "run"]).await.failure();
    let gateway = Gateway::start_in(verifier).await;
    gateway.send(&Call::new(Api::Chat, mint.success())).await.assert_ok();

    let private_key = minter.read("ed.key.pem");
    minter.run(&keygen).await.failure();
    assert_eq!(minter.read("ed.key.pem"), private_key, "a key in use is never overwritten");
}

#[tokio::test]
async fn inspect_reads_a_token_with_a_trailing_newline_from_standard_input() {
    let home = Home::new(Config::single(&Provider::healthy()));

    let inspect =
        home.run_with_input(&["inspect", "-"], &format!("{}\n", Envelope::generous("run"))).await;

    assert_eq!(inspect.success().parse::<Value>().unwrap()["claims"]["sub"], "run");
}

#[tokio::test]
async fn inspect_shows_the_claims_of_an_invalid_token_and_fails() {
    let home = Home::new(Config::single(&Provider::healthy()));
    let forged = Envelope::new("run").sign_with(&Key::hs256("not-the-configured-secret-at-all"));
    let expired = Envelope::new("run").claim("exp", unix_time() - 1).sign();

    for envelope in [forged, expired] {
        let inspect = home.run(&["inspect", &envelope]).await;
        inspect.failure();
        let report: Value = inspect.stdout.parse().unwrap();
        assert_eq!(report["valid"], false);
        assert_eq!(report["claims"]["sub"], "run");
    }
}
