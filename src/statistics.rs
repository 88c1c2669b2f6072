//! Counters and histograms. Only one shard writes each counter, so counting is a plain addition.

mod disk_usage;
mod shard_counters;

use std::ops;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use disk_usage::{DiskUsage, DiskWork};
pub use shard_counters::{
    BODY_SIZE_BOUNDS, CountedProtocol, CountedQueueType, ProtocolCounters, ShardCounters, ShardTraffic,
};

/// An event in the life of a message that is counted, as in RabbitMQ's `message_stats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stat {
    Publish,
    /// Counted once for each queue that a publish reaches.
    Route,
    Confirm,
    ReturnUnroutable,
    DropUnroutable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
}

const STATS: usize = Stat::Ack as usize + 1;

impl Stat {
    #[inline]
    pub fn delivery(no_ack: bool) -> Self {
        if no_ack { Self::DeliverNoAck } else { Self::Deliver }
    }

    pub fn get(no_ack: bool) -> Self {
        if no_ack { Self::GetNoAck } else { Self::Get }
    }
}

/// How often each [`Stat`] has happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic([u64; STATS]);

impl Traffic {
    #[inline]
    pub fn count(&mut self, stat: Stat, times: u64) {
        self.0[stat as usize] += times;
    }

    pub fn counts_mut(&mut self) -> &mut [u64] {
        &mut self.0
    }
}

impl ops::Index<Stat> for Traffic {
    type Output = u64;

    fn index(&self, stat: Stat) -> &u64 {
        &self.0[stat as usize]
    }
}

impl ops::Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

/// The part of [`Traffic`] that a queue counts: [`Stat::Publish`], and the events from [`Stat::Deliver`] on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueTraffic {
    published: u64,
    consumed: [u64; STATS - Stat::Deliver as usize],
}

impl QueueTraffic {
    #[inline]
    pub fn count(&mut self, stat: Stat, times: u64) {
        match stat {
            Stat::Publish => self.published += times,
            _ => self.consumed[stat as usize - Stat::Deliver as usize] += times,
        }
    }
}

impl From<QueueTraffic> for Traffic {
    fn from(queue: QueueTraffic) -> Self {
        let mut traffic = Self::default();
        traffic.count(Stat::Publish, queue.published);
        traffic.0[Stat::Deliver as usize..].copy_from_slice(&queue.consumed);
        traffic
    }
}

/// A count that several sessions of one shard add to. It is atomic only so that it can be made on another thread
/// before the shard starts.
#[derive(Debug, Default)]
struct Counter(AtomicU64);

impl Counter {
    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.read() + amount, Ordering::Relaxed);
    }

    #[inline]
    fn read(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A [`Counter`] for each [`Stat`].
#[derive(Debug, Default)]
struct TrafficCounters([Counter; STATS]);

impl TrafficCounters {
    #[inline]
    fn count(&self, stat: Stat, times: u64) {
        self.0[stat as usize].add(times);
    }

    fn read(&self) -> Traffic {
        Traffic(self.0.each_ref().map(Counter::read))
    }
}

/// [`Traffic`] that several sessions of one shard count into.
#[derive(Clone, Debug, Default)]
pub struct SharedTraffic(Arc<TrafficCounters>);

impl SharedTraffic {
    #[inline]
    pub fn count(&self, stat: Stat, times: u64) {
        self.0.count(stat, times);
    }

    pub fn read(&self) -> Traffic {
        self.0.read()
    }

    /// Makes this handle count into the same counters as `other`.
    #[inline]
    pub fn follow(&mut self, other: &Self) {
        if !Arc::ptr_eq(&self.0, &other.0) {
            self.clone_from(other);
        }
    }
}

/// The counters of a session's vhost and of its shard.
#[derive(Clone, Debug)]
pub struct MeterTargets {
    vhost: SharedTraffic,
    shard: Arc<ShardCounters>,
}

impl MeterTargets {
    pub fn new(vhost: &SharedTraffic, shard: &Arc<ShardCounters>) -> Self {
        Self { vhost: vhost.clone(), shard: shard.clone() }
    }
}

/// Counts each event for a session, for its vhost and for its shard.
#[derive(Debug)]
pub struct Meter {
    pub own: Traffic,
    targets: MeterTargets,
}

impl Meter {
    pub fn new(targets: MeterTargets) -> Self {
        Self { own: Traffic::default(), targets }
    }

    #[inline]
    pub fn shard(&self) -> &ShardCounters {
        &self.targets.shard
    }

    /// Counts an event of publishing.
    #[inline]
    pub fn count(&mut self, stat: Stat, times: u64) {
        self.own.count(stat, times);
        self.targets.vhost.count(stat, times);
        self.targets.shard.count_published(stat, times);
    }

    /// Counts an event of consuming from a queue of this type.
    #[inline]
    pub fn count_from(&mut self, queue_type: CountedQueueType, stat: Stat, times: u64) {
        self.own.count(stat, times);
        self.targets.vhost.count(stat, times);
        self.targets.shard.count_consumed(queue_type, stat, times);
    }
}

/// A histogram with powers of two as its bounds. Bucket n counts the values below 2ⁿ that fit no earlier bucket, and
/// the last bucket counts all larger values too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Histogram {
    pub buckets: [u64; 28],
    pub sum: u64,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, value: u64) {
        let bits = (u64::BITS - value.leading_zeros()) as usize;
        self.buckets[bits.min(self.buckets.len() - 1)] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// An upper bound for this `share` of the values that have been recorded since `before`. `None` if there are none.
    pub fn percentile_since(&self, before: &Self, share: f64) -> Option<u64> {
        let recent = |bucket: usize| self.buckets[bucket].saturating_sub(before.buckets[bucket]);
        let mut missing = ((0..self.buckets.len()).map(recent).sum::<u64>() as f64 * share).ceil() as u64;
        let covers = |bucket: &usize| {
            let count = recent(*bucket);
            missing = missing.saturating_sub(count);
            count > 0 && missing == 0
        };
        (0..self.buckets.len()).find(covers).map(Self::bound)
    }

    /// The largest value that a bucket holds.
    pub fn bound(bucket: usize) -> u64 {
        (1 << bucket) - 1
    }
}

impl ops::Add for Histogram {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let buckets = std::array::from_fn(|index| self.buckets[index] + other.buckets[index]);
        Self { buckets, sum: self.sum.wrapping_add(other.sum) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lands_in_the_first_bucket_whose_bound_covers_it() {
        for value in [0, 1, 2, 3, 4, 1023, 1024] {
            let mut histogram = Histogram::default();
            histogram.record(value);
            let expected = (0..).find(|bucket| value <= Histogram::bound(*bucket));
            assert_eq!(histogram.buckets.iter().position(|count| *count == 1), expected);
        }
    }
}
