//! Everything a test needs to stand on both sides of the real binary.
//!
//! The harness shares no code with the product, so a misreading of a wire format cannot cancel out.
//! Every wait is on a condition and fails the test after [`wait::PATIENCE`].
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
mod assembled;
mod call;
mod client;
mod config;
mod crossing;
mod envelope;
mod gateway;
mod home;
mod metrics;
mod pair;
mod provider;
mod recording;
mod redis;
mod response;
mod status;
mod tickets;
mod tls;
mod tools;
mod wait;
mod wire;

pub use self::redis::Redis;
pub use answer::Answer;
pub use api::Api;
pub use call::{Call, MODEL};
pub use client::{Connection, Protocol};
pub use config::{Config, FALLBACK_KEY, FALLBACK_MODEL, PRIMARY_KEY, SECRET};
pub use envelope::{Envelope, Key, unix_time};
pub use gateway::Gateway;
pub use home::{Finished, Home};
pub use pair::Pair;
pub use provider::{Gate, Provider, Reply};
pub use recording::Recording;
pub use response::Response;
pub use status::Usage;
pub use tickets::Inbox;
pub use tls::Authority;
pub use tools::ToolCall;
pub use wait::eventually;
pub use wire::Wire;
