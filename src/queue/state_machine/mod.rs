//! The [`Queue`] itself. `queue.rs` defines it, and each of the other files handles one kind of input.

mod commands;
mod deletion;
mod maintenance;
mod operator;
mod publishing;
mod queue;
mod queue_lifecycle;
mod request_conditions;
mod requests;
mod timers;

pub use operator::PurgeScope;
pub use queue::{Queue, QueueContext};
pub use queue_lifecycle::{DeadLetterProgress, QueueLifecycle};
