//! What a store should hold, kept in the simplest way.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::store::{Claim, Record, StreamId};

#[derive(Clone, Debug)]
pub enum Change {
    Append(Vec<Claim>, Bytes),
    Settle(StreamId, Range<u64>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model(pub BTreeMap<(StreamId, u64), Record>);

impl Model {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Append(claims, payload) => {
                for Claim { stream, seq, weight, note } in claims.iter().cloned() {
                    self.0.insert((stream, seq), Record { seq, weight, note, payload: payload.clone() });
                }
            }
            Change::Settle(stream, seqs) => self.0.retain(|(id, seq), _| id != stream || !seqs.contains(seq)),
        }
    }

    pub fn records(&self, stream: StreamId, seqs: Range<u64>) -> impl Iterator<Item = &Record> {
        self.0.range((stream, seqs.start)..(stream, seqs.end)).map(|(_, record)| record)
    }

    pub fn weight(&self, stream: StreamId, seqs: Range<u64>) -> u64 {
        self.records(stream, seqs).map(|record| u64::from(record.weight)).sum()
    }
}
