//! The committed entries that a replica has yet to replay into its queue's lanes.
//!
//! Entries are replayed late and in steps, the oldest first. A record is left out if any committed entry settles it,
//! even one of a later step. So a message is written only once, as an entry, unless its consumer lags by more than
//! a few steps or by [`REPLAY_MILLIS`]. Until then, a leader reads the message back from the entry in memory.

use std::collections::VecDeque;
use std::ops::Range;

use raft::prelude::{ConfState, Entry};

use super::replica_state::ReplicaState;
use crate::cluster::encoding::{FormatError, encode};
use crate::cluster::proxy::PublishDeduplicator;
use crate::cluster::raft::{RaftGroup, RaftLog, batch_of, entry_bytes, share_from};
use crate::id::{Millis, NEVER};
use crate::store::replay::{self, ReplayPlan};
use crate::store::{Record, Store};

/// A step is replayed this long after its first entry was applied.
const REPLAY_MILLIS: u64 = 1000;

/// The last entry of a step, and what the base of the Raft log must hold as of that entry.
struct StepEnd {
    index: u64,
    members: ConfState,
    deduplicator: PublishDeduplicator,
}

impl StepEnd {
    fn at_applied(group: &RaftGroup, state: &ReplicaState) -> Self {
        Self { index: group.applied(), members: group.configuration(), deduplicator: state.deduplicator.clone() }
    }
}

/// Consecutive entries that are replayed at once.
struct ReplayStep {
    plan: ReplayPlan,
    bytes: usize,
    due: Millis,
    /// `None` for the last step while it takes further entries.
    end: Option<StepEnd>,
}

/// The applied entries after the base of one replica's Raft log.
pub struct UnreplayedEntries {
    /// A step takes no further entries once it has this size.
    step_bytes: usize,
    steps: VecDeque<ReplayStep>,
    has_backlog: bool,
}

impl UnreplayedEntries {
    pub fn new(step_bytes: usize) -> Self {
        Self { step_bytes: step_bytes.max(1), steps: VecDeque::new(), has_backlog: false }
    }

    pub fn clear(&mut self) {
        self.steps.clear();
    }

    /// Whether the entries would fill this many steps.
    pub fn fills(&self, steps: usize) -> bool {
        self.bytes() >= steps * self.step_bytes
    }

    /// Whether the last step had to write more than half of a full step's bytes.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.steps.iter().map(|step| step.bytes).sum()
    }

    /// When the oldest step should be replayed.
    pub fn due(&self) -> Millis {
        self.steps.front().map_or(NEVER, |step| step.due)
    }

    pub fn postpone(&mut self, until: Millis) {
        if let Some(step) = self.steps.front_mut() {
            step.due = step.due.max(until);
        }
    }

    /// Takes the entries that `group` has just applied, and applies them to `state`.
    pub fn add(
        &mut self,
        entries: &[Entry],
        group: &RaftGroup,
        state: &mut ReplicaState,
        now: Millis,
    ) -> Result<(), FormatError> {
        let covered = self.steps.back().map(|step| step.end.as_ref().map_or(u64::MAX, |end| end.index));
        if group.applied() > covered.unwrap_or(group.log().base().index) {
            self.steps.reserve_exact(1);
            self.steps.push_back(ReplayStep {
                plan: ReplayPlan::default(),
                bytes: 0,
                due: now + REPLAY_MILLIS,
                end: None,
            });
        }
        let Some(step) = self.steps.back_mut().filter(|step| step.end.is_none()) else {
            debug_assert!(entries.is_empty(), "each applied entry belongs to a step");
            return Ok(());
        };
        state.apply(entries.iter(), &mut step.plan)?;
        step.bytes += entries.iter().map(entry_bytes).sum::<usize>();
        if step.bytes >= self.step_bytes {
            step.end = Some(StepEnd::at_applied(group, state));
        }
        Ok(())
    }

    /// Replays the oldest step into the lanes of `owner`, and moves the base of the Raft log to the step's end.
    pub fn replay_step(&mut self, owner: u64, group: &mut RaftGroup, state: &mut ReplicaState, store: &mut Store) {
        let Some(ReplayStep { plan, end, .. }) = self.steps.pop_front() else { return };
        let StepEnd { index, members, deduplicator } = end.unwrap_or_else(|| StepEnd::at_applied(group, state));
        let unwritten_before = store.unwritten_bytes();
        store.atomically(|store| {
            let batches = group.log().since_base(index).map(batch_of);
            let later = self.steps.iter().map(|step| &step.plan);
            state.fresh_seq = plan.carry_out(store, owner, batches, later).max(state.fresh_seq);
            let base = ReplicaState { deduplicator, fresh_seq: state.fresh_seq };
            group.compact_to(index, members, encode(&base).into(), store);
        });
        self.has_backlog = store.unwritten_bytes() > unwritten_before + self.step_bytes / 2;
        if self.steps.is_empty() {
            self.steps.shrink_to_fit();
        }
    }

    /// Reads the first live records of `seqs` from the entries in `log`, up to about `max_bytes`. The first seq must be
    /// live. Returns no record if that seq is in none of these entries.
    pub fn read(
        &self,
        log: &RaftLog,
        lane: u64,
        seqs: Range<u64>,
        max_bytes: usize,
        is_live: impl Fn(u64) -> bool,
    ) -> Vec<Record> {
        let is_wanted = |seq| seq >= seqs.end || seq >= seqs.start && is_live(seq);
        let mut records = Vec::new();
        let mut bytes = 0;
        for index in self.steps.iter().flat_map(|step| step.plan.batches_from(lane, seqs.start)) {
            let entry = log.entry(index);
            for record in replay::records_in(batch_of(entry), lane, is_wanted, |slice| share_from(entry, slice)) {
                if record.seq >= seqs.end {
                    return records;
                }
                bytes += size_of::<Record>() + record.payload.len();
                let is_last = record.seq + 1 == seqs.end;
                records.push(record);
                if is_last || bytes >= max_bytes {
                    return records;
                }
            }
        }
        records
    }
}
