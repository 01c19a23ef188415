//! Fuseline is an edge LLM gateway. It keeps a workflow running when a provider fails, and stops a
//! workflow that runs away.
//!
//! The product is the `fuseline` binary: its commands, config file and HTTP routes are the stable
//! interface. This library only exposes the entry point.

mod cli;
mod simulator;

pub use cli::main;
