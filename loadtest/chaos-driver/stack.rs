//! A gateway in front of two simulators, each a real process, and the controls of all three.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::Request;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::call::{Call, Reply};
use crate::envelopes::Envelopes;
use crate::judge::ANSWERS;
use crate::process::{Process, listening_address};

pub type Http = Client<HttpConnector, Full<Bytes>>;

pub struct Stack {
    pub gateway: Process,
    simulators: Vec<(Process, SocketAddr)>,
    listen: SocketAddr,
    admin: SocketAddr,
    envelopes: Envelopes,
    http: Http,
    config: String,
    folder: TempDir,
}

impl Stack {
    /// `wait` is how long the gateway bears the primary's silence, and `breaker` adds to that table.
    /// With `races`, silence also starts health checks and a second attempt.
    pub async fn start(binary: &Path, wait: &str, breaker: &str, races: bool) -> Result<Arc<Self>> {
        let folder = TempDir::new()?;
        let envelopes = Envelopes::mint(binary, folder.path(), None)?;
        let (suspect, hedge) = if races { ("100ms", "150ms") } else { ("0s", "1h") };
        let mut config = include_str!("gateway.toml")
            .replace("@WAIT@", wait)
            .replace("@BREAKER@", breaker)
            .replace("@SUSPECT@", suspect)
            .replace("@HEDGE@", hedge);
        let mut simulators = Vec::new();
        for name in UPSTREAMS {
            let arguments = ["simulate", "--listen", "127.0.0.1:0"].map(AsRef::as_ref);
            let mut process = Process::spawn(binary, &arguments, folder.path().join(name))?;
            let address: SocketAddr = process
                .wait_until(|log| {
                    log.rsplit_once('\n')?.0.lines().find_map(|line| line.parse().ok())
                })
                .await?;
            config = config.replace(&format!("@{}@", name.to_uppercase()), &address.to_string());
            simulators.push((process, address));
        }
        write_config(folder.path(), &config, 0)?;
        let path = folder.path().join("gateway.toml");
        let arguments = ["--config".as_ref(), path.as_ref()];
        let mut gateway = Process::spawn(binary, &arguments, folder.path().join("log"))?;
        let listen = gateway.wait_until(|log| listening_address(log, "listen")).await?;
        let admin = gateway.wait_until(|log| listening_address(log, "admin_listen")).await?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new()).build(connector);
        let stack = Self { gateway, simulators, listen, admin, envelopes, http, config, folder };
        // Until it has a script, a simulator answers with a text that the judge does not know.
        stack.script([(&[], 0.0); 2], 0).await?;
        Ok(Arc::new(stack))
    }

    pub async fn call(&self, call: Call, workflow: usize) -> Result<Reply> {
        call.make(&self.http, self.listen, self.envelopes.bearer(workflow)).await
    }

    pub async fn call_primary_directly(&self, call: Call) -> Result<Reply> {
        call.make(&self.http, self.simulators[0].1, "Bearer dummy".try_into()?).await
    }

    /// Sets what goes wrong at the primary and at the fallback, and with what share of calls.
    pub async fn script(&self, faults: [(&[&str], f64); 2], seed: u64) -> Result<()> {
        for (rank, (faults, share)) in faults.into_iter().enumerate() {
            let mut script = json!({"text": ANSWERS[rank], "pace_ms": 1});
            if share > 0.0 {
                script["faults"] = faults.into();
                script["share"] = share.into();
                script["at"] = "either".into();
                script["seed"] = (seed * 2 % (1 << 62) + rank as u64).into();
            }
            let url = format!("http://{}/simulator/script", self.simulators[rank].1);
            self.fetch(Request::put(url), script.to_string()).await?;
        }
        Ok(())
    }

    /// Changes an upstream's settings, and signals the gateway.
    pub fn reload(&self, revision: usize) -> Result<()> {
        write_config(self.folder.path(), &self.config, revision)?;
        let id = Pid::from_raw(self.gateway.id().try_into()?).context("no process id")?;
        Ok(kill_process(id, Signal::HUP)?)
    }

    /// The values of the series that start with `prefix`, after `fuseline_`.
    pub async fn metric(&self, prefix: &str) -> Result<Vec<f64>> {
        let text = self.get(format!("http://{}/metrics", self.admin)).await?;
        let series = text.lines().filter_map(|line| line.strip_prefix("fuseline_"));
        let series = series.filter(|line| line.starts_with(prefix));
        series.map(|line| Ok(line.rsplit_once(' ').context("no value")?.1.parse()?)).collect()
    }

    /// How many decisions with this reason the gateway has logged.
    pub fn decisions(&self, reason: &str) -> Result<usize> {
        let log = fs::read_to_string(self.folder.path().join("log"))?;
        Ok(log.matches(&format!(r#""reason":"{reason}""#)).count())
    }

    pub async fn simulator_stats(&self) -> Result<Vec<Value>> {
        let mut stats = Vec::new();
        for (_, address) in &self.simulators {
            let text = self.get(format!("http://{address}/simulator/stats")).await?;
            stats.push(serde_json::from_str(&text)?);
        }
        Ok(stats)
    }

    pub async fn status(&self, workflow: usize) -> Result<Value> {
        let request = Request::get(format!("http://{}/fuseline/v1/workflow", self.listen))
            .header(AUTHORIZATION, self.envelopes.bearer(workflow));
        Ok(serde_json::from_str(&self.fetch(request, String::new()).await?)?)
    }

    async fn get(&self, url: String) -> Result<String> {
        self.fetch(Request::get(url), String::new()).await
    }

    async fn fetch(&self, request: http::request::Builder, body: String) -> Result<String> {
        let (head, body) = self.http.request(request.body(body.into())?).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status.is_success(), "{}: {text}", head.status);
        Ok(text)
    }
}

/// Whether `condition` comes to hold. The limit is under the timeouts that would hide a leak.
pub async fn eventually(condition: impl AsyncFn() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + Duration::from_secs(20);
    while Instant::now() < deadline {
        if condition().await? {
            return Ok(true);
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(false)
}

fn write_config(folder: &Path, template: &str, revision: usize) -> Result<()> {
    let draft = folder.join("draft.toml");
    fs::write(&draft, template.replace("@CONCURRENT@", &(1_000 + revision).to_string()))?;
    Ok(fs::rename(draft, folder.join("gateway.toml"))?)
}

pub const UPSTREAMS: [&str; 2] = ["primary", "fallback"];

/// Statuses come first, and the stall last, so that a slice can leave either out.
pub const FAULTS: [&str; 8] =
    ["429", "500", "503", "reset", "early-end", "garbled", "error-event", "stall"];
