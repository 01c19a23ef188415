//! What the gateway says about itself. None of it holds a prompt, a reply or a key.

mod decision;
pub mod log;
mod metrics;
mod trace;

pub use self::decision::{Decision, Details, Record, RequestId};
pub use self::metrics::{CallOutcome, Metrics, RouteMeters, Tally, Totals, UpstreamMeters};
pub use self::trace::{Exporter, Trace};
