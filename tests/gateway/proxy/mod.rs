//! The path of a model call when the client and the provider speak the same API.

mod bad_requests;
mod client_disconnects;
mod converse;
mod endpoints;
mod headers;
mod idempotency;
mod joined_retries;
mod odd_replies;
mod passthrough;
mod prefixes;
mod recordings;
mod streaming;
