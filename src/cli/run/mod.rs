//! `fuseline run`: one command under one envelope, through a gateway that lives as long as it does.
//!
//! Standard input and output belong to the command alone.

mod child;
mod codex;
mod environment;
mod launcher;
mod report;

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use http::Request;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt as _, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tracing::level_filters::LevelFilter;

use self::child::Supervisor;
use super::scratch::Scratch;
use super::{ConfigFile, mint};
use crate::config::{Auth, Config, OnOutage, Secret, doubts};
use crate::envelope::{SigningKey, generate_secret};
use crate::error::{Kind, Reason};
use crate::gateway::Phase;
use crate::runtime::clock;
use crate::server::{self, Server};
use crate::store::OnDamage;
use crate::telemetry::log;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    envelope: mint::Args,
    /// The agent and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(file: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        args.envelope.on_exhausted.as_deref() != Some("ask"),
        "nobody can approve a call of a private gateway; for --on-exhausted ask, use `fuseline serve` and `fuseline mint`"
    );
    let config =
        if file.is_absent() { Config::from_environment()? } else { Config::load(file.path())? };
    log::init(LevelFilter::OFF);
    // Signals are caught before there is a folder to leave behind.
    let supervisor = Supervisor::new().context("cannot catch signals")?;
    let scratch = Scratch::create("run")?;
    let runtime = server::runtime(config.server.workers)?;
    let code = runtime.block_on(govern(config, args, supervisor, scratch.path()));
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    code.map(ExitCode::from)
}

async fn govern(
    config: Config,
    args: &Args,
    supervisor: Supervisor,
    folder: &Path,
) -> anyhow::Result<u8> {
    let server = Server::start(private(config, folder)?, OnDamage::Refuse).await?;
    let (gateway, address) = (server.gateway.clone(), server.address());
    let snapshot = gateway.snapshot();
    let claims = args.envelope.claims();
    let envelope = snapshot.keyring.mint(&claims).context("cannot mint this envelope")?;

    let url = format!("http://{address}");
    let inherited = std::env::vars_os().collect();
    let mut variables = environment::of_agent(inherited, &snapshot.config.secrets, &url, &envelope);
    environment::suit_claude_code(&mut variables, &args.command);
    codex::wrap_on_path(&mut variables, &url, folder).context("cannot write a Codex wrapper")?;
    let words = codex::redirect(&args.command, &url);
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables);

    say(report::limits(&status(address, &envelope).await?, &claims));
    let warnings = warnings(&snapshot.config, claims.contains_key("max_usd"));
    say(warnings.iter().map(|warning| format!("warning: {warning}")));

    let code = match tokio::task::spawn_blocking(move || supervisor.run(command)).await? {
        Ok(code) => code,
        Err(error) => {
            say([format!("cannot run {}: {error}", program.display())]);
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };

    // Calls that the command left open are ended, so that the spend includes them.
    gateway.phase.send_replace(Phase::Stopping);
    let spend = settled_status(address, &envelope).await;
    server.stop().await;
    log::flush();

    let counts = Reason::ALL.iter().map(|reason| (*reason, gateway.metrics.refusals(*reason)));
    let refusals: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
    say(report::refusals(&refusals));
    say(spend.map_or_else(|error| vec![format!("{error:#}")], |status| report::spend(&status)));
    let is_stopped = refusals.iter().any(|(reason, _)| reason.kind() == Kind::Terminal);
    Ok(if is_stopped { STOPPED_BY_LIMIT } else { code })
}

/// Shuts every door but the one envelope, and shares nothing with a `serve` of the same file.
fn private(mut config: Config, folder: &Path) -> anyhow::Result<Config> {
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    config.server.listen = any_port;
    config.server.admin_listen = any_port;
    config.server.state_dir = folder.join("state");
    config.redis = None;
    config.tls = None;
    config.keys = vec![SigningKey::hs256("run", generate_secret().as_bytes())?];
    // A generated token would lie in the state folder, and let the command grant itself more.
    config.admin_token = Some(Secret::new(generate_secret()));
    config.envelope.required = true;
    config.on_outage = OnOutage::Refuse;
    Ok(config)
}

fn warnings(config: &Config, counts_dollars: bool) -> Vec<String> {
    let keyless =
        config.upstreams.iter().filter(|it| it.auth == Auth::Passthrough && it.key.is_none());
    let keyless = keyless.map(|upstream| {
        format!("upstream `{}` passes the caller's key on, and the command has none", upstream.name)
    });
    let unpriced = counts_dollars.then(|| super::check::unpriced(config)).into_iter().flatten();
    doubts(config).into_iter().chain(keyless).chain(unpriced).collect()
}

/// The workflow's status, as the command itself could ask for it.
async fn status(gateway: SocketAddr, envelope: &str) -> anyhow::Result<Value> {
    let request = Request::get(format!("http://{gateway}/fuseline/v1/workflow"))
        .header(AUTHORIZATION, format!("Bearer {envelope}"))
        .body(Empty::<Bytes>::new())?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let response = client.request(request).await.context("cannot read the workflow's status")?;
    anyhow::ensure!(response.status().is_success(), "the status route gave {}", response.status());
    Ok(serde_json::from_slice(&response.collect().await?.to_bytes())?)
}

async fn settled_status(gateway: SocketAddr, envelope: &str) -> anyhow::Result<Value> {
    let due = clock::now() + Duration::from_secs(1);
    loop {
        let status = status(gateway, envelope).await?;
        if status["held"]["input_tokens"] == 0 || clock::now() >= due {
            return Ok(status);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn say(lines: impl IntoIterator<Item = String>) {
    for line in lines {
        // The terminal may have hung up, and the exit code still matters.
        let _ = writeln!(io::stderr(), "fuseline: {line}");
    }
}

const STOPPED_BY_LIMIT: u8 = 3;
