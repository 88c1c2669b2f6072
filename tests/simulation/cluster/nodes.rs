//! The nodes of a cluster, each a [`World`] of its own with a link to every other, on one clock.

use std::collections::BTreeMap;
use std::sync::mpsc;

use fastrand::Rng;
use springhare::broker::Losses;
use springhare::catalog::{Change, Level, Members, Roster};
use springhare::cluster::{self, BulkTag, Introduction, Link, Mail, News, Objection, PING_MILLIS, Seat, TrafficClass};
use springhare::command::{Answer, Callback};
use springhare::id::{Millis, NodeId};

use super::network::{Network, Packet};
use crate::disk::Drive;
use crate::world::World;

pub struct Node {
    pub world: World,
    pub seat: Seat,
    /// `None` for a single node.
    pub introduction: Option<Introduction>,
    /// The token of the start with which each other node has been let in.
    admitted: BTreeMap<NodeId, u64>,
    /// Only a node with an older copy of its directory may be refused. It then stops.
    pub has_older_copy: bool,
    pub refusal: Option<Objection>,
    pub may_fail: bool,
    pub failure: Option<String>,
    links: BTreeMap<NodeId, Link>,
    ready_shards: usize,
    pub is_ready: bool,
    pub frozen_until: Millis,
    /// Its disk neither fails nor answers.
    pub is_disk_stuck: bool,
    /// The packets that have come while it was frozen.
    unread: Vec<Packet>,
}

/// A node's logs, and what it keeps beside them.
pub struct Directory(Vec<Drive>, Seat);

impl Node {
    /// As a single node that has just started on a new disk.
    fn new(node: NodeId, level: Level, now: Millis, random: &mut Rng) -> Self {
        let mut world = World::new(random.u64(..));
        world.now = now;
        world.memory_bytes = [4 << 10, 64 << 10, 64 << 20][random.usize(..3)];
        world.start(random.usize(1..=2), u64::MAX).unwrap();
        Self {
            world,
            seat: Seat { node, boot: 0, token: 0, level, address: String::new(), logs: 0, founding: None },
            introduction: None,
            admitted: BTreeMap::new(),
            has_older_copy: false,
            refusal: None,
            may_fail: false,
            failure: None,
            links: BTreeMap::new(),
            ready_shards: 0,
            is_ready: true,
            frozen_until: 0,
            is_disk_stuck: false,
            unread: Vec::new(),
        }
    }

    /// As a snapshot of its file system would have it.
    pub fn copy_directory(&self) -> Directory {
        let mut drives = self.world.drives.clone();
        drives.iter_mut().for_each(|drive| drive.disk.crash());
        Directory(drives, self.seat.clone())
    }

    /// Returns the directory that it had.
    pub fn swap_directory(&mut self, Directory(drives, seat): Directory) -> Directory {
        Directory(std::mem::replace(&mut self.world.drives, drives), std::mem::replace(&mut self.seat, seat))
    }

    pub fn go_on_alone(&mut self) -> Losses {
        self.world.go_on_alone(self.seat.node)
    }

    pub fn is_running(&self) -> bool {
        !self.world.shards.is_empty()
    }

    pub fn boot(&self) -> u64 {
        self.seat.boot
    }

    pub fn start(&mut self) {
        (self.seat.boot, self.seat.token) = (self.seat.boot + 1, self.world.random.u64(..));
        self.introduction = self.world.start_member(&self.seat);
        (self.seat.logs, self.seat.founding) = (self.world.shards.len(), None);
    }

    pub fn crash(&mut self) {
        self.world.cut_power();
        (self.links, self.unread, self.is_ready, self.frozen_until) = Default::default();
        (self.admitted, self.ready_shards) = Default::default();
    }

    pub fn roster<T>(&mut self, read: impl FnOnce(&Roster) -> T) -> T {
        read(self.world.shards[0].broker.operator().catalog().roster().unwrap())
    }

    pub fn propose(&mut self, change: Change) -> mpsc::Receiver<Answer> {
        let (tell, answer) = mpsc::channel();
        self.world.shards[0].broker.operator().propose(change, Callback::new(move |answer| _ = tell.send(answer)));
        answer
    }

