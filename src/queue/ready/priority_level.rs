//! The ready messages of one priority, in order of position.

use std::ops::Range;

use super::requeued_messages::{FrontPaging, RequeuedMessages};
use crate::id::NEVER;
use crate::message::MessageCopier;
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{Backlog, FetchedRecords, PagedLane, QueueStore, ReadDemand};
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::time::{TimingWheel, WheelStep};
use crate::store::LaneSummary;

/// Where in a queue messages expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryScope {
    /// A message expires only once it is at the front, as in RabbitMQ.
    Front,
    /// A message expires at its deadline, wherever it is.
    Anywhere,
}

/// The part of a level that has the next message.
enum LevelPart {
    Requeued,
    Fresh,
    Expiring,
}

/// The requeued and the never-delivered messages of one priority.
#[derive(Debug)]
pub struct PriorityLevel {
    /// Requeued messages go first, because they were at the front before.
    requeued: RequeuedMessages,
    /// The messages that have not been delivered yet, apart from those in `expiring`.
    fresh: Backlog,
    /// The undelivered messages that must expire on time even when they are not at the front. Each is due at its
    /// deadline.
    expiring: TimingWheel,
}

impl PriorityLevel {
    pub fn new(priority: u8) -> Self {
        let fresh = Backlog::new(QueueLane::new(LanePurpose::Ready, priority.into()));
        Self {
            requeued: RequeuedMessages::default(),
            fresh,
            expiring: TimingWheel::new(LanePurpose::Expiring, priority),
        }
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        if lane.is_for(LanePurpose::Ready) { self.fresh.recover(summary) } else { self.expiring.recover(lane, summary) }
    }

    #[inline]
    pub fn totals(&self) -> MessageCount {
        self.requeued.totals() + self.fresh.totals() + self.expiring.totals()
    }

    pub fn paged_lanes(&self) -> impl Iterator<Item = &PagedLane> {
        self.fresh.paged_lanes().chain(self.expiring.paged_lanes())
    }

    pub fn requeued(&self) -> &RequeuedMessages {
        &self.requeued
    }

    #[inline]
    pub fn lane_for(&self, entry: &QueueEntry, store: &QueueStore<'_>) -> QueueLane {
        if entry.due == 0 { self.fresh.lane() } else { self.expiring.lane_for(entry.due, store) }
    }

    #[inline(always)]
    pub fn push(&mut self, entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        if entry.due == 0 {
            self.fresh.push(entry, demand, store);
        } else {
            self.expiring.push(entry, demand, store);
        }
    }

    pub fn put_back(&mut self, entry: QueueEntry, store: &mut QueueStore<'_>) {
        self.requeued.insert(entry, store);
    }

    #[inline(always)]
    fn source(&mut self, store: &mut QueueStore<'_>) -> Option<LevelPart> {
        if self.requeued.totals().count > 0 {
            return Some(LevelPart::Requeued);
        }
        if self.expiring.totals().count == 0 {
            return Some(LevelPart::Fresh);
        }
        let fresh = if self.fresh.totals().count == 0 { u64::MAX } else { self.fresh.front(store)?.position };
        Some(if fresh < self.expiring.oldest(store)?.position { LevelPart::Fresh } else { LevelPart::Expiring })
    }

    /// The next entry, if it is in memory. If not, it is fetched.
    #[inline]
    pub fn front(&mut self, store: &mut QueueStore<'_>) -> Option<&QueueEntry> {
        match self.source(store)? {
            LevelPart::Requeued => self.requeued.front(store),
            LevelPart::Fresh => self.fresh.front(store),
            LevelPart::Expiring => self.expiring.oldest(store),
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        match self.source(store)? {
            LevelPart::Requeued => self.requeued.pop(store),
            LevelPart::Fresh => self.fresh.pop(store),
            LevelPart::Expiring => self.expiring.pop_oldest(store),
        }
    }

    /// Takes one step towards removing the expired messages in `scope`.
    pub fn expire(&mut self, scope: ExpiryScope, store: &mut QueueStore<'_>) -> WheelStep {
        let now = store.now();
        let mut next = NEVER;
        if let Some((deadline, position)) = self.requeued.first_to_expire().filter(|_| scope == ExpiryScope::Anywhere) {
            if deadline <= now {
                return self.requeued.remove(position, store).map_or(WheelStep::Moved(None), WheelStep::Due);
            }
            next = deadline;
        }
        match self.expiring.advance(store) {
            WheelStep::Idle(next_deadline) => next = next.min(next_deadline),
            progress => return progress,
        }
        // A requeued entry knows its deadline, so its message need not be fetched to check it.
        let first_requeued = self.requeued.iter().next().map(|entry| (entry.deadline, entry.position));
        if let Some((deadline, position)) = first_requeued {
            if deadline > now {
                return WheelStep::Idle(next.min(deadline));
            }
            return self.requeued.remove(position, store).map_or(WheelStep::Moved(None), WheelStep::Due);
        }
        match self.front(store).map_or(NEVER, |entry| entry.deadline) {
            deadline if deadline <= now => self.pop(store).map_or(WheelStep::Moved(None), WheelStep::Due),
            deadline => WheelStep::Idle(next.min(deadline)),
        }
    }

    /// Whether the first entry is being fetched to learn its deadline.
    pub fn awaits_front(&mut self, store: &mut QueueStore<'_>) -> bool {
        self.requeued.totals().count == 0 && self.totals().count > 0 && self.front(store).is_none()
    }

    /// Returns whether a requeued entry was waiting for this fetch.
    pub fn load_requeued(&mut self, fetched: &FetchedRecords, store: &mut QueueStore<'_>) -> bool {
        self.requeued.load(fetched, store)
    }

    pub fn load(
        &mut self,
        fetched: &FetchedRecords,
        mut prepare: impl FnMut(&mut QueueEntry),
        store: &mut QueueStore<'_>,
    ) {
        self.fresh.load(fetched, &mut prepare, store);
        self.expiring.load(fetched, prepare, store);
    }

    pub fn page_out(&mut self, wanted_bytes: usize, front: FrontPaging, store: &mut QueueStore<'_>) -> usize {
        let mut freed = self.fresh.page_out(wanted_bytes, store);
        freed += self.expiring.page_out(wanted_bytes.saturating_sub(freed), store);
        freed + self.requeued.page_out(wanted_bytes.saturating_sub(freed), front, QueueLane::PAGED_UNACKED, store)
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        self.requeued.purge(store);
        self.fresh.purge(store);
        self.expiring.purge(store);
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut MessageCopier) {
        self.fresh.detach(positions, copier);
    }

    pub fn shrink(&mut self) {
        self.fresh.shrink();
    }
}
