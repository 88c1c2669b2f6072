//! Messages by the time at which they are due, any number of them, in flat memory. It serves delays, retries and
//! exact expiry.
//!
//! A message goes into a bucket of time, which is the wider the further away that time is. Each bucket has two lanes.
//! One takes the messages that arrive in order of time, as all do that have the same delay, and they leave straight
//! from there. The other takes the rest, and is dealt out into narrower buckets shortly before its time begins.
//!
//! Every lane is in order of position too, because a single source feeds it. So the oldest message is at a front.

use std::collections::{BTreeMap, BTreeSet};

use super::backlog::Backlog;
use super::entry::{Place, QueueEntry};
use super::lane::{Purpose, QueueLane};
use super::run::{FetchedRecords, MessageCount, Run};
use super::storage::Shelf;
use crate::id::{Millis, NEVER};
use crate::message::Copier;
use crate::store::LaneSummary;

/// A bucket of rank n is 64ⁿ milliseconds wide.
const RANK_BITS: u32 = 6;
const HIGHEST_RANK: u8 = 6;

/// What one step has done.
pub enum Progress {
    Due(QueueEntry),
    /// A message may have left this place for another.
    Sorted(Option<Place>),
    /// Nothing is to do before this time, unless a fetch is answered.
    Idle(Millis),
}

/// One lane of a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    /// When it first needs attention.
    opens_at: Millis,
    start: Millis,
    rank: u8,
    /// The rank at which its messages entered the timetable.
    first_rank: u8,
    is_sorted: bool,
}

impl Slot {
    fn new(due: Millis, rank: u8, first_rank: u8, is_sorted: bool) -> Self {
        let start = due - due % width(rank);
        let opens_at = if is_sorted { start } else { start.saturating_sub(width(rank)) };
        Self { opens_at, start, rank, first_rank, is_sorted }
    }

    fn lane(self, purpose: Purpose, priority: u8) -> QueueLane {
        let shape = u64::from(self.rank << 4 | self.first_rank << 1 | u8::from(self.is_sorted));
        QueueLane::new(purpose, (self.start << 7 | shape) << 8 | u64::from(priority))
    }

    fn of(lane: QueueLane) -> Self {
        let shape = (lane.index() >> 8) as u8;
        Self::new(lane.index() >> 15, shape >> 4 & 7, shape >> 1 & 7, shape & 1 == 1)
    }
}

fn width(rank: u8) -> Millis {
    1 << (RANK_BITS * u32::from(rank))
}

/// The lane for a message that a backup brings back. The messages of a backup come in order of position and not of
/// time, so it is one that will be dealt out. Overdue messages share wide buckets too, or each could need its own.
pub fn lane_for_restored(purpose: Purpose, priority: u8, due: Millis, now: Millis) -> QueueLane {
    let rank = (1..HIGHEST_RANK).find(|rank| due.abs_diff(now) < 2 * width(rank + 1)).unwrap_or(HIGHEST_RANK);
    Slot::new(due, rank, rank, false).lane(purpose, priority)
}

#[derive(Debug)]
struct Line {
    backlog: Backlog,
    latest_due: Millis,
    /// At most the position of its first message.
    position_floor: u64,
}

#[derive(Debug)]
pub struct Timetable {
    purpose: Purpose,
    priority: u8,
    /// None of these is empty.
    lines: BTreeMap<Slot, Box<Line>>,
    by_position: BTreeSet<(u64, Slot)>,
    tally: MessageCount,
    /// [`Timetable::advance`] has nothing to do before this time.
    alarm: Millis,
}

impl Timetable {
    pub fn new(purpose: Purpose, priority: u8) -> Self {
        let (lines, by_position, tally) = Default::default();
        Self { purpose, priority, lines, by_position, tally, alarm: NEVER }
    }

    #[inline]
    pub fn tally(&self) -> MessageCount {
        self.tally
    }

    pub fn alarm(&self) -> Millis {
        self.alarm
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.lines.values().flat_map(|line| line.backlog.runs())
    }

    pub fn cancel(&mut self, lane: QueueLane, entry: &QueueEntry, shelf: &mut Shelf<'_>) -> bool {
        self.alarm = 0;
        self.change(Slot::of(lane), |line| line.backlog.cancel(lane, entry, shelf))
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        let slot = Slot::of(lane);
        self.change(slot, |line| {
            line.backlog.recover(summary);
            line.latest_due = slot.start + width(slot.rank) - 1;
        });
        self.alarm = 0;
    }

    /// The lane that an entry which is due at this time must have its place in, if it has one.
    pub fn lane_for(&self, due: Millis, shelf: &Shelf<'_>) -> QueueLane {
        self.first_slot(due, shelf).lane(self.purpose, self.priority)
    }

    /// The bucket is at least one width away, so it is not being dealt out yet.
    fn first_slot(&self, due: Millis, shelf: &Shelf<'_>) -> Slot {
        let fits = |rank: &u8| due.saturating_sub(shelf.now()) < 2 * width(rank + 1);
        let rank = (0..HIGHEST_RANK).find(fits).unwrap_or(HIGHEST_RANK);
        self.slot(due, rank, rank, shelf)
    }

    fn slot(&self, due: Millis, rank: u8, first_rank: u8, shelf: &Shelf<'_>) -> Slot {
        let sorted = Slot::new(due, rank, first_rank, true);
        let is_in_order = match self.lines.get(&sorted) {
            Some(line) => line.latest_due <= due,
            // What is unacked is still in the lane, where a restart would find it in front.
            None => rank == 0 || shelf.is_empty(sorted.lane(self.purpose, self.priority)),
        };
        Slot::new(due, rank, first_rank, is_in_order)
    }

