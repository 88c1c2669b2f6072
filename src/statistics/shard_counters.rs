//! What all sessions of one shard count together. Unlike the counters of a vhost or a queue, these last as long as the
//! process, so Prometheus never sees them go down.

use std::ops;
use std::sync::Arc;

use super::{Counter, Stat, Traffic, TrafficCounters};

/// The upper bounds of the buckets for the sizes of message bodies, as in RabbitMQ. One more bucket has no bound.
pub const BODY_SIZE_BOUNDS: [u64; 8] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
const BODY_SIZE_BUCKETS: usize = BODY_SIZE_BOUNDS.len() + 1;

/// The types of queue by which deliveries and dead letters are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountedQueueType {
    Classic,
    Quorum,
    Stream,
}

impl CountedQueueType {
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    /// The value of the label `queue_type` in RabbitMQ's metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Classic => "rabbit_classic_queue",
            Self::Quorum => "rabbit_quorum_queue",
            Self::Stream => "rabbit_stream_queue",
        }
    }
}

/// The protocols by which traffic is counted. Management's own publishes and gets count as AMQP 0-9-1, and so does
/// STOMP, as in RabbitMQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountedProtocol {
    Amqp091,
    Amqp10,
    Stream,
    Mqtt310,
    Mqtt311,
    Mqtt50,
}

impl CountedProtocol {
    pub const ALL: [Self; 6] = [Self::Amqp091, Self::Amqp10, Self::Stream, Self::Mqtt310, Self::Mqtt311, Self::Mqtt50];

    /// The value of the label `protocol` in RabbitMQ's metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Amqp091 => "amqp091",
            Self::Amqp10 => "amqp10",
            Self::Stream => "stream",
            Self::Mqtt310 => "mqtt310",
            Self::Mqtt311 => "mqtt311",
            Self::Mqtt50 => "mqtt50",
        }
    }
}

/// The counters of one shard, indexed by [`CountedProtocol`].
pub type ProtocolCounters = [Arc<ShardCounters>; CountedProtocol::ALL.len()];

/// The counters of one shard and protocol. [`ShardTraffic`] says what each means.
#[derive(Debug, Default)]
pub struct ShardCounters {
    published: TrafficCounters,
    consumed: [TrafficCounters; CountedQueueType::ALL.len()],
    to_confirm: Counter,
    body_sizes: [Counter; BODY_SIZE_BUCKETS],
    body_bytes: Counter,
    dropped: Counter,
}

impl ShardCounters {
    #[inline]
    pub(super) fn count_published(&self, stat: Stat, times: u64) {
        self.published.count(stat, times);
    }

    #[inline]
    pub(super) fn count_consumed(&self, queue_type: CountedQueueType, stat: Stat, times: u64) {
        self.consumed[queue_type as usize].count(stat, times);
    }

    #[inline]
    pub fn count_body(&self, bytes: u64) {
        let bucket = BODY_SIZE_BOUNDS.iter().position(|bound| bytes <= *bound).unwrap_or(BODY_SIZE_BOUNDS.len());
        self.body_sizes[bucket].add(1);
        self.body_bytes.add(bytes);
    }

    #[inline]
    pub fn count_publish_to_confirm(&self) {
        self.to_confirm.add(1);
    }

    #[inline]
    pub fn count_dropped(&self, messages: u64) {
        self.dropped.add(messages);
    }

    pub fn read(&self) -> ShardTraffic {
        ShardTraffic {
            published: self.published.read(),
            consumed: self.consumed.each_ref().map(TrafficCounters::read),
            to_confirm: self.to_confirm.read(),
            body_sizes: self.body_sizes.each_ref().map(Counter::read),
            body_bytes: self.body_bytes.read(),
            dropped: self.dropped.read(),
        }
    }
}

/// The values of [`ShardCounters`] at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShardTraffic {
    /// The events of publishing.
    pub published: Traffic,
    /// The events of consuming, indexed by [`CountedQueueType`].
    pub consumed: [Traffic; CountedQueueType::ALL.len()],
    /// The publishes of sessions that are in confirm mode.
    pub to_confirm: u64,
    /// How many published bodies fall into each bucket of [`BODY_SIZE_BOUNDS`].
    pub body_sizes: [u64; BODY_SIZE_BUCKETS],
    pub body_bytes: u64,
    /// The QoS 0 messages that were dropped because their MQTT client read too slowly.
    pub dropped: u64,
}

impl ShardTraffic {
    /// The events of publishing and of consuming together.
    pub fn all(&self) -> Traffic {
        self.consumed.into_iter().fold(self.published, ops::Add::add)
    }
}

impl ops::Add for ShardTraffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            published: self.published + other.published,
            consumed: std::array::from_fn(|index| self.consumed[index] + other.consumed[index]),
            to_confirm: self.to_confirm + other.to_confirm,
            body_sizes: std::array::from_fn(|index| self.body_sizes[index] + other.body_sizes[index]),
            body_bytes: self.body_bytes + other.body_bytes,
            dropped: self.dropped + other.dropped,
        }
    }
}
