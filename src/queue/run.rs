//! The messages of one lane, in order: some in memory, any number only in the log, and then some more in memory.
//!
//! Those in the log cost no memory each. They are a range of record numbers, from which the head is refilled.

use std::ops::{self, Range};

use super::entry::{Place, QueueEntry};
use super::lane::QueueLane;
use super::pile::Pile;
use super::storage::Shelf;
use super::survey::Sight;
use crate::message::Copier;
use crate::store::{LaneSummary, Record};

/// The answer to a fetch.
pub struct FetchedRecords {
    pub lane: QueueLane,
    pub seqs: Range<u64>,
    pub records: Vec<Record>,
    /// How many messages in that range were damaged.
    pub lost: u64,
}

/// What is first in line.
pub enum Front<'a> {
    Nothing,
    InLog,
    Here(&'a QueueEntry),
}

/// How many messages there are, and the size of their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageCount {
    pub count: u64,
    pub body_bytes: u64,
}

impl MessageCount {
    #[inline]
    pub fn add(&mut self, entry: &QueueEntry) {
        self.count += 1;
        self.body_bytes += u64::from(entry.body_bytes);
    }

    #[inline]
    pub fn remove(&mut self, entry: &QueueEntry) {
        self.subtract(Self { count: 1, body_bytes: entry.body_bytes.into() });
    }

    #[inline]
    pub fn subtract(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.body_bytes = self.body_bytes.saturating_sub(other.body_bytes);
    }

    pub fn is_below(self, limit: Self) -> bool {
        self.count < limit.count && self.body_bytes < limit.body_bytes
    }

    /// A part of it has changed.
    #[inline]
    pub fn replace(&mut self, before: Self, after: Self) {
        *self = *self + after;
        self.subtract(before);
    }
}

impl ops::Add for MessageCount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { count: self.count + other.count, body_bytes: self.body_bytes + other.body_bytes }
    }
}

#[derive(Debug)]
pub struct Run {
    lane: QueueLane,
    /// In memory and in the log.
    head: Pile,
    stored_seqs: Range<u64>,
    stored: MessageCount,
    /// In memory only.
    tail: Pile,
    /// The size of the last fetch. While that is under way, it is reserved in the cache.
    fetch_bytes: usize,
    is_fetching: bool,
    /// Whether a record has been cancelled, which a fetch under way may still bring.
    has_cancelled: bool,
    /// The records before this one are from before the last start.
    recovered_until: u64,
}

impl Run {
    pub fn new(lane: QueueLane) -> Self {
        let (head, stored, tail) = Default::default();
        let (fetch_bytes, is_fetching, has_cancelled, recovered_until) = Default::default();
        Self { lane, head, stored_seqs: 0..0, stored, tail, fetch_bytes, is_fetching, has_cancelled, recovered_until }
    }

    pub fn lane(&self) -> QueueLane {
        self.lane
    }

    pub fn count(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.stored.count
    }

    pub fn resident_bytes(&self) -> usize {
        self.head.weight() + self.tail.weight()
    }

    pub fn look(&self, skip: u64, count: usize, shelf: &Shelf<'_>) -> Sight {
        let Some(skip) = skip.checked_sub(self.head.len() as u64) else {
            return Sight::of(self.head.iter_from(skip as usize), count);
        };
        if let Some(skip) = skip.checked_sub(self.stored.count) {
            return Sight::of(self.tail.iter_from(skip as usize), count);
        }
        let nth = |skip| shelf.storage.store.nth_live(shelf.stream(self.lane), self.stored_seqs.clone(), skip);
        let [start, end] = [skip, skip + count as u64].map(|skip| nth(skip).unwrap_or(self.stored_seqs.end));
        if start < end { Sight::InLog(self.lane, start..end) } else { Sight::Here(Vec::new()) }
    }

    pub fn decode(&self, record: &Record) -> Option<QueueEntry> {
        QueueEntry::from_record(self.lane, record, record.seq < self.recovered_until)
    }

    /// Drops an entry that a look has shown, if it is still here.
    pub fn cancel(&mut self, shown: &QueueEntry, shelf: &mut Shelf<'_>) -> bool {
        let cached = self.head.remove(shown.position).inspect(|it| shelf.storage.memory.cached_bytes -= it.weight());
        if let Some(entry) = cached.or_else(|| self.tail.remove(shown.position)) {
            shelf.release(entry);
            return true;
        }
        let is_stored = |place: Place| self.stored_seqs.contains(&place.seq) && shelf.is_live(place);
        if self.stored.count == 0 || !shown.place.is_some_and(is_stored) {
            return false;
        }
        shelf.settle(shown);
        self.stored.remove(shown);
        self.has_cancelled = true;
        if self.stored.count == 0 {
            self.stop_fetching(shelf);
        }
        true
    }

    pub fn recover(&mut self, summary: LaneSummary) -> MessageCount {
        self.stored = MessageCount { count: summary.count, body_bytes: summary.weight };
        (self.recovered_until, self.stored_seqs) = (summary.seqs.end, summary.seqs);
        self.stored
    }

