//! One node's view of its contact with another, over a control connection and a bulk connection in each direction.
//!
//! Whatever happens to packets on their way, the shards get the peer messages of each traffic class in order and at
//! most once, and both nodes hear of every loss. That is what lets an idle Raft group do without heartbeats of its own.
//! The link is up only while all four connections work and neither node has stalled.

use std::collections::VecDeque;

use bytes::{Buf, BufMut};

use super::node_health::NodeHealth;
use super::packet::{BulkTag, TrafficClass};
use crate::id::Millis;
use crate::limits::SILENCE_MILLIS;

/// How often a packet is sent, even an empty one. While the nodes are connected, the bulk connection needs fewer.
pub const PING_MILLIS: u64 = 200;
const BULK_PING_MILLIS: u64 = 1000;
/// A connection that has been silent for this long is broken, even though the other one works.
const BROKEN_MILLIS: u64 = 3000;

/// What precedes the peer messages of a packet: the sender's state of the link.
#[derive(Clone, Copy, Debug, Default)]
pub struct PacketHeader {
    boot: u64,
    /// Counts the packets of this traffic class.
    number: u64,
    /// How often the sender has noticed a loss, or has begun or ceased to take peer messages.
    losses: u64,
    /// The boot of the receiver that the sender hears on both connections, or 0.
    hears: u64,
    /// The number of the last bulk packet that the sender has had from that boot.
    acknowledged: u64,
    /// Asks for an acknowledgement at once. Otherwise it goes with the next packet that the receiver sends anyway.
    awaits_acknowledgement: bool,
    health: NodeHealth,
}

impl PacketHeader {
    pub const BYTES: usize = 42;

    pub fn write(self, out: &mut impl BufMut) {
        for field in [self.boot, self.number, self.losses, self.hears, self.acknowledged] {
            out.put_u64_le(field);
        }
        out.put_u8(self.awaits_acknowledgement.into());
        out.put_u8(match self.health {
            NodeHealth::Sound => 0,
            NodeHealth::Slow => 1,
            NodeHealth::Blocked => 2,
            NodeHealth::Stalled => 3,
        });
    }

    pub fn read(bytes: &[u8; Self::BYTES]) -> Self {
        let mut fields = &bytes[..];
        let [boot, number, losses, hears, acknowledged] = std::array::from_fn(|_| fields.get_u64_le());
        let awaits_acknowledgement = fields.get_u8() != 0;
        let health = match fields.get_u8() {
            0 => NodeHealth::Sound,
            1 => NodeHealth::Slow,
            2 => NodeHealth::Blocked,
            _ => NodeHealth::Stalled,
        };
        Self { boot, number, losses, hears, acknowledged, awaits_acknowledgement, health }
    }
}

/// The state of the connection on which this node sends one traffic class.
#[derive(Clone, Copy, Debug, Default)]
struct OutgoingPackets {
    number: u64,
    ping_at: Millis,
}

/// The state of the connection on which this node receives one traffic class.
#[derive(Clone, Copy, Debug, Default)]
struct IncomingPackets {
    number: u64,
    heard_at: Millis,
    is_working: bool,
}

/// The state machine that numbers the packets between this node and one other, and detects losses and silence.
#[derive(Debug)]
pub struct PeerLink {
    /// What this node says of itself, and the latest that the other node has said.
    own: PacketHeader,
    peer: PacketHeader,
    /// By [`TrafficClass`].
    outgoing: [OutgoingPackets; 2],
    incoming: [IncomingPackets; 2],
    /// The shards' bulk packets that the shards still count as in flight, each with its number on the link.
    in_flight: VecDeque<(u64, BulkTag)>,
    acknowledged: u64,
    /// Whether [`PeerLink::take_status_change`] has something to report.
    has_status_change: bool,
}

impl PeerLink {
    /// `boot` counts this node's starts from 1.
    pub fn new(boot: u64) -> Self {
        Self {
            own: PacketHeader { boot, ..PacketHeader::default() },
            peer: PacketHeader::default(),
            outgoing: [OutgoingPackets::default(); 2],
            incoming: [IncomingPackets::default(); 2],
            in_flight: VecDeque::new(),
            acknowledged: 0,
            has_status_change: false,
        }
    }

    /// Returns the header of the next packet. A packet that is then not sent counts as lost.
    pub fn next_header(&mut self, class: TrafficClass, tag: Option<BulkTag>, now: Millis) -> PacketHeader {
        let pause = if class == TrafficClass::Bulk && self.is_connected() { BULK_PING_MILLIS } else { PING_MILLIS };
        let outgoing = &mut self.outgoing[class as usize];
        *outgoing = OutgoingPackets { number: outgoing.number + 1, ping_at: now + pause };
        if let Some(tag) = tag {
            self.in_flight.push_back((outgoing.number, tag));
        }
        PacketHeader {
            number: outgoing.number,
            acknowledged: self.incoming[TrafficClass::Bulk as usize].number,
            awaits_acknowledgement: tag.is_some_and(|tag| tag.awaits_acknowledgement),
            ..self.own
        }
    }

