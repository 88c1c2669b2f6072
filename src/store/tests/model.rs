//! What a store should hold, kept in the simplest way.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::store::{LaneEntry, LaneId, Record};

#[derive(Clone, Debug)]
pub enum Change {
    Append(Vec<LaneEntry>, Bytes),
    Settle(LaneId, Range<u64>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model(pub BTreeMap<(LaneId, u64), Record>);

impl Model {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Append(claims, payload) => {
                for LaneEntry { stream, seq, weight, note } in claims.iter().cloned() {
                    self.0.insert((stream, seq), Record { seq, weight, note, payload: payload.clone() });
                }
            }
            Change::Settle(stream, seqs) => self.0.retain(|(id, seq), _| id != stream || !seqs.contains(seq)),
        }
    }

    pub fn records(&self, stream: LaneId, seqs: Range<u64>) -> impl Iterator<Item = &Record> {
        self.0.range((stream, seqs.start)..(stream, seqs.end)).map(|(_, record)| record)
    }

    pub fn weight(&self, stream: LaneId, seqs: Range<u64>) -> u64 {
        self.records(stream, seqs).map(|record| u64::from(record.weight)).sum()
    }
}
