//! The command line.

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}

#[derive(Parser)]
#[command(version, about)]
struct Cli {}