    #[inline]
    pub fn front(&self) -> Front<'_> {
        match self.head.front() {
            Some(entry) => Front::Here(entry),
            None if self.stored.count > 0 => Front::InLog,
            None => self.tail.front().map_or(Front::Nothing, Front::Here),
        }
    }

    /// Takes the entry that [`Run::front`] shows.
    #[inline]
    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        let Some(entry) = self.head.pop() else { return self.tail.pop() };
        shelf.storage.memory.cached_bytes -= entry.weight();
        if self.stored.count > 0 && shelf.storage.memory.should_read_ahead(self.head.weight(), self.fetch_bytes) {
            self.fetch(shelf);
        }
        // A head that publishers feed directly keeps its room, and gives it back when they rest.
        if self.stored_seqs.end > 0 {
            self.head.shrink();
        }
        Some(entry)
    }

    /// An entry with a place must be the lane's latest record.
    #[inline]
    pub fn push(&mut self, mut entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        let memory = &mut shelf.storage.memory;
        if entry.place.is_none() {
            self.tail.push(entry);
        } else if self.stored.count == 0 && memory.may_cache(self.head.weight(), has_consumers) {
            memory.cached_bytes += entry.weight();
            self.stored_seqs = 0..0;
            self.head.push(entry);
        } else {
            self.store(&mut entry, shelf);
        }
    }

    fn store(&mut self, entry: &mut QueueEntry, shelf: &mut Shelf<'_>) -> usize {
        let freed = shelf.page_out(entry, self.lane);
        let seq = entry.place.expect("paging out gives a place").seq;
        self.stored_seqs = if self.stored.count == 0 { seq } else { self.stored_seqs.start }..seq + 1;
        self.stored.add(entry);
        freed
    }

    /// Returns how much memory was freed: about `wanted_bytes`, if there is that much.
    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let mut freed = 0;
        while freed < wanted_bytes
            && let Some(mut entry) = self.tail.pop()
        {
            freed += self.store(&mut entry, shelf);
        }
        self.tail.shrink();
        freed
    }

    pub fn fetch(&mut self, shelf: &mut Shelf<'_>) {
        if !std::mem::replace(&mut self.is_fetching, true) {
            self.fetch_bytes = shelf.storage.memory.fetch_bytes(self.fetch_bytes);
            shelf.storage.memory.cached_bytes += self.fetch_bytes;
            shelf.storage.store.fetch(shelf.stream(self.lane), self.stored_seqs.clone(), self.fetch_bytes);
        }
    }

    /// Refills the head if this is the fetch that it waits for. Returns what has turned out to be lost.
    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        mut prepare: impl FnMut(&mut QueueEntry),
        shelf: &mut Shelf<'_>,
    ) -> MessageCount {
        if self.stored.count == 0 || fetched.seqs.start != self.stored_seqs.start {
            return MessageCount::default();
        }
        self.stop_fetching(shelf);
        let mut lost = MessageCount { count: fetched.lost, body_bytes: 0 };
        self.head.reserve(fetched.records.len());
        for record in &fetched.records {
            if self.has_cancelled && !shelf.is_live(Place { lane: self.lane, seq: record.seq }) {
                continue;
            }
            let Some(mut entry) = self.decode(record) else {
                tracing::error!(queue = shelf.queue.0, record.seq, "a stored record holds no valid message");
                lost.count += 1;
                continue;
            };
            prepare(&mut entry);
            self.stored.remove(&entry);
            shelf.admit(&entry);
            shelf.storage.memory.cached_bytes += entry.weight();
            self.head.push(entry);
        }
        self.stored.subtract(lost);
        self.stored_seqs.start = fetched.seqs.end;
        if self.stored.count == 0 || self.stored_seqs.is_empty() {
            let rest = std::mem::take(&mut self.stored);
            lost = MessageCount { count: lost.count + rest.count, body_bytes: rest.body_bytes };
        }
        lost
    }

    fn stop_fetching(&mut self, shelf: &mut Shelf<'_>) {
        if std::mem::take(&mut self.is_fetching) {
            shelf.storage.memory.cached_bytes -= self.fetch_bytes;
        }
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.stop_fetching(shelf);
        let (head, stored, tail) =
            (std::mem::take(&mut self.head), std::mem::take(&mut self.stored), std::mem::take(&mut self.tail));
        let first_in_head = head.front().and_then(|entry| entry.place).map(|place| place.seq);
        if let Some(first) = first_in_head.or((stored.count > 0).then_some(self.stored_seqs.start)) {
            let stream = shelf.stream(self.lane);
            let end = shelf.storage.store.summary(stream).seqs.end;
            shelf.storage.store.settle(stream, first..end, head.body_bytes() + stored.body_bytes);
        }
        shelf.storage.memory.cached_bytes -= head.weight();
        for pile in [head, tail].into_iter().filter(|pile| pile.front().is_some()) {
            shelf.discard(pile.into_entries());
        }
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut Copier) {
        self.head.detach(positions, copier);
        self.tail.detach(positions, copier);
    }

    pub fn shrink(&mut self) {
        self.head.shrink();
        self.tail.shrink();
    }
}
