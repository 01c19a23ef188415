//! `fuseline keygen`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, bail};

use crate::envelope::{Algorithm, generate_ed25519, generate_secret};
use crate::store::folder::write_private;

#[derive(clap::Args)]
pub struct Args {
    /// HS256 is one shared secret. With EdDSA, a gateway that only verifies needs no secret at all
    #[arg(long, default_value = "HS256", ignore_case = true)]
    alg: Algorithm,

    /// Write PREFIX.secret, or PREFIX.key.pem and PREFIX.pub.pem, instead of printing
    #[arg(long, value_name = "PREFIX")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (name, parts) = match args.alg {
        Algorithm::Hs256 => ("HS256", vec![("secret_file", ".secret", generate_secret() + "\n")]),
        Algorithm::EdDsa => {
            let (private, public) = generate_ed25519()?;
            (
                "EdDSA",
                vec![
                    ("private_key_file", ".key.pem", private),
                    ("public_key_file", ".pub.pem", public),
                ],
            )
        }
    };
    let Some(prefix) = &args.out else {
        parts.iter().try_for_each(|(_, _, text)| super::print(text.trim_end()))?;
        return Ok(ExitCode::SUCCESS);
    };

    let path = |suffix| PathBuf::from(format!("{}{suffix}", prefix.display()));
    if let Some(taken) = parts.iter().map(|(_, suffix, _)| path(suffix)).find(|path| path.exists())
    {
        bail!("{} exists already, and a key is never overwritten", taken.display());
    }
    let mut table = format!("[[envelope.keys]]\nkid = \"k1\"\nalg = \"{name}\"");
    for (key, suffix, text) in &parts {
        let path = path(suffix);
        write_private(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        table += &format!("\n{key} = {}", toml::Value::from(path.display().to_string()));
    }
    super::print(table)?;
    Ok(ExitCode::SUCCESS)
}
