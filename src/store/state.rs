//! The store as its user sees it: streams to append to, settle and fetch from, and the requests that follow from that.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::checkpoint::Liveness;
use super::disk::{Disk, DiskActivity, DiskRequest, DiskRequestId, Origin};
use super::fetch::{Fetches, View};
use super::footer::Entry;
use super::format::{BLOCK_BYTES, claim_bytes};
use super::janitor::{Janitor, Task};
use super::problem::OpenError;
use super::record::{LaneEntry, LaneId, LaneSummary, LogPosition, StoreEvent};
use super::recovery::Recovery;
use super::script::{self, WriteBatch, WriteBatches};
use super::streams::Lanes;
use super::tail::Tail;
use super::writer::Writer;
use crate::id::Millis;

/// How long something that nobody has marked may wait to be written.
const LAZY_MILLIS: Millis = 20;

#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// At least 4 KiB and at most 1 GiB; other values count as the nearest of these.
    pub segment_bytes: u64,
    /// A segment is compacted when more than this much of it is garbage.
    pub garbage_percent: u8,
    /// With an interval, what is written counts as safe, and is synced within that time.
    pub sync_interval_millis: Option<u64>,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, garbage_percent: 50, sync_interval_millis: None }
    }
}

impl StoreConfig {
    /// A full disk recovers by itself as long as [`Store::unwritten_bytes`] stays well below this.
    pub fn ballast_bytes(&self) -> u64 {
        (self.segment_bytes / 2).max(256 << 10)
    }
}

pub struct Store {
    unwritten_limit_bytes: usize,
    segment_bytes: u64,
    streams: Lanes,
    tail: Tail,
    writer: Writer,
    fetches: Fetches,
    janitor: Janitor,
    events: VecDeque<StoreEvent>,
    /// The latest mark that was asked for.
    wanted: LogPosition,
    /// When the open batch is written even if nobody asks.
    lazy_at: Option<Millis>,
    now: Millis,
    scripts: WriteBatches,
    /// No batch may end just now.
    is_atomic: bool,
    completed_writes: u64,
    completed_reads: u64,
}

impl Store {
    /// Recovers the log on `disk`, or begins one if there is none. A log that is refused is left untouched.
    pub fn open(disk: &mut dyn Disk, mut config: StoreConfig) -> Result<Self, OpenError> {
        config.segment_bytes = config.segment_bytes.clamp(BLOCK_BYTES.into(), 1 << 30);
        let recovery = Recovery::read(disk)?;
        recovery.repair(disk)?;
        let (end, ballast_bytes) = (recovery.end(), recovery.ballast_bytes());
        let mut store = Self {
            unwritten_limit_bytes: (config.ballast_bytes() / 2).min(8 << 20) as usize,
            segment_bytes: config.segment_bytes,
            streams: recovery.into_streams(),
            tail: Tail::new(end),
            writer: Writer::new(end.segment, end.offset, config.sync_interval_millis),
            fetches: Fetches::default(),
            janitor: Janitor::new(config, ballast_bytes),
            events: VecDeque::new(),
            wanted: LogPosition::default(),
            lazy_at: None,
            now: 0,
            scripts: WriteBatches::default(),
            is_atomic: false,
            completed_writes: 0,
            completed_reads: 0,
        };
        if end.offset == 0 {
            store.tail.put_checkpoint(&store.streams, &mut store.writer);
            store.drive(disk)?;
            store.events.clear();
        }
        Ok(store)
    }

    /// The streams that have live records, sorted.
    pub fn streams(&self) -> impl Iterator<Item = (LaneId, LaneSummary)> {
        self.streams.ids().map(|id| (id, self.summary(id))).filter(|(_, summary)| summary.count > 0)
    }

    pub fn summary(&self, stream: LaneId) -> LaneSummary {
        self.script(stream.owner).map_or_else(|| self.streams.summary(stream), |script| script.summary(stream.lane))
    }

    pub(super) fn liveness(&self, stream: LaneId) -> Option<&Liveness> {
        match self.script(stream.owner) {
            Some(script) => script.liveness(stream.lane),
            None => Some(self.streams.get(stream)?.liveness()),
        }
    }

