//! The nodes of a cluster, each a [`World`] of its own with a link to every other, on one clock.

use std::collections::BTreeMap;
use std::sync::mpsc;

use fastrand::Rng;
use springhare::broker::RecoveryLosses;
use springhare::catalog::{Change, FormatLevel, Members, Membership};
use springhare::cluster::{AdmissionRefusal, ClusterStatus, NodeStart, PING_MILLIS, PeerIntroduction, ShardEvent};
use springhare::command::{Answer, Callback};
use springhare::id::{Millis, NEVER, NodeId};

use super::links::Links;
use super::network::Network;
use crate::disk::Drive;
use crate::world::World;

/// One simulated member: its shards and disks, its links, and the faults that it is under.
pub struct Node {
    pub world: World,
    pub node_start: NodeStart,
    /// `None` for a single node.
    pub introduction: Option<PeerIntroduction>,
    /// The token of the start with which each other node has been let in.
    admitted: BTreeMap<NodeId, u64>,
    /// Only a node with an older copy of its directory may be refused. It then stops.
    pub has_older_copy: bool,
    pub refusal: Option<AdmissionRefusal>,
    pub may_fail: bool,
    pub failure: Option<String>,
    pub links: Links,
    ready_shards: usize,
    pub is_ready: bool,
    pub frozen_until: Millis,
    pub stalls: Stalls,
    /// By shard: when its disk gets to what it has been asked, or `NEVER` if it is idle.
    disks_due: Vec<Millis>,
}

/// What holds up a node whose process runs.
#[derive(Default)]
pub struct Stalls {
    /// A shard that takes no turn, and until when.
    pub shard: Option<(usize, Millis)>,
    /// Until then the node's disk neither fails nor answers.
    pub disk_until: Millis,
    pub disk_latency_millis: u64,
}

/// How the other nodes learn of a crash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    /// They see their connections close at once, as when a process is killed on a host that lives on.
    Noticed,
    /// They only stop hearing from the node, as after a power cut.
    Silent,
}

/// A node's logs, and what it keeps beside them.
pub struct Directory(Vec<Drive>, NodeStart);

impl Node {
    /// Starts a single node on a new disk.
    fn new(node: NodeId, level: FormatLevel, now: Millis, random: &mut Rng) -> Self {
        let mut world = World::new(random.u64(..));
        world.now = now;
        world.memory_bytes = [4 << 10, 64 << 10, 64 << 20][random.usize(..3)];
        let shards = random.usize(1..=2);
        world.start(shards, u64::MAX).unwrap();
        Self {
            world,
            node_start: NodeStart { node, boot: 0, token: 0, level, address: String::new(), logs: 0, founding: None },
            introduction: None,
            admitted: BTreeMap::new(),
            has_older_copy: false,
            refusal: None,
            may_fail: false,
            failure: None,
            links: Links::new(node, 0, shards),
            ready_shards: 0,
            is_ready: true,
            frozen_until: 0,
            stalls: Stalls::default(),
            disks_due: vec![NEVER; shards],
        }
    }

    /// Copies the data directory as a snapshot of the node's file system would.
    pub fn copy_directory(&self) -> Directory {
        let mut drives = self.world.drives.clone();
        for drive in &mut drives {
            drive.disk.crash();
        }
        Directory(drives, self.node_start.clone())
    }

    /// Returns the directory that the node had before.
    pub fn swap_directory(&mut self, Directory(drives, node_start): Directory) -> Directory {
        Directory(
            std::mem::replace(&mut self.world.drives, drives),
            std::mem::replace(&mut self.node_start, node_start),
        )
    }

    pub fn remove_other_members(&mut self) -> RecoveryLosses {
        self.world.remove_other_members(self.node_start.node)
    }

    pub fn is_running(&self) -> bool {
        !self.world.shards.is_empty()
    }

    pub fn boot(&self) -> u64 {
        self.node_start.boot
    }

