//! Makes a stopped member the only one of its cluster, after the majority has been lost for good.
//!
//! The queues are rewritten first and the catalog last, so a run that is interrupted can be repeated.

use super::membership::{empty_catalog, read_group_records, undecodable};
use super::recovery::{self, Log, RecoveryError};
use crate::catalog::{Membership, PlacedQueue};
use crate::cluster::survivor::{self, SurvivingCatalog};
use crate::cluster::{self, ReplicaOwners};
use crate::id::{Name, NodeId};
use crate::store::{self, Disk};

/// What going on alone means for the members and for the durable queues.
#[derive(Debug, Default)]
pub struct RecoveryLosses {
    pub removed_members: Vec<Name>,
    /// This node has the only copy of these, and so all of their messages.
    pub whole: Vec<PlacedQueue>,
    /// Other replicas may have confirmed messages that this node's replica had yet to get.
    pub maybe_behind: Vec<PlacedQueue>,
    /// This node's replica had not caught up, or has been salvaged, so it may lack any message.
    pub incomplete: Vec<PlacedQueue>,
    /// This node has no copy of these.
    pub emptied: Vec<PlacedQueue>,
}

pub struct Survivor<'a> {
    logs: Vec<Log<'a>>,
    catalog: SurvivingCatalog,
    /// The Raft log of each replica on this node.
    replicas: Vec<(PlacedQueue, cluster::RaftLog)>,
    pub losses: RecoveryLosses,
}

impl<'a> Survivor<'a> {
    /// Reads the logs, and finds out what would be lost.
    pub fn open<D: Disk + Send>(
        disks: &'a mut [D],
        node: NodeId,
        config: &store::StoreConfig,
    ) -> Result<Self, RecoveryError> {
        let mut logs = recovery::open_logs(disks, config)?;
        let catalog = match read_group(ReplicaOwners::of_catalog().log, &mut logs[0])? {
            (log, true) => SurvivingCatalog::read(log, empty_catalog(node, &logs)).map_err(undecodable(0))?,
            (_, false) => return Err(RecoveryError::IncompleteCatalog),
        };
        let membership =
            catalog.catalog().membership().filter(|membership| membership.members().nodes.contains_key(&node));
        let membership = membership.ok_or(RecoveryError::IncompleteCatalog)?;
        let (mut losses, mut replicas) = (RecoveryLosses::default(), Vec::new());
        for (_, other) in membership.members().nodes.iter().filter(|(id, _)| **id != node) {
            losses.removed_members.push(other.name.clone());
        }
        for placement in
            membership.placements().filter(|it| it.queue.definition.durable && it.queue.definition.owner.is_none())
        {
            let (queue, handle) = (placement.queue.clone(), placement.queue.handle);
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

    pub fn go_on_alone(mut self) -> Result<(), RecoveryError> {
        let membership = self.catalog.catalog().membership();
        let replica_of = |membership: &Membership, queue| membership.placement(queue)?.hosts.on(membership.me());
        for (PlacedQueue { handle, .. }, raft_log) in &self.replicas {
            let replica =
                membership.and_then(|it| replica_of(it, handle.id)).expect("the queue was found in this roster");
            let log = &mut self.logs[handle.shard.index()];
            survivor::continue_queue(raft_log, replica, ReplicaOwners::of(handle.id, replica), &mut log.store)
                .map_err(undecodable(log.index))?;
        }
        self.logs.iter_mut().try_for_each(Log::sync)?;
        // Salvaging may have taken the record that marks a log as a member's.
        for log in &mut self.logs {
            cluster::history::raise_write_count(&mut log.store);
        }
        self.catalog.go_on_alone(&mut self.logs[0].store);
        self.logs.iter_mut().try_for_each(Log::sync)
    }
}

/// Also returns whether the Raft log has a base, and no gap after it.
fn read_group(owner: u64, log: &mut Log<'_>) -> Result<(cluster::RaftLog, bool), RecoveryError> {
    let records = read_group_records(owner, log)?;
    cluster::RaftLog::recover_despite_gaps(owner, records).map_err(undecodable(log.index))
}
