//! Brings the stored lanes of a replica up to date, from encoded write batches or from another replica's records.
//!
//! A seq stands for the same record on every replica, and a lane only grows at its end. So a record that a lane
//! already has, or has passed, is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;

use super::record::{LaneEntry, LaneId, Record, RecordNote};
use super::seq_set::SeqSet;
use super::state_machine::Store;
use super::write_batch::{BatchSlices, Operations, WriteOperation};

/// The live records of one lane, as one replica describes them to another during catch-up.
#[derive(Debug, Default)]
pub struct LaneOutline {
    pub seqs: Vec<Range<u64>>,
    pub weight: u64,
    /// The first seq that is yet to be replayed. Another replica may have copied records from there on already.
    pub next_born: Option<u64>,
}

/// What the replay of some consecutive write batches has to do. It is collected as they come, so that the batches
/// need not be read again if all their records have been settled by then.
#[derive(Debug, Default)]
pub struct ReplayPlan {
    appended: BTreeMap<u64, SeqSet>,
    /// The number of each batch that appends to a lane, by the lane and the first seq that it appends there.
    batches: BTreeMap<(u64, u64), u64>,
    settled: Vec<(u64, Range<u64>)>,
    weights: BTreeMap<u64, u64>,
    fresh_seq: u64,
}

impl ReplayPlan {
    /// Adds the next batch under a number of the caller's choice. Returns false if an operation cannot be decoded, and
    /// the plan must then not be carried out.
    #[must_use]
    pub fn add(&mut self, number: u64, batch: BatchSlices<'_>) -> bool {
        let mut operations = Operations::of(batch);
        let mut lanes = BTreeSet::new();
        while !operations.is_at_end() {
            match operations.next() {
                Some((lane, WriteOperation::Append { seq, .. })) => {
                    if lanes.insert(lane) {
                        self.batches.insert((lane, seq), number);
                    }
                    self.appended.entry(lane).or_default().push(seq..seq + 1);
                    self.fresh_seq = self.fresh_seq.max(seq + 1);
                }
                Some((lane, WriteOperation::Settle(seqs))) => self.settled.push((lane, seqs)),
                Some((lane, WriteOperation::SetWeight(weight))) => _ = self.weights.insert(lane, weight),
                None => return false,
            }
        }
        true
    }

    /// The numbers of the batches that append to `lane`, from the one that appends `seq` on. Empty if none does that.
    pub fn batches_from(&self, lane: u64, seq: u64) -> impl Iterator<Item = u64> {
        let has_seq = self.appended.get(&lane).is_some_and(|seqs| seqs.contains(seq));
        let first = self.batches.range((lane, 0)..=(lane, seq)).next_back().filter(|_| has_seq);
        let found = first.into_iter().flat_map(move |(first, _)| self.batches.range(*first..=(lane, u64::MAX)));
        found.map(|(_, number)| *number)
    }

    /// Applies `batches`, which are those that were added. It writes only the records that neither they nor the `later`
    /// plans settle, so those plans must be sure to be carried out too. Returns a seq above all that the batches use.
    pub fn carry_out<'a>(
        mut self,
        store: &mut Store,
        owner: u64,
        batches: impl Iterator<Item = BatchSlices<'a>>,
        later: impl Iterator<Item = &'a Self>,
    ) -> u64 {
        let mut leave_out = |(lane, seqs): &(u64, Range<u64>)| {
            if let Some(appended) = self.appended.get_mut(lane) {
                appended.remove(seqs.clone());
            }
        };
        self.settled.iter().for_each(&mut leave_out);
        later.flat_map(|plan| &plan.settled).for_each(leave_out);
        if self.appended.values().any(|seqs| seqs.count() > 0) {
            for (lane, operation) in batches.flat_map(Operations::of) {
                if let WriteOperation::Append { seq, weight, note, payload } = operation
                    && self.appended[&lane].contains(seq)
                {
                    adopt(store, LaneId { owner, lane }, seq, weight, note, &payload);
                }
            }
        }
        for (lane, seqs) in self.settled {
            store.settle(LaneId { owner, lane }, seqs, 0);
        }
        for (lane, weight) in self.weights {
            store.set_weight(LaneId { owner, lane }, weight);
        }
        self.fresh_seq
    }
}

/// Whether every operation of an encoded write batch can be decoded.
pub fn is_readable(batch: BatchSlices<'_>) -> bool {
    ReplayPlan::default().add(0, batch)
}

