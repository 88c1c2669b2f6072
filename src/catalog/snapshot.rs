//! The whole catalog of a cluster as one value, which is what a snapshot of its Raft group holds.

use std::collections::BTreeMap;

use super::{Definition, FormatLevel, Members, QueueHosts, StreamAddresses};
use crate::id::{NodeId, QueueId};

/// The whole catalog of a cluster. `definitions` has each entry after the entries that it depends on.
#[derive(Debug)]
pub struct CatalogSnapshot {
    pub(crate) next_queue_id: u64,
    pub(crate) members: Members,
    pub(crate) hosts: Vec<(QueueId, QueueHosts)>,
    pub(crate) definitions: Vec<Definition>,
    pub(crate) additions: SnapshotAdditions,
}

/// The fields of a snapshot that the format of level 1 has no place for, and that are encoded apart from the rest.
#[derive(Debug, Default)]
pub struct SnapshotAdditions {
    /// The cluster's format level.
    pub(crate) level: FormatLevel,
    /// The members that an operator has allowed a node with the same name and an empty directory to replace.
    pub(crate) replaceable: Vec<NodeId>,
    /// The members that the others have evicted, and that have not come back.
    pub(crate) evicted: Vec<NodeId>,
    /// [`QueueHosts::forced_at`] of each queue that has been forced.
    pub(crate) forced_at: Vec<(QueueId, u64)>,
    /// These follow the other additions, unless there are none.
    pub(crate) stream_addresses: BTreeMap<NodeId, StreamAddresses>,
}
