//! State that a replica keeps while it is the Raft leader of a queue.
//!
//! The queue writes to a write batch, whose contents become the group's entries. It reads from the replica's own lanes
//! and committed entries, and so can read a record only once that record is committed.

use std::collections::VecDeque;

use super::unreplayed_entries::UnreplayedEntries;
use crate::catalog::{PlacedQueue, QueueKind};
use crate::cluster::context::ClusterContext;
use crate::cluster::encoding::encode;
use crate::cluster::peer::ProxyCommand;
use crate::cluster::proxy::PublishDeduplicator;
use crate::cluster::raft::{RaftGroup, RaftLog};
use crate::collections::GatherBuffer;
use crate::id::QueueId;
use crate::queue::{FetchedRecords, QueueLane};
use crate::store::{FetchRequest, LaneId, Store, WriteBatch, replay};

/// Connects a running queue to its Raft group. It lasts for at most one term.
pub struct LeaderState {
    queue: QueueId,
    term: u64,
    /// The owner of the lanes that hold the queue's committed contents.
    owner: u64,
    /// The owner under which the queue writes to its write batch.
    batch_owner: u64,
    /// Unlike the replica's own, this also knows of the publishes that are not yet committed.
    deduplicator: PublishDeduplicator,
    /// The queue's fetches that the store is at work on, each with the seq at which it has started.
    fetches: Vec<(FetchRequest, u64)>,
    /// For a stream, the index of each entry that is not committed yet, with the count of write batches up to that entry.
    uncommitted: Option<VecDeque<(u64, u64)>>,
}

impl LeaderState {
    pub fn new(
        queue: &PlacedQueue,
        term: u64,
        owner: u64,
        batch_owner: u64,
        deduplicator: PublishDeduplicator,
    ) -> Self {
        let uncommitted = (queue.definition.kind() == QueueKind::Stream).then(VecDeque::new);
        Self { queue: queue.handle.id, term, owner, batch_owner, deduplicator, fetches: Vec::new(), uncommitted }
    }

    pub fn is_for_stream(&self) -> bool {
        self.uncommitted.is_some()
    }

    /// Tells a stream how much of what it has written is committed.
    pub fn follow_commits(&mut self, applied: u64, context: &mut ClusterContext<'_>) {
        let Some(uncommitted) = &mut self.uncommitted else { return };
        let committed = std::iter::from_fn(|| uncommitted.pop_front_if(|(index, _)| *index <= applied)).last();
        if let Some((_, count)) = committed {
            self.write_batch(context.store()).committed_count = count;
            context.queues.follow_commits(self.queue, context.outbox);
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn batch_owner(&self) -> u64 {
        self.batch_owner
    }

    pub fn deduplicator(&mut self) -> &mut PublishDeduplicator {
        &mut self.deduplicator
    }

    pub fn write_batch<'a>(&self, store: &'a mut Store) -> &'a mut WriteBatch {
        store.write_batches().get_mut(self.batch_owner).expect("a write batch lasts as long as its leader state")
    }

    /// Lets the next entry share the body of a large publish. Only the last command is looked at, since a publish of
    /// 256 KiB or more ends its batch.
    pub fn share_large_body(&self, commands: &[ProxyCommand], store: &mut Store) {
        if let Some(message) = commands.last().and_then(ProxyCommand::message)
            && message.body().len() >= GatherBuffer::LEAST_SHARED_BYTES
            && !message.is_borrowed()
        {
            self.write_batch(store).share(message.shared_body());
        }
    }

    /// Makes one entry of all that the queue has written since the last entry.
    pub fn propose(&mut self, group: &mut RaftGroup, store: &mut Store) {
        debug_assert!(group.is_active_leader() && group.term() == self.term, "a leader state ends with its leadership");
        let writes = self.write_batch(store).take_encoded();
        let deduplicator = if self.deduplicator.take_change() { encode(&self.deduplicator) } else { Vec::new() };
        if !writes.bytes.is_empty() || !deduplicator.is_empty() {
            let last_index = group.last_index();
            group.propose(deduplicator, writes);
            // Replies wait for the last entry, so a dropped proposal would let them leave with nothing committed.
            debug_assert_eq!(group.last_index(), last_index + 1, "the queue's writes have become an entry");
            let taken_count = self.write_batch(store).taken_count();
            if let Some(uncommitted) = &mut self.uncommitted {
                uncommitted.push_back((group.last_index(), taken_count));
            }
        }
    }

    /// Serves the queue's fetches, from the lanes or else from the `unreplayed` entries of `log`. A fetch waits while
    /// its first record is not committed.
    pub fn fetch(&mut self, unreplayed: &UnreplayedEntries, log: &RaftLog, context: &mut ClusterContext<'_>) {
        let mut waiting = Vec::new();
        for request in std::mem::take(&mut self.write_batch(context.store()).fetch_requests) {
            let [in_batch, stored] = self.lane_ids(request.lane);
            let store = context.store();
            let (records, end) = match store.nth_live(in_batch, request.seqs.clone(), 0) {
                Some(first) if store.is_live(stored, first) => {
                    store.fetch(stored, first..request.seqs.end.min(replay::end_of(store, stored)), request.max_bytes);
                    self.fetches.push((request, first));
                    continue;
                }
                Some(first) => {
                    let is_live = |seq| store.is_live(in_batch, seq);
                    let records =
                        unreplayed.read(log, request.lane, first..request.seqs.end, request.max_bytes, is_live);
                    let Some(end) = records.last().map(|last| last.seq + 1) else {
                        waiting.push(request);
                        continue;
                    };
                    (records, end)
                }
                None => {
                    (Vec::new(), request.seqs.end.min(store.summary(in_batch).seqs.end).max(request.seqs.start + 1))
                }
            };
            let fetched =
                FetchedRecords { lane: QueueLane(request.lane), seqs: request.seqs.start..end, records, lost: 0 };
            context.queues.load_into(self.queue, &fetched, context.outbox);
        }
        self.write_batch(context.store()).fetch_requests.extend(waiting);
    }

    /// Gives the queue those of the fetched records that it has not settled meanwhile.
    pub fn load(&mut self, fetched: &FetchedRecords, context: &mut ClusterContext<'_>) {
        let [in_batch, _] = self.lane_ids(fetched.lane.0);
        let FetchedRecords { lane, lost, .. } = *fetched;
        let is_answered =
            |(request, first): &mut (FetchRequest, u64)| (request.lane, *first) == (lane.0, fetched.seqs.start);
        for (request, _) in Vec::from_iter(self.fetches.extract_if(.., is_answered)) {
            let seqs = request.seqs.start..request.seqs.end.min(fetched.seqs.end);
            let store = context.store();
            let live = fetched
                .records
                .iter()
                .filter(|record| seqs.contains(&record.seq) && store.is_live(in_batch, record.seq));
            let records = Vec::from_iter(live.cloned());
            if records.is_empty() && lost == 0 {
                store.fetch(in_batch, request.seqs, request.max_bytes);
            } else {
                context.queues.load_into(self.queue, &FetchedRecords { lane, seqs, records, lost }, context.outbox);
            }
        }
    }

    /// A lane as the queue sees it in its write batch, and the same lane as the replica stores it.
    fn lane_ids(&self, lane: u64) -> [LaneId; 2] {
        [self.batch_owner, self.owner].map(|owner| LaneId { owner, lane })
    }

    /// Stops the queue on this node. What the queue writes as it stops is not proposed.
    pub fn end(self, context: &mut ClusterContext<'_>) {
        context.queues.stop_running(self.queue, context.outbox);
        context.store().write_batches().end(self.batch_owner);
    }
}
