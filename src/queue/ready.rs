//! The messages that wait for a consumer, in order of position.

use std::ops::Range;

use super::backlog::Backlog;
use super::entry::Entry;
use super::lane::{Lane, Purpose};
use super::returned::Returned;
use super::run::{Fetched, Tally};
use super::storage::Shelf;
use crate::message::Copier;
use crate::store::Summary;

#[derive(Debug)]
pub struct Ready {
    /// These all precede `fresh`, because they were taken from its front.
    returned: Returned,
    fresh: Backlog,
}

impl Ready {
    pub fn new() -> Self {
        Self { returned: Returned::default(), fresh: Backlog::new(Lane::new(Purpose::Ready, 0)) }
    }

    pub fn lane(&self) -> Lane {
        self.fresh.lane()
    }

    pub fn recover(&mut self, summary: Summary) {
        self.fresh.recover(summary);
    }

    #[inline]
    pub fn tally(&self) -> Tally {
        let (returned, fresh) = (self.returned.tally(), self.fresh.tally());
        Tally { count: returned.count + fresh.count, body_bytes: returned.body_bytes + fresh.body_bytes }
    }

    pub fn returned(&self) -> impl Iterator<Item = &Entry> {
        self.returned.iter()
    }

    #[inline]
    pub fn push(&mut self, entry: Entry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        self.fresh.push(entry, has_consumers, shelf);
    }

    pub fn put_back(&mut self, entry: Entry) {
        self.returned.insert(entry);
    }

    /// The next entry, if it is in memory. If not, it is fetched.
    #[inline]
    pub fn front(&mut self, shelf: &mut Shelf<'_>) -> Option<&Entry> {
        if self.returned.tally().count > 0 { self.returned.front(shelf) } else { self.fresh.front(shelf) }
    }

    #[inline]
    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<Entry> {
        if self.returned.tally().count > 0 { self.returned.pop(shelf) } else { self.fresh.pop(shelf) }
    }

    pub fn load(&mut self, fetched: &Fetched, prepare: impl FnMut(&mut Entry), shelf: &mut Shelf<'_>) {
        if !self.returned.load(fetched, shelf) {
            self.fresh.load(fetched, prepare, shelf);
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let freed = self.fresh.page_out(wanted_bytes, shelf);
        freed + self.returned.page_out(wanted_bytes.saturating_sub(freed), shelf)
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.returned.purge(shelf);
        self.fresh.purge(shelf);
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut Copier) {
        self.fresh.detach(positions, copier);
    }

    pub fn shrink(&mut self) {
        self.fresh.shrink();
    }
}
