//! `fuseline import`. This file does the I/O, and `litellm` does the translation.

mod catalogue;
mod litellm;
mod output;
mod report;
mod secrets;
mod sources;
mod yaml;

use std::fs::Permissions;
use std::io::{self, Write as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};

use self::catalogue::Catalogue;
use self::output::Output;
use self::report::{Report, printable};
use super::{ConfigFile, check, examples};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Translate a LiteLLM proxy config, and list what could not be carried over
    #[command(after_help = examples::IMPORT_LITELLM)]
    Litellm {
        /// LiteLLM's YAML file
        #[arg(value_name = "CONFIG")]
        input: PathBuf,

        /// The file to create, or - to print it [default: what --config names]
        #[arg(long, value_name = "PATH")]
        out: Option<PathBuf>,
    },
}

pub fn run(file: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    let Source::Litellm { input, out } = &args.source;
    let is_printed = out.as_deref() == Some(Path::new("-"));
    let path = out.as_deref().filter(|_| !is_printed).unwrap_or(file.path());
    let name = printable(&path.to_string_lossy());
    if !is_printed && path.symlink_metadata().is_ok() {
        bail!("{name} already exists; move it, or name another file with --out");
    }

    let documents = sources::read(input)?;
    let catalogue = Catalogue::load(litellm::presets())?;
    let variable = |name: &str| std::env::var(name).ok();
    let (output, mut report) = litellm::translate(documents, &variable, &catalogue)?;
    let Some(output) = output else {
        let _ = writeln!(io::stderr(), "{report}");
        bail!("no model could be carried over, so nothing was written");
    };

    let text = output.to_string();
    let verdict = validate(path, &text, &output, &mut report);
    if is_printed {
        super::print(text.trim_end())?;
    } else {
        create(path, &text).with_context(|| format!("cannot create {name}"))?;
    }
    let done = if is_printed { "Translated the config".into() } else { format!("Wrote {name}") };
    let _ = write!(io::stderr(), "{done}. {verdict}\n{report}");
    Ok(ExitCode::SUCCESS)
}

/// Loads the new config as `fuseline check` would, which contacts nobody.
fn validate(path: &Path, text: &str, output: &Output, report: &mut Report) -> &'static str {
    for variable in output.variables() {
        if std::env::var(variable).unwrap_or_default().trim().is_empty() {
            report
                .task(variable, "Not set in this shell. The gateway needs it in its environment.");
        }
    }
    let loaded = Config::from_text(path, text);
    match loaded.and_then(|config| config.require_routes(path).map(|()| config)) {
        Ok(config) => {
            if !check::unpriced(&config).is_empty() {
                report.task(
                    "Prices",
                    "Some models have no price, so calls under a dollar limit skip them. \
                     `fuseline check` lists them.",
                );
            }
            "It passes `fuseline check`."
        }
        Err(error) => {
            report.task("What `fuseline check` stops at", error.to_string());
            "It does not pass `fuseline check` yet: see \"Still to do\"."
        }
    }
}

/// The file appears whole or not at all, and never in place of another.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Otherwise the error would name the temporary file.
    folder.metadata()?;
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}
