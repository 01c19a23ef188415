//! Envelopes minted as a user's own program would, down to ones no JWT library agrees to make.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use serde_json::{Value, json};

use super::SECRET;

#[derive(Clone, Debug)]
pub struct Envelope {
    header: Value,
    claims: Value,
}

pub enum Key {
    Hs256(hmac::Key),
    Hs512(hmac::Key),
    EdDsa(Box<KeyPair>),
    /// The JWT algorithm `none`.
    Unsigned,
}

impl Envelope {
    /// An envelope for `workflow` that lasts an hour and states no ceiling.
    pub fn new(workflow: &str) -> Self {
        let claims = json!({"sub": workflow, "exp": unix_time() + 3600});
        Self { header: json!({"typ": "JWT"}), claims }
    }

    /// A signed envelope whose limits no test reaches, and under which no request needs an edit.
    pub fn generous(workflow: &str) -> String {
        Self::new(workflow).claim("max_iterations", 1_000_000).sign()
    }

    pub fn claim(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.claims[name] = value.into();
        self
    }

    pub fn without(mut self, claim: &str) -> Self {
        self.claims.as_object_mut().unwrap().remove(claim);
        self
    }

    pub fn kid(mut self, kid: &str) -> Self {
        self.header["kid"] = kid.into();
        self
    }

    /// Signs with the key that [`super::Config`] trusts by default.
    pub fn sign(&self) -> String {
        self.sign_with(&Key::hs256(SECRET))
    }

    pub fn sign_with(&self, key: &Key) -> String {
        let mut header = self.header.clone();
        header["alg"] = key.algorithm().into();
        let [header, claims] =
            [&header, &self.claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let message = format!("{header}.{claims}");
        format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(message.as_bytes())))
    }
}

impl Key {
    pub fn hs256(secret: &str) -> Self {
        Self::Hs256(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    pub fn hs512(secret: &str) -> Self {
        Self::Hs512(hmac::Key::new(hmac::HMAC_SHA512, secret.as_bytes()))
    }

    /// A fresh Ed25519 key, and its public half as PEM.
    pub fn ed25519() -> (Self, String) {
        let pair = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        let public = pair.public_key_pem();
        (Self::EdDsa(Box::new(pair)), public)
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Hs256(_) => "HS256",
            Self::Hs512(_) => "HS512",
            Self::EdDsa(_) => "EdDSA",
            Self::Unsigned => "none",
        }
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Hs256(key) | Self::Hs512(key) => hmac::sign(key, message).as_ref().to_vec(),
            Self::EdDsa(pair) => pair.sign(message).unwrap(),
            Self::Unsigned => Vec::new(),
        }
    }
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
