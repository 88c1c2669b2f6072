//! Peeks: management's requests to read a queue's messages without consuming them.

use crate::command::Callback;
use crate::id::QueueId;
use crate::queue::{FetchedRecords, MessageSequence, PeekResult, Queue, QueueEntry, QueueLane, ShardStorage};

/// Where a read from the log starts.
#[derive(PartialEq, Eq)]
struct ReadStart {
    queue: QueueId,
    lane: QueueLane,
    seq: u64,
}

/// A peek at messages that are paged out.
struct PendingPeek {
    /// The read from the log that brings the messages.
    awaits: ReadStart,
    sequence: MessageSequence,
    reply: Callback<Vec<QueueEntry>>,
}

/// The peeks that wait for a read from the log.
#[derive(Default)]
pub struct PendingPeeks(Vec<PendingPeek>);

impl PendingPeeks {
    /// Replies at once if the messages are in memory, and otherwise once they have been read.
    pub fn start(
        &mut self,
        queue: &Queue,
        sequence: MessageSequence,
        skip: u64,
        count: usize,
        reply: Callback<Vec<QueueEntry>>,
        storage: &mut ShardStorage,
    ) {
        match queue.view().peek(queue.owner(), sequence, skip, count, storage) {
            PeekResult::Here(entries) => reply.call(entries),
            PeekResult::InLog(lane, seqs) => {
                let awaits = ReadStart { queue: queue.id(), lane, seq: seqs.start };
                self.0.push(PendingPeek { awaits, sequence, reply });
            }
        }
    }

    /// Replies to the peeks that waited for these records. A read that the queue started itself serves as well, if it
    /// starts at the same record.
    pub fn finish(&mut self, queue: &Queue, fetched: &FetchedRecords) {
        let start = ReadStart { queue: queue.id(), lane: fetched.lane, seq: fetched.seqs.start };
        for peek in self.0.extract_if(.., |peek| peek.awaits == start) {
            peek.reply.call(queue.view().read(peek.sequence, fetched));
        }
    }

    /// Drops the peeks at a queue that has ended.
    pub fn forget(&mut self, queue: QueueId) {
        self.0.retain(|peek| peek.awaits.queue != queue);
    }
}
