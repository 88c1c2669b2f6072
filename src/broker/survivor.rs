//! Makes a stopped member the only one of its cluster, after the majority has been lost for good.
//!
//! The queues are rewritten first and the catalog last, so a run that is interrupted can be repeated.

use super::member_recovery::{empty_catalog, read_group_records, undecodable};
use super::open_log::{OpenLog, open_logs};
use super::recovery::RecoveryError;
use crate::catalog::{Membership, PlacedQueue};
use crate::cluster::survivor::{self, SurvivingCatalog};
use crate::cluster::{self, ReplicaOwners};
use crate::id::{Name, NodeId};
use crate::store::{self, Disk};

/// What `springhare recover` will do to the other members and to each durable queue.
#[derive(Debug, Default)]
pub struct RecoveryLosses {
    pub removed_members: Vec<Name>,
    /// The queues of which this node has the only copy, and so all messages.
    pub whole: Vec<PlacedQueue>,
    /// The queues whose other replicas may have confirmed messages that this node's replica did not get.
    pub maybe_behind: Vec<PlacedQueue>,
    /// The queues whose replica on this node had not caught up or has been salvaged, and so may lack any message.
    pub incomplete: Vec<PlacedQueue>,
    /// The queues of which this node has no copy. They start empty.
    pub emptied: Vec<PlacedQueue>,
}

/// The logs of a stopped member that is about to become the only one of its cluster.
pub struct Survivor<'a> {
    logs: Vec<OpenLog<'a>>,
    catalog: SurvivingCatalog,
    /// The Raft log of each replica on this node.
    replicas: Vec<(PlacedQueue, cluster::RaftLog)>,
    pub losses: RecoveryLosses,
}

impl<'a> Survivor<'a> {
    /// Reads the logs, and works out what would be lost.
    pub fn open<D: Disk + Send>(
        disks: &'a mut [D],
        node: NodeId,
        config: &store::StoreConfig,
    ) -> Result<Self, RecoveryError> {
        let mut logs = open_logs(disks, config)?;
        let catalog = match read_group(ReplicaOwners::of_catalog().log, &mut logs[0])? {
            (log, true) => SurvivingCatalog::read(log, empty_catalog(node, &logs)).map_err(undecodable(0))?,
            (_, false) => return Err(RecoveryError::IncompleteCatalog),
        };
        let membership =
            catalog.catalog().membership().filter(|membership| membership.members().nodes.contains_key(&node));
        let membership = membership.ok_or(RecoveryError::IncompleteCatalog)?;
        let mut losses = RecoveryLosses::default();
        let mut replicas = Vec::new();
        for (_, other) in membership.members().nodes.iter().filter(|(id, _)| **id != node) {
            losses.removed_members.push(other.name.clone());
        }
        for placement in membership
            .placements()
            .filter(|placement| placement.queue.definition.durable && placement.queue.definition.owner.is_none())
        {
            let queue = placement.queue.clone();
            let handle = queue.handle;
            match placement.hosts.on(node) {
                None => losses.emptied.push(queue),
                Some(_) if !placement.is_replicated => losses.whole.push(queue),
                Some(replica) => {
                    let owner = ReplicaOwners::of(handle.id, replica).log;
                    let (log, is_complete) = read_group(owner, &mut logs[handle.shard.index()])?;
                    replicas.push((queue.clone(), log));
                    match (is_complete, placement.hosts.all().count()) {
                        (false, _) => losses.incomplete.push(queue),
                        (true, 1) => losses.whole.push(queue),
                        (true, _) => losses.maybe_behind.push(queue),
                    }
                }
            }
        }
        Ok(Self { logs, catalog, replicas, losses })
    }

    /// Rewrites the logs so that this node is the only member of the cluster and of each queue's Raft group.
    pub fn remove_other_members(mut self) -> Result<(), RecoveryError> {
        let membership = self.catalog.catalog().membership();
        let replica_of = |membership: &Membership, queue| membership.placement(queue)?.hosts.on(membership.me());
        for (PlacedQueue { handle, .. }, raft_log) in &self.replicas {
            let replica = membership
                .and_then(|membership| replica_of(membership, handle.id))
                .expect("`open` found the replica in this membership");
            let log = &mut self.logs[handle.shard.index()];
            survivor::continue_queue(raft_log, replica, ReplicaOwners::of(handle.id, replica), &mut log.store)
                .map_err(undecodable(log.index))?;
        }
        self.logs.iter_mut().try_for_each(OpenLog::sync)?;
        // Salvaging may have taken the record that marks a log as a member's.
        for log in &mut self.logs {
            cluster::history::raise_write_count(&mut log.store);
        }
        self.catalog.remove_other_members(&mut self.logs[0].store);
        self.logs.iter_mut().try_for_each(OpenLog::sync)
    }
}

/// Reads a Raft log as far as possible. Also returns whether it is complete: it has a base, and no gap after it.
fn read_group(owner: u64, log: &mut OpenLog<'_>) -> Result<(cluster::RaftLog, bool), RecoveryError> {
    let records = read_group_records(owner, log)?;
    cluster::RaftLog::recover_despite_gaps(owner, records).map_err(undecodable(log.index))
}
