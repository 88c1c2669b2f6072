//! One run of the simulation, from the founding of its cluster, through rounds of random faults, to the drained queues.

use std::collections::BTreeSet;

use springhare::catalog::{Change, ClusterChange, FormatLevel, QueuePlacement};
use springhare::command::Answer;
use springhare::id::{NodeId, QueueId};
use wire::amqp091::Method::*;
use wire::value::{Table, TableBuf, Value};

use super::amqp10_user::Amqp10User;
use super::message_ledger::{Amqp10Counts, Check, LATER, MessageLedger, QUEUES};
use super::network::FaultRates;
use super::nodes::{Crash, Nodes, Stalls};
use super::stalls::StalledPart;
use super::streams::StreamClients;
use super::user::User;
use crate::client::declare;
use crate::mqtt::Fleet;
use crate::streams::STREAMS;

const RUNS: u64 = 24;
/// What has not happened after this long in a healthy cluster never will.
const WAIT_TIMEOUT_MILLIS: u64 = 40_000;
const TARGETS: [&str; 7] = ["orders", "orders", "orders", "payments", "passage", "classic", LATER];
const SOURCES: [&str; 4] = ["orders", "payments", "landing", "classic"];

/// A simulated cluster with its clients, and the ledger that checks what they see.
pub struct Run {
    pub nodes: Nodes,
    pub users: Vec<User>,
    amqp10_users: Vec<Amqp10User>,
    pub ledger: MessageLedger,
    pub streams: StreamClients,
    pub fleet: Option<Fleet>,
    connections: usize,
}

impl Run {
    fn with(nodes: Nodes) -> Self {
        Self {
            nodes,
            users: Vec::new(),
            amqp10_users: Vec::new(),
            ledger: MessageLedger::default(),
            streams: StreamClients::default(),
            fleet: None,
            connections: 0,
        }
    }

    /// Builds a cluster at rest, with its queues. Its founder has `level`, and each other node that level or the
    /// latest.
    pub fn of_level(seed: u64, size: usize, level: FormatLevel) -> Result<Self, String> {
        let mut run = Self::with(Nodes::single(seed));
        run.nodes.found(level);
        // The queues of a cluster that grows get their replicas from snapshots.
        let before_queues = if run.nodes.random.u8(..4) == 0 { 1 } else { size };
        run.grow_to(before_queues, level)?;
        run.declare_queues()?;
        run.grow_to(size, level).map(|()| run)
    }

    /// Builds a cluster at rest from a single node that has been used and then killed.
    pub fn grown(seed: u64, size: usize) -> Result<Self, String> {
        let mut run = Self::with(Nodes::single(seed));
        run.declare_queues()?;
        run.use_single_node()?;
        run.declare_streams()?;
        run.use_streams(100)?;
        run.nodes.found(FormatLevel::LATEST);
        run.grow_to(size, FormatLevel::LATEST).map(|()| run)
    }

    fn grow_to(&mut self, size: usize, least_level: FormatLevel) -> Check {
        self.settle()?;
        for number in self.nodes.all.len() + 1..=size {
            self.nodes.level_of_next = if self.nodes.random.bool() { least_level } else { FormatLevel::LATEST };
            self.admit(&number.to_string())?;
        }
        self.nodes.level_of_next = FormatLevel::LATEST;
        self.settle()
    }

    fn admit(&mut self, name: &str) -> Check {
        let sponsor = self.nodes.any(|node| node.is_ready).ok_or("no node is ready")?;
        self.admit_through(sponsor, name)
    }

    /// Starts a node with an empty directory, unless the member `sponsor` refuses it.
    pub fn admit_through(&mut self, sponsor: NodeId, name: &str) -> Check {
        let disk = self.nodes.random.u64(..);
        self.nodes
            .node(sponsor)
            .membership(|membership| membership.check_admission(name, disk))
            .map_err(|refusal| refusal.to_string())?;
        self.decide(
            sponsor,
            Change::Cluster(ClusterChange::Admit { name: name.into(), address: String::new(), disk }),
        )?;
        let node = self
            .nodes
            .node(sponsor)
            .membership(|membership| membership.members().find(name))
            .ok_or("it was not admitted")?;
        self.nodes.add(node);
        Ok(())
    }