    fn pass_on_news(&mut self, of: NodeId) {
        if let Some(is_up) = self.links.get_mut(&of).and_then(Link::take_news) {
            self.world.shards.iter_mut().for_each(|shard| shard.broker.accept_mail(Mail::Contact(of, is_up)));
        }
        while let Some(tag) = self.links.get_mut(&of).and_then(Link::next_acknowledged) {
            self.world.shards[tag.shard.index()].broker.accept_mail(Mail::Acknowledged(of, tag.number));
        }
    }

    fn read_packets(&mut self, now: Millis) {
        for Packet { from, class, head, letters, .. } in std::mem::take(&mut self.unread) {
            let counts = self.links.get_mut(&from).is_some_and(|link| link.receive(class, head, now));
            self.pass_on_news(from);
            for (shard, mail) in cluster::sort(from, letters, self.world.shards.len()).filter(|_| counts) {
                self.world.shards[shard.index()].broker.accept_mail(mail);
            }
        }
    }

    /// Lets the shards run before the links have told them anything, as threads may after a freeze.
    pub fn run_ahead_of_links(&mut self, network: &mut Network) {
        let now = self.world.now;
        self.world.shards.iter_mut().for_each(|shard| shard.broker.set_time(now));
        (0..self.world.shards.len()).for_each(|index| self.turn(index, network));
    }

    /// The shards get what is unread only after the news that its sender is gone. Returns whether there was any.
    pub fn read_late(&mut self, sender: NodeId) -> bool {
        self.pass_on_news(sender);
        let late = Vec::from_iter(self.unread.extract_if(.., |it| it.from == sender));
        for (shard, mail) in late.iter().flat_map(|it| cluster::sort(sender, it.letters.clone(), 1)) {
            self.world.shards[shard.index()].broker.accept_mail(mail);
        }
        late.iter().any(|it| !it.letters.is_empty())
    }

    fn send(&mut self, to: NodeId, class: TrafficClass, tag: Option<BulkTag>, letters: Vec<u8>, network: &mut Network) {
        if let Some(link) = self.links.get_mut(&to) {
            let packet = Packet {
                from: self.seat.node,
                to,
                class,
                head: link.stamp(class, tag, self.world.now),
                letters: letters.into(),
            };
            network.send(packet, self.world.now, &mut self.world.random);
        }
    }

    /// Each shard that has something to do may take a turn. Returns when there is next something to do.
    fn step(&mut self, others: &[NodeId], network: &mut Network) -> Millis {
        let (now, has_mail) = (self.world.now, !self.unread.is_empty());
        self.world.shards.iter_mut().for_each(|shard| shard.broker.set_time(now));
        for other in others.iter().filter(|other| **other != self.seat.node) {
            self.links.entry(*other).or_insert_with(|| Link::new(self.seat.boot));
        }
        self.read_packets(now);
        for other in Vec::from_iter(self.links.keys().copied()) {
            self.links.entry(other).and_modify(|link| link.tick(now));
            self.pass_on_news(other);
            for class in TrafficClass::ALL {
                if self.links[&other].wants_ping(class, now) {
                    self.send(other, class, None, Vec::new(), network);
                }
            }
        }
        for index in 0..self.world.shards.len() {
            if has_mail || self.deadline(index) <= now {
                self.turn(index, network);
            }
        }
        (0..self.world.shards.len()).map(|index| self.deadline(index)).fold(now + PING_MILLIS / 2, Millis::min)
    }

    fn deadline(&self, index: usize) -> Millis {
        let shard = &self.world.shards[index];
        let is_busy = shard.awaits_disk() || shard.awaits_batches() || self.is_ready && !shard.input.is_empty();
        if is_busy { 0 } else { shard.broker.next_deadline().unwrap_or(Millis::MAX) }
    }

    fn turn(&mut self, index: usize, network: &mut Network) {
        if !self.is_disk_stuck {
            self.world.work_disk(index);
        }
        (0..self.world.shards.len()).for_each(|from| _ = self.world.carry(from, index));
        self.world.turn(index);
        while let Some(news) = self.world.shards[index].broker.take_news() {
            match news {
                News::Packet(packet) => self.send(packet.to, packet.class(), packet.bulk, packet.letters, network),
                News::Ready => {
                    self.ready_shards += 1;
                    self.is_ready = self.ready_shards == self.world.shards.len();
                }
                News::Members(_) | News::Running(..) => {}
                News::Failed(reason) if self.may_fail => self.failure = Some(reason),
                News::Failed(reason) => panic!("{reason}"),
            }
        }
    }
}

