//! The packets on their way, and what befalls them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use fastrand::Rng;
use springhare::cluster::{PacketHeader, TrafficClass};
use springhare::id::{Millis, NodeId};

/// How often the receiver of a long packet gets a part of it.
const PART_MILLIS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Connection {
    pub from: NodeId,
    pub to: NodeId,
    pub class: TrafficClass,
}

#[derive(Clone)]
pub struct Packet {
    pub connection: Connection,
    /// `None` if this is only a part of a packet that a slow link has yet to finish.
    pub head: Option<PacketHeader>,
    pub letters: Bytes,
}

impl Packet {
    fn bytes(&self) -> u64 {
        (PacketHeader::BYTES + self.letters.len()) as u64
    }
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

/// The packets that wait for their turn on a slow connection.
struct SendBuffer {
    packets: VecDeque<Packet>,
    /// When the first began to leave, and when its next part does.
    began_at: Millis,
    part_at: Millis,
}

impl SendBuffer {
    fn next_departure(&self, bytes_per_milli: u64) -> Millis {
        self.part_at.min(self.finishes_at(bytes_per_milli))
    }

    fn finishes_at(&self, bytes_per_milli: u64) -> Millis {
        self.began_at + self.packets.front().map_or(0, Packet::bytes) / bytes_per_milli
    }

    fn pop(&mut self, bytes_per_milli: u64, now: Millis) -> Option<Packet> {
        let (first, finishes_at) = (self.packets.front()?, self.finishes_at(bytes_per_milli));
        if now >= finishes_at {
            (self.began_at, self.part_at) = (finishes_at, now + PART_MILLIS);
            self.packets.pop_front()
        } else if now >= self.part_at {
            self.part_at = now + PART_MILLIS;
            Some(Packet { connection: first.connection, head: None, letters: Bytes::new() })
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    /// Nothing gets from the first to the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    /// The bytes in a millisecond that each connection from the first to the second can carry, if that is limited.
    pub bandwidths: BTreeMap<(NodeId, NodeId), u64>,
    send_buffers: BTreeMap<Connection, SendBuffer>,
    on_the_way: BTreeMap<(Millis, u64), Packet>,
    last_arrivals: BTreeMap<Connection, Millis>,
    sent: u64,
    pub letter_bytes: usize,
}

impl Network {
    fn bandwidth(&self, connection: Connection) -> u64 {
        self.bandwidths.get(&(connection.from, connection.to)).copied().unwrap_or(u64::MAX)
    }

    pub fn send(&mut self, packet: Packet, now: Millis, random: &mut Rng) {
        self.letter_bytes += packet.letters.len();
        if self.bandwidth(packet.connection) == u64::MAX && !self.send_buffers.contains_key(&packet.connection) {
            return self.depart(packet, now, random);
        }
        let empty = SendBuffer { packets: VecDeque::new(), began_at: now, part_at: now + PART_MILLIS };
        self.send_buffers.entry(packet.connection).or_insert(empty).packets.push_back(packet);
    }

    /// Puts on its way what the slow connections have had time for.
    pub fn drain_send_buffers(&mut self, now: Millis, random: &mut Rng) {
        for (connection, mut buffer) in std::mem::take(&mut self.send_buffers) {
            while let Some(packet) = buffer.pop(self.bandwidth(connection), now) {
                self.depart(packet, now, random);
            }
            if !buffer.packets.is_empty() {
                self.send_buffers.insert(connection, buffer);
            }
        }
    }

    /// What waits to leave for or from `node` is lost.
    pub fn close_connections_of(&mut self, node: NodeId) {
        self.send_buffers.retain(|connection, _| connection.from != node && connection.to != node);
    }

    fn depart(&mut self, packet: Packet, now: Millis, random: &mut Rng) {
        let (connection, weather) = (packet.connection, self.weather);
        let [is_lost, is_doubled, is_delayed, is_overtaken] =
            [weather.lost, weather.doubled, weather.delayed, weather.overtaken].map(|share| random.u32(..1000) < share);
        if is_lost || self.cuts.contains(&(connection.from, connection.to)) {
            return;
        }
        let last = self.last_arrivals.entry(connection).or_default();
        *last = (now + random.u64(..if is_delayed { 400 } else { 3 })).max(*last);
        let (in_order, late) = (*last, *last + random.u64(..2000));
        for arrival in
            [Some(if is_overtaken { late } else { in_order }), is_doubled.then_some(late)].into_iter().flatten()
        {
            self.sent += 1;
            self.on_the_way.insert((arrival, self.sent), packet.clone());
        }
    }

    /// When a packet next leaves or arrives.
    pub fn next_event(&self) -> Option<Millis> {
        let departures = self.send_buffers.iter().map(|(it, buffer)| buffer.next_departure(self.bandwidth(*it)));
        departures.chain(self.on_the_way.first_key_value().map(|((arrival, _), _)| *arrival)).min()
    }

    pub fn receive(&mut self, now: Millis) -> Option<Packet> {
        self.on_the_way.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