    pub fn name_of(&mut self, node: NodeId) -> String {
        self.nodes.node(node).membership(|membership| membership.members().name(node).to_owned())
    }

    pub fn hang_up_all(&mut self) -> Check {
        for user in &mut self.users {
            user.hang_up(&mut self.nodes.node(user.node).world);
        }
        for user in &mut self.amqp10_users {
            user.hang_up(&mut self.nodes.node(user.node).world);
        }
        self.streams.hang_up_all(&mut self.nodes);
        self.wait_until("the connections are gone", |run| {
            run.users.is_empty() && run.amqp10_users.is_empty() && run.streams.are_gone()
        })
    }

    pub fn decide(&mut self, node: NodeId, change: Change) -> Check {
        let answer = self.nodes.node(node).propose(change);
        self.wait_until("a change is made", |_| matches!(answer.try_recv(), Ok(Answer::Changed(_))))
    }

    fn declare_queues(&mut self) -> Check {
        let user = self.connect(NodeId(1));
        let quorum = TableBuf::default().with("x-queue-type", Value::text("quorum"));
        let quorum = quorum.with("x-delivery-limit", Value::I64(-1));
        let passing = [
            ("x-dead-letter-exchange", ""),
            ("x-dead-letter-routing-key", "landing"),
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        ];
        let passing =
            passing.into_iter().fold(quorum.clone(), |table, (name, text)| table.with(name, Value::text(text)));
        let client = &self.users[user].client;
        let world = &mut self.nodes.node(NodeId(1)).world;
        for queue in QUEUES {
            let arguments = match queue {
                "passage" => passing.clone().with("x-message-ttl", Value::I64(300)),
                "classic" => TableBuf::default(),
                _ => quorum.clone(),
            };
            client.send(world, declare(queue, true, arguments.as_table()));
        }
        let routing = TableBuf::default().with("x-delayed-type", Value::text("fanout"));
        client.send(
            world,
            ExchangeDeclare {
                exchange: LATER,
                kind: "x-delayed-message",
                passive: false,
                durable: true,
                auto_delete: false,
                internal: false,
                nowait: false,
                arguments: routing.as_table(),
            },
        );
        client.send(
            world,
            QueueBind { queue: "landing", exchange: LATER, routing_key: "", nowait: false, arguments: Table::EMPTY },
        );
        self.wait_until("the queues are declared", |run| run.users[user].heard.contains(&"QueueBindOk"))
    }

    /// Returns the new user's index in `users`, which holds until a user goes.
    pub fn connect(&mut self, node: NodeId) -> usize {
        self.connections += 1;
        self.users.push(User::connect(self.connections, node, self.nodes.node(node)));
        self.users.len() - 1
    }

