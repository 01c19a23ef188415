//! The subcommands, as a person runs them.

mod admin_commands;
mod bad_config;
mod demo;
mod first_run;
mod import;
mod offline_commands;
mod run;
mod run_in_clouds;
mod run_providers;
mod runs;
