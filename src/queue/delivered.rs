//! Which of the messages from before the last start may have been delivered then.
//!
//! Deliveries are not logged. A clean stop leaves a note of them, and without that note any message may have been.

use std::collections::BTreeMap;

use super::entry::Place;
use super::lane::Lane;
use crate::protocol::wire::{Reader, Writer};

/// Ranges of records, as the first place and the end of each.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delivered(BTreeMap<Place, u64>);

impl Delivered {
    pub fn contains(&self, place: Place) -> bool {
        self.0.range(..=place).next_back().is_some_and(|(first, end)| first.lane == place.lane && place.seq < *end)
    }

    pub fn insert(&mut self, first: Place, end: u64) {
        match self.0.range_mut(..=first).next_back() {
            Some((before, until)) if before.lane == first.lane && first.seq <= *until => *until = end.max(*until),
            _ => _ = self.0.insert(first, end),
        }
    }

    /// Keeps of each lane's ranges only what lies within `live`.
    pub fn trim(&mut self, live: impl Fn(Lane) -> std::ops::Range<u64>) {
        self.0.retain(|first, end| {
            let live = live(first.lane);
            *end = live.end.min(*end);
            live.start.max(first.seq) < *end
        });
    }

    /// Lane, first record and end of each range, as big-endian 64-bit numbers.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        self.0.iter().flat_map(|(first, end)| [first.lane.0, first.seq, *end]).for_each(|number| bytes.u64(number));
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let mut reader = Reader::new(bytes);
        let mut range =
            || Some((Place { lane: Lane(reader.u64().ok()?), seq: reader.u64().ok()? }, reader.u64().ok()?));
        Self(std::iter::from_fn(&mut range).collect())
    }
}
