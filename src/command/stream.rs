//! What only a stream can be asked, and what it answers.

use bytes::Bytes;

use super::Subscription;
use crate::id::{Millis, Name};

/// Where in a stream a consumer starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadFrom {
    First,
    /// The first message of the last chunk.
    Last,
    #[default]
    Next,
    Offset(u64),
    /// The first chunk that was written at this time of the wall clock, or later.
    Time(Millis),
}

/// What one delivery from a stream is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadUnit {
    #[default]
    Message,
    /// A whole [`Chunk`](crate::stream::Chunk). The first may begin before the consumer's offset.
    Chunk,
}

/// A filter of AMQP 1.0, as its client has sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterExpression {
    /// An encoded map.
    Properties(Bytes),
    /// An encoded map.
    ApplicationProperties(Bytes),
    Sql(Box<str>),
}

/// A consumer's place in a group, of which one member at a time is active.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMembership {
    pub name: Name,
    /// The stream's index in its super stream, or 0. The active member is the one at that position, modulo their number.
    pub partition: u32,
    /// Whether the consumer was active under an earlier leader, so that it can go on without being asked where.
    pub is_resuming: bool,
}

/// What a consumer of a stream asks for, beyond what it could ask of a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReadOptions {
    pub from: ReadFrom,
    pub unit: ReadUnit,
    /// Unless this is empty, chunks that have no message with one of these filter values are mostly left out.
    pub filter_values: Vec<Bytes>,
    /// Whether messages without a filter value count as wanted too.
    pub match_unfiltered: bool,
    /// A message is delivered only if it matches all of these.
    pub expressions: Vec<FilterExpression>,
    pub group: Option<GroupMembership>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamQuery {
    /// The highest publishing id of the publisher with this name. The answer is `Tracked`.
    Sequence(Name),
    /// The offset that was last stored under this name. The answer is `Tracked`.
    Offset(Name),
    /// The answer is `StreamBounds`.
    Bounds,
}

#[derive(Clone, Debug)]
pub enum StreamRequest {
    /// Is answered like [`QueueRequest::Consume`](super::QueueRequest::Consume).
    Read(Subscription, ReadOptions),
    Query(StreamQuery),
}

/// The committed part of a stream. All of these are equal while it is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamBounds {
    pub first_offset: u64,
    /// The first offset of the last chunk.
    pub last_chunk_offset: u64,
    /// The offset after that of the last message.
    pub end_offset: u64,
}

impl StreamBounds {
    pub fn message_count(&self) -> u64 {
        self.end_offset - self.first_offset
    }
}
