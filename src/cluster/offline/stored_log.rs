//! A Raft log as a backup reads it: with no group running, and past any gap that damage has left.
//!
//! Every entry counts as committed. A node hears of a commit only later and stores that later still, so an entry that
//! it does not know to be committed may have been confirmed all the same.

use std::io;

use raft::Storage;

use super::survivor::SurvivingCatalog;
use crate::catalog::Catalog;
use crate::cluster::encoding::FormatError;
use crate::cluster::raft::{RaftLog, ReplicaOwners, batch_of};
use crate::store::replay::ReplayPlan;
use crate::store::{Disk, Store, replay};

/// The Raft log of one replica, read from the disk of a stopped node.
pub struct StoredLog {
    owners: ReplicaOwners,
    log: RaftLog,
    /// Whether the store has any record of the log.
    pub exists: bool,
    /// Whether the log has a base, and no gap after the base.
    pub is_complete: bool,
    /// How many of the log's records are damaged.
    pub unreadable: u64,
}

impl StoredLog {
    pub fn read(owners: ReplicaOwners, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Self> {
        let mut records = Vec::new();
        let mut unreadable = 0;
        for (lane_id, _) in Vec::from_iter(store.lanes_of(owners.log)) {
            unreadable += store.read_each(lane_id, disk, |record| records.push((lane_id.lane, record)))?;
        }
        let exists = !records.is_empty() || unreadable > 0;
        let (log, is_complete) = RaftLog::recover_despite_gaps(owners.log, records)
            .map_err(|error| io::Error::other(format!("a record of the cluster cannot be decoded: {error}")))?;
        Ok(Self { owners, log, exists, is_complete, unreadable })
    }

    pub fn has_base(&self) -> bool {
        self.log.base().index > 0
    }

    /// The term and the index of its last entry, by which Raft compares logs. Both are 0 for an empty log.
    pub fn last_entry(&self) -> (u64, u64) {
        let index = self.log.last_index().unwrap_or(0);
        (self.log.term(index).unwrap_or(0), index)
    }

    /// Brings a queue's contents up to the last entry.
    pub fn replay(&mut self, store: &mut Store) {
        let batches = self.log.since_base(u64::MAX).map(batch_of);
        let readable = batches.clone().filter(|batch| replay::is_readable(*batch));
        let mut plan = ReplayPlan::default();
        let planned = readable.clone().filter(|batch| plan.add(0, *batch)).count();
        self.unreadable += (batches.count() - planned) as u64;
        plan.carry_out(store, self.owners.contents, readable, std::iter::empty());
    }

    /// Applies the catalog's log to `empty`, which is the catalog of a member that has yet to hear of anything.
    pub fn into_catalog(self, empty: Catalog) -> Result<Catalog, FormatError> {
        Ok(SurvivingCatalog::read(self.log, empty)?.catalog().duplicate())
    }
}
