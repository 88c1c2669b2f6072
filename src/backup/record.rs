//! The records of a backup. These types are its format: they are encoded by the order of their variants and fields, so
//! any change needs a new [`VERSION`].

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wire::codec::Reader;
use wire::stream::ChunkHeader;

use super::error::{BackupError, Result};
use crate::id::NEVER;
use crate::message::{Encoding, Message};
use crate::queue::{MessageState, QueueEntry};
use crate::stream::StreamItem;

pub const VERSION: u32 = 4;
/// No deadline or due time is this late. A queue could not store one that is.
const LATEST_MILLIS: u64 = 1 << 44;
pub(super) const INVALID_CHUNK: BackupError = BackupError::Invalid("a chunk that is malformed or out of order");

/// One record of a backup file.
#[derive(Debug, Serialize, Deserialize)]
pub enum BackupRecord {
    /// The first record.
    Start {
        created_at: u64,
        springhare_version: String,
    },
    /// A vhost, user, exchange, queue and so on, as a field table. Each comes after those that it depends on.
    Definition(Bytes),
    /// The messages and keys that follow belong to the queue whose definition has this id. An incomplete one was read
    /// from a replica that had yet to catch up, or whose Raft log has a gap.
    Queue {
        id: u64,
        is_incomplete: bool,
    },
    Message(MessageRecord),
    /// The first 16 bytes of a deduplication key's SHA-256, and when the queue took the key.
    Key {
        digest: [u8; 16],
        seen_at: u64,
    },
    /// This many of the queue's records could not be read.
    Unreadable {
        count: u64,
    },
    /// Describes something that no backup holds, because it would not survive a restart either.
    LeftOut(String),
    /// Says what this backup lacks or may lack.
    Missing(String),
    /// The last record of a backup that failed, with the reason.
    Abandoned(String),
    /// The last record of a backup that is complete.
    End,
    /// A message, and how many of its counted deliveries were released rather than failed. Version 1 lacks this record.
    ReleasedMessage(MessageRecord, u32),
    /// Version 3 has added this record and the next two, which belong to a stream.
    Chunk(ChunkRecord),
    PublisherSequence {
        publisher: String,
        publishing_id: u64,
    },
    StoredOffset {
        name: String,
        offset: u64,
    },
    /// The last QoS 2 message that the queue has taken from the MQTT session with this id. Version 4 has added this
    /// record, and MQTT sessions and retained messages among the definitions.
    LastPublish {
        session: u64,
        sequence: u64,
        taken_at: u64,
    },
}

/// A chunk of a stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChunkRecord {
    bloom_filter: Bytes,
    /// The header and the entries, as the stream protocol delivers them.
    body: Bytes,
}

impl ChunkRecord {
    pub(super) fn header(&self) -> Result<ChunkHeader> {
        ChunkHeader::read(&mut Reader::new(&self.body)).map_err(|_| INVALID_CHUNK)
    }

    pub(super) fn to_item(&self) -> Result<StreamItem> {
        StreamItem::chunk(&self.bloom_filter, &self.body).ok_or(INVALID_CHUNK)
    }
}

/// A message's [`MessageState`], as a backup encodes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum RecordedState {
    Ready,
    Waiting,
    Outgoing,
    Held { target: u64 },
}

/// A message with its state in its queue. Times are milliseconds since 1970.
#[derive(Debug, Serialize, Deserialize)]
pub struct MessageRecord {
    state: RecordedState,
    id: u64,
    priority: u8,
    redelivered: bool,
    delivery_count: u32,
    deadline: Option<u64>,
    due: Option<u64>,
    encoding: u8,
    has_died: bool,
    cc_is_spent: bool,
    has_other_targets: bool,
    exchange: Bytes,
    routing_key: Bytes,
    properties: Bytes,
    body: Bytes,
}

