//! The messages that wait for a consumer, by priority.

use std::collections::BTreeMap;
use std::ops::Range;

use super::priority_level::{ExpiryScope, PriorityLevel};
use super::requeued_messages::FrontPaging;
use crate::id::Millis;
use crate::message::MessageCopier;
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{FetchedRecords, QueueStore, ReadDemand};
use crate::queue::queue_entry::{QueueEntry, first_position};
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::time::WheelStep;
use crate::store::LaneSummary;

/// How many urgent messages a quorum queue serves for each normal one.
const URGENT_PER_NORMAL: u8 = 2;

/// All ready messages of a queue. It also gives out the queue's positions.
#[derive(Debug)]
pub struct ReadyMessages {
    /// Priority 0, which is all that most queues have. An idle queue frees this level too.
    normal: Option<Box<PriorityLevel>>,
    /// The higher priorities. None of these levels is empty.
    urgent: BTreeMap<u8, Box<PriorityLevel>>,
    totals: MessageCount,
    /// How many urgent messages have been delivered in a row. `None` if normal messages get no share of the turns.
    urgent_in_a_row: Option<u8>,
    next_position: u64,
}

impl ReadyMessages {
    pub fn new(shares_turns: bool, now: Millis) -> Self {
        Self {
            normal: None,
            urgent: BTreeMap::new(),
            totals: MessageCount::default(),
            urgent_in_a_row: shares_turns.then_some(0),
            next_position: first_position(now),
        }
    }

    /// Whether `lane` has ready messages.
    pub fn holds(lane: QueueLane) -> bool {
        lane.is_for(LanePurpose::Ready) || lane.is_for(LanePurpose::Expiring)
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        self.change(lane.priority(), |level| level.recover(lane, summary));
    }

    #[inline]
    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn next_position(&self) -> u64 {
        self.next_position
    }

    /// Gives out a position above all earlier ones.
    #[inline]
    pub fn take_position(&mut self, now: Millis) -> u64 {
        self.next_position = self.next_position.max(first_position(now)) + 1;
        self.next_position - 1
    }

    /// The priorities that may have messages, the highest first.
    pub fn priorities(&self) -> Vec<u8> {
        self.urgent.keys().rev().copied().chain([0]).collect()
    }

    pub fn level(&self, priority: u8) -> Option<&PriorityLevel> {
        if priority == 0 { self.normal.as_deref() } else { self.urgent.get(&priority).map(Box::as_ref) }
    }

    pub fn requeued(&self) -> impl Iterator<Item = &QueueEntry> {
        self.urgent.values().map(Box::as_ref).chain(self.normal.as_deref()).flat_map(|level| level.requeued().iter())
    }

    /// The highest priority first.
    pub fn levels_by_priority(&self) -> impl Iterator<Item = (u8, &PriorityLevel)> {
        self.urgent
            .iter()
            .rev()
            .map(|(priority, level)| (*priority, &**level))
            .chain(self.normal.as_deref().map(|level| (0, level)))
    }

    pub fn requeued_count(&self, priority: u8) -> u64 {
        self.level(priority).map_or(0, |level| level.requeued().totals().count)
    }

    #[inline(always)]
    fn level_mut(&mut self, priority: u8) -> &mut PriorityLevel {
        match (priority, &mut self.normal) {
            (0, Some(level)) => level,
            (0, normal) => normal.insert(Box::new(PriorityLevel::new(0))),
            _ => self.urgent.entry(priority).or_insert_with(|| Box::new(PriorityLevel::new(priority))),
        }
    }

    /// Applies `change` to a level, updates the totals, and removes an urgent level that has become empty.
    #[inline(always)]
    fn change<T>(&mut self, priority: u8, change: impl FnOnce(&mut PriorityLevel) -> T) -> T {
        let level = self.level_mut(priority);
        let before = level.totals();
        let result = change(level);
        let after = level.totals();
        self.totals.replace(before, after);
        if priority > 0 && after.count == 0 {
            self.urgent.remove(&priority);
        }
        result
    }

