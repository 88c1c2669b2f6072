//! Makes a stopped member the only one of its cluster, after the majority has been lost for good.
//!
//! The queues are rewritten first and the catalog last, so a run that is interrupted can be repeated.

use super::membership::{empty_catalog, read_group_records, undecodable};
use super::recovery::{self, Log, RecoveryError};
use crate::catalog::{PlacedQueue, Roster};
use crate::cluster::survivor::{self, SurvivingCatalog};
use crate::cluster::{self, Owners};
use crate::id::{Name, NodeId};
use crate::store::{self, Disk};

/// What going on alone means for the members and for the durable queues.
#[derive(Debug, Default)]
pub struct Losses {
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
    replicas: Vec<(PlacedQueue, cluster::Log)>,
    pub losses: Losses,
}

impl<'a> Survivor<'a> {
    /// Reads the logs, and finds out what would be lost.
    pub fn open<D: Disk + Send>(
        disks: &'a mut [D],
        node: NodeId,
        config: &store::Config,
    ) -> Result<Self, RecoveryError> {
        let mut logs = recovery::open_logs(disks, config)?;
        let catalog = match read_group(Owners::of_catalog().log, &mut logs[0])? {
            (log, true) => SurvivingCatalog::read(log, empty_catalog(node, &logs)).map_err(undecodable(0))?,
            (_, false) => return Err(RecoveryError::IncompleteCatalog),
        };
        let roster = catalog.catalog().roster().filter(|roster| roster.members().nodes.contains_key(&node));
        let roster = roster.ok_or(RecoveryError::IncompleteCatalog)?;
        let (mut losses, mut replicas) = (Losses::default(), Vec::new());
        for (_, other) in roster.members().nodes.iter().filter(|(id, _)| **id != node) {
            losses.removed_members.push(other.name.clone());
        }
        for site in roster.sites().filter(|it| it.queue.definition.durable && it.queue.definition.owner.is_none()) {
            let (queue, handle) = (site.queue.clone(), site.queue.handle);
            match site.hosts.on(node) {
                None => losses.emptied.push(queue),
                Some(_) if !site.is_replicated => losses.whole.push(queue),
                Some(replica) => {
                    let owner = Owners::of(handle.id, replica).log;
                    let (log, is_complete) = read_group(owner, &mut logs[handle.shard.index()])?;
                    replicas.push((queue.clone(), log));
                    match (is_complete, site.hosts.all().count()) {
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
        let roster = self.catalog.catalog().roster();
        let replica_of = |roster: &Roster, queue| roster.site(queue)?.hosts.on(roster.me());
        for (PlacedQueue { handle, .. }, raft_log) in &self.replicas {
            let replica = roster.and_then(|it| replica_of(it, handle.id)).expect("the queue was found in this roster");
            let log = &mut self.logs[handle.shard.index()];
            survivor::continue_queue(raft_log, replica, Owners::of(handle.id, replica), &mut log.store)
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
fn read_group(owner: u64, log: &mut Log<'_>) -> Result<(cluster::Log, bool), RecoveryError> {
    let records = read_group_records(owner, log)?;
    cluster::Log::recover_despite_gaps(owner, records).map_err(undecodable(log.index))
}
