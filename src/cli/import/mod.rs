//! `fuseline import`.

use std::process::ExitCode;

use super::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Translate a LiteLLM proxy config, and list what could not be carried over
    #[command(after_help = super::examples::IMPORT_LITELLM)]
    Litellm {
        #[arg(value_name = "CONFIG")]
        input: std::path::PathBuf,
        #[arg(long)]
        out: Option<std::path::PathBuf>,
    },
}

pub fn run(_: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    let Source::Litellm { input, out } = &args.source;
    anyhow::bail!("cannot import {input:?} to {out:?} yet")
}
