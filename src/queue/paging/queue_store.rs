//! One queue's access to the shard's log and memory budget.

use std::ops::Range;

use super::shard_storage::ShardStorage;
use crate::id::{Millis, QueueId};
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::queue_lane::QueueLane;
use crate::store::{LaneEntry, LaneId, LaneSummary, RecordNote};

/// A purge settles this many requeued messages at once, so that a small one does not wait behind those of other queues.
const SETTLED_AT_ONCE: usize = 64;

/// One queue's view of the [`ShardStorage`]. An entry's memory is counted from [`QueueStore::admit`] to
/// [`QueueStore::release`].
pub struct QueueStore<'a> {
    pub storage: &'a mut ShardStorage,
    /// The owner of the queue's lanes.
    pub owner: QueueId,
    /// The queue's time minus the shard's.
    pub skew: i64,
}

impl QueueStore<'_> {
    /// The current time in the queue's own clock.
    #[inline]
    pub fn now(&self) -> Millis {
        self.storage.now.wrapping_add_signed(self.skew)
    }

    /// Whether the log is failing or has too much to write, so that work which can wait should pause.
    pub fn log_is_behind(&self) -> bool {
        let store = &self.storage.store;
        store.is_failing()
            || store.unwritten_bytes() > store.unwritten_limit_bytes()
            || store.write_batch(self.owner.0).is_some_and(|batch| batch.is_behind)
    }

    pub fn is_live(&self, location: RecordLocation) -> bool {
        self.storage.store.is_live(self.lane_id(location.lane), location.seq)
    }

    pub fn is_empty(&self, lane: QueueLane) -> bool {
        self.summary(lane).count == 0
    }

    pub fn summary(&self, lane: QueueLane) -> LaneSummary {
        self.storage.store.summary(self.lane_id(lane))
    }

    /// Asks for the first live records of `seqs`. The result comes back through `Queue::load`.
    pub fn fetch(&mut self, lane: QueueLane, seqs: Range<u64>, max_bytes: usize) {
        self.storage.store.fetch(self.lane_id(lane), seqs, max_bytes);
    }

    /// Settles the records in `seqs`, whose messages have `body_bytes` in all.
    #[inline]
    pub fn settle_range(&mut self, lane: QueueLane, seqs: Range<u64>, body_bytes: u64) {
        self.storage.store.settle(self.lane_id(lane), seqs, body_bytes);
    }

    pub fn lane_id(&self, lane: QueueLane) -> LaneId {
        LaneId { owner: self.owner.0, lane: lane.0 }
    }

    /// Charges the entry's message to the memory budget.
    #[inline]
    pub fn admit(&mut self, entry: &QueueEntry) {
        self.storage.memory.add_resident(entry.weight());
    }

    /// Removes the entry for good: gives its memory back, and settles its record.
    #[inline]
    pub fn release(&mut self, entry: QueueEntry) {
        self.storage.memory.remove_resident(entry.weight());
        self.settle(&entry);
    }

    #[inline]
    pub fn settle(&mut self, entry: &QueueEntry) {
        if let Some(RecordLocation { lane, seq }) = entry.location {
            self.settle_range(lane, seq..seq + 1, entry.body_bytes.into());
        }
    }

    /// Reserves the next seq of `lane` for the entry. The caller appends the message under the returned lane entry.
    pub fn reserve(&mut self, entry: &mut QueueEntry, lane: QueueLane) -> LaneEntry {
        let lane_id = self.lane_id(lane);
        let seq = self.storage.store.reserve(lane_id);
        entry.location = Some(RecordLocation { lane, seq });
        self.storage.statistics.messages_written += 1;
        LaneEntry { lane_id, seq, weight: entry.body_bytes, note: entry.note() }
    }

    /// Appends the entry's message, which must be in memory, to `lane`.
    pub fn write(&mut self, entry: &mut QueueEntry, lane: QueueLane) {
        let lane_entry = self.reserve(entry, lane);
        let message = entry.message.as_ref().expect("only what is in memory is written");
        message.with_stored_form(|payload| self.storage.store.append(&[lane_entry], payload));
    }

    /// Rewrites a persistent entry in `lane`, or takes a transient one out of the log. A crash keeps at least one copy
    /// of a persistent entry.
    pub fn relocate(&mut self, entry: &mut QueueEntry, lane: QueueLane) {
        let is_persistent = entry.is_persistent();
        let Some(old) = entry.location.take() else { return };
        let old_bytes = entry.body_bytes;
        // A consumer's annotations may have changed the size of the body.
        entry.body_bytes = entry.message.as_ref().map_or(old_bytes, |message| message.body().len() as u32);
        if is_persistent {
            self.write(entry, lane);
        }
        self.settle_range(old.lane, old.seq..old.seq + 1, old_bytes.into());
    }

    /// Takes the entry's message out of memory, after writing it to `lane` if it has no record. Returns the bytes
    /// freed.
    pub fn page_out(&mut self, entry: &mut QueueEntry, lane: QueueLane) -> usize {
        if entry.location.is_none() {
            self.write(entry, lane);
        }
        let freed = entry.message.take().map_or(0, |message| message.weight());
        self.storage.memory.remove_resident(freed);
        freed
    }

    /// Reserves the next seq of `lane` for a record that has a note and no payload. The caller appends it.
    pub fn reserve_note(&mut self, lane: QueueLane, note: RecordNote) -> LaneEntry {
        let lane_id = self.lane_id(lane);
        LaneEntry { lane_id, seq: self.storage.store.reserve(lane_id), weight: 0, note }
    }

    /// Appends a record without a payload, and returns its seq.
    pub fn append_note(&mut self, lane: QueueLane, note: RecordNote) -> u64 {
        let lane_entry = self.reserve_note(lane, note);
        let seq = lane_entry.seq;
        self.storage.store.append(&[lane_entry], &[]);
        seq
    }

    pub fn settle_note(&mut self, lane: QueueLane, seq: u64) {
        self.settle_range(lane, seq..seq + 1, 0);
    }

    /// Frees entries that are already settled, over several turns.
    pub fn discard(&mut self, entries: impl Iterator<Item = QueueEntry> + Send + 'static) {
        self.storage.discard_settled(Box::new(entries));
    }

    /// Settles and frees entries: the first few at once, and the rest over several turns.
    pub fn settle_and_discard(&mut self, entries: impl Iterator<Item = QueueEntry> + Send + 'static) {
        let mut entries = entries.peekable();
        for entry in entries.by_ref().take(SETTLED_AT_ONCE) {
            self.release(entry);
        }
        if entries.peek().is_some() {
            self.storage.discard_unsettled(self.owner, Box::new(entries));
        }
    }
}
