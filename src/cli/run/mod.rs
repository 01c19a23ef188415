//! `fuseline run`: one command under one envelope, through a gateway that lives as long as it does.
//!
//! Standard input and output belong to the command alone.

mod arguments;
mod bypass;
mod child;
mod environment;
mod launcher;
mod progress;
mod report;
mod summary;
mod tally;
mod waiting;

use std::ffi::OsString;
use std::io::{self, IsTerminal as _, Write as _};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context as _;
use tracing::level_filters::LevelFilter;

use self::child::ChildRunner;
use self::environment::Access;
use self::progress::Progress;
use super::{ConfigFile, mint};
use crate::config::{
    Additions, Auth, Client, Clients, Config, Fallback, OnOutage, Secret, setting_warnings,
};
use crate::envelope::{SigningKey, generate_secret};
use crate::gateway::Phase;
use crate::route::Delivery;
use crate::runtime::clock;
use crate::server::{self, Server};
use crate::store::OnDamage;
use crate::telemetry::log;
use crate::wire::glob::Glob;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    envelope: mint::Args,
    /// Leave the agent all its tools until its tokens or dollars are spent
    #[arg(long, conflicts_with = "wind_down")]
    no_wind_down: bool,
    /// A tool that only reads, which the agent keeps in a wind-down. Repeatable
    #[arg(long, value_name = "GLOB")]
    read_only_tool: Vec<String>,
    /// A model to use when the one asked for fails, at a preset or a configured upstream. Repeatable
    #[arg(long, value_name = "PROVIDER/MODEL", conflicts_with = "no_fallback")]
    fallback: Vec<Fallback>,
    /// Write what the run spent, and what stopped it, to this file as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The agent and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(file: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        args.envelope.on_exhausted.as_deref() != Some("ask"),
        "nobody can approve a call under `fuseline run`; for --on-exhausted ask, use `fuseline \
         serve` and `fuseline mint`"
    );
    anyhow::ensure!(
        args.report.as_deref() != Some(Path::new("-")),
        "standard output belongs to the command; give --report a file, or /dev/stderr"
    );
    let config = load_config(file, args)?;
    log::init(LevelFilter::OFF);
    // Signals are caught first, so that the temporary folder is always removed.
    let runner = ChildRunner::new().context("cannot catch signals")?;
    let folder = super::temporary_folder("run")?;
    let runtime = server::runtime(config.server.workers)?;
    let code = runtime.block_on(run_agent(config, args, runner, folder.path()));
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    code.map(ExitCode::from)
}

fn load_config(file: &ConfigFile, args: &Args) -> anyhow::Result<Config> {
    let additions = Additions {
        fallbacks: args.fallback.clone(),
        read_only_tools: args.read_only_tool.iter().map(Glob::new).collect(),
        // With nobody to watch an answer arrive, it is better to be able to replace a broken one.
        delivery: if io::stdout().is_terminal() { Delivery::Live } else { Delivery::Whole },
    };
    if !file.is_absent() {
        let config = Config::load_watched(file.path(), &additions).0?;
        config.require_routes(file.path())?;
        return Ok(config);
    }
    let config = Config::from_environment(&additions)?;
    let dotenv =
        Path::new(".env").exists().then_some("Keys are not read from .env, so export them first.");
    let notes = config.warnings.iter().map(String::as_str).chain(dotenv);
    anyhow::ensure!(
        !config.routes.is_empty(),
        "there is no gateway.toml here, and no usable provider key in the environment; set \
         OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY, another provider's key or a cloud's settings, or pass --config{}",
        notes.map(|note| format!("\n{note}")).collect::<String>()
    );
    Ok(config)
}

