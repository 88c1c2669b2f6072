//! How a member shows the others that its data directory is the one that they last saw, and no older copy of it.
//!
//! A member that has forgotten what it acknowledged can help to elect a leader that lacks confirmed messages. So each
//! start gets a random token, each shard counts the writes to its log, and the node tells the others both. They
//! compare what they last heard with the [`History`] that the node presents after its next start.

use std::collections::VecDeque;

use super::letter::{CATALOG, Letter};
use super::log::replace;
use super::post::Post;
use crate::id::{Millis, NEVER, ShardId};
use crate::store::{LaneEntry, LaneId, LogPosition, RecordNote, Store};

/// It always has one live record, whose seq counts the writes to this log. A log without one is not a member's.
pub const WRITE_COUNT: LaneId = LaneId { owner: 0, lane: 4 };
/// In the first log. Its last record is the [`History`].
pub const HISTORY: LaneId = LaneId { owner: 0, lane: 6 };

/// How many starts a history has at most.
const STARTS: usize = 256;
/// The least time between two announcements of one shard's count.
const ANNOUNCEMENT_MILLIS: u64 = 10;

/// A point in the life of a data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The number and the random token of the node's latest start.
    pub boot: u64,
    pub token: u64,
    /// By shard.
    pub write_counts: Vec<u64>,
}

/// The position at each of the node's last starts, oldest first. Its counts are those with which the run before ended.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(super) starts: Vec<Position>,
}

impl History {
    /// Adds a start, and writes the history to the first log.
    pub fn record_start(&mut self, start: Position, store: &mut Store) {
        self.starts.push(start);
        if self.starts.len() > STARTS {
            self.starts.remove(0);
        }
        replace(HISTORY, self, store);
    }

    /// Whether the directory has passed through `seen`. A position from before the oldest start that a full history
    /// still has cannot be checked, and passes.
    pub fn includes(&self, seen: &Position) -> bool {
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
    store.append(&[LaneEntry { stream: WRITE_COUNT, seq, weight: 0, note: RecordNote::new() }], &[]);
    store.settle(WRITE_COUNT, 0..seq, 0);
}

/// Counts the turns in which one shard has asked for a sync, and tells the other nodes how far the synced count is.
pub struct WriteCounter {
    shard: ShardId,
    boot: u64,
    token: u64,
    /// The mark of the last record that raised the count.
    counted: LogPosition,
    unsynced: VecDeque<(LogPosition, u64)>,
    synced: u64,
    is_announced: bool,
    may_announce_at: Millis,
}

impl WriteCounter {
    /// All that `store` has must be synced.
    pub fn new(shard: ShardId, boot: u64, token: u64, store: &Store) -> Self {
        Self {
            shard,
            boot,
            token,
            counted: store.wanted(),
            unsynced: VecDeque::new(),
            synced: write_count(store),
            is_announced: false,
            may_announce_at: 0,
        }
    }

    /// A node has come within reach, or may have missed the last announcement.
    pub fn announce_again(&mut self) {
        self.is_announced = false;
    }

    pub fn next_deadline(&self) -> Millis {
        if self.is_announced { NEVER } else { self.may_announce_at }
    }

    /// Must come last in a turn, so that the count shares its sync with the writes of that turn.
    pub fn run(&mut self, now: Millis, store: &mut Store, post: &mut Post) {
        if store.wanted() > self.counted {
            raise_write_count(store);
            self.counted = store.mark();
            // While the disk fails, only the latest count is worth keeping.
            self.unsynced.pop_back_if(|_| store.is_failing());
            self.unsynced.push_back((self.counted, write_count(store)));
        }
        while let Some((_, count)) = self.unsynced.pop_front_if(|(mark, _)| store.is_safe(*mark)) {
            (self.synced, self.is_announced) = (count, false);
        }
        if now >= self.next_deadline() {
            (self.is_announced, self.may_announce_at) = (true, now + ANNOUNCEMENT_MILLIS);
            let (shard, boot, token, count, me) = (self.shard, self.boot, self.token, self.synced, post.me);
            for node in post.reachable().into_iter().filter(|node| *node != me) {
                post.send(node, CATALOG, Letter::Synced { boot, token, shard, count });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(boot: u64, token: u64, write_counts: &[u64]) -> Position {
        Position { boot, token, write_counts: write_counts.into() }
    }

    #[test]
    fn a_copy_is_told_from_the_directory_however_often_it_is_started() {
        let seen = position(2, 22, &[9, 5]);
        let directory = vec![position(1, 11, &[0]), position(2, 22, &[4]), position(3, 33, &[9, 6])];
        let from_the_run_before = vec![position(1, 11, &[0]), position(2, 44, &[4]), position(3, 55, &[20, 20])];
        let from_the_same_run = vec![position(2, 22, &[4]), position(3, 66, &[9, 4]), position(4, 77, &[20, 20])];
        let verdicts =
            [directory, from_the_run_before, from_the_same_run].map(|starts| History { starts }.includes(&seen));
        assert_eq!(verdicts, [true, false, false]);
    }

    #[test]
    fn a_node_that_has_started_very_often_since_it_was_seen_is_let_in() {
        let starts = (10..).take(STARTS).map(|boot| position(boot, boot, &[boot])).collect();
        assert!(History { starts }.includes(&position(9, 9, &[3])));
    }
}
