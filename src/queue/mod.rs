//! A queue: its ready messages, its unacked messages and its consumers.
//!
//! Every message has a position, which it keeps for life, and is either ready or unacked. After each command the queue
//! makes sure that no ready message waits beside a consumer that could take it. The log is told outcomes only: that a
//! message was added, and that it is gone.

mod backlog;
mod consumers;
mod delivered;
mod entry;
mod lane;
mod memory;
mod pile;
mod ready;
mod returned;
mod run;
mod state;
mod storage;
mod unacked;

pub use entry::Entry;
pub use lane::Lane;
pub use memory::Memory;
pub use run::Fetched;
pub use state::{Context, Queue, Recovered};
pub use storage::Storage;
