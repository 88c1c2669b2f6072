//! The messages of one lane, in order: a head in memory, any number that are only in the log, and a tail in memory.
//!
//! The messages that are only in the log cost no memory each. They are a range of seqs, from which the head is
//! refilled.

use std::ops::Range;

use super::entry_deque::EntryDeque;
use super::message_memory::ReadDemand;
use super::queue_store::QueueStore;
use crate::message::MessageCopier;
use crate::queue::inspection::PeekResult;
use crate::queue::message_count::MessageCount;
use crate::queue::queue_entry::{QueueEntry, RecordAge, RecordLocation};
use crate::queue::queue_lane::QueueLane;
use crate::store::{LaneSummary, Record};

/// The answer to a fetch.
pub struct FetchedRecords {
    pub lane: QueueLane,
    pub seqs: Range<u64>,
    pub records: Vec<Record>,
    /// How many messages in that range were damaged.
    pub lost: u64,
}

/// Where the first message of a lane is.
pub enum LaneFront<'a> {
    Nothing,
    InLog,
    Here(&'a QueueEntry),
}

/// One lane of messages that pages itself in and out.
#[derive(Debug)]
pub struct PagedLane {
    lane: QueueLane,
    /// The first messages, which are in memory and in the log.
    head: EntryDeque,
    /// The messages in the middle, which are only in the log.
    stored_seqs: Range<u64>,
    stored: MessageCount,
    /// The last messages, which are transient and have not been written.
    tail: EntryDeque,
    /// The size of the last fetch. While that is under way, it is reserved in the cache.
    fetch_bytes: usize,
    is_fetching: bool,
    /// Whether a record has been cancelled, which a fetch under way may still bring.
    has_cancelled: bool,
    /// The records before this one are from before the last start.
    recovered_until: u64,
}

impl PagedLane {
    pub fn new(lane: QueueLane) -> Self {
        Self {
            lane,
            head: EntryDeque::default(),
            stored_seqs: 0..0,
            stored: MessageCount::default(),
            tail: EntryDeque::default(),
            fetch_bytes: 0,
            is_fetching: false,
            has_cancelled: false,
            recovered_until: 0,
        }
    }

    pub fn lane(&self) -> QueueLane {
        self.lane
    }

    pub fn count(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.stored.count
    }

    /// The messages that are only in the log.
    pub fn stored(&self) -> MessageCount {
        self.stored
    }

    /// Where the messages that are only in the log begin.
    pub fn first_stored(&self) -> RecordLocation {
        RecordLocation { lane: self.lane, seq: self.stored_seqs.start }
    }

    pub fn resident_bytes(&self) -> usize {
        self.head.weight() + self.tail.weight()
    }

    /// Up to `count` messages after the first `skip`, or the seqs from which to fetch them.
    pub fn peek(&self, skip: u64, count: usize, store: &QueueStore<'_>) -> PeekResult {
        let Some(skip) = skip.checked_sub(self.head.len() as u64) else {
            return PeekResult::of(self.head.iter_from(skip as usize), count);
        };
        if let Some(skip) = skip.checked_sub(self.stored.count) {
            return PeekResult::of(self.tail.iter_from(skip as usize), count);
        }
        let nth = |skip| store.storage.store.nth_live(store.lane_id(self.lane), self.stored_seqs.clone(), skip);
        let [start, end] = [skip, skip + count as u64].map(|skip| nth(skip).unwrap_or(self.stored_seqs.end));
        if start < end { PeekResult::InLog(self.lane, start..end) } else { PeekResult::Here(Vec::new()) }
    }

    pub fn decode(&self, record: &Record) -> Option<QueueEntry> {
        let age = if record.seq < self.recovered_until { RecordAge::BeforeStart } else { RecordAge::SinceStart };
        QueueEntry::from_record(self.lane, record, age)
    }

    /// Drops an entry that an operator has seen. Returns whether it was still here.
    pub fn cancel(&mut self, shown: &QueueEntry, store: &mut QueueStore<'_>) -> bool {
        let cached = self.head.remove(shown.position);
        if let Some(entry) = &cached {
            store.storage.memory.remove_cached(entry.weight());
        }
        if let Some(entry) = cached.or_else(|| self.tail.remove(shown.position)) {
            store.release(entry);
            return true;
        }
        let is_stored = |location: RecordLocation| self.stored_seqs.contains(&location.seq) && store.is_live(location);
        if self.stored.count == 0 || !shown.location.is_some_and(is_stored) {
            return false;
        }
        store.settle(shown);
        self.stored.remove(shown);
        self.has_cancelled = true;
        if self.stored.count == 0 {
            self.stop_fetching(store);
        }
        true
    }

    pub fn recover(&mut self, summary: LaneSummary) -> MessageCount {
        self.stored = MessageCount { count: summary.count, body_bytes: summary.weight };
        self.recovered_until = summary.seqs.end;
        self.stored_seqs = summary.seqs;
        self.stored
    }