    pub fn start(&mut self) {
        self.node_start.boot += 1;
        self.node_start.token = self.world.random.u64(..);
        self.introduction = self.world.start_member(&self.node_start);
        self.node_start.logs = self.world.shards.len();
        self.node_start.founding = None;
        self.links = Links::new(self.node_start.node, self.node_start.boot, self.node_start.logs);
        self.disks_due = vec![NEVER; self.node_start.logs];
    }

    pub fn crash(&mut self) {
        self.world.cut_power();
        self.stalls = Stalls::default();
        self.is_ready = false;
        self.frozen_until = 0;
        self.admitted.clear();
        self.ready_shards = 0;
    }

    pub fn membership<T>(&mut self, read: impl FnOnce(&Membership) -> T) -> T {
        read(self.world.shards[0].broker.operator().catalog().membership().unwrap())
    }

    pub fn propose(&mut self, change: Change) -> mpsc::Receiver<Answer> {
        let (tell, answer) = mpsc::channel();
        self.world.shards[0].broker.operator().propose(change, Callback::new(move |answer| _ = tell.send(answer)));
        answer
    }

    pub fn cluster_status(&mut self) -> ClusterStatus {
        self.world.shards[0].broker.operator().cluster_status().unwrap()
    }

    /// Lets the shards run before the links have told them anything, as threads may after a freeze.
    pub fn run_ahead_of_links(&mut self, network: &mut Network) {
        let now = self.world.now;
        for shard in &mut self.world.shards {
            shard.broker.set_time(now);
        }
        for index in 0..self.world.shards.len() {
            self.turn(index);
        }
        self.links.flush(network, now, &mut self.world.random);
    }

    /// Each shard that has something to do may take a turn. Returns when there is next something to do.
    fn step(&mut self, members: &[NodeId], network: &mut Network) -> Millis {
        let now = self.world.now;
        for shard in &mut self.world.shards {
            shard.broker.set_time(now);
        }
        if self.introduction.is_some() {
            self.links.run(members, now);
        }
        for index in 0..self.world.shards.len() {
            if self.deadline(index) <= now {
                self.turn(index);
            }
        }
        self.links.flush(network, now, &mut self.world.random);
        (0..self.world.shards.len()).map(|index| self.deadline(index)).fold(now + PING_MILLIS / 2, Millis::min)
    }

    fn disk_deadline(&self, index: usize) -> Millis {
        self.disks_due[index].max(self.stalls.disk_until)
    }

    fn deadline(&self, index: usize) -> Millis {
        let shard = &self.world.shards[index];
        let has_input = !self.links.mailboxes[index].is_empty() || self.is_ready && !shard.input.is_empty();
        let due = if has_input || shard.awaits_batches() { 0 } else { shard.broker.next_deadline().unwrap_or(NEVER) };
        let stalled_until = self.stalls.shard.filter(|(stalled, _)| *stalled == index).map_or(0, |(_, until)| until);
        due.min(self.disk_deadline(index)).max(stalled_until)
    }

    fn turn(&mut self, index: usize) {
        let now = self.world.now;
        // A slow disk does all that it has been asked at once, so that nothing waits for it twice.
        while now >= self.disk_deadline(index) {
            self.world.work_disk(index);
            if self.stalls.disk_latency_millis == 0 || !self.world.shards[index].awaits_disk() {
                self.disks_due[index] = NEVER;
            }
        }
        for from in 0..self.world.shards.len() {
            self.world.carry(from, index);
        }
        for event in self.links.mailboxes[index].drain(..) {
            self.world.shards[index].broker.accept_link_event(event);
        }
        self.world.turn(index);
        if self.world.shards[index].awaits_disk() {
            self.disks_due[index] = self.disks_due[index].min(now + self.stalls.disk_latency_millis);
        }
        while let Some(event) = self.world.shards[index].broker.take_shard_event() {
            match event {
                ShardEvent::Packet(packet) => self.links.send(packet, now),
                ShardEvent::Running(shard, disk) => self.links.detector.take_answer(shard, disk),
                ShardEvent::Ready => {
                    self.ready_shards += 1;
                    self.is_ready = self.ready_shards == self.world.shards.len();
                }
                ShardEvent::Members(_) => {}
                ShardEvent::Failed(reason) if self.may_fail => self.failure = Some(reason),
                ShardEvent::Failed(reason) => panic!("{reason}"),
            }
        }
    }
}

