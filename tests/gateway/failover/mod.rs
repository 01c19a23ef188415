//! What happens when a provider fails: retries, breakers, timeouts and fallback.

mod breaker;
mod broken_streams;
mod error_classification;
mod fallback;
mod final_events;
mod retries;
mod routing;
mod timeouts;
