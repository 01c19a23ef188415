//! The file as it is written. Unknown keys are errors throughout.
//!
//! The doc comments of every table's keys go into the JSON Schema, so editors show them to users.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::admin::AdminTable;
use super::escalation::EscalationTable;
use super::issuer::IssuerTable;
use super::preset::{Provider, QuirksTable};
use super::schema::Alias;
use super::service::ServiceTable;
use super::spanned::Spanned;
use super::telemetry::TelemetryTable;
use super::tenant::Tenant;
use super::units::{self, DurationValue, Listen, PositiveDuration, Ratio, Size, WebOrigin};
use super::{Auth, Timeouts, prices};
use crate::budget::Usd;
use crate::dialect::Api;
use crate::dialect::estimate::Estimate;
use crate::envelope::Algorithm;
use crate::policy::LoopPolicy;
use crate::resilience::{RetryPolicy, breaker};
use crate::route::Delivery;
use crate::wire::glob::Glob;

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// The ports, the state folder and shutdown.
    pub server: ServerTable,
    /// The admin port's tokens and TLS.
    pub admin: AdminTable,
    /// Limits on bodies, memory and connections.
    pub limits: Limits,
    /// The circuit breaker, which stops sending calls to a target that is failing.
    pub breaker: BreakerTable,
    /// How long the gateway waits for an upstream.
    pub timeouts: TimeoutsTable,
    /// Retries, backoff, and waiting out an outage.
    pub retry: RetryTable,
    /// Signing keys, and the defaults for workflows.
    pub envelope: EnvelopeTable,
    /// The providers that calls can go to, by a name of your choice.
    pub upstreams: Named<UpstreamTable>,
    /// Where the calls for each model go, by the model's name or a glob.
    pub routes: Named<RouteTable>,
    /// Prices that override the catalogue's, by model, `upstream/model` or a glob.
    pub prices: Named<prices::Entry>,
    /// Dollars for one use of a tool that the provider runs, such as `web_search`.
    pub fees: BTreeMap<String, Usd>,
    /// A price catalogue that replaces the built-in one.
    pub catalogue: prices::CatalogueTable,
    /// Which tools a workflow keeps while it is wound down.
    pub tools: ToolsTable,
    /// Detection of agents that repeat the same tool calls.
    pub loops: LoopPolicy,
    /// Each team's budget and rate limits, by the tenant's name.
    pub tenants: Named<Tenant>,
    /// Tool APIs and MCP servers that agents reach through the gateway.
    pub services: Named<ServiceTable>,
    /// Webhooks and due times for tickets.
    pub escalation: EscalationTable,
    /// Where balances are kept, and for how long.
    pub store: StoreTable,
    /// OpenTelemetry traces.
    pub telemetry: TelemetryTable,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolsTable {
    /// Globs of the tools that change nothing. Every other tool is treated as a write tool.
    pub read_only: Vec<Glob>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerTable {
    /// The address that agents call. Default: `127.0.0.1:8800`.
    pub listen: Option<Listen>,
    /// The address of metrics, health checks, the console and the admin API. Default:
    /// `127.0.0.1:8801`.
    pub admin_listen: Option<Listen>,
    /// The folder for balances and generated secrets. Default: `fuseline-state`.
    pub state_dir: Option<PathBuf>,
    /// How long calls may go on after SIGTERM. Default: `30s`.
    pub drain: Option<DurationValue>,
    /// How long new connections are still accepted once `/readyz` fails. Default: `500ms`.
    pub drain_notice: Option<DurationValue>,
    /// The number of worker threads. Default: one for each core.
    pub workers: Option<std::num::NonZeroU16>,
    /// Serves the agents' port over TLS.
    pub tls: Option<TlsTable>,
    /// The web pages that may call the agents' port, such as `https://app.example`.
    pub cors_origins: Vec<WebOrigin>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsTable {
    /// The certificate chain, as PEM.
    pub cert_file: Spanned<PathBuf>,
    /// The private key, as PEM.
    pub key_file: Spanned<PathBuf>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request body, also after decompression. Default: `64MiB`.
    #[serde(deserialize_with = "units::size")]
    #[schemars(with = "Size")]
    pub request_body: usize,
    /// The largest unstreamed reply, or part of a stream that is held back. Default: `128MiB`.
    #[serde(deserialize_with = "units::size")]
    #[schemars(with = "Size")]
    pub reply_body: usize,
    /// The largest event of a stream. Default: `16MiB`.
    #[serde(deserialize_with = "units::size")]
    #[schemars(with = "Size")]
    pub event: usize,
    /// The most request and reply bytes that are held at once. Default: `1GiB`.
    #[serde(deserialize_with = "units::size")]
    #[schemars(with = "Size")]
    pub buffered_total: usize,
    /// The most client connections that are open at once. Default: 20,000.
    pub connections: NonZeroUsize,
    /// How long to wait for a client that has stopped sending or reading. Default: `30s`.
    #[serde(deserialize_with = "units::positive_duration")]
    #[schemars(with = "PositiveDuration")]
    pub slow_client: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_body: 64 << 20,
            reply_body: 128 << 20,
            event: 16 << 20,
            buffered_total: 1 << 30,
            connections: const { NonZeroUsize::new(20_000).unwrap() },
            slow_client: Duration::from_secs(30),
        }
    }
}

