//! The traffic of `fuseline demo --stay`: several kinds of agent, and unreliable providers.
//!
//! The agents are made up. Everything that the gateway shows of them is real.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::setup::{Agent, Setup};
use crate::simulator::{Behaviour, Fault, Script};

/// One kind of agent. When a run of it ends, another starts under a new id.
struct AgentProfile {
    name: &'static str,
    claims: Value,
    /// Sub-agents with the same workload, each as its parent's index and a name. The root is 0.
    children: &'static [(usize, &'static str)],
    model: &'static str,
    workload: Workload,
    calls: u32,
    /// About how many tokens each turn adds to its history.
    tokens_per_turn: usize,
    /// The usual pause between calls, in milliseconds.
    pause_ms: u64,
    /// How many errors make it give up.
    max_errors: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Chat,
    /// Calls tools, and gets a new result each time.
    ToolCalls,
    /// Calls a tool, and gets the same result for ever.
    ToolLoop,
}

pub async fn generate(setup: &Setup) -> anyhow::Result<Infallible> {
    setup.reload(Duration::from_secs(6))?;
    let mut runs = JoinSet::new();
    let keep_busy = async {
        for profile in profiles() {
            let root_agent = profile.root_agent(setup)?;
            runs.spawn(Arc::new(profile).run(root_agent));
        }
        loop {
            let profile = runs.join_next().await.context("no agent is left")???;
            let root_agent = profile.root_agent(setup)?;
            runs.spawn(profile.run(root_agent));
        }
    };
    tokio::select! {
        biased;
        never = vary_providers(setup) => Ok(never),
        failed = keep_busy => failed,
    }
}

fn profiles() -> Vec<AgentProfile> {
    let profile = |name, claims| AgentProfile {
        name,
        claims,
        children: &[],
        model: "large",
        workload: Workload::ToolCalls,
        calls: 2000,
        tokens_per_turn: 400,
        pause_ms: 1500,
        max_errors: 3,
    };
    let chat = || AgentProfile {
        workload: Workload::Chat,
        calls: 14,
        tokens_per_turn: 150,
        ..profile(
            "support-chat",
            json!({"tenant": "support", "max_usd": 0.5, "max_iterations": 30}),
        )
    };
    let asks = json!({"max_iterations": 8, "on_exhausted": "ask", "impact": "payment"});
    vec![
        AgentProfile {
            workload: Workload::ToolLoop,
            tokens_per_turn: 1500,
            pause_ms: 700,
            ..profile("fare-finder", json!({"max_usd": 40}))
        },
        AgentProfile {
            children: &[(0, "search"), (0, "filings"), (0, "writer"), (3, "fact-check")],
            calls: 90,
            pause_ms: 3000,
            ..profile("market-report", json!({"tenant": "research", "max_usd": 15}))
        },
        AgentProfile { tokens_per_turn: 1500, pause_ms: 100, ..profile("refund-review", asks) },
        AgentProfile {
            tokens_per_turn: 4000,
            pause_ms: 900,
            max_errors: 2000,
            ..profile("lead-scorer", json!({"max_usd": 0.5}))
        },
        AgentProfile {
            model: "small",
            pause_ms: 200,
            ..profile("nightly-digest", json!({"tenant": "research", "max_tokens": 12_000_000}))
        },
        chat(),
        chat(),
    ]
}

impl AgentProfile {
    fn root_agent(&self, setup: &Setup) -> anyhow::Result<Agent> {
        setup.agent(&format!("{}-{:04x}", self.name, fastrand::u16(..)), self.claims.clone())
    }

    /// Completes one run, and returns the profile so that another can start.
    async fn run(self: Arc<Self>, root_agent: Agent) -> anyhow::Result<Arc<Self>> {
        let mut agents = vec![root_agent];
        for (parent, name) in self.children {
            let child = agents[*parent].child(json!({"sub": name, "max_usd": 6})).await?;
            agents.push(child);
        }
        let runs: JoinSet<_> =
            agents.into_iter().map(|it| Arc::clone(&self).run_agent(it)).collect();
        runs.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        sleep(Duration::from_secs(4)).await;
        Ok(self)
    }

    async fn run_agent(self: Arc<Self>, agent: Agent) -> anyhow::Result<()> {
        let tool = |name| json!({"type": "function", "function": {"name": name}});
        let tools = json!([tool(TOOL), tool("send_email")]);
        let (mut history, mut errors) = (vec![json!({"role": "user", "content": "Begin."})], 0);
        for call in 0..self.calls {
            let mut body = json!({"model": self.model, "max_tokens": 1024, "messages": history});
            let page = if self.workload == Workload::ToolLoop { 0 } else { call };
            let text = format!("Page {page}. {}", "and ".repeat(self.tokens_per_turn));
            if self.workload == Workload::Chat {
                errors += u32::from(agent.stream(body).await? != StatusCode::OK);
                history.push(json!({"role": "user", "content": text}));
            } else {
                body["tools"] = tools.clone();
                let message = agent.chat(body).await?.body["choices"][0]["message"].clone();
                let id = &message["tool_calls"][0]["id"];
                if id.is_string() {
                    let result = json!({"role": "tool", "tool_call_id": id, "content": text});
                    history.extend([message, result]);
                } else {
                    errors += 1;
                }
            }
            if errors == self.max_errors {
                break;
            }
            if history.len() > MAX_HISTORY {
                history.drain(1..3);
            }
            sleep(Duration::from_millis(fastrand::u64(self.pause_ms / 2..self.pause_ms * 3 / 2)))
                .await;
        }
        Ok(())
    }
}

/// Every two minutes the primary slows down, fails for a while and recovers.
async fn vary_providers(setup: &Setup) -> Infallible {
    let script = |delay_ms: u32, fault, share| Script {
        behaviour: Behaviour::Loop,
        tool: Some(TOOL.into()),
        arguments: Some(json!({"prompt": "What does it cost? ".repeat(8)})),
        tokens: Some(fastrand::usize(40..160)),
        delay_ms: fastrand::u32(delay_ms * 2 / 3..delay_ms * 3 / 2),
        pace_ms: 8,
        faults: vec![Fault::Status(fault)],
        share: Some(share),
        seed: fastrand::u64(..),
        ..Script::default()
    };
    loop {
        for second in 0..120 {
            let (delay_ms, share) = match second {
                8..18 => (1400, 0.15),
                18..42 => (200, 1.0),
                _ => (350, 0.01),
            };
            setup.primary.set_script(script(delay_ms, StatusCode::SERVICE_UNAVAILABLE, share));
            setup.fallback.set_script(script(550, StatusCode::TOO_MANY_REQUESTS, 0.02));
            setup.local.set_script(script(120, StatusCode::INTERNAL_SERVER_ERROR, 0.04));
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// A built-in read-only tool, so that it is still offered when a workflow turns read-only.
const TOOL: &str = "WebFetch";
const MAX_HISTORY: usize = 25;
