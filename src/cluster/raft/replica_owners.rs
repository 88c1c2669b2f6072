//! The owner ids under which a replica keeps its lanes in the shard's store.

use crate::cluster::peer::CATALOG;
use crate::id::{QueueId, ReplicaId};

/// The owners of a replica's lanes. No two replicas that a node ever has of one queue share an owner.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaOwners {
    /// The owner of the Raft log's lanes.
    pub log: u64,
    /// The owner of the lanes with the queue's messages. For a founder this is the queue's id, as on a single node.
    pub contents: u64,
}

impl ReplicaOwners {
    const QUEUE_BITS: u32 = 44;
    const GENERATIONS: u64 = 1 << 17;
    const LOG: u64 = 1 << 62;

    pub fn of(queue: QueueId, replica: ReplicaId) -> Self {
        let contents = (replica.generation() % Self::GENERATIONS) << Self::QUEUE_BITS | queue.0;
        Self { log: Self::LOG | contents, contents }
    }

    /// Returns the pair to which `owner` belongs, as either of the two.
    pub fn including(owner: u64) -> Self {
        Self { log: Self::LOG | owner, contents: owner & !Self::LOG }
    }

    pub fn of_catalog() -> Self {
        Self::of(CATALOG, ReplicaId(0))
    }

    pub fn queue(owner: u64) -> QueueId {
        QueueId(owner % (1 << Self::QUEUE_BITS))
    }
}
