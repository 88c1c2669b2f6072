//! A hierarchical timing wheel that holds any number of messages in bounded memory. It serves delays, retries and exact
//! expiry.
//!
//! A message goes into a bucket of time, which is wider the further away its due time is. Each bucket has two slots,
//! and each slot has a lane. The sorted slot takes the messages that arrive in order of due time, as all with the same
//! delay do, and releases them directly. The other slot takes the rest, and cascades them into narrower buckets
//! shortly before its time begins.
//!
//! Every lane is also in order of position, because a single source feeds it. The oldest message is therefore at the
//! front of some lane.

use std::collections::{BTreeMap, BTreeSet};

use crate::id::{Millis, NEVER};
use crate::message::MessageCopier;
use crate::queue::message_count::MessageCount;
use crate::queue::paging::{Backlog, FetchedRecords, PagedLane, QueueStore, ReadDemand};
use crate::queue::queue_entry::{QueueEntry, RecordLocation};
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::store::LaneSummary;

/// A bucket of rank n is 64ⁿ milliseconds wide.
const RANK_BITS: u32 = 6;
const HIGHEST_RANK: u8 = 6;

/// What one step of a timing wheel has done.
pub enum WheelStep {
    Due(QueueEntry),
    /// No message is due yet. If one was moved to another slot, this is the location that it left.
    Moved(Option<RecordLocation>),
    /// There is nothing to do before this time, unless a fetch is answered.
    Idle(Millis),
}

/// Identifies one of the two lanes of a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WheelSlot {
    /// When the slot first needs attention.
    opens_at: Millis,
    start: Millis,
    rank: u8,
    /// The rank at which its messages entered the timing wheel.
    first_rank: u8,
    is_sorted: bool,
}

impl WheelSlot {
    fn new(due: Millis, rank: u8, first_rank: u8, is_sorted: bool) -> Self {
        let start = due - due % width(rank);
        let opens_at = if is_sorted { start } else { start.saturating_sub(width(rank)) };
        Self { opens_at, start, rank, first_rank, is_sorted }
    }

