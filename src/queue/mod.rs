//! A queue: its ready messages, its unacked messages and its consumers.
//!
//! Every message has a position, which tells its place in line. After each command the queue makes sure that no ready
//! message waits beside a consumer that could take it. The log is told outcomes only: that a message was added, and
//! that it is gone. All that goes beyond first in, first out is in `features`.

mod admission;
mod backlog;
mod clock;
mod consumers;
mod contents;
mod counts;
mod courier;
mod death;
mod delivered;
mod deliveries;
mod entry;
mod features;
mod held;
mod keys;
mod lane;
mod level;
mod life;
mod memory;
mod objection;
mod pile;
mod ready;
mod recovered;
mod restorer;
mod returned;
mod run;
mod siding;
mod state;
mod storage;
mod survey;
mod timetable;
mod unacked;
mod unroutable;

pub use admission::{Admission, Claims};
pub use contents::{ContentsItem, MessageState, QueueContents, Transients};
pub use death::DeathReason;
pub use entry::QueueEntry;
pub use lane::QueueLane;
pub use memory::MessageMemory;
pub use recovered::RecoveredQueue;
pub use restorer::Restorer;
pub use run::{FetchedRecords, MessageCount};
pub use state::{PurgeScope, Queue, QueueContext};
pub use storage::{ShardStorage, StorageStatistics};
pub use survey::{QueueFacts, QueueSample, Sight, Strand};
