//! Rewrites the Raft logs of a stopped member, so that it can go on as the only member of its cluster.
//!
//! Every entry that the member has counts as committed, since a lost majority may have committed any of them.

use super::format::FormatError;
use super::log::{RaftLog, ReplicaOwners};
use super::minutes::Minutes;
use super::replica_state::ReplicaState;
use crate::catalog::{Catalog, Change, ClusterChange, FormatLevel};
use crate::id::ReplicaId;
use crate::store::Store;

/// The catalog after all entries of the member's log.
pub struct SurvivingCatalog {
    log: RaftLog,
    minutes: Minutes,
}

impl SurvivingCatalog {
    /// `catalog` is an empty one.
    pub fn read(log: RaftLog, catalog: Catalog) -> Result<Self, FormatError> {
        let mut minutes = Minutes::new(catalog, FormatLevel::LATEST);
        minutes.restore(log.base().index, &log.base().state)?;
        for entry in log.since_base(u64::MAX) {
            minutes.apply(entry)?;
        }
        Ok(Self { log, minutes })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.minutes.catalog
    }

    /// Removes all other members, and makes this one the only voter of the catalog's group.
    pub fn go_on_alone(mut self, store: &mut Store) {
        let change = Change::Cluster(ClusterChange::GoOnAlone);
        self.minutes.catalog.apply(&change).expect("a member's catalog does not refuse this");
        let me = ReplicaId::new(self.minutes.membership().me(), 0);
        store.atomically(|store| self.log.continued_alone(me, self.minutes.save(), store));
    }
}

/// Makes `survivor` the only voter of its queue's group.
pub fn continue_queue(
    log: &RaftLog,
    survivor: ReplicaId,
    owners: ReplicaOwners,
    store: &mut Store,
) -> Result<(), FormatError> {
    ReplicaState::go_on_alone(log, survivor, owners, store).map(drop)
}
