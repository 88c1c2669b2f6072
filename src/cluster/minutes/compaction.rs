//! When the catalog's Raft log gets a new base. A large one is encoded and written over many turns.

use std::collections::BTreeSet;

use raft::prelude::ConfState;

use super::Minutes;
use super::snapshot_encoder::Encoded;
use crate::cluster::group::Group;
use crate::cluster::post::Post;
use crate::id::{Millis, ReplicaId};
use crate::store::Store;

/// The entries are folded into the base when they outweigh both that and this.
pub const LEAST_LOG_BYTES: usize = 256 << 10;
const DEFINITIONS_PER_STEP: usize = 1024;

/// The entry that a snapshot stands for, with the group's members at that time.
struct UnderWay {
    index: u64,
    members: ConfState,
    /// The followers that get the snapshot when it is whole.
    laggards: BTreeSet<ReplicaId>,
}

#[derive(Default)]
pub struct CatalogCompaction {
    /// The weight of the entries that have been applied since the last snapshot began.
    pub log_bytes: usize,
    under_way: Option<UnderWay>,
    /// The followers that wait for the next snapshot, since an earlier one may not list them as members.
    laggards: BTreeSet<ReplicaId>,
}

impl CatalogCompaction {
    pub fn can_go_on(&self, store: &Store) -> bool {
        let has_work = self.under_way.is_some() || !self.laggards.is_empty();
        has_work && store.unwritten_bytes() < store.unwritten_limit_bytes()
    }

    /// The log has got a newer base from the leader.
    pub fn abandon(&mut self) {
        *self = Self::default();
    }

    /// Takes one step, and returns how many definitions it has encoded.
    pub fn run(
        &mut self,
        group: &mut Group,
        minutes: &mut Minutes,
        now: Millis,
        store: &mut Store,
        post: &mut Post,
    ) -> usize {
        while let Some(laggard) = group.next_laggard(now, post, |_| true) {
            self.laggards.insert(laggard);
        }
        let base_bytes = group.log().base().state.len();
        let is_due = self.log_bytes > LEAST_LOG_BYTES.max(base_bytes) || !self.laggards.is_empty();
        if is_due && self.under_way.is_none() && !minutes.catalog.needs_sweep() {
            let (index, laggards) = (group.applied(), std::mem::take(&mut self.laggards));
            if index > group.log().base().index && index >= minutes.index {
                minutes.begin_snapshot(base_bytes + std::mem::take(&mut self.log_bytes));
                self.under_way = Some(UnderWay { index, members: group.configuration(), laggards });
            } else {
                self.send_base(laggards, now, group, post);
            }
        }
        if !self.can_go_on(store) {
            return 0;
        }
        let mut left = DEFINITIONS_PER_STEP;
        match minutes.encoder.step(&mut left) {
            None => {}
            Some(Encoded::SoFar(state)) => group.write_next_base_so_far(state, store),
            Some(Encoded::Whole(state)) => {
                let UnderWay { index, members, laggards } = self.under_way.take().expect("it has begun the snapshot");
                group.compact_to(index, members, state.into(), store);
                self.send_base(laggards, now, group, post);
            }
        }
        DEFINITIONS_PER_STEP - left
    }

    fn send_base(&mut self, laggards: BTreeSet<ReplicaId>, now: Millis, group: &mut Group, post: &mut Post) {
        for laggard in laggards {
            self.laggards.remove(&laggard);
            if group.needs_snapshot(laggard) {
                group.note_catching_up(laggard, now);
                group.send_snapshot(laggard, Vec::new(), Default::default(), post);
            }
        }
    }
}
