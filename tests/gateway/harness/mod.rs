//! Everything a test needs to run the real binary, call it and play its providers.
//!
//! The harness shares no code with the product, so a misreading of a wire format cannot cancel out.
//! Every wait is on a condition and fails the test after [`wait::TIMEOUT`].
//!
//! ```ignore
//! let provider = Provider::healthy();
//! let gateway = Gateway::start(&Config::single(&provider)).await;
//! let envelope = Envelope::new("run").claim("max_iterations", 1).sign();
//! let response = gateway.send(&Call::new(Api::Chat, &envelope).streamed()).await;
//! ```

mod admin;
mod answer;
mod api;
mod binary;
mod call;
mod client;
mod config;
mod converse;
mod envelope;
mod gateway;
mod home;
mod metrics;
mod pair;
mod parsed_reply;
mod provider;
mod raw_client;
mod recording;
mod redis;
mod response;
mod run;
mod status;
mod tickets;
mod tls;
mod tools;
mod translation;
mod wait;

pub use self::redis::{Redis, Shards, documented_acl};
pub use answer::{Answer, paused_stream};
pub use api::Api;
pub use binary::binary;
pub use call::{Call, MODEL};
pub use client::{Connection, Protocol};
pub use config::{Config, FALLBACK_KEY, FALLBACK_MODEL, PRIMARY_KEY, SECRET};
pub use envelope::{Envelope, Key, unix_time};
pub use gateway::Gateway;
pub use home::{Finished, Home};
pub use pair::Pair;
pub use provider::{Gate, Provider, Reply};
pub use raw_client::RawClient;
pub use recording::Recording;
pub use response::Response;
pub use run::Run;
pub use status::Usage;
pub use tickets::WebhookReceiver;
pub use tls::Authority;
pub use tools::ToolCall;
pub use wait::eventually;
