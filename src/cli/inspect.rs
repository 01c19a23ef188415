//! `fuseline inspect`.

use std::io::{self, Read as _};
use std::process::ExitCode;

use anyhow::{Context as _, anyhow, ensure};
use serde_json::json;

use super::ConfigFile;
use crate::config::clean_text;
use crate::envelope::Parts;
use crate::runtime::clock;
use crate::time::Timestamp;

#[derive(clap::Args)]
pub struct Args {
    /// The envelope, or - to read it from standard input
    #[arg(default_value = "-")]
    envelope: String,
}

/// Exits with 1 unless the gateway would accept the envelope now.
pub fn run(file: &ConfigFile, args: &Args) -> anyhow::Result<ExitCode> {
    let mut text = args.envelope.clone();
    if text == "-" {
        let mut bytes = Vec::new();
        io::stdin().take(1 << 20).read_to_end(&mut bytes)?;
        text = clean_text(&bytes).map_err(|error| anyhow!("cannot read the envelope: {error}"))?;
    }
    let token = text.trim().trim_start_matches("Bearer ");
    let parts = Parts::decode(token).context("this is not an envelope")?;

    let verified = verify(file, token);
    let mut report =
        json!({ "valid": verified.is_ok(), "header": parts.header, "claims": parts.claims });
    match &verified {
        Ok(expires) => report["expires"] = expires.to_string().into(),
        Err(problem) => report["problem"] = format!("{problem:#}").into(),
    }
    super::print(format_args!("{report:#}"))?;
    Ok(if verified.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn verify(file: &ConfigFile, token: &str) -> anyhow::Result<Timestamp> {
    let config = file.load_existing().context("its signature cannot be checked")?;
    let claims = super::keyring(&config)?.verify(token)?;
    ensure!(clock::wall() < claims.own.expires, "it expired at {}", claims.own.expires);
    ensure!(
        claims.not_before.is_none_or(|start| start <= clock::wall()),
        "its `nbf` is still in the future"
    );
    Ok(claims.own.expires)
}
