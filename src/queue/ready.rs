//! The messages that wait for a consumer, by priority.

use std::collections::BTreeMap;
use std::ops::Range;

use super::entry::{self, QueueEntry};
use super::lane::{Purpose, QueueLane};
use super::level::Level;
use super::run::{FetchedRecords, MessageCount};
use super::storage::Shelf;
use super::timetable::Progress;
use crate::id::Millis;
use crate::message::Copier;
use crate::store::LaneSummary;

/// How many urgent messages a quorum queue serves for each normal one.
const URGENT_PER_NORMAL: u8 = 2;

#[derive(Debug)]
pub struct Ready {
    /// Priority 0, which is all that most queues have. An idle queue has not even that.
    normal: Option<Box<Level>>,
    /// None of these is empty.
    urgent: BTreeMap<u8, Box<Level>>,
    tally: MessageCount,
    /// How many urgent messages have gone in a row, if normal ones get their share.
    streak: Option<u8>,
    next_position: u64,
}

impl Ready {
    pub fn new(shares_turns: bool, now: Millis) -> Self {
        Self {
            normal: None,
            urgent: BTreeMap::new(),
            tally: MessageCount::default(),
            streak: shares_turns.then_some(0),
            next_position: entry::first_position(now),
        }
    }

    pub fn holds(lane: QueueLane) -> bool {
        lane.is_for(Purpose::Ready) || lane.is_for(Purpose::Expiring)
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        self.change(lane.priority(), |level| level.recover(lane, summary));
    }

    #[inline]
    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn next_position(&self) -> u64 {
        self.next_position
    }

    #[inline]
    pub fn take_position(&mut self, now: Millis) -> u64 {
        self.next_position = self.next_position.max(entry::first_position(now)) + 1;
        self.next_position - 1
    }

    /// Those that may have messages, the highest first.
    pub fn priorities(&self) -> Vec<u8> {
        self.urgent.keys().rev().copied().chain([0]).collect()
    }

    pub fn level(&self, priority: u8) -> Option<&Level> {
        if priority == 0 { self.normal.as_deref() } else { self.urgent.get(&priority).map(Box::as_ref) }
    }

    pub fn returned(&self) -> impl Iterator<Item = &QueueEntry> {
        self.urgent.values().map(Box::as_ref).chain(self.normal.as_deref()).flat_map(|level| level.returned().iter())
    }

    /// The highest priority first.
    pub fn levels_by_priority(&self) -> impl Iterator<Item = (u8, &Level)> {
        self.urgent
            .iter()
            .rev()
            .map(|(priority, level)| (*priority, &**level))
            .chain(self.normal.as_deref().map(|level| (0, level)))
    }

    pub fn returned_count(&self, priority: u8) -> u64 {
        self.level(priority).map_or(0, |level| level.returned().tally().count)
    }

    /// Keeps the tally right, and only urgent levels that hold something.
    #[inline]
    fn change<T>(&mut self, priority: u8, change: impl FnOnce(&mut Level) -> T) -> T {
        let level = match priority {
            0 => self.normal.get_or_insert_with(|| Box::new(Level::new(0))),
            _ => self.urgent.entry(priority).or_insert_with(|| Box::new(Level::new(priority))),
        };
        let before = level.tally();
        let result = change(level);
        self.tally.replace(before, level.tally());
        if priority > 0 && level.tally().count == 0 {
            self.urgent.remove(&priority);
        }
        result
    }

    /// The lane that an entry must have its place in, if it has one, to be pushed.
    #[inline]
    pub fn lane_for(&self, entry: &QueueEntry, shelf: &Shelf<'_>) -> QueueLane {
        match self.level(entry.priority) {
            Some(level) => level.lane_for(entry, shelf),
            None if entry.due == 0 => QueueLane::new(Purpose::Ready, entry.priority.into()),
            None => Level::new(entry.priority).lane_for(entry, shelf),
        }
    }

    #[inline]
    pub fn push(&mut self, entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        self.change(entry.priority, |level| level.push(entry, has_consumers, shelf));
    }

    pub fn put_back(&mut self, entry: QueueEntry, shelf: &mut Shelf<'_>) {
        self.change(entry.priority, |level| level.put_back(entry, shelf));
    }

    #[inline]
    fn whose_turn(&self) -> u8 {
        let is_normals_turn =
            || self.streak == Some(URGENT_PER_NORMAL) && self.normal.as_ref().is_some_and(|it| it.tally().count > 0);
        self.urgent.last_key_value().filter(|_| !is_normals_turn()).map_or(0, |(priority, _)| *priority)
    }

    /// The next entry, if it is in memory. If not, it is fetched.
    #[inline]
    pub fn front(&mut self, shelf: &mut Shelf<'_>) -> Option<&QueueEntry> {
        match self.whose_turn() {
            0 => self.normal.as_mut()?.front(shelf),
            priority => self.urgent.get_mut(&priority)?.front(shelf),
        }
    }

    #[inline]
    pub fn pop(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        let entry = self.change(self.whose_turn(), |level| level.pop(shelf))?;
        if let Some(streak) = &mut self.streak {
            *streak = if entry.priority == 0 { 0 } else { URGENT_PER_NORMAL.min(*streak + 1) };
        }
        Some(entry)
    }

    pub fn awaits_front(&mut self, priority: u8, shelf: &mut Shelf<'_>) -> bool {
        self.change(priority, |level| level.awaits_front(shelf))
    }

    pub fn expire(&mut self, priority: u8, exactly: bool, shelf: &mut Shelf<'_>) -> Progress {
        self.change(priority, |level| level.expire(exactly, shelf))
    }

    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), shelf: &mut Shelf<'_>) {
        if Self::holds(fetched.lane) {
            self.change(fetched.lane.priority(), |level| {
                if !level.load_returned(fetched, shelf) {
                    level.load(fetched, prepare, shelf);
                }
            });
        } else if fetched.lane == QueueLane::STRAYS || fetched.lane.is_for(Purpose::Waiting) {
            self.priorities().into_iter().any(|it| self.change(it, |level| level.load_returned(fetched, shelf)));
        }
    }

    /// The lowest priority first.
    fn levels(&mut self) -> impl Iterator<Item = &mut Level> {
        self.normal.as_deref_mut().into_iter().chain(self.urgent.values_mut().map(Box::as_mut))
    }

    pub fn page_out(&mut self, wanted_bytes: usize, spares_front: bool, shelf: &mut Shelf<'_>) -> usize {
        self.levels()
            .fold(0, |freed, level| freed + level.page_out(wanted_bytes.saturating_sub(freed), spares_front, shelf))
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        self.levels().for_each(|level| level.purge(shelf));
        (self.urgent, self.tally) = Default::default();
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut Copier) {
        self.levels().for_each(|level| level.detach(positions, copier));
    }

    pub fn shrink(&mut self) {
        self.normal.take_if(|level| level.tally().count == 0);
        self.levels().for_each(Level::shrink);
    }
}
