//! A queue's own time, in which it keeps and stores every deadline.
//!
//! Queue time starts equal to the wall clock but never jumps with it, so setting the wall clock changes no wait. The
//! queue logs the difference between the two instead. After a restart, or on another node, it derives its time from the
//! wall clock and that difference, so no stored message has to be rewritten.

use wire::codec::Reader;

use crate::id::{Millis, NEVER};
use crate::queue::paging::{QueueStore, ShardStorage};
use crate::queue::queue_lane::QueueLane;
use crate::store::Record;

/// A queue that keeps setting deadlines renews its [`ClockNote`] this often.
const RENEWAL_MILLIS: u64 = 60_000;
/// The clocks of two nodes may differ by this much without either being wrong.
const TOLERANCE_MILLIS: u64 = 1000;

/// The record in [`QueueLane::CLOCK`]. A queue without one has the wall clock's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockNote {
    /// The wall clock minus the queue's time.
    pub offset: i64,
    /// The queue's time when it wrote the note. Queue time never falls below this, whatever a wall clock says.
    written_at: Millis,
}

impl ClockNote {
    pub fn decode(record: &Record) -> Option<Self> {
        let mut fields = Reader::new(&record.note);
        Some(Self { offset: fields.u64().ok()? as i64, written_at: fields.u64().ok()? })
    }

    /// The queue's time according to the wall clock.
    fn time_at(self, wall_time: Millis) -> Millis {
        wall_time.saturating_sub_signed(self.offset)
    }
}

/// Converts between a queue's time, its shard's time and the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct QueueClock {
    /// The queue's time minus the shard's.
    skew: i64,
    /// [`ShardStorage::wall_offset`] as the queue last saw it.
    seen_wall_offset: i64,
    note: ClockNote,
}

impl QueueClock {
    pub fn open(note: ClockNote, storage: &ShardStorage) -> Self {
        let now = note.time_at(storage.wall_time()).max(note.written_at);
        Self { skew: now.wrapping_sub(storage.now) as i64, seen_wall_offset: storage.wall_offset, note }
    }

    #[inline]
    pub fn skew(&self) -> i64 {
        self.skew
    }

    #[inline]
    pub fn now(&self, storage: &ShardStorage) -> Millis {
        storage.now.wrapping_add_signed(self.skew)
    }

    #[inline]
    pub fn to_shard_time(self, time: Millis) -> Millis {
        if time == NEVER { NEVER } else { time.saturating_sub_signed(self.skew) }
    }

    /// What to add to one of the queue's times to show it by the wall clock.
    pub fn display_offset(&self, storage: &ShardStorage) -> i64 {
        storage.wall_offset - self.skew
    }

    /// Handles a step of the wall clock. Returns whether a new [`ClockNote`] must be written.
    ///
    /// If the wall clock was behind the queue's note, as on a host that sets its clock only after boot, the step has
    /// corrected it. Queue time then catches up, unless the queue `has_new_deadlines`, which would then fall due early.
    pub fn follow_wall_clock(&mut self, has_new_deadlines: bool, storage: &ShardStorage) -> bool {
        let former_offset = std::mem::replace(&mut self.seen_wall_offset, storage.wall_offset);
        if former_offset == storage.wall_offset {
            return false;
        }
        let now = self.now(storage);
        let was_behind = self.note.time_at(storage.now.saturating_add_signed(former_offset)) + TOLERANCE_MILLIS < now;
        if was_behind && !has_new_deadlines {
            self.skew += self.note.time_at(storage.wall_time()).saturating_sub(now) as i64;
            return false;
        }
        self.note.offset = self.display_offset(storage);
        true
    }

    #[inline]
    pub fn needs_renewal(&self, storage: &ShardStorage) -> bool {
        self.now(storage) >= self.note.written_at + RENEWAL_MILLIS
    }

    /// Replaces the note in the log.
    #[cold]
    pub fn write_note(&mut self, store: &mut QueueStore<'_>) {
        self.note.written_at = store.now();
        let lane_id = store.lane_id(QueueLane::CLOCK);
        let former = store.storage.store.summary(lane_id).seqs;
        let fields = [self.note.offset as u64, self.note.written_at];
        store.append_note(QueueLane::CLOCK, fields.into_iter().flat_map(u64::to_be_bytes).collect());
        if !former.is_empty() {
            store.storage.store.settle(lane_id, former, 0);
        }
    }
}
