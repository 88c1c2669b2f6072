//! What an operator is shown of the cluster, as one node sees it.

use crate::id::{Millis, NodeId, QueueId};

/// The state of one Raft group, as one of its replicas sees it.
#[derive(Clone, Debug)]
pub struct GroupFacts {
    pub queue: QueueId,
    pub leader: Option<NodeId>,
    pub term: u64,
    pub last_index: u64,
    /// The last entry that this replica has synced.
    pub last_written_index: u64,
    pub commit_index: u64,
    pub applied_index: u64,
    /// The last entry that the base of the Raft log covers.
    pub snapshot_index: u64,
    /// How long a recent entry took from its append to its commit. It is 0 unless this replica leads.
    pub commit_latency: Millis,
    /// The memory that the entries of the Raft log take.
    pub log_bytes: usize,
    /// All replicas of the group, this node's included.
    pub peers: Vec<PeerFacts>,
}

/// The state of one replica in a [`GroupFacts`].
#[derive(Clone, Copy, Debug)]
pub struct PeerFacts {
    pub node: NodeId,
    pub is_voter: bool,
    pub is_reachable: bool,
    /// How many committed entries the replica is not known to have synced. Only the leader can tell.
    pub lag: Option<u64>,
}

/// One node's lease, links and view of the catalog's Raft group.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub has_lease: bool,
    /// The nodes to which a link is up, and this node itself.
    pub reachable: Vec<NodeId>,
    pub catalog: GroupFacts,
}
