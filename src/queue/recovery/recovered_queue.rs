//! What a queue finds in the log at its start.

use std::ops::Range;

use crate::queue::consumers::DeliveryCounts;
use crate::queue::dead_letters::Forwarder;
use crate::queue::features::{DeduplicationKeys, PublisherSequences};
use crate::queue::queue_entry::RecordLocation;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::ready::ReadyMessages;
use crate::queue::time::ClockNote;
use crate::store::{LaneId, LaneSummary, Record, Store};

/// The summaries of a queue's lanes, and its metadata records. The messages themselves are read on demand.
#[derive(Debug, Default)]
pub struct RecoveredQueue {
    pub lanes: Vec<(QueueLane, LaneSummary)>,
    /// There may be millions of counts, keys and publishers, so these three are built while their records are read.
    pub(in crate::queue) counts: DeliveryCounts,
    pub(in crate::queue) keys: DeduplicationKeys,
    pub(in crate::queue) publishers: Option<Box<PublisherSequences>>,
    /// The seqs of the counts that a later one has replaced, or whose messages are gone.
    pub(in crate::queue) stale_counts: Vec<u64>,
    /// The records of the other lanes for which [`RecoveredQueue::is_read_at_start`] holds.
    pub(in crate::queue) records: Vec<(QueueLane, Record)>,
}

impl RecoveredQueue {
    pub fn is_read_at_start(lane: QueueLane) -> bool {
        matches!(
            lane,
            QueueLane::DELIVERED | QueueLane::DEADLINES | QueueLane::COUNTS | QueueLane::KEYS | QueueLane::CLOCK
        ) || lane == QueueLane::PUBLISHERS
            || lane.is_for(LanePurpose::Stream)
    }

    /// The part of `seqs` to read, for a lane that is read at the start. A stream needs only its last chunk.
    pub fn part_to_read(lane_id: LaneId, seqs: Range<u64>, store: &Store) -> Range<u64> {
        if lane_id.lane != QueueLane::STREAM_CHUNKS.0 {
            return seqs;
        }
        store.last_live(lane_id, seqs).map_or(0..0, |last| last..last + 1)
    }

    /// Takes the next record of a lane that is read at the start.
    pub fn add(&mut self, lane_id: LaneId, record: &Record, store: &Store) {
        match QueueLane(lane_id.lane) {
            QueueLane::COUNTS => {
                let is_live =
                    |location: RecordLocation| store.is_live(LaneId { lane: location.lane.0, ..lane_id }, location.seq);
                if let Some(stale) = self.counts.recover(record, is_live) {
                    self.stale_counts.push(stale);
                }
            }
            QueueLane::KEYS => self.keys.recover(record),
            QueueLane::PUBLISHERS => self.publishers.get_or_insert_default().recover(record),
            lane => self.records.push((lane, record.clone())),
        }
    }

    /// Whether the queue has only ready messages, without deadlines, delivery counts or deduplication keys.
    pub(in crate::queue) fn is_plain(&self) -> bool {
        self.lanes.iter().all(|(lane, _)| ReadyMessages::holds(*lane))
            && self.counts.is_empty()
            && self.stale_counts.is_empty()
            && self.keys.is_empty()
            && self.publishers.is_none()
            && self.records.iter().all(|(lane, _)| matches!(*lane, QueueLane::DELIVERED | QueueLane::CLOCK))
    }

    /// The part that a deleted queue still needs.
    pub(in crate::queue) fn only_dead_letters(&self) -> Self {
        Self {
            lanes: self.lanes.iter().filter(|(lane, _)| Forwarder::keeps(*lane)).cloned().collect(),
            ..Self::default()
        }
    }

    /// The latest clock note. A crash may have left an older one beside it.
    pub(in crate::queue) fn clock_note(&self) -> Option<ClockNote> {
        self.records_in(QueueLane::CLOCK).filter_map(ClockNote::decode).last()
    }

    pub(crate) fn records_in(&self, lane: QueueLane) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |(found_in, _)| *found_in == lane).map(|(_, record)| record)
    }
}
