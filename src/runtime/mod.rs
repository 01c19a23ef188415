//! What the gateway needs from its process: time, memory, threads and background tasks.

mod boxed;
pub mod clock;
pub mod holdings;
pub mod memory;
mod offload;
pub mod tasks;
pub mod wake_flag;

pub use self::boxed::{boxed, pinned};
pub use self::offload::offload;
