//! Decides when a node counts as stalled, because one of its shards does not run or its disk does not answer.
//!
//! A thread of the links probes every shard, and each answers with what it awaits of its disk. A stalled node takes its
//! links down. The others then elect new leaders as if it had failed, and it comes back as after a partition.
//!
//! To spare the cluster needless failovers, only a wait without any progress counts, and only while that thread
//! itself gets to run. A node stays in contact if the others could not go on without it, as when storage that they
//! share has stalled: taking the links down would then only cost every node its lease and its clients.

use std::fmt;

use super::link::PING_MILLIS;
use super::node_health::NodeHealth;
use crate::id::{Millis, ShardId};
use crate::limits::STALL_MILLIS;
use crate::store::DiskActivity;

/// A node whose wait has been this long tells the others that it is slow, and goes on to say so for a while.
const SLOW_MILLIS: u64 = 800;
const SLOW_AFTERWARDS_MILLIS: u64 = 600;
/// After this long a node makes way for slow ones too, which leaves them time to renew their leases.
const WAIT_AMONG_SLOW_MILLIS: u64 = 2 * STALL_MILLIS;
/// A shard that has not run for this long is a stall whatever the other nodes do, since its peer messages pile up.
const LONGEST_TURN_MILLIS: u64 = 10_000;
/// A write or sync of more than this gets a further millisecond for each `BYTES_PER_MILLI`.
const ORDINARY_WRITE_BYTES: usize = 16 << 20;
const BYTES_PER_MILLI: usize = 16 << 10;
/// A shard copies a message several times in one turn. If bodies may be larger than this, a turn gets a further
/// millisecond for each `COPIED_BYTES_PER_MILLI`.
const ORDINARY_BODY_BYTES: u64 = 128 << 20;
const COPIED_BYTES_PER_MILLI: u64 = 64 << 10;

/// What a shard is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum StallCause {
    Turn,
    Write,
    Read,
}

impl fmt::Display for StallCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Turn => "the shard's thread does not run",
            Self::Write => "a write or sync does not return",
            Self::Read => "a read does not return",
        })
    }
}

/// What the probes have shown of one shard.
#[derive(Clone, Copy, Default)]
struct ShardProgress {
    /// The part of a turn that does not count as waiting.
    turn_allowance_millis: u64,
    probed_at: Millis,
    has_open_probe: bool,
    answered_at: Millis,
    disk: DiskActivity,
    /// When the shard first reported the write and the read that it awaits.
    write_seen_at: Millis,
    read_seen_at: Millis,
}

impl ShardProgress {
    fn turn_wait(&self, now: Millis) -> u64 {
        if self.has_open_probe { (now - self.probed_at).saturating_sub(self.turn_allowance_millis) } else { 0 }
    }

    fn longest_wait(&self, now: Millis) -> (u64, StallCause) {
        let allowance = (self.disk.write_bytes.saturating_sub(ORDINARY_WRITE_BYTES) / BYTES_PER_MILLI) as u64;
        let turn = (self.turn_wait(now), StallCause::Turn);
        let write = ((self.answered_at - self.write_seen_at).saturating_sub(allowance), StallCause::Write);
        turn.max(write).max((self.answered_at - self.read_seen_at, StallCause::Read))
    }
}

/// Probes the shards, and works out this node's [`NodeHealth`] from their answers.
pub struct StallDetector {
    shards: Vec<ShardProgress>,
    /// The time for which the detector has been running. It stands still while the whole process does.
    clock: Millis,
    ticked_at: Millis,
    slow_until: Millis,
    health: NodeHealth,
}

impl StallDetector {
    pub fn new(shards: usize, largest_body_bytes: u64) -> Self {
        let turn_allowance_millis = largest_body_bytes.saturating_sub(ORDINARY_BODY_BYTES) / COPIED_BYTES_PER_MILLI;
        Self {
            shards: vec![ShardProgress { turn_allowance_millis, ..ShardProgress::default() }; shards],
            clock: 0,
            ticked_at: 0,
            slow_until: 0,
            health: NodeHealth::Sound,
        }
    }

