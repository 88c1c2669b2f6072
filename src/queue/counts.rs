//! The delivery counts of requeued messages. Each is a small record of its own, so that no message is written again.

use foldhash::HashMap;

use super::entry::{Entry, Place};
use super::lane::Lane;
use super::storage::Shelf;
use crate::protocol::wire::Reader;
use crate::store::{Note, Record};

#[derive(Debug)]
struct Count {
    deliveries: u32,
    seq: u64,
}

/// By the place of the message.
#[derive(Debug, Default)]
pub struct Counts(HashMap<Place, Count>);

impl Counts {
    pub fn recover(&mut self, record: &Record, shelf: &mut Shelf<'_>) {
        let mut fields = Reader::new(&record.note);
        if let (Ok(lane), Ok(seq), Ok(deliveries)) = (fields.u64(), fields.u64(), fields.u32()) {
            self.insert(Place { lane: Lane(lane), seq }, Count { deliveries, seq: record.seq }, shelf);
        }
    }

    /// Gives an entry that has been read the count that it had.
    pub fn restore(&self, entry: &mut Entry) {
        if let Some(count) = entry.place.and_then(|place| self.0.get(&place)) {
            (entry.delivery_count, entry.redelivered) = (count.deliveries, true);
        }
    }

    pub fn record(&mut self, entry: &Entry, shelf: &mut Shelf<'_>) {
        let Some(place) = entry.place.filter(|_| entry.is_lasting()) else { return };
        let fields = [place.lane.0, place.seq].into_iter().flat_map(u64::to_be_bytes);
        let note: Note = fields.chain(entry.delivery_count.to_be_bytes()).collect();
        let seq = shelf.append_note(Lane::COUNTS, note);
        self.insert(place, Count { deliveries: entry.delivery_count, seq }, shelf);
    }

    fn insert(&mut self, place: Place, count: Count, shelf: &mut Shelf<'_>) {
        if let Some(old) = self.0.insert(place, count) {
            shelf.settle_note(Lane::COUNTS, old.seq);
        }
    }

    /// The message has left this place.
    #[inline]
    pub fn forget(&mut self, place: Option<Place>, shelf: &mut Shelf<'_>) {
        if let Some(count) = place.filter(|_| !self.0.is_empty()).and_then(|place| self.0.remove(&place)) {
            shelf.settle_note(Lane::COUNTS, count.seq);
            if self.0.is_empty() {
                self.0.shrink_to(64);
            }
        }
    }

    /// Forgets the counts of all messages that are gone.
    pub fn prune(&mut self, shelf: &mut Shelf<'_>) {
        let gone: Vec<_> = self.0.keys().copied().filter(|place| !shelf.is_live(*place)).collect();
        gone.into_iter().for_each(|place| self.forget(Some(place), shelf));
    }
}
