//! Reads records back: first the pages that say where they are, then the records, neighbours in one read.
//!
//! A fetch looks at the streams only when it starts and when it ends. In between, the segments that it reads are
//! neither replaced nor removed.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use slab::Slab;

use super::disk::{DiskRequest, FileName};
use super::footer::decode_page;
use super::format::{Extent, RawRecord};
use super::problem::{Problem, ProblemCause};
use super::reads::{GAP_BYTES, Read, Reads};
use super::record::{LaneEntry, LaneId, Record, StoreEvent};
use super::stream::{Lane, Page};
use super::streams::Lanes;
use super::tail::Tail;
use super::writer::{RETRY_MILLIS, Writer};
use crate::id::Millis;

const JOBS: usize = 256;
// These bound the work of one fetch, whatever it asks for.
const FETCH_PAGES: usize = 32;
const FETCH_RECORDS: usize = 2048;
const FETCH_BYTES: usize = 1 << 20;

/// The rest of the store, as a fetch sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub streams: &'a Lanes,
    pub tail: &'a Tail,
    pub writer: &'a Writer,
}

impl View<'_> {
    fn unsynced(&self, segment: u64, extent: Extent) -> Option<&[u8]> {
        self.tail.peek(segment, extent).or_else(|| self.writer.peek(segment, extent))
    }
}

struct Want {
    stream: LaneId,
    seqs: Range<u64>,
    max_bytes: usize,
}

#[derive(Clone, Copy)]
struct Place {
    seq: u64,
    segment: u64,
    extent: Extent,
}

/// One read.
enum Part {
    Page(Page),
    /// These of the job's places.
    Records(Range<usize>),
}

struct Job {
    want: Want,
    /// What the answer will cover. Nothing is live between the start of `want` and the start of this.
    seqs: Range<u64>,
    segments: Vec<u64>,
    parts: Vec<Part>,
    awaited: usize,
    places: Vec<Place>,
    knows_places: bool,
    records: Vec<Record>,
    has_failed: bool,
    is_cancelled: bool,
}

impl Job {
    fn new(want: Want, view: View) -> Self {
        let stream = view.streams.get(want.stream);
        let end = want.seqs.end.min(view.streams.summary(want.stream).seqs.end);
        let start = stream.and_then(|stream| stream.liveness().seqs.first_in(want.seqs.start..end));
        let mut job = Self {
            seqs: start.unwrap_or(end)..end,
            want,
            segments: Vec::new(),
            parts: Vec::new(),
            awaited: 0,
            places: Vec::new(),
            knows_places: false,
            records: Vec::new(),
            has_failed: false,
            is_cancelled: false,
        };
        match stream.filter(|_| start.is_some()) {
            Some(stream) if stream.page(job.seqs.start).is_some() => job.choose_pages(stream, view),
            Some(stream) => {
                let segment = view.tail.segment();
                job.segments.push(segment);
                let entries = stream.open_entries(job.seqs.start).iter().take(FETCH_RECORDS + 1);
                job.places.extend(entries.map(|entry| Place { seq: entry.seq, segment, extent: entry.extent }));
            }
            None => {}
        }
        job
    }

    fn choose_pages(&mut self, stream: &Lane, view: View) {
        let (mut covered, mut records, mut bytes) = (self.seqs.start, 0, 0);
        while self.segments.len() < FETCH_PAGES
            && records < FETCH_RECORDS as u64
            && bytes < self.want.max_bytes as u64
            && let Some(seq) = stream.liveness().seqs.first_in(covered..self.seqs.end)
            && let Some((page, end)) = stream.page(seq)
        {
            covered = end.min(self.seqs.end);
            let expected = (covered - seq).min(page.live.claims.into());
            records += expected;
            bytes += expected * u64::from(page.live.bytes / page.live.claims);
            self.segments.push(page.segment);
            match view.unsynced(page.segment, page.extent) {
                Some(bytes) => self.take_page(page, bytes),
                None => self.parts.push(Part::Page(page)),
            }
        }
        self.seqs.end = covered;
    }

