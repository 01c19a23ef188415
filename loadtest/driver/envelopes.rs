//! An EdDSA envelope for each workflow, with ceilings that are checked but never reached.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

#[derive(Clone)]
pub struct Envelopes {
    key: Arc<EncodingKey>,
    max_usd: Option<u32>,
    bearers: Arc<[HeaderValue]>,
}

impl Envelopes {
    /// Signs with a new key, and leaves its public half in `folder` as `pair.pub.pem`.
    pub fn mint(binary: &Path, folder: &Path, max_usd: Option<u32>) -> Result<Self> {
        let keygen = Command::new(binary)
            .args(["keygen", "--alg", "EdDSA", "--out"])
            .arg(folder.join("pair"))
            .output()
            .with_context(|| format!("cannot run {}", binary.display()))?;
        ensure!(keygen.status.success(), "keygen: {}", String::from_utf8_lossy(&keygen.stderr));
        let key = EncodingKey::from_ed_pem(&fs::read(folder.join("pair.key.pem"))?)?;
        let mut envelopes = Self { key: key.into(), max_usd, bearers: Arc::default() };
        envelopes.bearers = envelopes.sign(0..WORKFLOWS)?.into();
        Ok(envelopes)
    }

    /// The `Authorization` headers of the workflows with these numbers.
    pub fn sign(&self, workflows: Range<usize>) -> Result<Vec<HeaderValue>> {
        let (header, key) = (Header::new(Algorithm::EdDSA), &self.key);
        let expiry = jsonwebtoken::get_current_timestamp() + 24 * 60 * 60;
        let bearers = workflows.map(|workflow| {
            let mut claims = json!({
                "sub": format!("workflow-{workflow}"),
                "exp": expiry,
                "max_iterations": 1_000_000,
                "max_tokens": 1_000_000_000,
            });
            if let Some(max_usd) = self.max_usd {
                claims["max_usd"] = max_usd.into();
            }
            Ok(format!("Bearer {}", jsonwebtoken::encode(&header, &claims, key)?).try_into()?)
        });
        bearers.collect()
    }

    /// The `Authorization` header of a call. Successive calls go round the workflows.
    pub fn bearer(&self, call: usize) -> HeaderValue {
        self.bearers[call % WORKFLOWS].clone()
    }
}

pub const WORKFLOWS: usize = 1_000;
