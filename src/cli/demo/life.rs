//! What goes on while the demo stays up: a day's agents, and providers that have bad moments.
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

use super::stage::{Agent, Stage};
use crate::simulator::{Behaviour, Fault, Script};

/// One kind of agent. When a run of it ends, another starts under a new id.
struct Role {
    name: &'static str,
    claims: Value,
    /// Sub-agents, which work as the lead does. Each has its parent's number, the lead's being 0.
    team: &'static [(usize, &'static str)],
    model: &'static str,
    manner: Manner,
    calls: u32,
    /// About how many tokens each turn adds to its history.
    reads: usize,
    /// The usual pause between calls, in milliseconds.
    pause: u64,
    /// How many errors make it give up.
    patience: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Streams,
    /// Calls tools, and gets a new result each time.
    Works,
    /// Calls a tool, and gets the same result for ever.
    Loops,
}

pub async fn go_on(stage: &Stage) -> anyhow::Result<Infallible> {
    stage.reload(Duration::from_secs(6))?;
    let mut runs = JoinSet::new();
    let keep_busy = async {
        for role in cast() {
            let lead = role.lead(stage)?;
            runs.spawn(Arc::new(role).run(lead));
        }
        loop {
            let role = runs.join_next().await.context("no agent is left")???;
            let lead = role.lead(stage)?;
            runs.spawn(role.run(lead));
        }
    };
    tokio::select! {
        biased;
        never = weather(stage) => Ok(never),
        failed = keep_busy => failed,
    }
}

fn cast() -> Vec<Role> {
    let role = |name, claims| Role {
        name,
        claims,
        team: &[],
        model: "large",
        manner: Manner::Works,
        calls: 2000,
        reads: 400,
        pause: 1500,
        patience: 3,
    };
    let chat = || Role {
        manner: Manner::Streams,
        calls: 14,
        reads: 150,
        ..role("support-chat", json!({"tenant": "support", "max_usd": 0.5, "max_iterations": 30}))
    };
    let asks = json!({"max_iterations": 8, "on_exhausted": "ask", "impact": "payment"});
    vec![
        Role {
            manner: Manner::Loops,
            reads: 1500,
            pause: 700,
            ..role("fare-finder", json!({"max_usd": 40}))
        },
        Role {
            team: &[(0, "search"), (0, "filings"), (0, "writer"), (3, "fact-check")],
            calls: 90,
            pause: 3000,
            ..role("market-report", json!({"tenant": "research", "max_usd": 15}))
        },
        Role { reads: 1500, pause: 100, ..role("refund-review", asks) },
        Role {
            reads: 4000,
            pause: 900,
            patience: 2000,
            ..role("lead-scorer", json!({"max_usd": 0.5}))
        },
        Role {
            model: "small",
            pause: 200,
            ..role("nightly-digest", json!({"tenant": "research", "max_tokens": 12_000_000}))
        },
        chat(),
        chat(),
    ]
}

impl Role {
    fn lead(&self, stage: &Stage) -> anyhow::Result<Agent> {
        stage.agent(&format!("{}-{:04x}", self.name, fastrand::u16(..)), self.claims.clone())
    }

    /// Plays one run to its end, and hands the role back.
    async fn run(self: Arc<Self>, lead: Agent) -> anyhow::Result<Arc<Self>> {
        let mut agents = vec![lead];
        for (parent, name) in self.team {
            let child = agents[*parent].child(json!({"sub": name, "max_usd": 6})).await?;
            agents.push(child);
        }
        let plays: JoinSet<_> = agents.into_iter().map(|it| Arc::clone(&self).play(it)).collect();
        plays.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        sleep(Duration::from_secs(4)).await;
        Ok(self)
    }

    async fn play(self: Arc<Self>, agent: Agent) -> anyhow::Result<()> {
        let tool = |name| json!({"type": "function", "function": {"name": name}});
        let tools = json!([tool(TOOL), tool("send_email")]);
        let (mut history, mut errors) = (vec![json!({"role": "user", "content": "Begin."})], 0);
        for call in 0..self.calls {
            let mut body = json!({"model": self.model, "max_tokens": 1024, "messages": history});
            let page = if self.manner == Manner::Loops { 0 } else { call };
            let text = format!("Page {page}. {}", "and ".repeat(self.reads));
            if self.manner == Manner::Streams {
                errors += u32::from(agent.stream(body).await? != StatusCode::OK);
                history.push(json!({"role": "user", "content": text}));
            } else {
                body["tools"] = tools.clone();
                let message = agent.ask(body).await?.body["choices"][0]["message"].clone();
                let id = &message["tool_calls"][0]["id"];
                if id.is_string() {
                    let result = json!({"role": "tool", "tool_call_id": id, "content": text});
                    history.extend([message, result]);
                } else {
                    errors += 1;
                }
            }
            if errors == self.patience {
                break;
            }
            if history.len() > MAX_HISTORY {
                history.drain(1..3);
            }
            sleep(Duration::from_millis(fastrand::u64(self.pause / 2..self.pause * 3 / 2))).await;
        }
        Ok(())
    }
}

/// Every two minutes the primary slows down, fails for a while and recovers.
async fn weather(stage: &Stage) -> Infallible {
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
            stage.primary.follow(script(delay_ms, StatusCode::SERVICE_UNAVAILABLE, share));
            stage.fallback.follow(script(550, StatusCode::TOO_MANY_REQUESTS, 0.02));
            stage.local.follow(script(120, StatusCode::INTERNAL_SERVER_ERROR, 0.04));
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// One that is known to only read, so a wind-down leaves it.
const TOOL: &str = "WebFetch";
const MAX_HISTORY: usize = 25;
