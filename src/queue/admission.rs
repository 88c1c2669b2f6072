//! What a queue says to a publish, before the message is written.

use super::entry::QueueEntry;
use crate::message::Message;
use crate::store::{LaneEntry, Store};

#[derive(Debug)]
pub enum Admission {
    Taken(QueueEntry),
    /// It is confirmed, once the first of its kind is safe, and dropped.
    Duplicate,
    Refused,
    /// It is refused and dead-lettered, and so needs the log as one that is taken does.
    Diverted {
        is_stored: bool,
    },
}

/// What the queues of a shard want written for one message.
#[derive(Debug, Default)]
pub struct Claims {
    pub(super) on_message: Vec<LaneEntry>,
    /// Records that are all note.
    pub(super) beside_message: Vec<LaneEntry>,
}

impl Claims {
    /// Writes the message once for all its queues. A crash keeps all of it or nothing.
    #[inline]
    pub fn append(&mut self, message: &Message, store: &mut Store) {
        message.with_stored_form(|payload| store.append(&self.on_message, payload));
        store.append_along(&self.beside_message, &[]);
        self.on_message.clear();
        self.beside_message.clear();
    }
}
