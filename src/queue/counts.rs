//! The delivery counts of requeued messages. Each is a small record of its own, so that no message is written again.

use std::collections::BTreeMap;

use wire::codec::Reader;

use super::entry::{Place, QueueEntry};
use super::lane::QueueLane;
use super::storage::Shelf;
use crate::collections::ChunkedMap;
use crate::store::{Record, RecordNote};

const CHECKS_PER_STEP: usize = 8;

#[derive(Debug)]
struct Count {
    deliveries: u32,
    seq: u64,
}

#[derive(Debug, Default)]
pub struct Counts {
    /// By the lane and then the seq of the message. No lane is empty.
    lanes: BTreeMap<QueueLane, ChunkedMap<Count>>,
    /// The counts from this place on may be those of purged messages.
    unchecked_from: Option<Place>,
}

impl Counts {
    /// Returns the seq of a record that is of no use any more: this one, or the one that it replaces.
    pub fn recover(&mut self, record: &Record, is_live: impl Fn(Place) -> bool) -> Option<u64> {
        let mut fields = Reader::new(&record.note);
        let (place, deliveries) =
            (Place { lane: QueueLane(fields.u64().ok()?), seq: fields.u64().ok()? }, fields.u32().ok()?);
        if is_live(place) { self.insert(place, Count { deliveries, seq: record.seq }) } else { Some(record.seq) }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Gives an entry that has been read the count that it had.
    pub fn restore(&self, entry: &mut QueueEntry) {
        if let Some(count) = entry.place.and_then(|place| self.lanes.get(&place.lane)?.get(place.seq)) {
            (entry.delivery_count, entry.redelivered) = (count.deliveries, true);
        }
    }

    pub fn record(&mut self, entry: &QueueEntry, shelf: &mut Shelf<'_>) {
        let Some(place) = entry.place.filter(|_| entry.is_lasting()) else { return };
        let fields = [place.lane.0, place.seq].into_iter().flat_map(u64::to_be_bytes);
        let note: RecordNote = fields.chain(entry.delivery_count.to_be_bytes()).collect();
        let seq = shelf.append_note(QueueLane::COUNTS, note);
        if let Some(replaced) = self.insert(place, Count { deliveries: entry.delivery_count, seq }) {
            shelf.settle_note(QueueLane::COUNTS, replaced);
        }
    }

    /// Returns the seq of the count that it replaces.
    fn insert(&mut self, place: Place, count: Count) -> Option<u64> {
        self.lanes.entry(place.lane).or_default().insert(place.seq, count).map(|replaced| replaced.seq)
    }

    /// The message has left this place.
    #[inline]
    pub fn forget(&mut self, place: Option<Place>, shelf: &mut Shelf<'_>) {
        let Some(place) = place else { return };
        let Some(counts) = self.lanes.get_mut(&place.lane) else { return };
        if let Some(count) = counts.remove(place.seq) {
            shelf.settle_note(QueueLane::COUNTS, count.seq);
        }
        if counts.is_empty() {
            self.lanes.remove(&place.lane);
        }
    }

    /// Any of the messages may be gone. [`Counts::prune_step`] finds out which.
    pub fn begin_pruning(&mut self) {
        self.unchecked_from = self.lanes.keys().next().map(|&lane| Place { lane, seq: 0 });
    }

    pub fn is_pruning(&self) -> bool {
        self.unchecked_from.is_some()
    }

    /// Checks a few counts, and forgets those whose messages are gone.
    pub fn prune_step(&mut self, shelf: &mut Shelf<'_>) {
        for _ in 0..CHECKS_PER_STEP {
            let Some(from) = self.unchecked_from.take() else { return };
            let next = self.lanes.range_mut(from.lane..).find_map(|(&lane, counts)| {
                let (seq, _) = counts.iter_mut_from(if lane == from.lane { from.seq } else { 0 }).next()?;
                Some(Place { lane, seq })
            });
            self.forget(next.filter(|place| !shelf.is_live(*place)), shelf);
            self.unchecked_from = next.and_then(|place| Some(Place { seq: place.seq.checked_add(1)?, ..place }));
        }
    }
}
