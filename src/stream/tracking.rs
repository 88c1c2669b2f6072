//! The numbers that a stream keeps by name: its publishers' sequences, or its consumers' stored offsets.
//!
//! Each name has one live record, with the number in its note and the name as its payload.

use std::collections::{BTreeMap, BTreeSet};

use crate::id::Name;
use crate::limits;
use crate::store::{LaneEntry, LaneId, Record, Store};

#[derive(Debug)]
struct TrackedValue {
    value: u64,
    /// The seq of the name's record, if it has one yet.
    seq: Option<u64>,
}

#[derive(Debug)]
pub struct TrackedValues {
    lane_id: LaneId,
    by_name: BTreeMap<Name, TrackedValue>,
    by_seq: BTreeMap<u64, Name>,
    /// The names whose values have changed since their records were written.
    unwritten: BTreeSet<Name>,
}

impl TrackedValues {
    pub fn recover<'a>(lane_id: LaneId, records: impl Iterator<Item = &'a Record>) -> Self {
        let mut values =
            Self { lane_id, by_name: BTreeMap::new(), by_seq: BTreeMap::new(), unwritten: BTreeSet::new() };
        for record in records {
            if let Some((name, value)) = Self::decode(record) {
                values.by_seq.insert(record.seq, name.clone());
                values.by_name.insert(name, TrackedValue { value, seq: Some(record.seq) });
            }
        }
        values
    }

    pub fn decode(record: &Record) -> Option<(Name, u64)> {
        Some((str::from_utf8(&record.payload).ok()?.into(), u64::from_be_bytes(record.note[..].try_into().ok()?)))
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        Some(self.by_name.get(name.as_bytes())?.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, u64)> {
        self.by_name.iter().map(|(name, tracked)| (name.clone(), tracked.value))
    }

    pub fn set(&mut self, name: &str, value: u64) {
        let name = Name::from(name);
        self.by_name.entry(name.clone()).or_insert(TrackedValue { value, seq: None }).value = value;
        self.unwritten.insert(name);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// Replaces the records of the values that have changed. The caller must make that atomic.
    pub fn write(&mut self, store: &mut Store) {
        while let Some(name) = self.unwritten.pop_first() {
            let tracked = self.by_name.get_mut(&name).expect("only a written name is forgotten");
            let (lane_id, seq) = (self.lane_id, store.reserve(self.lane_id));
            let note = tracked.value.to_be_bytes().into_iter().collect();
            store.append(&[LaneEntry { lane_id, seq, weight: 0, note }], &[name.as_bytes()]);
            if let Some(former) = tracked.seq.replace(seq) {
                self.by_seq.remove(&former);
                store.settle(lane_id, former..former + 1, 0);
            }
            self.by_seq.insert(seq, name);
        }
        while self.by_seq.len() > limits::TRACKED_NAMES
            && let Some((seq, name)) = self.by_seq.pop_first()
        {
            self.by_name.remove(&name);
            store.settle(self.lane_id, seq..seq + 1, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{MemoryDisk, StoreConfig};

    #[test]
    fn beyond_the_limit_the_name_that_was_written_longest_ago_is_forgotten() {
        let (lane_id, disk) = (LaneId { owner: 1, lane: 0 }, &mut MemoryDisk::new(1));
        let store = &mut Store::open(disk, StoreConfig::default()).unwrap();
        let mut values = TrackedValues::recover(lane_id, std::iter::empty());
        for name in (0..limits::TRACKED_NAMES).chain([0, limits::TRACKED_NAMES]) {
            values.set(&name.to_string(), 7);
            values.write(store);
        }
        let mut records = Vec::new();
        store.read_each(lane_id, disk, |record| records.push(record)).unwrap();
        assert_eq!(records.len(), limits::TRACKED_NAMES);
        for values in [values, TrackedValues::recover(lane_id, records.iter())] {
            assert_eq!(["0", "1", "2"].map(|name| values.get(name)), [Some(7), None, Some(7)]);
        }
    }
}
