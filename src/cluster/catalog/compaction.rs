//! Decides when the catalog's Raft log gets a new base. A large snapshot is encoded and written over many turns.

use std::collections::BTreeSet;

use bytes::Bytes;
use raft::prelude::ConfState;

use super::snapshot_encoder::EncodedSnapshot;
use super::state_machine::CatalogStateMachine;
use crate::cluster::peer::PeerOutbox;
use crate::cluster::raft::RaftGroup;
use crate::id::{Millis, ReplicaId};
use crate::store::Store;

/// The entries are compacted when they are larger than both the base and this.
pub const LEAST_LOG_BYTES: usize = 256 << 10;
const DEFINITIONS_PER_STEP: usize = 1024;

/// A snapshot that is being encoded: the entry that it stands for, and the group's members at that entry.
struct PendingSnapshot {
    index: u64,
    members: ConfState,
    /// The followers that get the snapshot when it is whole.
    lagging_followers: BTreeSet<ReplicaId>,
}

/// Takes snapshots of the catalog, to shorten its Raft log and for followers that lag.
#[derive(Default)]
pub struct CatalogCompaction {
    /// The size of the entries that have been applied since the last snapshot began.
    log_bytes: usize,
    under_way: Option<PendingSnapshot>,
    /// The followers that wait for the next snapshot, since an earlier one may not list them as members.
    lagging_followers: BTreeSet<ReplicaId>,
}

impl CatalogCompaction {
    pub fn count_applied(&mut self, bytes: usize) {
        self.log_bytes += bytes;
    }

    /// Whether there is work to do, and the disk has room for it.
    pub fn can_continue(&self, store: &Store) -> bool {
        let has_work = self.under_way.is_some() || !self.lagging_followers.is_empty();
        has_work && store.unwritten_bytes() < store.unwritten_limit_bytes()
    }

    /// Drops the snapshot under way, because the log has got a newer base from the leader.
    pub fn abandon(&mut self) {
        *self = Self::default();
    }

    /// Takes one step, and returns how many definitions it has encoded.
    pub fn run(
        &mut self,
        group: &mut RaftGroup,
        state_machine: &mut CatalogStateMachine,
        now: Millis,
        store: &mut Store,
        peer_outbox: &mut PeerOutbox,
    ) -> usize {
        while let Some(follower) = group.next_lagging_follower(now, peer_outbox, |_| true) {
            self.lagging_followers.insert(follower);
        }
        let base_bytes = group.log().base().state.len();
        let is_due = self.log_bytes > LEAST_LOG_BYTES.max(base_bytes) || !self.lagging_followers.is_empty();
        if is_due && self.under_way.is_none() && !state_machine.catalog.needs_cleanup() {
            let index = group.applied();
            let lagging_followers = std::mem::take(&mut self.lagging_followers);
            if index > group.log().base().index && index >= state_machine.index {
                state_machine.begin_snapshot(base_bytes + std::mem::take(&mut self.log_bytes));
                self.under_way = Some(PendingSnapshot { index, members: group.configuration(), lagging_followers });
            } else {
                self.send_base(lagging_followers, now, group, peer_outbox);
            }
        }
        if !self.can_continue(store) {
            return 0;
        }
        let mut left = DEFINITIONS_PER_STEP;
        match state_machine.encode_snapshot_step(&mut left) {
            None => {}
            Some(EncodedSnapshot::SoFar(state)) => group.write_next_base_so_far(state, store),
            Some(EncodedSnapshot::Whole(state)) => {
                let PendingSnapshot { index, members, lagging_followers } =
                    self.under_way.take().expect("it has begun the snapshot");
                group.compact_to(index, members, state.into(), store);
                self.send_base(lagging_followers, now, group, peer_outbox);
            }
        }
        DEFINITIONS_PER_STEP - left
    }

    fn send_base(
        &mut self,
        lagging_followers: BTreeSet<ReplicaId>,
        now: Millis,
        group: &mut RaftGroup,
        peer_outbox: &mut PeerOutbox,
    ) {
        for follower in lagging_followers {
            self.lagging_followers.remove(&follower);
            if group.needs_snapshot(follower) {
                group.postpone_snapshot_offer(follower, now);
                group.send_snapshot(follower, Vec::new(), Bytes::new(), peer_outbox);
            }
        }
    }
}
