//! Decides whether a target may be called, and which to try next. No I/O and no clock.

pub mod breaker;
mod retry;
pub mod token_bucket;

pub use self::retry::{Plan, Readiness, RetryPolicy, Step};
