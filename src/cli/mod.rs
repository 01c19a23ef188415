//! The command line.

mod admin;
mod check;
mod completions;
mod config_file;
mod demo;
mod examples;
mod format;
mod import;
mod inspect;
mod keygen;
mod mint;
mod restore;
mod run;
mod runs;
mod schema;
mod serve;
mod simulate;

use std::fs::Permissions;
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::{Parser, Subcommand};
use tempfile::TempDir;

use self::config_file::ConfigFile;
use crate::config::{Config, ConfigError};
use crate::envelope::Keyring;
use crate::gateway;
use crate::store::folder::StateFolder;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { config, command } = Cli::parse();
    let file = ConfigFile { named: config.as_deref() };
    let result = match command.unwrap_or_else(|| Command::Serve(serve::Args::default())) {
        Command::Serve(args) => serve::run(&file, &args),
        Command::Check => check::run(&file),
        Command::Import(args) => import::run(&file, &args),
        Command::Schema => schema::run(),
        Command::Keygen(args) => keygen::run(&args),
        Command::Mint(args) => mint::run(&file, &args),
        Command::Inspect(args) => inspect::run(&file, &args),
        Command::Completions(args) => completions::run(&args),
        Command::Status(args) => admin::status(&file, &args),
        Command::Kill(args) => admin::kill(&file, &args),
        Command::Grant(args) => admin::grant(&file, &args),
        Command::Reset(args) => admin::reset(&file, &args),
        Command::Tickets(args) => admin::tickets::run(&file, &args),
        Command::Keys(args) => admin::keys::run(&file, &args),
        Command::Tenants(args) => admin::tenants::run(&file, &args),
        Command::Usage(args) => admin::usage::run(&file, &args),
        Command::Audit(args) => admin::audit::run(&file, &args),
        Command::Backup(args) => admin::backup::run(&file, &args),
        Command::Restore(args) => restore::run(&file, &args),
        Command::Run(args) => run::run(&file, &args),
        Command::Runs(args) => runs::run(&args),
        Command::Simulate(args) => simulate::run(args),
        Command::Demo(args) => demo::run(&args),
    };
    result.unwrap_or_else(|error| {
        // A config error starts with its file and line, which is the form that editors jump to.
        let prefix = if error.is::<ConfigError>() { "" } else { "error: " };
        let _ = writeln!(io::stderr(), "{prefix}{error:#}");
        ExitCode::FAILURE
    })
}

#[derive(Parser)]
#[command(version, about, after_help = examples::FUSELINE)]
struct Cli {
    /// The config file [default: gateway.toml]
    #[arg(long, global = true, value_name = "PATH")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    #[command(after_help = examples::SERVE)]
    Serve(serve::Args),
    /// Validate the config file
    #[command(after_help = examples::CHECK)]
    Check,
    /// Write a config file from another gateway's
    #[command(after_help = examples::IMPORT)]
    Import(import::Args),
    /// Print the config file's JSON Schema, with which editors complete and check it
    #[command(after_help = examples::SCHEMA)]
    Schema,
    /// Make a key for signing envelopes
    #[command(after_help = examples::KEYGEN)]
    Keygen(keygen::Args),
    /// Print a signed envelope
    #[command(after_help = examples::MINT)]
    Mint(mint::Args),
    /// Show what an envelope holds, and whether this gateway would accept it
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Args),
    /// List workflows, or show what one has spent and what stopped it
    #[command(after_help = examples::STATUS)]
    Status(admin::StatusArgs),
    /// End a workflow, its children and their calls in flight
    #[command(after_help = examples::KILL)]
    Kill(admin::KillArgs),
    /// Raise a workflow's ceilings, and clear a failure or loop stop
    #[command(after_help = examples::GRANT)]
    Grant(admin::GrantArgs),
    /// Close an upstream's breakers, and end any pause that it asked for
    #[command(after_help = examples::RESET)]
    Reset(admin::ResetArgs),
    /// List, approve and deny the tickets that wait for a person
    #[command(after_help = examples::TICKETS)]
    Tickets(admin::tickets::Args),
    /// Create, list and revoke the API keys that apps call with
    #[command(after_help = examples::KEYS)]
    Keys(admin::keys::Args),
    /// Show each tenant's balance, or raise its ceiling
    #[command(after_help = examples::TENANTS)]
    Tenants(admin::tenants::Args),
    /// Report what was spent, by day, tenant, key, model or upstream
    #[command(after_help = examples::USAGE)]
    Usage(admin::usage::Args),
    /// List who has changed what through the admin port
    #[command(after_help = examples::AUDIT)]
    Audit(admin::audit::Args),
    /// Copy a running gateway's balances, keys, usage and tickets into a file
    #[command(after_help = examples::BACKUP)]
    Backup(admin::backup::Args),
    /// Load a backup into the state folder or the Redis that the config names
    #[command(after_help = examples::RESTORE)]
    Restore(restore::Args),
    /// Run an agent under an envelope, through a gateway of its own
    #[command(after_help = examples::RUN)]
    Run(run::Args),
    /// List earlier runs and what they cost, or show one with its decisions
    #[command(after_help = examples::RUNS)]
    Runs(runs::Args),
    /// Run a stand-in provider with scripted faults
    #[command(after_help = examples::SIMULATE)]
    Simulate(simulate::Args),
    /// Replay a runaway loop and a provider outage through the gateway, with no keys
    #[command(after_help = examples::DEMO)]
    Demo(demo::Args),
    /// Print a script with which a shell completes these commands
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Args),
}

/// The keys that a server with this config would use.
fn keyring(config: &Config) -> anyhow::Result<Keyring> {
    gateway::keyring(config, || StateFolder::open(&config.server.state_dir))
}

/// A folder that only this user can open. It is removed on drop.
fn temporary_folder(command: &str) -> anyhow::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(&format!("fuseline-{command}-"))
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot create a temporary folder")
}

/// Prints a line. Unlike `println!`, it does not panic when the reader of a pipe has gone.
fn print(line: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