    fn lane(self, purpose: LanePurpose, priority: u8) -> QueueLane {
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

/// The lane for a message that is restored from a backup. A backup is in order of position and not of due time, so this
/// is the lane of an unsorted slot. Overdue messages share wide buckets too, or each could need its own.
pub fn lane_for_restored(purpose: LanePurpose, priority: u8, due: Millis, now: Millis) -> QueueLane {
    let rank = (1..HIGHEST_RANK).find(|rank| due.abs_diff(now) < 2 * width(rank + 1)).unwrap_or(HIGHEST_RANK);
    WheelSlot::new(due, rank, rank, false).lane(purpose, priority)
}

/// The messages in one slot.
#[derive(Debug)]
struct SlotBacklog {
    backlog: Backlog,
    latest_due: Millis,
    /// A lower bound on the position of the first message.
    position_floor: u64,
}

/// Messages by due time, which can also be taken in order of position.
#[derive(Debug)]
pub struct TimingWheel {
    purpose: LanePurpose,
    priority: u8,
    /// None of these is empty.
    slots: BTreeMap<WheelSlot, Box<SlotBacklog>>,
    by_position: BTreeSet<(u64, WheelSlot)>,
    totals: MessageCount,
    /// [`TimingWheel::advance`] has nothing to do before this time.
    next_deadline: Millis,
}

impl TimingWheel {
    pub fn new(purpose: LanePurpose, priority: u8) -> Self {
        Self {
            purpose,
            priority,
            slots: BTreeMap::new(),
            by_position: BTreeSet::new(),
            totals: MessageCount::default(),
            next_deadline: NEVER,
        }
    }

    #[inline]
    pub fn totals(&self) -> MessageCount {
        self.totals
    }

    pub fn next_deadline(&self) -> Millis {
        self.next_deadline
    }

    pub fn paged_lanes(&self) -> impl Iterator<Item = &PagedLane> {
        self.slots.values().flat_map(|contents| contents.backlog.paged_lanes())
    }

    pub fn cancel(&mut self, lane: QueueLane, entry: &QueueEntry, store: &mut QueueStore<'_>) -> bool {
        self.next_deadline = 0;
        self.change(WheelSlot::of(lane), |contents| contents.backlog.cancel(lane, entry, store))
    }

    pub fn recover(&mut self, lane: QueueLane, summary: LaneSummary) {
        let slot = WheelSlot::of(lane);
        self.change(slot, |contents| {
            contents.backlog.recover(summary);
            contents.latest_due = slot.start + width(slot.rank) - 1;
        });
        self.next_deadline = 0;
    }

    /// The lane to which an entry with this due time must be written, if it is written, before it is pushed.
    pub fn lane_for(&self, due: Millis, store: &QueueStore<'_>) -> QueueLane {
        self.first_slot(due, store).lane(self.purpose, self.priority)
    }

    /// The slot in which a message enters the wheel. Its bucket is at least one width away, so it is not cascading yet.
    fn first_slot(&self, due: Millis, store: &QueueStore<'_>) -> WheelSlot {
        let fits = |rank: &u8| due.saturating_sub(store.now()) < 2 * width(rank + 1);
        let rank = (0..HIGHEST_RANK).find(fits).unwrap_or(HIGHEST_RANK);
        self.slot(due, rank, rank, store)
    }

    fn slot(&self, due: Millis, rank: u8, first_rank: u8, store: &QueueStore<'_>) -> WheelSlot {
        let sorted = WheelSlot::new(due, rank, first_rank, true);
        let is_in_order = match self.slots.get(&sorted) {
            Some(contents) => contents.latest_due <= due,
            // Unacked messages are still in the lane, where a restart would find them in front.
            None => rank == 0 || store.is_empty(sorted.lane(self.purpose, self.priority)),
        };
        WheelSlot::new(due, rank, first_rank, is_in_order)
    }

    pub fn push(&mut self, mut entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        if let Some(message) = &mut entry.message {
            MessageCopier::default().detach(message);
        }
        let slot =
            entry.location.map_or_else(|| self.first_slot(entry.due, store), |location| WheelSlot::of(location.lane));
        self.put(slot, entry, demand, store);
    }

    fn put(&mut self, slot: WheelSlot, entry: QueueEntry, demand: ReadDemand, store: &mut QueueStore<'_>) {
        self.next_deadline = self.next_deadline.min(if slot.is_sorted { entry.due } else { slot.opens_at });
        self.change(slot, |contents| {
            contents.latest_due = contents.latest_due.max(entry.due);
            contents.backlog.push(entry, demand, store);
        });
    }

    /// Applies `change` to a slot, updates the totals, and removes the slot if it has become empty.
    fn change<T>(&mut self, slot: WheelSlot, change: impl FnOnce(&mut SlotBacklog) -> T) -> T {
        let contents = self.slots.entry(slot).or_insert_with(|| {
            self.by_position.insert((0, slot));
            let backlog = Backlog::new(slot.lane(self.purpose, self.priority));
            Box::new(SlotBacklog { backlog, latest_due: 0, position_floor: 0 })
        });
        let before = contents.backlog.totals();
        let result = change(contents);
        self.totals.replace(before, contents.backlog.totals());
        if contents.backlog.totals().count == 0 {
            self.by_position.remove(&(contents.position_floor, slot));
            self.slots.remove(&slot);
            debug_assert_eq!(self.by_position.len(), self.slots.len(), "every slot is indexed by position");
        }
        result
    }

    /// Releases the earliest message if it is due, or else moves one into a narrower bucket.
    pub fn advance(&mut self, store: &mut QueueStore<'_>) -> WheelStep {
        let now = store.now();
        if now < self.next_deadline {
            return WheelStep::Idle(self.next_deadline);
        }
        let mut earliest: Option<(Millis, u64, WheelSlot)> = None;
        let mut to_sort: Option<WheelSlot> = None;
        // From this time on, a message may be due that is not at a front in memory.
        let mut unknown_from = NEVER;
        let mut next_opening = NEVER;
        for (&slot, contents) in &mut self.slots {
            if slot.opens_at > now.min(unknown_from).min(earliest.map_or(NEVER, |(due, ..)| due)) {
                next_opening = slot.opens_at;
                break;
            }
            match contents.backlog.front(store).map(|entry| (entry.due, entry.position, slot)) {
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
            return self.pop(slot, store).map_or(WheelStep::Moved(None), WheelStep::Due);
        }
        if let Some(slot) = to_sort {
            return WheelStep::Moved(self.cascade(slot, store));
        }
        // A message that is overdue and was not released waits for a fetch.
        let times = [next_opening, earliest.map_or(NEVER, |(due, ..)| due)];
        self.next_deadline = times.into_iter().filter(|time| *time > now).min().unwrap_or(NEVER);
        WheelStep::Idle(self.next_deadline)
    }

    /// Moves the first message of a slot into a narrower bucket. Returns the location that the message has left.
    fn cascade(&mut self, from: WheelSlot, store: &mut QueueStore<'_>) -> Option<RecordLocation> {
        let mut entry = self.pop(from, store)?;
        let left = entry.location;
        let slot = self.slot(entry.due, from.rank.saturating_sub(1), from.first_rank, store);
        store.relocate(&mut entry, slot.lane(self.purpose, self.priority));
        self.put(slot, entry, ReadDemand::Later, store);
        left
    }

    fn pop(&mut self, slot: WheelSlot, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        self.change(slot, |contents| contents.backlog.pop(store))
    }

    /// The entry with the lowest position, if that is known and in memory. If not, it is fetched.
    pub fn oldest(&mut self, store: &mut QueueStore<'_>) -> Option<&QueueEntry> {
        loop {
            let &(floor, slot) = self.by_position.first()?;
            let contents = self.slots.get_mut(&slot)?;
            contents.position_floor = contents.backlog.front(store)?.position;
            if contents.position_floor == floor {
                return self.slots.get_mut(&slot)?.backlog.front(store);
            }
            self.by_position.pop_first();
            self.by_position.insert((contents.position_floor, slot));
        }
    }

    pub fn pop_oldest(&mut self, store: &mut QueueStore<'_>) -> Option<QueueEntry> {
        self.oldest(store)?;
        self.pop(self.by_position.first()?.1, store)
    }

    pub fn load(&mut self, fetched: &FetchedRecords, prepare: impl FnMut(&mut QueueEntry), store: &mut QueueStore<'_>) {
        let slot = WheelSlot::of(fetched.lane);
        if fetched.lane.is_for(self.purpose) && self.slots.contains_key(&slot) {
            self.change(slot, |contents| contents.backlog.load(fetched, prepare, store));
            self.next_deadline = 0;
        }
    }

    /// Pages out the messages that are due last first.
    pub fn page_out(&mut self, wanted_bytes: usize, store: &mut QueueStore<'_>) -> usize {
        let slots = self.slots.values_mut().rev();
        slots.fold(0, |freed, contents| freed + contents.backlog.page_out(wanted_bytes.saturating_sub(freed), store))
    }

    pub fn purge(&mut self, store: &mut QueueStore<'_>) {
        let slots = std::mem::replace(self, Self::new(self.purpose, self.priority)).slots;
        for mut contents in slots.into_values() {
            contents.backlog.purge(store);
        }
    }
}
