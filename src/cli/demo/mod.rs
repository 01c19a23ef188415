//! `fuseline demo`: a runaway loop and a provider outage, replayed through the real gateway.
//!
//! Every figure printed was observed, and every claim is checked before it is printed. No claim
//! depends on how fast the machine is.

mod setup;
mod traffic;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use self::setup::{Agent, Breaker, MODEL, Setup};
use super::print;
use crate::runtime::clock;
use crate::server;
use crate::simulator::{Behaviour, Fault, Script};

#[derive(clap::Args)]
pub struct Args {
    /// Stay up afterwards, with made-up agents at work, until Ctrl-C: something to see in the console
    #[arg(long)]
    stay: bool,
    /// The address of the agents' port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The address of the admin port, which has the console and the metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    admin_listen: SocketAddr,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    server::runtime(Some(1))?.block_on(async {
        // Signals are caught first, so that the temporary folder is always removed.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let folder = super::temporary_folder("demo")?;
        let setup = Setup::start(folder.path(), args).await?;
        let result = tokio::select! {
            ended = run_demo(&setup, args) => ended.map(|()| ExitCode::SUCCESS),
            _ = interrupt.recv() => Ok(ExitCode::from(130)),
            _ = terminate.recv() => Ok(ExitCode::from(143)),
        };
        setup.close().await;
        result
    })
}

async fn run_demo(setup: &Setup, args: &Args) -> anyhow::Result<()> {
    clock::before(clock::now() + TIMEOUT, run_scenarios(setup))
        .await
        .context("it did not finish in time")
        .flatten()
        .context("the demo did not go as it should")?;
    if !args.stay {
        return Ok(print(
            "\nTo watch it in the console, run `fuseline demo --stay`.\n\
             To put it in front of your own agent, run `fuseline serve`.",
        )?);
    }
    print("\nMade-up agents now keep the gateway busy, until Ctrl-C. Watch and steer them:\n")?;
    print(setup.connection_details())?;
    match traffic::generate(setup).await? {}
}

async fn run_scenarios(setup: &Setup) -> anyhow::Result<()> {
    print("A real gateway and simulated providers are running on loopback ports.")?;
    print("\n1. A runaway loop\n")?;
    runaway_loop(setup).await?;
    let agent = setup.agent("support-bot", json!({"max_iterations": 1000}))?;
    print("\n2. A provider outage\n")?;
    outage(setup, &agent).await?;
    print("\n3. Recovery\n")?;
    recovery(setup, &agent).await
}

async fn runaway_loop(setup: &Setup) -> anyhow::Result<()> {
    print(format_args!(
        "   The model calls the same tool for ever, and the agent retries every error.\n   \
         The agent's envelope allows {MAX_ITERATIONS} model calls.\n"
    ))?;
    setup.primary.set_script(Script { behaviour: Behaviour::Loop, ..Script::default() });
    let agent = setup.agent("trip-planner", json!({"max_iterations": MAX_ITERATIONS}))?;

    let mut history = vec![json!({"role": "user", "content": "Find me a hotel."})];
    let tools = json!([{"type": "function", "function": {"name": "get_hotels"}}]);
    let (mut refused, mut first_refusal) = (0, None);
    for _ in 0..LOOP_CALLS {
        let reply =
            agent.chat(json!({"model": MODEL, "messages": history, "tools": tools})).await?;
        if reply.status == StatusCode::OK {
            let message = &reply.body["choices"][0]["message"];
            let id = &message["tool_calls"][0]["id"];
            let result = json!({"role": "tool", "tool_call_id": id, "content": "No rooms."});
            history.extend([message.clone(), result]);
        } else {
            ensure!(reply.body["error"]["reason"] == "iterations_spent", "unexpected {reply}");
            refused += 1;
            first_refusal.get_or_insert(reply);
        }
    }

    let reached = setup.primary.calls() + setup.fallback.calls();
    ensure!(reached == MAX_ITERATIONS, "{reached} calls reached a provider");
    ensure!(refused == LOOP_CALLS - reached, "{refused} calls were refused");
    let refusal = first_refusal.context("no call was refused")?;
    print_count("calls sent", LOOP_CALLS)?;
    print_count("reached the provider", reached)?;
    print_count("refused by the gateway", refused)?;
    Ok(print(format_args!("\n   The refusal: {refusal}"))?)
}

