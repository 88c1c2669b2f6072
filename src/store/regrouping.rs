//! Reorders the records of a batch that is about to be closed, so that those of one lane lie together.
//!
//! A backlog is written in the order of arrival, but is read back lane by lane. Without this, every record of
//! interleaved lanes would take a read of its own. Recovery takes a batch whole or not at all, so it depends only on
//! the order within each lane, which is kept.

use super::format::{BatchBuilder, RawRecord};
use super::lanes::Lanes;
use super::record::LaneId;

/// The place of a record in the new order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// A record that is not in exactly one lane has a section to itself, so that no other record passes it.
    section: u32,
    lane_id: Option<LaneId>,
}

/// The records of a batch in their new order.
pub struct Regrouping<'a> {
    records: Vec<(GroupKey, RawRecord<'a>)>,
}

impl<'a> Regrouping<'a> {
    pub fn of(batch: &'a BatchBuilder) -> Self {
        let mut section = 0;
        let mut records = Vec::from_iter(batch.records().map(|record| {
            let lane_id = record.only_lane();
            let step = u32::from(lane_id.is_none());
            section += 2 * step;
            (GroupKey { section: section - step, lane_id }, record)
        }));
        records.sort_by_key(|(key, _)| *key);
        Self { records }
    }

    /// How many runs of neighbours from one lane the new order has.
    pub fn runs(&self) -> usize {
        self.records.chunk_by(|(left, _), (right, _)| left == right).count()
    }

    /// Puts the records into an empty batch that takes the place of the old one, and updates the index.
    pub fn apply(self, batch: &mut BatchBuilder, lanes: &mut Lanes) {
        batch.reserve(self.records.iter().map(|(_, record)| record.extent.length as usize).sum());
        let mut lane_entries = Vec::new();
        for (_, record) in self.records {
            let extent = batch.put(record.kind, |body| body.extend_from_slice(record.body));
            record.data(&mut lane_entries).expect("an open batch has only data records");
            for lane_entry in &lane_entries {
                lanes.relocate(lane_entry.lane_id, lane_entry.seq, extent);
            }
        }
    }
}
