//! An EdDSA envelope for each workflow, with ceilings that are checked but never reached.

use std::sync::Arc;

use anyhow::Result;
use http::HeaderValue;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::json;

#[derive(Clone)]
pub struct Envelopes(Arc<[HeaderValue]>);

impl Envelopes {
    pub fn mint(private_key_pem: &[u8]) -> Result<Self> {
        let key = EncodingKey::from_ed_pem(private_key_pem)?;
        let header = Header::new(Algorithm::EdDSA);
        let expiry = jsonwebtoken::get_current_timestamp() + 24 * 60 * 60;
        let bearers = (0..WORKFLOWS).map(|workflow| {
            let claims = json!({
                "sub": format!("workflow-{workflow}"),
                "exp": expiry,
                "max_iterations": 1_000_000,
                "max_tokens": 1_000_000_000,
            });
            Ok(format!("Bearer {}", jsonwebtoken::encode(&header, &claims, &key)?).try_into()?)
        });
        Ok(Self(bearers.collect::<Result<_>>()?))
    }

    /// The `Authorization` header of a call. Successive calls go round the workflows.
    pub fn bearer(&self, call: usize) -> HeaderValue {
        self.0[call % WORKFLOWS].clone()
    }
}

pub const WORKFLOWS: usize = 1_000;
