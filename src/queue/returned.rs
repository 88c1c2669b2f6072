//! Messages that have come back from consumers, by position. Their bodies may have left memory one by one.

use std::collections::BTreeSet;

use super::entry::{Place, QueueEntry};
use super::lane::QueueLane;
use super::run::{FetchedRecords, MessageCount};
use super::storage::Shelf;
use super::survey::Sight;
use crate::collections::ChunkedMap;
use crate::id::{Millis, NEVER};
use crate::message::{Copier, Message};

/// How many entries one step of fetching or paging out looks at.
const STEP_ENTRIES: usize = 1024;

#[derive(Debug, Default)]
pub struct Returned {
    entries: ChunkedMap<QueueEntry>,
    /// The deadlines and positions of those that have a deadline.
    deadlines: BTreeSet<(Millis, u64)>,
    tally: MessageCount,
    /// Where the fetch under way starts, and the positions that it is for.
    fetching: Option<(Place, Vec<u64>)>,
    /// Where paging out goes on.
    cursor: u64,
}

impl Returned {
    #[inline]
    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.values()
    }

    pub fn insert(&mut self, mut entry: QueueEntry, shelf: &mut Shelf<'_>) {
        entry.message.iter_mut().for_each(|message| Copier::default().detach(message));
        self.tally.add(&entry);
        shelf.storage.memory.tracked += 1;
        // A clock that went back between two runs of the broker can have given out a position twice.
        while self.entries.get(entry.position).is_some() {
            entry.position += 1;
        }
        self.deadlines.extend((entry.deadline != NEVER).then_some((entry.deadline, entry.position)));
        self.entries.insert(entry.position, entry);
    }

    pub fn look(&self, skip: u64, count: usize) -> Sight {
        let mut entries = self.entries.values_after(skip as usize).peekable();
        match entries.peek().filter(|first| first.message.is_none()).and_then(|first| first.place) {
            Some(Place { lane, seq }) => Sight::InLog(lane, seq..seq + 1),
            None => Sight::of(entries, count),
        }
    }

    /// Its deadline and position.
    pub fn first_to_expire(&self) -> Option<(Millis, u64)> {
        self.deadlines.first().copied()
    }

    /// The first entry, if its message is in memory. If not, that is fetched.
    pub fn front(&mut self, shelf: &mut Shelf<'_>) -> Option<&QueueEntry> {
        let (_, first) = self.entries.first()?;
        if first.message.is_some() {
            return Some(first);
        }
        let start = first.place.filter(|_| self.fetching.is_none())?;
        // Its successors come along for as long as they follow it in the log.
        let mut end = start.seq;
        let follows = |entry: &&QueueEntry| {
            let place = entry.place.filter(|place| place.lane == start.lane && (end..end + 16).contains(&place.seq));
            place.inspect(|place| end = place.seq + 1).is_some()
        };
        let positions =
            self.entries.values().take(STEP_ENTRIES).take_while(follows).map(|entry| entry.position).collect();
        shelf.storage.store.fetch(
            shelf.stream(start.lane),
            start.seq..end,
            shelf.storage.memory.fetch_bytes(usize::MAX),
        );
        self.fetching = Some((start, positions));
        None
    }

    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        let position = self.front(shelf)?.position;
        self.remove(position, shelf)
    }

    pub fn remove(&mut self, position: u64, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        let entry = self.entries.remove(position)?;
        if self.entries.is_empty() {
            self.entries.shrink();
        }
        shelf.storage.memory.tracked -= 1;
        self.deadlines.remove(&(entry.deadline, position));
        self.tally.remove(&entry);
        Some(entry)
    }

    /// Returns whether this was the fetch that it waited for.
    pub fn load(&mut self, fetched: &FetchedRecords, shelf: &mut Shelf<'_>) -> bool {
        let start = Place { lane: fetched.lane, seq: fetched.seqs.start };
        let Some((_, positions)) = self.fetching.take_if(|(awaited, _)| *awaited == start) else { return false };
        for position in positions {
            let Some(entry) = self.entries.get_mut(position).filter(|entry| entry.message.is_none()) else { continue };
            let Some(place) = entry.place.filter(|it| it.lane == fetched.lane && fetched.seqs.contains(&it.seq)) else {
                continue;
            };
            let index = fetched.records.binary_search_by_key(&place.seq, |record| record.seq);
            entry.message = index.ok().and_then(|index| Message::from_stored(&fetched.records[index].payload));
            shelf.admit(entry);
            if entry.message.is_none() {
                // The store has reported the damage.
                self.remove(position, shelf);
            }
        }
        true
    }

    /// How many steps of paging out look at every entry, wherever the first begins.
    pub fn paging_steps(&self) -> usize {
        (self.tally.count as usize).div_ceil(8 * STEP_ENTRIES) + 1
    }

    /// Those that the log lacks are written to `lane`. That goes for a spared one too, since a backup must find it there.
    pub fn page_out(
        &mut self,
        wanted_bytes: usize,
        spares_first: bool,
        lane: QueueLane,
        shelf: &mut Shelf<'_>,
    ) -> usize {
        let Some((first, _)) = self.entries.first() else { return 0 };
        if let Some(entry) = self.entries.get_mut(first).filter(|it| spares_first && it.place.is_none()) {
            shelf.write(entry, lane);
        }
        let (start, mut freed) = (std::mem::take(&mut self.cursor).max(first + u64::from(spares_first)), 0);
        for (seen, (position, entry)) in self.entries.iter_mut_from(start).enumerate() {
            if freed >= wanted_bytes || seen == 8 * STEP_ENTRIES {
                self.cursor = position;
                break;
            }
            freed += shelf.page_out(entry, lane);
        }
        freed
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        let Self { entries, mut deadlines, .. } = std::mem::take(self);
        shelf.storage.memory.tracked -= entries.len();
        if !entries.is_empty() {
            shelf.settle_and_discard(entries.into_values().inspect(move |_| _ = deadlines.pop_first()));
        }
    }
}
