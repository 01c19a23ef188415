//! An `Idempotency-Key`, bound to its workflow and its request. No I/O and no clock.
//!
//! Neither the key nor the request is stored. A reply is encrypted under a secret that follows from
//! both, so only a caller who could have made the call can read it.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use http::HeaderName;
use http::request::Parts;

use crate::budget::AccountId;
use crate::dialect::KeyHeader;
use crate::error::Refusal;
use crate::store::kv::digest;
use crate::store::{Key, Namespace, Owner};

#[derive(Clone)]
pub struct IdempotencyKey {
    /// The same for every request with this key in this workflow.
    pub store_key: Key,
    pub owner: Owner,
    /// Tells one request from another.
    pub fingerprint: [u8; 32],
    secret: [u8; 32],
    /// Whether the caller would rather come back for the reply than wait.
    pub is_async: bool,
}

impl IdempotencyKey {
    /// `envelope` finds the token that a request carries. `None` if the request has no key.
    pub fn of(
        head: &Parts,
        account: Option<&AccountId>,
        envelope: fn(&Parts) -> Option<&str>,
        body: &[u8],
    ) -> Result<Option<Self>, Refusal> {
        let Some(key) = key_in(head)? else { return Ok(None) };

        // Without an envelope, a caller is known only by whatever key it sends.
        let credential = || {
            KeyHeader::ALL
                .iter()
                .find_map(|header| head.headers.get(header.name()))
                .map(|it| it.as_bytes())
        };
        let scope: [&[u8]; 2] = match account {
            Some(id) => [b"workflow", id.as_str().as_bytes()],
            None => [b"caller", credential().unwrap_or_default()],
        };
        // A renewed envelope in the query does not make another request.
        let envelope = envelope(head);
        let is_envelope = |pair: &str| envelope.is_some() && pair.strip_prefix("key=") == envelope;
        let query =
            head.uri.query().unwrap_or_default().split('&').filter(|pair| !is_envelope(pair));
        let (method, path, query) =
            (head.method.as_str(), head.uri.path(), query.collect::<Vec<_>>().join("&"));
        let secret = digest(&[
            scope[0],
            scope[1],
            key,
            method.as_bytes(),
            path.as_bytes(),
            query.as_bytes(),
            body,
        ]);
        let preferences =
            head.headers.get_all(PREFER).iter().filter_map(|value| value.to_str().ok());
        Ok(Some(Self {
            store_key: Key::of(Namespace::Calls, &[scope[0], scope[1], key]),
            owner: Owner::of(account),
            fingerprint: digest(&[b"fingerprint", &secret]),
            is_async: preferences
                .flat_map(|list| list.split([',', ';']))
                .any(|it| it.trim().eq_ignore_ascii_case("respond-async")),
            secret,
        }))
    }

    pub fn reply_key(&self) -> Key {
        Key::of(Namespace::Replies, &[&self.fingerprint])
    }

    pub fn seal(&self, mut plain: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = self.cipher()?.seal_in_place_append_tag(Aad::empty(), &mut plain).ok()?;
        plain.extend_from_slice(nonce.as_ref());
        Some(plain)
    }

    pub fn unseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (text, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let mut text = text.to_vec();
        let length =
            self.cipher()?.open_in_place(Nonce::from(nonce), Aad::empty(), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }

    fn cipher(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &self.secret).ok()
    }
}

/// The `Idempotency-Key` of a request, if it has one.
pub fn key_in(head: &Parts) -> Result<Option<&[u8]>, Refusal> {
    const NAME: HeaderName = HeaderName::from_static(IDEMPOTENCY_KEY);
    let mut values = head.headers.get_all(NAME).iter();
    let Some(value) = values.next() else { return Ok(None) };
    // The draft standard puts it in quotes, and most clients do not.
    let key = match value.as_bytes().trim_ascii() {
        [b'"', key @ .., b'"'] | key => key,
    };
    if !(1..=MAX_LENGTH).contains(&key.len()) || values.any(|other| other != value) {
        return Err(Refusal::invalid(format!(
            "Send one Idempotency-Key, of 1 to {MAX_LENGTH} characters."
        )));
    }
    Ok(Some(key))
}

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
const PREFER: &str = "prefer";
const MAX_LENGTH: usize = 255;
