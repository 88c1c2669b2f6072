//! Read-only access to a queue for the management API: its figures, and its messages.

mod consumer_capacity;
mod death_counts;
mod head_message;
mod peek;
mod queue_facts;
mod queue_view;
mod storage_statistics;
mod stream_facts;

pub use consumer_capacity::ConsumerCapacity;
pub use death_counts::DeadLetterStrategy;
pub use head_message::HeadMessage;
pub use peek::{MessageSequence, PeekResult};
pub use queue_facts::{QueueFacts, QueueSample};
pub use queue_view::QueueView;
pub use storage_statistics::StorageStatistics;
pub use stream_facts::StreamFacts;
