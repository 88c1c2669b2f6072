//! All lanes of a log, and how much of each segment they keep alive.
//!
//! A lane is forgotten when its last record is settled. It starts again above every seq so far, so that no settled
//! record in an old segment can be mistaken for a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::BytesMut;
use foldhash::HashMap;

use super::checkpoint::{Checkpoint, Liveness};
use super::footer::{FooterBuilder, FooterDirectory, FooterTrailer, IndexEntry};
use super::format::{Extent, LoggedSettlement};
use super::lane::{Lane, LiveShare};
use super::record::{LaneEntry, LaneId, LaneSummary};

/// The lanes of queues whose consumers keep up come and go all the time. This many are kept for reuse, to avoid
/// allocations.
const SPARE_LANES: usize = 256;

/// A segment that has its footer, and still has live records.
pub struct SealedSegment {
    pub live: LiveShare,
    pub trailer: FooterTrailer,
}

/// The in-memory index of a log.
#[derive(Default)]
pub struct Lanes {
    table: HashMap<LaneId, Box<Lane>>,
    order: BTreeSet<LaneId>,
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    spare: Vec<Box<Lane>>,
    /// A seq above every one that any lane has had.
    fresh_seq: u64,
    /// The sealed segments that have live records.
    sealed: BTreeMap<u64, SealedSegment>,
    /// The sealed segments that have lost their last live record, with their lengths, until the compactor takes them.
    dead: Vec<(u64, u32)>,
    open_live: LiveShare,
}

impl Lanes {
    pub fn restore(checkpoint: Checkpoint) -> Self {
        let mut lanes = Self { fresh_seq: checkpoint.fresh_seq, ..Self::default() };
        for (id, liveness) in checkpoint.lanes {
            lanes.get_or_begin(id).begin(liveness);
        }
        lanes
    }

    pub fn checkpoint(&self, body: &mut BytesMut) {
        let lanes = self.order.iter().map(|id| (*id, self.table[id].liveness()));
        Checkpoint::encode(body, self.fresh_seq, self.sealed.keys().copied(), lanes);
    }

    pub fn get(&self, id: LaneId) -> Option<&Lane> {
        self.table.get(&id).map(Box::as_ref)
    }

