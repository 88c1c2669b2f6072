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
                for LaneEntry { lane_id, seq, weight, note } in lane_entries.iter().cloned() {
                    self.0.insert((lane_id, seq), Record { seq, weight, note, payload: payload.clone() });
                }
            }
            ModelChange::Settle(lane_id, seqs) => self.0.retain(|(id, seq), _| id != lane_id || !seqs.contains(seq)),
        }
    }

    pub fn records(&self, lane_id: LaneId, seqs: Range<u64>) -> impl Iterator<Item = &Record> {
        self.0.range((lane_id, seqs.start)..(lane_id, seqs.end)).map(|(_, record)| record)
    }

    pub fn weight(&self, lane_id: LaneId, seqs: Range<u64>) -> u64 {
        self.records(lane_id, seqs).map(|record| u64::from(record.weight)).sum()
    }
}
