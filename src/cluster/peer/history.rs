//! How a member shows the others that its data directory is the one that they last saw, and no older copy of it.
//!
//! A member that has forgotten what it acknowledged can help to elect a leader that lacks confirmed messages. So each
//! start gets a random token, each shard counts the writes to its log, and the node tells the other nodes both. They
//! compare what they last heard with the [`DirectoryHistory`] that the node presents after its next start.

use crate::cluster::encoding::replace_record;
use crate::store::{LaneEntry, LaneId, RecordNote, Store};

/// A lane with exactly one live record, whose seq counts the writes to this log. A log without it is not a member's.
pub const WRITE_COUNT: LaneId = LaneId { owner: 0, lane: 4 };
/// A lane of the first shard's log. Its last record is the [`DirectoryHistory`].
pub const HISTORY: LaneId = LaneId { owner: 0, lane: 6 };

/// How many starts a history has at most.
const STARTS: usize = 256;

/// A point in the life of a data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DirectoryPosition {
    /// The number and the random token of the node's latest start.
    pub boot: u64,
    pub token: u64,
    /// The write count of each shard's log.
    pub write_counts: Vec<u64>,
}

/// The position at each of the node's last starts, oldest first. The write counts of a position are those with which
/// the run before it ended.
#[derive(Clone, Debug, Default)]
pub struct DirectoryHistory {
    pub(crate) starts: Vec<DirectoryPosition>,
}

impl DirectoryHistory {
    /// Adds a start, and writes the history to the first log.
    pub fn record_start(&mut self, start: DirectoryPosition, store: &mut Store) {
        self.starts.push(start);
        if self.starts.len() > STARTS {
            self.starts.remove(0);
        }
        replace_record(HISTORY, self, store);
    }

    /// Whether the directory has passed through `seen`. A position from before the oldest start that a full history
    /// still has cannot be checked, and passes.
    pub fn includes(&self, seen: &DirectoryPosition) -> bool {
        let Some(run) = self.starts.iter().position(|start| start.token == seen.token) else {
            return self.starts.len() == STARTS && seen.boot < self.starts[0].boot;
        };
        let Some(next_start) = self.starts.get(run + 1) else { return true };
        let final_count = |shard| next_start.write_counts.get(shard).copied().unwrap_or(0);
        seen.write_counts.iter().enumerate().all(|(shard, count)| *count <= final_count(shard))
    }
}

pub fn write_count(store: &Store) -> u64 {
    let summary = store.summary(WRITE_COUNT);
    if summary.count == 0 { 0 } else { summary.seqs.end }
}

pub fn raise_write_count(store: &mut Store) {
    let seq = store.reserve(WRITE_COUNT);
    store.append(&[LaneEntry { lane_id: WRITE_COUNT, seq, weight: 0, note: RecordNote::new() }], &[]);
    store.settle(WRITE_COUNT, 0..seq, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(boot: u64, token: u64, write_counts: &[u64]) -> DirectoryPosition {
        DirectoryPosition { boot, token, write_counts: write_counts.into() }
    }

    #[test]
    fn a_copy_is_told_from_the_directory_however_often_it_is_started() {
        let seen = position(2, 22, &[9, 5]);
        let directory = vec![position(1, 11, &[0]), position(2, 22, &[4]), position(3, 33, &[9, 6])];
        let from_the_run_before = vec![position(1, 11, &[0]), position(2, 44, &[4]), position(3, 55, &[20, 20])];
        let from_the_same_run = vec![position(2, 22, &[4]), position(3, 66, &[9, 4]), position(4, 77, &[20, 20])];
        let verdicts = [directory, from_the_run_before, from_the_same_run]
            .map(|starts| DirectoryHistory { starts }.includes(&seen));
        assert_eq!(verdicts, [true, false, false]);
    }

    #[test]
    fn a_node_that_has_started_very_often_since_it_was_seen_is_let_in() {
        let starts = (10..).take(STARTS).map(|boot| position(boot, boot, &[boot])).collect();
        assert!(DirectoryHistory { starts }.includes(&position(9, 9, &[3])));
    }
}
