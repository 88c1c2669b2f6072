//! What the links' thread does in a real node: it runs a [`Link`] to every other node and the [`StallDetector`], and
//! leaves mail for the shards.

use std::collections::BTreeMap;

use fastrand::Rng;
use springhare::cluster::{self, BulkTag, Link, LinkEvent, NodeHealth, StallDetector, TrafficClass};
use springhare::id::{Millis, NodeId};

use super::network::{Connection, Network, Packet};

pub struct Links {
    me: NodeId,
    boot: u64,
    links: BTreeMap<NodeId, Link>,
    pub detector: StallDetector,
    pub health: NodeHealth,
    /// The packets that have come while the node was frozen.
    pub unread: Vec<Packet>,
    /// By shard.
    pub mailboxes: Vec<Vec<LinkEvent>>,
    /// The packets that the network has yet to be given.
    unsent: Vec<Packet>,
}

impl Links {
    pub fn new(me: NodeId, boot: u64, shards: usize) -> Self {
        let (links, health, unread, unsent) = Default::default();
        let (detector, mailboxes) = (StallDetector::new(shards), (0..shards).map(|_| Vec::new()).collect());
        Self { me, boot, links, detector, health, unread, mailboxes, unsent }
    }

    pub fn lose(&mut self, peer: NodeId) {
        self.links.entry(peer).and_modify(Link::lose);
    }

    /// Reads what has come, notices silence and stalls, and sends the pings that are due.
    pub fn run(&mut self, members: &[NodeId], now: Millis) {
        let me = self.me;
        let peers = members.iter().filter(|member| **member != me);
        for peer in peers.clone() {
            self.links.entry(*peer).or_insert_with(|| Link::new(self.boot));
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
            self.pass_on_news(peer);
            for class in TrafficClass::ALL {
                if self.links[&peer].wants_ping(class, now) {
                    self.stamp(peer, class, None, Vec::new(), now);
                }
            }
        }
    }

    fn read(&mut self, packet: Packet, now: Millis) {
        let Connection { from, class, .. } = packet.connection;
        let Some(link) = self.links.get_mut(&from) else { return };
        let Some(head) = packet.head else { return link.note_progress(class, now) };
        let counts = link.receive(class, head, now);
        self.pass_on_news(from);
        if counts {
            self.deliver(packet);
        }
    }

    /// The shards get what is unread only after the news that its sender is gone. Returns whether there was any.
    pub fn read_late(&mut self, sender: NodeId) -> bool {
        self.pass_on_news(sender);
        let late = Vec::from_iter(self.unread.extract_if(.., |it| it.connection.from == sender));
        let has_letters = late.iter().any(|it| !it.letters.is_empty());
        late.into_iter().for_each(|packet| self.deliver(packet));
        has_letters
    }

    fn deliver(&mut self, packet: Packet) {
        for (shard, mail) in cluster::sort(packet.connection.from, packet.letters, self.mailboxes.len()) {
            self.mailboxes[shard.index()].push(mail);
        }
    }

    fn pass_on_news(&mut self, peer: NodeId) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        if let Some(is_up) = link.take_news() {
            self.mailboxes.iter_mut().for_each(|mailbox| mailbox.push(LinkEvent::Contact(peer, is_up)));
        }
        while let Some(tag) = link.next_acknowledged() {
            self.mailboxes[tag.shard.index()].push(LinkEvent::Acknowledged(peer, tag.number));
        }
    }

    pub fn send(&mut self, packet: cluster::Packet, now: Millis) {
        self.stamp(packet.to, packet.class(), packet.bulk, packet.letters, now);
    }

    fn stamp(&mut self, to: NodeId, class: TrafficClass, tag: Option<BulkTag>, letters: Vec<u8>, now: Millis) {
        if let Some(link) = self.links.get_mut(&to) {
            let (connection, head) = (Connection { from: self.me, to, class }, Some(link.stamp(class, tag, now)));
            self.unsent.push(Packet { connection, head, letters: letters.into() });
        }
    }

    pub fn flush(&mut self, network: &mut Network, now: Millis, random: &mut Rng) {
        self.unsent.drain(..).for_each(|packet| network.send(packet, now, random));
    }
}
