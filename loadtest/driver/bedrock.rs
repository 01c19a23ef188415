//! A Bedrock upstream on loopback, with keys that are good for nothing.

use std::net::SocketAddr;

use http::header::AUTHORIZATION;

use crate::payload::MODEL;

/// The tables of a gateway's config that send the model's calls to `target`, as Claude's.
pub fn tables(target: SocketAddr) -> String {
    format!(
        "[upstreams.aws]\nprovider = 'bedrock'\nregion = 'us-east-1'\nbase_url = 'http://{target}'\n\
         [[routes.{MODEL}.targets]]\nupstream = 'aws'\nmodel = '{CLAUDE}'\n\
         [prices.'{CLAUDE}']\ninput = 2.0\noutput = 8.0\n"
    )
}

/// The signature is not verified, which would cost the load as much as it costs the gateway.
pub fn is_signed_invocation<B>(request: &http::Request<B>) -> bool {
    let signature = request.headers().get(AUTHORIZATION).map(|it| it.as_bytes());
    request.uri().path().ends_with("/invoke")
        && signature.is_some_and(|it| it.starts_with(b"AWS4-HMAC-SHA256 Credential=AKIALOADTEST/"))
}

/// With these, the gateway looks for credentials in no file and at no metadata service.
pub const ENVIRONMENT: [(&str, &str); 5] = [
    ("AWS_ACCESS_KEY_ID", "AKIALOADTEST"),
    ("AWS_SECRET_ACCESS_KEY", "the-secret-key-of-a-load-test-on-loopback"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
];

const CLAUDE: &str = "anthropic.claude-loadtest-v1:0";