    pub fn step(&mut self, most_millis: u64) -> Check {
        self.nodes.step(most_millis);
        for user in &mut self.users {
            match self.nodes.all.get_mut(&user.node).filter(|node| node.is_running() && node.boot() == user.boot) {
                Some(node) => user.read(&mut self.ledger, &mut node.world)?,
                None => user.is_gone = true,
            }
        }
        self.users.retain(|user| !user.is_gone);
        for user in &mut self.amqp10_users {
            match self.nodes.all.get_mut(&user.node).filter(|node| node.is_running() && node.boot() == user.boot) {
                Some(node) => user.exchange(&mut self.ledger, &mut node.world)?,
                None => user.is_gone = true,
            }
        }
        self.amqp10_users.retain(|user| !user.is_gone);
        self.fleet.as_mut().map_or(Ok(()), |fleet| fleet.exchange(&mut self.nodes))?;
        self.streams.read(&mut self.nodes)
    }

    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) -> Check {
        let deadline = self.nodes.now + WAIT_TIMEOUT_MILLIS;
        while !holds(self) {
            if self.nodes.now > deadline {
                return Err(format!("it never happened that {what}: {}", self.describe()));
            }
            self.step(100)?;
        }
        Ok(())
    }

    pub fn pass(&mut self, millis: u64) -> Check {
        let until = self.nodes.now + millis;
        self.wait_until("time passes", |run| run.nodes.now >= until)
    }

    fn describe(&mut self) -> String {
        let mut lines = Vec::from_iter(
            self.users
                .iter()
                .map(|user| format!("user on {:?}: {} open, {:?}", user.node, user.open.len(), user.heard.last())),
        );
        for user in &self.amqp10_users {
            lines.push(format!("AMQP 1.0 user on {:?}: {} open", user.node, user.open_publishes()));
        }
        for (id, node) in self.nodes.all.iter_mut().filter(|(_, node)| node.is_running()) {
            lines.push(format!(
                "{id:?}, ready: {}, {:?}",
                node.is_ready,
                node.world.shards[0].broker.operator().cluster_status()
            ));
            let groups = node.world.shards.iter_mut().flat_map(|shard| shard.broker.operator().groups(0).0);
            lines.extend(groups.map(|group| format!("    {group:?}")));
        }
        lines.extend(
            self.placements().iter().map(|placement| format!("{:?}: {:?}", placement.queue.handle.id, placement.hosts)),
        );
        lines.join("\n")
    }

    /// The queues' placements, as some running node has them.
    pub fn placements(&mut self) -> Vec<QueuePlacement> {
        let node = self.nodes.all.values_mut().filter(|node| node.is_running()).max_by_key(|node| node.is_ready);
        node.map(|node| node.membership(|membership| membership.placements().cloned().collect())).unwrap_or_default()
    }

    pub fn leader_of(&mut self, queue: QueueId) -> Option<NodeId> {
        self.nodes.all.iter_mut().find_map(|(id, node)| {
            node.world.shards.iter_mut().any(|shard| shard.broker.operator().queue(queue).is_some()).then_some(*id)
        })
    }

    /// Whether every node serves, and every queue runs with just the replicas that it should have, all up to date.
    fn is_settled(&mut self) -> bool {
        let size = self.nodes.all.len();
        let mut groups = Vec::new();
        for (id, node) in &mut self.nodes.all {
            let status = node.world.shards[0].broker.operator().cluster_status().unwrap();
            let is_whole = status.catalog.peers.len() == size
                && status.catalog.peers.iter().all(|peer| peer.is_voter && peer.lag.unwrap_or(0) == 0);
            if !(node.is_ready
                && status.has_lease
                && is_whole
                && status.catalog.commit_index == status.catalog.last_index)
            {
                return false;
            }
            groups.extend(
                node.world
                    .shards
                    .iter_mut()
                    .flat_map(|shard| shard.broker.operator().groups(0).0)
                    .filter(|group| group.leader == Some(*id)),
            );
        }
        self.placements().iter().filter(|placement| placement.is_replicated).all(|placement| {
            let queue = placement.queue.handle.id;
            let wanted = BTreeSet::from_iter(placement.hosts.replicas.iter().map(|replica| replica.node()));
            let peers = groups.iter().filter(|group| group.queue == queue).flat_map(|group| &group.peers);
            let is_current = peers.clone().all(|peer| peer.is_voter && peer.lag == Some(0));
            placement.hosts.leaving.is_empty()
                && is_current
                && wanted == peers.map(|peer| peer.node).collect()
                && self.leader_of(queue).is_some()
        })
    }

    pub fn settle(&mut self) -> Check {
        let mut next_look = 0;
        self.wait_until("the cluster settles", |run| {
            let is_due = run.nodes.now >= next_look;
            next_look = if is_due { run.nodes.now + 100 } else { next_look };
            is_due && run.is_settled()
        })
    }

    /// Ends all faults, and waits until the cluster has settled and every publish is confirmed or nacked.
    pub fn heal(&mut self) -> Check {
        self.nodes.network.fault_rates = FaultRates::default();
        self.nodes.network.cuts.clear();
        self.nodes.network.bandwidths.clear();
        for node in self.nodes.all.values_mut() {
            node.frozen_until = 0;
            node.stalls = Stalls::default();
            if !node.is_running() {
                node.start();
            }
        }
        // What is late on its way, or was proposed and not decided, may still change things.
        self.pass(2500)?;
        self.settle()?;
        for node in Vec::from_iter(self.nodes.all.keys().copied()) {
            if self.nodes.node(node).membership(|membership| membership.members().is_drained(node)) {
                self.decide(node, Change::Cluster(ClusterChange::Drain(node, false)))?;
            }
        }
        self.wait_until("every publish is answered", |run| {
            run.users.iter().all(|user| user.has_hung_up || user.open.is_empty())
                && run.amqp10_users.iter().all(|user| user.open_publishes() == 0)
                && run.streams.are_answered()
        })
    }

    fn act_as_user(&mut self, consumes: bool) {
        let random = &mut self.nodes.random;
        let count = self.users.len();
        let roll = random.u8(..100);
        let index = random.usize(..count.max(1));
        let source = *random.choice(&SOURCES).unwrap();
        if count == 0 || roll < 6 && count < 6 {
            let Some(node) = self.nodes.any(|node| node.is_ready) else { return };
            let index = self.connect(node);
            if consumes && roll.is_multiple_of(2) {
                self.users[index].consume(source, u16::from(roll) * 4, &mut self.nodes.node(node).world);
            }
            return;
        }
        let target = *random.choice(&TARGETS).unwrap();
        let burst = if roll == 99 { 40 } else { 2 };
        let user = &mut self.users[index];
        let node = self.nodes.node(user.node);
        let is_connected = node.is_running() && node.boot() == user.boot;
        let world = &mut node.world;
        match roll {
            _ if user.has_hung_up || !is_connected => {}
            0..7 if roll.is_multiple_of(4) => user.hang_up(world),
            7..10 if consumes => user.get(source, world),
            10..45 => {
                for _ in 0..3 {
                    user.settle_one(&mut self.ledger, world);
                }
            }
            _ => {
                for _ in 0..burst {
                    user.publish(target, &mut self.ledger, world);
                }
            }
        }
    }

    /// These users also try a cluster whose level is too low. If it served them, its older nodes would fail the run.
    fn act_as_amqp10_user(&mut self, consumes: bool) {
        let random = &mut self.nodes.random;
        let count = self.amqp10_users.len();
        if count == 0 || count < 3 && random.u8(..100) < 6 {
            let Some(node) = self.nodes.any(|node| node.is_ready) else { return };
            self.connections += 1;
            return self.amqp10_users.push(Amqp10User::connect(self.connections, node, self.nodes.node(node)));
        }
        let user = &mut self.amqp10_users[random.usize(..count)];
        let target = *random.choice(&TARGETS).unwrap();
        let source = random.choice(SOURCES).filter(|_| consumes);
        let node = self.nodes.node(user.node);
        if node.is_running() && node.boot() == user.boot {
            user.act(target, source, &mut self.ledger, &mut node.world);
        }
    }

    fn inject_fault(&mut self) {
        let nodes = &mut self.nodes;
        let [Some(one), Some(other)] = [(); 2].map(|()| nodes.any(|_| true)) else { return };
        let ids = Vec::from_iter(nodes.all.keys().copied());
        let random = &mut nodes.random;
        match random.u8(..17) {
            0..2 => {
                let crash = if random.bool() { Crash::Noticed } else { Crash::Silent };
                nodes.crash(one, crash);
            }
            2 if random.u8(..4) == 0 => {
                for node in ids {
                    nodes.crash(node, Crash::Silent);
                }
            }
            2 => nodes.node(one).frozen_until = nodes.now + nodes.random.u64(..9000),
            3 => _ = nodes.network.cuts.insert((one, other)),
            4 => nodes.network.cuts.extend(ids.into_iter().flat_map(|other| [(one, other), (other, one)])),
            5 => nodes.network.cuts.extend(ids.into_iter().map(|other| (one, other))),
            6 => {
                let [lost, doubled, delayed, overtaken] = [(); 4].map(|()| [0, 0, 5, 40][random.usize(..4)]);
                nodes.network.fault_rates = FaultRates { lost, doubled, delayed, overtaken };
            }
            7..10 => nodes.network.cuts.clear(),
            10 => {
                let part = random.choice(StalledPart::ALL).unwrap();
                let millis = random.u64(..9000);
                nodes.stall(one, part, millis);
            }
            11 => nodes.node(one).stalls.disk_latency_millis = [0, 20, 300, 2000][random.usize(..4)],
            12 => nodes.network.bandwidths.extend(ids.into_iter().map(|other| ((one, other), random.u64(5..200)))),
            _ => {
                if let Some(node) = nodes.any(|node| !node.is_running()) {
                    nodes.node(node).start();
                }
            }
        }
    }

    fn act_as_operator(&mut self, may_shrink: bool) {
        let placements = Vec::from_iter(self.placements().into_iter().filter(|placement| placement.is_replicated));
        let proposer = self.nodes.any(|node| node.is_ready);
        let node = self.nodes.any(|_| true).unwrap();
        let Some((proposer, placement)) = proposer.zip(self.nodes.random.choice(placements)) else { return };
        let queue = placement.queue.handle.id;
        let is_stream = STREAMS.contains(&placement.queue.definition.name.as_str());
        let change = match self.nodes.random.u8(..9) {
            0..3 => ClusterChange::AddReplica(queue, node),
            4 if may_shrink && is_stream => ClusterChange::RebuildReplica(queue, placement.hosts.replicas[0]),
            3..5 if may_shrink => ClusterChange::RemoveReplica(queue, node),
            8 if self.nodes.all.values().any(|node| node.node_start.level == FormatLevel::FIRST) => {
                ClusterChange::AllowReplacement(node)
            }
            5 => ClusterChange::Drain(node, self.nodes.random.bool()),
            _ => ClusterChange::Prefer(queue, node),
        };
        self.nodes.node(proposer).propose(Change::Cluster(change));
    }

    /// Throws a node's disk away, if every queue can spare it, and returns whether it has. The node comes back empty,
    /// or is removed.
    fn lose_disk(&mut self) -> Result<bool, String> {
        let victim = self.nodes.any(|_| true).unwrap();
        let placements = self.placements();
        let mut hosted = placements.iter().filter(|placement| placement.hosts.on(victim).is_some());
        if hosted.clone().any(|placement| placement.is_replicated && placement.hosts.replicas.len() < 3)
            || self.level() == FormatLevel::FIRST
        {
            return Ok(false);
        }
        let name = self.name_of(victim);
        let has_classic = hosted.any(|placement| !placement.is_replicated);
        self.nodes.crash(victim, Crash::Noticed);
        self.nodes.all.remove(&victim);
        self.step(1)?;
        if has_classic {
            self.ledger.allow_loss_of_classic_queue();
        }
        let proposer = self.nodes.any(|_| true).unwrap();
        if !has_classic && self.nodes.all.len() > 3 {
            self.decide(proposer, Change::Cluster(ClusterChange::Forget(victim)))?;
        } else {
            self.decide(proposer, Change::Cluster(ClusterChange::AllowReplacement(victim)))?;
            self.admit_through(proposer, &name)?;
        }
        Ok(true)
    }

    pub fn round(&mut self) -> Check {
        self.declare_streams()?;
        let roll = self.nodes.random.u8(..16);
        let cut_millis = self.nodes.random.u64(1..2500);
        match roll {
            0..2 => self.start_without_volume()?,
            2..4 => self.start_from_older_copy()?,
            4..6 => self.flap_link(4, cut_millis)?,
            6..9 => self.stall_leader(StalledPart::ALL[usize::from(roll) - 6], 3 * cut_millis)?,
            9 => self.publish_over_slow_links(3, cut_millis)?,
            _ => {}
        }
        let may_shrink = !(roll >= 12 && self.lose_disk()?);
        let until = self.nodes.now + self.nodes.random.u64(1000..9000);
        let consumes = self.nodes.random.u8(..3) > 0;
        let mut next_act = 0;
        let mut next_fault = 0;
        let mut next_change = 0;
        while self.nodes.now < until {
            let now = self.nodes.now;
            let random = &mut self.nodes.random;
            let pauses = [random.u64(..50), random.u64(..900), random.u64(..1500)];
            if now >= next_act {
                self.act_as_user(consumes);
                self.act_as_amqp10_user(consumes);
                self.streams.act(&mut self.nodes);
                if let Some(fleet) = &mut self.fleet {
                    (0..3).for_each(|_| fleet.act(&mut self.nodes));
                }
                next_act = now + pauses[0];
            }
            if now >= next_fault {
                self.inject_fault();
                next_fault = now + pauses[1];
            }
            if now >= next_change {
                self.act_as_operator(may_shrink);
                next_change = now + pauses[2];
            }
            self.step(next_act.saturating_sub(now))?;
        }
        self.heal()
    }

    /// Takes all that the queues still have, and then deletes them.
    pub fn finish(&mut self) -> Check {
        self.hang_up_all()?;
        // The delays run out.
        self.pass(3500)?;
        self.check_streams()?;
        let node = self.nodes.any(|_| true).unwrap();
        self.connect(node);
        for queue in SOURCES {
            self.users[0].consume(queue, 50, &mut self.nodes.node(node).world);
        }
        let mut quiet_since = (0, self.nodes.now);
        self.wait_until("the queues are empty", |run| {
            let user = &mut run.users[0];
            user.ack_all(&mut run.ledger, &mut run.nodes.node(node).world);
            quiet_since =
                if user.received.len() == quiet_since.0 { quiet_since } else { (user.received.len(), run.nodes.now) };
            run.nodes.now > quiet_since.1 + 1000
        })?;
        self.ledger.check_order(&self.users[0].received)?;
        self.ledger.check_nothing_is_lost()?;
        let client = &self.users[0].client;
        let world = &mut self.nodes.node(node).world;
        for queue in QUEUES.into_iter().chain(STREAMS) {
            client.send(world, QueueDelete { queue, if_unused: false, if_empty: false, nowait: false });
        }
        client.send(world, ExchangeDelete { exchange: LATER, if_unused: false, nowait: false });
        self.wait_until("nothing is left of the queues", |run| {
            let is_of_a_queue = |owner: u64| owner as u32 != 0;
            let mut shards = run.nodes.all.values_mut().flat_map(|node| &mut node.world.shards);
            shards.all(|shard| {
                shard.broker.memory().is_empty()
                    && !shard.broker.store().lanes().any(|(lane_id, _)| is_of_a_queue(lane_id.owner))
            })
        })
    }
}

