//! A CI job or a pod trades its OIDC token for an envelope.
//!
//! The tokens here are Ed25519's. `tests/clients/test_teams.py` has PyJWT sign with RSA and P-256.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::harness::{Envelope, Key, SECRET, unix_time};

struct Issuer {
    server: Provider,
    published: Arc<Mutex<Vec<Value>>>,
}

impl Issuer {
    fn start() -> Self {
        let (server, published) = (Provider::healthy(), Arc::<Mutex<Vec<Value>>>::default());
        let (url, keys) = (server.base_url().to_owned(), Arc::clone(&published));
        server.answer_with(move |request| match request.target() {
            "/v1/.well-known/openid-configuration" => {
                Reply::json(200, &json!({"issuer": url, "jwks_uri": format!("{url}/keys")}))
            }
            _ => Reply::json(200, &json!({"keys": *keys.lock()})),
        });
        Self { server, published }
    }

    /// Replaces its key with a new one, and also publishes two that must not be used.
    fn rotate(&self, kid: &str) -> Key {
        let (key, pem) = Key::ed25519();
        let der = STANDARD.decode(pem.lines().nth(1).unwrap()).unwrap();
        let x = URL_SAFE_NO_PAD.encode(&der[der.len() - 32..]);
        *self.published.lock() = vec![
            json!({"kty": "unheard-of"}),
            json!({"kty": "oct", "kid": kid, "k": URL_SAFE_NO_PAD.encode(PUBLISHED_SECRET)}),
            json!({"kty": "OKP", "crv": "Ed25519", "kid": kid, "x": x}),
        ];
        key
    }

    fn token(&self, kid: &str) -> Envelope {
        let token = Envelope::new("repo:acme/search:ref:refs/heads/main").kid(kid);
        token
            .claim("iss", self.server.base_url())
            .claim("aud", "fuseline")
            .claim("repository", "acme/search")
    }

    async fn company(&self) -> Company {
        let issuer = self.server.base_url();
        let settings = format!(
            "[[envelope.issuers]]
            issuer = '{issuer}'
            audience = 'fuseline'
            match = {{ repository = 'acme/*' }}
            tenant = 'search'
            run = {{ max_usd = 0.1 }}
            [[envelope.issuers]]
            issuer = '{issuer}'
            audience = 'fuseline'
            match = {{ 'kubernetes.io' = {{ namespace = ['jobs', 'batch-*'] }} }}
            tenant = 'pods'"
        );
        Company::start(None, &settings).await
    }
}

#[tokio::test]
async fn a_token_gets_an_envelope_of_its_rules_tenant_and_no_more() {
    let issuer = Issuer::start();
    let (key, company) = (issuer.rotate("one"), issuer.company().await);
    let token = issuer.token("one").claim("aud", json!(["other", "fuseline"])).sign_with(&key);

    let envelope = company.envelope(&token, json!({"sub": "job"})).await;

    company.send(&call(&envelope)).await.assert_ok();
    company.send(&call(&envelope)).await.assert_error(400, "usd_spent");
    let expiry = company.get("/workflows/search/job").await["limits"]["exp"].as_u64().unwrap();
    assert!(expiry <= unix_time() + 3600);
    company.send(&call(&token)).await.assert_error(401, "envelope_invalid");
    for wider in
        [json!({"max_usd": 1}), json!({"exp": unix_time() + 7200}), json!({"tenant": "pods"})]
    {
        company.other().ask_for_child(&token, &wider).await.assert_error(400, "invalid_request");
    }

    // A rule with no `run` gives the default number of iterations, whatever else is asked for.
    let pod = issuer
        .token("one")
        .without("repository")
        .claim("kubernetes.io", json!({"namespace": "batch-1"}));
    company
        .send(&call(
            &company.envelope(&pod.sign_with(&key), json!({"sub": "pod", "max_usd": 900})).await,
        ))
        .await
        .assert_ok();
    assert_eq!(company.get("/workflows/pods/pod").await["limits"]["max_iterations"], 10);
    assert_eq!(issuer.server.calls(), 2, "one discovery and one list serve every token");
}

#[tokio::test]
async fn a_token_with_anything_wrong_gets_none() {
    let issuer = Issuer::start();
    let (key, company) = (issuer.rotate("one"), issuer.company().await);
    let token = || issuer.token("one");

    for (wrong, cause) in [
        (
            token().claim("iss", "https://other.example").sign_with(&key),
            "`https://other.example` is not in",
        ),
        (token().without("iss").sign_with(&key), "no configured key"),
        (token().claim("aud", "other").sign_with(&key), "`aud`"),
        (token().without("aud").sign_with(&key), "`aud`"),
        (token().sign_with(&Key::hs256(PUBLISHED_SECRET)), "`alg`"),
        (token().sign_with(&Key::hs512(SECRET)), "`alg`"),
        (token().sign_with(&Key::Unsigned), "`alg`"),
        (token().sign_with(&Key::ed25519().0), "signature"),
        (token().claim("repository", "evil/acme/search").sign_with(&key), "`repository`"),
        (token().without("repository").sign_with(&key), "`repository`"),
        (token().claim("exp", unix_time() - 1).sign_with(&key), "expired"),
        (token().without("exp").sign_with(&key), "`exp`"),
        (token().claim("nbf", unix_time() + 600).sign_with(&key), "`nbf`"),
    ] {
        let refused = company.other().ask_for_child(&wrong, &json!({})).await;
        let message = refused.assert_error(401, "envelope_invalid");
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[tokio::test]
async fn keys_are_followed_through_a_rotation_and_an_outage_with_few_fetches() {
    let issuer = Issuer::start();
    let (old, company) = (issuer.rotate("old"), issuer.company().await);
    let trade = async |kid: &str, key: &Key| {
        company.other().ask_for_child(&issuer.token(kid).sign_with(key), &json!({})).await
    };
    trade("old", &old).await.assert_ok();

    let new = issuer.rotate("new");
    trade("new", &new).await.assert_ok();
    trade("old", &old).await.assert_error(401, "envelope_invalid");

    let before = issuer.server.calls();
    let made_up = Vec::from_iter((0..100).map(|number| number.to_string()));
    for refused in futures_util::future::join_all(made_up.iter().map(|kid| trade(kid, &new))).await
    {
        refused.assert_error(401, "envelope_invalid");
    }
    assert!(issuer.server.calls() - before < 50, "each made-up key was fetched for");

    for outage in [Reply::error(500), Reply::json(200, &json!({"keys": "x".repeat(2 << 20)}))] {
        issuer.server.always(outage);
        trade("newer", &new).await.assert_error(503, "upstreams_unavailable");
        trade("new", &new).await.assert_ok();
    }
}

#[tokio::test]
async fn a_config_that_would_let_anyone_in_is_refused() {
    let provider = Provider::healthy();
    for (table, cause) in [
        ("issuer = 'https://token.actions.githubusercontent.com'", "`match` must say which tokens"),
        ("issuer = 'http://issuer.example'", "must be an https URL"),
        (
            "issuer = 'https://issuer.example', jwks_url = 'http://issuer.example/keys'",
            "`jwks_url`",
        ),
        ("issuer = 'https://issuer.example', run = { max_dollars = 5 }", "`max_dollars`"),
    ] {
        let settings =
            format!("envelope.issuers = [{{ audience = 'fuseline', tenant = 'search', {table} }}]");
        let checked = Home::new(Config::single(&provider).with(&settings)).run(&["check"]).await;
        assert!(checked.failure().contains(cause), "{}", checked.stderr);
    }
}

const PUBLISHED_SECRET: &str = "a-secret-that-the-issuer-has-published";
