//! Decides the `redelivered` flag of the messages that a queue finds in the log at its start.
//!
//! Deliveries are not logged. A clean stop writes one note that lists the delivered messages. Without that note, every
//! message counts as possibly delivered.

use std::collections::BTreeMap;

use wire::codec::{Reader, Writer};

use crate::limits;
use crate::queue::paging::QueueStore;
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::queue_lane::QueueLane;
use crate::queue::recovery::RecoveredQueue;

/// The records that may have been delivered before the start. Each range is kept as its first location and its end seq.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DeliveredRanges(BTreeMap<RecordLocation, u64>);

impl DeliveredRanges {
    pub fn recover(recovered: &RecoveredQueue) -> Self {
        let lanes = recovered.lanes.iter().map(|(lane, summary)| (*lane, summary.seqs.clone()));
        let Some(note) = recovered.records_in(QueueLane::DELIVERED).next() else {
            return Self(lanes.map(|(lane, seqs)| (RecordLocation { lane, seq: seqs.start }, seqs.end)).collect());
        };
        // In a queue that has moved to another log, new messages take the numbers of the last ones that were acked.
        let mut delivered = Self::decode(&note.payload);
        let live = BTreeMap::from_iter(lanes);
        delivered.trim(|lane| live.get(&lane).cloned().unwrap_or_default());
        delivered
    }

    /// Writes the note of a clean stop. It covers the recovered ranges and the entries that clients have `seen` since.
    pub fn write<'a>(&mut self, seen: impl Iterator<Item = &'a QueueEntry>, store: &mut QueueStore<'_>) {
        let mut places: Vec<_> =
            seen.filter(|entry| entry.is_persistent()).filter_map(|entry| entry.location).collect();
        places.sort_unstable();
        for location in places {
            self.insert(location, location.seq + 1);
        }
        self.trim(|lane| store.summary(lane).seqs);
        let note = self.encode();
        // A note too long for a record is left out, which flags every message.
        if note.len() as u64 <= limits::BODY_BYTES {
            let lane_entry = store.reserve_note(QueueLane::DELIVERED, Default::default());
            store.storage.store.append(&[lane_entry], &[&note]);
        }
    }

    pub fn contains(&self, location: RecordLocation) -> bool {
        self.0
            .range(..=location)
            .next_back()
            .is_some_and(|(first, end)| first.lane == location.lane && location.seq < *end)
    }

    fn insert(&mut self, first: RecordLocation, end: u64) {
        match self.0.range_mut(..=first).next_back() {
            Some((before, until)) if before.lane == first.lane && first.seq <= *until => *until = end.max(*until),
            _ => {
                self.0.insert(first, end);
            }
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
        for number in self.0.iter().flat_map(|(first, end)| [first.lane.0, first.seq, *end]) {
            bytes.u64(number);
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Self {
        let mut reader = Reader::new(bytes);
        let mut range = || {
            Some((RecordLocation { lane: QueueLane(reader.u64().ok()?), seq: reader.u64().ok()? }, reader.u64().ok()?))
        };
        Self(std::iter::from_fn(&mut range).collect())
    }
}
