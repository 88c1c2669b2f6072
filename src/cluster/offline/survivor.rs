//! Rewrites the Raft logs of a stopped member, so that it can go on as the only member of its cluster.
//!
//! Every entry that the member has counts as committed, since a lost majority may have committed any of them.

use crate::catalog::{Catalog, Change, ClusterChange, FormatLevel};
use crate::cluster::catalog::CatalogStateMachine;
use crate::cluster::encoding::FormatError;
use crate::cluster::raft::{RaftLog, ReplicaOwners};
use crate::cluster::replica::ReplicaState;
use crate::id::ReplicaId;
use crate::store::Store;

/// The catalog after all entries of the member's log.
pub struct SurvivingCatalog {
    log: RaftLog,
    state_machine: CatalogStateMachine,
}

impl SurvivingCatalog {
    /// Applies all entries of `log` to `catalog`, which must be empty.
    pub fn read(log: RaftLog, catalog: Catalog) -> Result<Self, FormatError> {
        let mut state_machine = CatalogStateMachine::new(catalog, FormatLevel::LATEST);
        state_machine.restore(log.base().index, &log.base().state)?;
        for entry in log.since_base(u64::MAX) {
            state_machine.apply(entry)?;
        }
        Ok(Self { log, state_machine })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.state_machine.catalog
    }

    /// Removes all other members, and makes this one the only voter of the catalog's group.
    pub fn remove_other_members(mut self, store: &mut Store) {
        let change = Change::Cluster(ClusterChange::RemoveOtherMembers);
        self.state_machine.catalog.apply(&change).expect("a member's catalog does not refuse this");
        let me = ReplicaId::new(self.state_machine.membership().me(), 0);
        store.atomically(|store| self.log.continued_alone(me, self.state_machine.save(), store));
    }
}

/// Makes `survivor` the only voter of its queue's group.
pub fn continue_queue(
    log: &RaftLog,
    survivor: ReplicaId,
    owners: ReplicaOwners,
    store: &mut Store,
) -> Result<(), FormatError> {
    ReplicaState::remove_other_members(log, survivor, owners, store).map(drop)
}
