//! Writes the [`super::Contents`] of one queue into a new log, where the queue finds them at its start.

use super::contents::MessageState;
use super::entry::Entry;
use super::lane::{Lane, Purpose};
use super::timetable;
use crate::catalog::QueueSettings;
use crate::id::{Millis, NEVER, QueueId};
use crate::store::{Claim, Note, Store, StreamId};

pub struct Restorer {
    queue: QueueId,
    expires_exactly: bool,
    now: Millis,
    /// Positions must rise in each lane, even if the clock went back between two of the messages.
    next_position: u64,
    has_messages: bool,
    has_deadlines: bool,
}

impl Restorer {
    pub fn new(queue: QueueId, settings: &QueueSettings, now: Millis) -> Self {
        let (next_position, has_messages, has_deadlines) = Default::default();
        Self { queue, expires_exactly: settings.exact_expiry, now, next_position, has_messages, has_deadlines }
    }

    /// Messages must come in order of arrival.
    pub fn add_message(&mut self, state: MessageState, mut entry: Entry, store: &mut Store) {
        entry.position = entry.position.max(self.next_position);
        self.next_position = entry.position + 1;
        self.has_messages = true;
        self.has_deadlines |= entry.deadline != NEVER;
        let lane = match state {
            MessageState::Ready if self.expires_exactly && entry.deadline != NEVER => {
                entry.due = entry.deadline;
                timetable::lane_for_restored(Purpose::Expiring, entry.priority, entry.due, self.now)
            }
            MessageState::Ready => Lane::new(Purpose::Ready, entry.priority.into()),
            MessageState::Waiting => timetable::lane_for_restored(Purpose::Waiting, 0, entry.due, self.now),
            MessageState::Outgoing => Lane::OUTGOING,
            MessageState::Held { target } => Lane::new(Purpose::Held, target),
        };
        if let Some(message) = &entry.message {
            message.with_stored_form(|payload| self.append(lane, entry.body_bytes, entry.note(), payload, store));
        }
    }

    pub fn add_key(&self, digest: [u8; 16], seen_at: Millis, store: &mut Store) {
        self.append(Lane::KEYS, 0, digest.into_iter().chain(seen_at.to_be_bytes()).collect(), &[], store);
    }

    pub fn finish(self, store: &mut Store) {
        if self.has_deadlines {
            self.append(Lane::DEADLINES, 0, Note::new(), &[], store);
        }
        // With an empty list of deliveries, only those messages count as redelivered whose own notes say so.
        if self.has_messages {
            self.append(Lane::DELIVERED, 0, Note::new(), &[], store);
        }
    }

    fn append(&self, lane: Lane, weight: u32, note: Note, payload: &[&[u8]], store: &mut Store) {
        let stream = StreamId { owner: self.queue.0, lane: lane.0 };
        let seq = store.reserve(stream);
        store.append(&[Claim { stream, seq, weight, note }], payload);
    }
}