    /// Whether each node hears the other on both connections.
    pub fn is_connected(&self) -> bool {
        self.own.hears != 0 && self.peer.hears == self.own.boot
    }

    /// Whether peer messages pass.
    pub fn is_up(&self) -> bool {
        self.is_connected() && self.own.health != NodeHealth::Stalled && self.peer.health != NodeHealth::Stalled
    }

    /// `None` unless the nodes are connected.
    pub fn peer_health(&self) -> Option<NodeHealth> {
        self.is_connected().then_some(self.peer.health)
    }

    pub fn set_health(&mut self, health: NodeHealth) {
        let was_up = self.is_up();
        let before = std::mem::replace(&mut self.own.health, health);
        if (before == NodeHealth::Stalled) != (health == NodeHealth::Stalled) {
            self.record_loss(was_up);
        }
    }

    pub fn wants_ping(&self, class: TrafficClass, now: Millis) -> bool {
        now >= self.outgoing[class as usize].ping_at
    }

    /// Takes the header of a packet, and returns whether its peer messages may be delivered. If so, the shards must get
    /// the result of [`PeerLink::take_status_change`] first.
    pub fn receive(&mut self, class: TrafficClass, header: PacketHeader, now: Millis) -> bool {
        if (header.boot, header.number) <= (self.peer.boot, self.incoming[class as usize].number) {
            return false;
        }
        let was_up = self.is_up();
        if header.boot > self.peer.boot {
            self.peer = PacketHeader { boot: header.boot, ..PacketHeader::default() };
            self.incoming = [IncomingPackets::default(); 2];
        }
        let incoming = IncomingPackets { number: header.number, heard_at: now, is_working: true };
        let has_gap = std::mem::replace(&mut self.incoming[class as usize], incoming).number + 1 != header.number;
        let has_peer_lost = header.losses > self.peer.losses;
        // Control packets come in the order in which the peer's state has changed. A bulk packet may be far older.
        if has_peer_lost || header.losses == self.peer.losses && class == TrafficClass::Control {
            self.peer = header;
        }
        let hears = if self.incoming.iter().all(|incoming| incoming.is_working) { header.boot } else { 0 };
        if std::mem::replace(&mut self.own.hears, hears) != hears || has_gap {
            self.record_loss(was_up);
        } else if has_peer_lost {
            self.record_break(was_up);
        }
        if header.hears == self.own.boot {
            self.acknowledged = self.acknowledged.max(header.acknowledged);
        }
        if header.awaits_acknowledgement {
            self.outgoing[TrafficClass::Control as usize].ping_at = 0;
        }
        // Peer messages from before a loss that the shards have already been told of count as part of that loss.
        self.is_up() && header.losses == self.peer.losses
    }

    /// The next bulk packet that has arrived, or that a later one has shown to be lost.
    pub fn next_acknowledged(&mut self) -> Option<BulkTag> {
        self.in_flight.pop_front_if(|(number, _)| *number <= self.acknowledged).map(|(_, tag)| tag)
    }

    /// Records that a part of a long packet has come, so that the connection does not count as silent.
    pub fn record_progress(&mut self, class: TrafficClass, now: Millis) {
        self.incoming[class as usize].heard_at = now;
    }

    /// Gives up on the connections that have been silent for too long.
    pub fn tick(&mut self, now: Millis) {
        let is_silent = self.incoming.iter().all(|incoming| now > incoming.heard_at + SILENCE_MILLIS);
        for class in TrafficClass::ALL {
            if is_silent || now > self.incoming[class as usize].heard_at + BROKEN_MILLIS {
                self.lose_connection(class);
            }
        }
    }

    /// Records that the other node has closed all its connections.
    pub fn lose(&mut self) {
        for class in TrafficClass::ALL {
            self.lose_connection(class);
        }
    }

    pub fn lose_connection(&mut self, class: TrafficClass) {
        let was_up = self.is_up();
        self.incoming[class as usize].is_working = false;
        if std::mem::take(&mut self.own.hears) != 0 {
            self.record_loss(was_up);
        }
    }

    fn record_loss(&mut self, was_up: bool) {
        self.own.losses += 1;
        self.record_break(was_up);
    }

    fn record_break(&mut self, was_up: bool) {
        self.has_status_change |= was_up || self.is_up();
        for outgoing in &mut self.outgoing {
            outgoing.ping_at = 0;
        }
    }

    /// If peer messages may have been lost or the link has gone up or down, returns whether the link [is
    /// up](PeerLink::is_up).
    pub fn take_status_change(&mut self) -> Option<bool> {
        std::mem::take(&mut self.has_status_change).then_some(self.is_up())
    }
}

#[cfg(test)]
mod tests {
    use super::TrafficClass::{Bulk, Control};
    use super::*;
    use crate::id::ShardId;

    /// Returns whether the packet's peer messages may be delivered.
    fn pass(class: TrafficClass, from: &mut PeerLink, to: &mut PeerLink, now: Millis) -> bool {
        to.receive(class, from.next_header(class, None, now), now)
    }

