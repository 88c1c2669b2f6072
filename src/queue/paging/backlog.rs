//! A first-in, first-out list of any number of messages, in a bounded amount of memory.
//!
//! Persistent messages reach the log when they arrive, and transient ones only when memory is short. Each kind
//! therefore has its own [`PagedLane`], and the two are merged by position.

use std::ops::Range;

use super::message_memory::ReadDemand;
use super::paged_lane::{FetchedRecords, LaneFront, PagedLane};
use super::queue_store::QueueStore;
use crate::message::MessageCopier;
use crate::queue::message_count::MessageCount;
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::QueueLane;
use crate::store::LaneSummary;

const PERSISTENT: usize = 0;
const TRANSIENT: usize = 1;

/// A persistent and a transient lane that act as one list.
#[derive(Debug)]
pub struct Backlog {
    paged_lanes: [PagedLane; 2],
    totals: MessageCount,
}

impl Backlog {
    pub fn new(lane: QueueLane) -> Self {
        Self { paged_lanes: [PagedLane::new(lane), PagedLane::new(lane.transient())], totals: MessageCount::default() }
    }

    /// The lane of the persistent messages.
    pub fn lane(&self) -> QueueLane {
        self.paged_lanes[PERSISTENT].lane()
    }

    #[inline]
    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn paged_lanes(&self) -> impl Iterator<Item = &PagedLane> {
        self.paged_lanes.iter()
    }

    /// Drops an entry that an operator has seen in `lane`. Returns whether the entry was still there.
    pub fn cancel(&mut self, lane: QueueLane, entry: &QueueEntry, store: &mut QueueStore<'_>) -> bool {
        let was_there = self.paged_lanes.iter_mut().any(|paged| paged.lane() == lane && paged.cancel(entry, store));
        if was_there {
            self.totals.remove(entry);
        }
        was_there
    }

    pub fn recover(&mut self, summary: LaneSummary) {
        self.totals = self.paged_lanes[PERSISTENT].recover(summary);
    }

    /// Adds an entry at the back. A persistent entry must already have its record in [`Backlog::lane`].
    #[inline(always)]
    pub fn push(&mut self, entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        self.totals.add(&entry);
        self.paged_lanes[if entry.location.is_some() { PERSISTENT } else { TRANSIENT }].push(entry, demand, store);
    }

    /// The lane that has the first entry. Returns `None` and starts a fetch if that entry may not be in memory.
    #[inline(always)]
    fn first_lane(&mut self, store: &mut QueueStore<'_>) -> Option<&mut PagedLane> {
        let first = match (self.paged_lanes[PERSISTENT].front(), self.paged_lanes[TRANSIENT].front()) {
            (LaneFront::Nothing, LaneFront::Here(_)) => TRANSIENT,
            (LaneFront::Here(_), LaneFront::Nothing) => PERSISTENT,
            (LaneFront::Here(one), LaneFront::Here(other)) => {
                if one.position < other.position {
                    PERSISTENT
                } else {
                    TRANSIENT
                }
            }
            _ => {
                for paged in &mut self.paged_lanes {
                    if matches!(paged.front(), LaneFront::InLog) {
                        paged.fetch(store);
                    }
                }
                return None;
            }
        };
        Some(&mut self.paged_lanes[first])
    }

    #[inline]
    pub fn front(&mut self, store: &mut QueueStore<'_>) -> Option<&QueueEntry> {
        if let LaneFront::Here(entry) = self.first_lane(store)?.front() { Some(entry) } else { None }
    }

    #[inline(always)]
    pub fn pop(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let entry = self.first_lane(store)?.pop(store)?;
        self.totals.remove(&entry);
        Some(entry)
    }

    /// Takes the result of a fetch. `prepare` is applied to each entry that is read back.
    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), store: &mut QueueStore<'_>) {
        if let Some(paged) = self.paged_lanes.iter_mut().find(|paged| paged.lane() == fetched.lane) {
            self.totals.subtract(paged.load(fetched, prepare, store));
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        self.paged_lanes[TRANSIENT].page_out(wanted_bytes, store)
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        debug_assert_eq!(
            self.totals.count,
            self.paged_lanes().map(PagedLane::count).sum::<u64>(),
            "the count matches the lanes"
        );
        for paged in &mut self.paged_lanes {
            paged.purge(store);
        }
        self.totals = MessageCount::default();
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut MessageCopier) {
        for paged in &mut self.paged_lanes {
            paged.detach(positions, copier);
        }
    }

    pub fn shrink(&mut self) {
        debug_assert_eq!(
            self.totals.count,
            self.paged_lanes().map(PagedLane::count).sum::<u64>(),
            "the count matches the lanes"
        );
        for paged in &mut self.paged_lanes {
            paged.shrink();
        }
    }
}
