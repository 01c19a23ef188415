//! Signing keys. Each verifies one algorithm, so a public key can never be used as an HMAC secret.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair as _};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::{DecodingKey, EncodingKey, Header};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Invalid, Parts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum Algorithm {
    #[serde(rename = "HS256")]
    #[value(name = "HS256")]
    Hs256,
    #[serde(rename = "EdDSA")]
    #[value(name = "EdDSA")]
    EdDsa,
}

impl Algorithm {
    pub(super) fn named(name: &str) -> Option<Self> {
        clap::ValueEnum::from_str(name, false).ok()
    }

    fn jose(self) -> jsonwebtoken::Algorithm {
        match self {
            Self::Hs256 => jsonwebtoken::Algorithm::HS256,
            Self::EdDsa => jsonwebtoken::Algorithm::EdDSA,
        }
    }
}

#[derive(Clone)]
pub struct SigningKey {
    id: String,
    algorithm: Algorithm,
    /// If set, this key's envelopes belong to that tenant and no other.
    tenant: Option<String>,
    scope: Scope,
    verifying: DecodingKey,
    signing: Option<EncodingKey>,
}

/// The `aud` and `iss` that a key's envelopes must have, for a key that signs other tokens too.
#[derive(Clone, Default)]
pub struct Scope {
    pub audience: Option<String>,
    pub issuer: Option<String>,
}

impl Scope {
    pub(super) fn check(&self, token: &Parts<'_>) -> Result<(), Invalid> {
        if self.audience.as_ref().is_some_and(|audience| !token.has_audience(audience)) {
            return Err(Invalid::new("its `aud` is not the one that its key requires"));
        }
        if self.issuer.as_ref().is_some_and(|issuer| token.issuer() != Some(issuer)) {
            return Err(Invalid::new("its `iss` is not the one that its key requires"));
        }
        Ok(())
    }

    pub(super) fn added_to(&self, claims: &Map<String, Value>) -> Map<String, Value> {
        let mut claims = claims.clone();
        for (name, value) in [("aud", &self.audience), ("iss", &self.issuer)] {
            if let Some(value) = value {
                claims.entry(name).or_insert_with(|| value.as_str().into());
            }
        }
        claims
    }
}

impl SigningKey {
    pub fn hs256(id: &str, secret: &[u8]) -> Result<Self, Invalid> {
        if secret.len() < 32 {
            return Err(Invalid::new(
                "an HS256 secret needs 32 bytes or more; `fuseline keygen` makes one",
            ));
        }
        Ok(Self {
            id: id.to_owned(),
            algorithm: Algorithm::Hs256,
            tenant: None,
            scope: Scope::default(),
            verifying: DecodingKey::from_secret(secret).map_err(unusable)?,
            signing: Some(EncodingKey::from_secret(secret).map_err(unusable)?),
        })
    }

    /// From PEM texts. The public key follows from the private one if only that is given.
    pub fn ed25519(id: &str, public: Option<&str>, private: Option<&str>) -> Result<Self, Invalid> {
        let public = public.map(read_public).transpose()?;
        let private = private.map(read_private).transpose()?;
        let public = match (public, &private) {
            (Some(given), Some((_, derived))) if given != *derived => {
                return Err(Invalid::new("the public and private keys are not a pair"));
            }
            (Some(public), _) => public,
            (None, Some((_, derived))) => derived.clone(),
            (None, None) => return Err(Invalid::new("an EdDSA key needs `public_key_file`")),
        };
        Ok(Self {
            id: id.to_owned(),
            algorithm: Algorithm::EdDsa,
            tenant: None,
            scope: Scope::default(),
            verifying: DecodingKey::from_ed_der(&public),
            signing: private.map(|(der, _)| EncodingKey::from_ed_der(&der)),
        })
    }

    pub fn for_tenant(self, tenant: Option<String>) -> Self {
        Self { tenant, ..self }
    }

    pub fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub(super) fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    pub(super) fn can_sign(&self) -> bool {
        self.signing.is_some()
    }

    pub(super) fn verifies(&self, signed: &str, signature: &str) -> bool {
        let algorithm = self.algorithm.jose();
        jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &self.verifying, algorithm)
            .unwrap_or(false)
    }

    pub(super) fn sign(&self, claims: &Map<String, Value>) -> Result<String, Invalid> {
        let signing = self.signing.as_ref().ok_or_else(|| Invalid::new("this key cannot sign"))?;
        let mut header = Header::new(self.algorithm.jose());
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, claims, signing).map_err(unusable)
    }
}

/// 256 random bits, as text.
pub fn generate_secret() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

/// A new private key and its public key, both as PEM.
pub fn generate_ed25519() -> Result<(String, String), Invalid> {
    let failed = |_| Invalid::new("could not generate a key");
    let pair = Ed25519KeyPair::generate().map_err(failed)?;
    // Version 1 of PKCS #8 is the one that OpenSSL and Python read.
    let private = pair.to_pkcs8v1().map_err(failed)?;
    let public = [SPKI_PREFIX, pair.public_key().as_ref()].concat();
    let pem = |label, der: &[u8]| {
        format!(
            "-----BEGIN {label} KEY-----\n{}\n-----END {label} KEY-----\n",
            STANDARD.encode(der)
        )
    };
    Ok((pem("PRIVATE", private.as_ref()), pem("PUBLIC", &public)))
}

fn read_public(pem: &str) -> Result<Vec<u8>, Invalid> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).ok();
    der.and_then(|der| Some(der.strip_prefix(SPKI_PREFIX)?.to_vec()))
        .filter(|key| key.len() == 32)
        .ok_or_else(|| Invalid::new("the public key is not an Ed25519 key in PEM form"))
}

/// The PKCS #8 document and its public key.
fn read_private(pem: &str) -> Result<(Vec<u8>, Vec<u8>), Invalid> {
    let read = || {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let pair = Ed25519KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()?;
        Some((der.secret_pkcs8_der().to_vec(), pair.public_key().as_ref().to_vec()))
    };
    read().ok_or_else(|| Invalid::new("the private key is not an Ed25519 key in PEM form"))
}

fn unusable(error: jsonwebtoken::errors::Error) -> Invalid {
    Invalid::new(format!("the key is unusable: {error}"))
}

/// The DER that precedes the 32 bytes of an Ed25519 public key (RFC 8410).
const SPKI_PREFIX: &[u8] =
    &[0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];
