//! Everything that a queue does beyond first in, first out. A plain queue allocates none of this.

mod amendments;
mod deduplication_keys;
mod deferred_messages;
mod publisher_sequences;
mod queue_features;

pub use deduplication_keys::DeduplicationKeys;
pub use deferred_messages::DeferredMessages;
pub use publisher_sequences::PublisherSequences;
pub use queue_features::{QueueFeatures, store_only};
