//! Copies to a follower the records that it lacks, so that a Raft snapshot need only say which records are live.
//!
//! The follower says where its lanes end, the leader sends the next records, and so on until nothing is missing. So a
//! node that was away gets only the messages that came meanwhile and are still in the queue, and a backlog of any size
//! goes through a bounded buffer.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::encoding::encode;
use crate::cluster::peer::{CatchupStep, CopiedRecord, PeerMessage, PeerOutbox};
use crate::cluster::raft::{RaftGroup, batch_of};
use crate::id::{Millis, NodeId, QueueId, ReplicaId};
use crate::queue::FetchedRecords;
use crate::store::{LaneId, LogPosition, Store, replay};

const STEP_BYTES: usize = 1 << 20;
const TRANSFERS_PER_NODE: usize = 32;

/// Limits the transfers from one shard to each node. A transfer that must wait is tried again with each heartbeat.
#[derive(Default)]
pub struct CatchupLimiter(BTreeSet<(NodeId, QueueId)>);

impl CatchupLimiter {
    fn has_room(&self, node: NodeId, queue: QueueId) -> bool {
        let others = self.0.range((node, QueueId(0))..=(node, QueueId(u64::MAX))).filter(|(_, other)| *other != queue);
        others.count() < TRANSFERS_PER_NODE
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.0.retain(|(_, other)| *other != queue);
    }
}

/// The leader's state of the transfer to one follower.
#[derive(Default)]
struct CatchupTransfer {
    /// The number of the latest step that was sent. Only the answer to that step counts.
    round: u64,
    /// By lane, the seq up to which the follower has the records or has been sent them. Damaged records make the two
    /// differ.
    ends: BTreeMap<u64, u64>,
    /// The lane and first seq of the fetch under way.
    awaits: Option<(u64, u64)>,
    /// The records that have been fetched in this round. They leave in one packet, so that all arrive or none.
    gathered: Vec<CatchupStep>,
    gathered_bytes: usize,
}

/// One replica's part in catching up: the transfers that it serves as a leader, or the reply that it owes as a
/// follower.
pub struct Catchup {
    queue: QueueId,
    /// The owner of the lanes that hold the queue's committed contents.
    owner: u64,
    transfers: BTreeMap<ReplicaId, CatchupTransfer>,
    rounds: u64,
    reply: Option<CatchupReply>,
}

/// A follower's next reply. The reply vouches for all that the follower has written, so it waits until `mark` is
/// synced.
struct CatchupReply {
    mark: LogPosition,
    leader: ReplicaId,
    message: PeerMessage,
}

impl Catchup {
    pub fn new(queue: QueueId, owner: u64) -> Self {
        Self { queue, owner, transfers: BTreeMap::new(), rounds: 0, reply: None }
    }

    /// The position in the shard's log whose sync the follower's reply waits for.
    pub fn awaited(&self) -> Option<LogPosition> {
        self.reply.as_ref().map(|reply| reply.mark)
    }

    /// Sends a reply that has been synced, ends the transfers that are not needed any more, and offers new ones.
    pub fn advance(
        &mut self,
        group: &mut RaftGroup,
        limiter: &mut CatchupLimiter,
        now: Millis,
        store: &Store,
        peer_outbox: &mut PeerOutbox,
    ) {
        if let Some(reply) = self.reply.take_if(|reply| store.is_safe(reply.mark)) {
            peer_outbox.send(reply.leader.node(), self.queue, reply.message);
        }
        for (follower, _) in self.transfers.extract_if(.., |follower, _| !group.needs_snapshot(*follower)) {
            limiter.0.remove(&(follower.node(), self.queue));
        }
        while let Some(follower) =
            group.next_lagging_follower(now, peer_outbox, |node| limiter.has_room(node, self.queue))
        {
            limiter.0.insert((follower.node(), self.queue));
            self.transfers.insert(follower, CatchupTransfer::default());
            let offer = self.next_round(follower, CatchupStep::Offer, group);
            group.send_bulk(follower, &[offer], peer_outbox);
        }
    }

    fn next_round(&mut self, to: ReplicaId, step: CatchupStep, group: &RaftGroup) -> PeerMessage {
        self.rounds += 1;
        if let Some(transfer) = self.transfers.get_mut(&to) {
            transfer.round = self.rounds;
        }
        PeerMessage::Catchup { from: group.me(), to, term: group.term(), round: self.rounds, step }
    }

    /// Drops the progress of all transfers. Each begins anew when its offer is due again.
    pub fn abandon(&mut self) {
        for transfer in self.transfers.values_mut() {
            *transfer = CatchupTransfer::default();
        }
    }

    /// Whether records are being fetched. The lanes should not grow meanwhile, or a transfer may never reach their end.
    pub fn is_gathering(&self) -> bool {
        self.transfers.values().any(|transfer| transfer.awaits.is_some())
    }

