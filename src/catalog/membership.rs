//! The nodes of a cluster, and which of them host each queue.
//!
//! This says where replicas are wanted. The leader of each Raft group then brings its group in line, a step at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wire::value::Value;

use super::hosts::wanted_replicas;
use super::{
    CatalogSnapshot, Effect, EffectivePolicies, FormatLevel, Member, Members, PlacedQueue, QueueDefinition, QueueHosts,
    SnapshotAdditions, arguments,
};
use crate::id::{Name, NodeId, QueueId, ReplicaId, ShardId};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

#[derive(Clone, Debug)]
pub struct QueuePlacement {
    pub queue: PlacedQueue,
    pub is_replicated: bool,
    pub hosts: QueueHosts,
}

/// The node that has proposed a change, and those that it could reach then.
#[derive(Clone, Debug, Default)]
pub struct ProposingNode {
    pub node: NodeId,
    pub reachable: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub enum ClusterChange {
    /// It takes the place of a member of that name that had another disk, if [`Membership::check_admission`] allows that.
    Admit {
        name: Name,
        address: String,
        disk: u64,
    },
    Forget(NodeId),
    /// What it had only in memory is gone.
    Started {
        node: NodeId,
        boot: u64,
        address: String,
    },
    /// Its connections are gone. If the others say so, its transient queues go too.
    Evict(NodeId),
    Drain(NodeId, bool),
    AddReplica(QueueId, NodeId),
    RemoveReplica(QueueId, NodeId),
    /// The queue's group has let go of it.
    Left(QueueId, ReplicaId),
    Prefer(QueueId, NodeId),
    /// Every member has reported this level or a higher one.
    RaiseLevel(FormatLevel),
    /// An operator has said that the member's data is lost. That holds until the member starts again.
    AllowReplacement(NodeId),
    /// The queue has lost its majority for good, and goes on with what its replica on this node has.
    ForceReplica(QueueId, NodeId),
    /// A node that was evicted has a lease again.
    Return(NodeId),
    /// The cluster has lost its majority for good, and this node goes on as its only member.
    GoOnAlone,
}

/// How many queues a node is meant to lead, and how many it has a copy of.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    leaders: usize,
    copies: usize,
}

#[derive(Clone, Debug)]
pub struct Membership {
    me: NodeId,
    shards: usize,
    /// The shards whose logs had these queues at the start.
    pinned: Arc<BTreeMap<QueueId, ShardId>>,
    pub(super) members: Members,
    level: FormatLevel,
    replaceable: BTreeSet<NodeId>,
    evicted: BTreeSet<NodeId>,
    placements: BTreeMap<QueueId, QueuePlacement>,
    loads: BTreeMap<NodeId, Load>,
    pub(super) asker: ProposingNode,
}

impl Membership {
    pub fn new(me: NodeId, shards: usize, pinned: BTreeMap<QueueId, ShardId>) -> Self {
        let (members, level, replaceable, evicted, placements, loads, asker) = Default::default();
        Self { me, shards, pinned: pinned.into(), members, level, replaceable, evicted, placements, loads, asker }
    }

