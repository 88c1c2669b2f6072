//! What an operator is shown of the cluster, as one node sees it.

use crate::id::{NodeId, QueueId};

#[derive(Clone, Debug)]
pub struct GroupFacts {
    pub queue: QueueId,
    pub leader: Option<NodeId>,
    pub term: u64,
    pub last_index: u64,
    pub commit_index: u64,
    /// This node among them.
    pub peers: Vec<PeerFacts>,
}

#[derive(Clone, Copy, Debug)]
pub struct PeerFacts {
    pub node: NodeId,
    pub is_voter: bool,
    pub is_reachable: bool,
    /// The committed entries that it is not known to have synced. Only the leader can tell.
    pub lag: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub has_lease: bool,
    /// This node among them.
    pub reachable: Vec<NodeId>,
    pub catalog: GroupFacts,
}
