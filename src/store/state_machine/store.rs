//! The state of a store, and its operations on lanes: reserve, append, settle and fetch.

use std::collections::VecDeque;
use std::ops::Range;

use crate::id::Millis;
use crate::store::checkpoint::Liveness;
use crate::store::compactor::Compactor;
use crate::store::config::StoreConfig;
use crate::store::disk::Disk;
use crate::store::fetches::Fetches;
use crate::store::footer::IndexEntry;
use crate::store::format::{BLOCK_BYTES, lane_entry_bytes};
use crate::store::lanes::Lanes;
use crate::store::log_tail::LogTail;
use crate::store::log_writer::LogWriter;
use crate::store::problem::OpenError;
use crate::store::record::{CommitPoint, LaneEntry, LaneId, LaneSummary, LogPosition, StoreEvent};
use crate::store::recovery::LogRecovery;
use crate::store::write_batch::{FetchRequest, WriteBatch, WriteBatches};
use crate::store::write_policy::WritePolicy;

/// One shard's log. The module's documentation describes what it guarantees.
pub struct Store {
    unwritten_limit_bytes: usize,
    segment_bytes: u64,
    pub(super) lanes: Lanes,
    pub(super) tail: LogTail,
    pub(super) writer: LogWriter,
    pub(super) fetches: Fetches,
    pub(super) compactor: Compactor,
    pub(super) events: VecDeque<StoreEvent>,
    /// The latest position for which a sync was requested.
    pub(super) sync_requested: LogPosition,
    /// When the open batch is written even if nobody asks.
    pub(super) lazy_at: Option<Millis>,
    pub(super) now: Millis,
    write_batches: WriteBatches,
    /// Set while the open batch must not be closed, so that a crash keeps all of an operation or none.
    is_atomic: bool,
    pub(super) completed_writes: u64,
    pub(super) completed_reads: u64,
}

impl Store {
    /// Recovers the log on `disk`, or begins one if there is none. A log that is refused is left untouched.
    pub fn open(disk: &mut dyn Disk, mut config: StoreConfig) -> Result<Self, OpenError> {
        config.segment_bytes = config.segment_bytes.clamp(BLOCK_BYTES.into(), 1 << 30);
        let recovery = LogRecovery::read(disk)?;
        recovery.repair(disk)?;
        let end = recovery.end();
        let ballast_bytes = recovery.ballast_bytes();
        let mut store = Self {
            unwritten_limit_bytes: (config.ballast_bytes() / 2).min(8 << 20) as usize,
            segment_bytes: config.segment_bytes,
            lanes: recovery.into_lanes(),
            tail: LogTail::new(end, WritePolicy::new(config.segment_bytes)),
            writer: LogWriter::new(end.segment, end.offset, config.sync_interval_millis),
            fetches: Fetches::default(),
            compactor: Compactor::new(config, ballast_bytes),
            events: VecDeque::new(),
            sync_requested: LogPosition::default(),
            lazy_at: None,
            now: 0,
            write_batches: WriteBatches::default(),
            is_atomic: false,
            completed_writes: 0,
            completed_reads: 0,
        };
        if end.offset == 0 {
            store.tail.put_checkpoint(&mut store.lanes, &mut store.writer);
            store.drive(disk)?;
            store.events.clear();
        }
        Ok(store)
    }