    #[inline]
    pub fn front(&self) -> LaneFront<'_> {
        match self.head.front() {
            Some(entry) => LaneFront::Here(entry),
            None if self.stored.count > 0 => LaneFront::InLog,
            None => self.tail.front().map_or(LaneFront::Nothing, LaneFront::Here),
        }
    }

    /// Takes the entry that [`PagedLane::front`] shows.
    #[inline(always)]
    pub fn pop(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let Some(entry) = self.head.pop() else { return self.tail.pop() };
        store.storage.memory.remove_cached(entry.weight());
        if self.stored.count > 0 && store.storage.memory.should_read_ahead(self.head.weight(), self.fetch_bytes) {
            self.fetch(store);
        }
        // A head that publishers feed directly keeps its capacity, which a sweep frees once they stop.
        if self.stored_seqs.end > 0 {
            self.head.shrink();
        }
        Some(entry)
    }

    /// Adds an entry at the back. If it has a record, that must be the latest in the lane.
    #[inline(always)]
    pub fn push(&mut self, mut entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        let memory = &mut store.storage.memory;
        debug_assert!(
            entry.location.is_none_or(|location| location.lane == self.lane),
            "an entry is pushed to its own lane"
        );
        if entry.location.is_none() {
            debug_assert!(self.tail.back().is_none_or(|last| last.position < entry.position), "positions rise");
            self.tail.push(entry);
        } else if self.stored.count == 0 && memory.may_cache(self.head.weight(), demand) {
            memory.add_cached(entry.weight());
            self.stored_seqs = 0..0;
            self.head.push(entry);
        } else {
            self.move_to_log(&mut entry, store);
        }
    }

    fn move_to_log(&mut self, entry: &mut QueueEntry, store: &mut QueueStore<'_>) -> usize {
        let freed = store.page_out(entry, self.lane);
        let seq = entry.location.expect("paging out gives a place").seq;
        debug_assert!(self.stored.count == 0 || seq >= self.stored_seqs.end, "seqs rise within a lane");
        self.stored_seqs = if self.stored.count == 0 { seq } else { self.stored_seqs.start }..seq + 1;
        self.stored.add(entry);
        freed
    }

    /// Returns how much memory was freed: about `wanted_bytes`, if there is that much.
    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let mut freed = 0;
        while freed < wanted_bytes
            && let Some(mut entry) = self.tail.pop()
        {
            freed += self.move_to_log(&mut entry, store);
        }
        self.tail.shrink();
        freed
    }

    pub fn fetch(&mut self, store: &mut QueueStore<'_>) {
        if !std::mem::replace(&mut self.is_fetching, true) {
            self.fetch_bytes = store.storage.memory.fetch_bytes(self.fetch_bytes);
            store.storage.memory.add_cached(self.fetch_bytes);
            store.fetch(self.lane, self.stored_seqs.clone(), self.fetch_bytes);
        }
    }

    /// Refills the head, if this is the fetch that the lane waits for. Returns the messages that have turned out to be
    /// lost.
    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        mut prepare: impl FnMut(&mut QueueEntry),
        store: &mut QueueStore<'_>,
    ) -> MessageCount {
        // A peek reads from the log too, and what it brings must not fill the cache unasked.
        if !self.is_fetching || self.stored.count == 0 || fetched.seqs.start != self.stored_seqs.start {
            return MessageCount::default();
        }
        self.stop_fetching(store);
        let mut lost = MessageCount { count: fetched.lost, body_bytes: 0 };
        self.head.reserve(fetched.records.len());
        for record in &fetched.records {
            if self.has_cancelled && !store.is_live(RecordLocation { lane: self.lane, seq: record.seq }) {
                continue;
            }
            let Some(mut entry) = self.decode(record) else {
                tracing::error!(queue = store.owner.0, record.seq, "a stored record holds no valid message");
                lost.count += 1;
                continue;
            };
            prepare(&mut entry);
            self.stored.remove(&entry);
            store.admit(&entry);
            store.storage.memory.add_cached(entry.weight());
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

    fn stop_fetching(&mut self, store: &mut QueueStore<'_>) {
        if std::mem::take(&mut self.is_fetching) {
            store.storage.memory.remove_cached(self.fetch_bytes);
        }
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.stop_fetching(store);
        let head = std::mem::take(&mut self.head);
        let stored = std::mem::take(&mut self.stored);
        let tail = std::mem::take(&mut self.tail);
        let first_in_head = head.front().and_then(|entry| entry.location).map(|location| location.seq);
        if let Some(first) = first_in_head.or((stored.count > 0).then_some(self.stored_seqs.start)) {
            let end = store.summary(self.lane).seqs.end;
            store.settle_range(self.lane, first..end, head.body_bytes() + stored.body_bytes);
        }
        store.storage.memory.remove_cached(head.weight());
        for deque in [head, tail].into_iter().filter(|deque| deque.front().is_some()) {
            store.discard(deque.into_entries());
        }
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut MessageCopier) {
        self.head.detach(positions, copier);
        self.tail.detach(positions, copier);
    }

    pub fn shrink(&mut self) {
        self.head.shrink();
        self.tail.shrink();
    }
}
