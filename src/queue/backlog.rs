//! Messages in order of arrival, any number of them, in flat memory.
//!
//! Persistent messages reach the log when they arrive and transient ones only when memory is short. So each kind has a
//! [`Run`] of its own, and the two are merged by position.

use std::ops::Range;

use super::entry::QueueEntry;
use super::lane::QueueLane;
use super::run::{FetchedRecords, Front, MessageCount, Run};
use super::storage::Shelf;
use crate::message::Copier;
use crate::store::LaneSummary;

const PERSISTENT: usize = 0;
const TRANSIENT: usize = 1;

#[derive(Debug)]
pub struct Backlog {
    runs: [Run; 2],
    tally: MessageCount,
}

impl Backlog {
    pub fn new(lane: QueueLane) -> Self {
        Self { runs: [Run::new(lane), Run::new(lane.transient())], tally: MessageCount::default() }
    }

    /// The lane of its persistent messages.
    pub fn lane(&self) -> QueueLane {
        self.runs[PERSISTENT].lane()
    }

    #[inline]
    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter()
    }

    /// Drops an entry that a look into `lane` has shown, if it is still there.
    pub fn cancel(&mut self, lane: QueueLane, entry: &QueueEntry, shelf: &mut Shelf<'_>) -> bool {
        let was_there = self.runs.iter_mut().any(|run| run.lane() == lane && run.cancel(entry, shelf));
        if was_there {
            self.tally.remove(entry);
        }
        was_there
    }

    pub fn recover(&mut self, summary: LaneSummary) {
        self.tally = self.runs[PERSISTENT].recover(summary);
    }

    /// A persistent entry already has its place in [`Backlog::lane`].
    #[inline]
    pub fn push(&mut self, entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        self.tally.add(&entry);
        self.runs[if entry.place.is_some() { PERSISTENT } else { TRANSIENT }].push(entry, has_consumers, shelf);
    }

    /// The run that has the first entry, if that is in memory. If not, it is fetched.
    #[inline]
    fn first_run(&mut self, shelf: &mut Shelf<'_>) -> Option<&mut Run> {
        let first = match (self.runs[PERSISTENT].front(), self.runs[TRANSIENT].front()) {
            (Front::Nothing, Front::Here(_)) => TRANSIENT,
            (Front::Here(_), Front::Nothing) => PERSISTENT,
            (Front::Here(one), Front::Here(other)) => {
                if one.position < other.position {
                    PERSISTENT
                } else {
                    TRANSIENT
                }
            }
            _ => {
                self.runs.iter_mut().filter(|run| matches!(run.front(), Front::InLog)).for_each(|run| run.fetch(shelf));
                return None;
            }
        };
        Some(&mut self.runs[first])
    }

    #[inline]
    pub fn front(&mut self, shelf: &mut Shelf<'_>) -> Option<&QueueEntry> {
        if let Front::Here(entry) = self.first_run(shelf)?.front() { Some(entry) } else { None }
    }

    #[inline]
    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        let entry = self.first_run(shelf)?.pop(shelf)?;
        self.tally.remove(&entry);
        Some(entry)
    }

    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), shelf: &mut Shelf<'_>) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.lane() == fetched.lane) {
            self.tally.subtract(run.load(fetched, prepare, shelf));
        }
    }

    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        self.runs[TRANSIENT].page_out(wanted_bytes, shelf)
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.runs.iter_mut().for_each(|run| run.purge(shelf));
        self.tally = MessageCount::default();
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut Copier) {
        self.runs.iter_mut().for_each(|run| run.detach(positions, copier));
    }

    pub fn shrink(&mut self) {
        self.runs.iter_mut().for_each(Run::shrink);
    }
}
