//! The ready messages of one priority, in order of position.

use std::ops::Range;

use super::backlog::Backlog;
use super::entry::QueueEntry;
use super::lane::{Purpose, QueueLane};
use super::returned::Returned;
use super::run::{FetchedRecords, MessageCount, Run};
use super::storage::Shelf;
use super::timetable::{Progress, Timetable};
use crate::id::NEVER;
use crate::message::Copier;
use crate::store::LaneSummary;

enum Source {
    Returned,
    Fresh,
    Expiring,
}

#[derive(Debug)]
pub struct Level {
    /// These go first, because they were at the front before.
    returned: Returned,
    fresh: Backlog,
    /// The fresh ones that must expire on time, wherever they are in line. They are due at their deadlines.
    expiring: Timetable,
}

impl Level {
    pub fn new(priority: u8) -> Self {
        let fresh = Backlog::new(QueueLane::new(Purpose::Ready, priority.into()));
        Self { returned: Returned::default(), fresh, expiring: Timetable::new(Purpose::Expiring, priority) }
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        if lane.is_for(Purpose::Ready) { self.fresh.recover(summary) } else { self.expiring.recover(lane, summary) }
    }

    #[inline]
    pub fn tally(&self) -> MessageCount {
        self.returned.tally() + self.fresh.tally() + self.expiring.tally()
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.fresh.runs().chain(self.expiring.runs())
    }

    pub fn returned(&self) -> &Returned {
        &self.returned
    }

    #[inline]
    pub fn lane_for(&self, entry: &QueueEntry, shelf: &Shelf<'_>) -> QueueLane {
        if entry.due == 0 { self.fresh.lane() } else { self.expiring.lane_for(entry.due, shelf) }
    }

    #[inline]
    pub fn push(&mut self, entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        if entry.due == 0 {
            self.fresh.push(entry, has_consumers, shelf);
        } else {
            self.expiring.push(entry, has_consumers, shelf);
        }
    }

    pub fn put_back(&mut self, entry: QueueEntry, shelf: &mut Shelf<'_>) {
        self.returned.insert(entry, shelf);
    }

    #[inline]
    fn source(&mut self, shelf: &mut Shelf<'_>) -> Option<Source> {
        if self.returned.tally().count > 0 {
            return Some(Source::Returned);
        }
        if self.expiring.tally().count == 0 {
            return Some(Source::Fresh);
        }
        let fresh = if self.fresh.tally().count == 0 { u64::MAX } else { self.fresh.front(shelf)?.position };
        Some(if fresh < self.expiring.oldest(shelf)?.position { Source::Fresh } else { Source::Expiring })
    }

    /// The next entry, if it is in memory. If not, it is fetched.
    #[inline]
    pub fn front(&mut self, shelf: &mut Shelf<'_>) -> Option<&QueueEntry> {
        match self.source(shelf)? {
            Source::Returned => self.returned.front(shelf),
            Source::Fresh => self.fresh.front(shelf),
            Source::Expiring => self.expiring.oldest(shelf),
        }
    }

    #[inline]
    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        match self.source(shelf)? {
            Source::Returned => self.returned.pop(shelf),
            Source::Fresh => self.fresh.pop(shelf),
            Source::Expiring => self.expiring.pop_oldest(shelf),
        }
    }

    /// Takes one step towards removing what has expired: at the front, and if `exactly`, anywhere.
    pub fn expire(&mut self, exactly: bool, shelf: &mut Shelf<'_>) -> Progress {
        let (now, mut next) = (shelf.now(), NEVER);
        if let Some((deadline, position)) = self.returned.first_to_expire().filter(|_| exactly) {
            if deadline <= now {
                return self.returned.remove(position, shelf).map_or(Progress::Sorted(None), Progress::Due);
            }
            next = deadline;
        }
        match self.expiring.advance(shelf) {
            Progress::Idle(alarm) => next = next.min(alarm),
            progress => return progress,
        }
        // A returned entry knows its deadline, so its message need not be fetched for that.
        let first_returned = self.returned.iter().next().map(|entry| (entry.deadline, entry.position));
        if let Some((deadline, position)) = first_returned {
            if deadline > now {
                return Progress::Idle(next.min(deadline));
            }
            return self.returned.remove(position, shelf).map_or(Progress::Sorted(None), Progress::Due);
        }
        match self.front(shelf).map_or(NEVER, |entry| entry.deadline) {
            deadline if deadline <= now => self.pop(shelf).map_or(Progress::Sorted(None), Progress::Due),
            deadline => Progress::Idle(next.min(deadline)),
        }
    }

    /// Whether the first entry is being fetched to learn its deadline.
    pub fn awaits_front(&mut self, shelf: &mut Shelf<'_>) -> bool {
        self.returned.tally().count == 0 && self.tally().count > 0 && self.front(shelf).is_none()
    }

    /// Returns whether a returned entry was waiting for this fetch.
    pub fn load_returned(&mut self, fetched: &FetchedRecords, shelf: &mut Shelf<'_>) -> bool {
        self.returned.load(fetched, shelf)
    }

    pub fn load(&mut self, fetched: &FetchedRecords, mut prepare: impl FnMut(&mut QueueEntry), shelf: &mut Shelf<'_>) {
        self.fresh.load(fetched, &mut prepare, shelf);
        self.expiring.load(fetched, prepare, shelf);
    }

    pub fn page_out(&mut self, wanted_bytes: usize, spares_front: bool, shelf: &mut Shelf<'_>) -> usize {
        let mut freed = self.fresh.page_out(wanted_bytes, shelf);
        freed += self.expiring.page_out(wanted_bytes.saturating_sub(freed), shelf);
        freed + self.returned.page_out(wanted_bytes.saturating_sub(freed), spares_front, QueueLane::STRAYS, shelf)
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.returned.purge(shelf);
        self.fresh.purge(shelf);
        self.expiring.purge(shelf);
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut Copier) {
        self.fresh.detach(positions, copier);
    }

    pub fn shrink(&mut self) {
        self.fresh.shrink();
    }
}