    /// Returns the change of status that each node has after the pings.
    fn exchange_pings(classes: &[TrafficClass], a: &mut PeerLink, b: &mut PeerLink, now: Millis) -> [Option<bool>; 2] {
        for class in classes.repeat(2) {
            pass(class, a, b, now);
            pass(class, b, a, now);
        }
        [a.take_status_change(), b.take_status_change()]
    }

    fn in_contact() -> (PeerLink, PeerLink) {
        let mut a = PeerLink::new(1);
        let mut b = PeerLink::new(1);
        assert_eq!(exchange_pings(&[Control], &mut a, &mut b, 0), [None; 2]);
        assert_eq!(exchange_pings(&[Bulk], &mut a, &mut b, 0), [Some(true); 2]);
        (a, b)
    }

    #[test]
    fn both_nodes_hear_of_a_lost_packet_and_it_cannot_come_late() {
        for class in TrafficClass::ALL {
            let (mut a, mut b) = in_contact();
            let lost = a.next_header(class, None, 1);
            assert!(pass(class, &mut a, &mut b, 1) && pass(Control, &mut b, &mut a, 1));
            assert_eq!((a.take_status_change(), b.take_status_change()), (Some(true), Some(true)));
            assert!(!b.receive(class, lost, 2));
        }
    }

    #[test]
    fn a_doubled_packet_counts_once_and_changes_no_status() {
        let (mut a, mut b) = in_contact();
        let header = a.next_header(Control, None, 1);
        assert_eq!(
            (b.receive(Control, header, 1), b.receive(Control, header, 1), b.take_status_change()),
            (true, false, None)
        );
    }

    #[test]
    fn a_cut_in_one_direction_takes_the_link_down_at_both_ends() {
        let (mut a, mut b) = in_contact();
        b.tick(SILENCE_MILLIS + 1);
        assert!(!pass(Control, &mut b, &mut a, SILENCE_MILLIS + 1));
        assert_eq!((a.take_status_change(), b.take_status_change()), (Some(false), Some(false)));
    }

    #[test]
    fn a_link_stays_down_for_as_long_as_one_of_its_connections_is_silent() {
        for (working, silent) in [(Control, Bulk), (Bulk, Control)] {
            let (mut a, mut b) = in_contact();
            assert_eq!(exchange_pings(&[working], &mut a, &mut b, BROKEN_MILLIS), [None; 2]);
            b.tick(BROKEN_MILLIS + 1);
            assert_eq!(exchange_pings(&[working], &mut a, &mut b, BROKEN_MILLIS + 1), [Some(false); 2]);
            assert_eq!(exchange_pings(&[silent], &mut a, &mut b, BROKEN_MILLIS + 2), [Some(true); 2]);
        }
    }

    #[test]
    fn messages_for_a_nodes_earlier_boot_do_not_count() {
        let (mut a, _) = in_contact();
        let mut b = PeerLink::new(2);
        assert!(!pass(Control, &mut a, &mut b, 1) && !pass(Bulk, &mut a, &mut b, 1));
    }

    #[test]
    fn a_bulk_packet_may_be_overtaken_but_not_by_the_report_of_a_loss() {
        let (mut a, mut b) = in_contact();
        let [first, second] = [(); 2].map(|()| a.next_header(Bulk, None, 1));
        assert!(pass(Control, &mut a, &mut b, 2) && b.receive(Bulk, first, 2));
        assert_eq!(b.take_status_change(), None);

        b.next_header(Control, None, 3);
        assert!(pass(Control, &mut b, &mut a, 3) && pass(Control, &mut a, &mut b, 3));
        assert_eq!(b.take_status_change(), Some(true));
        assert_eq!((b.receive(Bulk, second, 4), b.take_status_change()), (false, None));
    }

    #[test]
    fn a_bulk_packet_is_acknowledged_once_it_or_a_later_one_has_arrived() {
        let (mut a, mut b) = in_contact();
        let [lost, large] = [1, 2].map(|number| BulkTag { shard: ShardId(0), number, awaits_acknowledgement: true });
        a.next_header(Bulk, Some(lost), 1);
        pass(Control, &mut b, &mut a, 1);
        assert_eq!(a.next_acknowledged(), None);
        b.receive(Bulk, a.next_header(Bulk, Some(large), 2), 2);
        assert!(b.wants_ping(Control, 2));
        pass(Control, &mut b, &mut a, 2);
        assert_eq!([(); 3].map(|()| a.next_acknowledged()), [Some(lost), Some(large), None]);
    }

    #[test]
    fn the_link_of_a_stalled_node_is_down_though_it_stays_connected() {
        let (mut a, mut b) = in_contact();
        a.set_health(NodeHealth::Slow);
        assert_eq!(exchange_pings(&[Control], &mut a, &mut b, 1), [None; 2]);
        assert_eq!(b.peer_health(), Some(NodeHealth::Slow));
        a.set_health(NodeHealth::Stalled);
        assert_eq!(exchange_pings(&[Control], &mut a, &mut b, 2), [Some(false); 2]);
        assert!(a.is_connected() && b.is_connected());
        a.set_health(NodeHealth::Sound);
        assert_eq!(exchange_pings(&[Control], &mut a, &mut b, 3), [Some(true); 2]);
    }
}