    /// The lanes that have live records, sorted.
    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, LaneSummary)> {
        self.lanes.ids().map(|id| (id, self.summary(id))).filter(|(_, summary)| summary.count > 0)
    }

    pub fn summary(&self, lane_id: LaneId) -> LaneSummary {
        self.write_batch(lane_id.owner).map_or_else(|| self.lanes.summary(lane_id), |batch| batch.summary(lane_id.lane))
    }

    pub(in crate::store) fn liveness(&self, lane_id: LaneId) -> Option<&Liveness> {
        match self.write_batch(lane_id.owner) {
            Some(batch) => batch.liveness(lane_id.lane),
            None => Some(self.lanes.get(lane_id)?.liveness()),
        }
    }

    /// The seq of the live record that has `skip` others of `seqs` before it.
    pub fn nth_live(&self, lane_id: LaneId, seqs: Range<u64>, skip: u64) -> Option<u64> {
        self.liveness(lane_id)?.seqs.nth_in(seqs, skip)
    }

    pub fn last_live(&self, lane_id: LaneId, seqs: Range<u64>) -> Option<u64> {
        let count = self.liveness(lane_id)?.seqs.count_in(seqs.clone());
        self.nth_live(lane_id, seqs, count.checked_sub(1)?)
    }

    pub fn lanes_of(&self, owner: u64) -> impl Iterator<Item = (LaneId, LaneSummary)> {
        let batched =
            self.write_batch(owner).into_iter().flat_map(WriteBatch::lanes).map(move |lane| LaneId { owner, lane });
        self.lanes.owned_by(owner).chain(batched).map(|id| (id, self.summary(id)))
    }

    pub fn is_live(&self, lane_id: LaneId, seq: u64) -> bool {
        self.liveness(lane_id).is_some_and(|liveness| liveness.seqs.contains(seq))
    }

    /// Above every seq that the log has had.
    pub(crate) fn fresh_seq(&self) -> u64 {
        self.lanes.fresh_seq()
    }

    /// Begins a [`WriteBatch`] that continues the lanes of `original`. Returns the owner of the batch's lanes.
    pub(crate) fn begin_write_batch(&mut self, original: u64, fresh_seq: u64) -> u64 {
        let lanes = self.lanes.owned_by(original).filter_map(|id| Some((id.lane, self.liveness(id)?.clone())));
        self.write_batches.begin(WriteBatch::new(lanes.collect(), fresh_seq))
    }

    #[inline]
    pub(crate) fn write_batch(&self, owner: u64) -> Option<&WriteBatch> {
        self.write_batches.get(owner)
    }

    pub(crate) fn has_used_write_batches(&self) -> bool {
        self.write_batches.have_been_used()
    }

    pub(crate) fn write_batches(&mut self) -> &mut WriteBatches {
        &mut self.write_batches
    }

    /// The lane's next seq, which must be appended before the next poll. Seqs are consecutive while the lane has
    /// live records or reservations; otherwise they may jump ahead.
    pub fn reserve(&mut self, lane_id: LaneId) -> u64 {
        match self.write_batches.write(lane_id.owner) {
            Some(batch) => batch.reserve(lane_id.lane),
            None => self.lanes.reserve(lane_id),
        }
    }

    /// Reserves a chosen seq, for copying a lane to an id that this log has never had. Seqs must rise.
    pub fn reserve_at(&mut self, lane_id: LaneId, seq: u64) {
        self.lanes.reserve_at(lane_id, seq);
    }

    /// A crash keeps all that `work` appends and settles, or nothing of it.
    pub(crate) fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.make_room();
        let was_atomic = std::mem::replace(&mut self.is_atomic, true);
        let result = work(self);
        self.is_atomic = was_atomic;
        result
    }

    #[inline]
    fn make_room(&mut self) {
        if !self.is_atomic {
            self.tail.make_room(self.segment_bytes, &mut self.lanes, &mut self.writer);
        }
    }

    /// Appends one payload for all `lane_entries`, atomically. Each lane's seqs must come in the order reserved.
    pub fn append(&mut self, lane_entries: &[LaneEntry], payload: &[&[u8]]) {
        self.make_room();
        self.append_along(lane_entries, payload);
    }

    /// Appends atomically with the append just before.
    pub fn append_along(&mut self, mut lane_entries: &[LaneEntry], payload: &[&[u8]]) {
        if let Some(batch) =
            lane_entries.first().and_then(|lane_entry| self.write_batches.write(lane_entry.lane_id.owner))
        {
            for lane_entry in lane_entries {
                batch.append(lane_entry, payload);
            }
            return;
        }
        // A fetch reads all lane entries of a record. Where they are larger than the payload, it is cheaper to repeat
        // the payload in several records.
        let group_bytes = payload.iter().map(|part| part.len()).sum::<usize>().max(2 * BLOCK_BYTES as usize);
        while !lane_entries.is_empty() {
            let mut bytes = 0;
            let fitting = lane_entries.iter().take_while(|lane_entry| {
                bytes += lane_entry_bytes(lane_entry);
                bytes <= group_bytes
            });
            let (group, rest) = lane_entries.split_at(fitting.count());
            lane_entries = rest;
            let extent = self.tail.append(group, payload);
            for lane_entry in group {
                for (seqs, weight) in self.lanes.add(lane_entry, IndexEntry::new(lane_entry.seq, extent, group.len())) {
                    self.settle_in_batch(lane_entry.lane_id, seqs, weight);
                }
            }
        }
    }

    /// Settles `seqs`, which may already be settled or only be reserved. `weight` is that of the records that this
    /// settles.
    pub fn settle(&mut self, lane_id: LaneId, seqs: Range<u64>, weight: u64) {
        self.make_room();
        self.settle_in_batch(lane_id, seqs, weight);
    }

    fn settle_in_batch(&mut self, lane_id: LaneId, seqs: Range<u64>, weight: u64) {
        if let Some(batch) = self.write_batches.write(lane_id.owner) {
            batch.settle(lane_id.lane, seqs, weight);
        } else if let Some(settled) = self.lanes.settle(lane_id, seqs, weight) {
            self.tail.settle(lane_id, settled);
        }
    }

    /// Sets the weight of a live lane. The log stores weights only in settlements, so this logs one for a seq that no
    /// record has.
    pub(in crate::store) fn set_weight(&mut self, lane_id: LaneId, weight: u64) {
        if self.lanes.get(lane_id).is_some() && self.lanes.weight(lane_id) != weight {
            self.lanes.set_weight(lane_id, weight);
            self.tail.settle(lane_id, u64::MAX - 1..u64::MAX);
        }
    }

    /// Settles all of a lane. None of its fetches is answered any more.
    pub fn drop_lane(&mut self, lane_id: LaneId) {
        self.settle(lane_id, 0..u64::MAX, u64::MAX);
        self.cancel_fetches(|id| id == lane_id);
    }

    pub fn drop_owner(&mut self, owner: u64) {
        for (lane_id, _) in self.lanes_of(owner).collect::<Vec<_>>() {
            self.settle_in_batch(lane_id, 0..u64::MAX, u64::MAX);
        }
        self.cancel_fetches(|id| id.owner == owner);
    }

    fn cancel_fetches(&mut self, is_dropped: impl Fn(LaneId) -> bool) {
        self.events.retain(|event| !matches!(event, StoreEvent::Fetched { lane_id, .. } if is_dropped(*lane_id)));
        self.fetches.cancel(is_dropped);
    }

    /// Asks for the first live records of `seqs`. One [`StoreEvent::Fetched`] follows, with at least one if any is
    /// live.
    pub fn fetch(&mut self, lane_id: LaneId, seqs: Range<u64>, max_bytes: usize) {
        match self.write_batches.write(lane_id.owner) {
            Some(batch) => batch.fetch_requests.push(FetchRequest { lane: lane_id.lane, seqs, max_bytes }),
            None => {
                self.tail.note_fetch();
                self.fetches.push(lane_id, seqs, max_bytes);
            }
        }
    }

    /// Returns the position after all appends and settlements so far, and asks for it to be made safe at once.
    pub fn request_sync(&mut self) -> LogPosition {
        self.sync_requested = self.tail.position();
        self.sync_requested
    }

    /// Like [`Store::request_sync`], but also for an owner that writes to a write batch.
    pub fn request_commit(&mut self, owner: u64) -> CommitPoint {
        match self.write_batch(owner) {
            Some(batch) => CommitPoint::Batch(batch.taken_count() + u64::from(batch.encoded_bytes() > 0)),
            None => CommitPoint::Log(self.request_sync()),
        }
    }

    pub fn is_committed(&self, owner: u64, point: CommitPoint) -> bool {
        match point {
            CommitPoint::Log(position) => self.is_safe(position),
            CommitPoint::Batch(number) => self.write_batch(owner).is_some_and(|batch| number <= batch.committed_count),
        }
    }

    /// The latest position for which a sync was requested.
    pub(crate) fn sync_requested(&self) -> LogPosition {
        self.sync_requested
    }

    pub fn is_safe(&self, position: LogPosition) -> bool {
        position <= self.writer.safe()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.writer.unwritten_bytes() + self.tail.batch_bytes()
    }

    /// What [`Self::unwritten_bytes`] should stay below, so that a full disk can recover by itself.
    pub fn unwritten_limit_bytes(&self) -> usize {
        self.unwritten_limit_bytes
    }

    /// Whether a write or sync has failed, and no sync has succeeded since.
    pub fn is_failing(&self) -> bool {
        self.writer.is_failing()
    }
}