/// All nodes of a simulated cluster, with their network and their clock.
pub struct Nodes {
    pub random: Rng,
    pub now: Millis,
    pub all: BTreeMap<NodeId, Node>,
    pub network: Network,
    /// The format level of the next node that is added.
    pub level_of_next: FormatLevel,
}

impl Nodes {
    /// Begins with one node, which is in no cluster yet.
    pub fn single(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = World::new(0).now;
        let all = BTreeMap::from([(NodeId(1), Node::new(NodeId(1), FormatLevel::LATEST, now, &mut random))]);
        Self { random, now, all, network: Network::default(), level_of_next: FormatLevel::LATEST }
    }

    /// Kills the single node, and starts it as the founder of a cluster.
    pub fn found(&mut self, level: FormatLevel) {
        let mut members = Members::default();
        let founder = self.node(members.add("1".into(), String::new(), 0).unwrap());
        let shards = founder.world.shards.len();
        founder.crash();
        // A founder first opens its data as a single node, to see whether it has any.
        founder.world.start(shards, u64::MAX).unwrap();
        founder.crash();
        founder.node_start.level = level;
        founder.node_start.founding = Some(members);
        founder.start();
    }

    /// Starts a member on a new disk.
    pub fn add(&mut self, id: NodeId) {
        let mut node = Node::new(id, self.level_of_next, self.now, &mut self.random);
        node.crash();
        node.start();
        self.all.insert(id, node);
    }

    /// Breaks the connections between two nodes, which both notice at once.
    pub fn disconnect(&mut self, one: NodeId, other: NodeId) {
        for (node, peer) in [(one, other), (other, one)] {
            self.node(node).links.lose(peer);
        }
    }

    /// Has each running node admit or refuse the nodes that have started since it last saw them, before it reads their
    /// packets.
    fn check_introductions(&mut self) {
        let running = self.all.iter().filter(|(_, node)| node.is_running());
        let mut unchecked = Vec::new();
        for (checker, node) in running.clone().filter(|(_, node)| self.now >= node.frozen_until) {
            for (id, peer) in running.clone() {
                let token = peer.node_start.token;
                if id != checker && node.admitted.get(id) != Some(&token) {
                    unchecked.push((*checker, *id, token, peer.introduction.clone().unwrap()));
                }
            }
        }
        for (checker, peer, token, introduction) in unchecked {
            let Some(shard) = self.node(checker).world.shards.first_mut() else { continue };
            match shard.broker.operator().admission_refusal(&introduction) {
                None => _ = self.node(checker).admitted.insert(peer, token),
                Some(refusal) => {
                    assert!(self.node(peer).has_older_copy, "{checker:?} refuses {peer:?}: {refusal:?}");
                    self.node(peer).refusal = Some(refusal);
                    self.crash(peer, Crash::Noticed);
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

    pub fn crash(&mut self, victim: NodeId, crash: Crash) {
        self.node(victim).crash();
        self.network.close_connections_of(victim);
        if crash == Crash::Noticed {
            for node in self.all.values_mut() {
                node.links.lose(victim);
            }
        }
    }

    /// Lets time pass until something happens, but for at most `most_millis`.
    pub fn step(&mut self, most_millis: u64) {
        self.check_introductions();
        self.network.drain_send_buffers(self.now, &mut self.random);
        while let Some(packet) = self.network.receive(self.now) {
            if let Some(node) = self.all.get_mut(&packet.connection.to).filter(|node| node.is_running()) {
                node.links.unread.push(packet);
            }
        }
        let ids = Vec::from_iter(self.all.keys().copied());
        let mut next = self.now + most_millis;
        for node in self.all.values_mut() {
            node.world.now = self.now;
            if node.is_running() && self.now >= node.frozen_until {
                next = next.min(node.step(&ids, &mut self.network));
            }
        }
        self.now =
            self.network.next_event().map_or(next, |event| next.min(event)).max(self.now + self.random.u64(1..3));
    }
}
