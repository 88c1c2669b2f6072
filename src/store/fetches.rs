//! Reads records back from the log: first the index pages that locate them, and then the records, with neighbours
//! joined into one read.
//!
//! A fetch looks at the lanes only when it starts and when it ends. In between, the segments that it reads are
//! neither replaced nor removed.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use slab::Slab;

use super::disk::{DiskRequest, FileName};
use super::footer::decode_page;
use super::format::{Extent, RawRecord};
use super::lane::{IndexPage, Lane};
use super::lanes::Lanes;
use super::log_tail::LogTail;
use super::log_writer::{LogWriter, RETRY_MILLIS};
use super::problem::{Problem, ProblemCause};
use super::read_scheduler::{GAP_BYTES, PlannedRead, ReadScheduler};
use super::recent_pages::RecentPages;
use super::record::{LaneEntry, LaneId, Record, StoreEvent};
use crate::id::Millis;

/// The most fetches that run at once.
const JOBS: usize = 256;
// These bound the work of one fetch, whatever it asks for.
const FETCH_PAGES: usize = 32;
const FETCH_RECORDS: usize = 2048;
const FETCH_BYTES: usize = 1 << 20;

/// Read-only access to the rest of the store, for fetches and the compactor.
#[derive(Clone, Copy)]
pub struct StoreView<'a> {
    pub lanes: &'a Lanes,
    pub tail: &'a LogTail,
    pub writer: &'a LogWriter,
}

impl StoreView<'_> {
    /// The bytes of a record that is still in memory because it has not been synced.
    fn unsynced(&self, segment: u64, extent: Extent) -> Option<&[u8]> {
        self.tail.peek(segment, extent).or_else(|| self.writer.peek(segment, extent))
    }
}

/// What a caller has asked to fetch.
struct PendingFetch {
    lane_id: LaneId,
    seqs: Range<u64>,
    max_bytes: usize,
}

/// Where the record with this seq is on disk.
#[derive(Clone, Copy)]
struct LocatedRecord {
    seq: u64,
    segment: u64,
    extent: Extent,
}

/// The part of a fetch that one read serves.
enum FetchPart {
    Page(IndexPage),
    /// These indices into the job's `located_records`.
    Records(Range<usize>),
}

/// A fetch that has started.
struct FetchJob {
    request: PendingFetch,
    /// The seqs that the answer will cover. No record is live between the start of `request` and the start of this
    /// range.
    seqs: Range<u64>,
    segments: Vec<u64>,
    parts: Vec<FetchPart>,
    /// The number of parts whose reads have not completed.
    awaited: usize,
    located_records: Vec<LocatedRecord>,
    has_located: bool,
    records: Vec<Record>,
    has_failed: bool,
    is_cancelled: bool,
}

impl FetchJob {
    fn new(request: PendingFetch, view: StoreView, recent: &RecentPages) -> Self {
        let lane = view.lanes.get(request.lane_id);
        let end = request.seqs.end.min(view.lanes.summary(request.lane_id).seqs.end);
        let start = lane.and_then(|lane| lane.liveness().seqs.first_in(request.seqs.start..end));
        let mut job = Self {
            seqs: start.unwrap_or(end)..end,
            request,
            segments: Vec::new(),
            parts: Vec::new(),
            awaited: 0,
            located_records: Vec::new(),
            has_located: false,
            records: Vec::new(),
            has_failed: false,
            is_cancelled: false,
        };
        match lane.filter(|_| start.is_some()) {
            Some(lane) if lane.page(job.seqs.start).is_some() => job.choose_pages(lane, view, recent),
            Some(lane) => {
                let segment = view.tail.segment();
                job.segments.push(segment);
                let entries = lane.open_entries(job.seqs.start).iter().take(FETCH_RECORDS + 1);
                job.located_records.extend(entries.map(|entry| LocatedRecord {
                    seq: entry.seq,
                    segment,
                    extent: entry.extent,
                }));
            }
            None => {}
        }
        job
    }

