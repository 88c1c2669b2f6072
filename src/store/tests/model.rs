//! What a store should hold, kept in the simplest way.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::store::{LaneEntry, LaneId, Record};

/// An operation that changes what a store holds.
#[derive(Clone, Debug)]
pub enum ModelChange {
    Append(Vec<LaneEntry>, Bytes),
    Settle(LaneId, Range<u64>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreModel(pub BTreeMap<(LaneId, u64), Record>);

impl StoreModel {
    pub fn apply(&mut self, change: &ModelChange) {
        match change {
            ModelChange::Append(lane_entries, payload) => {
                for LaneEntry { stream, seq, weight, note } in lane_entries.iter().cloned() {
                    self.0.insert((stream, seq), Record { seq, weight, note, payload: payload.clone() });
                }
            }
            ModelChange::Settle(stream, seqs) => self.0.retain(|(id, seq), _| id != stream || !seqs.contains(seq)),
        }
    }

    pub fn records(&self, stream: LaneId, seqs: Range<u64>) -> impl Iterator<Item = &Record> {
        self.0.range((stream, seqs.start)..(stream, seqs.end)).map(|(_, record)| record)
    }

    pub fn weight(&self, stream: LaneId, seqs: Range<u64>) -> u64 {
        self.records(stream, seqs).map(|record| u64::from(record.weight)).sum()
    }
}