    /// The seq of the live record that has `skip` others of `seqs` before it.
    pub fn nth_live(&self, stream: LaneId, seqs: Range<u64>, skip: u64) -> Option<u64> {
        self.liveness(stream)?.seqs.nth_in(seqs, skip)
    }

    pub fn streams_of(&self, owner: u64) -> impl Iterator<Item = (LaneId, LaneSummary)> {
        let scripted =
            self.script(owner).into_iter().flat_map(WriteBatch::lanes).map(move |lane| LaneId { owner, lane });
        self.streams.owned_by(owner).chain(scripted).map(|id| (id, self.summary(id)))
    }

    pub fn is_live(&self, stream: LaneId, seq: u64) -> bool {
        self.liveness(stream).is_some_and(|liveness| liveness.seqs.contains(seq))
    }

    /// Above every seq that the log has had.
    pub(crate) fn fresh_seq(&self) -> u64 {
        self.streams.fresh_seq()
    }

    /// Begins a [`WriteBatch`] that goes on from the streams of `original`. Returns the owner of its own streams.
    pub(crate) fn begin_script(&mut self, original: u64, fresh_seq: u64) -> u64 {
        let lanes = self.streams.owned_by(original).filter_map(|id| Some((id.lane, self.liveness(id)?.clone())));
        self.scripts.begin(WriteBatch::new(lanes.collect(), fresh_seq))
    }

    #[inline]
    pub(crate) fn script(&self, owner: u64) -> Option<&WriteBatch> {
        self.scripts.get(owner)
    }

    pub(crate) fn has_used_scripts(&self) -> bool {
        self.scripts.have_been_used()
    }

    pub(crate) fn scripts(&mut self) -> &mut WriteBatches {
        &mut self.scripts
    }

    /// The stream's next seq, which must be appended before the next poll. Seqs are consecutive while the stream has
    /// live records or reservations; otherwise they may jump ahead.
    pub fn reserve(&mut self, stream: LaneId) -> u64 {
        match self.scripts.write(stream.owner) {
            Some(script) => script.reserve(stream.lane),
            None => self.streams.reserve(stream),
        }
    }

