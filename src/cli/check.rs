//! `fuseline check`.

use std::path::Path;
use std::process::ExitCode;

use crate::config::Config;

pub fn run(path: &Path) -> anyhow::Result<ExitCode> {
    let config = Config::load(path)?;
    for warning in &config.warnings {
        eprintln!("warning: {warning}");
    }
    super::print(format_args!("{} is valid", path.display()))?;
    for route in config.routes.iter() {
        let targets = route.targets.iter().map(|target| {
            let upstream = &config.upstreams[target.upstream].name;
            target.model.as_ref().map_or(upstream.clone(), |model| format!("{upstream}/{model}"))
        });
        super::print(format_args!(
            "  {} -> {}",
            route.pattern,
            targets.collect::<Vec<_>>().join(", ")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
