//! All streams of a log, and how much of each segment they keep alive.
//!
//! A stream is forgotten when its last record dies. It starts again above every seq so far, so that no dead record in
//! an old segment can be taken for a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::BytesMut;
use foldhash::HashMap;

use super::checkpoint::{Checkpoint, Liveness};
use super::footer::{Directory, Entry, FooterBuilder, Trailer};
use super::format::Settlement;
use super::record::{LaneEntry, LaneId, LaneSummary};
use super::stream::{Lane, Tally};

/// Streams of consumers that keep up come and go all the time. This many are kept to spare them allocations.
const SPARE_STREAMS: usize = 256;

pub struct Sealed {
    pub live: Tally,
    pub trailer: Trailer,
}

#[derive(Default)]
pub struct Lanes {
    table: HashMap<LaneId, Box<Lane>>,
    order: BTreeSet<LaneId>,
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    spare: Vec<Box<Lane>>,
    fresh_seq: u64,
    /// The sealed segments that have live records.
    sealed: BTreeMap<u64, Sealed>,
    /// Sealed segments that have died, with their lengths, until they are taken.
    dead: Vec<(u64, u32)>,
    open_live: Tally,
}

impl Lanes {
    pub fn restore(checkpoint: Checkpoint) -> Self {
        let mut streams = Self { fresh_seq: checkpoint.fresh_seq, ..Self::default() };
        for (id, liveness) in checkpoint.streams {
            streams.get_or_begin(id).begin(liveness);
        }
        streams
    }

    pub fn checkpoint(&self, body: &mut BytesMut) {
        let streams = self.order.iter().map(|id| (*id, self.table[id].liveness()));
        Checkpoint::encode(body, self.fresh_seq, self.sealed.keys().copied(), streams);
    }

    pub fn get(&self, id: LaneId) -> Option<&Lane> {
        self.table.get(&id).map(Box::as_ref)
    }

    fn get_or_begin(&mut self, id: LaneId) -> &mut Lane {
        self.table.entry(id).or_insert_with(|| {
            self.order.insert(id);
            let mut stream = self.spare.pop().unwrap_or_default();
            stream.begin(Liveness { end: self.fresh_seq, ..Liveness::default() });
            stream
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = LaneId> {
        self.order.iter().copied()
    }

    pub fn owned_by(&self, owner: u64) -> impl Iterator<Item = LaneId> {
        self.order.range(LaneId { owner, lane: 0 }..=LaneId { owner, lane: u64::MAX }).copied()
    }

    pub fn is_live(&self, id: LaneId, seq: u64) -> bool {
        self.get(id).is_some_and(|stream| stream.liveness().seqs.contains(seq))
    }

    pub fn weight(&self, id: LaneId) -> u64 {
        self.get(id).map_or(0, |stream| stream.liveness().weight)
    }

    pub fn summary(&self, id: LaneId) -> LaneSummary {
        let Some(stream) = self.get(id) else {
            return LaneSummary { seqs: self.fresh_seq..self.fresh_seq, count: 0, weight: 0 };
        };
        stream.liveness().summary(stream.next_seq())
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

    /// Returns the stream's settlements that were waiting for this claim.
    pub fn add(&mut self, claim: &LaneEntry, entry: Entry) -> Vec<(Range<u64>, u64)> {
        let stream = self.get_or_begin(claim.stream);
        let (added, early) = (stream.add(entry, claim.weight), stream.take_early());
        self.open_live.add(added);
        early
    }

    /// Adds a claim that was read from the log, unless it is out of order.
    pub fn replay_claim(&mut self, claim: &LaneEntry, entry: Entry) -> Option<()> {
        if self.get(claim.stream).is_some_and(|stream| claim.seq < stream.next_seq()) {
            return None;
        }
        self.reserve_at(claim.stream, claim.seq);
        self.add(claim, entry);
        Some(())
    }

    pub fn replay_settlement(&mut self, settlement: Settlement) {
        self.settle(settlement.stream, settlement.seqs, 0);
        self.set_weight(settlement.stream, settlement.weight_left);
    }

    pub fn set_weight(&mut self, id: LaneId, weight: u64) {
        if let Some(stream) = self.table.get_mut(&id) {
            stream.set_weight(weight);
        }
    }

    /// Returns the span of the seqs that died.
    pub fn settle(&mut self, id: LaneId, seqs: Range<u64>, weight: u64) -> Option<Range<u64>> {
        let stream = self.table.get_mut(&id)?;
        let died = stream.settle(seqs, weight, |segment, freed| {
            let Some(segment) = segment else { return self.open_live.subtract(freed) };
            let Some(sealed) = self.sealed.get_mut(&segment) else { return };
            sealed.live.subtract(freed);
            if sealed.live.claims == 0 {
                self.dead.push((segment, sealed.trailer.directory_offset));
                self.sealed.remove(&segment);
            }
        });
        if stream.is_spent() {
            self.forget(id);
        }
        died
    }

    fn forget(&mut self, id: LaneId) {
        self.order.remove(&id);
        let stream = self.table.remove(&id);
        self.spare.extend(stream.filter(|stream| stream.is_small() && self.spare.len() < SPARE_STREAMS));
        if self.table.capacity() > 4096.max(self.table.len() * 16) {
            self.table.shrink_to(self.table.len() * 2);
        }
    }

    /// Moves the entries of the open segment into its footer. The directory must then be installed.
    pub fn seal(&mut self, footer: &mut FooterBuilder) {
        self.open_live = Tally::default();
        for id in &self.order {
            if let Some(stream) = self.table.get_mut(id) {
                footer.add(*id, &stream.take_open());
            }
        }
    }

    /// Takes note of a segment that has been sealed, found or compacted.
    pub fn install(&mut self, segment: u64, directory: &Directory) {
        let mut live = Tally::default();
        for listings in directory.listings.chunk_by(|left, right| left.stream == right.stream) {
            if let Some(stream) = self.table.get_mut(&listings[0].stream) {
                live.add(stream.install(segment, listings));
            }
        }
        if live.claims == 0 {
            self.dead.push((segment, directory.trailer.directory_offset));
        } else {
            self.sealed.insert(segment, Sealed { live, trailer: directory.trailer });
        }
    }

    /// How many live records are in no known segment.
    pub fn homeless(&self) -> u64 {
        let live = self.table.values().map(|stream| stream.liveness().seqs.count()).fold(0, u64::saturating_add);
        let housed: u64 = self.sealed.values().map(|sealed| u64::from(sealed.live.claims)).sum();
        live.saturating_sub(housed + u64::from(self.open_live.claims))
    }

    pub fn sealed(&self) -> &BTreeMap<u64, Sealed> {
        &self.sealed
    }

    pub fn open_live(&self) -> Tally {
        self.open_live
    }

    pub fn has_dead(&self) -> bool {
        !self.dead.is_empty()
    }

    pub fn take_dead(&mut self) -> impl Iterator<Item = (u64, u32)> {
        self.dead.drain(..)
    }
}
