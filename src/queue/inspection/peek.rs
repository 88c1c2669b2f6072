//! The types with which an operator reads a queue's messages without removing them.

use std::ops::Range;

use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::QueueLane;

/// The most that one peek copies, beyond its first message.
pub const PEEK_BYTES: usize = 1 << 20;

/// Describes some of a queue's messages that are ordered by position. Merging the sequences of a group by position
/// gives their order in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageSequence {
    pub priority: u8,
    /// `None` for the requeued messages.
    pub lane: Option<QueueLane>,
    pub count: u64,
}

/// The result of a peek into a sequence: copies of the entries, or the records that must be fetched first.
#[derive(Debug)]
pub enum PeekResult {
    Here(Vec<QueueEntry>),
    InLog(QueueLane, Range<u64>),
}

impl PeekResult {
    /// Copies up to `count` entries, and stops before the first whose message is not in memory.
    pub(in crate::queue) fn of<'a>(entries: impl Iterator<Item = &'a QueueEntry>, count: usize) -> Self {
        let mut bytes = 0;
        let fits = |entry: &&QueueEntry| {
            let has_room = bytes < PEEK_BYTES;
            bytes += entry.weight();
            has_room && entry.message.is_some()
        };
        Self::Here(entries.take(count).take_while(fits).cloned().collect())
    }
}
