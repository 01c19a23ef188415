//! The demo's setup: a gateway, three simulated providers, and agents that call over HTTP.
//!
//! Unless told otherwise, every port is a free one on loopback. Every file is in a folder that is
//! removed on drop.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::response::Parts;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt as _, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Map, Value, json};

use super::{Args, TIMEOUT};
use crate::cli::serve::reachable;
use crate::config::Config;
use crate::runtime::clock;
use crate::server::Server;
use crate::simulator::{Script, Simulator};
use crate::store::OnDamage;

pub struct Setup {
    pub primary: Simulator,
    pub fallback: Simulator,
    pub local: Simulator,
    settings: Settings,
    server: Server,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Setup {
    pub async fn start(folder: &Path, args: &Args) -> anyhow::Result<Self> {
        let [primary, fallback, local] = [(); 3].map(|()| Simulator::new(Script::default()));
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let settings = Settings {
            folder: folder.to_owned(),
            primary: primary.listen(any_port)?,
            fallback: fallback.listen(any_port)?,
            local: local.listen(any_port)?,
            listen: args.listen,
            admin_listen: args.admin_listen,
        };
        // A cooldown that cannot end by itself while the demo runs.
        let server = Server::start(settings.config(TIMEOUT)?, OnDamage::Refuse).await?;
        let client = Client::builder(TokioExecutor::new()).build_http();
        Ok(Self { primary, fallback, local, settings, server, client })
    }

    pub fn reload(&self, cooldown: Duration) -> anyhow::Result<()> {
        self.server.gateway.reconfigure(self.settings.config(cooldown)?)
    }

    /// Where to find the gateway, as lines of a name and a value.
    pub fn connection_details(&self) -> String {
        format!(
            "   console  http://{}/\n   token    {}\n   agents   http://{}/v1",
            reachable(self.server.admin_address()),
            self.server.gateway.snapshot().admin_token.expose(),
            reachable(self.server.address()),
        )
    }

    /// An agent with a newly minted envelope.
    pub fn agent(&self, workflow: &str, mut claims: Value) -> anyhow::Result<Agent> {
        claims["sub"] = json!(workflow);
        claims["exp"] = json!(clock::wall().millis() / 1000 + 3600);
        let claims: Map<_, _> = serde_json::from_value(claims)?;
        Ok(Agent {
            client: self.client.clone(),
            gateway: reachable(self.server.address()),
            envelope: self.server.gateway.snapshot().keyring.mint(&claims)?,
        })
    }

    /// The state that an operator would read from `/metrics`.
    pub async fn primary_breaker(&self) -> anyhow::Result<Breaker> {
        let uri = format!("http://{}/metrics", reachable(self.server.admin_address())).parse()?;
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

    /// Stops the gateway, so that nothing writes to the temporary folder any more.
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

struct Settings {
    folder: PathBuf,
    primary: SocketAddr,
    fallback: SocketAddr,
    local: SocketAddr,
    listen: SocketAddr,
    admin_listen: SocketAddr,
}

impl Settings {
    fn config(&self, cooldown: Duration) -> anyhow::Result<Config> {
        let Self { folder, primary, fallback, local, listen, admin_listen } = self;
        let cooldown = humantime::format_duration(cooldown);
        let text = format!(
            r#"
            server = {{ listen = "{listen}", admin_listen = "{admin_listen}" }}
            store = {{ retention = "1h", decision_log = "64MiB" }}
            breaker = {{ cooldown = "{cooldown}" }}
            upstreams.primary = {{ base_url = "http://{primary}/v1", apis = ["chat"] }}
            upstreams.fallback = {{ base_url = "http://{fallback}/v1", apis = ["chat"] }}
            upstreams.local = {{ base_url = "http://{local}/v1", apis = ["chat"] }}
            prices.{MODEL} = {{ input = 5, output = 25 }}
            prices.small = {{ input = 1, output = 5 }}
            prices."local/*" = {{ input = 0, output = 0 }}
            routes.small.targets = [{{ upstream = "local" }}]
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
    /// Makes one Chat call.
    pub fn chat(&self, body: Value) -> impl Future<Output = anyhow::Result<Reply>> + use<> {
        let response = self.post(CHAT, &body);
        async {
            let (head, body) = response.await?;
            let body = serde_json::from_slice(&body).context("the gateway's reply is not JSON")?;
            Ok(Reply { status: head.status, headers: head.headers, body })
        }
    }

    /// Makes one streamed Chat call, and reads it to its end.
    pub async fn stream(&self, mut body: Value) -> anyhow::Result<StatusCode> {
        body["stream"] = json!(true);
        Ok(self.post(CHAT, &body).await?.0.status)
    }

    pub async fn child(&self, claims: Value) -> anyhow::Result<Self> {
        let (_, body) = self.post("/fuseline/v1/envelopes", &claims).await?;
        let body: Value = serde_json::from_slice(&body)?;
        let envelope = body["envelope"].as_str().with_context(|| format!("no child: {body}"))?;
        Ok(Self { client: self.client.clone(), gateway: self.gateway, envelope: envelope.into() })
    }

    /// The envelope goes in place of an API key.
    fn post(
        &self,
        path: &str,
        body: &Value,
    ) -> impl Future<Output = anyhow::Result<(Parts, Bytes)>> + use<> {
        let response = Request::post(format!("http://{}{path}", self.gateway))
            .header(AUTHORIZATION, format!("Bearer {}", self.envelope))
            .body(body.to_string().into())
            .map(|request| self.client.request(request));
        async {
            let (head, body) = response?.await?.into_parts();
            Ok((head, body.collect().await?.to_bytes()))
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

pub const MODEL: &str = "large";
const CHAT: &str = "/v1/chat/completions";
