//! Shards that do not run, and disks that answer late or not at all.

use springhare::catalog::FormatLevel;
use springhare::cluster::NodeHealth;
use springhare::id::{NEVER, NodeId, QueueId};
use springhare::limits::{CUT_OFF_MILLIS, LEASE_MILLIS};

use super::message_ledger::Check;
use super::nodes::Nodes;
use super::run::Run;

const FAILOVER_MILLIS: u64 = 3000;
/// By then a node that got no lease would have closed its connections.
pub const LONG_MILLIS: u64 = LEASE_MILLIS + CUT_OFF_MILLIS + 1000;

/// The part of a node that stalls.
#[derive(Clone, Copy, Debug)]
pub enum StalledPart {
    /// The shard that has the catalog's replica.
    FirstShard,
    LastShard,
    Disk,
}

impl StalledPart {
    pub const ALL: [Self; 3] = [Self::FirstShard, Self::LastShard, Self::Disk];
}

impl Nodes {
    pub fn stall(&mut self, node: NodeId, part: StalledPart, millis: u64) {
        let until = self.now.saturating_add(millis);
        let node = self.node(node);
        match part {
            StalledPart::FirstShard => node.stalls.shard = Some((0, until)),
            StalledPart::LastShard => node.stalls.shard = Some((node.world.drives.len() - 1, until)),
            StalledPart::Disk => node.stalls.disk_until = until,
        }
    }
}

impl Run {
    fn catalog_leader_for(&mut self, node: NodeId) -> Option<NodeId> {
        self.nodes.node(node).cluster_status().catalog.leader
    }

    pub fn check_leases(&mut self, nodes: &[NodeId]) -> Check {
        let without = nodes.iter().find(|node| !self.nodes.node(**node).cluster_status().has_lease);
        without.map_or(Ok(()), |node| Err(format!("{node:?} is healthy, and has lost its lease")))
    }

    /// Gives each of `nodes` one user, and leaves no others.
    pub fn connect_only_to(&mut self, nodes: &[NodeId]) -> Check {
        self.hang_up_all()?;
        for node in nodes {
            self.connect(*node);
        }
        self.wait_until("they are connected", |run| run.users.iter().all(|user| user.heard.contains(&"ChannelOpenOk")))
    }

    /// Waits until every publish is answered. Each must be confirmed, and each of `nodes` must keep its lease and its
    /// user.
    pub fn await_confirms_through(&mut self, nodes: &[NodeId]) -> Check {
        let mut leases = Ok(());
        self.wait_until("all publishes are answered", |run| {
            leases = run.check_leases(nodes);
            leases.is_err() || run.users.iter().all(|user| user.open.is_empty())
        })?;
        let served = self.users.iter().filter(|user| !user.has_hung_up && !user.heard.contains(&"BasicNack")).count();
        leases.and(if served == nodes.len() { Ok(()) } else { Err("a healthy node has failed its user".into()) })
    }

    fn is_led_by_one_of(&mut self, nodes: &[NodeId], queue: QueueId) -> bool {
        nodes.iter().any(|node| {
            self.nodes.node(*node).world.shards.iter_mut().any(|shard| shard.broker.operator().queue(queue).is_some())
        })
    }

    /// Stalls a part of the node that leads `orders`, for at least `millis`. Within three seconds the other nodes must
    /// lead all that it has led, and their users must notice nothing but the wait.
    pub fn stall_leader(&mut self, part: StalledPart, millis: u64) -> Check {
        self.settle()?;
        let mut placements = self.placements();
        placements.retain(|placement| placement.is_replicated && placement.hosts.replicas.len() >= 3);
        let orders = placements.iter().find(|placement| placement.queue.definition.name.as_str() == "orders");
        let Some(victim) = orders.and_then(|placement| self.leader_of(placement.queue.handle.id)) else {
            return Ok(());
        };
        let healthy = Vec::from_iter(self.nodes.all.keys().copied().filter(|node| *node != victim));
        self.connect_only_to(&healthy)?;

        let began = self.nodes.now;
        self.nodes.stall(victim, part, NEVER);
        for user in 0..healthy.len() {
            self.publish(user, "orders", 2);
        }
        while self.nodes.now < began + FAILOVER_MILLIS {
            self.step(began + FAILOVER_MILLIS - self.nodes.now)?;
            self.check_leases(&healthy)?;
        }
        if let Some(placement) =
            placements.iter().find(|placement| !self.is_led_by_one_of(&healthy, placement.queue.handle.id))
        {
            return Err(format!("{:?} has not failed over from a stalled {part:?}", placement.queue.definition.name));
        }
        if healthy.iter().any(|node| self.catalog_leader_for(*node).is_none_or(|leader| leader == victim)) {
            return Err(format!("the catalog has not failed over from a stalled {part:?}"));
        }
        while self.nodes.now < began + millis {
            self.step(100)?;
            self.check_leases(&healthy)?;
        }
        self.await_confirms_through(&healthy)?;
        self.heal()
    }

