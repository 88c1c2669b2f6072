//! A queue's decision on a publish, which is made before the message is written to the log.

use super::queue_entry::QueueEntry;
use crate::message::Message;
use crate::store::{LaneEntry, Store};

/// Whether a queue accepts a published message.
#[derive(Debug)]
pub enum Admission {
    /// The message is accepted. The caller passes the entry to `Queue::enqueue`.
    Taken(QueueEntry),
    /// Deduplication drops the message. The publish is confirmed once the original is safe.
    Duplicate,
    /// The queue is at its length limit, and the publish is nacked.
    Refused,
    /// The message is refused and dead-lettered. If it is stored, the reply waits for the log as for an accepted one.
    Diverted { is_stored: bool },
}

/// The lane entries that a shard's queues have reserved for one published message, until they are appended.
#[derive(Debug, Default)]
pub struct PendingAppends {
    /// The entries that share the message as their payload.
    pub(super) message_entries: Vec<LaneEntry>,
    /// The entries without a payload, such as deduplication keys.
    pub(super) note_entries: Vec<LaneEntry>,
}

impl PendingAppends {
    /// Writes the message once for all its queues. A crash keeps all of the entries or none.
    #[inline]
    pub fn append(&mut self, message: &Message, store: &mut Store) {
        message.with_stored_form(|payload| store.append(&self.message_entries, payload));
        store.append_along(&self.note_entries, &[]);
        self.message_entries.clear();
        self.note_entries.clear();
    }
}