impl BackupRecord {
    pub(super) fn of_message(state: MessageState, entry: &QueueEntry, message: &Message) -> Self {
        match MessageRecord::of(state, entry, message) {
            record if entry.release_count == 0 => Self::Message(record),
            record => Self::ReleasedMessage(record, entry.release_count),
        }
    }

    pub(super) fn of_stream_item(item: StreamItem) -> Self {
        match item {
            StreamItem::Chunk(chunk) => Self::Chunk(ChunkRecord {
                bloom_filter: Bytes::copy_from_slice(chunk.bloom_filter()),
                body: chunk.as_message().shared_body(),
            }),
            StreamItem::Sequence(name, publishing_id) => {
                Self::PublisherSequence { publisher: name.to_string(), publishing_id }
            }
            StreamItem::Offset(name, offset) => Self::StoredOffset { name: name.to_string(), offset },
        }
    }

    pub fn append_to(&self, block: &mut Vec<u8>) {
        postcard::to_io(self, block).expect("plain data can be encoded");
    }

    /// A block that has this record alone.
    pub fn to_block(&self) -> Vec<u8> {
        let mut block = Vec::new();
        self.append_to(&mut block);
        block
    }

    /// Takes the first record off `block`.
    pub(super) fn take(block: &mut Bytes) -> Result<Self> {
        let (record, rest) =
            postcard::take_from_bytes(block).map_err(|_| BackupError::Invalid("a malformed record"))?;
        *block = block.slice(block.len() - rest.len()..);
        Ok(record)
    }
}

impl MessageRecord {
    fn of(state: MessageState, entry: &QueueEntry, message: &Message) -> Self {
        let (exchange, routing_key) = message.address();
        Self {
            state: match state {
                MessageState::Ready => RecordedState::Ready,
                MessageState::Waiting => RecordedState::Waiting,
                MessageState::Outgoing => RecordedState::Outgoing,
                MessageState::Held { target } => RecordedState::Held { target },
            },
            id: entry.id(),
            priority: entry.priority,
            redelivered: entry.redelivered,
            delivery_count: entry.delivery_count,
            deadline: (entry.deadline != NEVER).then_some(entry.deadline),
            due: (state == MessageState::Waiting).then_some(entry.due),
            encoding: message.encoding() as u8,
            has_died: message.has_died(),
            cc_is_spent: message.cc_is_spent(),
            has_other_targets: entry.has_other_targets,
            exchange: Bytes::copy_from_slice(exchange),
            routing_key: Bytes::copy_from_slice(routing_key),
            properties: Bytes::copy_from_slice(message.property_bytes()),
            body: message.shared_body(),
        }
    }

    pub(super) fn into_entry(self, release_count: u32) -> Result<(MessageState, QueueEntry)> {
        let has_short_names = self.exchange.len().max(self.routing_key.len()) <= u8::MAX.into();
        let has_possible_times = self.deadline.max(self.due).unwrap_or(0).max(self.id >> 19) < LATEST_MILLIS;
        let message = (has_short_names && has_possible_times)
            .then(|| Message::new(&self.exchange, &self.routing_key, &self.properties, &self.body).ok())
            .flatten()
            .and_then(|message| Some(message.in_encoding(Encoding::from_tag(self.encoding.into())?)))
            .ok_or(BackupError::Invalid("a message that no broker would have taken"))?;
        let state = match self.state {
            RecordedState::Ready => MessageState::Ready,
            RecordedState::Waiting => MessageState::Waiting,
            RecordedState::Outgoing => MessageState::Outgoing,
            RecordedState::Held { target } => MessageState::Held { target },
        };
        let entry = QueueEntry {
            priority: self.priority,
            redelivered: self.redelivered,
            delivery_count: self.delivery_count,
            release_count,
            deadline: self.deadline.unwrap_or(NEVER),
            due: self.due.unwrap_or(0),
            has_other_targets: self.has_other_targets,
            ..QueueEntry::new(if self.has_died { message.into_dead(self.cc_is_spent) } else { message }, self.id)
        };
        Ok((state, entry))
    }
}
