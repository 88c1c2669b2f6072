//! The replicas of one shard, and which of them have something to do.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::catchup::Traffic;
use super::context::ClusterContext;
use super::facts::GroupFacts;
use super::log::RaftLog;
use super::post::Post;
use super::readiness::NewReplicas;
use super::replica::Replica;
use super::sessions::ProxySessions;
use crate::catalog::QueuePlacement;
use crate::collections::Timers;
use crate::id::{Millis, NodeId, QueueId};
use crate::store::{LogPosition, Store};

const REPLICAS_PER_TURN: usize = 512;
/// The most that the entries of all groups take in memory, once they are committed.
const LOG_BYTES: usize = 64 << 20;

pub struct Replicas {
    table: BTreeMap<QueueId, Box<Replica>>,
    timers: Timers<QueueId>,
    awaiting_sync: BTreeSet<(LogPosition, QueueId)>,
    by_script: HashMap<u64, QueueId>,
    traffic: Traffic,
    /// What each log took when it was last tended, if anything, and their sum.
    log_bytes: HashMap<QueueId, usize>,
    total_bytes: usize,
    budget_bytes: usize,
    random: fastrand::Rng,
}

impl Replicas {
    pub fn new(memory_bytes: usize, seed: u64) -> Self {
        let (table, timers, awaiting_sync, by_script, traffic, log_bytes, total_bytes) = Default::default();
        let (budget_bytes, random) = (LOG_BYTES.min(memory_bytes / 2), fastrand::Rng::with_seed(seed));
        Self { table, timers, awaiting_sync, by_script, traffic, log_bytes, total_bytes, budget_bytes, random }
    }

    pub fn leader_of(&self, queue: QueueId) -> Option<NodeId> {
        self.table.get(&queue)?.group.leader()
    }

    pub fn facts(&self, from: QueueId, post: &Post) -> impl Iterator<Item = GroupFacts> {
        self.table.range(from..).map(|(_, replica)| replica.group.facts(post))
    }

    pub fn new_replicas(&self) -> NewReplicas {
        let groups = self.table.values().map(|replica| &replica.group);
        let new = groups.filter(|group| !group.is_voter(group.me()) && !group.is_halted());
        let states =
            new.map(|it| if it.leader().is_some() { NewReplicas::CatchingUp } else { NewReplicas::WithoutLeader });
        states.max().unwrap_or(NewReplicas::None)
    }

    /// It will be tended in this turn.
    pub fn wake(&mut self, queue: QueueId, now: Millis) -> Option<&mut Replica> {
        self.table.get_mut(&queue).map(|replica| &mut **replica).inspect(|_| self.timers.schedule(queue, now))
    }

    pub fn wake_all(&mut self, now: Millis) {
        self.table.keys().for_each(|queue| self.timers.schedule(*queue, now));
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
            .and_then(|placement| placement.hosts.on(context.post.me));
        if let Some(mut replica) = self.table.remove(&queue) {
            if let Some(placement) = placement.filter(|_| wanted == Some(replica.group.me())) {
                replica.follow_hosts(&placement.hosts, context.now);
                self.table.insert(queue, replica);
                return self.timers.schedule(queue, context.now);
            }
            // The sessions of a deleted queue go on, and hear from it what a session would.
            if placement.is_some() {
                sessions.dismiss(queue, context.post);
            }
            sessions.send_replies(queue, u64::MAX, context.post);
            replica.destroy(context);
            self.traffic.forget(queue);
            self.total_bytes -= self.log_bytes.remove(&queue).unwrap_or(0);
        }
        if let Some((placement, me)) = placement.zip(wanted) {
            self.table.insert(queue, Replica::new(placement, me, log, self.random.u64(..), context).into());
            self.timers.schedule(queue, context.now);
        }
    }

    pub fn doubt(&mut self, node: NodeId, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        self.table.values_mut().for_each(|replica| replica.doubt(node, sessions, context));
        self.wake_all(context.now);
    }

    pub fn next_deadline(&self, store: &Store) -> Millis {
        let is_synced = self.awaiting_sync.first().is_some_and(|(mark, _)| store.is_safe(*mark));
        if is_synced || store.has_used_scripts() { 0 } else { self.timers.next_deadline() }
    }

    pub fn run(&mut self, sessions: &mut ProxySessions, context: &mut ClusterContext<'_>) {
        let (now, store) = (context.now, context.store());
        while let Some(script) = store.scripts().next_used() {
            self.by_script.get(&script).inspect(|queue| self.timers.schedule(**queue, now));
        }
        while let Some(&(_, queue)) = self.awaiting_sync.first().filter(|(mark, _)| store.is_safe(*mark)) {
            self.awaiting_sync.pop_first();
            self.timers.schedule(queue, now);
        }
        for queue in self.timers.take_due(now, REPLICAS_PER_TURN) {
            let Some(replica) = self.table.get_mut(&queue) else { continue };
            replica.tend(self.total_bytes > self.budget_bytes, &mut self.traffic, sessions, context);
            self.timers.schedule(queue, replica.next_deadline().max(now));
            self.awaiting_sync.extend(replica.awaited().map(|mark| (mark, queue)));
            let bytes = replica.group.log().bytes();
            let before = if bytes == 0 { self.log_bytes.remove(&queue) } else { self.log_bytes.insert(queue, bytes) };
            self.total_bytes = self.total_bytes + bytes - before.unwrap_or(0);
            self.by_script.extend(replica.reign().map(|reign| (reign.script, queue)));
        }
        if self.by_script.len() > 2 * self.table.len() {
            self.by_script.retain(|script, _| context.store().script(*script).is_some());
        }
    }
}
