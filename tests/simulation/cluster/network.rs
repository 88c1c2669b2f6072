//! The packets on their way, and what befalls them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use springhare::cluster::{Head, TrafficClass};
use springhare::id::{Millis, NodeId};

#[derive(Clone)]
pub struct Packet {
    pub from: NodeId,
    pub to: NodeId,
    pub class: TrafficClass,
    pub head: Head,
    pub letters: Bytes,
}

/// Each is the share of packets, in thousandths.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub lost: u32,
    pub doubled: u32,
    /// These hold up the ones behind them.
    pub delayed: u32,
    /// These are passed by the ones behind them.
    pub overtaken: u32,
}

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    /// Nothing gets from the first to the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    on_the_way: BTreeMap<(Millis, u64), Packet>,
    last_arrivals: BTreeMap<(NodeId, NodeId), Millis>,
    sent: u64,
    pub letter_bytes: usize,
}

impl Network {
    pub fn send(&mut self, packet: Packet, now: Millis, random: &mut Rng) {
        self.letter_bytes += packet.letters.len();
        let (way, weather) = ((packet.from, packet.to), self.weather);
        let [is_lost, is_doubled, is_delayed, is_overtaken] =
            [weather.lost, weather.doubled, weather.delayed, weather.overtaken].map(|share| random.u32(..1000) < share);
        if is_lost || self.cuts.contains(&way) {
            return;
        }
        let last = self.last_arrivals.entry(way).or_default();
        *last = (now + random.u64(..if is_delayed { 400 } else { 3 })).max(*last);
        let (in_order, late) = (*last, *last + random.u64(..2000));
        for arrival in
            [Some(if is_overtaken { late } else { in_order }), is_doubled.then_some(late)].into_iter().flatten()
        {
            self.sent += 1;
            self.on_the_way.insert((arrival, self.sent), packet.clone());
        }
    }

    pub fn next_arrival(&self) -> Option<Millis> {
        self.on_the_way.first_key_value().map(|((arrival, _), _)| *arrival)
    }

    pub fn receive(&mut self, now: Millis) -> Option<Packet> {
        self.on_the_way.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
