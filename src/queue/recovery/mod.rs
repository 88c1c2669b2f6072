//! Reads a queue back from the log at a start or for a backup, and writes a backup into a new log.

mod queue_contents;
mod recovered_queue;
mod restorer;

pub use queue_contents::{ContentsItem, MessageState, QueueContents, Transients};
pub use recovered_queue::RecoveredQueue;
pub use restorer::Restorer;
