//! The nodes of a cluster, and which of them host each queue.
//!
//! The membership records where replicas should be. The leader of each Raft group then changes its group to match, one
//! step at a time. Every node applies the same changes, so the choice of hosts must depend only on the catalog and on
//! the change itself.

mod apply;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wire::value::Value;

use super::queue_hosts::initial_replicas;
use super::{
    CatalogSnapshot, EffectivePolicies, FormatLevel, Members, PlacedQueue, ProposingNode, QueueDefinition, QueueHosts,
    QueueKind, SnapshotAdditions, StreamAddresses, arguments,
};
use crate::id::{NodeId, QueueId, ShardId};

/// A queue, with the nodes that host it.
#[derive(Clone, Debug)]
pub struct QueuePlacement {
    pub queue: PlacedQueue,
    pub is_replicated: bool,
    pub hosts: QueueHosts,
}

/// How many queues a node should lead, and how many it has a copy of. New queues go to the nodes with the lowest load.
#[derive(Clone, Copy, Debug, Default)]
struct NodeLoad {
    leaders: usize,
    copies: usize,
}

/// The part of the catalog that only a cluster has: its members, its format level and the hosts of each queue.
#[derive(Clone, Debug)]
pub struct Membership {
    me: NodeId,
    shards: usize,
    /// The shard whose log had each queue when this node started. The queue must stay on that shard.
    pinned: Arc<BTreeMap<QueueId, ShardId>>,
    pub(super) members: Members,
    level: FormatLevel,
    /// See [`ClusterChange::AllowReplacement`].
    replaceable: BTreeSet<NodeId>,
    /// The members that have been evicted and have not returned.
    evicted: BTreeSet<NodeId>,
    stream_addresses: BTreeMap<NodeId, StreamAddresses>,
    placements: BTreeMap<QueueId, QueuePlacement>,
    loads: BTreeMap<NodeId, NodeLoad>,
    /// The proposer of the change that is being applied.
    pub(super) proposer: ProposingNode,
}

impl Membership {
    pub fn new(me: NodeId, shards: usize, pinned: BTreeMap<QueueId, ShardId>) -> Self {
        Self {
            me,
            shards,
            pinned: pinned.into(),
            members: Members::default(),
            level: FormatLevel::default(),
            replaceable: BTreeSet::new(),
            evicted: BTreeSet::new(),
            stream_addresses: BTreeMap::new(),
            placements: BTreeMap::new(),
            loads: BTreeMap::new(),
            proposer: ProposingNode::default(),
        }
    }

    /// The membership in `snapshot` as this node sees it, but without any queues.
    pub(super) fn emptied(&self, snapshot: &CatalogSnapshot) -> Self {
        Self {
            members: snapshot.members.clone(),
            level: snapshot.additions.level,
            replaceable: snapshot.additions.replaceable.iter().copied().collect(),
            evicted: snapshot.additions.evicted.iter().copied().collect(),
            stream_addresses: snapshot.additions.stream_addresses.clone(),
            pinned: self.pinned.clone(),
            ..Self::new(self.me, self.shards, BTreeMap::new())
        }
    }

    pub(super) fn additions(&self) -> SnapshotAdditions {
        let forced = self.placements().filter(|placement| placement.hosts.forced_at > 0);
        SnapshotAdditions {
            level: self.level,
            replaceable: self.replaceable.iter().copied().collect(),
            evicted: self.evicted.iter().copied().collect(),
            stream_addresses: self.stream_addresses.clone(),
            forced_at: forced.map(|placement| (placement.queue.handle.id, placement.hosts.forced_at)).collect(),
        }
    }