    /// Takes a step from the leader or a follower. All entries that the group has applied must have been replayed.
    pub fn receive(
        &mut self,
        message: PeerMessage,
        group: &mut RaftGroup,
        now: Millis,
        store: &mut Store,
        peer_outbox: &mut PeerOutbox,
    ) {
        let PeerMessage::Catchup { from, to, term, round, step } = message else { return };
        match step {
            _ if to != group.me() || term != group.term() => return,
            CatchupStep::Have { applied, ends } => {
                if let Some(transfer) = self.transfers.get_mut(&from).filter(|transfer| transfer.round == round)
                    && group.needs_snapshot(from)
                {
                    for (lane, end) in ends {
                        transfer.ends.entry(lane).and_modify(|sent| *sent = end.max(*sent)).or_insert(end);
                    }
                    group.postpone_snapshot_offer(from, now);
                    if applied < group.applied() {
                        self.continue_transfer(from, group, store, peer_outbox);
                    } else {
                        self.finish(from, Vec::new(), group, store, peer_outbox);
                    }
                }
                return;
            }
            // Older records are ignored, since entries that this follower has applied by itself may have settled them.
            CatchupStep::Records { as_of, lane, records, .. } if as_of > group.applied() => {
                for CopiedRecord { seq, weight, note, payload } in records {
                    replay::adopt(store, LaneId { owner: self.owner, lane }, seq, weight, note, &[&payload]);
                }
            }
            CatchupStep::Records { .. } | CatchupStep::Offer => {}
        }
        let ends = store.lanes_of(self.owner).map(|(lane_id, _)| (lane_id.lane, replay::end_of(store, lane_id)));
        let step = CatchupStep::Have { applied: group.applied(), ends: ends.collect() };
        let message = PeerMessage::Catchup { from: to, to: from, term, round, step };
        self.reply = Some(CatchupReply { mark: store.request_sync(), leader: from, message });
    }

    /// Fetches more records, or ends the round. The snapshot is sent along with the last records.
    fn continue_transfer(
        &mut self,
        to: ReplicaId,
        group: &mut RaftGroup,
        store: &mut Store,
        peer_outbox: &mut PeerOutbox,
    ) {
        let transfer = self.transfers.entry(to).or_default();
        let missing = store.lanes_of(self.owner).find_map(|(lane_id, summary)| {
            let from = transfer.ends.get(&lane_id.lane).copied().unwrap_or(0);
            Some((lane_id, store.nth_live(lane_id, from..u64::MAX, 0)?..summary.seqs.end))
        });
        if let Some((lane_id, seqs)) = missing.clone().filter(|_| transfer.gathered_bytes < STEP_BYTES / 2) {
            transfer.awaits = Some((lane_id.lane, seqs.start));
            return store.fetch(lane_id, seqs, STEP_BYTES);
        }
        transfer.gathered_bytes = 0;
        let steps = std::mem::take(&mut transfer.gathered);
        let records = Vec::from_iter(steps.into_iter().map(|step| self.next_round(to, step, group)));
        match missing {
            Some(_) => group.send_bulk(to, &records, peer_outbox),
            None => self.finish(to, records, group, store, peer_outbox),
        }
    }

    fn finish(
        &mut self,
        to: ReplicaId,
        records: Vec<PeerMessage>,
        group: &mut RaftGroup,
        store: &Store,
        peer_outbox: &mut PeerOutbox,
    ) {
        if let Some(transfer) = self.transfers.get_mut(&to) {
            transfer.round = 0;
        }
        let outline = replay::outline(store, self.owner, group.log().since_base(u64::MAX).map(batch_of));
        group.send_snapshot(to, records, encode(&outline).into(), peer_outbox);
    }

    /// Gives fetched records to the transfers that wait for them.
    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        group: &mut RaftGroup,
        store: &mut Store,
        peer_outbox: &mut PeerOutbox,
    ) {
        let lane = fetched.lane.0;
        let mut served = Vec::new();
        for (follower, transfer) in self.transfers.iter_mut().filter(|(follower, _)| group.needs_snapshot(**follower)) {
            if transfer.awaits.take_if(|awaits| *awaits == (lane, fetched.seqs.start)).is_some() {
                let lane_id = LaneId { owner: self.owner, lane };
                let live = fetched.records.iter().filter(|record| store.is_live(lane_id, record.seq));
                let records = Vec::from_iter(live.map(CopiedRecord::of));
                transfer.gathered_bytes +=
                    records.iter().map(|record| size_of::<CopiedRecord>() + record.payload.len()).sum::<usize>();
                transfer.gathered.push(CatchupStep::Records { as_of: group.log().base().index, lane, records });
                transfer.ends.insert(lane, fetched.seqs.end);
                served.push(*follower);
            }
        }
        for follower in served {
            self.continue_transfer(follower, group, store, peer_outbox);
        }
    }
}
