//! The looks into queues that wait for the disk.

use crate::command::Callback;
use crate::id::QueueId;
use crate::queue::{FetchedRecords, Queue, QueueEntry, QueueLane, ShardStorage, Sight, Strand};

struct Look {
    /// The fetch that it waits for: its queue, lane and first record.
    awaits: (QueueId, QueueLane, u64),
    strand: Strand,
    show: Callback<Vec<QueueEntry>>,
}

#[derive(Default)]
pub struct Looks(Vec<Look>);

impl Looks {
    pub fn start(
        &mut self,
        queue: &Queue,
        (strand, skip, count): (Strand, u64, usize),
        show: Callback<Vec<QueueEntry>>,
        storage: &mut ShardStorage,
    ) {
        match queue.survey().look(queue.owner(), strand, skip, count, storage) {
            Sight::Here(entries) => show.call(entries),
            Sight::InLog(lane, seqs) => self.0.push(Look { awaits: (queue.id(), lane, seqs.start), strand, show }),
        }
    }

    /// The queue's own fetch from the same place serves as well.
    pub fn finish(&mut self, queue: &Queue, fetched: &FetchedRecords) {
        for look in self.0.extract_if(.., |look| look.awaits == (queue.id(), fetched.lane, fetched.seqs.start)) {
            look.show.call(queue.survey().read(look.strand, fetched));
        }
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.0.retain(|look| look.awaits.0 != queue);
    }
}
