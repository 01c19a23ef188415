//! Fuseline is an edge LLM gateway. It keeps a workflow running when a provider fails, and stops a
//! workflow that runs away.
//!
//! The product is the `fuseline` binary: its commands, config file and HTTP routes are the stable
//! interface. This library only exposes the entry point.

mod admin;
mod api;
mod bell;
mod breaker;
mod bucket;
mod budget;
mod buffers;
mod cli;
mod clock;
mod cluster;
mod config;
mod envelope;
mod escalation;
mod gateway;
mod glob;
mod hex;
mod persist;
mod policy;
#[cfg(test)]
mod properties;
mod proxy;
mod refusal;
mod route;
mod server;
mod simulator;
mod status;
mod store;
mod telemetry;
mod translate;
mod upstream;
mod wire;

pub use cli::main;
