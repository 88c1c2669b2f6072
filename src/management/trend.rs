//! Rates. The shards only count; a rate is what has changed since a sample that is at least a second old.

use std::hash::Hash;
use std::ops;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::listing::Cells;
use crate::statistics::{Stat, Traffic};

const SHORTEST: Duration = Duration::from_secs(1);
/// A sample is taken this often if no request brings one.
const LONGEST: Duration = Duration::from_secs(5);

/// Figures that are all zero take no room.
struct Sample<K, T> {
    at: Instant,
    figures: HashMap<K, T>,
}

/// The last two samples of one kind of object.
pub struct History<K, T> {
    older: Sample<K, T>,
    newer: Sample<K, T>,
}

impl<K, T> Default for History<K, T> {
    fn default() -> Self {
        let empty = || Sample { at: Instant::now(), figures: HashMap::default() };
        Self { older: empty(), newer: empty() }
    }
}

impl<K: Hash + Eq, T: Copy + Default + PartialEq> History<K, T> {
    pub fn is_stale(&self) -> bool {
        self.newer.at.elapsed() >= LONGEST
    }

    /// Takes the figures of all objects as a sample, unless the last is too young.
    pub fn record(&mut self, figures: impl Iterator<Item = (K, T)>) {
        self.record_with(|| figures.filter(|(_, figure)| *figure != T::default()).collect());
    }

    pub fn record_with(&mut self, figures: impl FnOnce() -> HashMap<K, T>) {
        if self.newer.at.elapsed() >= SHORTEST {
            self.older = std::mem::replace(&mut self.newer, Sample { at: Instant::now(), figures: figures() });
        }
    }

    /// How many objects the last sample has.
    pub fn len(&self) -> usize {
        self.newer.figures.len()
    }

    /// What gives each object's figures their trend.
    pub fn trends(&self) -> impl Fn(&K, T) -> Trend<T> {
        let before = if self.newer.at.elapsed() >= SHORTEST { &self.newer } else { &self.older };
        let seconds = before.at.elapsed().max(SHORTEST).as_secs_f64();
        move |key, now| Trend { now, before: before.figures.get(key).copied().unwrap_or_default(), seconds }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trend<T> {
    pub now: T,
    pub before: T,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Details {
    pub rate: f64,
}

impl<T> Trend<T> {
    pub fn map<U>(&self, part: impl Fn(&T) -> U) -> Trend<U> {
        Trend { now: part(&self.now), before: part(&self.before), seconds: self.seconds }
    }
}

impl<T: Default + ops::Add<Output = T>> Trend<T> {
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
    pub fn details(&self) -> Details {
        let per_second = (self.now as f64 - self.before as f64) / self.seconds;
        Details { rate: (per_second * 10.0).round() / 10.0 }
    }

    /// Writes the figure, and its rate beside it.
    pub fn write<M: SerializeMap>(&self, [name, details]: [&str; 2], out: &mut Cells<'_, M>) -> Result<(), M::Error> {
        out.put(name, self.now)?;
        out.put(details, self.details())
    }
}

/// The name of a figure and that of its rate.
macro_rules! rated {
    ($name:literal) => {
        [$name, concat!($name, "_details")]
    };
}
pub(super) use rated;

/// The fields of `message_stats`, each the sum of some counts.
pub type StatNames = &'static [([&'static str; 2], &'static [Stat])];

pub const ALL_STATS: StatNames = &[
    (rated!("publish"), &[Stat::Publish]),
    (rated!("deliver_get"), &[Stat::Deliver, Stat::DeliverNoAck, Stat::Get, Stat::GetNoAck]),
    (rated!("deliver"), &[Stat::Deliver]),
    (rated!("deliver_no_ack"), &[Stat::DeliverNoAck]),
    (rated!("get"), &[Stat::Get]),
    (rated!("get_no_ack"), &[Stat::GetNoAck]),
    (rated!("get_empty"), &[Stat::GetEmpty]),
    (rated!("redeliver"), &[Stat::Redeliver]),
    (rated!("ack"), &[Stat::Ack]),
    (rated!("confirm"), &[Stat::Confirm]),
    (rated!("return_unroutable"), &[Stat::ReturnUnroutable]),
    (rated!("drop_unroutable"), &[Stat::DropUnroutable]),
];
/// The last three happen before any queue.
pub const QUEUE_STATS: StatNames = ALL_STATS.split_at(ALL_STATS.len() - 3).0;
pub const EXCHANGE_STATS: StatNames =
    &[(rated!("publish_in"), &[Stat::Publish]), (rated!("publish_out"), &[Stat::Route])];

pub struct MessageStats(pub Trend<Traffic>, pub StatNames);

impl MessageStats {
    /// As in RabbitMQ, an object that has seen no message has no statistics.
    pub fn if_any(trend: Trend<Traffic>, names: StatNames) -> Option<Self> {
        (trend.now != Traffic::default()).then_some(Self(trend, names))
    }
}

impl Serialize for MessageStats {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        for ([name, details], stats) in self.1 {
            let trend = self.0.map(|traffic| stats.iter().map(|stat| traffic[*stat]).sum::<u64>());
            // The counts of a total go down when a vhost is deleted.
            let trend = Trend { before: trend.before.min(trend.now), ..trend };
            map.serialize_entry(name, &trend.now)?;
            map.serialize_entry(details, &trend.details())?;
        }
        map.end()
    }
}
