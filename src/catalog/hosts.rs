//! The nodes that are meant to have one queue.

use wire::value::Value;

use super::{Members, QueueDefinition, arguments};
use crate::id::{NodeId, ReplicaId};
use crate::limits;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueHosts {
    /// The first is meant to lead. A queue that is not replicated has one.
    pub replicas: Vec<ReplicaId>,
    /// No longer wanted, but still in the group.
    pub leaving: Vec<ReplicaId>,
    /// Those that the group began with. All others begin with a snapshot.
    pub founders: Vec<ReplicaId>,
    /// That of the latest replica.
    pub generation: u64,
    /// If the group has been forced to go on without a majority, the replicas below this generation count no more,
    /// except for the one founder. Otherwise 0.
    pub forced_at: u64,
}

impl QueueHosts {
    pub(super) fn founded_by(nodes: &[NodeId], generation: u64) -> Self {
        let replicas = Vec::from_iter(nodes.iter().map(|node| ReplicaId::new(*node, generation)));
        Self { founders: replicas.clone(), replicas, leaving: Vec::new(), generation, forced_at: 0 }
    }

    /// For a queue that `founder` had as a single node.
    pub(super) fn grown(queue: &QueueDefinition, founder: NodeId, members: &Members) -> Self {
        let mut hosts = Self::founded_by(&[founder], 0);
        let others = members.nodes.keys().filter(|node| **node != founder);
        others.take(wanted_replicas(queue) - 1).for_each(|node| hosts.add(*node));
        hosts
    }

    /// Makes `survivor` the only founder. All other replicas begin anew, and are copied from it.
    pub(super) fn force(&mut self, survivor: ReplicaId) {
        let others = std::mem::replace(&mut self.replicas, vec![survivor]);
        self.generation += 1;
        (self.leaving, self.founders, self.forced_at) = (Vec::new(), vec![survivor], self.generation);
        for other in others.into_iter().filter(|other| *other != survivor) {
            self.add(other.node());
        }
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

    pub(super) fn add(&mut self, node: NodeId) {
        self.generation += 1;
        self.replicas.push(ReplicaId::new(node, self.generation));
    }
}

pub(super) fn wanted_replicas(queue: &QueueDefinition) -> usize {
    let asked = arguments::QUORUM_INITIAL_GROUP_SIZE.of(queue).and_then(Value::as_integer);
    if queue.is_replicated() { asked.map_or(limits::REPLICAS, |count| count as usize) } else { 1 }
}
