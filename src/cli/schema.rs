//! `fuseline schema`.

use std::process::ExitCode;

pub fn run() -> anyhow::Result<ExitCode> {
    super::print(crate::config::json_schema())?;
    Ok(ExitCode::SUCCESS)
}