    pub fn push(&mut self, mut entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        entry.message.iter_mut().for_each(|message| Copier::default().detach(message));
        let slot = entry.place.map_or_else(|| self.first_slot(entry.due, shelf), |place| Slot::of(place.lane));
        self.put(slot, entry, has_consumers, shelf);
    }

    fn put(&mut self, slot: Slot, entry: QueueEntry, has_consumers: bool, shelf: &mut Shelf<'_>) {
        self.alarm = self.alarm.min(if slot.is_sorted { entry.due } else { slot.opens_at });
        self.change(slot, |line| {
            line.latest_due = line.latest_due.max(entry.due);
            line.backlog.push(entry, has_consumers, shelf);
        });
    }

    /// Keeps the tally right, and only lines that hold something.
    fn change<T>(&mut self, slot: Slot, change: impl FnOnce(&mut Line) -> T) -> T {
        let line = self.lines.entry(slot).or_insert_with(|| {
            self.by_position.insert((0, slot));
            let backlog = Backlog::new(slot.lane(self.purpose, self.priority));
            Box::new(Line { backlog, latest_due: 0, position_floor: 0 })
        });
        let before = line.backlog.tally();
        let result = change(line);
        self.tally.replace(before, line.backlog.tally());
        if line.backlog.tally().count == 0 {
            self.by_position.remove(&(line.position_floor, slot));
            self.lines.remove(&slot);
        }
        result
    }

    /// Releases the earliest message if it is due, or else moves one into a narrower bucket.
    pub fn advance(&mut self, shelf: &mut Shelf<'_>) -> Progress {
        let now = shelf.now();
        if now < self.alarm {
            return Progress::Idle(self.alarm);
        }
        let (mut earliest, mut to_sort) = (None::<(Millis, u64, Slot)>, None::<Slot>);
        // From this time on, a message may be due that is not at a front in memory.
        let (mut unknown_from, mut next_opening) = (NEVER, NEVER);
        for (&slot, line) in &mut self.lines {
            if slot.opens_at > now.min(unknown_from).min(earliest.map_or(NEVER, |(due, ..)| due)) {
                next_opening = slot.opens_at;
                break;
            }
            match line.backlog.front(shelf).map(|entry| (entry.due, entry.position, slot)) {
                Some(front) if slot.is_sorted => earliest = Some(earliest.map_or(front, |other| other.min(front))),
                front => {
                    unknown_from = unknown_from.min(slot.start);
                    if front.is_some() && to_sort.is_none_or(|other| slot.start < other.start) {
                        to_sort = Some(slot);
                    }
                }
            }
        }
        if let Some((.., slot)) = earliest.filter(|(due, ..)| *due <= now && *due < unknown_from) {
            return self.pop(slot, shelf).map_or(Progress::Sorted(None), Progress::Due);
        }
        if let Some(slot) = to_sort {
            return Progress::Sorted(self.deal_out(slot, shelf));
        }
        // What is overdue and yet not done waits for a fetch.
        let times = [next_opening, earliest.map_or(NEVER, |(due, ..)| due)];
        self.alarm = times.into_iter().filter(|time| *time > now).min().unwrap_or(NEVER);
        Progress::Idle(self.alarm)
    }

    /// Returns the place that the message has left.
    fn deal_out(&mut self, from: Slot, shelf: &mut Shelf<'_>) -> Option<Place> {
        let mut entry = self.pop(from, shelf)?;
        let (left, slot) = (entry.place, self.slot(entry.due, from.rank.saturating_sub(1), from.first_rank, shelf));
        shelf.relocate(&mut entry, slot.lane(self.purpose, self.priority));
        self.put(slot, entry, false, shelf);
        left
    }

    fn pop(&mut self, slot: Slot, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        self.change(slot, |line| line.backlog.pop(shelf))
    }

    /// The entry with the lowest position, if that is known and in memory. If not, it is fetched.
    pub fn oldest(&mut self, shelf: &mut Shelf<'_>) -> Option<&QueueEntry> {
        loop {
            let &(floor, slot) = self.by_position.first()?;
            let line = self.lines.get_mut(&slot)?;
            line.position_floor = line.backlog.front(shelf)?.position;
            if line.position_floor == floor {
                return self.lines.get_mut(&slot)?.backlog.front(shelf);
            }
            self.by_position.pop_first();
            self.by_position.insert((line.position_floor, slot));
        }
    }

    pub fn pop_oldest(&mut self, shelf: &mut Shelf<'_>) -> Option<QueueEntry> {
        self.oldest(shelf)?;
        self.pop(self.by_position.first()?.1, shelf)
    }

    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), shelf: &mut Shelf<'_>) {
        let slot = Slot::of(fetched.lane);
        if fetched.lane.is_for(self.purpose) && self.lines.contains_key(&slot) {
            self.change(slot, |line| line.backlog.load(fetched, prepare, shelf));
            self.alarm = 0;
        }
    }

    /// What is due last goes first.
    pub fn page_out(&mut self, wanted_bytes: usize, shelf: &mut Shelf<'_>) -> usize {
        let lines = self.lines.values_mut().rev();
        lines.fold(0, |freed, line| freed + line.backlog.page_out(wanted_bytes.saturating_sub(freed), shelf))
    }

    pub fn purge(&mut self, shelf: &mut Shelf<'_>) {
        let lines = std::mem::replace(self, Self::new(self.purpose, self.priority)).lines;
        lines.into_values().for_each(|mut line| line.backlog.purge(shelf));
    }
}
