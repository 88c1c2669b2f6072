//! A queue: its ready messages, its unacked messages and its consumers. Start at [`Queue`], in `state_machine`.
//!
//! Every message has a position, which orders it within its queue. After each command, no ready message waits while a
//! consumer could take it. The log records only outcomes: that a message was added, and that it is gone.

mod admission;
mod consumers;
mod dead_letters;
mod features;
mod inspection;
mod message_count;
mod paging;
mod queue_entry;
mod queue_lane;
mod ready;
mod recovery;
mod state_machine;
mod time;

pub use admission::{Admission, PendingAppends};
pub use dead_letters::DeathReason;
pub use inspection::{
    DeadLetterStrategy, HeadMessage, MessageSequence, PeekResult, QueueFacts, QueueSample, StorageStatistics,
    StreamFacts,
};
pub use message_count::MessageCount;
pub use paging::{FetchedRecords, MessageMemory, ShardStorage};
pub use queue_entry::{QueueEntry, RecordLocation};
pub use queue_lane::QueueLane;
pub use recovery::{ContentsItem, MessageState, QueueContents, RecoveredQueue, Restorer, Transients};
pub use state_machine::{PurgeScope, Queue, QueueContext};
