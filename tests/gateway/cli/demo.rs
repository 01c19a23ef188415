//! `fuseline demo` and `fuseline simulate`.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{Api, Call, Connection, Home, MODEL, Protocol, binary, eventually};

#[tokio::test]
async fn the_demo_reports_what_the_gateway_did_and_leaves_no_files() {
    let home = Home::empty();
    let folder = home.path("");
    let home = home.env("TMPDIR", folder.to_str().unwrap());

    let finished = home.run(&["demo"]).await;

    let story = finished.success().split_whitespace().collect::<Vec<_>>().join(" ");
    for claim in [
        "calls sent 4120 reached the provider 10 refused by the gateway 4110",
        "HTTP 400 iterations_spent",
        "calls sent 100 reached the failing primary 5 answered by the fallback 100",
        "The breaker opened at failure 5.",
        "calls sent at once 50 let through as a probe 1 answered by the fallback 49",
        "the breaker closed",
    ] {
        assert!(story.contains(claim), "no {claim:?} in {finished:#?}");
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[tokio::test]
async fn demo_stay_keeps_agents_running_and_still_leaves_no_files() {
    let home = Home::empty();
    let mut demo = Command::new(binary())
        .args(["demo", "--stay"])
        .env_clear()
        .env("TMPDIR", home.path(""))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut printed = async |name| loop {
        let line = lines.next_line().await.unwrap().unwrap();
        if let Some(value) = line.trim().strip_prefix(name) {
            break value.trim().to_owned();
        }
    };
    let address = printed("console  http://").await.trim_end_matches('/').parse().unwrap();
    let token = printed("token ").await;

    let list = Call::get("/admin/v1/workflows").bearer(&token);
    let is_lively = async || {
        let list = Connection::plain(address, Protocol::Http1).await.send(&list).await.json();
        let all = list["workflows"].as_array().unwrap();
        all.iter().any(|it| it["parent"].is_string() && it["used"]["usd"].as_f64() > Some(0.0))
            && all.iter().any(|it| it["state"] == "waiting")
    };
    eventually("a sub-agent has spent, and a workflow waits for a person", is_lively).await;

    let pid = Pid::from_raw(demo.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    assert_eq!(demo.wait().await.unwrap().code(), Some(130));
    assert_eq!(fs::read_dir(home.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_simulator_follows_its_flags_and_keeps_count() {
    let mut simulator = Command::new(binary())
        .args("simulate --listen 127.0.0.1:0 --text pong".split(' '))
        .args("--faults 429 --retry-after 7 --first 1".split(' '))
        .env_clear()
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(simulator.stdout.take().unwrap()).lines();
    let address = lines.next_line().await.unwrap().unwrap().parse().unwrap();
    let send = async |call| Connection::plain(address, Protocol::Http1).await.send(&call).await;

    let struck = send(Call::anonymous(Api::Messages)).await;
    assert_eq!((struck.status, struck.header("retry-after")), (429, Some("7")));
    assert_eq!(struck.json()["error"]["type"], "rate_limit_error");
    for (api, streamed) in Api::with_and_without_streaming().filter(|it| it.0 != Api::Converse) {
        let response = send(Call::anonymous(api).streamed_if(streamed)).await;
        assert!(response.status == 200 && response.body.contains(r#""pong""#), "{response:#?}");
    }

    let stats = send(Call::get("/simulator/stats")).await.json();
    let counts = [&stats["calls"], &stats["outcomes"]["429"]["calls"], &stats["output_tokens"]];
    assert_eq!(json!(counts), json!([9, 1, 8]));
    assert_eq!(stats["recent"][0]["model"], MODEL);
}

#[tokio::test]
async fn the_simulator_refuses_a_script_that_makes_no_sense() {
    let arguments = ["simulate", "--listen", "127.0.0.1:0", "--faults", "503", "--share", "30"];
    let finished = Home::empty().run(&arguments).await;
    assert!(finished.failure().contains("`share` must be from 0 to 1"));
}