    /// Has one node lead both the catalog and `orders`.
    fn led_by_one(seed: u64) -> Self {
        let mut run = Self::of_three(seed);
        let leader = run.catalog_leader_for(NodeId(1)).unwrap();
        run.lead_orders_from(leader);
        run
    }

    /// Publishes through each of `nodes` for `millis`, in which they must keep their leases and none may count as
    /// stalled.
    fn publish_without_a_stall(&mut self, nodes: &[NodeId], millis: u64) {
        let until = self.nodes.now + millis;
        let mut next_publish = 0;
        while self.nodes.now < until {
            if self.nodes.now >= next_publish {
                for user in 0..nodes.len() {
                    self.publish(user, "orders", 1);
                }
                next_publish = self.nodes.now + 200;
            }
            self.step(100).and_then(|()| self.check_leases(nodes)).unwrap();
            assert!(self.nodes.all.values().all(|node| node.links.health != NodeHealth::Stalled));
        }
    }
}

const THREE: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];

#[test]
fn a_node_with_a_stalled_shard_or_disk_loses_its_leaderships_and_the_others_keep_their_users() {
    for (seed, part) in (1..=9).zip(StalledPart::ALL.into_iter().cycle()) {
        let mut run = Run::led_by_one(seed);
        assert_eq!(run.stall_leader(part, LONG_MILLIS).and_then(|()| run.finish()), Ok(()));
        assert_eq!(run.ledger.confirmed, 4);
    }
}

#[test]
fn a_stalled_node_closes_its_connections_even_if_its_first_shard_cannot_say_so() {
    let mut run = (1..).map(Run::of_three).find(|run| run.nodes.all[&NodeId(1)].world.shards.len() == 2).unwrap();
    while run.users.iter().all(|user| user.client.shard == 0) {
        run.connect_only_to(&[NodeId(1)]).unwrap();
    }
    run.nodes.stall(NodeId(1), StalledPart::FirstShard, NEVER);
    run.pass(LONG_MILLIS).unwrap();
    assert!(run.users.is_empty());
}

#[test]
fn disks_that_are_slow_but_answer_are_no_stall() {
    for slow_nodes in [1, 3] {
        let mut run = Run::of_three(1);
        run.connect_only_to(&THREE).unwrap();
        for node in &THREE[..slow_nodes] {
            run.nodes.node(*node).stalls.disk_latency_millis = 1400;
        }
        run.publish_without_a_stall(&THREE, LONG_MILLIS);
        run.await_confirms_through(&THREE).unwrap();
    }
}

#[test]
fn nodes_stay_in_contact_while_the_disks_of_most_of_them_stall_together() {
    for stalled_nodes in [2, 3] {
        let mut run = Run::of_three(1);
        run.connect_only_to(&THREE).unwrap();
        for node in &THREE[..stalled_nodes] {
            run.nodes.stall(*node, StalledPart::Disk, NEVER);
        }
        run.publish_without_a_stall(&THREE, 3 * LONG_MILLIS);
        assert_eq!(run.users.len(), 3);
        run.heal().and_then(|()| run.finish()).unwrap();
    }
}

#[test]
fn a_stalled_node_makes_way_for_slow_ones_before_they_close_their_connections() {
    let mut run = Run::led_by_one(1);
    let victim = run.catalog_leader_for(NodeId(1)).unwrap();
    let others = Vec::from_iter(THREE.into_iter().filter(|node| *node != victim));
    run.connect_only_to(&others).unwrap();
    run.nodes.stall(victim, StalledPart::FirstShard, NEVER);
    // Each of the others has a shard that is kept from running for a second at a time.
    for _ in 0..7 {
        for node in &others {
            run.nodes.stall(*node, StalledPart::LastShard, 1100);
        }
        run.pass(1400).unwrap();
    }
    run.pass(500).unwrap();
    assert_eq!((run.check_leases(&others), run.users.len()), (Ok(()), 2));
}

#[test]
fn a_cluster_of_one_node_goes_on_after_a_stall() {
    for part in StalledPart::ALL {
        let mut run = Run::of_level(1, 1, FormatLevel::LATEST).unwrap();
        run.connect_only_to(&[NodeId(1)]).unwrap();
        run.nodes.stall(NodeId(1), part, 5000);
        run.publish(0, "orders", 5);
        run.pass(5500).unwrap();
        assert_eq!((run.ledger.confirmed, run.users.len()), (5, 1));
    }
}
