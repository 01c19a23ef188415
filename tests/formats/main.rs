//! Stored formats: this build must read all that a release stored, and share a Redis with it.
//!
//! `docs/storage.md` has the rules that these tests enforce. They use only HTTP and the stored bytes,
//! so no change inside the gateway should need a change here.

#[path = "../gateway/harness/binary.rs"]
mod binary;
mod fixtures;
mod node;
mod provider;
#[path = "../gateway/harness/redis.rs"]
mod redis;
mod rolling_upgrade;
#[path = "../gateway/harness/wait.rs"]
mod wait;
