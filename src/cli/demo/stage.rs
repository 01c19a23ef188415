//! What the demo plays on: a gateway, two simulated providers, and agents that call over HTTP.
//!
//! Every port is a free one on loopback, and every file is in a folder that is removed on drop.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt as _, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Map, Value, json};

use super::PATIENCE;
use crate::cli::scratch::Scratch;
use crate::clock;
use crate::config::Config;
use crate::server::Server;
use crate::simulator::{Script, Simulator};
use crate::store::OnDamage;

pub struct Stage {
    pub primary: Simulator,
    pub fallback: Simulator,
    layout: Layout,
    server: Server,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Stage {
    pub fn set(scratch: &Scratch) -> anyhow::Result<Self> {
        let [primary, fallback] = [(); 2].map(|()| Simulator::new(Script::default()));
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let layout = Layout {
            folder: scratch.path().to_owned(),
            primary: primary.listen(any_port)?,
            fallback: fallback.listen(any_port)?,
        };
        // A cooldown that cannot end by itself while the demo runs.
        let server = Server::start(layout.config(PATIENCE)?, OnDamage::Refuse)?;
        let client = Client::builder(TokioExecutor::new()).build_http();
        Ok(Self { primary, fallback, layout, server, client })
    }

    pub fn reload(&self, cooldown: Duration) -> anyhow::Result<()> {
        self.server.gateway.reconfigure(self.layout.config(cooldown)?)
    }

    /// An agent with a newly minted envelope.
    pub fn agent(&self, workflow: &str, max_iterations: u64) -> anyhow::Result<Agent> {
        let claims = Map::from_iter([
            ("sub".into(), json!(workflow)),
            ("exp".into(), json!(clock::wall().millis() / 1000 + 3600)),
            ("max_iterations".into(), json!(max_iterations)),
        ]);
        Ok(Agent {
            client: self.client.clone(),
            gateway: self.server.address(),
            envelope: self.server.gateway.snapshot().keyring.mint(&claims)?,
        })
    }

    /// The state that an operator would read from `/metrics`.
    pub async fn primary_breaker(&self) -> anyhow::Result<Breaker> {
        let uri = format!("http://{}/metrics", self.server.admin_address()).parse()?;
        let metrics = self.client.get(uri).await?.collect().await?.to_bytes();
        let labels = [r#"upstream="primary""#, &format!(r#"model="{MODEL}""#)];
        let series = str::from_utf8(&metrics)?.lines().find(|line| {
            line.starts_with("fuseline_breaker_state{")
                && labels.iter().all(|label| line.contains(label))
        });
        Ok(match series.and_then(|line| line.rsplit(' ').next()) {
            Some("0") => Breaker::Closed,
            Some("1") => Breaker::Open,
            Some("2") => Breaker::HalfOpen,
            _ => bail!("/metrics has no state for the primary's breaker"),
        })
    }

    /// Stops the gateway, so that nothing writes to the scratch folder any more.
    pub async fn close(self) {
        drop(self.client);
        self.server.stop().await;
    }
}

#[derive(Debug, PartialEq)]
pub enum Breaker {
    Closed,
    Open,
    HalfOpen,
}

struct Layout {
    folder: PathBuf,
    primary: SocketAddr,
    fallback: SocketAddr,
}

impl Layout {
    fn config(&self, cooldown: Duration) -> anyhow::Result<Config> {
        let Self { folder, primary, fallback } = self;
        let cooldown = humantime::format_duration(cooldown);
        let text = format!(
            r#"
            server = {{ listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0" }}
            breaker = {{ cooldown = "{cooldown}" }}
            upstreams.primary = {{ base_url = "http://{primary}/v1", apis = ["chat"] }}
            upstreams.fallback = {{ base_url = "http://{fallback}/v1", apis = ["chat"] }}
            routes.{MODEL}.targets = [
              {{ upstream = "primary" }},
              {{ upstream = "fallback", model = "small" }},
            ]
            "#
        );
        // The file is never written: its path only puts the state folder beside it.
        Ok(Config::from_text(&folder.join("gateway.toml"), &text)?)
    }
}

pub struct Agent {
    client: Client<HttpConnector, Full<Bytes>>,
    gateway: SocketAddr,
    envelope: String,
}

impl Agent {
    /// Makes one Chat call, with the envelope in place of an API key.
    pub fn ask(&self, mut body: Value) -> impl Future<Output = anyhow::Result<Reply>> + use<> {
        body["model"] = json!(MODEL);
        let response = Request::post(format!("http://{}/v1/chat/completions", self.gateway))
            .header(AUTHORIZATION, format!("Bearer {}", self.envelope))
            .body(body.to_string().into())
            .map(|request| self.client.request(request));
        async {
            let (head, body) = response?.await?.into_parts();
            let body = serde_json::from_slice(&body.collect().await?.to_bytes());
            let body = body.context("the gateway's reply is not JSON")?;
            Ok(Reply { status: head.status, headers: head.headers, body })
        }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Value,
    headers: HeaderMap,
}

impl Reply {
    /// Whether `upstream` gave this answer. Anything but a finished answer is an error.
    pub fn is_from(&self, upstream: &str) -> anyhow::Result<bool> {
        let finished = self.body["choices"][0]["finish_reason"] == "stop";
        ensure!(self.status == StatusCode::OK && finished, "the agent got {self}");
        Ok(self.headers.get("x-fuseline-upstream").is_some_and(|name| name == upstream))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reason, message] =
            ["reason", "message"].map(|key| self.body["error"][key].as_str().unwrap_or_default());
        write!(f, "HTTP {} {reason}\n   {message}", self.status.as_u16())
    }
}

const MODEL: &str = "large";
