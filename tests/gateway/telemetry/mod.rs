//! Metrics, logs, traces and decision records.

mod decisions;
mod metrics_and_logs;
mod traces;