    /// Must be called at least every `PING_MILLIS`, with the health of each other member (`None` if it is not
    /// connected).
    pub fn tick(&mut self, now: Millis, peers: impl Iterator<Item = Option<NodeHealth>>) -> NodeHealth {
        self.clock += now.saturating_sub(std::mem::replace(&mut self.ticked_at, now)).min(PING_MILLIS);
        let waits = self.shards.iter().enumerate().map(|(shard, progress)| (progress.longest_wait(self.clock), shard));
        let Some(((wait, awaited), shard)) = waits.max() else { return self.health };
        if wait >= SLOW_MILLIS {
            self.slow_until = self.clock + SLOW_AFTERWARDS_MILLIS;
        }
        let was_stalled = self.health == NodeHealth::Stalled;
        let successors: &[_] = if was_stalled || wait >= WAIT_AMONG_SLOW_MILLIS {
            &[NodeHealth::Sound, NodeHealth::Slow]
        } else {
            &[NodeHealth::Sound]
        };
        let has_dead_shard = self.shards.iter().any(|shard| shard.turn_wait(self.clock) >= LONGEST_TURN_MILLIS);
        let is_stalled = has_dead_shard || wait >= STALL_MILLIS && is_majority(peers, successors);
        match (was_stalled, is_stalled) {
            (false, true) => {
                tracing::error!(shard, reason = %awaited, "this node has stalled, and leaves its work to the others")
            }
            (true, false) if wait >= STALL_MILLIS => {
                tracing::warn!("this node is still stalled, but takes part again: the others have no majority")
            }
            (true, false) => tracing::warn!("this node has recovered from its stall"),
            _ => {}
        }
        self.health = if is_stalled {
            NodeHealth::Stalled
        } else if wait >= STALL_MILLIS {
            NodeHealth::Blocked
        } else if self.clock < self.slow_until {
            NodeHealth::Slow
        } else {
            NodeHealth::Sound
        };
        self.health
    }

    /// The next shard that must be sent a probe.
    pub fn next_probe(&mut self) -> Option<ShardId> {
        let is_due = |shard: &ShardProgress| !shard.has_open_probe && self.clock >= shard.probed_at + PING_MILLIS;
        let index = self.shards.iter().position(is_due)?;
        self.shards[index].probed_at = self.clock;
        self.shards[index].has_open_probe = true;
        Some(ShardId(index as u16))
    }

    pub fn take_answer(&mut self, shard: ShardId, disk: DiskActivity) {
        let shard = &mut self.shards[shard.index()];
        if disk.write.is_none() || disk.write != shard.disk.write {
            shard.write_seen_at = self.clock;
        }
        if disk.read.is_none() || disk.read != shard.disk.read {
            shard.read_seen_at = self.clock;
        }
        shard.has_open_probe = false;
        shard.answered_at = self.clock;
        shard.disk = disk;
    }
}

