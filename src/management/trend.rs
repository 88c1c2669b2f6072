//! Computes rates. The shards only count; a rate is the change of a count since a sample that is at least a second old.

use std::hash::Hash;
use std::ops;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::listing::RowWriter;
use crate::statistics::{Stat, Traffic};

const MIN_SAMPLE_AGE: Duration = Duration::from_secs(1);
/// A sample is taken at least this often, even if no request causes one.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(5);

/// The figures of all objects of one kind at one moment. An object that is absent counts as all zeros.
struct Sample<K, T> {
    at: Instant,
    figures: HashMap<K, T>,
}

/// The last two samples of one kind of object.
pub struct SampleHistory<K, T> {
    older: Sample<K, T>,
    newer: Sample<K, T>,
}

impl<K, T> Default for SampleHistory<K, T> {
    fn default() -> Self {
        let empty = || Sample { at: Instant::now(), figures: HashMap::default() };
        Self { older: empty(), newer: empty() }
    }
}

impl<K: Hash + Eq, T: Copy + Default + PartialEq> SampleHistory<K, T> {
    /// Whether a new sample is due.
    pub fn is_stale(&self) -> bool {
        self.newer.at.elapsed() >= MAX_SAMPLE_AGE
    }

    /// Takes the figures of all objects as a sample, unless the last sample is newer than [`MIN_SAMPLE_AGE`].
    pub fn record(&mut self, figures: impl Iterator<Item = (K, T)>) {
        self.record_with(|| figures.filter(|(_, figure)| *figure != T::default()).collect());
    }

    /// Like [`Self::record`], but calls `figures` only if a sample is taken, and keeps figures that are zero.
    pub fn record_with(&mut self, figures: impl FnOnce() -> HashMap<K, T>) {
        if self.newer.at.elapsed() >= MIN_SAMPLE_AGE {
            self.older = std::mem::replace(&mut self.newer, Sample { at: Instant::now(), figures: figures() });
        }
    }

    /// How many objects the last sample has.
    pub fn len(&self) -> usize {
        self.newer.figures.len()
    }

    /// Returns a function that pairs an object's current figures with those of the earlier sample.
    pub fn trends(&self) -> impl Fn(&K, T) -> Trend<T> {
        let before = if self.newer.at.elapsed() >= MIN_SAMPLE_AGE { &self.newer } else { &self.older };
        let seconds = before.at.elapsed().max(MIN_SAMPLE_AGE).as_secs_f64();
        move |key, now| Trend { now, before: before.figures.get(key).copied().unwrap_or_default(), seconds }
    }
}

/// A figure now and `seconds` ago, from which its rate follows.
#[derive(Clone, Copy, Debug)]
pub struct Trend<T> {
    pub now: T,
    pub before: T,
    pub seconds: f64,
}

/// RabbitMQ's `*_details` object, which holds a rate per second.
#[derive(Serialize)]
pub struct RateDetails {
    pub rate: f64,
}

impl<T> Trend<T> {
    pub fn map<U>(&self, part: impl Fn(&T) -> U) -> Trend<U> {
        Trend { now: part(&self.now), before: part(&self.before), seconds: self.seconds }
    }
}

impl<T: Default + ops::Add<Output = T>> Trend<T> {
    /// Adds up trends, which must all cover the same interval.
    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let nothing = Self { now: T::default(), before: T::default(), seconds: 1.0 };
        parts.fold(nothing, |sum, it| Self {
            now: sum.now + it.now,
            before: sum.before + it.before,
            seconds: it.seconds,
        })
    }
}

impl Trend<u64> {
    /// The change per second, rounded to one decimal place.
    pub fn details(&self) -> RateDetails {
        let per_second = (self.now as f64 - self.before as f64) / self.seconds;
        RateDetails { rate: (per_second * 10.0).round() / 10.0 }
    }

    /// Writes the figure, and its rate beside it.
    pub fn write<M: SerializeMap>(
        &self,
        [name, details]: [&str; 2],
        out: &mut RowWriter<'_, M>,
    ) -> Result<(), M::Error> {
        out.put(name, self.now)?;
        out.put(details, self.details())
    }
}

/// The name of a figure's field, and the name of the field with its rate.
macro_rules! with_rate {
    ($name:literal) => {
        [$name, concat!($name, "_details")]
    };
}
pub(super) use with_rate;

/// The fields of a `message_stats` object. Each entry has the names of a count and of its rate (see `with_rate!`),
/// and the counters that are added up to give that count.
pub type MessageStatsFields = &'static [([&'static str; 2], &'static [Stat])];

pub const ALL_STATS: MessageStatsFields = &[
    (with_rate!("publish"), &[Stat::Publish]),
    (with_rate!("deliver_get"), &[Stat::Deliver, Stat::DeliverNoAck, Stat::Get, Stat::GetNoAck]),
    (with_rate!("deliver"), &[Stat::Deliver]),
    (with_rate!("deliver_no_ack"), &[Stat::DeliverNoAck]),
    (with_rate!("get"), &[Stat::Get]),
    (with_rate!("get_no_ack"), &[Stat::GetNoAck]),
    (with_rate!("get_empty"), &[Stat::GetEmpty]),
    (with_rate!("redeliver"), &[Stat::Redeliver]),
    (with_rate!("ack"), &[Stat::Ack]),
    (with_rate!("confirm"), &[Stat::Confirm]),
    (with_rate!("return_unroutable"), &[Stat::ReturnUnroutable]),
    (with_rate!("drop_unroutable"), &[Stat::DropUnroutable]),
];
/// The statistics of a queue. The last three of [`ALL_STATS`] are counted before a message reaches any queue.
pub const QUEUE_STATS: MessageStatsFields = ALL_STATS.split_at(ALL_STATS.len() - 3).0;
pub const EXCHANGE_STATS: MessageStatsFields =
    &[(with_rate!("publish_in"), &[Stat::Publish]), (with_rate!("publish_out"), &[Stat::Route])];

/// Serialises RabbitMQ's `message_stats` object with the given fields.
pub struct MessageStats(pub Trend<Traffic>, pub MessageStatsFields);

impl MessageStats {
    /// `None` if all counters are zero: RabbitMQ omits `message_stats` for such an object.
    pub fn if_any(trend: Trend<Traffic>, names: MessageStatsFields) -> Option<Self> {
        (trend.now != Traffic::default()).then_some(Self(trend, names))
    }
}

impl Serialize for MessageStats {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        for ([name, details], stats) in self.1 {
            let trend = self.0.map(|traffic| stats.iter().map(|stat| traffic[*stat]).sum::<u64>());
            // Broker-wide totals go down when a vhost is deleted, which must not give a negative rate.
            let trend = Trend { before: trend.before.min(trend.now), ..trend };
            map.serialize_entry(name, &trend.now)?;
            map.serialize_entry(details, &trend.details())?;
        }
        map.end()
    }
}
