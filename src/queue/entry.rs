//! A message in a queue, and its form in the log.

use super::lane::Lane;
use crate::message::Message;
use crate::protocol::wire::Reader;
use crate::store::{Note, Record};

/// Where a message is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub lane: Lane,
    pub seq: u64,
}

#[derive(Debug)]
pub struct Entry {
    /// `None` once it has left memory, which only one with a place does.
    pub message: Option<Message>,
    pub place: Option<Place>,
    /// Rises with the order of arrival.
    pub position: u64,
    pub body_bytes: u32,
    pub redelivered: bool,
}

impl Entry {
    #[inline]
    pub fn new(message: Message, position: u64, place: Option<Place>) -> Self {
        Self { body_bytes: message.body().len() as u32, message: Some(message), place, position, redelivered: false }
    }

    /// What it takes in memory beyond the entry itself.
    #[inline]
    pub fn weight(&self) -> usize {
        self.message.as_ref().map_or(0, Message::weight)
    }

    /// Big-endian fields. Those that are missing at the end count as zero, so that more can be added.
    pub fn note(&self) -> Note {
        self.position.to_be_bytes().into_iter().collect()
    }

    /// `None` for a record that holds no message.
    pub fn from_record(lane: Lane, record: &Record) -> Option<Self> {
        let position = Reader::new(&record.note).u64().unwrap_or(0);
        Some(Self::new(Message::from_stored(&record.payload)?, position, Some(Place { lane, seq: record.seq })))
    }
}
