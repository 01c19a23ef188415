//! `fuseline backup`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use serde_json::json;
use tempfile::NamedTempFile;

use super::client::{Client, Options};
use crate::cli::restore::describe;
use crate::cli::{ConfigFile, print};
use crate::store::Namespace;
use crate::store::backup::{BadFile, Contents, Reader};
use crate::store::folder::SIGNING_KEY;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it. An earlier backup there is replaced once the new one is whole
    file: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub fn run(config: &ConfigFile, Args { file, options }: &Args) -> anyhow::Result<ExitCode> {
    let client = Client::new(config, options)?;
    let contents = save(&client, file)
        .with_context(|| format!("no backup was written to {}", file.display()))?;
    if options.json {
        let summary = json!({
            "taken_at": contents.header.taken_at.to_string(),
            "workflows": contents.workflows,
            "tickets": contents.entries(Namespace::Tickets),
            "idempotency_keys": contents.entries(Namespace::Calls),
            "replies": contents.entries(Namespace::Replies),
            "stored_objects": contents.entries(Namespace::Objects),
            "api_keys": contents.entries(Namespace::ApiKeys),
            "audit_events": contents.entries(Namespace::Audit),
        });
        print(format_args!("{summary:#}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    print(format_args!("Wrote {}: {}.", file.display(), describe(&contents)))?;
    if contents.header.has_generated_key {
        print(format_args!(
            "It holds no secrets. Keep a copy of {SIGNING_KEY} from the state folder too: without \
             it, a restored gateway refuses today's envelopes."
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The file gets its name only when it is on disk and has been read back.
fn save(client: &Client, path: &Path) -> anyhow::Result<Contents> {
    refuse_other_file(path)?;
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = NamedTempFile::with_prefix_in(".fuseline-backup-", folder)?;
    client.download(http::Method::POST, "/backup", &mut draft)?;
    draft.as_file().sync_all()?;
    let contents = Contents::of(BufReader::new(draft.reopen()?))
        .context("the gateway's answer is unusable")?;
    draft.persist(path).map_err(io::Error::from)?;
    File::open(folder)?.sync_all()?;
    Ok(contents)
}

/// A slip of the hand must not replace a config, say, or a device.
fn refuse_other_file(path: &Path) -> anyhow::Result<()> {
    let Ok(existing) = path.metadata() else { return Ok(()) };
    if !existing.is_file() {
        bail!("it is not a file");
    }
    if existing.len() > 0 && matches!(Reader::open(File::open(path)?), Err(BadFile::NotABackup)) {
        bail!("that file is not a backup, so it is not replaced; choose another name");
    }
    Ok(())
}
