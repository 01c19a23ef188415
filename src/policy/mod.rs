//! What an agent may do with tools, and whether it is going round in circles. No I/O and no clock.

mod fingerprint;
mod loops;
mod mask;
pub mod path;

pub use self::loops::{LoopAction, LoopPolicy, ToolUse};
pub use self::mask::{Mask, ReadOnlyTools};
