//! The simulated network: the packets on their way, and how they are lost, doubled, delayed and reordered.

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
pub struct SimulatedPacket {
    pub connection: Connection,
    /// `None` if this is only a part of a packet that a slow link has yet to finish.
    pub header: Option<PacketHeader>,
    pub messages: Bytes,
}

impl SimulatedPacket {
    fn bytes(&self) -> u64 {
        (PacketHeader::BYTES + self.messages.len()) as u64
    }
}

/// The shares of packets that meet each fault, in thousandths.
#[derive(Clone, Copy, Default)]
pub struct FaultRates {
    pub lost: u32,
    pub doubled: u32,
    /// A delayed packet holds up the packets behind it.
    pub delayed: u32,
    /// An overtaken packet is passed by the packets behind it.
    pub overtaken: u32,
}

/// The packets that wait for their turn on a slow connection.
struct SendBuffer {
    packets: VecDeque<SimulatedPacket>,
    /// When the first packet began to leave, and when its next part does.
    began_at: Millis,
    part_at: Millis,
}

impl SendBuffer {
    fn next_departure(&self, bytes_per_milli: u64) -> Millis {
        self.part_at.min(self.finishes_at(bytes_per_milli))
    }

    fn finishes_at(&self, bytes_per_milli: u64) -> Millis {
        self.began_at + self.packets.front().map_or(0, SimulatedPacket::bytes) / bytes_per_milli
    }

    fn pop(&mut self, bytes_per_milli: u64, now: Millis) -> Option<SimulatedPacket> {
        let first = self.packets.front()?;
        let finishes_at = self.finishes_at(bytes_per_milli);
        if now >= finishes_at {
            self.began_at = finishes_at;
            self.part_at = now + PART_MILLIS;
            self.packets.pop_front()
        } else if now >= self.part_at {
            self.part_at = now + PART_MILLIS;
            Some(SimulatedPacket { connection: first.connection, header: None, messages: Bytes::new() })
        } else {
            None
        }
    }
}

/// Carries the packets between all simulated nodes.
#[derive(Default)]
pub struct Network {
    pub fault_rates: FaultRates,
    /// Nothing gets from the first node of a pair to the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    /// The bytes in a millisecond that each connection from the first node to the second can carry, if that is limited.
    pub bandwidths: BTreeMap<(NodeId, NodeId), u64>,
    send_buffers: BTreeMap<Connection, SendBuffer>,
    on_the_way: BTreeMap<(Millis, u64), SimulatedPacket>,
    last_arrivals: BTreeMap<Connection, Millis>,
    sent: u64,
    pub message_bytes: usize,
}

impl Network {
    fn bandwidth(&self, connection: Connection) -> u64 {
        self.bandwidths.get(&(connection.from, connection.to)).copied().unwrap_or(u64::MAX)
    }

    pub fn send(&mut self, packet: SimulatedPacket, now: Millis, random: &mut Rng) {
        self.message_bytes += packet.messages.len();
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

    fn depart(&mut self, packet: SimulatedPacket, now: Millis, random: &mut Rng) {
        let connection = packet.connection;
        let fault_rates = self.fault_rates;
        let [is_lost, is_doubled, is_delayed, is_overtaken] =
            [fault_rates.lost, fault_rates.doubled, fault_rates.delayed, fault_rates.overtaken]
                .map(|share| random.u32(..1000) < share);
        if is_lost || self.cuts.contains(&(connection.from, connection.to)) {
            return;
        }
        let last = self.last_arrivals.entry(connection).or_default();
        *last = (now + random.u64(..if is_delayed { 400 } else { 3 })).max(*last);
        let in_order = *last;
        let late = *last + random.u64(..2000);
        for arrival in
            [Some(if is_overtaken { late } else { in_order }), is_doubled.then_some(late)].into_iter().flatten()
        {
            self.sent += 1;
            self.on_the_way.insert((arrival, self.sent), packet.clone());
        }
    }

    /// When a packet next leaves or arrives.
    pub fn next_event(&self) -> Option<Millis> {
        let departures =
            self.send_buffers.iter().map(|(connection, buffer)| buffer.next_departure(self.bandwidth(*connection)));
        departures.chain(self.on_the_way.first_key_value().map(|((arrival, _), _)| *arrival)).min()
    }

    pub fn receive(&mut self, now: Millis) -> Option<SimulatedPacket> {
        self.on_the_way.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
