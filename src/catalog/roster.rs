//! The nodes of a cluster, and which of them host each queue.
//!
//! This says where replicas are wanted. The leader of each Raft group then brings its group in line, a step at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Effect, PlacedQueue, Policies, QueueDefinition, arguments};
use crate::id::{Name, NodeId, QueueId, ReplicaId, ShardId};
use crate::limits;
use crate::protocol::{Refusal, ReplyCode, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: Name,
    /// A host and a port.
    pub address: String,
    /// Tells its data directory from any other.
    pub disk: u64,
    /// How often it has started.
    pub boot: u64,
    pub is_drained: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    pub nodes: BTreeMap<NodeId, Member>,
    /// The highest id that has been given out. A node up to this that is not listed has been removed.
    pub last: NodeId,
}

impl Members {
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().find(|(_, member)| member.name.as_str() == name).map(|(id, _)| *id)
    }

    pub fn name(&self, node: NodeId) -> &str {
        self.nodes.get(&node).map_or("(removed)", |member| &member.name)
    }

    pub fn has_removed(&self, node: NodeId) -> bool {
        node <= self.last && !self.nodes.contains_key(&node)
    }

    pub fn is_drained(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|member| member.is_drained)
    }

    pub fn add(&mut self, name: Name, address: String, disk: u64) -> Option<NodeId> {
        self.last = NodeId(self.last.0.checked_add(1)?);
        self.nodes.insert(self.last, Member { name, address, disk, boot: 0, is_drained: false });
        Some(self.last)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts {
    /// The first is meant to lead. A queue that is not replicated has one.
    pub replicas: Vec<ReplicaId>,
    /// No longer wanted, but still in the group.
    pub leaving: Vec<ReplicaId>,
    /// Those that the group began with. All others begin with a snapshot.
    pub founders: Vec<ReplicaId>,
    /// That of the latest replica.
    pub generation: u64,
}

impl Hosts {
    fn founded_by(nodes: &[NodeId], generation: u64) -> Self {
        let replicas = Vec::from_iter(nodes.iter().map(|node| ReplicaId::new(*node, generation)));
        Self { founders: replicas.clone(), replicas, leaving: Vec::new(), generation }
    }

    /// For a queue that `founder` had as a single node.
    pub(super) fn grown(queue: &QueueDefinition, founder: NodeId, members: &Members) -> Self {
        let mut hosts = Self::founded_by(&[founder], 0);
        let others = members.nodes.keys().filter(|node| **node != founder);
        others.take(wanted_replicas(queue) - 1).for_each(|node| hosts.add(*node));
        hosts
    }

    pub fn first(&self) -> NodeId {
        self.replicas[0].node()
    }

    pub fn all(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.replicas.iter().chain(&self.leaving).copied()
    }

    pub fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.all().find(|replica| replica.node() == node)
    }

    fn add(&mut self, node: NodeId) {
        self.generation += 1;
        self.replicas.push(ReplicaId::new(node, self.generation));
    }
}

#[derive(Clone, Debug)]
pub struct Site {
    pub queue: PlacedQueue,
    pub is_replicated: bool,
    pub hosts: Hosts,
}

/// The node that has proposed a change, and those that it could reach then.
#[derive(Clone, Debug, Default)]
pub struct Asker {
    pub node: NodeId,
    pub reachable: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub enum ClusterChange {
    /// It takes the place of any member of that name that had another disk.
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
}

/// How many queues a node is meant to lead, and how many it has a copy of.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    leaders: usize,
    copies: usize,
}

#[derive(Clone, Debug)]
pub struct Roster {
    me: NodeId,
    shards: usize,
    /// The shards whose logs had these queues at the start.
    pinned: Arc<BTreeMap<QueueId, ShardId>>,
    pub(super) members: Members,
    sites: BTreeMap<QueueId, Site>,
    loads: BTreeMap<NodeId, Load>,
    pub(super) asker: Asker,
}

impl Roster {
    pub fn new(me: NodeId, shards: usize, pinned: BTreeMap<QueueId, ShardId>) -> Self {
        let (members, sites, loads, asker) = Default::default();
        Self { me, shards, pinned: pinned.into(), members, sites, loads, asker }
    }