/// Declares a table whose keys are all optional. A key that is set overrides the inherited value.
macro_rules! overlay {
    ($table:ident for $settings:ty { $($(#[$doc:meta])* $key:ident: $written:ty => $read:expr,)* }) => {
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $table { $($(#[$doc])* $key: Option<$written>,)* }

        impl $table {
            fn apply_to(&self, mut settings: $settings) -> $settings {
                $(settings.$key = self.$key.map_or(settings.$key, $read);)*
                settings
            }
        }
    };
}

overlay!(BreakerTable for breaker::Policy {
    /// The breaker opens after this many failures in a row. Default: 5.
    failures: NonZeroU32 => NonZeroU32::get,
    /// The breaker also opens when this share of the window's calls has failed. Default: 0.5.
    failure_ratio: Ratio => |ratio| ratio.0,
    /// How many calls the window must hold before `failure_ratio` applies. Default: 20.
    min_calls: u32 => |calls| calls,
    /// How far back calls are counted. Default: `60s`.
    window: PositiveDuration => |it| it.0,
    /// How long an open breaker waits before it lets a probe through. Default: `30s`.
    cooldown: PositiveDuration => |it| it.0,
    /// The time between probes once the first has failed. Default: `10s`, or `cooldown` if that is
    /// set.
    probe_every: PositiveDuration => |it| it.0,
});

overlay!(TimeoutsTable for Timeouts {
    /// For DNS, TCP and TLS. Default: `5s`.
    connect: PositiveDuration => |it| it.0,
    /// From sending a streamed call to its response headers. Default: `4m`.
    headers: PositiveDuration => |it| it.0,
    /// From sending a streamed call to its first content. Default: `4m`.
    first_content: PositiveDuration => |it| it.0,
    /// Between the content events of a stream. Default: `4m`.
    idle: PositiveDuration => |it| it.0,
    /// From sending an unstreamed call to its whole reply. Default: `9m`.
    unstreamed: PositiveDuration => |it| it.0,
    /// For one call, with all its attempts and waits. Default: `30m`.
    total: PositiveDuration => |it| it.0,
    /// The longest silence toward a streaming client. Default: `10s`.
    heartbeat: PositiveDuration => |it| it.0,
    /// The silence after which a target gets a health check. `0s` turns that off. Default: `6s`.
    suspect: DurationValue => |it| it.0,
    /// How long a pooled connection may be unused. Default: `30s`.
    connection_idle: DurationValue => |it| it.0,
    /// How long a connection is reused. Default: `5m`.
    connection_age: DurationValue => |it| it.0,
});

overlay!(RetryTable for RetryPolicy {
    /// Retries on the last usable target, whether or not the call may wait. Default: 2.
    retries: u8 => u32::from,
    /// Retries on a target that has a fallback. By default only an isolated failure is retried,
    /// once.
    before_fallback: u8 => |retries| Some(retries.into()),
    /// The first backoff. It doubles with each retry. Default: `500ms`.
    base_delay: DurationValue => |it| it.0,
    /// The longest backoff, and the longest queue for a busy target. Default: `30s`.
    max_delay: DurationValue => |it| it.0,
    /// Retries as a share of an upstream's calls. Default: 0.2.
    budget: Ratio => |ratio| ratio.0,
    /// How long a call waits when no target can answer. Default: `2m`, or `0s` if `retries` is set.
    wait: DurationValue => |it| it.0,
});

// A key that a file sets keeps the meaning that it had before calls could wait out an outage. So
// setting one also changes the defaults that would override it.

impl RetryTable {
    pub fn resolve(&self) -> RetryPolicy {
        let mut policy = self.apply_to(RetryPolicy::default());
        if self.wait.is_none() && self.retries.is_some() {
            policy.wait = Duration::ZERO;
        }
        if self.wait.is_some() || self.retries.is_some() {
            policy.stream_wait = policy.wait;
        }
        if policy.retries == 0 {
            policy.before_fallback.get_or_insert(0);
        }
        if self.wait.is_none() && self.max_delay.is_some() {
            policy.longest_pause = policy.max_delay;
        }
        policy
    }
}

impl BreakerTable {
    pub fn resolve(&self, inherited: breaker::Policy) -> breaker::Policy {
        let mut policy = self.apply_to(inherited);
        if self.cooldown.is_some() {
            policy.probe_every = self.probe_every.map_or(policy.cooldown, |it| it.0);
        }
        policy
    }
}

impl TimeoutsTable {
    pub fn resolve(&self, inherited: Timeouts) -> Timeouts {
        let mut timeouts = self.apply_to(inherited);
        timeouts.is_patient &= self.headers.is_none() && self.first_content.is_none();
        timeouts
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EnvelopeTable {
    /// Whether every call needs an envelope or an API key. Default: true.
    pub required: Option<bool>,
    /// `observe` only records what the limits would have done. Default: `enforce`.
    pub mode: Mode,
    /// The ceiling for workflows with no iteration, token or dollar ceiling. Default: 10.
    pub max_iterations: Option<u64>,
    /// How many calls in a row may fail, for workflows without that claim. Default: 32.
    pub max_failures: Option<u64>,
    /// The output cap for a call that has none, unless its target's maximum is known. Default:
    /// 16,384.
    pub default_output_cap: Option<NonZeroU32>,
    /// How input is estimated for a reservation. Default: `typical`.
    pub estimate: Estimate,
    /// The keys that sign envelopes. With none, a key is generated in the state folder.
    pub keys: Vec<KeyTable>,
    /// The OIDC issuers whose tokens can be traded for an envelope.
    pub issuers: Vec<IssuerTable>,
}

#[derive(Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[default]
    Enforce,
    Observe,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = Alias("audience", "aud"), transform = Alias("issuer", "iss"))]
pub(super) struct KeyTable {
    /// The key's id.
    pub kid: Spanned<String>,
    /// The signing algorithm.
    pub alg: Spanned<Algorithm>,
    /// For HS256, the variable that holds the secret, of 32 bytes or more.
    pub secret_env: Option<Spanned<String>>,
    /// For HS256, the file that holds the secret.
    pub secret_file: Option<Spanned<PathBuf>>,
    /// For EdDSA, the public key as PEM.
    pub public_key_file: Option<Spanned<PathBuf>>,
    /// For EdDSA, the private key as PEM. Only minting needs it.
    pub private_key_file: Option<Spanned<PathBuf>>,
    /// The only tenant that this key may sign for.
    pub tenant: Option<Spanned<String>>,
    /// The audience that this key's envelopes must have.
    #[serde(alias = "audience")]
    pub aud: Option<String>,
    /// The issuer that this key's envelopes must have.
    #[serde(alias = "issuer")]
    pub iss: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UpstreamTable {
    /// A preset for `base_url`, `apis`, `api_key_env` and `quirks`.
    pub provider: Option<Provider>,
    /// The URL up to and including the version, such as `https://api.openai.com/v1`.
    pub base_url: Option<Spanned<String>>,
    /// For Bedrock and Vertex, the region. By default it comes from the cloud's own variables.
    pub region: Option<Spanned<String>>,
    /// For Vertex, the Google Cloud project.
    pub project: Option<Spanned<String>>,
    /// For Bedrock: `global`, a geography such as `eu`, or `none`. By default it follows `region`.
    pub inference_profile: Option<Spanned<String>>,
    /// For Bedrock, the AWS profile.
    pub profile: Option<Spanned<String>>,
    /// For Vertex, the credentials file.
    pub credentials_file: Option<Spanned<PathBuf>>,
    /// The APIs that this upstream serves.
    pub apis: Option<Vec<Api>>,
    /// The variable that holds the provider's key. If it is unset, the upstream is disabled.
    pub api_key_env: Option<Spanned<String>>,
    /// The file that holds the provider's key.
    pub api_key_file: Option<Spanned<PathBuf>>,
    /// Which credentials are sent. Default: `key`.
    pub auth: Auth,
    /// A PEM file of certificate authorities to trust beside the system's.
    pub ca_file: Option<Spanned<PathBuf>>,
    /// Headers that are added to every request.
    pub headers: Named<String>,
    /// The most calls in flight. Further calls go to the next target, or queue.
    pub max_concurrent: Option<NonZeroU32>,
    /// A rate limit in requests a minute.
    pub rpm: Option<NonZeroU64>,
    /// A rate limit in tokens a minute.
    pub tpm: Option<NonZeroU64>,
    /// Overrides `[breaker]` for this upstream.
    pub breaker: BreakerTable,
    /// Overrides `[timeouts]` for this upstream.
    pub timeouts: TimeoutsTable,
    /// How this upstream departs from its API. These override the preset's.
    pub quirks: QuirksTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteTable {
    /// The targets, in the order in which they are tried. Later ones are fallbacks.
    pub targets: Vec<TargetTable>,
    /// Whether a stream is passed on as it arrives. Default: `live`.
    pub delivery: Option<Delivery>,
    /// After this much silence, the next target is started too. Both are charged.
    pub hedge: Option<PositiveDuration>,
    /// The start of this route's glob, such as `groq/`, that is taken off before a name is sent.
    pub strip_prefix: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TargetTable {
    /// The name of an upstream.
    pub upstream: Spanned<String>,
    /// The model to send. By default it is the one that the client asked for.
    pub model: Option<Spanned<String>>,
    /// With false, this target is skipped for requests that declare tools.
    pub tools: Option<bool>,
    /// With false, this target is skipped for calls in an API that its upstream lacks.
    pub translate: Option<bool>,
    /// Larger output caps are lowered to this.
    pub max_output_tokens: Option<NonZeroU32>,
    /// The model's context window, in tokens.
    pub context: Option<NonZeroU64>,
    /// Neighbouring targets that have weights share the load.
    pub weight: Option<NonZeroU32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreTable {
    /// The variable that holds the URL of a Redis or Valkey, which replicas then share.
    pub redis_url_env: Option<Spanned<String>>,
    /// The file that holds that URL.
    pub redis_url_file: Option<Spanned<PathBuf>>,
    /// A PEM file of certificate authorities to trust beside the system's.
    pub ca_file: Option<Spanned<PathBuf>>,
    /// How long a silent node keeps what it has reserved. Default: `30s`.
    pub lease: Option<PositiveDuration>,
    /// What becomes of calls while spending cannot be recorded. Default: `refuse`.
    pub on_outage: OnOutage,
    /// How long a workflow's account is kept after its envelope expires. Default: `7d`.
    pub retention: Option<DurationValue>,
    /// The most workflows that are kept. Default: 1,000,000.
    pub max_workflows: Option<NonZeroUsize>,
    /// The most disk that decision records take. Default: `1GiB`.
    pub decision_log: Option<Size>,
    /// The most disk that the replies kept for an `Idempotency-Key` take. Default: `1GiB`.
    pub replies: Option<Size>,
    /// The most stored objects whose owners are recorded. Default: 250,000.
    pub max_objects: Option<NonZeroUsize>,
    /// What becomes of a call that refers to a stored object with no known owner. Default: `allow`.
    pub unknown_objects: UnknownObjects,
}

/// What becomes of a call that refers to a stored object whose owner is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UnknownObjects {
    #[default]
    Allow,
    Refuse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnOutage {
    #[default]
    Refuse,
    /// Serve unmetered.
    Allow,
}
