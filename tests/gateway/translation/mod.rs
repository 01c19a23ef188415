//! Calls whose target speaks another API than the client, or has quirks of its own.

mod history_repair;
mod limits;
mod presets;
mod random_input;
mod replies;
mod requests;
