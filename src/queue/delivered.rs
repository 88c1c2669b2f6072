//! Which of the messages from before the last start may have been delivered then.
//!
//! Deliveries are not logged. A clean stop leaves a note of them, and without that note any message may have been.

use std::collections::BTreeMap;

use wire::codec::{Reader, Writer};

use super::entry::{Place, QueueEntry};
use super::lane::QueueLane;
use super::recovered::RecoveredQueue;
use super::storage::Shelf;
use crate::limits;

/// Ranges of records, as the first place and the end of each.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delivered(BTreeMap<Place, u64>);

impl Delivered {
    pub fn recover(recovered: &RecoveredQueue) -> Self {
        let lanes = recovered.lanes.iter().map(|(lane, summary)| (*lane, summary.seqs.clone()));
        let Some(note) = recovered.records_in(QueueLane::DELIVERED).next() else {
            return Self(lanes.map(|(lane, seqs)| (Place { lane, seq: seqs.start }, seqs.end)).collect());
        };
        // In a queue that has moved to another log, new messages take the numbers of the last ones that were acked.
        let (mut delivered, live) = (Self::decode(&note.payload), BTreeMap::from_iter(lanes));
        delivered.trim(|lane| live.get(&lane).cloned().unwrap_or_default());
        delivered
    }

    /// Leaves the note of a clean stop, at which clients have `seen` these entries as well.
    pub fn write<'a>(&mut self, seen: impl Iterator<Item = &'a QueueEntry>, shelf: &mut Shelf<'_>) {
        let mut places: Vec<_> = seen.filter(|entry| entry.is_lasting()).filter_map(|entry| entry.place).collect();
        places.sort_unstable();
        places.into_iter().for_each(|place| self.insert(place, place.seq + 1));
        self.trim(|lane| shelf.storage.store.summary(shelf.stream(lane)).seqs);
        let note = self.encode();
        // A note too long for a record is left out, which flags every message.
        if note.len() as u64 <= limits::BODY_BYTES {
            let claim = shelf.claim_note(QueueLane::DELIVERED, Default::default());
            shelf.storage.store.append(&[claim], &[&note]);
        }
    }

    pub fn contains(&self, place: Place) -> bool {
        self.0.range(..=place).next_back().is_some_and(|(first, end)| first.lane == place.lane && place.seq < *end)
    }

    fn insert(&mut self, first: Place, end: u64) {
        match self.0.range_mut(..=first).next_back() {
            Some((before, until)) if before.lane == first.lane && first.seq <= *until => *until = end.max(*until),
            _ => _ = self.0.insert(first, end),
        }
    }

    /// Keeps of each lane's ranges only what lies within `live`.
    fn trim(&mut self, live: impl Fn(QueueLane) -> std::ops::Range<u64>) {
        self.0.retain(|first, end| {
            let live = live(first.lane);
            *end = live.end.min(*end);
            live.start.max(first.seq) < *end
        });
    }

    /// Lane, first record and end of each range, as big-endian 64-bit numbers.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.iter().flat_map(|(first, end)| [first.lane.0, first.seq, *end]).for_each(|number| bytes.u64(number));
        bytes
    }

    fn decode(bytes: &[u8]) -> Self {
        let mut reader = Reader::new(bytes);
        let mut range =
            || Some((Place { lane: QueueLane(reader.u64().ok()?), seq: reader.u64().ok()? }, reader.u64().ok()?));
        Self(std::iter::from_fn(&mut range).collect())
    }
}