    pub(super) fn emptied(&self, members: Members) -> Self {
        Self { members, pinned: self.pinned.clone(), ..Self::new(self.me, self.shards, BTreeMap::new()) }
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub fn site(&self, queue: QueueId) -> Option<&Site> {
        self.sites.get(&queue)
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.values()
    }

    /// Where a node has a queue, or its proxy, unless there is a reason for another shard. The ids are scrambled so
    /// that their going round the nodes does not fall in step with their going round the shards.
    pub fn usual_shard(queue: QueueId, shards: usize) -> ShardId {
        ShardId((((queue.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * shards as u64) >> 32) as u16)
    }

    /// Where this node has the queue or its proxy, also once the queue has been deleted.
    pub fn shard_of(&self, queue: QueueId) -> ShardId {
        let placed = self.site(queue).map(|site| site.queue.handle.shard);
        placed.or_else(|| self.pinned.get(&queue).copied()).unwrap_or(Self::usual_shard(queue, self.shards))
    }

    pub(super) fn shard_for(&self, id: QueueId, queue: &QueueDefinition, hosts: &Hosts) -> ShardId {
        let of_owner = queue.owner.map(|it| it.shard).filter(|it| hosts.first() == self.me && it.index() < self.shards);
        of_owner.or(self.pinned.get(&id).copied()).unwrap_or(Self::usual_shard(id, self.shards))
    }

    /// A classic queue stays with its client and a replicated one goes where there are the fewest, unless it is told.
    pub(super) fn choose_hosts(&self, queue: &QueueDefinition, policies: &Policies) -> Hosts {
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
        Hosts::founded_by(&nodes, 0)
    }

    pub(super) fn add(&mut self, queue: PlacedQueue, hosts: Hosts) {
        let site = Site { is_replicated: queue.definition.is_replicated(), queue, hosts };
        self.count(&site, 1);
        self.sites.insert(site.queue.handle.id, site);
    }

    pub(super) fn remove(&mut self, queue: QueueId) -> Option<Site> {
        self.sites.remove(&queue).inspect(|site| self.count(site, -1))
    }

    fn count(&mut self, site: &Site, step: isize) {
        for replica in site.hosts.replicas.iter().filter(|_| site.queue.definition.owner.is_none()) {
            let load = self.loads.entry(replica.node()).or_default();
            load.copies = load.copies.wrapping_add_signed(step);
            if site.is_replicated && replica.node() == site.hosts.first() {
                load.leaders = load.leaders.wrapping_add_signed(step);
            }
        }
    }

    fn regroup(&mut self, queue: QueueId, effects: &mut Vec<Effect>, change: impl FnOnce(&mut Hosts)) {
        if let Some(Site { queue: placed, mut hosts, .. }) = self.remove(queue) {
            change(&mut hosts);
            self.add(placed, hosts);
            effects.push(Effect::Regrouped(Some(queue)));
        }
    }

    fn queues_where(&self, fits: impl Fn(&Site) -> bool) -> Vec<PlacedQueue> {
        self.sites().filter(|site| fits(site)).map(|site| site.queue.clone()).collect()
    }

    fn classic_queues_on(&self, node: NodeId, fits: impl Fn(&QueueDefinition) -> bool) -> Vec<PlacedQueue> {
        self.queues_where(|site| !site.is_replicated && site.hosts.first() == node && fits(&site.queue.definition))
    }

    /// Returns the queues that must be deleted.
    pub(super) fn make(
        &mut self,
        change: &ClusterChange,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
        let before = self.members.clone();
        let doomed = match *change {
            ClusterChange::Admit { ref name, ref address, disk } => self.admit(name, address, disk, effects)?,
            ClusterChange::Forget(node) => self.forget(node, effects)?,
            ClusterChange::Started { node, boot, ref address } => {
                let member = self.member(node)?;
                (member.boot, member.address, member.is_drained) = (boot, address.clone(), false);
                self.classic_queues_on(node, |queue| !queue.durable)
            }
            ClusterChange::Evict(node) => {
                self.classic_queues_on(node, |queue| queue.owner.is_some() || !queue.durable && node != self.asker.node)
            }
            ClusterChange::Drain(node, is_drained) => {
                self.member(node)?.is_drained = is_drained;
                Vec::new()
            }
            ClusterChange::AddReplica(queue, _)
            | ClusterChange::RemoveReplica(queue, _)
            | ClusterChange::Left(queue, _)
            | ClusterChange::Prefer(queue, _) => {
                return self.change_replicas(queue, change, effects).map(|()| Vec::new());
            }
        };
        effects.extend((self.members != before).then_some(Effect::Regrouped(None)));
        Ok(doomed)
    }

    fn member(&mut self, node: NodeId) -> Result<&mut Member, Refusal> {
        self.members.nodes.get_mut(&node).ok_or_else(|| refusal("the node is no member of the cluster"))
    }

    /// A new node gets a replica of each queue that has too few.
    fn admit(
        &mut self,
        name: &Name,
        address: &str,
        disk: u64,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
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
        let is_short = |site: &Site| site.hosts.replicas.len() < wanted_replicas(&site.queue.definition);
        for queue in self.queues_where(|site| is_short(site) && site.hosts.on(node).is_none()) {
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

    /// A queue that had no other copy begins anew on `heir`. A successor of the same name takes over every replica.
    fn retire(&mut self, node: NodeId, heir: NodeId, effects: &mut Vec<Effect>) {
        let is_successor = self.members.name(node) == self.members.name(heir);
        self.members.nodes.remove(&node);
        for queue in self.queues_where(|site| site.hosts.on(node).is_some()) {
            self.regroup(queue.handle.id, effects, |hosts| {
                let was_wanted = hosts.replicas.iter().any(|replica| replica.node() == node);
                hosts.replicas.retain(|replica| replica.node() != node);
                hosts.leaving.retain(|replica| replica.node() != node);
                if hosts.replicas.is_empty() {
                    hosts.replicas = std::mem::take(&mut hosts.leaving);
                }
                if hosts.replicas.is_empty() {
                    *hosts = Hosts::founded_by(&[heir], hosts.generation + 1);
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
        let site = self.site(queue).filter(|site| site.is_replicated);
        let mut hosts = site.ok_or_else(|| refusal("there is no such quorum queue"))?.hosts.clone();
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

fn wanted_replicas(queue: &QueueDefinition) -> usize {
    let asked = arguments::QUORUM_INITIAL_GROUP_SIZE.of(queue).and_then(Value::as_integer);
    if queue.is_replicated() { asked.map_or(limits::REPLICAS, |count| count as usize) } else { 1 }
}

fn refusal(reason: &str) -> Refusal {
    ReplyCode::PreconditionFailed.because(reason)
}
