//! A message in a queue, and its form in the log.

use wire::codec::Reader;

use super::dead_letters::DeathReason;
use super::queue_lane::QueueLane;
use crate::id::{Millis, NEVER};
use crate::message::Message;
use crate::store::{Record, RecordNote};

/// Set in the positions given out since the start, so that they sort after all recovered ones whatever the clock did.
const SINCE_START: u64 = 1 << 63;

/// The first position of a message that arrives at this time. No queue takes 2²⁰ messages a millisecond.
#[inline]
pub fn first_position(now: Millis) -> u64 {
    SINCE_START | now << 20
}

/// The time at which a position was given out.
#[inline]
pub fn time_of_position(position: u64) -> Millis {
    (position & !SINCE_START) >> 20
}

/// Where a message is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordLocation {
    pub lane: QueueLane,
    pub seq: u64,
}

/// Whether a record was written before the queue's last start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordAge {
    BeforeStart,
    SinceStart,
}

/// A message, and what one queue knows about it.
#[derive(Clone, Debug)]
pub struct QueueEntry {
    /// `None` once the message is paged out, which requires a record in the log.
    pub message: Option<Message>,
    /// The message's record, if it has been written.
    pub location: Option<RecordLocation>,
    /// Rises with the order of arrival.
    pub position: u64,
    /// The time at which the message expires, or [`NEVER`].
    pub deadline: Millis,
    /// When the entry leaves its timing wheel, or 0 if it is in none.
    pub due: Millis,
    pub body_bytes: u32,
    /// How often the message was requeued, in a queue that counts deliveries.
    pub delivery_count: u32,
    /// How many of those deliveries a consumer has released without calling them failed.
    pub release_count: u32,
    /// The message's priority, reduced to the levels that the queue has.
    pub priority: u8,
    pub redelivered: bool,
    /// Set while the message waits to be dead-lettered.
    pub death: Option<DeathReason>,
    /// The message is forwarded to several queues, so a copy that is held for one of them must not go to another.
    pub has_other_targets: bool,
}

impl QueueEntry {
    #[inline]
    pub fn new(message: Message, position: u64) -> Self {
        Self {
            body_bytes: message.body().len() as u32,
            message: Some(message),
            location: None,
            position,
            deadline: NEVER,
            due: 0,
            delivery_count: 0,
            release_count: 0,
            priority: 0,
            redelivered: false,
            death: None,
            has_other_targets: false,
        }
    }

    /// Identifies the message within its queue, also across a restart.
    #[inline]
    pub fn id(&self) -> u64 {
        self.position & !SINCE_START
    }

    #[inline]
    pub fn arrived_at(&self) -> Millis {
        time_of_position(self.position)
    }

    /// Adds `millis` to the times of arrival, expiry and release.
    pub(super) fn shift_times(&mut self, millis: i64) {
        self.position = self.position.saturating_add_signed(millis.saturating_mul(1 << 20));
        if self.deadline != NEVER {
            self.deadline = self.deadline.saturating_add_signed(millis).max(1);
        }
        if self.due != 0 {
            self.due = self.due.saturating_add_signed(millis).max(1);
        }
    }

    /// The memory that the message takes, not counting the entry itself.
    #[inline]
    pub fn weight(&self) -> usize {
        self.message.as_ref().map_or(0, Message::weight)
    }

    /// Whether the message survives a restart.
    pub fn is_persistent(&self) -> bool {
        self.location.is_some_and(|location| !location.lane.is_transient())
    }

    /// Encodes the entry's fields, big-endian. Trailing zeros are left out, so a plain message stores only its
    /// position.
    #[inline]
    pub fn note(&self) -> RecordNote {
        let deadline = if self.deadline == NEVER { 0 } else { self.deadline };
        let mut note = RecordNote::from([0; _]);
        note[..8].copy_from_slice(&self.position.to_be_bytes());
        note[8] = self.priority;
        note[9] = self.redelivered.into();
        note[10..18].copy_from_slice(&deadline.to_be_bytes());
        note[18..26].copy_from_slice(&self.due.to_be_bytes());
        note[26..30].copy_from_slice(&self.delivery_count.to_be_bytes());
        note[30] = self.has_other_targets.into();
        note[31..35].copy_from_slice(&self.release_count.to_be_bytes());
        note.truncate(note[..35].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
        note
    }

    /// `None` for a record that holds no message.
    pub fn from_record(lane: QueueLane, record: &Record, age: RecordAge) -> Option<Self> {
        let mut note = RecordNote::from([0; _]);
        note[..record.note.len()].copy_from_slice(&record.note);
        let mut fields = Reader::new(&note);
        let position = fields.u64().ok()? & if age == RecordAge::BeforeStart { !SINCE_START } else { u64::MAX };
        Some(Self {
            location: Some(RecordLocation { lane, seq: record.seq }),
            priority: fields.u8().ok()?,
            redelivered: fields.u8().ok()? != 0,
            deadline: Some(fields.u64().ok()?).filter(|deadline| *deadline != 0).unwrap_or(NEVER),
            due: fields.u64().ok()?,
            delivery_count: fields.u32().ok()?,
            has_other_targets: fields.u8().ok()? != 0,
            release_count: fields.u32().ok()?,
            ..Self::new(Message::from_stored(&record.payload)?, position)
        })
    }
}
