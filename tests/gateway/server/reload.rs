//! A reload swaps the config and nothing else, and a bad file swaps nothing.

use std::cell::Cell;

use crate::harness::{
    Answer, Api, Call, Config, Envelope, Gate, Gateway, Home, Provider, Reply, eventually,
};

#[tokio::test]
async fn twenty_reloads_under_streaming_load_drop_and_forget_nothing() {
    let (primary, fallback) = (Provider::replying(Reply::error(500)), Provider::healthy());
    let config = |version: usize| {
        Config::with_fallback(&primary, &fallback).with(&format!(
            "breaker.cooldown = '1h'
            upstreams.fallback.headers.x-version = '{version}'"
        ))
    };
    let gateway = Gateway::start(&config(0)).await;
    let envelope = Envelope::generous("run");
    let call = Call::new(Api::Messages, &envelope).streamed();
    let answer = Answer::new(Api::Messages);
    for _ in 0..5 {
        gateway.send(&call).await.assert_served_by("fallback");
    }

    // Some streams stay open across every reload, while others start and finish throughout.
    let gate = Gate::default();
    let mut long_streams = Vec::new();
    for _ in 0..8 {
        let events = answer.events();
        let begun = Reply::stream().send(events.through_first_content());
        fallback.once(begun.wait(&gate).send(events.after_first_content()));
        long_streams.push(gateway.open(&call).await);
    }
    let reloading = Cell::new(true);
    let short_streams = async || {
        let mut connection = gateway.connect().await;
        while reloading.get() {
            assert_eq!(connection.send(&call).await.body, answer.wire(true));
        }
    };
    let reloads = async {
        for version in 1..=20 {
            gateway.reload(&config(version)).await;
            let in_force =
                async || fallback.last().header("x-version") == Some(&version.to_string());
            eventually("a call uses the new config", in_force).await;
        }
        reloading.set(false);
    };
    tokio::join!(reloads, short_streams(), short_streams(), short_streams());

    gate.open();
    for stream in long_streams {
        assert_eq!(stream.finish().await.body, answer.wire(true));
    }
    assert_eq!(primary.calls(), 5, "the breaker stayed open");
    let calls = fallback.calls() as u64;
    let status = gateway.status(&envelope).await;
    assert_eq!(
        status.used.counts(),
        (calls, calls * Answer::INPUT_TOKENS, calls * Answer::OUTPUT_TOKENS)
    );
    assert_eq!(status.held.counts(), (0, 0, 0));
}

#[tokio::test]
async fn a_changed_file_is_picked_up_without_a_signal() {
    let (before, after) = (Provider::healthy(), Provider::healthy());
    let gateway = Gateway::start(&Config::single(&before)).await;
    let hash = gateway.metrics().await.config_hash();

    gateway.home.write("gateway.toml", Config::single(&after));

    eventually("the config changes", async || gateway.metrics().await.config_hash() != hash).await;
    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();
    assert_eq!((before.calls(), after.calls()), (0, 1));
}

#[tokio::test]
async fn a_new_secret_is_picked_up_and_leaves_no_mark_on_the_public_hash() {
    let provider = Provider::healthy();
    let config = Config::single(&provider).with("admin.token_file = 'token'");
    let home = Home::new(config).file("token", "a-token-that-is-long-enough");
    let gateway = Gateway::start_in(home).await;
    let hash = gateway.metrics().await.config_hash();
    assert!(!gateway.stderr().contains("under 16 bytes"));

    gateway.home.write("token", "guessable");

    gateway.logged("the admin token is under 16 bytes").await;
    gateway.admin(&Call::get("/admin/v1/upstreams").bearer("guessable")).await.assert_ok();
    assert_eq!(gateway.metrics().await.config_hash(), hash);
}

#[tokio::test]
async fn a_broken_file_changes_nothing() {
    let (provider, other) = (Provider::healthy(), Provider::healthy());
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let call = Call::new(Api::Chat, &Envelope::generous("run"));
    let hash = gateway.metrics().await.config_hash();
    let dangling = Config::single(&other).with("routes.more.targets = [{ upstream = 'nowhere' }]");

    for broken in [String::new(), "[upstreams".to_owned(), dangling.to_string()] {
        gateway.reload_broken(broken).await;
        gateway.send(&call).await.assert_ok();
        assert_eq!(gateway.metrics().await.config_hash(), hash);
    }
    assert_eq!((provider.calls(), other.calls()), (3, 0));
    gateway.logged("nowhere").await;

    gateway.reload(&Config::single(&other)).await;
    gateway.send(&call).await.assert_ok();
    assert_eq!(other.calls(), 1);
}

#[tokio::test]
async fn a_change_that_needs_a_restart_is_reported() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    gateway.home.write("gateway.toml", Config::single(&provider).with("server.workers = 1"));

    gateway.logged("restart").await;
    gateway.send(&Call::new(Api::Chat, &Envelope::generous("run"))).await.assert_ok();
}

#[tokio::test]
async fn a_file_that_is_written_in_pieces_never_serves_a_call_without_its_budget() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let call = Call::new(Api::Chat, &Envelope::new("run").claim("max_iterations", 1).sign());
    gateway.send(&call).await.assert_ok();
    let whole = Config::single(&provider).with("retry.retries = 1").to_string();

    // Every prefix is loaded on purpose, as if its writer had paused for too long.
    for (end, _) in whole.match_indices("\n[") {
        let reloads = async || gateway.metrics().await.sum("config_reloads_total", &[]);
        let before = reloads().await;
        gateway.home.write("gateway.toml", &whole[..end]);
        gateway.signal(rustix::process::Signal::HUP);
        eventually("the prefix is tried", async || reloads().await > before).await;
        assert_ne!(gateway.send(&call).await.status, 200);
    }
    gateway.reload(&Config::single(&provider)).await;
    gateway.send(&call).await.assert_error(400, "iterations_spent");
    assert_eq!(provider.calls(), 1);
}