    /// The lane to which an entry must be written, if it is written, before it is pushed.
    #[inline]
    pub fn lane_for(&self, entry: &QueueEntry, store: &QueueStore<'_>) -> QueueLane {
        match self.level(entry.priority) {
            Some(level) => level.lane_for(entry, store),
            None if entry.due == 0 => QueueLane::new(LanePurpose::Ready, entry.priority.into()),
            None => PriorityLevel::new(entry.priority).lane_for(entry, store),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        self.totals.add(&entry);
        self.level_mut(entry.priority).push(entry, demand, store);
    }

    pub fn put_back(&mut self, entry: QueueEntry, store: &mut QueueStore<'_>) {
        self.change(entry.priority, |level| level.put_back(entry, store));
    }

    #[inline]
    fn next_priority(&self) -> u8 {
        let is_normals_turn = || {
            self.urgent_in_a_row == Some(URGENT_PER_NORMAL)
                && self.normal.as_ref().is_some_and(|level| level.totals().count > 0)
        };
        self.urgent.last_key_value().filter(|_| !is_normals_turn()).map_or(0, |(priority, _)| *priority)
    }

    /// The next entry, if it is in memory. If not, it is fetched.
    #[inline]
    pub fn front(&mut self, store: &mut QueueStore<'_>) -> Option<&QueueEntry> {
        match self.next_priority() {
            0 => self.normal.as_mut()?.front(store),
            priority => self.urgent.get_mut(&priority)?.front(store),
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        if self.urgent.is_empty() && self.urgent_in_a_row.is_none() {
            let entry = self.normal.as_mut()?.pop(store)?;
            self.totals.remove(&entry);
            return Some(entry);
        }
        self.pop_by_priority(store)
    }

    fn pop_by_priority(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        let entry = self.change(self.next_priority(), |level| level.pop(store))?;
        if let Some(urgent_in_a_row) = &mut self.urgent_in_a_row {
            *urgent_in_a_row = if entry.priority == 0 { 0 } else { URGENT_PER_NORMAL.min(*urgent_in_a_row + 1) };
        }
        Some(entry)
    }

    pub fn awaits_front(&mut self, priority: u8, store: &mut QueueStore<'_>) -> bool {
        self.change(priority, |level| level.awaits_front(store))
    }

    pub fn expire(&mut self, priority: u8, scope: ExpiryScope, store: &mut QueueStore<'_>) -> WheelStep {
        self.change(priority, |level| level.expire(scope, store))
    }

    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), store: &mut QueueStore<'_>) {
        if Self::holds(fetched.lane) {
            self.change(fetched.lane.priority(), |level| {
                if !level.load_requeued(fetched, store) {
                    level.load(fetched, prepare, store);
                }
            });
        } else if fetched.lane == QueueLane::PAGED_UNACKED || fetched.lane.is_for(LanePurpose::Waiting) {
            for priority in self.priorities() {
                if self.change(priority, |level| level.load_requeued(fetched, store)) {
                    break;
                }
            }
        }
    }

    /// The lowest priority first.
    fn levels(&mut self) -> impl Iterator<Item = &mut PriorityLevel> {
        self.normal.as_deref_mut().into_iter().chain(self.urgent.values_mut().map(Box::as_mut))
    }

    pub fn page_out(&mut self, wanted_bytes: usize, front: FrontPaging, store: &mut QueueStore<'_>) -> usize {
        self.levels().fold(0, |freed, level| freed + level.page_out(wanted_bytes.saturating_sub(freed), front, store))
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        for level in self.levels() {
            level.purge(store);
        }
        self.urgent.clear();
        self.totals = MessageCount::default();
    }

    pub fn detach(&mut self, positions: &Range<u64>, copier: &mut MessageCopier) {
        for level in self.levels() {
            level.detach(positions, copier);
        }
    }

    pub fn shrink(&mut self) {
        debug_assert_eq!(
            self.totals.count,
            self.levels_by_priority().map(|(_, level)| level.totals().count).sum::<u64>(),
            "the count matches the levels"
        );
        if self.normal.as_ref().is_some_and(|level| level.totals().count == 0) {
            self.normal = None;
        }
        for level in self.levels() {
            level.shrink();
        }
    }
}
