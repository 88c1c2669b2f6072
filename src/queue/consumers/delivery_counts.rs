//! The delivery counts of requeued messages. Each is a small record of its own, so that no message is written again.

use std::collections::BTreeMap;

use wire::codec::Reader;

use crate::collections::ChunkedMap;
use crate::queue::paging::QueueStore;
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::queue_lane::QueueLane;
use crate::store::{Record, RecordNote};

const CHECKS_PER_STEP: usize = 8;

/// A delivery count, and the seq of the record that holds it in [`QueueLane::COUNTS`].
#[derive(Debug)]
pub struct LoggedCount {
    deliveries: u32,
    releases: u32,
    seq: u64,
}

impl LoggedCount {
    /// Also returns the location of the message that the count is for.
    pub fn decode(record: &Record) -> Option<(RecordLocation, Self)> {
        let mut fields = Reader::new(&record.note);
        let location = RecordLocation { lane: QueueLane(fields.u64().ok()?), seq: fields.u64().ok()? };
        Some((location, Self { deliveries: fields.u32().ok()?, releases: fields.u32().unwrap_or(0), seq: record.seq }))
    }

    pub fn apply_to(&self, entry: &mut QueueEntry) {
        entry.delivery_count = self.deliveries;
        entry.release_count = self.releases;
        entry.redelivered = true;
    }
}

/// The logged delivery counts of one queue, by the location of each message.
#[derive(Debug, Default)]
pub struct DeliveryCounts {
    /// By the lane and then the seq of the message. No lane is empty.
    lanes: BTreeMap<QueueLane, ChunkedMap<LoggedCount>>,
    /// The counts from this location on may be those of purged messages.
    unchecked_from: Option<RecordLocation>,
}

impl DeliveryCounts {
    /// Takes a record that was read at the start. Returns the seq of a record that is now obsolete: this one, or the
    /// one that it replaces.
    pub fn recover(&mut self, record: &Record, is_live: impl Fn(RecordLocation) -> bool) -> Option<u64> {
        let (location, count) = LoggedCount::decode(record)?;
        if is_live(location) { self.insert(location, count) } else { Some(record.seq) }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Sets the delivery count of an entry that has been read back from the log.
    pub fn restore(&self, entry: &mut QueueEntry) {
        if let Some(count) = entry.location.and_then(|location| self.lanes.get(&location.lane)?.get(location.seq)) {
            count.apply_to(entry);
        }
    }

    /// Logs the entry's delivery count, if the entry is persistent.
    pub fn record(&mut self, entry: &QueueEntry, store: &mut QueueStore<'_>) {
        let Some(location) = entry.location.filter(|_| entry.is_persistent()) else { return };
        let fields = [location.lane.0, location.seq].into_iter().flat_map(u64::to_be_bytes);
        let (deliveries, releases) = (entry.delivery_count, entry.release_count);
        let mut note: RecordNote = fields.chain(deliveries.to_be_bytes()).collect();
        if releases > 0 {
            note.extend(releases.to_be_bytes());
        }
        let seq = store.append_note(QueueLane::COUNTS, note);
        if let Some(replaced) = self.insert(location, LoggedCount { deliveries, releases, seq }) {
            store.settle_note(QueueLane::COUNTS, replaced);
        }
    }

    /// Returns the seq of the count that it replaces.
    fn insert(&mut self, location: RecordLocation, count: LoggedCount) -> Option<u64> {
        self.lanes.entry(location.lane).or_default().insert(location.seq, count).map(|replaced| replaced.seq)
    }

    /// Drops the count of the message that was stored at `location`.
    #[inline]
    pub fn forget(&mut self, location: Option<RecordLocation>, store: &mut QueueStore<'_>) {
        let Some(location) = location else { return };
        let Some(counts) = self.lanes.get_mut(&location.lane) else { return };
        if let Some(count) = counts.remove(location.seq) {
            store.settle_note(QueueLane::COUNTS, count.seq);
        }
        if counts.is_empty() {
            self.lanes.remove(&location.lane);
        }
    }

    /// Called after a purge, when any of the messages may be gone. [`DeliveryCounts::prune_step`] finds out which.
    pub fn begin_pruning(&mut self) {
        self.unchecked_from = self.lanes.keys().next().map(|&lane| RecordLocation { lane, seq: 0 });
    }

    pub fn is_pruning(&self) -> bool {
        self.unchecked_from.is_some()
    }

    /// Checks a few counts, and forgets those whose messages are gone.
    pub fn prune_step(&mut self, store: &mut QueueStore<'_>) {
        for _ in 0..CHECKS_PER_STEP {
            let Some(from) = self.unchecked_from.take() else { return };
            let next = self.lanes.range_mut(from.lane..).find_map(|(&lane, counts)| {
                let (seq, _) = counts.iter_mut_from(if lane == from.lane { from.seq } else { 0 }).next()?;
                Some(RecordLocation { lane, seq })
            });
            self.forget(next.filter(|location| !store.is_live(*location)), store);
            self.unchecked_from =
                next.and_then(|location| Some(RecordLocation { seq: location.seq.checked_add(1)?, ..location }));
        }
    }
}
