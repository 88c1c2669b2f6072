//! The deduplication keys that a queue has seen lately.
//!
//! A key is kept as 128 bits of its SHA-256. The key of a stored message is logged in one batch with the message, so
//! that a crash keeps both or neither.

use std::collections::VecDeque;

use hashbrown::HashTable;
use sha2::{Digest, Sha256};
use wire::codec::Reader;

use crate::id::{Millis, NEVER};
use crate::limits;
use crate::message::Message;
use crate::queue::paging::QueueStore;
use crate::queue::queue_lane::QueueLane;
use crate::store::{LaneEntry, Record};

const HEADER: &str = "x-deduplication-header";
/// The `seq` of a key that is only in memory, because its message was not written to the log.
const NOT_LOGGED: u64 = u64::MAX;
/// The keys are spread over this many hash tables, so that growing one does not take long.
const TABLES: usize = 32;

/// The digest of a message's deduplication header, or else of its message id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeduplicationKey([u64; 2]);

impl DeduplicationKey {
    pub fn of(message: &Message) -> Option<Self> {
        let properties = message.properties();
        let digest = match properties.headers.and_then(|headers| headers.get(HEADER)) {
            Some(value) => value.as_string().map_or_else(|| Sha256::digest(value.to_string()), Sha256::digest),
            None => Sha256::digest(properties.message_id?),
        };
        Self::read(&mut Reader::new(&digest))
    }

    /// Which of the [`TABLES`] hash tables indexes this key. The other half of the digest is the hash in that table.
    fn table(self) -> usize {
        self.0[1] as usize % TABLES
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self([reader.u64().ok()?, reader.u64().ok()?]))
    }
}

/// A key, the time at which it was seen, and the sequence number of its log record or [`NOT_LOGGED`].
#[derive(Debug)]
struct SeenKey {
    key: DeduplicationKey,
    at: Millis,
    seq: u64,
}

/// The keys within a queue's deduplication window.
#[derive(Debug, Default)]
pub struct DeduplicationKeys {
    /// Oldest first. The key at index `i` has the number `first_number + i` (wrapping), so a key keeps its number when
    /// older keys are removed.
    seen_keys: VecDeque<SeenKey>,
    first_number: u32,
    /// An index from key to number, split by [`DeduplicationKey::table`]. There are no tables until there is a key.
    numbers: Vec<HashTable<u32>>,
}

impl DeduplicationKeys {
    /// Restores a key from the log record that [`Self::remember`] made for it.
    pub fn recover(&mut self, record: &Record) {
        let mut fields = Reader::new(&record.note);
        if let (Some(key), Ok(at)) = (DeduplicationKey::read(&mut fields), fields.u64()) {
            self.push(SeenKey { key, at, seq: record.seq });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seen_keys.is_empty()
    }

    pub fn has_seen(&self, key: DeduplicationKey, since: Millis) -> bool {
        let is_match = |number: &u32| {
            let seen = &self.seen_keys[number.wrapping_sub(self.first_number) as usize];
            seen.key == key && seen.at >= since
        };
        self.numbers.get(key.table()).is_some_and(|numbers| numbers.find(key.0[0], is_match).is_some())
    }

    /// Adds a key. If the message is written to the log (`is_stored`), returns the key's log entry, which the caller
    /// must append in the same batch as the message.
    pub fn remember(
        &mut self,
        key: DeduplicationKey,
        is_stored: bool,
        store: &mut QueueStore<'_>,
    ) -> Option<LaneEntry> {
        if self.seen_keys.len() >= limits::DEDUPLICATION_KEYS {
            self.forget_oldest(store);
        }
        let at = store.now();
        let [high, low] = key.0;
        let note = [high, low, at].into_iter().flat_map(u64::to_be_bytes).collect();
        let lane_entry = is_stored.then(|| store.reserve_note(QueueLane::KEYS, note));
        self.push(SeenKey { key, at, seq: lane_entry.as_ref().map_or(NOT_LOGGED, |lane_entry| lane_entry.seq) });
        lane_entry
    }

    fn push(&mut self, seen: SeenKey) {
        let key = seen.key;
        let number = self.first_number.wrapping_add(self.seen_keys.len() as u32);
        self.seen_keys.push_back(seen);
        let hash_of = |number: &u32| self.seen_keys[number.wrapping_sub(self.first_number) as usize].key.0[0];
        self.numbers.resize_with(TABLES, HashTable::new);
        self.numbers[key.table()].insert_unique(key.0[0], number, hash_of);
    }

    /// When the oldest key expires, given the length of the deduplication window.
    pub fn next_deadline(&self, window_millis: u64) -> Millis {
        self.seen_keys.front().map_or(NEVER, |oldest| oldest.at.saturating_add(window_millis + 1))
    }

    pub fn forget_oldest(&mut self, store: &mut QueueStore<'_>) {
        let Some(SeenKey { key, seq, .. }) = self.seen_keys.pop_front() else { return };
        if let Ok(entry) = self.numbers[key.table()].find_entry(key.0[0], |number| *number == self.first_number) {
            entry.remove();
        }
        self.first_number = self.first_number.wrapping_add(1);
        if seq != NOT_LOGGED {
            store.settle_note(QueueLane::KEYS, seq);
        }
        if self.seen_keys.is_empty() {
            *self = Self::default();
        }
    }
}