/// Runs the simulation of one seed, and returns it as it has ended.
fn simulate(seed: u64) -> Result<Run, String> {
    let size = if seed.is_multiple_of(3) { 5 } else { 3 };
    let mut run = match seed % 4 {
        0 => Run::grown(seed, size)?,
        1 => Run::of_level(seed, size, FormatLevel::FIRST)?,
        _ => Run::of_level(seed, size, FormatLevel::LATEST)?,
    };
    run.round()?;
    run.upgrade()?;
    run.round()?;
    run.finish().map(|()| run)
}

#[test]
fn a_stream_keeps_another_replica_while_one_is_rebuilt() {
    assert_eq!(simulate(2388).err(), None);
}

#[test]
fn a_cluster_loses_no_confirmed_message_and_invents_none() {
    let setting = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let first = setting("SPRINGHARE_SEED", 1);
    let runs = setting("SPRINGHARE_CLUSTERS", RUNS);
    let (mut confirmed, mut in_streams) = (0, 0);
    let mut amqp10 = Amqp10Counts::default();
    let mut faults = Vec::new();
    for seed in first..first + runs {
        match std::panic::catch_unwind(|| simulate(seed)).unwrap_or(Err("a panic".into())) {
            Ok(Run { ledger, streams, .. }) => {
                in_streams += streams.ledger.confirmed_count() as u64;
                confirmed += ledger.confirmed - ledger.amqp10.accepted;
                amqp10.accepted += ledger.amqp10.accepted;
                amqp10.annotated_deliveries += ledger.amqp10.annotated_deliveries;
            }
            Err(fault) => faults.push(format!("with SPRINGHARE_SEED={seed}: {fault}")),
        }
    }
    let first_lines = Vec::from_iter(faults.iter().filter_map(|fault| fault.lines().next()));
    assert!(faults.is_empty(), "{}\n\n{}", faults[0], first_lines.join("\n"));
    println!("{runs} runs, {confirmed} confirmed messages of AMQP 0-9-1, {amqp10:?}, {in_streams} in streams");
    assert!(in_streams > 20 * (runs - 1), "the clients of streams got too little done");
    assert!(confirmed as u64 > 20 * (runs - 1), "the clients got too little done");
    let is_enough = amqp10.accepted as u64 > 10 * runs && amqp10.annotated_deliveries > 0;
    assert!(runs < RUNS || is_enough, "the AMQP 1.0 clients got too little done");
}