    fn get_or_begin(&mut self, id: LaneId) -> &mut Lane {
        self.table.entry(id).or_insert_with(|| {
            self.order.insert(id);
            let mut lane = self.spare.pop().unwrap_or_default();
            lane.begin(Liveness { end: self.fresh_seq, ..Liveness::default() });
            lane
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = LaneId> {
        self.order.iter().copied()
    }

    pub fn owned_by(&self, owner: u64) -> impl Iterator<Item = LaneId> {
        self.order.range(LaneId { owner, lane: 0 }..=LaneId { owner, lane: u64::MAX }).copied()
    }

    pub fn is_live(&self, id: LaneId, seq: u64) -> bool {
        self.get(id).is_some_and(|lane| lane.liveness().seqs.contains(seq))
    }

    pub fn weight(&self, id: LaneId) -> u64 {
        self.get(id).map_or(0, |lane| lane.liveness().weight)
    }

    pub fn summary(&self, id: LaneId) -> LaneSummary {
        let Some(lane) = self.get(id) else {
            return LaneSummary { seqs: self.fresh_seq..self.fresh_seq, count: 0, weight: 0 };
        };
        lane.liveness().summary(lane.next_seq())
    }

    pub fn fresh_seq(&self) -> u64 {
        self.fresh_seq
    }

    pub fn reserve(&mut self, id: LaneId) -> u64 {
        let seq = self.get_or_begin(id).reserve();
        self.fresh_seq = self.fresh_seq.max(seq + 1);
        seq
    }

    pub fn reserve_at(&mut self, id: LaneId, seq: u64) {
        if !self.table.contains_key(&id) {
            self.get_or_begin(id).begin(Liveness::default());
        }
        self.fresh_seq = self.fresh_seq.max(seq + 1);
    }

    /// Returns the lane's settlements that were waiting for this lane entry.
    pub fn add(&mut self, lane_entry: &LaneEntry, entry: IndexEntry) -> Vec<(Range<u64>, u64)> {
        let lane = self.get_or_begin(lane_entry.lane_id);
        let added = lane.add(entry, lane_entry.weight);
        let deferred_settlements = lane.take_deferred_settlements();
        self.open_live.add(added);
        deferred_settlements
    }

    /// Notes that a record of the open segment has moved within it.
    pub fn relocate(&mut self, id: LaneId, seq: u64, extent: Extent) {
        if let Some(lane) = self.table.get_mut(&id) {
            lane.relocate(seq, extent);
        }
    }

    /// Adds a lane entry that was read from the log, unless it is out of order.
    pub fn replay_entry(&mut self, lane_entry: &LaneEntry, entry: IndexEntry) -> Option<()> {
        if self.get(lane_entry.lane_id).is_some_and(|lane| lane_entry.seq < lane.next_seq()) {
            return None;
        }
        self.reserve_at(lane_entry.lane_id, lane_entry.seq);
        self.add(lane_entry, entry);
        Some(())
    }

    pub fn replay_settlement(&mut self, settlement: LoggedSettlement) {
        self.settle(settlement.lane_id, settlement.seqs, 0);
        self.set_weight(settlement.lane_id, settlement.weight_left);
    }

    pub fn set_weight(&mut self, id: LaneId, weight: u64) {
        if let Some(lane) = self.table.get_mut(&id) {
            lane.set_weight(weight);
        }
    }

    /// Returns the span of the seqs that were live.
    pub fn settle(&mut self, id: LaneId, seqs: Range<u64>, weight: u64) -> Option<Range<u64>> {
        let lane = self.table.get_mut(&id)?;
        let settled = lane.settle(seqs, weight, |segment, freed| {
            let Some(segment) = segment else { return self.open_live.subtract(freed) };
            let Some(sealed) = self.sealed.get_mut(&segment) else { return };
            sealed.live.subtract(freed);
            if sealed.live.lane_entries == 0 {
                self.dead.push((segment, sealed.trailer.directory_offset));
                self.sealed.remove(&segment);
            }
        });
        if lane.is_empty() {
            self.forget(id);
        }
        settled
    }

    fn forget(&mut self, id: LaneId) {
        self.order.remove(&id);
        if let Some(lane) = self.table.remove(&id)
            && lane.is_small()
            && self.spare.len() < SPARE_LANES
        {
            self.spare.push(lane);
        }
        if self.table.capacity() > 4096.max(self.table.len() * 16) {
            self.table.shrink_to(self.table.len() * 2);
        }
    }

    /// Moves the entries of the open segment into its footer. The directory must then be installed.
    pub fn seal(&mut self, footer: &mut FooterBuilder) {
        self.open_live = LiveShare::default();
        for id in &self.order {
            if let Some(lane) = self.table.get_mut(id) {
                footer.add(*id, &lane.take_open());
            }
        }
    }

    /// Registers the index pages of a segment that has been sealed, recovered or compacted.
    pub fn install(&mut self, segment: u64, directory: &FooterDirectory) {
        let mut live = LiveShare::default();
        for listings in directory.listings.chunk_by(|left, right| left.lane_id == right.lane_id) {
            if let Some(lane) = self.table.get_mut(&listings[0].lane_id) {
                live.add(lane.install(segment, listings));
            }
        }
        if live.lane_entries == 0 {
            self.dead.push((segment, directory.trailer.directory_offset));
        } else {
            self.sealed.insert(segment, SealedSegment { live, trailer: directory.trailer });
        }
    }

    /// How many live records are in no known segment.
    pub fn unlocated_count(&self) -> u64 {
        let live = self.table.values().map(|lane| lane.liveness().seqs.count()).fold(0, u64::saturating_add);
        let located: u64 = self.sealed.values().map(|sealed| u64::from(sealed.live.lane_entries)).sum();
        live.saturating_sub(located + u64::from(self.open_live.lane_entries))
    }

    pub fn sealed(&self) -> &BTreeMap<u64, SealedSegment> {
        &self.sealed
    }

    pub fn open_live(&self) -> LiveShare {
        self.open_live
    }

    pub fn has_dead(&self) -> bool {
        !self.dead.is_empty()
    }

    pub fn take_dead(&mut self) -> impl Iterator<Item = (u64, u32)> {
        self.dead.drain(..)
    }
}