    fn take_page(&mut self, Page { segment, extent, first_seq, .. }: Page, bytes: &[u8]) {
        match decode_page(segment, extent.offset, first_seq, bytes) {
            Some(entries) => self.places.extend(entries.map(|(seq, extent)| Place { seq, segment, extent })),
            None => report(Problem::at(segment, extent.offset, ProblemCause::Footer)),
        }
    }

    /// Cuts the places down to what is wanted, and plans their reads.
    fn choose_records(&mut self, view: View) {
        self.knows_places = true;
        let Some(stream) = view.streams.get(self.want.stream) else { return };
        self.places.sort_by_key(|place| place.seq);
        if let Some(first_left_out) = self.places.get(FETCH_RECORDS + self.skipped()) {
            self.seqs.end = self.seqs.end.min(first_left_out.seq);
        }
        let (mut bytes, mut claims) = (0, Vec::new());
        for place in std::mem::take(&mut self.places) {
            if !self.seqs.contains(&place.seq) || !stream.liveness().seqs.contains(place.seq) {
                continue;
            }
            if bytes > 0 && bytes + place.extent.length as usize > self.want.max_bytes {
                self.seqs.end = place.seq;
                break;
            }
            bytes += place.extent.length as usize;
            match view.unsynced(place.segment, place.extent) {
                Some(bytes) => self.take_record(place, bytes, &mut claims, Bytes::copy_from_slice),
                None => self.plan_read(place),
            }
        }
    }

    /// How many of the sorted places lie before what is wanted.
    fn skipped(&self) -> usize {
        self.places.partition_point(|place| place.seq < self.seqs.start)
    }

    fn plan_read(&mut self, place: Place) {
        let joins_last = self.places.last().is_some_and(|last| {
            let gap = place.extent.offset.checked_sub(last.extent.end());
            last.segment == place.segment && gap.is_some_and(|gap| gap <= GAP_BYTES)
        });
        match self.parts.last_mut() {
            Some(Part::Records(run))
                if joins_last && place.extent.end() - self.places[run.start].extent.offset <= FETCH_BYTES as u32 =>
            {
                run.end += 1;
            }
            _ => self.parts.push(Part::Records(self.places.len()..self.places.len() + 1)),
        }
        self.places.push(place);
    }

    fn source(&self, part: usize) -> (u64, Extent) {
        match &self.parts[part] {
            Part::Page(page) => (page.segment, page.extent),
            Part::Records(run) => {
                let (first, last) = (self.places[run.start], self.places[run.end - 1]);
                (first.segment, Extent { offset: first.extent.offset, length: last.extent.end() - first.extent.offset })
            }
        }
    }

    fn take_part(&mut self, part: usize, bytes: &Bytes) {
        let run = match &self.parts[part] {
            Part::Page(page) => return self.take_page(*page, bytes),
            Part::Records(run) => run.clone(),
        };
        let start = self.places[run.start].extent.offset;
        let wanted: usize = self.places[run.clone()].iter().map(|place| place.extent.length as usize).sum();
        let is_dense = 2 * wanted >= bytes.len();
        let keep = |payload: &[u8]| if is_dense { bytes.slice_ref(payload) } else { Bytes::copy_from_slice(payload) };
        let mut claims = Vec::new();
        for index in run {
            let place = self.places[index];
            let record = bytes.get((place.extent.offset - start) as usize..).unwrap_or_default();
            self.take_record(place, record, &mut claims, keep);
        }
    }

    fn take_record(&mut self, place: Place, bytes: &[u8], claims: &mut Vec<LaneEntry>, keep: impl Fn(&[u8]) -> Bytes) {
        let payload = RawRecord::decode(place.segment, place.extent.offset, bytes).and_then(|raw| raw.data(claims));
        let claim = claims.drain(..).find(|claim| claim.stream == self.want.stream && claim.seq == place.seq);
        match payload.zip(claim) {
            Some((payload, LaneEntry { seq, weight, note, .. })) => {
                self.records.push(Record { seq, weight, note, payload: keep(payload) });
            }
            None => report(Problem::at(place.segment, place.extent.offset, ProblemCause::Record)),
        }
    }

