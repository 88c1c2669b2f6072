//! Does what the links' thread does in a real node: runs a [`PeerLink`] to every other node and the [`StallDetector`],
//! and leaves events for the shards.

use std::collections::BTreeMap;

use fastrand::Rng;
use springhare::cluster::{self, BulkTag, LinkEvent, NodeHealth, PeerLink, StallDetector, TrafficClass};
use springhare::id::{Millis, NodeId};

use super::network::{Connection, Network, SimulatedPacket};

/// One simulated node's links to the others.
pub struct Links {
    me: NodeId,
    boot: u64,
    links: BTreeMap<NodeId, PeerLink>,
    pub detector: StallDetector,
    pub health: NodeHealth,
    /// The packets that have come while the node was frozen.
    pub unread: Vec<SimulatedPacket>,
    /// By shard.
    pub mailboxes: Vec<Vec<LinkEvent>>,
    /// The packets that the network has yet to be given.
    unsent: Vec<SimulatedPacket>,
}

impl Links {
    pub fn new(me: NodeId, boot: u64, shards: usize) -> Self {
        Self {
            me,
            boot,
            links: BTreeMap::new(),
            detector: StallDetector::new(shards, springhare::limits::BODY_BYTES),
            health: NodeHealth::Sound,
            unread: Vec::new(),
            mailboxes: (0..shards).map(|_| Vec::new()).collect(),
            unsent: Vec::new(),
        }
    }

    pub fn lose(&mut self, peer: NodeId) {
        if let Some(link) = self.links.get_mut(&peer) {
            link.lose();
        }
    }

    /// Reads what has come, notices silence and stalls, and sends the pings that are due.
    pub fn run(&mut self, members: &[NodeId], now: Millis) {
        let me = self.me;
        let peers = members.iter().filter(|member| **member != me);
        for peer in peers.clone() {
            self.links.entry(*peer).or_insert_with(|| PeerLink::new(self.boot));
        }
        for packet in std::mem::take(&mut self.unread) {
            self.read(packet, now);
        }
        self.health = self.detector.tick(now, peers.map(|peer| self.links[peer].peer_health()));
        while let Some(shard) = self.detector.next_probe() {
            self.mailboxes[shard.index()].push(LinkEvent::Probe);
        }
        for peer in Vec::from_iter(self.links.keys().copied()) {
            let link = self.links.get_mut(&peer).unwrap();
            link.tick(now);
            link.set_health(self.health);
            self.report_status(peer);
            for class in TrafficClass::ALL {
                if self.links[&peer].wants_ping(class, now) {
                    self.enqueue(peer, class, None, Vec::new(), now);
                }
            }
        }
    }

    fn read(&mut self, packet: SimulatedPacket, now: Millis) {
        let Connection { from, class, .. } = packet.connection;
        let Some(link) = self.links.get_mut(&from) else { return };
        let Some(header) = packet.header else { return link.record_progress(class, now) };
        let counts = link.receive(class, header, now);
        self.report_status(from);
        if counts {
            self.deliver(packet);
        }
    }

    /// Gives the shards the unread packets of `sender` only after the report that the link to it is down. Returns
    /// whether those packets held any peer message.
    pub fn read_late(&mut self, sender: NodeId) -> bool {
        self.report_status(sender);
        let late = Vec::from_iter(self.unread.extract_if(.., |packet| packet.connection.from == sender));
        let has_messages = late.iter().any(|packet| !packet.messages.is_empty());
        for packet in late {
            self.deliver(packet);
        }
        has_messages
    }

    fn deliver(&mut self, packet: SimulatedPacket) {
        for (shard, event) in cluster::split_by_shard(packet.connection.from, packet.messages, self.mailboxes.len()) {
            self.mailboxes[shard.index()].push(event);
        }
    }

    fn report_status(&mut self, peer: NodeId) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        if let Some(is_up) = link.take_status_change() {
            for mailbox in &mut self.mailboxes {
                mailbox.push(LinkEvent::StatusChanged(peer, is_up));
            }
        }
        while let Some(tag) = link.next_acknowledged() {
            self.mailboxes[tag.shard.index()].push(LinkEvent::Acknowledged(peer, tag.number));
        }
    }

    pub fn send(&mut self, packet: cluster::PeerPacket, now: Millis) {
        self.enqueue(packet.to, packet.class(), packet.bulk, packet.messages.slices().concat(), now);
    }

    fn enqueue(&mut self, to: NodeId, class: TrafficClass, tag: Option<BulkTag>, messages: Vec<u8>, now: Millis) {
        if let Some(link) = self.links.get_mut(&to) {
            let connection = Connection { from: self.me, to, class };
            let header = Some(link.next_header(class, tag, now));
            self.unsent.push(SimulatedPacket { connection, header, messages: messages.into() });
        }
    }

    pub fn flush(&mut self, network: &mut Network, now: Millis, random: &mut Rng) {
        for packet in self.unsent.drain(..) {
            network.send(packet, now, random);
        }
    }
}
