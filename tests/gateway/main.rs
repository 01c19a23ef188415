//! Black-box tests: the real binary, between a scripted provider and a plain HTTP client.

mod bad_config;
mod bad_requests;
mod breaker;
mod clamping;
mod commands;
mod demo;
mod durability;
mod egress;
mod endpoints;
mod envelopes;
mod exhaustion;
mod failures;
mod fallback;
mod first_run;
mod harness;
mod iterations;
mod limits;
mod passthrough;
mod recordings;
mod refusals;
mod reload;
mod shutdown;
mod streaming;
mod telemetry;
mod tokens;
mod transport;