    /// Reserves a chosen seq, for copying a stream to an id that this log has never had. Seqs must rise.
    pub fn reserve_at(&mut self, stream: LaneId, seq: u64) {
        self.streams.reserve_at(stream, seq);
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
            self.tail.make_room(self.segment_bytes, &mut self.streams, &mut self.writer);
        }
    }

    /// Appends one payload for all `claims`, atomically. Each stream's seqs must come in the order reserved.
    pub fn append(&mut self, claims: &[LaneEntry], payload: &[&[u8]]) {
        self.make_room();
        self.append_along(claims, payload);
    }

    /// Appends atomically with the append just before.
    pub fn append_along(&mut self, mut claims: &[LaneEntry], payload: &[&[u8]]) {
        if let Some(script) = claims.first().and_then(|claim| self.scripts.write(claim.stream.owner)) {
            return claims.iter().for_each(|claim| script.append(claim, payload));
        }
        // A fetch reads all claims of a record. Where they outweigh the payload, repeating that is the lesser evil.
        let group_bytes = payload.iter().map(|part| part.len()).sum::<usize>().max(2 * BLOCK_BYTES as usize);
        while !claims.is_empty() {
            let mut bytes = 0;
            let fitting = claims.iter().take_while(|claim| {
                bytes += claim_bytes(claim);
                bytes <= group_bytes
            });
            let group;
            (group, claims) = claims.split_at(fitting.count());
            let extent = self.tail.append(group, payload);
            for claim in group {
                for (seqs, weight) in self.streams.add(claim, Entry::new(claim.seq, extent, group.len())) {
                    self.settle_in_batch(claim.stream, seqs, weight);
                }
            }
        }
    }

    /// Ends the life of `seqs`, which may be dead already or only reserved. `weight` is that of the ones that die.
    pub fn settle(&mut self, stream: LaneId, seqs: Range<u64>, weight: u64) {
        self.make_room();
        self.settle_in_batch(stream, seqs, weight);
    }

    fn settle_in_batch(&mut self, stream: LaneId, seqs: Range<u64>, weight: u64) {
        if let Some(script) = self.scripts.write(stream.owner) {
            script.settle(stream.lane, seqs, weight);
        } else if let Some(died) = self.streams.settle(stream, seqs, weight) {
            self.tail.settle(stream, died);
        }
    }

    /// The log learns a weight from any settlement, so this logs one of a seq that no record has.
    pub(super) fn set_weight(&mut self, stream: LaneId, weight: u64) {
        if self.streams.get(stream).is_some() && self.streams.weight(stream) != weight {
            self.streams.set_weight(stream, weight);
            self.tail.settle(stream, u64::MAX - 1..u64::MAX);
        }
    }

    /// Settles all of a stream. None of its fetches is answered any more.
    pub fn drop_stream(&mut self, stream: LaneId) {
        self.settle(stream, 0..u64::MAX, u64::MAX);
        self.cancel_fetches(|id| id == stream);
    }

    pub fn drop_owner(&mut self, owner: u64) {
        for (stream, _) in self.streams_of(owner).collect::<Vec<_>>() {
            self.settle_in_batch(stream, 0..u64::MAX, u64::MAX);
        }
        self.cancel_fetches(|id| id.owner == owner);
    }

    fn cancel_fetches(&mut self, is_dropped: impl Fn(LaneId) -> bool) {
        self.events.retain(|event| !matches!(event, StoreEvent::Fetched { stream, .. } if is_dropped(*stream)));
        self.fetches.cancel(is_dropped);
    }

    /// Asks for the first live records of `seqs`. One [`StoreEvent::Fetched`] follows, with at least one if any is live.
    pub fn fetch(&mut self, stream: LaneId, seqs: Range<u64>, max_bytes: usize) {
        match self.scripts.write(stream.owner) {
            Some(script) => script.wishes.push(script::FetchRequest { lane: stream.lane, seqs, max_bytes }),
            None => self.fetches.push(stream, seqs, max_bytes),
        }
    }

    /// Covers all that has been appended and settled, and asks for it to be made safe at once.
    pub fn mark(&mut self) -> LogPosition {
        self.wanted = self.tail.mark();
        self.wanted
    }

    /// The latest mark that anyone has asked for.
    pub(crate) fn wanted(&self) -> LogPosition {
        self.wanted
    }

    pub fn is_safe(&self, mark: LogPosition) -> bool {
        mark <= self.writer.safe()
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

    pub fn disk_activity(&self) -> DiskActivity {
        DiskActivity {
            write: self.writer.is_busy().then_some(self.completed_writes),
            write_bytes: self.writer.bytes_under_way(),
            read: self.fetches.is_busy().then_some(self.completed_reads),
        }
    }

    /// The next thing to ask of the disk. Requests may be carried out together and complete in any order.
    pub fn poll(&mut self, now: Millis) -> Option<DiskRequest> {
        self.now = now;
        if self.tail.closed() < self.tail.mark() {
            self.lazy_at.get_or_insert(now.saturating_add(LAZY_MILLIS));
        } else {
            self.lazy_at = None;
        }
        self.poll_writer().or_else(|| self.poll_janitor()).or_else(|| {
            let may_start = !self.janitor.is_replacing(self.view());
            self.poll_fetches(may_start)
        })
    }

    fn poll_writer(&mut self) -> Option<DiskRequest> {
        let operation = self.writer.poll(self.now).or_else(|| {
            self.close_at().filter(|close_at| *close_at <= self.now)?;
            self.tail.close(&self.streams, &mut self.writer);
            self.lazy_at = None;
            self.writer.poll(self.now)
        })?;
        Some(DiskRequest { id: DiskRequestId(Origin::Writer), operation })
    }

    /// The open batch grows for as long as the writer has other work, which is all there is to group commit.
    fn close_at(&self) -> Option<Millis> {
        let closed = self.tail.closed();
        let close_at = if closed < self.wanted { 0 } else { self.lazy_at.unwrap_or(0) };
        (closed < self.tail.mark() && self.writer.is_hungry() && !self.writer.is_failing()).then_some(close_at)
    }

    fn poll_janitor(&mut self) -> Option<DiskRequest> {
        loop {
            self.janitor.doom(&mut self.streams, self.tail.mark());
            let view = View { streams: &self.streams, tail: &self.tail, writer: &self.writer };
            match self.janitor.poll(self.now, view, &self.fetches)? {
                Task::Perform(operation) => return Some(DiskRequest { id: DiskRequestId(Origin::Janitor), operation }),
                Task::Seal => self.tail.seal(&mut self.streams, &mut self.writer),
            }
            if let Some(request) = self.poll_writer() {
                return Some(request);
            }
        }
    }

    fn poll_fetches(&mut self, may_start: bool) -> Option<DiskRequest> {
        let view = View { streams: &self.streams, tail: &self.tail, writer: &self.writer };
        self.fetches.poll(self.now, may_start, view, &mut self.events)
    }

    fn view(&self) -> View<'_> {
        View { streams: &self.streams, tail: &self.tail, writer: &self.writer }
    }

    pub fn complete(&mut self, request: DiskRequestId, result: io::Result<Bytes>) {
        match request.0 {
            Origin::Writer => self.completed_writes += 1,
            Origin::Fetch(_) => self.completed_reads += 1,
            Origin::Janitor => {}
        }
        self.take_result(request, result.as_ref());
    }

    fn take_result(&mut self, request: DiskRequestId, result: Result<&Bytes, &io::Error>) {
        match (request.0, result) {
            (Origin::Writer, Ok(_)) => {
                let before = self.writer.safe();
                self.writer.succeed(self.now);
                if self.writer.safe() > before {
                    self.events.push_back(StoreEvent::Safe(self.writer.safe()));
                }
            }
            (Origin::Writer, Err(error)) => {
                self.writer.fail(error, self.now);
                self.events.push_back(StoreEvent::Failed(self.tail.mark()));
            }
            (Origin::Janitor, _) => {
                if self.janitor.complete(result, self.tail.mark(), &mut self.streams) && self.writer.is_failing() {
                    self.writer.hurry();
                }
            }
            (Origin::Fetch(key), _) => {
                let view = View { streams: &self.streams, tail: &self.tail, writer: &self.writer };
                self.fetches.complete(key, result, self.now, view, &mut self.events);
            }
        }
    }

    pub fn next_event(&mut self) -> Option<StoreEvent> {
        self.events.pop_front()
    }

    /// When to poll again, even if no request completes. Zero means now.
    pub fn next_deadline(&self) -> Option<Millis> {
        let deadlines = [
            self.events.front().map(|_| 0),
            self.writer.deadline(),
            self.close_at(),
            self.janitor.deadline(self.view(), &self.fetches),
            self.fetches.deadline(!self.janitor.is_replacing(self.view())),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Blocks until all is synced and every fetch is answered. No request from [`Self::poll`] may be outstanding.
    pub fn drive(&mut self, disk: &mut dyn Disk) -> io::Result<()> {
        if self.writer.is_busy() || self.fetches.is_busy() || self.janitor.is_busy() {
            return Err(io::Error::other("the store still awaits the result of a request"));
        }
        self.mark();
        self.fetches.retry();
        while let Some(DiskRequest { id, operation }) = self.poll_fetches(true).or_else(|| self.flush()) {
            let result = disk.perform(operation);
            self.take_result(id, result.as_ref());
            result?;
        }
        Ok(())
    }

    /// Syncs everything, and then an empty batch which says so: damage to the last records is then no torn tail.
    fn flush(&mut self) -> Option<DiskRequest> {
        self.writer.hurry();
        self.poll_writer().or_else(|| {
            (!self.tail.is_vouched_for()).then(|| self.tail.close(&self.streams, &mut self.writer))?;
            self.poll_writer()
        })
    }
}