async fn run_agent(
    config: Config,
    args: &Args,
    runner: ChildRunner,
    folder: &Path,
) -> anyhow::Result<u8> {
    let server = Server::start(private_config(config, folder)?, OnDamage::Refuse).await?;
    let gateway = server.gateway.clone();
    let snapshot = gateway.snapshot();
    let mut claims = args.envelope.claims();
    if !args.no_wind_down {
        claims.insert("wind_down".into(), true.into());
    }
    let envelope = snapshot.keyring.mint(&claims).context("cannot mint this envelope")?;
    let verified = snapshot.keyring.verify(&envelope)?;
    let access = Access { url: format!("http://{}", server.address()), envelope };

    let mut clients = Clients::known().clients.values();
    let recognised =
        clients.find_map(|it| Some((launcher::position(&args.command, &it.programs)?, it)));
    let command = command(&args.command, recognised, &snapshot.config, &access, folder)?;
    let program = Path::new(&args.command[recognised.map_or(0, |(position, _)| position)]);
    let client = recognised.map(|(_, client)| client);
    let overrides = bypass::overrides(client);

    let counts_dollars = verified.own.limits.max_usd.is_some();
    let mut progress = Progress::begin(&gateway, verified, program, args.report.clone());
    let report = progress.report(None).await?;
    // A report that cannot be written is better found out before any money is spent.
    progress.write_report(&report).await?;
    // If this fails, the user is told at the end.
    let _ = progress.keep(&report).await;
    print_lines([summary::limits(&report.status, &claims, args.envelope.ttl)]);
    let warnings = warnings(&snapshot.config, counts_dollars).into_iter();
    let warnings = warnings.chain(overrides.iter().map(bypass::Override::warning));
    print_lines(warnings.map(|warning| format!("warning: {warning}")));

    let ran = tokio::select! {
        ran = progress.follow(tokio::task::spawn_blocking(move || runner.run(command))) => ran?,
        never = waiting::announce(&gateway) => match never {},
    };
    let code = *ran.as_ref().unwrap_or_else(|error| {
        progress.forget_program();
        print_lines([format!("cannot run {}: {error}", args.command[0].display())]);
        if error.kind() == io::ErrorKind::NotFound { &127 } else { &126 }
    });

    // Calls that the command left open are ended, so that the spend includes them.
    gateway.phase.send_replace(Phase::Stopping);
    progress.settled().await;
    server.stop().await;
    log::flush();

    let report = progress.report(Some(code)).await?;
    if ran.is_ok() {
        print_lines(summary::ending(
            &report,
            &bypass::likely_cause(client, &overrides),
            !overrides.is_empty(),
        ));
    }
    let failures = [progress.keep(&report).await, progress.write_report(&report).await];
    print_lines(failures.into_iter().filter_map(|it| Some(format!("warning: {:#}", it.err()?))));
    Ok(report.exit_code().unwrap_or(code))
}

/// `recognised` is the word that names a known client, and that client.
fn command(
    words: &[OsString],
    recognised: Option<(usize, &Client)>,
    config: &Config,
    access: &Access,
    folder: &Path,
) -> anyhow::Result<Command> {
    let client = recognised.map(|(_, client)| client);
    let mut variables =
        environment::for_agent(std::env::vars_os().collect(), config, client, access);
    arguments::wrap_on_path(&mut variables, access, folder).context("cannot write a wrapper")?;
    let words =
        recognised.map_or_else(|| words.to_vec(), |it| arguments::insert(words, it, access));
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(variables);
    Ok(command)
}

/// Changes a config so that only this run's envelope is accepted, and so that no port or state is
/// shared with a `serve` of the same file.
fn private_config(mut config: Config, folder: &Path) -> anyhow::Result<Config> {
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    config.server.listen = any_port;
    config.server.admin_listen = any_port;
    config.server.state_dir = folder.join("state");
    config.redis = None;
    (config.tls, config.admin_tls) = (None, None);
    // Each would let the command get an envelope beside its own.
    config.named_tokens.clear();
    config.issuers.clear();
    config.keys = vec![SigningKey::hs256("run", generate_secret().as_bytes())?];
    // A generated token would be in the state folder, where the command could read it.
    config.admin_token = Some(Secret::new(generate_secret()));
    config.envelope.required = true;
    config.on_outage = OnOutage::Refuse;
    Ok(config)
}

fn warnings(config: &Config, counts_dollars: bool) -> Vec<String> {
    let keyless =
        config.upstreams.iter().filter(|it| it.auth == Auth::Passthrough && it.key.is_none());
    let keyless = keyless.map(|upstream| {
        format!(
            "upstream `{}` passes the caller's key on, and the command has none; set \
             `api_key_env` on that upstream",
            upstream.name
        )
    });
    let unpriced = counts_dollars.then(|| super::check::unpriced(config)).into_iter().flatten();
    let old_prices = config.prices.age_warning(clock::wall());
    setting_warnings(config).into_iter().chain(keyless).chain(unpriced).chain(old_prices).collect()
}

fn print_lines(lines: impl IntoIterator<Item = String>) {
    for line in lines {
        // The terminal may have hung up, and the exit code still matters.
        let _ = writeln!(io::stderr(), "fuseline: {line}");
    }
}
