//! Links that need seconds for one message.

use springhare::id::NodeId;

use super::message_ledger::Check;
use super::nodes::Crash;
use super::run::Run;
use super::stalls::LONG_MILLIS;

/// The messages are as much smaller than real ones as this is slower than a real link.
const BYTES_PER_MILLI: u64 = 20;

impl Run {
    /// A send window is at most half of a shard's memory.
    fn with_memory(bytes: usize) -> Self {
        let mut run = Self::of_three(1);
        for node in run.nodes.all.values_mut() {
            node.world.memory_bytes = bytes;
        }
        for node in 1..=3 {
            run.nodes.crash(NodeId(node), Crash::Noticed);
        }
        run.heal().unwrap();
        run
    }

    fn slow_down_all_links(&mut self) -> Vec<NodeId> {
        let nodes = Vec::from_iter(self.nodes.all.keys().copied());
        for from in &nodes {
            self.nodes.network.bandwidths.extend(nodes.iter().map(|to| ((*from, *to), BYTES_PER_MILLI)));
        }
        nodes
    }

    /// Publishes messages that each take `millis` to cross a link. No node may lose its lease or its user.
    pub fn publish_over_slow_links(&mut self, count: usize, millis: u64) -> Check {
        self.settle()?;
        let nodes = self.slow_down_all_links();
        self.connect_only_to(&nodes)?;
        for _ in 0..count {
            let user = &mut self.users[self.nodes.random.usize(..nodes.len())];
            let body_bytes = (millis * BYTES_PER_MILLI) as usize;
            let world = &mut self.nodes.node(user.node).world;
            user.publish_bytes("orders", body_bytes, &mut self.ledger, world);
        }
        self.await_confirms_through(&nodes)?;
        self.nodes.network.bandwidths.clear();
        Ok(())
    }
}

#[test]
fn messages_that_take_longer_than_a_lease_to_cross_a_link_cost_no_lease() {
    for (seed, count, millis) in [(1, 3, 3000), (2, 3, 3000), (3, 1, 12_000), (4, 200, 80), (5, 200, 80)] {
        let mut run = Run::of_three(seed);
        let began = run.nodes.now;
        assert_eq!(run.publish_over_slow_links(count, millis), Ok(()));
        assert!(run.nodes.now > began + LONG_MILLIS);
        assert_eq!((run.finish(), run.ledger.confirmed), (Ok(()), count));
    }
}

#[test]
fn a_slow_link_is_kept_busy_and_carries_each_message_once() {
    let mut run = Run::with_memory(1 << 20);
    let orders = run.placements()[0].queue.handle.id;
    let leader = run.leader_of(orders).unwrap();
    let nodes = run.slow_down_all_links();
    run.connect_only_to(&[leader]).unwrap();
    run.nodes.network.message_bytes = 0;
    for bytes_per_milli in run.nodes.network.bandwidths.values_mut() {
        *bytes_per_milli = 200;
    }
    let began = run.nodes.now;
    for _ in 0..100 {
        run.users[0].publish_bytes("orders", 10_000, &mut run.ledger, &mut run.nodes.node(leader).world);
        run.pass(5).unwrap();
    }
    run.await_confirms_through(&[leader]).unwrap();
    assert!(run.nodes.now - began < 100 * 10_000 / 200 * 11 / 10, "{} ms", run.nodes.now - began);
    run.settle().unwrap();
    let sent = run.nodes.network.message_bytes;
    let needed = 100 * 10_000 * (nodes.len() - 1);
    assert!((needed..needed * 11 / 10).contains(&sent), "{sent} bytes");
}

#[test]
fn a_leader_sends_no_heartbeats_while_an_append_is_on_its_way() {
    let mut run = Run::with_memory(1 << 20);
    run.lead_orders_from(NodeId(1));
    run.connect_only_to(&[NodeId(1)]).unwrap();
    let bytes_in_five_seconds = |run: &mut Run| {
        run.pass(2000).unwrap();
        run.nodes.network.message_bytes = 0;
        run.pass(5000).map(|()| run.nodes.network.message_bytes).unwrap()
    };
    let at_rest = bytes_in_five_seconds(&mut run);
    run.slow_down_all_links();
    run.users[0].publish_bytes("orders", 200_000, &mut run.ledger, &mut run.nodes.node(NodeId(1)).world);
    assert!(bytes_in_five_seconds(&mut run) < at_rest * 12 / 10);
    assert_eq!(run.ledger.confirmed, 0);
}

#[test]
fn a_quiet_queue_does_not_wait_for_the_backlog_of_a_busy_one() {
    let mut run = Run::with_memory(64 << 10);
    // Both queues are reached over the link from the second node to the first.
    run.lead_orders_from(NodeId(1));
    run.connect_only_to(&[NodeId(2), NodeId(2)]).unwrap();
    run.nodes.network.bandwidths.insert((NodeId(2), NodeId(1)), 100);
    for _ in 0..100 {
        run.users[0].publish_bytes("orders", 10_000, &mut run.ledger, &mut run.nodes.node(NodeId(2)).world);
        run.pass(5).unwrap();
    }
    run.publish(1, "classic", 1);
    run.pass(1000).unwrap();
    assert_eq!(run.users[1].heard.last(), Some(&"BasicAck"));
    assert!(run.users[0].open.len() > 50);
}
