//! Keeps messages in memory, in the log or in both, so that a queue of any length fits the memory budget of its shard.

mod backlog;
mod entry_deque;
mod message_memory;
mod paged_lane;
mod queue_store;
mod shard_storage;

pub use backlog::Backlog;
pub use message_memory::{MessageMemory, ReadDemand};
pub use paged_lane::{FetchedRecords, LaneFront, PagedLane};
pub use queue_store::QueueStore;
pub use shard_storage::ShardStorage;
