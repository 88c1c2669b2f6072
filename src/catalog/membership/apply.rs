//! Applying a [`ClusterChange`]: members join and leave, and replicas move.
//!
//! Every queue keeps at least one host. A queue that cannot outlive its node is returned to the catalog for deletion.

use super::{Membership, QueuePlacement};
use crate::catalog::queue_hosts::wanted_replicas;
use crate::catalog::{ClusterChange, Effect, FormatLevel, Member, PlacedQueue, QueueDefinition, QueueHosts};
use crate::id::{Name, NodeId, QueueId, ReplicaId};
use crate::limits;
use crate::refusal::{Refusal, RefusalKind};

impl Membership {
    /// Applies a change. Returns the queues that the catalog must delete as a result.
    pub(in crate::catalog) fn execute(
        &mut self,
        change: &ClusterChange,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
        let state = |it: &Self| (it.members.clone(), it.level, it.replaceable.clone(), it.evicted.clone());
        let before = state(self);
        let to_delete = match *change {
            ClusterChange::Admit { ref name, ref address, disk } => self.admit(name, address, disk, effects)?,
            ClusterChange::Forget(node) => self.forget(node, effects)?,
            ClusterChange::Started { node, boot, ref address } => {
                let member = self.member(node)?;
                member.boot = boot;
                member.address = address.clone();
                member.is_drained = false;
                self.replaceable.remove(&node);
                self.stream_addresses.remove(&node);
                self.classic_queues_on(node, |queue| !queue.durable)
            }
            ClusterChange::Evict(node) => {
                // Format level 1 has no `Return`, so a node that was recorded as evicted would stay so.
                if self.level > FormatLevel::FIRST && self.members.nodes.contains_key(&node) {
                    self.evicted.insert(node);
                }
                self.classic_queues_on(node, |queue| {
                    queue.owner.is_some() || !queue.durable && node != self.proposer.node
                })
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
            ClusterChange::Advertise(node, ref addresses) => {
                self.member(node)?;
                if self.stream_addresses.insert(node, addresses.clone()).as_ref() != Some(addresses) {
                    effects.push(Effect::PlacementChanged(None));
                }
                Vec::new()
            }
            ClusterChange::RemoveOtherMembers => self.remove_other_members(effects),
            ClusterChange::AddReplica(queue, _)
            | ClusterChange::ForceReplica(queue, _)
            | ClusterChange::RemoveReplica(queue, _)
            | ClusterChange::RebuildReplica(queue, _)
            | ClusterChange::Left(queue, _)
            | ClusterChange::Prefer(queue, _) => {
                return self.change_replicas(queue, change, effects).map(|()| Vec::new());
            }
        };
        if state(self) != before {
            effects.push(Effect::PlacementChanged(None));
        }
        Ok(to_delete)
    }

    fn member(&mut self, node: NodeId) -> Result<&mut Member, Refusal> {
        self.members.nodes.get_mut(&node).ok_or_else(|| refusal("the node is no member of the cluster"))
    }

    /// Refuses a node with an empty directory that has a member's name, unless an operator has allowed the replacement:
    /// the member's real directory may just not be mounted. A member that has never started has nothing to lose, and
    /// can always be replaced.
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

    /// Adds a member, and gives it a replica of each queue that has too few. Returns the queues to delete.
    fn admit(
        &mut self,
        name: &Name,
        address: &str,
        disk: u64,
        effects: &mut Vec<Effect>,
    ) -> Result<Vec<PlacedQueue>, Refusal> {
        // At format level 1, members were replaced without an operator's permission. Those entries must have the same
        // effect when they are applied again.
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
        let to_delete = former.map(|former| self.classic_queues_on(former, |queue| !queue.durable));
        if let Some(former) = former {
            self.remove_member(former, node, effects);
        }
        let needs_replica =
            |placement: &QueuePlacement| placement.hosts.replicas.len() < wanted_replicas(&placement.queue.definition);
        for queue in self.queues_where(|placement| needs_replica(placement) && placement.hosts.on(node).is_none()) {
            self.change_hosts(queue.handle.id, effects, |hosts| hosts.add(node));
        }
        Ok(to_delete.unwrap_or_default())
    }

    /// Refuses to remove a running node that has durable classic queues, because their messages would be lost.
    pub fn check_removal(&self, node: NodeId, is_running: bool) -> Result<(), Refusal> {
        if is_running && !self.classic_queues_on(node, |queue| queue.durable && queue.owner.is_none()).is_empty() {
            return Err(refusal("the node has durable classic queues; delete them, or stop the node to give them up"));
        }
        Ok(())
    }

    fn forget(&mut self, node: NodeId, effects: &mut Vec<Effect>) -> Result<Vec<PlacedQueue>, Refusal> {
        self.member(node)?;
        self.check_removal(node, self.proposer.reachable.contains(&node))?;
        let successor = self.members.nodes.keys().copied().find(|other| *other != node);
        let successor = successor.ok_or_else(|| refusal("it is the last node"))?;
        let to_delete = self.classic_queues_on(node, |_| true);
        self.remove_member(node, successor, effects);
        Ok(to_delete)
    }

    /// Makes this node the only member. Durable queues with no copy on this node keep their definitions and start
    /// empty. Returns the queues to delete.
    fn remove_other_members(&mut self, effects: &mut Vec<Effect>) -> Vec<PlacedQueue> {
        let me = self.me;
        let to_delete = self.queues_where(|placement| {
            !placement.queue.definition.durable || placement.queue.definition.owner.is_some()
        });
        self.members.nodes.retain(|node, _| *node == me);
        self.replaceable.clear();
        self.stream_addresses.clear();
        self.evicted.clear();
        for queue in self.queues_where(|_| true) {
            self.change_hosts(queue.handle.id, effects, |hosts| {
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
        to_delete
    }

    /// Removes a member and its replicas. A queue that had no other copy starts empty on `successor`. If `successor` has the
    /// member's name, it also takes over all of the member's other replicas.
    fn remove_member(&mut self, node: NodeId, successor: NodeId, effects: &mut Vec<Effect>) {
        let is_replacement = self.members.name(node) == self.members.name(successor);
        self.members.nodes.remove(&node);
        self.stream_addresses.remove(&node);
        self.evicted.remove(&node);
        self.replaceable.remove(&node);
        for queue in self.queues_where(|placement| placement.hosts.on(node).is_some()) {
            self.change_hosts(queue.handle.id, effects, |hosts| {
                let was_wanted = hosts.replicas.iter().any(|replica| replica.node() == node);
                hosts.replicas.retain(|replica| replica.node() != node);
                hosts.leaving.retain(|replica| replica.node() != node);
                if hosts.started().next().is_none() {
                    hosts.replicas = std::mem::take(&mut hosts.leaving);
                }
                if hosts.replicas.is_empty() {
                    *hosts = QueueHosts::founded_by(&[successor], hosts.generation + 1);
                } else if was_wanted && is_replacement {
                    hosts.add(successor);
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
        let mut hosts = placement.ok_or_else(|| refusal("there is no such quorum queue or stream"))?.hosts.clone();
        let index_of = |node| hosts.replicas.iter().position(|replica| replica.node() == node);
        match *change {
            ClusterChange::AddReplica(_, node) if index_of(node).is_some() => return Ok(()),
            ClusterChange::AddReplica(_, node) if hosts.on(node).is_some() => {
                return Err(refusal("the node's former replica is still being removed"));
            }
            ClusterChange::AddReplica(_, node) => {
                self.member(node)?;
                hosts.add(node);
            }
            ClusterChange::RemoveReplica(_, node) => match index_of(node) {
                None => return Ok(()),
                Some(_) if hosts.started().all(|replica| replica.node() == node) => {
                    return Err(refusal("it is the queue's last replica"));
                }
                Some(index) => hosts.leaving.push(hosts.replicas.remove(index)),
            },
            ClusterChange::RebuildReplica(_, replica) if hosts.can_rebuild(replica) => hosts.rebuild(replica),
            ClusterChange::RebuildReplica(..) => return Err(refusal("the replica cannot be spared now")),
            ClusterChange::Left(_, replica) => hosts.leaving.retain(|leaving| *leaving != replica),
            ClusterChange::ForceReplica(_, node) => {
                hosts.force(hosts.on(node).ok_or_else(|| refusal("the node has no replica of the queue"))?);
            }
            ClusterChange::Prefer(_, node) => {
                let index = index_of(node).ok_or_else(|| refusal("the node has no replica of the queue"))?;
                hosts.replicas[..=index].rotate_right(1);
            }
            _ => {}
        }
        self.change_hosts(queue, effects, |current| *current = hosts);
        Ok(())
    }

    /// Lets `change` edit a queue's hosts, and keeps the loads up to date.
    fn change_hosts(&mut self, queue: QueueId, effects: &mut Vec<Effect>, change: impl FnOnce(&mut QueueHosts)) {
        if let Some(QueuePlacement { queue: placed, mut hosts, .. }) = self.remove(queue) {
            change(&mut hosts);
            debug_assert!(!hosts.replicas.is_empty(), "every queue keeps a host");
            self.add(placed, hosts);
            effects.push(Effect::PlacementChanged(Some(queue)));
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
}

fn refusal(reason: &str) -> Refusal {
    RefusalKind::Conflict.because(reason)
}
