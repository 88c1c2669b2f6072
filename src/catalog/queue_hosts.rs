//! Which nodes should host one queue.

use wire::value::Value;

use super::{EffectivePolicies, Members, QueueDefinition, QueueKind, arguments};
use crate::id::{NodeId, ReplicaId};
use crate::limits;

/// The replicas that a queue should have, and what its Raft group needs to know of its history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueHosts {
    /// The wanted replicas, with the preferred leader first. It is never empty, and a queue that is not replicated has
    /// one.
    pub replicas: Vec<ReplicaId>,
    /// The replicas that are no longer wanted, but are still in the Raft group.
    pub leaving: Vec<ReplicaId>,
    /// The replicas that the group started with. Every other replica starts from a snapshot.
    pub founders: Vec<ReplicaId>,
    /// The generation of the newest replica.
    pub generation: u64,
    /// The generation at which the group was last forced to continue without a majority, or 0 if it never was. Replicas
    /// of earlier generations no longer count, except for the one founder.
    pub forced_at: u64,
}

impl QueueHosts {
    pub(super) fn founded_by(nodes: &[NodeId], generation: u64) -> Self {
        let replicas = Vec::from_iter(nodes.iter().map(|node| ReplicaId::new(*node, generation)));
        Self { founders: replicas.clone(), replicas, leaving: Vec::new(), generation, forced_at: 0 }
    }

    /// The hosts of a queue that `founder` had as a single node, before it grew into a cluster.
    pub(super) fn grown(queue: &QueueDefinition, founder: NodeId, members: &Members) -> Self {
        let mut hosts = Self::founded_by(&[founder], 0);
        let others = members.nodes.keys().filter(|node| **node != founder);
        for node in others.take(wanted_replicas(queue) - 1) {
            hosts.add(*node);
        }
        hosts
    }

    /// Makes `survivor` the only founder. All other replicas start empty, and are copied from it.
    pub(super) fn force(&mut self, survivor: ReplicaId) {
        let others = std::mem::replace(&mut self.replicas, vec![survivor]);
        self.generation += 1;
        self.leaving = Vec::new();
        self.founders = vec![survivor];
        self.forced_at = self.generation;
        for other in others.into_iter().filter(|other| other.node() != survivor.node()) {
            self.add(other.node());
        }
    }

    /// The preferred leader, or the only host of a queue that is not replicated.
    pub fn first(&self) -> NodeId {
        self.replicas[0].node()
    }

    pub fn all(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.replicas.iter().chain(&self.leaving).copied()
    }

    /// The replica on `node`, including one that is leaving. A replica that is rebuilt counts until it has left.
    pub fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.leaving.iter().chain(&self.replicas).copied().find(|replica| replica.node() == node)
    }

    /// The wanted replicas that exist. The successor of a rebuilt replica does not, until another leader has removed that one.
    pub(super) fn started(&self) -> impl Iterator<Item = ReplicaId> {
        self.replicas.iter().copied().filter(|replica| self.on(replica.node()) == Some(*replica))
    }

    /// Whether two other replicas would remain. With only one, any damage that it has elsewhere would become a loss.
    pub fn can_rebuild(&self, replica: ReplicaId) -> bool {
        self.replicas.contains(&replica) && self.replicas.len() > 2 && self.leaving.is_empty()
    }

    pub(super) fn rebuild(&mut self, replica: ReplicaId) {
        self.replicas.retain(|other| *other != replica);
        self.add(replica.node());
        self.leaving.push(replica);
    }

    pub(super) fn add(&mut self, node: NodeId) {
        debug_assert!(self.on(node).is_none(), "a node has at most one replica of a queue");
        self.generation += 1;
        self.replicas.push(ReplicaId::new(node, self.generation));
    }
}

/// How many replicas a queue should have if the cluster has enough nodes. A node that joins makes up for missing ones.
pub(super) fn wanted_replicas(queue: &QueueDefinition) -> usize {
    let asked = arguments::QUORUM_INITIAL_GROUP_SIZE.of(queue).or_else(|| arguments::INITIAL_CLUSTER_SIZE.of(queue));
    let count = asked.and_then(Value::as_integer).map_or(limits::REPLICAS, |count| count as usize);
    if queue.is_replicated() { count } else { 1 }
}

/// The most replicas that a new queue gets. As in RabbitMQ, a stream gets one on every node unless it is told otherwise.
pub(super) fn initial_replicas(queue: &QueueDefinition, policies: &EffectivePolicies) -> usize {
    if queue.kind() != QueueKind::Stream {
        return wanted_replicas(queue);
    }
    let asked = policies.resolve(&arguments::INITIAL_CLUSTER_SIZE, queue).and_then(Value::as_integer);
    asked.map_or(limits::NODES, |count| count as usize)
}
