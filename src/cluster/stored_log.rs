//! A Raft log as a backup reads it: with no group running, and past any gap that damage has left.
//!
//! Every entry counts as committed. A node hears of a commit only later and stores that later still, so an entry that it
//! does not know to be committed may have been confirmed all the same.

use std::io;

use raft::Storage;

use super::format::FormatError;
use super::log::{RaftLog, ReplicaOwners};
use super::survivor::SurvivingCatalog;
use crate::catalog::Catalog;
use crate::store::{Disk, Store, replay};

pub struct StoredLog {
    owners: ReplicaOwners,
    log: RaftLog,
    /// Whether the store has any record of it.
    pub exists: bool,
    /// Whether it has a base, and no gap after that.
    pub is_complete: bool,
    /// How many of its records are damaged.
    pub unreadable: u64,
}

impl StoredLog {
    pub fn read(owners: ReplicaOwners, store: &mut Store, disk: &mut dyn Disk) -> io::Result<Self> {
        let (mut records, mut unreadable) = (Vec::new(), 0);
        for (stream, _) in Vec::from_iter(store.streams_of(owners.log)) {
            unreadable += store.read_each(stream, disk, |record| records.push((stream.lane, record)))?;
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
        let texts = self.log.since_base(u64::MAX).map(|entry| &*entry.data);
        let malformed = texts.clone().filter(|text| !replay::is_readable(text)).count();
        replay::replay(store, self.owners.contents, texts.filter(|text| replay::is_readable(text)));
        self.unreadable += malformed as u64;
    }

    /// For the catalog's log. `empty` is the catalog of a member that has yet to hear of anything.
    pub fn into_catalog(self, empty: Catalog) -> Result<Catalog, FormatError> {
        Ok(SurvivingCatalog::read(self.log, empty)?.catalog().duplicate())
    }
}
