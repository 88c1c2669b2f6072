//! A message in a queue.

use crate::message::Message;

#[derive(Debug)]
pub struct Entry {
    pub message: Message,
    /// Counts the queue's messages in their order of arrival.
    pub position: u64,
    pub redelivered: bool,
}