/// The records that an encoded write batch appends to `lane`, of those whose seqs are `wanted`. `share` makes a
/// payload of a slice of the batch.
pub fn records_in(
    batch: BatchSlices<'_>,
    lane: u64,
    wanted: impl Fn(u64) -> bool,
    share: impl Fn(&[u8]) -> Bytes,
) -> impl Iterator<Item = Record> {
    Operations::of(batch).filter_map(move |(other, operation)| match operation {
        WriteOperation::Append { seq, weight, note, payload } if other == lane && wanted(seq) => {
            let payload = if let [whole, []] = payload { share(whole) } else { payload.concat().into() };
            Some(Record { seq, weight, note, payload })
        }
        _ => None,
    })
}

/// The seq after the last that the lane has had, or 0 if nothing in it is live.
pub fn end_of(store: &Store, lane_id: LaneId) -> u64 {
    store.liveness(lane_id).map_or(0, |liveness| liveness.end)
}

/// Appends a record under the seq that it has on other replicas, unless the lane has already reached that seq.
pub fn adopt(store: &mut Store, lane_id: LaneId, seq: u64, weight: u32, note: RecordNote, payload: &[&[u8]]) {
    if seq >= end_of(store, lane_id) {
        store.reserve_at(lane_id, seq);
        store.append(&[LaneEntry { lane_id, seq, weight, note }], payload);
    }
}

/// Describes each lane of `owner`. `later` has the write batches that follow those which have been replayed.
pub fn outline<'a>(
    store: &Store,
    owner: u64,
    later: impl Iterator<Item = BatchSlices<'a>>,
) -> BTreeMap<u64, LaneOutline> {
    let describe = |(lane_id, _): (LaneId, _)| {
        let liveness = store.liveness(lane_id)?;
        Some((
            lane_id.lane,
            LaneOutline { seqs: liveness.seqs.all().collect(), weight: liveness.weight, next_born: None },
        ))
    };
    let mut outlines = BTreeMap::from_iter(store.lanes_of(owner).filter_map(describe));
    for (lane, step) in later.flat_map(Operations::of) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{EncodedBatch, MemoryDisk, StoreConfig};

    const STORED: LaneId = LaneId { owner: 1, lane: 0 };

    /// A store, and a lane in a write batch of that store.
    fn leader() -> (Store, LaneId) {
        let mut store = Store::open(&mut MemoryDisk::new(1), StoreConfig::default()).unwrap();
        let owner = store.begin_write_batch(STORED.owner, 0);
        (store, LaneId { owner, ..STORED })
    }

    fn append(store: &mut Store, lane_id: LaneId, payload: &[&[u8]]) {
        let seq = store.reserve(lane_id);
        store.append(&[LaneEntry { lane_id, seq, weight: 1, note: RecordNote::new() }], payload);
    }

    fn take(store: &mut Store, lane_id: LaneId) -> EncodedBatch {
        store.write_batches().get_mut(lane_id.owner).unwrap().take_encoded()
    }

    fn plan(batch: BatchSlices<'_>) -> ReplayPlan {
        let mut plan = ReplayPlan::default();
        assert!(plan.add(7, batch));
        plan
    }

    #[test]
    fn a_record_that_a_later_plan_settles_is_never_written() {
        let (mut store, lane_id) = leader();
        append(&mut store, lane_id, &[&[0; 10_000]]);
        append(&mut store, lane_id, &[b"kept"]);
        let appends = take(&mut store, lane_id);
        store.settle(lane_id, 0..1, 1);
        let settlement = take(&mut store, lane_id);
        let [appends, settlement] = [&appends, &settlement].map(|batch| [&batch.bytes[..], &[], &[]]);

        plan(appends).carry_out(&mut store, STORED.owner, [appends].into_iter(), [&plan(settlement)].into_iter());
        plan(settlement).carry_out(&mut store, STORED.owner, [settlement].into_iter(), std::iter::empty());
        let summary = store.summary(STORED);
        assert_eq!((summary.seqs, summary.count, summary.weight), (1..2, 1, 1));
        assert!(store.unwritten_bytes() < 10_000);
    }

    #[test]
    fn a_shared_body_is_read_back_as_a_part_of_its_record() {
        let (mut store, lane_id) = leader();
        let body = Bytes::from("body");
        store.write_batches().get_mut(lane_id.owner).unwrap().share(body.clone());
        for payload in [&[&b"first"[..]][..], &[b"shared ", &body], &[b"last"]] {
            append(&mut store, lane_id, payload);
        }
        let EncodedBatch { bytes, body: Some((position, shared)) } = take(&mut store, lane_id) else {
            panic!("the body has been copied");
        };
        let batch = [&bytes[..position], &shared, &bytes[position..]];
        let records = records_in(batch, 0, |_| true, Bytes::copy_from_slice);
        assert_eq!(Vec::from_iter(records.map(|record| record.payload)), ["first", "shared body", "last"]);
        assert_eq!([2, 3].map(|seq| plan(batch).batches_from(0, seq).next()), [Some(7), None]);
        assert!(!is_readable([batch[0], b"bod", batch[2]]));
    }
}