    /// Plans the reads of the index pages that cover the first requested records.
    fn choose_pages(&mut self, lane: &Lane, view: StoreView, recent: &RecentPages) {
        let mut covered = self.seqs.start;
        let mut records = 0;
        let mut bytes = 0;
        while self.segments.len() < FETCH_PAGES
            && records < FETCH_RECORDS as u64
            && bytes < self.request.max_bytes as u64
            && let Some(seq) = lane.liveness().seqs.first_in(covered..self.seqs.end)
            && let Some((page, end)) = lane.page(seq)
        {
            covered = end.min(self.seqs.end);
            let expected = (covered - seq).min(page.live.lane_entries.into());
            records += expected;
            bytes += expected * u64::from(page.live.bytes / page.live.lane_entries);
            self.segments.push(page.segment);
            match view.unsynced(page.segment, page.extent).or_else(|| recent.get(page)) {
                Some(bytes) => self.take_page(page, bytes),
                None => self.parts.push(FetchPart::Page(page)),
            }
        }
        self.seqs.end = covered;
    }

    fn take_page(&mut self, IndexPage { segment, extent, first_seq, .. }: IndexPage, bytes: &[u8]) {
        match decode_page(segment, extent.offset, first_seq, bytes) {
            Some(entries) => {
                self.located_records.extend(entries.map(|(seq, extent)| LocatedRecord { seq, segment, extent }))
            }
            None => report(Problem::at(segment, extent.offset, ProblemCause::Footer)),
        }
    }

    /// Keeps only the located records that are requested and live, and plans their reads.
    fn choose_records(&mut self, view: StoreView) {
        self.has_located = true;
        let Some(lane) = view.lanes.get(self.request.lane_id) else { return };
        self.located_records.sort_by_key(|located| located.seq);
        if let Some(first_left_out) = self.located_records.get(FETCH_RECORDS + self.skipped()) {
            self.seqs.end = self.seqs.end.min(first_left_out.seq);
        }
        let mut bytes = 0;
        let room = Vec::with_capacity(self.located_records.len());
        for located in std::mem::replace(&mut self.located_records, room) {
            if !self.seqs.contains(&located.seq) || !lane.liveness().seqs.contains(located.seq) {
                continue;
            }
            if bytes > 0 && bytes + located.extent.length as usize > self.request.max_bytes {
                self.seqs.end = located.seq;
                break;
            }
            bytes += located.extent.length as usize;
            match view.unsynced(located.segment, located.extent) {
                Some(bytes) => self.take_record(located, bytes, Bytes::copy_from_slice),
                None => self.plan_read(located),
            }
        }
        self.records.reserve_exact(self.located_records.len());
    }

    /// How many of the sorted located records lie before the requested range.
    fn skipped(&self) -> usize {
        self.located_records.partition_point(|located| located.seq < self.seqs.start)
    }

    fn plan_read(&mut self, located: LocatedRecord) {
        let joins_last = self.located_records.last().is_some_and(|last| {
            let gap = located.extent.offset.checked_sub(last.extent.end());
            last.segment == located.segment && gap.is_some_and(|gap| gap <= GAP_BYTES)
        });
        match self.parts.last_mut() {
            Some(FetchPart::Records(run))
                if joins_last
                    && located.extent.end() - self.located_records[run.start].extent.offset <= FETCH_BYTES as u32 =>
            {
                run.end += 1;
            }
            _ => self.parts.push(FetchPart::Records(self.located_records.len()..self.located_records.len() + 1)),
        }
        self.located_records.push(located);
    }

    fn source(&self, part: usize) -> (u64, Extent) {
        match &self.parts[part] {
            FetchPart::Page(page) => (page.segment, page.extent),
            FetchPart::Records(run) => {
                let first = self.located_records[run.start];
                let last = self.located_records[run.end - 1];
                (first.segment, Extent { offset: first.extent.offset, length: last.extent.end() - first.extent.offset })
            }
        }
    }

