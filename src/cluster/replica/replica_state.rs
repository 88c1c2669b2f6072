//! What the entries of a queue's Raft log lead to, apart from the messages in the replica's lanes.

use raft::prelude::Entry;

use crate::cluster::encoding::{FormatError, decode, encode};
use crate::cluster::proxy::PublishDeduplicator;
use crate::cluster::raft::{EntryContents, RaftLog, ReplicaOwners, batch_of};
use crate::id::ReplicaId;
use crate::store::Store;
use crate::store::replay::ReplayPlan;

/// No leader uses a seq below this one, and no single node ever reaches it.
///
/// A replica takes a record only if its seq is above all that its lane has had. The lanes of a queue that grew
/// from a single node have had seqs that the other replicas never hear of, because their records were settled before.
const FIRST_REPLICATED_SEQ: u64 = 1 << 56;

/// The part of a replicated queue's state that the base of its Raft log holds.
#[derive(Default)]
pub struct ReplicaState {
    pub deduplicator: PublishDeduplicator,
    /// Above every seq that a replayed entry has used.
    pub fresh_seq: u64,
}

impl ReplicaState {
    /// Decodes the state in the base of `log`. A replica that waits for its first snapshot has the default state.
    pub fn at_base(log: &RaftLog) -> Result<Self, FormatError> {
        if log.base().index == 0 { Ok(Self::default()) } else { decode(&log.base().state) }
    }

    pub fn first_seq_of_next_leader(&self) -> u64 {
        self.fresh_seq.max(FIRST_REPLICATED_SEQ)
    }

    /// Takes the deduplicator's latest state from `entries`, and adds their write batches to `plan`.
    pub fn apply<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a Entry>,
        plan: &mut ReplayPlan,
    ) -> Result<(), FormatError> {
        let mut deduplicator = None;
        for entry in entries {
            let EntryContents { context, data } = EntryContents::of(entry);
            if !plan.add(entry.index, data) {
                return Err(FormatError::Invalid("a list of changes to a queue"));
            }
            if !context.is_empty() {
                deduplicator = Some(context);
            }
        }
        if let Some(deduplicator) = deduplicator {
            self.deduplicator = decode(deduplicator)?;
        }
        Ok(())
    }

    /// Replays all entries of `log`, committed or not, and begins a log in which `survivor` is the only voter.
    pub fn remove_other_members(
        log: &RaftLog,
        survivor: ReplicaId,
        owners: ReplicaOwners,
        store: &mut Store,
    ) -> Result<(RaftLog, Self), FormatError> {
        let mut state = Self::at_base(log)?;
        let entries = log.since_base(u64::MAX);
        let mut plan = ReplayPlan::default();
        state.apply(entries.clone(), &mut plan)?;
        store.atomically(|store| {
            let fresh_seq = plan.carry_out(store, owners.contents, entries.map(batch_of), std::iter::empty());
            // A replica that was catching up may have copied records that no entry of its own mentions.
            state.fresh_seq = state.fresh_seq.max(fresh_seq).max(store.fresh_seq());
            Ok((log.continued_alone(survivor, encode(&state).into(), store), state))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_cannot_be_decoded_is_an_error() {
        let unknown_step = Entry { data: vec![0xff; 9].into(), ..Entry::default() };
        let unknown_context = Entry { context: vec![0xff; 3].into(), ..Entry::default() };
        let outcomes = [Entry::default(), unknown_step, unknown_context]
            .map(|entry| ReplicaState::default().apply([&entry].into_iter(), &mut ReplayPlan::default()).is_ok());
        assert_eq!(outcomes, [true, false, false]);
    }
}
