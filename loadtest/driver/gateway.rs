//! Fuseline's config, and the checks through its admin port that it did all of its work.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::bedrock;
use crate::client::Session;
use crate::payload::MODEL;
use crate::proxy::Setup;
use crate::tls::Tls;

pub fn configure(folder: &Path, targets: &[SocketAddr], setup: Setup<'_>) -> Result<()> {
    let (scheme, identity, trust) = match setup.tls {
        Some(Tls { certificate_file, key_file, .. }) => (
            "https",
            format!("tls = {{ cert_file = {certificate_file:?}, key_file = {key_file:?} }}"),
            format!("ca_file = {certificate_file:?}"),
        ),
        None => ("http", String::new(), String::new()),
    };
    let mut text = include_str!("../gateway.toml")
        .replace("@WORKERS@", &setup.workers.unwrap_or(1).to_string())
        .replace("@TLS@", &identity);
    for (rank, target) in targets.iter().enumerate() {
        if setup.bedrock {
            text += &bedrock::tables(*target);
            continue;
        }
        text += &format!(
            "[upstreams.u{rank}]\nbase_url = '{scheme}://{target}/v1'\napis = ['chat']\n{trust}\n\
             [[routes.{MODEL}.targets]]\nupstream = 'u{rank}'\n"
        );
    }
    fs::write(folder.join("admin.token"), ADMIN_TOKEN)?;
    Ok(fs::write(folder.join("gateway.toml"), text + setup.tables)?)
}

pub struct Admin(pub SocketAddr);

impl Admin {
    pub async fn wait_until_ready(&self) -> Result<()> {
        eventually(async || self.get("/readyz").await.map(drop)).await
    }

    /// Redis learns of a call's end after its client has.
    pub async fn wait_until_settled(&self) -> Result<()> {
        eventually(async || self.expect_metric("unsettled_calls", 0).await).await
    }

    /// Fails unless every call was served and priced, and the first workflow shows ceilings,
    /// spending and decisions.
    pub async fn audit(&self) -> Result<()> {
        self.expect_metric("refusals_total", 0).await?;
        self.expect_metric("unmetered_calls_total", 0).await?;
        ensure!(self.metric("cost_usd_total").await? > 0.0, "the metrics show no cost");

        let status = self.workflow(0).await?;
        let is_positive = |pointer| status.pointer(pointer).and_then(Value::as_f64) > Some(0.0);
        let governed =
            ["/limits/max_iterations", "/limits/max_tokens", "/limits/max_usd", "/used/usd"];
        let active = status["state"] == "active";
        ensure!(active && governed.into_iter().all(is_positive), "not fully governed: {status}");
        eventually(async || {
            let decisions = self.get(&format!("{WORKFLOW_PATH}0/decisions")).await?;
            ensure!(decisions.contains(r#""served""#), "no record of a served call: {decisions}");
            Ok(())
        })
        .await
    }

    pub async fn workflow(&self, number: usize) -> Result<Value> {
        Ok(self.get(&format!("{WORKFLOW_PATH}{number}")).await?.parse()?)
    }

    pub async fn expect_metric(&self, name: &str, expected: usize) -> Result<()> {
        let value = self.metric(name).await?;
        ensure!(value == expected as f64, "{name} is {value} rather than {expected}");
        Ok(())
    }

    /// The sum over a metric's series.
    async fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.get("/metrics").await?;
        let series = metrics.lines().filter_map(|line| {
            line.strip_prefix("fuseline_")?
                .strip_prefix(name)
                .filter(|it| it.starts_with([' ', '{']))
        });
        series.map(|it| Ok(it.rsplit_once(' ').context("no value")?.1.parse::<f64>()?)).sum()
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        self.session().await?.fetch(path, None).await
    }

    /// For many requests, which would run out of ports if each had a connection of its own.
    pub async fn session(&self) -> Result<Session> {
        Session::open(self.0, ADMIN_TOKEN).await
    }
}

async fn eventually(check: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let outcome = check().await;
        if outcome.is_ok() || Instant::now() > deadline {
            return outcome;
        }
        sleep(Duration::from_millis(1)).await;
    }
}

const ADMIN_TOKEN: &str = "the-admin-token-of-a-load-test-on-loopback";
const WORKFLOW_PATH: &str = "/admin/v1/workflows/default/workflow-";