async fn outage(setup: &Setup, agent: &Agent) -> anyhow::Result<()> {
    print("   The primary provider starts to answer every call with 503.\n")?;
    let faults = vec![Fault::Status(StatusCode::SERVICE_UNAVAILABLE)];
    setup.primary.set_script(Script { faults, ..Script::default() });

    let before = setup.primary.calls();
    let (mut fell_back, mut opened_at) = (0, None);
    for _ in 0..OUTAGE_CALLS {
        fell_back += u64::from(agent.chat(greeting()).await?.is_from("fallback")?);
        if opened_at.is_none() && setup.primary_breaker().await? == Breaker::Open {
            opened_at = Some(setup.primary.calls() - before);
        }
    }

    let reached = setup.primary.calls() - before;
    let opened_at = opened_at.context("the breaker never opened")?;
    ensure!(fell_back == OUTAGE_CALLS, "the fallback answered {fell_back} calls");
    ensure!(reached == opened_at, "{reached} calls reached a breaker that opened at {opened_at}");
    print_count("calls sent", OUTAGE_CALLS)?;
    print_count("reached the failing primary", reached)?;
    print_count("answered by the fallback", fell_back)?;
    Ok(print(format_args!(
        "\n   The breaker opened at failure {opened_at}. The agent saw no error."
    ))?)
}

async fn recovery(setup: &Setup, agent: &Agent) -> anyhow::Result<()> {
    let cooldown = humantime::format_duration(SHORT_COOLDOWN);
    print(format_args!(
        "   The primary is back. To spare you the wait, a reload cuts the cooldown to {cooldown}.\n"
    ))?;
    setup.primary.set_script(Script::default());
    setup.reload(SHORT_COOLDOWN)?;
    while setup.primary_breaker().await? != Breaker::HalfOpen {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    // The primary holds its answer until the rest have theirs, so all of them overlap the probe.
    let before = setup.primary.calls();
    let pause = setup.primary.pause().await;
    let mut burst: JoinSet<_> = (0..BURST_CALLS).map(|_| agent.chat(greeting())).collect();
    let mut fell_back = 0;
    while burst.len() > 1 {
        tokio::select! {
            Some(reply) = burst.join_next() => fell_back += u64::from(reply??.is_from("fallback")?),
            () = tokio::time::sleep(Duration::from_millis(50)) => {
                ensure!(setup.primary.calls() - before <= 1, "more than one probe was sent");
            }
        }
    }
    drop(pause);
    let last = burst.join_next().await.context("no call was left to be the probe")???;
    let probes = setup.primary.calls() - before;
    ensure!(probes == 1 && last.is_from("primary")?, "{probes} probes were sent");
    print_count("calls sent at once", BURST_CALLS)?;
    print_count("let through as a probe", probes)?;
    print_count("answered by the fallback", fell_back)?;

    let breaker = setup.primary_breaker().await?;
    ensure!(breaker == Breaker::Closed, "after the probe, the breaker is {breaker:?}");
    for _ in 0..LATER_CALLS {
        let reply = agent.chat(greeting()).await?;
        ensure!(reply.is_from("primary")?, "a call fell back after the breaker had closed");
    }
    Ok(print(format_args!(
        "\n   The probe succeeded and the breaker closed. \
         The primary answered the next {LATER_CALLS} calls."
    ))?)
}

fn greeting() -> Value {
    json!({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]})
}

fn print_count(label: &str, count: u64) -> std::io::Result<()> {
    print(format_args!("   {label:<28}{count:>6}"))
}

const MAX_ITERATIONS: u64 = 10;
const LOOP_CALLS: u64 = 4120;
const OUTAGE_CALLS: u64 = 100;
const BURST_CALLS: u64 = 50;
const LATER_CALLS: u64 = 10;
const SHORT_COOLDOWN: Duration = Duration::from_secs(1);
/// Only a demo that is about to fail takes this long.
const TIMEOUT: Duration = Duration::from_mins(2);
