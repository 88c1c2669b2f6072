//! What a newly elected leader reads from its lanes before it can run its queue.

use std::ops::Range;

use super::leader_state::LeaderState;
use crate::catalog::PlacedQueue;
use crate::cluster::context::ClusterContext;
use crate::cluster::proxy::PublishDeduplicator;
use crate::id::QueueId;
use crate::queue::{FetchedRecords, QueueLane, RecoveredQueue};
use crate::store::{LaneId, Store, replay};

const FETCH_BYTES: usize = 1 << 20;

/// Reads the records that a queue keeps in memory, as a single node does at its start. It ends in a [`LeaderState`].
pub struct LeaderRecovery {
    term: u64,
    owner: u64,
    recovered: RecoveredQueue,
    /// The seqs of each lane that have yet to be read. The last of the lanes is being fetched.
    unread: Vec<(QueueLane, Range<u64>)>,
}

impl LeaderRecovery {
    pub fn begin(term: u64, owner: u64, store: &mut Store) -> Self {
        let to_read = |lane_id, seqs| RecoveredQueue::part_to_read(lane_id, seqs, store);
        let lanes =
            store.lanes_of(owner).map(|(lane_id, summary)| (QueueLane(lane_id.lane), to_read(lane_id, summary.seqs)));
        let unread = lanes.filter(|(lane, _)| RecoveredQueue::is_read_at_start(*lane) && *lane != QueueLane::DELIVERED);
        let recovery = Self { term, owner, recovered: RecoveredQueue::default(), unread: unread.collect() };
        recovery.fetch(store);
        recovery
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    fn fetch(&self, store: &mut Store) {
        if let Some((lane, seqs)) = self.unread.last() {
            store.fetch(LaneId { owner: self.owner, lane: lane.0 }, seqs.clone(), FETCH_BYTES);
        }
    }

    /// Whether `fetched` says that a stream's last chunk is damaged. Only that chunk tells the next offset, so the stream
    /// cannot run without it.
    pub fn lacks_last_chunk(&self, fetched: &FetchedRecords) -> bool {
        self.awaits(fetched) && fetched.lane == QueueLane::STREAM_CHUNKS && fetched.records.is_empty()
    }

    fn awaits(&self, fetched: &FetchedRecords) -> bool {
        self.unread.last().is_some_and(|(lane, seqs)| (*lane, seqs.start) == (fetched.lane, fetched.seqs.start))
    }

    pub fn load(&mut self, fetched: &FetchedRecords, store: &mut Store) {
        if self.awaits(fetched)
            && let Some((lane, seqs)) = self.unread.pop()
        {
            let lane_id = LaneId { owner: self.owner, lane: lane.0 };
            for record in &fetched.records {
                self.recovered.add(lane_id, record, store);
            }
            if fetched.seqs.end < seqs.end {
                self.unread.push((lane, fetched.seqs.end..seqs.end));
            }
            self.fetch(store);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unread.is_empty()
    }

    /// Opens the queue on a new write batch. The queue's records get seqs from `fresh_seq` on.
    pub fn become_leader(
        mut self,
        placed: PlacedQueue,
        deduplicator: PublishDeduplicator,
        fresh_seq: u64,
        context: &mut ClusterContext<'_>,
    ) -> LeaderState {
        debug_assert!(self.is_complete(), "a leader runs its queue only when it has read all that it needs");
        let store = context.store();
        let first_seq = fresh_seq.max(store.fresh_seq());
        // A replica skips a replayed record unless its seq is above all that the lane has had.
        debug_assert!(
            store.lanes_of(self.owner).all(|(lane_id, _)| replay::end_of(store, lane_id) <= first_seq),
            "a new leader's seqs are above all that its lanes have had"
        );
        let batch_owner = store.begin_write_batch(self.owner, first_seq);
        let lanes = store.lanes_of(batch_owner).map(|(lane_id, summary)| (QueueLane(lane_id.lane), summary));
        self.recovered.lanes =
            lanes.filter(|(lane, _)| !RecoveredQueue::is_read_at_start(*lane) && !lane.is_transient()).collect();
        context.queues.open(placed.clone(), QueueId(batch_owner), self.recovered, context.catalog);
        LeaderState::new(&placed, self.term, self.owner, batch_owner, deduplicator)
    }
}
