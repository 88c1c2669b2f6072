//! The figures that the management API and the metrics show of a queue.

use crate::catalog::{EffectivePolicies, PlacedQueue};
use crate::command::SubscriptionKey;
use crate::id::{Name, QueueId, SessionId};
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
    /// The queue itself and its ready messages in memory.
    pub memory_bytes: usize,
    pub consumers: usize,
    pub single_active: Option<(SessionId, SubscriptionKey)>,
    pub traffic: Traffic,
    /// What to add to the times of the queue's messages to get those of the wall clock.
    pub clock_offset: i64,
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