    /// The highest format level that the cluster may use.
    pub fn level(&self) -> FormatLevel {
        self.level
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// False for a node that is known to have no connections, because it has been evicted or removed.
    pub fn may_have_clients(&self, node: NodeId) -> bool {
        !self.evicted.contains(&node) && !self.members.has_removed(node)
    }

    /// The node that has proposed the change which is being applied, and the number of that node's latest start.
    pub(super) fn proposing_run(&self) -> (NodeId, u64) {
        (self.proposer.node, self.members.nodes.get(&self.proposer.node).map_or(0, |member| member.boot))
    }

    /// Whether the connections that a node has accepted after this start may still be open.
    pub fn may_have_clients_from(&self, node: NodeId, boot: u64) -> bool {
        self.may_have_clients(node) && self.members.nodes.get(&node).is_some_and(|member| member.boot == boot)
    }

    /// `None` for a member that has advertised nothing since its start.
    pub fn stream_addresses(&self, node: NodeId) -> Option<&StreamAddresses> {
        self.stream_addresses.get(&node)
    }

    pub fn placement(&self, queue: QueueId) -> Option<&QueuePlacement> {
        self.placements.get(&queue)
    }

    pub fn placements(&self) -> impl Iterator<Item = &QueuePlacement> {
        self.placements.values()
    }

    /// The shard on which a node has a queue or its proxy, unless the queue is pinned or exclusive. The id is hashed
    /// because consecutive ids already rotate over the nodes, and must not rotate over the shards in step with that.
    pub fn usual_shard(queue: QueueId, shards: usize) -> ShardId {
        ShardId((((queue.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * shards as u64) >> 32) as u16)
    }

    /// The shard on which this node has the queue or its proxy. It also answers for a queue that has been deleted.
    pub fn shard_of(&self, queue: QueueId) -> ShardId {
        let placed = self.placement(queue).map(|placement| placement.queue.handle.shard);
        placed.or_else(|| self.pinned.get(&queue).copied()).unwrap_or(Self::usual_shard(queue, self.shards))
    }

    /// Chooses this node's shard for a queue: that of its owner's connection, else the pinned one, else the usual one.
    pub(super) fn shard_for(&self, id: QueueId, queue: &QueueDefinition, hosts: &QueueHosts) -> ShardId {
        let of_owner = queue
            .owner
            .map(|owner| owner.shard)
            .filter(|shard| hosts.first() == self.me && shard.index() < self.shards);
        of_owner.or(self.pinned.get(&id).copied()).unwrap_or(Self::usual_shard(id, self.shards))
    }

    /// Chooses the nodes for a new queue. A classic queue or a stream is led by its client's node, and any other goes to
    /// the least loaded nodes, unless `x-queue-leader-locator` says otherwise.
    pub(super) fn choose_hosts(&self, queue: &QueueDefinition, policies: &EffectivePolicies) -> QueueHosts {
        let locator = policies.resolve(&arguments::LEADER_LOCATOR, queue);
        let is_balanced_by_default = queue.is_replicated() && queue.kind() != QueueKind::Stream;
        let is_balanced = locator.map_or(is_balanced_by_default, |word| word != Value::text("client-local"));
        let mut nodes = Vec::from_iter(self.members.nodes.keys().copied());
        let rank = |node: NodeId, weight: fn(NodeLoad) -> usize| {
            let is_unavailable = self.members.is_drained(node) || !self.proposer.reachable.contains(&node);
            (is_unavailable, weight(self.loads.get(&node).copied().unwrap_or_default()))
        };
        let weight: fn(NodeLoad) -> usize = if queue.is_replicated() { |it| it.leaders } else { |it| it.copies };
        let emptiest = nodes.iter().copied().min_by_key(|node| rank(*node, weight));
        let first = emptiest.filter(|_| is_balanced && queue.owner.is_none()).unwrap_or(self.proposer.node);
        nodes.sort_by_key(|node| (*node != first, rank(*node, |it| it.copies)));
        nodes.truncate(initial_replicas(queue, policies));
        QueueHosts::founded_by(&nodes, 0)
    }

    pub(super) fn add(&mut self, queue: PlacedQueue, hosts: QueueHosts) {
        let placement = QueuePlacement { is_replicated: queue.definition.is_replicated(), queue, hosts };
        self.adjust_loads(&placement, 1);
        self.placements.insert(placement.queue.handle.id, placement);
    }

    pub(super) fn remove(&mut self, queue: QueueId) -> Option<QueuePlacement> {
        let placement = self.placements.remove(&queue)?;
        self.adjust_loads(&placement, -1);
        Some(placement)
    }

    /// Adds `step` to the load of each of the queue's hosts. Exclusive queues do not count.
    fn adjust_loads(&mut self, placement: &QueuePlacement, step: isize) {
        for replica in placement.hosts.replicas.iter().filter(|_| placement.queue.definition.owner.is_none()) {
            let load = self.loads.entry(replica.node()).or_default();
            load.copies = load.copies.wrapping_add_signed(step);
            if placement.is_replicated && replica.node() == placement.hosts.first() {
                load.leaders = load.leaders.wrapping_add_signed(step);
            }
        }
    }
}
