//! Finds the envelope or the API key among a request's credentials, and checks it.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::base_url;
use super::context::RequestContext;
use crate::budget::KeyId;
use crate::config::Secret;
use crate::dialect::{KeyHeader, model_id};
use crate::envelope::{ApiKey, Claims, is_key_like, is_name, is_token_like};
use crate::error::{Reason, Refusal};
use crate::runtime::clock;
use crate::store::kv::digest;

/// The claims of the caller's envelope or key, if that is genuine and current. `None` if there is none
/// and none is required.
pub(super) async fn authenticate(
    context: &mut RequestContext,
    head: &Parts,
) -> Result<Option<Arc<Claims>>, Refusal> {
    let claims = identify(context, head).await?;
    match &claims {
        Some(claims) if clock::wall() >= claims.own.expires => Err(deadline_passed()),
        _ => Ok(claims),
    }
}

/// The `models` claim covers the clouds' ids for the models that it names.
pub(super) fn allows_model(claims: &Claims, model: &str) -> bool {
    claims.allows_model(model) || model_id::aliases(model).iter().any(|it| claims.allows_model(it))
}

/// Like [`authenticate`], but an envelope that has expired still tells whose call this is.
pub(super) async fn identify(
    context: &mut RequestContext,
    head: &Parts,
) -> Result<Option<Arc<Claims>>, Refusal> {
    let required = context.snapshot.config.envelope.required;
    let Some(token) = token(head) else {
        let is_providers = |key: &str| ["sk-", "AIza"].iter().any(|prefix| key.starts_with(prefix));
        return match keys(head).find(|key| !is_providers(key)) {
            _ if !required => Ok(None),
            Some(_) => Err(invalid("it is not a JWT")),
            None if head
                .headers
                .get(AUTHORIZATION)
                .is_some_and(|it| text(it).starts_with(SIGNED)) =>
            {
                Err(signed_for_aws())
            }
            None => Err(missing()),
        };
    };

    let claims = match is_key_like(token) {
        true => key_claims(context, head, token).await?,
        false => envelope_claims(context, token).await?,
    };
    context.set_claims(Arc::clone(&claims))?;
    Ok(Some(claims))
}

async fn envelope_claims(
    context: &mut RequestContext,
    token: &str,
) -> Result<Arc<Claims>, Refusal> {
    let claims = context.snapshot.keyring.verify(token).map_err(invalid)?;
    if claims.not_before.is_some_and(|start| clock::wall() < start) {
        return Err(invalid("its `nbf` is still in the future"));
    }
    if claims.key.is_some() {
        let is_its_own = |key: &ApiKey| key.record.tenant == claims.own.id.tenant();
        let subject = "The API key that made this envelope";
        context.key = Some(usable_key(context, claims.key, is_its_own, subject).await?);
    }
    Ok(claims)
}

async fn key_claims(
    context: &mut RequestContext,
    head: &Parts,
    token: &str,
) -> Result<Arc<Claims>, Refusal> {
    let key =
        usable_key(context, ApiKey::id_in(token), |key| key.is(token), "This API key").await?;
    let claims = match workflow_named(head, &key)? {
        Some(workflow) => Arc::new(key.workflow_claims(&workflow, clock::wall())),
        None => Arc::clone(&key.claims),
    };
    context.key = Some(key);
    Ok(claims)
}

/// Only a caller whose credential is genuine learns that a key exists.
async fn usable_key(
    context: &RequestContext,
    id: Option<KeyId>,
    is_genuine: impl FnOnce(&ApiKey) -> bool,
    subject: &str,
) -> Result<Arc<ApiKey>, Refusal> {
    let key = match id {
        Some(id) => context.gateway.api_keys.get(id).await?.filter(|key| is_genuine(key)),
        None => None,
    };
    let key = key.ok_or_else(|| key_invalid(subject, "not one that this gateway knows"))?;
    key.record.ended_as(clock::wall()).map_or(Ok(key), |state| Err(key_invalid(subject, state)))
}

/// A client's own header may hold any text, so a value that is no valid id stands for its hash.
fn workflow_named<'a>(head: &'a Parts, key: &ApiKey) -> Result<Option<Cow<'a, str>>, Refusal> {
    let value_of = |name: &HeaderName| {
        head.headers.get(name).filter(|it| !it.as_bytes().trim_ascii().is_empty())
    };
    let as_name =
        |value: &'a HeaderValue| value.to_str().ok().map(str::trim).filter(|it| is_name(it));
    // An id is logged and stored, and some clients name their sessions after their key.
    let hides_key = |name: &&str| token(head).is_none_or(|token| !name.contains(token));
    if let Some(value) = value_of(&WORKFLOW) {
        let message = "x-fuseline-workflow must be 1 to 200 letters, digits or ._:@-, and must \
                       not contain the API key.";
        let name = as_name(value).filter(hides_key).ok_or_else(|| Refusal::invalid(message))?;
        return Ok(Some(name.into()));
    }
    let hashed = |value: &HeaderValue| hex::encode(&digest(&[value.as_bytes()])[..16]).into();
    let value = key.workflow_header.as_ref().and_then(value_of);
    Ok(value.map(|value| as_name(value).filter(hides_key).map_or_else(|| hashed(value), Cow::from)))
}

