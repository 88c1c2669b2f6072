//! Writes the [`super::queue_contents::QueueContents`] of one queue into a new log, from which the queue recovers
//! them when the broker starts.

use super::queue_contents::MessageState;
use crate::catalog::QueueSettings;
use crate::id::{Millis, NEVER, QueueId};
use crate::message::mqtt::ExactlyOnceId;
use crate::queue::queue_entry::QueueEntry;
use crate::queue::queue_lane::{LanePurpose, QueueLane};
use crate::queue::time::lane_for_restored;
use crate::store::{LaneEntry, LaneId, RecordNote, Store};

/// Restores one queue from a backup.
pub struct Restorer {
    queue: QueueId,
    expires_exactly: bool,
    now: Millis,
    /// The lowest position that the next message may have. Positions must increase within each lane of the log, even if
    /// the clock went back between two messages.
    next_position: u64,
    has_messages: bool,
    has_deadlines: bool,
}

impl Restorer {
    pub fn new(queue: QueueId, settings: &QueueSettings, now: Millis) -> Self {
        Self {
            queue,
            expires_exactly: settings.exact_expiry,
            now,
            next_position: 0,
            has_messages: false,
            has_deadlines: false,
        }
    }

    /// Appends a message to the lane for its state. Messages must be added in the order in which they arrived.
    pub fn add_message(&mut self, state: MessageState, mut entry: QueueEntry, store: &mut Store) {
        entry.position = entry.position.max(self.next_position);
        self.next_position = entry.position + 1;
        self.has_messages = true;
        self.has_deadlines |= entry.deadline != NEVER;
        let lane = match state {
            MessageState::Ready if self.expires_exactly && entry.deadline != NEVER => {
                entry.due = entry.deadline;
                lane_for_restored(LanePurpose::Expiring, entry.priority, entry.due, self.now)
            }
            MessageState::Ready => QueueLane::new(LanePurpose::Ready, entry.priority.into()),
            MessageState::Waiting => lane_for_restored(LanePurpose::Waiting, 0, entry.due, self.now),
            MessageState::Outgoing => QueueLane::OUTGOING,
            MessageState::Held { target } => QueueLane::new(LanePurpose::Held, target),
        };
        if let Some(message) = &entry.message {
            message.with_stored_form(|payload| self.append(lane, entry.body_bytes, entry.note(), payload, store));
        }
    }

    pub fn add_deduplication_key(&self, digest: [u8; 16], seen_at: Millis, store: &mut Store) {
        self.append(QueueLane::KEYS, 0, digest.into_iter().chain(seen_at.to_be_bytes()).collect(), &[], store);
    }

    pub fn add_last_publish(&self, id: ExactlyOnceId, taken_at: Millis, store: &mut Store) {
        let note = [id.publisher, id.sequence, taken_at].into_iter().flat_map(u64::to_be_bytes).collect();
        self.append(QueueLane::PUBLISHERS, 0, note, &[], store);
    }

    /// Writes the marker records that the queue reads during recovery.
    pub fn finish(self, store: &mut Store) {
        if self.has_deadlines {
            self.append(QueueLane::DEADLINES, 0, RecordNote::new(), &[], store);
        }
        // An empty list of deliveries makes recovery mark a message as redelivered only if its own record says so.
        if self.has_messages {
            self.append(QueueLane::DELIVERED, 0, RecordNote::new(), &[], store);
        }
    }

    fn append(&self, lane: QueueLane, weight: u32, note: RecordNote, payload: &[&[u8]], store: &mut Store) {
        let lane_id = LaneId { owner: self.queue.0, lane: lane.0 };
        let seq = store.reserve(lane_id);
        store.append(&[LaneEntry { lane_id, seq, weight, note }], payload);
    }
}
