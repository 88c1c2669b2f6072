//! The figures that the management API and the metrics show of a queue.

use super::head_message::HeadMessage;
use super::stream_facts::StreamFacts;
use crate::catalog::{EffectivePolicies, PlacedQueue};
use crate::command::SubscriptionKey;
use crate::id::{Millis, Name, QueueId, SessionId};
use crate::queue::message_count::MessageCount;
use crate::statistics::Traffic;

/// A queue's definition and figures at one moment.
#[derive(Debug)]
pub struct QueueFacts {
    pub placed: PlacedQueue,
    pub policies: EffectivePolicies,
    pub ready: MessageCount,
    pub unacked: MessageCount,
    /// Delayed, or waiting for a retry.
    pub waiting: MessageCount,
    /// Dead letters on their way or held.
    pub outgoing: MessageCount,
    /// The ready and unacked messages that survive a restart.
    pub persistent: MessageCount,
    pub ready_in_memory: MessageCount,
    pub unacked_in_memory: MessageCount,
    /// The transient messages that have not been delivered yet and are only on disk.
    pub paged_out: MessageCount,
    /// How many of the ready messages have come back from consumers.
    pub requeued: u64,
    /// How many of the other ready messages have a priority above the lowest.
    pub fresh_with_priority: u64,
    pub head: HeadMessage,
    /// The queue itself and its ready messages in memory.
    pub memory_bytes: usize,
    pub consumers: usize,
    /// The recent share of the time in which the consumers took each message at once. It is 0 without consumers.
    pub consumer_capacity: f64,
    /// When the queue last took, delivered or settled a message, by the wall clock. `None` if that was just now.
    pub idle_since: Option<Millis>,
    pub single_active: Option<(SessionId, SubscriptionKey)>,
    pub traffic: Traffic,
    /// What to add to the times of the queue's messages to get those of the wall clock.
    pub clock_offset: i64,
    /// For a stream, all of whose messages count as ready.
    pub stream: Option<Box<StreamFacts>>,
}

/// The figures of a queue that have a rate.
#[derive(Debug)]
pub struct QueueSample {
    pub id: QueueId,
    pub ready: u64,
    pub unacked: u64,
    pub traffic: Traffic,
    /// The vhost whose backlog the queue adds to, if any.
    pub vhost: Option<Name>,
}
