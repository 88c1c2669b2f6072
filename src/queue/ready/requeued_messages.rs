//! Messages that were taken out of a backlog and put back, ordered by position.
//!
//! Most are requeued by consumers. Staged and refused dead letters are kept in the same way. Every entry stays in
//! memory, but each message can be paged out on its own.

use std::collections::BTreeSet;

use crate::collections::ChunkedMap;
use crate::id::{Millis, NEVER};
use crate::message::{Message, MessageCopier};
use crate::queue::inspection::PeekResult;
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{FetchedRecords, QueueStore};
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::queue_lane::QueueLane;

/// How many entries one step of fetching or paging out looks at.
const STEP_ENTRIES: usize = 1024;

/// Whether paging out may take the first message out of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontPaging {
    Keep,
    PageOut,
}

/// A map from position to entry, with an index of the deadlines.
#[derive(Debug, Default)]
pub struct RequeuedMessages {
    entries: ChunkedMap<QueueEntry>,
    /// The deadline and position of each entry that has a deadline.
    deadlines: BTreeSet<(Millis, u64)>,
    totals: MessageCount,
    /// The entries whose messages are only in the log.
    paged_out: MessageCount,
    /// Where the fetch under way starts, and the positions that it is for.
    fetching: Option<(RecordLocation, Vec<u64>)>,
    /// The position at which paging out resumes.
    cursor: u64,
}

impl RequeuedMessages {
    #[inline]
    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn paged_out(&self) -> MessageCount {
        self.paged_out
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.values()
    }

    pub fn insert(&mut self, mut entry: QueueEntry, store: &mut QueueStore<'_>) {
        match &mut entry.message {
            Some(message) => MessageCopier::default().detach(message),
            None => self.paged_out.add(&entry),
        }
        self.totals.add(&entry);
        store.storage.memory.add_tracked(1);
        // A clock that went back between two runs of the broker can have given out a position twice.
        while self.entries.get(entry.position).is_some() {
            entry.position += 1;
        }
        if entry.deadline != NEVER {
            self.deadlines.insert((entry.deadline, entry.position));
        }
        self.entries.insert(entry.position, entry);
        debug_assert_eq!(self.totals.count, self.entries.len() as u64, "the count matches the entries");
    }

    pub fn peek(&self, skip: u64, count: usize) -> PeekResult {
        let mut entries = self.entries.values_after(skip as usize).peekable();
        match entries.peek().filter(|first| first.message.is_none()).and_then(|first| first.location) {
            Some(RecordLocation { lane, seq }) => PeekResult::InLog(lane, seq..seq + 1),
            None => PeekResult::of(entries, count),
        }
    }

    /// The deadline and position of the entry that expires first.
    pub fn first_to_expire(&self) -> Option<(Millis, u64)> {
        self.deadlines.first().copied()
    }

    /// The first entry, if its message is in memory. If not, that is fetched.
    pub fn front(&mut self, store: &mut QueueStore<'_>) -> Option<&QueueEntry> {
        let (_, first) = self.entries.first()?;
        if first.message.is_some() {
            return Some(first);
        }
        let start = first.location.filter(|_| self.fetching.is_none())?;
        // The fetch includes the next entries for as long as their records follow closely in the same lane.
        let mut end = start.seq;
        let follows = |entry: &&QueueEntry| {
            let Some(location) = entry.location else { return false };
            let is_close = location.lane == start.lane && (end..end + 16).contains(&location.seq);
            if is_close {
                end = location.seq + 1;
            }
            is_close
        };
        let positions =
            self.entries.values().take(STEP_ENTRIES).take_while(follows).map(|entry| entry.position).collect();
        store.fetch(start.lane, start.seq..end, store.storage.memory.fetch_bytes(usize::MAX));
        self.fetching = Some((start, positions));
        None
    }

    pub fn pop(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let position = self.front(store)?.position;
        self.remove(position, store)
    }

    pub fn remove(&mut self, position: u64, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let entry = self.entries.remove(position)?;
        if self.entries.is_empty() {
            self.entries.shrink();
        }
        store.storage.memory.remove_tracked(1);
        self.deadlines.remove(&(entry.deadline, position));
        self.totals.remove(&entry);
        if entry.message.is_none() {
            self.paged_out.remove(&entry);
        }
        debug_assert!(self.paged_out.count <= self.totals.count, "only entries are counted as paged out");
        debug_assert_eq!(self.totals.count, self.entries.len() as u64, "the count matches the entries");
        debug_assert!(self.deadlines.len() <= self.entries.len(), "a deadline leaves with its entry");
        Some(entry)
    }

    /// Takes the result of a fetch. Returns whether it was the one that these entries waited for.
    pub fn load(&mut self, fetched: &FetchedRecords, store: &mut QueueStore<'_>) -> bool {
        let start = RecordLocation { lane: fetched.lane, seq: fetched.seqs.start };
        let Some((_, positions)) = self.fetching.take_if(|(awaited, _)| *awaited == start) else { return false };
        for position in positions {
            let Some(entry) = self.entries.get_mut(position).filter(|entry| entry.message.is_none()) else { continue };
            let Some(location) =
                entry.location.filter(|location| location.lane == fetched.lane && fetched.seqs.contains(&location.seq))
            else {
                continue;
            };
            let index = fetched.records.binary_search_by_key(&location.seq, |record| record.seq);
            entry.message = index.ok().and_then(|index| Message::from_stored(&fetched.records[index].payload));
            store.admit(entry);
            if entry.message.is_some() {
                self.paged_out.remove(entry);
            } else {
                // The store has reported the damage.
                self.remove(position, store);
            }
        }
        true
    }

    /// How many steps of paging out look at every entry, wherever the first begins.
    pub fn paging_steps(&self) -> usize {
        (self.totals.count as usize).div_ceil(8 * STEP_ENTRIES) + 1
    }

    /// Pages out about `wanted_bytes`. Messages without a record are written to `lane`. So is a first message that
    /// stays in memory, since a backup must find it in the log.
    pub fn page_out(
        &mut self,
        wanted_bytes: usize,
        front: FrontPaging,
        lane: QueueLane,
        store: &mut QueueStore<'_>,
    ) -> usize {
        let spares_first = front == FrontPaging::Keep;
        let Some((first, _)) = self.entries.first() else { return 0 };
        if let Some(entry) = self.entries.get_mut(first).filter(|entry| spares_first && entry.location.is_none()) {
            store.write(entry, lane);
        }
        let start = std::mem::take(&mut self.cursor).max(first + u64::from(spares_first));
        let mut freed = 0;
        for (seen, (position, entry)) in self.entries.iter_mut_from(start).enumerate() {
            if freed >= wanted_bytes || seen == 8 * STEP_ENTRIES {
                self.cursor = position;
                break;
            }
            if entry.message.is_some() {
                self.paged_out.add(entry);
            }
            freed += store.page_out(entry, lane);
        }
        freed
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        let Self { entries, mut deadlines, .. } = std::mem::take(self);
        store.storage.memory.remove_tracked(entries.len());
        if !entries.is_empty() {
            // The deadlines are freed one with each entry, so that a long purge is spread over many turns.
            store.settle_and_discard(entries.into_values().inspect(move |_| {
                deadlines.pop_first();
            }));
        }
    }
}
