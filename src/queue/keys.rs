//! The deduplication keys that a queue has seen lately.
//!
//! A key is kept as 128 bits of its SHA-256. That of a stored message is logged in one batch with the message, so that
//! a crash keeps both or neither.

use std::collections::VecDeque;

use hashbrown::HashTable;
use sha2::{Digest, Sha256};
use wire::codec::Reader;

use super::lane::QueueLane;
use super::storage::Shelf;
use crate::id::{Millis, NEVER};
use crate::limits;
use crate::message::Message;
use crate::store::{LaneEntry, Record};

const HEADER: &str = "x-deduplication-header";
const NOT_LOGGED: u64 = u64::MAX;
/// The keys are spread over this many hash tables, so that growing one does not take long.
const TABLES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u64; 2]);

impl Key {
    pub fn of(message: &Message) -> Option<Self> {
        let properties = message.properties();
        let digest = match properties.headers.and_then(|headers| headers.get(HEADER)) {
            Some(value) => value.as_string().map_or_else(|| Sha256::digest(value.to_string()), Sha256::digest),
            None => Sha256::digest(properties.message_id?),
        };
        Self::read(&mut Reader::new(&digest))
    }

    fn table(self) -> usize {
        self.0[1] as usize % TABLES
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self([reader.u64().ok()?, reader.u64().ok()?]))
    }
}

#[derive(Debug)]
struct Sighting {
    key: Key,
    at: Millis,
    seq: u64,
}

#[derive(Debug, Default)]
pub struct Keys {
    /// The oldest first. They are numbered in this order, from `first_number` on.
    sightings: VecDeque<Sighting>,
    first_number: u32,
    /// By [`Key::table`]. There are no tables until there is a key.
    numbers: Vec<HashTable<u32>>,
}

impl Keys {
    pub fn recover(&mut self, record: &Record) {
        let mut fields = Reader::new(&record.note);
        if let (Some(key), Ok(at)) = (Key::read(&mut fields), fields.u64()) {
            self.push(Sighting { key, at, seq: record.seq });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sightings.is_empty()
    }

    pub fn has_seen(&self, key: Key, since: Millis) -> bool {
        let is_match = |number: &u32| {
            let sighting = &self.sightings[number.wrapping_sub(self.first_number) as usize];
            sighting.key == key && sighting.at >= since
        };
        self.numbers.get(key.table()).is_some_and(|numbers| numbers.find(key.0[0], is_match).is_some())
    }

    /// Returns the claim to append along with the message, if that is stored.
    pub fn remember(&mut self, key: Key, is_stored: bool, shelf: &mut Shelf<'_>) -> Option<LaneEntry> {
        if self.sightings.len() >= limits::DEDUPLICATION_KEYS {
            self.forget_oldest(shelf);
        }
        let (at, [high, low]) = (shelf.now(), key.0);
        let note = [high, low, at].into_iter().flat_map(u64::to_be_bytes).collect();
        let claim = is_stored.then(|| shelf.claim_note(QueueLane::KEYS, note));
        self.push(Sighting { key, at, seq: claim.as_ref().map_or(NOT_LOGGED, |claim| claim.seq) });
        claim
    }

    fn push(&mut self, sighting: Sighting) {
        let (key, number) = (sighting.key, self.first_number.wrapping_add(self.sightings.len() as u32));
        self.sightings.push_back(sighting);
        let hash_of = |number: &u32| self.sightings[number.wrapping_sub(self.first_number) as usize].key.0[0];
        self.numbers.resize_with(TABLES, HashTable::new);
        self.numbers[key.table()].insert_unique(key.0[0], number, hash_of);
    }

    /// When the oldest key leaves a window of this length.
    pub fn alarm(&self, window_millis: u64) -> Millis {
        self.sightings.front().map_or(NEVER, |oldest| oldest.at.saturating_add(window_millis + 1))
    }

    pub fn forget_oldest(&mut self, shelf: &mut Shelf<'_>) {
        let Some(Sighting { key, seq, .. }) = self.sightings.pop_front() else { return };
        if let Ok(entry) = self.numbers[key.table()].find_entry(key.0[0], |number| *number == self.first_number) {
            entry.remove();
        }
        self.first_number = self.first_number.wrapping_add(1);
        if seq != NOT_LOGGED {
            shelf.settle_note(QueueLane::KEYS, seq);
        }
        if self.sightings.is_empty() {
            *self = Self::default();
        }
    }
}
