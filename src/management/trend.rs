//! Computes rates. The shards only count; a rate is the change of a count since a sample that is at least a second old.

use std::ops;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::listing::RowWriter;
use crate::statistics::{Stat, Traffic};

/// A figure at a past time, which is given in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PastSample<T> {
    pub sample: T,
    pub timestamp: i64,
}

/// A figure now and `seconds` ago, from which its rate follows.
#[derive(Clone, Debug)]
pub struct Trend<T> {
    pub now: T,
    pub before: T,
    pub seconds: f64,
    /// The samples that the request has asked for, if any, the latest first.
    pub samples: Vec<PastSample<T>>,
}

/// RabbitMQ's `*_details` object, which holds a rate per second.
#[derive(Serialize)]
pub struct RateDetails<'a> {
    rate: f64,
    #[serde(flatten)]
    past: Option<PastDetails<'a>>,
}

/// The further fields of [`RateDetails`] in the answer to a request for samples.
#[derive(Serialize)]
struct PastDetails<'a> {
    samples: &'a [PastSample<u64>],
    avg: f64,
    avg_rate: f64,
}

impl<'a> PastDetails<'a> {
    fn of(samples: &'a [PastSample<u64>]) -> Option<Self> {
        let (latest, earliest) = samples.first().zip(samples.last())?;
        let seconds = (latest.timestamp - earliest.timestamp).max(1) as f64 / 1000.0;
        Some(Self {
            samples,
            avg: samples.iter().map(|it| it.sample as f64).sum::<f64>() / samples.len() as f64,
            avg_rate: (latest.sample as f64 - earliest.sample as f64) / seconds,
        })
    }
}

impl<T> Trend<T> {
    pub fn map<U>(&self, part: impl Fn(&T) -> U) -> Trend<U> {
        let samples = self.samples.iter().map(|it| PastSample { sample: part(&it.sample), timestamp: it.timestamp });
        Trend { now: part(&self.now), before: part(&self.before), seconds: self.seconds, samples: samples.collect() }
    }
}

impl<T: Copy + Default + ops::Add<Output = T>> Trend<T> {
    /// Adds up trends, which must all cover the same interval and have samples at the same times.
    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let sum = parts.reduce(|mut sum, part| {
            for (total, added) in sum.samples.iter_mut().zip(part.samples) {
                total.sample = total.sample + added.sample;
            }
            Self { now: sum.now + part.now, before: sum.before + part.before, ..sum }
        });
        sum.unwrap_or(Self { now: T::default(), before: T::default(), seconds: 1.0, samples: Vec::new() })
    }
}

impl Trend<u64> {
    /// The change per second, rounded to one decimal place, and the samples if there are any.
    pub fn details(&self) -> RateDetails<'_> {
        let per_second = (self.now as f64 - self.before as f64) / self.seconds;
        RateDetails { rate: (per_second * 10.0).round() / 10.0, past: PastDetails::of(&self.samples) }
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
