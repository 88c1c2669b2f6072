//! A queue: its ready messages, its unacked messages and its consumers.
//!
//! Every message has a position, which it keeps for life, and is either ready or unacked. After each command,
//! [`Queue::dispatch`] makes sure that no ready message waits beside a consumer that could take it.

mod consumers;
mod entry;
mod fifo;
mod ready;
mod state;
mod unacked;

pub use ready::Discarded;
pub use state::{Context, Queue};