/// Moves an envelope from the base URL to its header, so that nothing else sees it in the path.
/// A cloud's client may fill every header for a key with that cloud's own credentials.
pub(super) fn take_from_path(context: &RequestContext, head: &mut Parts) -> Option<()> {
    let (envelope, path) = base_url::split_envelope(head.uri.path())?;
    let mut envelope = HeaderValue::from_str(envelope).ok()?;
    envelope.set_sensitive(true);
    let query = head.uri.query().map(|it| format!("?{it}")).unwrap_or_default();
    head.uri = format!("{path}{query}").parse().ok()?;
    // A sub-agent may send its own envelope as the key, to the base URL that it inherited.
    if !token(head).is_some_and(|own| is_key_like(own) || context.snapshot.keyring.has_signed(own))
    {
        head.headers.try_entry(ENVELOPE).ok()?.or_insert(envelope);
    }
    Some(())
}

/// The credential that is meant as an envelope or an API key, not yet checked.
pub(super) fn token(head: &Parts) -> Option<&str> {
    match head.headers.get(ENVELOPE) {
        Some(value) => Some(without_scheme(text(value))),
        None => {
            let is_ours = |key: &&str| is_key_like(key) || is_token_like(key);
            // An AWS client that cannot send a bearer token can send this.
            let session = || head.headers.get(AWS_SESSION).map(text).filter(is_ours);
            keys(head).find(is_ours).or_else(session)
        }
    }
}

/// The caller's own provider key. An envelope or an API key is never one, whichever header it came in.
pub(super) fn provider_key(context: &RequestContext, head: &Parts) -> Option<Secret> {
    // Some providers' keys are JWTs too, and can be told apart only beside an explicit envelope.
    let is_envelope = |key: &str| match head.headers.get(ENVELOPE).map(text) {
        Some(envelope) => {
            key == without_scheme(envelope) || context.snapshot.keyring.has_signed(key)
        }
        None => is_token_like(key),
    };
    keys(head)
        .find(|key| !is_envelope(key) && !is_key_like(key))
        .map(|key| Secret::new(key.to_owned()))
}

pub(super) fn missing() -> Refusal {
    Refusal::new(
        Reason::EnvelopeMissing,
        "This gateway needs an envelope. Make one with `fuseline mint`, and send it as the API key \
         or in the x-fuseline-envelope header. A key from `fuseline keys create` will do as well.",
    )
}

fn signed_for_aws() -> Refusal {
    Refusal::new(
        Reason::EnvelopeMissing,
        "This gateway needs an envelope, and the request is signed with AWS keys. Make one with \
         `fuseline mint`, and send it as the session token, or over TLS in AWS_BEARER_TOKEN_BEDROCK.",
    )
}

pub(super) fn key_invalid(subject: &str, state: &str) -> Refusal {
    let message = format!("{subject} is {state}. Ask whoever runs the gateway for a new key.");
    Refusal::new(Reason::KeyInvalid, message)
}

pub(super) fn deadline_passed() -> Refusal {
    let message = "Workflow deadline passed: its envelope has expired. Do not retry. An operator \
                   can make a new one with `fuseline mint`.";
    Refusal::new(Reason::DeadlinePassed, message).at_limit("exp")
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Refusal {
    let message =
        format!("The envelope is invalid: {cause}. `fuseline inspect` shows what it holds.");
    Refusal::new(Reason::EnvelopeInvalid, message)
}

/// Whatever stands in the places where SDKs put an API key.
fn keys(head: &Parts) -> impl Iterator<Item = &str> {
    let in_headers = KeyHeader::ALL.into_iter().filter_map(|place| head.headers.get(place.name()));
    let in_query = head.uri.query().into_iter().flat_map(|query| query.split('&'));
    in_headers
        .map(text)
        .chain(in_query.filter_map(|pair| pair.strip_prefix("key=")))
        .map(without_scheme)
        .filter(|key| {
            !key.is_empty() && !key.eq_ignore_ascii_case("bearer") && !key.starts_with(SIGNED)
        })
}

/// A stray byte must not make a damaged envelope pass for an absent one.
fn text(value: &HeaderValue) -> &str {
    let valid_start = |_| value.as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid());
    simdutf8::basic::from_utf8(value.as_bytes()).unwrap_or_else(valid_start)
}

fn without_scheme(value: &str) -> &str {
    match value.split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer ") => token.trim(),
        _ => value.trim(),
    }
}

const ENVELOPE: HeaderName = HeaderName::from_static("x-fuseline-envelope");
const WORKFLOW: HeaderName = HeaderName::from_static("x-fuseline-workflow");
const AWS_SESSION: HeaderName = HeaderName::from_static("x-amz-security-token");
/// How the signature of an AWS client begins. It is no key, since it holds for one request.
const SIGNED: &str = "AWS4-";