/// Whether the peers with one of `healths` outnumber this node and the other peers.
fn is_majority(peers: impl Iterator<Item = Option<NodeHealth>>, healths: &[NodeHealth]) -> bool {
    peers.map(|health| if health.is_some_and(|health| healths.contains(&health)) { 1 } else { -1 }).sum::<i32>() > 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{BODY_BYTES, LARGEST_BODY_BYTES};

    const SOUND: [Option<NodeHealth>; 2] = [Some(NodeHealth::Sound); 2];
    const IDLE: DiskActivity = DiskActivity { write: None, write_bytes: 0, read: None };

    /// Runs a node of two shards, of which the second answers as `answer` says. Returns when it counts as stalled.
    fn stalls_at(peers: [Option<NodeHealth>; 2], answer: impl Fn(Millis) -> Option<DiskActivity>) -> Option<Millis> {
        let mut detector = StallDetector::new(2, BODY_BYTES);
        (0..30_000).step_by(100).find(|now| {
            let health = detector.tick(*now, peers.into_iter());
            while let Some(shard) = detector.next_probe() {
                if let Some(disk) = if shard.0 == 0 { Some(IDLE) } else { answer(*now) } {
                    detector.take_answer(shard, disk);
                }
            }
            health == NodeHealth::Stalled
        })
    }

    #[test]
    fn a_shard_that_does_not_answer_or_a_disk_that_does_not_return_is_a_stall() {
        assert_eq!(stalls_at(SOUND, |_| None), Some(2000));
        assert_eq!(stalls_at(SOUND, |_| Some(DiskActivity { write: Some(7), ..IDLE })), Some(2100));
        assert_eq!(stalls_at(SOUND, |_| Some(DiskActivity { read: Some(7), ..IDLE })), Some(2100));
    }

    #[test]
    fn a_turn_may_take_longer_where_the_largest_messages_are_allowed() {
        let mut detector = StallDetector::new(1, LARGEST_BODY_BYTES);
        let stalled_at = (0..30_000).step_by(100).find(|now| {
            let health = detector.tick(*now, SOUND.into_iter());
            detector.next_probe();
            health == NodeHealth::Stalled
        });
        assert_eq!(stalled_at, Some(8200));
    }

    #[test]
    fn reads_that_complete_do_not_hide_a_sync_that_does_not() {
        assert_eq!(stalls_at(SOUND, |now| Some(DiskActivity { write: Some(7), read: Some(now), ..IDLE })), Some(2100));
    }

    #[test]
    fn a_disk_that_is_always_busy_and_slow_is_no_stall() {
        let busy =
            |millis, write_bytes| move |now| Some(DiskActivity { write: Some(now / millis), write_bytes, ..IDLE });
        assert_eq!(stalls_at(SOUND, busy(1700, 8 << 20)), None);
        assert_eq!(stalls_at(SOUND, busy(5000, 128 << 20)), None);
    }

    #[test]
    fn a_node_waits_for_longer_before_it_makes_way_for_a_slow_one() {
        assert_eq!(
            stalls_at([Some(NodeHealth::Sound), Some(NodeHealth::Slow)], |_| None),
            Some(200 + WAIT_AMONG_SLOW_MILLIS)
        );
    }

    #[test]
    fn without_a_majority_to_take_over_only_a_shard_that_never_runs_is_a_stall() {
        for other in [None, Some(NodeHealth::Blocked), Some(NodeHealth::Stalled)] {
            let peers = [Some(NodeHealth::Sound), other];
            assert_eq!(stalls_at(peers, |_| Some(DiskActivity { write: Some(7), ..IDLE })), None);
            assert_eq!(stalls_at(peers, |_| None), Some(200 + LONGEST_TURN_MILLIS));
        }
    }

    #[test]
    fn a_stalled_node_takes_part_again_when_the_others_lose_their_majority() {
        let mut detector = StallDetector::new(1, BODY_BYTES);
        for now in (0..3000).step_by(100) {
            detector.tick(now, SOUND.into_iter());
            detector.next_probe();
        }
        let mut beside = |other| detector.tick(3000, [Some(NodeHealth::Sound), other].into_iter());
        assert_eq!([beside(Some(NodeHealth::Slow)), beside(None)], [NodeHealth::Stalled, NodeHealth::Blocked]);
    }

    #[test]
    fn the_time_for_which_the_whole_process_stood_still_does_not_count() {
        let mut detector = StallDetector::new(1, BODY_BYTES);
        detector.tick(200, SOUND.into_iter());
        assert_eq!(detector.next_probe(), Some(ShardId(0)));
        assert_eq!(detector.tick(60_000, SOUND.into_iter()), NodeHealth::Sound);
    }
}