    /// `bytes` are those of this part, within the `buffer` of a read that may serve other parts too.
    fn take_part(&mut self, part: usize, buffer: &Bytes, bytes: &[u8]) {
        let run = match &self.parts[part] {
            FetchPart::Page(page) => return self.take_page(*page, bytes),
            FetchPart::Records(run) => run.clone(),
        };
        let start = self.located_records[run.start].extent.offset;
        let wanted: usize =
            self.located_records[run.clone()].iter().map(|located| located.extent.length as usize).sum();
        let is_dense = 2 * wanted >= bytes.len();
        let keep = |payload: &[u8]| if is_dense { buffer.slice_ref(payload) } else { Bytes::copy_from_slice(payload) };
        for index in run {
            let located = self.located_records[index];
            let record = bytes.get((located.extent.offset - start) as usize..).unwrap_or_default();
            self.take_record(located, record, keep);
        }
    }

    fn take_record(&mut self, located: LocatedRecord, bytes: &[u8], keep: impl Fn(&[u8]) -> Bytes) {
        let record = RawRecord::decode(located.segment, located.extent.offset, bytes);
        match record.and_then(|record| record.data_for(self.request.lane_id, located.seq)) {
            Some((payload, LaneEntry { seq, weight, note, .. })) => {
                self.records.push(Record { seq, weight, note, payload: keep(payload) });
            }
            None => report(Problem::at(located.segment, located.extent.offset, ProblemCause::Record)),
        }
    }

    /// Returns the answer. If every record that was read has been settled meanwhile and later ones are live, returns
    /// the request so that it is run again.
    fn finish(mut self, lanes: &Lanes) -> Result<StoreEvent, PendingFetch> {
        let from = self.request.seqs.start;
        let until = self.seqs.end.max(self.request.seqs.start.saturating_add(1));
        let Some(live) = lanes.get(self.request.lane_id).map(|lane| &lane.liveness().seqs) else {
            return Ok(StoreEvent::Fetched {
                lane_id: self.request.lane_id,
                from,
                until,
                records: Vec::new(),
                lost: 0,
            });
        };
        let count = live.count_in(self.seqs);
        if count == 0 && live.first_in(self.request.seqs.clone()).is_some() {
            return Err(self.request);
        }
        self.records.retain(|record| live.contains(record.seq));
        self.records.sort_by_key(|record| record.seq);
        // An index that is wrong in spite of its checksums may name a record twice.
        self.records.dedup_by_key(|record| record.seq);
        let lost = count.saturating_sub(self.records.len() as u64);
        Ok(StoreEvent::Fetched { lane_id: self.request.lane_id, from, until, records: self.records, lost })
    }
}

fn report(problem: Problem) {
    tracing::error!(%problem, "cannot read back stored records");
}

/// All fetches of a store: those that wait, those that run, and those that have failed and will be retried.
#[derive(Default)]
pub struct Fetches {
    waiting: VecDeque<PendingFetch>,
    failed: Vec<PendingFetch>,
    retry_at: Option<Millis>,
    jobs: Slab<FetchJob>,
    reads: ReadScheduler,
    recent_pages: RecentPages,
}

impl Fetches {
    pub fn push(&mut self, lane_id: LaneId, seqs: Range<u64>, max_bytes: usize) {
        self.waiting.push_back(PendingFetch { lane_id, seqs, max_bytes: max_bytes.clamp(1, FETCH_BYTES) });
    }

    pub fn cancel(&mut self, is_dropped: impl Fn(LaneId) -> bool) {
        self.waiting.retain(|request| !is_dropped(request.lane_id));
        self.failed.retain(|request| !is_dropped(request.lane_id));
        for (_, job) in &mut self.jobs {
            job.is_cancelled |= is_dropped(job.request.lane_id);
        }
    }

