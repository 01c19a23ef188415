//! `fuseline completions`.

use std::process::ExitCode;

use clap::CommandFactory as _;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // Not straight to stdout, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "fuseline", &mut script);
    super::print(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}
