//! Brings the stored lanes of a replica up to date, from encoded write batches or from another replica's records.
//!
//! A seq stands for the same record on every replica, and a lane only grows at its end. So a record that a lane
//! already has, or has passed, is left out.

use std::collections::BTreeMap;
use std::ops::Range;

use super::format::FieldReader;
use super::record::{LaneEntry, LaneId, RecordNote};
use super::seq_set::SeqSet;
use super::state_machine::Store;
use super::write_batch::{WriteOperation, next_step, operations};

/// The live records of one lane, as one replica describes them to another during catch-up.
#[derive(Debug, Default)]
pub struct LaneOutline {
    pub seqs: Vec<Range<u64>>,
    pub weight: u64,
    /// The first seq that is yet to be replayed. Another replica may have copied records from there on already.
    pub next_born: Option<u64>,
}

/// Whether every operation of an encoded write batch can be decoded. Only such a batch may be replayed.
pub fn is_readable(encoded: &[u8]) -> bool {
    let mut rest = FieldReader(encoded);
    while !rest.0.is_empty() {
        if next_step(&mut rest).is_none() {
            return false;
        }
    }
    true
}

/// Applies encoded write batches, but writes only the records that none of them settles. Returns a seq above all that
/// they use.
pub fn replay<'a>(store: &mut Store, owner: u64, batches: impl Iterator<Item = &'a [u8]> + Clone) -> u64 {
    let mut appended: BTreeMap<u64, SeqSet> = BTreeMap::new();
    let mut settled = Vec::new();
    let mut weights = BTreeMap::new();
    let mut fresh_seq = 0;
    for (lane, step) in batches.clone().flat_map(operations) {
        match step {
            WriteOperation::Append { seq, .. } => {
                appended.entry(lane).or_default().push(seq..seq + 1);
                fresh_seq = fresh_seq.max(seq + 1);
            }
            WriteOperation::Settle(seqs) => settled.push((lane, seqs)),
            WriteOperation::SetWeight(weight) => {
                weights.insert(lane, weight);
            }
        }
    }
    for (lane, seqs) in &settled {
        appended.entry(*lane).or_default().remove(seqs.clone());
    }
    for (lane, step) in batches.flat_map(operations) {
        if let WriteOperation::Append { seq, weight, note, payload } = step
            && appended[&lane].contains(seq)
        {
            adopt(store, LaneId { owner, lane }, seq, weight, note, payload);
        }
    }
    for (lane, seqs) in settled {
        store.settle(LaneId { owner, lane }, seqs, 0);
    }
    for (lane, weight) in weights {
        store.set_weight(LaneId { owner, lane }, weight);
    }
    fresh_seq
}

/// The seq after the last that the lane has had, or 0 if nothing in it is live.
pub fn end_of(store: &Store, lane_id: LaneId) -> u64 {
    store.liveness(lane_id).map_or(0, |liveness| liveness.end)
}

/// Appends a record under the seq that it has on other replicas, unless the lane has already reached that seq.
pub fn adopt(store: &mut Store, lane_id: LaneId, seq: u64, weight: u32, note: RecordNote, payload: &[u8]) {
    if seq >= end_of(store, lane_id) {
        store.reserve_at(lane_id, seq);
        store.append(&[LaneEntry { lane_id, seq, weight, note }], &[payload]);
    }
}

/// Describes each lane of `owner`. `later` has the write batches that follow those which have been replayed.
pub fn outline<'a>(store: &Store, owner: u64, later: impl Iterator<Item = &'a [u8]>) -> BTreeMap<u64, LaneOutline> {
    let describe = |(lane_id, _): (LaneId, _)| {
        let liveness = store.liveness(lane_id)?;
        Some((
            lane_id.lane,
            LaneOutline { seqs: liveness.seqs.all().collect(), weight: liveness.weight, next_born: None },
        ))
    };
    let mut outlines = BTreeMap::from_iter(store.lanes_of(owner).filter_map(describe));
    for (lane, step) in later.flat_map(operations) {
        if let WriteOperation::Append { seq, .. } = step {
            outlines.entry(lane).or_default().next_born.get_or_insert(seq);
        }
    }
    outlines
}

/// Settles every record that another replica's `outlines` show to be settled.
pub fn trim(store: &mut Store, owner: u64, outlines: &BTreeMap<u64, LaneOutline>) {
    for (lane_id, _) in Vec::from_iter(store.lanes_of(owner)) {
        let empty = LaneOutline::default();
        let mut start = 0;
        let LaneOutline { seqs, weight, next_born } = outlines.get(&lane_id.lane).unwrap_or(&empty);
        let end = next_born.unwrap_or(u64::MAX);
        for live in seqs.iter().take_while(|live| live.start < end).chain([&(end..end)]) {
            store.settle(lane_id, std::mem::replace(&mut start, live.end).min(end)..live.start, 0);
        }
        store.set_weight(lane_id, *weight);
    }
}