    /// The answer, unless all that was read has died meanwhile and there is more to look at.
    fn finish(mut self, streams: &Lanes) -> Result<StoreEvent, Want> {
        let (from, until) = (self.want.seqs.start, self.seqs.end.max(self.want.seqs.start.saturating_add(1)));
        let Some(live) = streams.get(self.want.stream).map(|stream| &stream.liveness().seqs) else {
            return Ok(StoreEvent::Fetched { stream: self.want.stream, from, until, records: Vec::new(), lost: 0 });
        };
        let count = live.count_in(self.seqs);
        if count == 0 && live.first_in(self.want.seqs.clone()).is_some() {
            return Err(self.want);
        }
        self.records.retain(|record| live.contains(record.seq));
        self.records.sort_by_key(|record| record.seq);
        // An index that is wrong in spite of its checksums may name a record twice.
        self.records.dedup_by_key(|record| record.seq);
        let lost = count.saturating_sub(self.records.len() as u64);
        Ok(StoreEvent::Fetched { stream: self.want.stream, from, until, records: self.records, lost })
    }
}

fn report(problem: Problem) {
    tracing::error!(%problem, "cannot read back stored records");
}

#[derive(Default)]
pub struct Fetches {
    waiting: VecDeque<Want>,
    failed: Vec<Want>,
    retry_at: Option<Millis>,
    jobs: Slab<Job>,
    reads: Reads,
}

impl Fetches {
    pub fn push(&mut self, stream: LaneId, seqs: Range<u64>, max_bytes: usize) {
        self.waiting.push_back(Want { stream, seqs, max_bytes: max_bytes.clamp(1, FETCH_BYTES) });
    }

    pub fn cancel(&mut self, is_dropped: impl Fn(LaneId) -> bool) {
        self.waiting.retain(|want| !is_dropped(want.stream));
        self.failed.retain(|want| !is_dropped(want.stream));
        self.jobs.iter_mut().for_each(|(_, job)| job.is_cancelled |= is_dropped(job.want.stream));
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

    pub fn retry(&mut self) {
        self.retry_at = None;
        self.waiting.extend(self.failed.drain(..));
    }

    pub fn poll(
        &mut self,
        now: Millis,
        may_start: bool,
        view: View,
        events: &mut VecDeque<StoreEvent>,
    ) -> Option<DiskRequest> {
        if self.retry_at.is_some_and(|retry_at| retry_at <= now) {
            self.retry();
        }
        while may_start
            && self.jobs.len() < JOBS
            && let Some(want) = self.waiting.pop_front()
        {
            let job = self.jobs.insert(Job::new(want, view));
            self.proceed(job, view, events);
        }
        self.reads.start()
    }

    /// Moves on a job that awaits no read.
    fn proceed(&mut self, key: usize, view: View, events: &mut VecDeque<StoreEvent>) {
        let job = &mut self.jobs[key];
        if job.parts.is_empty() && !job.knows_places {
            job.choose_records(view);
        }
        job.awaited = job.parts.len();
        self.reads.add((0..job.awaited).map(|part| {
            let (segment, extent) = job.source(part);
            Read { segment, extent, job: key, part }
        }));
        if job.awaited == 0 {
            match self.jobs.remove(key).finish(view.streams) {
                Ok(answer) => events.push_back(answer),
                Err(want) => self.waiting.push_front(want),
            }
        }
    }

    pub fn complete(
        &mut self,
        key: usize,
        result: Result<&Bytes, &io::Error>,
        now: Millis,
        view: View,
        events: &mut VecDeque<StoreEvent>,
    ) {
        for (read, bytes) in self.reads.finish(key, result.cloned().unwrap_or_default()) {
            self.complete_part(read, result.map(|_| &bytes), now, view, events);
        }
    }

    fn complete_part(
        &mut self,
        Read { job: key, part, .. }: Read,
        result: Result<&Bytes, &io::Error>,
        now: Millis,
        view: View,
        events: &mut VecDeque<StoreEvent>,
    ) {
        let job = &mut self.jobs[key];
        match result {
            Ok(bytes) => job.take_part(part, bytes),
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
            self.failed.push(self.jobs.remove(key).want);
            self.retry_at.get_or_insert(now.saturating_add(RETRY_MILLIS));
        } else {
            self.proceed(key, view, events);
        }
    }
}