pub struct Nodes {
    pub random: Rng,
    pub now: Millis,
    pub all: BTreeMap<NodeId, Node>,
    pub network: Network,
    /// That of the next node that is added.
    pub level_of_next: Level,
}

impl Nodes {
    /// With one node, which is in no cluster yet.
    pub fn single(seed: u64) -> Self {
        let (mut random, now) = (Rng::with_seed(seed), World::new(0).now);
        let all = BTreeMap::from([(NodeId(1), Node::new(NodeId(1), Level::LATEST, now, &mut random))]);
        Self { random, now, all, network: Network::default(), level_of_next: Level::LATEST }
    }

    /// Kills the single node, and starts it as the founder of a cluster.
    pub fn found(&mut self, level: Level) {
        let mut members = Members::default();
        let founder = self.node(members.add("1".into(), String::new(), 0).unwrap());
        let shards = founder.world.shards.len();
        founder.crash();
        // A founder first opens its data as a single node, to see whether it has any.
        founder.world.start(shards, u64::MAX).unwrap();
        founder.crash();
        (founder.seat.level, founder.seat.founding) = (level, Some(members));
        founder.start();
    }

    /// Starts a member on a new disk.
    pub fn add(&mut self, id: NodeId) {
        let mut node = Node::new(id, self.level_of_next, self.now, &mut self.random);
        node.crash();
        node.start();
        self.all.insert(id, node);
    }

    /// The connections between the two break, and both notice at once.
    pub fn hang_up_on(&mut self, one: NodeId, other: NodeId) {
        for (node, peer) in [(one, other), (other, one)] {
            self.node(node).links.entry(peer).and_modify(Link::lose);
        }
    }

    /// Each node that runs decides on those that have started since it last saw them, before it reads their packets.
    fn check_introductions(&mut self) {
        let running = self.all.iter().filter(|(_, node)| node.is_running());
        let mut unchecked = Vec::new();
        for (judge, node) in running.clone().filter(|(_, node)| self.now >= node.frozen_until) {
            let new = running.clone().filter(|(id, it)| *id != judge && node.admitted.get(id) != Some(&it.seat.token));
            unchecked.extend(new.map(|(id, it)| (*judge, *id, it.seat.token, it.introduction.clone().unwrap())));
        }
        for (judge, peer, token, introduction) in unchecked {
            let Some(shard) = self.node(judge).world.shards.first_mut() else { continue };
            match shard.broker.operator().objection_to(&introduction) {
                None => _ = self.node(judge).admitted.insert(peer, token),
                Some(objection) => {
                    assert!(self.node(peer).has_older_copy, "{judge:?} refuses {peer:?}: {objection:?}");
                    self.node(peer).refusal = Some(objection);
                    self.crash(peer, true);
                }
            }
        }
    }

    pub fn node(&mut self, node: NodeId) -> &mut Node {
        self.all.get_mut(&node).unwrap()
    }

    pub fn any(&mut self, fits: impl Fn(&Node) -> bool) -> Option<NodeId> {
        self.random.choice(Vec::from_iter(self.all.iter().filter(|(_, node)| fits(node)).map(|(id, _)| *id)))
    }

    /// The others notice at once if `hangs_up`, as when a process is killed on a host that lives on.
    pub fn crash(&mut self, victim: NodeId, hangs_up: bool) {
        self.node(victim).crash();
        self.all.values_mut().filter_map(|node| node.links.get_mut(&victim).filter(|_| hangs_up)).for_each(Link::lose);
    }

    /// Lets time pass until something happens, but for at most `most_millis`.
    pub fn step(&mut self, most_millis: u64) {
        self.check_introductions();
        while let Some(packet) = self.network.receive(self.now) {
            self.all
                .get_mut(&packet.to)
                .filter(|node| node.is_running())
                .into_iter()
                .for_each(|it| it.unread.push(packet.clone()));
        }
        let (ids, mut next) = (Vec::from_iter(self.all.keys().copied()), self.now + most_millis);
        for node in self.all.values_mut() {
            node.world.now = self.now;
            if node.is_running() && self.now >= node.frozen_until {
                next = next.min(node.step(&ids, &mut self.network));
            }
        }
        self.now =
            self.network.next_arrival().map_or(next, |arrival| next.min(arrival)).max(self.now + self.random.u64(1..3));
    }
}
