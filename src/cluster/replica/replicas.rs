//! The replicas of one shard, and which of them have something to do.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::catchup::CatchupLimiter;
use super::queue_replica::{LogMemory, QueueReplica};
use super::readiness::NewReplicas;
use crate::catalog::QueuePlacement;
use crate::cluster::context::ClusterContext;
use crate::cluster::peer::PeerOutbox;
use crate::cluster::proxy::ProxySessions;
use crate::cluster::raft::RaftLog;
use crate::cluster::status::GroupFacts;
use crate::collections::Timers;
use crate::id::{Millis, NodeId, QueueId};
use crate::store::{LogPosition, Store};

const REPLICAS_PER_TURN: usize = 512;
/// The most that the entries of all groups take in memory, once they are committed.
const LOG_BYTES: usize = 64 << 20;
/// One step of a replay is the budget divided by this.
const REPLAY_STEPS: usize = 16;

/// Makes, runs and destroys one shard's replicas, and bounds the memory that their Raft logs take.
pub struct Replicas {
    table: BTreeMap<QueueId, Box<QueueReplica>>,
    timers: Timers<QueueId>,
    awaiting_sync: BTreeSet<(LogPosition, QueueId)>,
    /// The queue of each leader's write batch.
    by_write_batch: HashMap<u64, QueueId>,
    limiter: CatchupLimiter,
    /// The memory that each Raft log took when its replica last ran, if it took any. `total_bytes` is their sum.
    log_bytes: HashMap<QueueId, usize>,
    total_bytes: usize,
    budget_bytes: usize,
    random: fastrand::Rng,
}

impl Replicas {
    pub fn new(memory_bytes: usize, seed: u64) -> Self {
        Self {
            table: BTreeMap::new(),
            timers: Timers::default(),
            awaiting_sync: BTreeSet::new(),
            by_write_batch: HashMap::default(),
            limiter: CatchupLimiter::default(),
            log_bytes: HashMap::default(),
            total_bytes: 0,
            budget_bytes: LOG_BYTES.min(memory_bytes / 2),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn leader_of(&self, queue: QueueId) -> Option<NodeId> {
        self.table.get(&queue)?.group().leader()
    }

    pub fn facts(&self, from: QueueId, peer_outbox: &PeerOutbox) -> impl Iterator<Item = GroupFacts> {
        self.table.range(from..).map(|(_, replica)| replica.group().facts(peer_outbox))
    }

    pub fn new_replicas(&self) -> NewReplicas {
        let groups = self.table.values().map(|replica| replica.group());
        let new = groups.filter(|group| !group.is_voter(group.me()) && !group.is_halted());
        let states = new
            .map(|group| if group.leader().is_some() { NewReplicas::CatchingUp } else { NewReplicas::WithoutLeader });
        states.max().unwrap_or(NewReplicas::None)
    }

    /// Returns the replica of `queue`, and has it run in this turn.
    pub fn wake(&mut self, queue: QueueId, now: Millis) -> Option<&mut QueueReplica> {
        let replica = self.table.get_mut(&queue)?;
        self.timers.schedule(queue, now);
        Some(replica)
    }

    pub fn wake_all(&mut self, now: Millis) {
        for queue in self.table.keys() {
            self.timers.schedule(*queue, now);
        }
    }

    /// Creates, keeps or destroys this node's replica, as `placement` has it.
    pub fn follow(
        &mut self,
        queue: QueueId,
        placement: Option<&QueuePlacement>,
        log: Option<RaftLog>,
        sessions: &mut ProxySessions,
        context: &mut ClusterContext<'_>,
    ) {
        let wanted = placement
            .filter(|placement| placement.is_replicated)
            .and_then(|placement| placement.hosts.on(context.peer_outbox.me()));
        if let Some(mut replica) = self.table.remove(&queue) {
            if let Some(placement) = placement.filter(|_| wanted == Some(replica.group().me())) {
                replica.follow_hosts(&placement.hosts, context.now);
                self.table.insert(queue, replica);
                return self.timers.schedule(queue, context.now);
            }
            // The sessions of a deleted queue go on, and get the answers that a local client would.
            if placement.is_some() {
                sessions.detach_all(queue, context.peer_outbox);
            }
            sessions.send_replies(queue, u64::MAX, context.peer_outbox);
            replica.destroy(context);
            self.limiter.forget(queue);
            self.total_bytes -= self.log_bytes.remove(&queue).unwrap_or(0);
        }
        if let Some((placement, me)) = placement.zip(wanted) {
            let step_bytes = self.budget_bytes / REPLAY_STEPS;
            self.table
                .insert(queue, QueueReplica::new(placement, me, log, self.random.u64(..), step_bytes, context).into());
            self.timers.schedule(queue, context.now);
        }
    }

    pub fn on_link_change(&mut self, node: NodeId, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        for replica in self.table.values_mut() {
            replica.on_link_change(node, sessions, context);
        }
        self.wake_all(context.now);
    }

    pub fn next_deadline(&self, store: &Store) -> Millis {
        let is_synced = self.awaiting_sync.first().is_some_and(|(mark, _)| store.is_safe(*mark));
        if is_synced || store.has_used_write_batches() { 0 } else { self.timers.next_deadline() }
    }

    pub fn run(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let now = context.now;
        let store = context.store();
        while let Some(batch_owner) = store.write_batches().next_used() {
            if let Some(queue) = self.by_write_batch.get(&batch_owner) {
                self.timers.schedule(*queue, now);
            }
        }
        while let Some(&(_, queue)) = self.awaiting_sync.first().filter(|(mark, _)| store.is_safe(*mark)) {
            self.awaiting_sync.pop_first();
            self.timers.schedule(queue, now);
        }
        for queue in self.timers.take_due(now, REPLICAS_PER_TURN) {
            let Some(replica) = self.table.get_mut(&queue) else { continue };
            let memory = match self.total_bytes {
                bytes if bytes > self.budget_bytes => LogMemory::Exhausted,
                bytes if bytes > self.budget_bytes / 2 => LogMemory::Short,
                _ => LogMemory::Ample,
            };
            replica.run(memory, &mut self.limiter, sessions, context);
            self.timers.schedule(queue, replica.next_deadline().max(now));
            if let Some(mark) = replica.awaited() {
                self.awaiting_sync.insert((mark, queue));
            }
            let bytes = replica.group().log().bytes();
            let before = if bytes == 0 { self.log_bytes.remove(&queue) } else { self.log_bytes.insert(queue, bytes) };
            self.total_bytes = self.total_bytes + bytes - before.unwrap_or(0);
            if let Some(leader_state) = replica.leader_state() {
                self.by_write_batch.insert(leader_state.batch_owner(), queue);
            }
        }
        if self.by_write_batch.len() > 2 * self.table.len() {
            self.by_write_batch.retain(|batch_owner, _| context.store().write_batch(*batch_owner).is_some());
        }
    }
}