    pub fn is_reading(&self, segment: u64) -> bool {
        self.jobs.iter().any(|(_, job)| job.segments.contains(&segment))
    }

    pub fn is_busy(&self) -> bool {
        self.reads.is_busy()
    }

    pub fn deadline(&self, may_start: bool) -> Option<Millis> {
        let can_start = may_start && !self.waiting.is_empty() && self.jobs.len() < JOBS;
        if self.reads.can_start() || can_start { Some(0) } else { self.retry_at }
    }

    /// A compaction may have replaced a segment.
    pub fn forget_pages(&mut self) {
        self.recent_pages.clear();
    }

    pub fn retry(&mut self) {
        self.retry_at = None;
        self.waiting.extend(self.failed.drain(..));
    }

    pub fn poll(
        &mut self,
        now: Millis,
        may_start: bool,
        view: StoreView,
        events: &mut VecDeque<StoreEvent>,
    ) -> Option<DiskRequest> {
        if self.retry_at.is_some_and(|retry_at| retry_at <= now) {
            self.retry();
        }
        while may_start
            && self.jobs.len() < JOBS
            && let Some(request) = self.waiting.pop_front()
        {
            let job = self.jobs.insert(FetchJob::new(request, view, &self.recent_pages));
            self.proceed(job, view, events);
        }
        self.reads.start()
    }

    /// Starts the next reads of a job that awaits none, or finishes it.
    fn proceed(&mut self, key: usize, view: StoreView, events: &mut VecDeque<StoreEvent>) {
        let job = &mut self.jobs[key];
        if job.parts.is_empty() && !job.has_located {
            job.choose_records(view);
        }
        job.awaited = job.parts.len();
        self.reads.add((0..job.awaited).map(|part| {
            let (segment, extent) = job.source(part);
            PlannedRead { segment, extent, job: key, part }
        }));
        if job.awaited == 0 {
            match self.jobs.remove(key).finish(view.lanes) {
                Ok(answer) => events.push_back(answer),
                Err(request) => self.waiting.push_front(request),
            }
        }
    }

    pub fn complete(
        &mut self,
        key: usize,
        result: Result<&Bytes, &io::Error>,
        now: Millis,
        view: StoreView,
        events: &mut VecDeque<StoreEvent>,
    ) {
        for (read, bytes) in self.reads.finish(key, result.map_or(&[], |buffer| buffer)) {
            self.complete_part(read, result.map(|buffer| (buffer, bytes)), now, view, events);
        }
    }

    fn complete_part(
        &mut self,
        PlannedRead { job: key, part, .. }: PlannedRead,
        result: Result<(&Bytes, &[u8]), &io::Error>,
        now: Millis,
        view: StoreView,
        events: &mut VecDeque<StoreEvent>,
    ) {
        let job = &mut self.jobs[key];
        match result {
            Ok((buffer, bytes)) => {
                let located_before = job.located_records.len();
                job.take_part(part, buffer, bytes);
                // A page that cannot be decoded is read again the next time.
                if let FetchPart::Page(page) = job.parts[part]
                    && job.located_records.len() > located_before
                {
                    self.recent_pages.insert(page, bytes);
                }
            }
            Err(error) if !std::mem::replace(&mut job.has_failed, true) && self.failed.is_empty() => {
                let (segment, Extent { offset, .. }) = job.source(part);
                tracing::error!(file = %FileName::Segment(segment), offset, %error, "cannot read, and will keep trying");
            }
            Err(_) => {}
        }
        job.awaited -= 1;
        if job.awaited > 0 {
            return;
        }
        job.parts.clear();
        if job.is_cancelled {
            self.jobs.remove(key);
        } else if job.has_failed {
            self.failed.push(self.jobs.remove(key).request);
            self.retry_at.get_or_insert(now.saturating_add(RETRY_MILLIS));
        } else {
            self.proceed(key, view, events);
        }
    }
}
