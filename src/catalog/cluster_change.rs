//! The changes that only a cluster's catalog accepts.

use super::{FormatLevel, StreamAddresses};
use crate::id::{Name, NodeId, QueueId, ReplicaId};

/// A change to the cluster's members, or to the replicas of one queue.
#[derive(Clone, Debug)]
pub enum ClusterChange {
    /// Adds a member. If a member has this name and another data directory, the new one replaces it, provided that
    /// [`Membership::check_admission`] allows that.
    Admit {
        name: Name,
        address: String,
        disk: u64,
    },
    /// Removes a member, and deletes its classic queues.
    Forget(NodeId),
    /// A member has started, so its transient classic queues are gone.
    Started {
        node: NodeId,
        boot: u64,
        address: String,
    },
    /// A member's connections are gone, and with them its exclusive queues. If another node proposes this, the member's
    /// transient queues are deleted too.
    Evict(NodeId),
    /// Puts a member into maintenance mode, or takes it out.
    Drain(NodeId, bool),
    AddReplica(QueueId, NodeId),
    RemoveReplica(QueueId, NodeId),
    /// This replica has damaged records. It leaves its group, and then its node gets a new one that starts empty.
    RebuildReplica(QueueId, ReplicaId),
    /// The queue's Raft group has finished removing this replica.
    Left(QueueId, ReplicaId),
    /// Makes this node the queue's preferred leader.
    Prefer(QueueId, NodeId),
    /// Every member has reported this level or a higher one.
    RaiseLevel(FormatLevel),
    /// An operator has declared the member's data lost, so an empty node may replace it. That holds until the member
    /// starts again.
    AllowReplacement(NodeId),
    /// The queue has lost its majority for good, and continues with what its replica on this node has.
    ForceReplica(QueueId, NodeId),
    /// A node that was evicted has a lease again.
    Return(NodeId),
    /// The cluster has lost its majority for good, and this node continues as its only member.
    RemoveOtherMembers,
    /// Says where clients of the stream protocol reach a member. That holds until the member starts again.
    Advertise(NodeId, StreamAddresses),
}

/// The node that proposed a change, and the nodes that it could reach at the time.
#[derive(Clone, Debug, Default)]
pub struct ProposingNode {
    pub node: NodeId,
    pub reachable: Vec<NodeId>,
}
