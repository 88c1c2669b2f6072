//! What the log has of a queue at the start.

use super::clock::ClockNote;
use super::counts::Counts;
use super::courier::Courier;
use super::entry::Place;
use super::keys::Keys;
use super::lane::QueueLane;
use super::ready::Ready;
use crate::store::{LaneId, LaneSummary, Record, Store};

#[derive(Debug, Default)]
pub struct RecoveredQueue {
    pub lanes: Vec<(QueueLane, LaneSummary)>,
    /// There may be millions of these two, so they are built while their records are read.
    pub(super) counts: Counts,
    pub(super) keys: Keys,
    /// The seqs of the counts that a later one has replaced, or whose messages are gone.
    pub(super) stale_counts: Vec<u64>,
    /// The records of the other lanes for which [`RecoveredQueue::is_read_at_start`] holds.
    pub(super) records: Vec<(QueueLane, Record)>,
}

impl RecoveredQueue {
    pub fn is_read_at_start(lane: QueueLane) -> bool {
        matches!(
            lane,
            QueueLane::DELIVERED | QueueLane::DEADLINES | QueueLane::COUNTS | QueueLane::KEYS | QueueLane::CLOCK
        )
    }

    /// Takes the next record of a stream that is read at the start.
    pub fn add(&mut self, stream: LaneId, record: &Record, store: &Store) {
        match QueueLane(stream.lane) {
            QueueLane::COUNTS => {
                let is_live = |place: Place| store.is_live(LaneId { lane: place.lane.0, ..stream }, place.seq);
                self.stale_counts.extend(self.counts.recover(record, is_live));
            }
            QueueLane::KEYS => self.keys.recover(record),
            lane => self.records.push((lane, record.clone())),
        }
    }

    /// Whether it is all ready messages without deadlines or counts.
    pub(super) fn is_plain(&self) -> bool {
        self.lanes.iter().all(|(lane, _)| Ready::holds(*lane))
            && self.counts.is_empty()
            && self.stale_counts.is_empty()
            && self.keys.is_empty()
            && self.records.iter().all(|(lane, _)| matches!(*lane, QueueLane::DELIVERED | QueueLane::CLOCK))
    }

    /// All that a deleted queue goes on with.
    pub(super) fn only_dead_letters(&self) -> Self {
        Self {
            lanes: self.lanes.iter().filter(|(lane, _)| Courier::keeps(*lane)).cloned().collect(),
            ..Self::default()
        }
    }

    /// A crash may have left the note that the last one replaces.
    pub(super) fn clock_note(&self) -> Option<ClockNote> {
        self.records_in(QueueLane::CLOCK).filter_map(ClockNote::decode).last()
    }

    pub(super) fn records_in(&self, lane: QueueLane) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |(found_in, _)| *found_in == lane).map(|(_, record)| record)
    }
}