    /// This node's roster as `image` has it, but without any queue.
    pub(super) fn emptied(&self, image: &CatalogSnapshot) -> Self {
        Self {
            members: image.members.clone(),
            level: image.additions.level,
            replaceable: image.additions.replaceable.iter().copied().collect(),
            evicted: image.additions.evicted.iter().copied().collect(),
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

    pub fn placement(&self, queue: QueueId) -> Option<&QueuePlacement> {
        self.placements.get(&queue)
    }

    pub fn placements(&self) -> impl Iterator<Item = &QueuePlacement> {
        self.placements.values()
    }

    /// Where a node has a queue, or its proxy, unless there is a reason for another shard. The ids are scrambled so
    /// that their going round the nodes does not fall in step with their going round the shards.
    pub fn usual_shard(queue: QueueId, shards: usize) -> ShardId {
        ShardId((((queue.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * shards as u64) >> 32) as u16)
    }

    /// Where this node has the queue or its proxy, also once the queue has been deleted.
    pub fn shard_of(&self, queue: QueueId) -> ShardId {
        let placed = self.placement(queue).map(|placement| placement.queue.handle.shard);
        placed.or_else(|| self.pinned.get(&queue).copied()).unwrap_or(Self::usual_shard(queue, self.shards))
    }

    pub(super) fn shard_for(&self, id: QueueId, queue: &QueueDefinition, hosts: &QueueHosts) -> ShardId {
        let of_owner = queue.owner.map(|it| it.shard).filter(|it| hosts.first() == self.me && it.index() < self.shards);
        of_owner.or(self.pinned.get(&id).copied()).unwrap_or(Self::usual_shard(id, self.shards))
    }

    /// A classic queue stays with its client and a replicated one goes where there are the fewest, unless it is told.
    pub(super) fn choose_hosts(&self, queue: &QueueDefinition, policies: &EffectivePolicies) -> QueueHosts {
        let locator = policies.resolve(&arguments::LEADER_LOCATOR, queue);
        let is_balanced = locator.map_or(queue.is_replicated(), |word| word != Value::text("client-local"));
        let mut nodes = Vec::from_iter(self.members.nodes.keys().copied());
        let rank = |node: NodeId, weight: fn(Load) -> usize| {
            let is_away = self.members.is_drained(node) || !self.asker.reachable.contains(&node);
            (is_away, weight(self.loads.get(&node).copied().unwrap_or_default()))
        };
        let weight: fn(Load) -> usize = if queue.is_replicated() { |it| it.leaders } else { |it| it.copies };
        let emptiest = nodes.iter().copied().min_by_key(|node| rank(*node, weight));
        let first = emptiest.filter(|_| is_balanced && queue.owner.is_none()).unwrap_or(self.asker.node);
        nodes.sort_by_key(|node| (*node != first, rank(*node, |it| it.copies)));
        nodes.truncate(wanted_replicas(queue));
        QueueHosts::founded_by(&nodes, 0)
    }

    pub(super) fn add(&mut self, queue: PlacedQueue, hosts: QueueHosts) {
        let placement = QueuePlacement { is_replicated: queue.definition.is_replicated(), queue, hosts };
        self.count(&placement, 1);
        self.placements.insert(placement.queue.handle.id, placement);
    }

    pub(super) fn remove(&mut self, queue: QueueId) -> Option<QueuePlacement> {
        self.placements.remove(&queue).inspect(|placement| self.count(placement, -1))
    }

    fn count(&mut self, placement: &QueuePlacement, step: isize) {
        for replica in placement.hosts.replicas.iter().filter(|_| placement.queue.definition.owner.is_none()) {
            let load = self.loads.entry(replica.node()).or_default();
            load.copies = load.copies.wrapping_add_signed(step);
            if placement.is_replicated && replica.node() == placement.hosts.first() {
                load.leaders = load.leaders.wrapping_add_signed(step);
            }
        }
    }

    fn regroup(&mut self, queue: QueueId, effects: &mut Vec<Effect>, change: impl FnOnce(&mut QueueHosts)) {
        if let Some(QueuePlacement { queue: placed, mut hosts, .. }) = self.remove(queue) {
            change(&mut hosts);
            self.add(placed, hosts);
            effects.push(Effect::Regrouped(Some(queue)));
        }
    }

    fn queues_where(&self, fits: impl Fn(&QueuePlacement) -> bool) -> Vec<PlacedQueue> {
        self.placements().filter(|placement| fits(placement)).map(|placement| placement.queue.clone()).collect()
    }

    fn classic_queues_on(&self, node: NodeId, fits: impl Fn(&QueueDefinition) -> bool) -> Vec<PlacedQueue> {
        self.queues_where(|placement| {
            !placement.is_replicated && placement.hosts.first() == node && fits(&placement.queue.definition)
        })
    }

    /// Returns the queues that must be deleted.
    pub(super) fn make(
        &mut self,
        change: &ClusterChange,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
        let state = |it: &Self| (it.members.clone(), it.level, it.replaceable.clone(), it.evicted.clone());
        let before = state(self);
        let doomed = match *change {
            ClusterChange::Admit { ref name, ref address, disk } => self.admit(name, address, disk, effects)?,
            ClusterChange::Forget(node) => self.forget(node, effects)?,
            ClusterChange::Started { node, boot, ref address } => {
                let member = self.member(node)?;
                (member.boot, member.address, member.is_drained) = (boot, address.clone(), false);
                self.replaceable.remove(&node);
                self.classic_queues_on(node, |queue| !queue.durable)
            }
            ClusterChange::Evict(node) => {
                // At the first level, the node could not say that it has returned.
                if self.level > FormatLevel::FIRST && self.members.nodes.contains_key(&node) {
                    self.evicted.insert(node);
                }
                self.classic_queues_on(node, |queue| queue.owner.is_some() || !queue.durable && node != self.asker.node)
            }
            ClusterChange::Drain(node, is_drained) => {
                self.member(node)?.is_drained = is_drained;
                Vec::new()
            }
            ClusterChange::RaiseLevel(level) => {
                self.level = self.level.max(level);
                Vec::new()
            }
            ClusterChange::AllowReplacement(node) => {
                self.member(node)?;
                self.replaceable.insert(node);
                Vec::new()
            }
            ClusterChange::Return(node) => {
                self.evicted.remove(&node);
                Vec::new()
            }
            ClusterChange::GoOnAlone => self.go_on_alone(effects),
            ClusterChange::AddReplica(queue, _)
            | ClusterChange::ForceReplica(queue, _)
            | ClusterChange::RemoveReplica(queue, _)
            | ClusterChange::Left(queue, _)
            | ClusterChange::Prefer(queue, _) => {
                return self.change_replicas(queue, change, effects).map(|()| Vec::new());
            }
        };
        if state(self) != before {
            effects.push(Effect::Regrouped(None));
        }
        Ok(doomed)
    }

    fn member(&mut self, node: NodeId) -> Result<&mut Member, Refusal> {
        self.members.nodes.get_mut(&node).ok_or_else(|| refusal("the node is no member of the cluster"))
    }

    /// A node with an empty directory takes the place of a member only on an operator's word, because its real
    /// directory may just not be mounted. A member that has never started has nothing to lose.
    pub fn check_admission(&self, name: &str, disk: u64) -> Result<(), Refusal> {
        let Some(node) = self.members.find(name) else { return Ok(()) };
        let member = &self.members.nodes[&node];
        if member.disk == disk || member.boot == 0 || self.replaceable.contains(&node) {
            return Ok(());
        }
        Err(refusal(&format!(
            "{name} is a member of this cluster, but has started with an empty data directory; start it with its own \
             directory, or if that is lost, first run `springhare ctl replace_cluster_node {name}` on another node"
        )))
    }

    /// A new node gets a replica of each queue that has too few.
    fn admit(
        &mut self,
        name: &Name,
        address: &str,
        disk: u64,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
        // Entries of level 1 have replaced members without that word, and must do the same when they are applied again.
        if self.level > FormatLevel::FIRST {
            self.check_admission(name, disk)?;
        }
        let former = self.members.find(name);
        match former {
            Some(node) if self.members.nodes[&node].disk == disk => return Ok(Vec::new()),
            None if self.members.nodes.len() >= limits::NODES => return Err(refusal("the cluster is full")),
            _ => {}
        }
        let node = self.members.add(name.clone(), address.into(), disk).ok_or_else(|| refusal("no node id is left"))?;
        let doomed = former.map(|former| self.classic_queues_on(former, |queue| !queue.durable));
        if let Some(former) = former {
            self.retire(former, node, effects);
        }
        let is_short =
            |placement: &QueuePlacement| placement.hosts.replicas.len() < wanted_replicas(&placement.queue.definition);
        for queue in self.queues_where(|placement| is_short(placement) && placement.hosts.on(node).is_none()) {
            self.regroup(queue.handle.id, effects, |hosts| hosts.add(node));
        }
        Ok(doomed.unwrap_or_default())
    }

    /// Only a node that is down may take lasting messages with it.
    pub fn check_removal(&self, node: NodeId, is_running: bool) -> Result<(), Refusal> {
        if is_running && !self.classic_queues_on(node, |queue| queue.durable && queue.owner.is_none()).is_empty() {
            return Err(refusal("the node has durable classic queues; delete them, or stop the node to give them up"));
        }
        Ok(())
    }

    fn forget(&mut self, node: NodeId, effects: &mut Vec<Effect>) -> Result<Vec<PlacedQueue>, Refusal> {
        self.member(node)?;
        self.check_removal(node, self.asker.reachable.contains(&node))?;
        let heir = self.members.nodes.keys().copied().find(|other| *other != node);
        let (heir, doomed) =
            (heir.ok_or_else(|| refusal("it is the last node"))?, self.classic_queues_on(node, |_| true));
        self.retire(node, heir, effects);
        Ok(doomed)
    }

    /// Durable queues that have no copy on this node keep their definitions, and begin empty.
    fn go_on_alone(&mut self, effects: &mut Vec<Effect>) -> Vec<PlacedQueue> {
        let me = self.me;
        let doomed = self.queues_where(|placement| {
            !placement.queue.definition.durable || placement.queue.definition.owner.is_some()
        });
        self.members.nodes.retain(|node, _| *node == me);
        self.replaceable.clear();
        self.evicted.clear();
        for queue in self.queues_where(|_| true) {
            self.regroup(queue.handle.id, effects, |hosts| {
                let replica = hosts.on(me).unwrap_or(ReplicaId::new(me, hosts.generation + 1));
                let generation = hosts.generation + 1;
                *hosts = QueueHosts {
                    replicas: vec![replica],
                    founders: vec![replica],
                    generation,
                    ..QueueHosts::default()
                };
            });
        }
        doomed
    }

    /// A queue that had no other copy begins anew on `heir`. A successor of the same name takes over every replica.
    fn retire(&mut self, node: NodeId, heir: NodeId, effects: &mut Vec<Effect>) {
        let is_successor = self.members.name(node) == self.members.name(heir);
        self.members.nodes.remove(&node);
        self.evicted.remove(&node);
        self.replaceable.remove(&node);
        for queue in self.queues_where(|placement| placement.hosts.on(node).is_some()) {
            self.regroup(queue.handle.id, effects, |hosts| {
                let was_wanted = hosts.replicas.iter().any(|replica| replica.node() == node);
                hosts.replicas.retain(|replica| replica.node() != node);
                hosts.leaving.retain(|replica| replica.node() != node);
                if hosts.replicas.is_empty() {
                    hosts.replicas = std::mem::take(&mut hosts.leaving);
                }
                if hosts.replicas.is_empty() {
                    *hosts = QueueHosts::founded_by(&[heir], hosts.generation + 1);
                } else if was_wanted && is_successor {
                    hosts.add(heir);
                }
            });
        }
    }

    fn change_replicas(
        &mut self,
        queue: QueueId,
        change: &ClusterChange,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let placement = self.placement(queue).filter(|placement| placement.is_replicated);
        let mut hosts = placement.ok_or_else(|| refusal("there is no such quorum queue"))?.hosts.clone();
        let place_of = |node| hosts.replicas.iter().position(|replica| replica.node() == node);
        match *change {
            ClusterChange::AddReplica(_, node) if place_of(node).is_some() => return Ok(()),
            ClusterChange::AddReplica(_, node) if hosts.on(node).is_some() => {
                return Err(refusal("the node's former replica is still being removed"));
            }
            ClusterChange::AddReplica(_, node) => self.member(node).map(|_| hosts.add(node))?,
            ClusterChange::RemoveReplica(_, node) => match place_of(node) {
                None => return Ok(()),
                Some(_) if hosts.replicas.len() == 1 => return Err(refusal("it is the queue's last replica")),
                Some(place) => hosts.leaving.push(hosts.replicas.remove(place)),
            },
            ClusterChange::Left(_, replica) => hosts.leaving.retain(|leaving| *leaving != replica),
            ClusterChange::ForceReplica(_, node) => {
                hosts.force(hosts.on(node).ok_or_else(|| refusal("the node has no replica of the queue"))?);
            }
            ClusterChange::Prefer(_, node) => {
                let place = place_of(node).ok_or_else(|| refusal("the node has no replica of the queue"))?;
                hosts.replicas[..=place].rotate_right(1);
            }
            _ => {}
        }
        self.regroup(queue, effects, |current| *current = hosts);
        Ok(())
    }
}

fn refusal(reason: &str) -> Refusal {
    RefusalKind::Conflict.because(reason)
}
