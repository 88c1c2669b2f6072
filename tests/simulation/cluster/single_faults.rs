//! Single faults, each with the one thing that must follow.

use springhare::catalog::{Change, ClusterChange, FormatLevel};
use springhare::id::{NEVER, NodeId};
use springhare::limits::{CUT_OFF_MILLIS, LEADERLESS_MILLIS, LEASE_MILLIS};
use wire::amqp091::Method::QueueDeclare;
use wire::value::Table;

use super::message_ledger::Check;
use super::nodes::Crash;
use super::run::Run;

impl Run {
    /// Builds a cluster of three nodes, in which the founder leads the queue `orders`.
    pub fn of_three(seed: u64) -> Self {
        let mut run = Self::of_level(seed, 3, FormatLevel::LATEST).unwrap();
        run.lead_orders_from(NodeId(1));
        run.hang_up_all().unwrap();
        run
    }

    pub fn lead_orders_from(&mut self, node: NodeId) {
        let orders = self.placements()[0].queue.handle.id;
        self.decide(node, Change::Cluster(ClusterChange::Prefer(orders, node))).unwrap();
        self.wait_until("it leads", |run| run.leader_of(orders) == Some(node)).unwrap();
    }

    pub fn publish(&mut self, user: usize, target: &'static str, count: usize) {
        let user = &mut self.users[user];
        for _ in 0..count {
            user.publish(target, &mut self.ledger, &mut self.nodes.node(user.node).world);
        }
    }

    fn await_answers(&mut self) {
        self.wait_until("all publishes are answered", |run| run.users.iter().all(|user| user.open.is_empty())).unwrap();
    }

    fn declare_transient(&mut self, node: NodeId, queue: &str, exclusive: bool) {
        let user = self.connect(node);
        let declare = QueueDeclare {
            queue,
            passive: false,
            durable: false,
            exclusive,
            auto_delete: false,
            nowait: false,
            arguments: Table::EMPTY,
        };
        self.users[user].client.send(&mut self.nodes.node(node).world, declare);
        self.wait_until("it is declared", |run| run.users[user].heard.contains(&"QueueDeclareOk")).unwrap();
    }

    fn isolate(&mut self, node: NodeId) {
        self.nodes.network.cuts.extend((1..=3).map(NodeId).flat_map(|other| [(node, other), (other, node)]));
    }
}

/// All nodes lose power right after a confirm, and the followers come back first.
fn confirm_and_cut_power(seed: u64, followers_skip_syncs: bool) -> Check {
    let mut run = Run::of_three(seed);
    for node in 2..=3 {
        run.nodes.node(NodeId(node)).world.pretend_to_sync(followers_skip_syncs);
    }
    let user = run.connect(NodeId(1));
    run.publish(user, "orders", 10);
    run.await_answers();
    for node in 1..=3 {
        run.nodes.crash(NodeId(node), Crash::Silent);
    }
    for node in [2, 3].map(NodeId) {
        run.nodes.node(node).world.pretend_to_sync(false);
        run.nodes.node(node).start();
    }
    run.pass(3000)?;
    run.heal().and_then(|()| run.finish())
}

#[test]
fn a_confirm_before_a_majority_has_synced_is_caught() {
    assert_eq!((1..=8).try_for_each(|seed| confirm_and_cut_power(seed, false)), Ok(()));
    let fault = (1..=8).try_for_each(|seed| confirm_and_cut_power(seed, true)).unwrap_err();
    assert!(fault.contains("was lost"), "{fault}");
}

#[test]
fn publishes_in_flight_are_confirmed_once_and_within_three_seconds_of_a_leaders_silent_death() {
    for seed in 1..=8 {
        let mut run = Run::of_three(seed);
        let user = run.connect(NodeId(2));
        let died_at = run.nodes.now + 2 * seed;
        while run.nodes.now < died_at + 10 {
            run.publish(user, "orders", 3);
            run.step(1).unwrap();
        }
        run.nodes.crash(NodeId(1), Crash::Silent);
        run.await_answers();
        assert!(run.nodes.now < died_at + 3000 && !run.users[user].heard.contains(&"BasicNack"));
        run.heal().and_then(|()| run.finish()).unwrap();
    }
}

#[test]
fn a_consumer_goes_on_after_its_leader_has_died_and_gets_its_unacked_messages_again() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(2));
    run.users[user].consume("orders", 10, &mut run.nodes.node(NodeId(2)).world);
    run.publish(user, "orders", 3);
    run.wait_until("they are delivered", |run| run.users[user].received.len() == 3).unwrap();
    run.nodes.crash(NodeId(1), Crash::Noticed);
    run.wait_until("they come again", |run| run.users[user].received == [0, 1, 2, 0, 1, 2]).unwrap();
}

#[test]
fn a_minority_confirms_nothing_and_then_closes_its_connections() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(1));
    run.pass(100).unwrap();
    run.isolate(NodeId(1));
    run.publish(user, "orders", 5);
    run.pass(LEASE_MILLIS + CUT_OFF_MILLIS + 1000).unwrap();
    assert_eq!((run.ledger.confirmed, run.users.len()), (0, 0));
}

#[test]
fn a_publish_to_a_classic_queue_whose_node_is_down_is_nacked() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(2));
    run.nodes.crash(NodeId(1), Crash::Noticed);
    run.publish(user, "classic", 1);
    run.await_answers();
    assert_eq!(run.users[user].heard.last(), Some(&"BasicNack"));
}

#[test]
fn exclusive_and_transient_queues_go_with_their_node() {
    let mut run = Run::of_three(1);
    let before = run.placements().len();
    run.declare_transient(NodeId(3), "mine", true);
    run.declare_transient(NodeId(3), "anybodys", false);
    run.nodes.crash(NodeId(3), Crash::Silent);
    assert_eq!(run.placements().len(), before + 2);
    run.wait_until("it is gone", |run| run.placements().len() == before).unwrap();
}

#[test]
fn a_node_that_was_away_catches_up_on_more_than_memory_holds_and_can_then_lead() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(2));
    let orders = run.placements()[0].queue.handle.id;
    run.nodes.crash(NodeId(3), Crash::Noticed);
    run.nodes.node(NodeId(3)).world.memory_bytes = 4 << 10;
    run.publish(user, "orders", 2000);
    run.await_answers();
    run.heal().unwrap();
    run.decide(NodeId(1), Change::Cluster(ClusterChange::Prefer(orders, NodeId(3)))).unwrap();
    run.wait_until("it leads", |run| run.leader_of(orders) == Some(NodeId(3))).unwrap();
    assert_eq!((run.finish(), run.ledger.confirmed), (Ok(()), 2000));
}

#[test]
fn idle_queues_add_nothing_to_what_nodes_say_to_each_other() {
    let mut run = Run::of_three(1);
    let bytes_in_ten_seconds = |run: &mut Run| {
        run.pass(5000).unwrap();
        run.nodes.network.message_bytes = 0;
        run.pass(10_000).map(|()| run.nodes.network.message_bytes).unwrap()
    };
    let with_queues = bytes_in_ten_seconds(&mut run);
    run.finish().unwrap();
    assert!(with_queues < bytes_in_ten_seconds(&mut run) * 11 / 10);
}

#[test]
fn a_leader_that_wakes_from_a_freeze_evicts_nobody() {
    let mut run = Run::of_three(1);
    run.declare_transient(NodeId(2), "mine", true);
    let before = run.placements().len();
    run.nodes.node(NodeId(1)).frozen_until = NEVER;
    run.pass(2 * (LEASE_MILLIS + CUT_OFF_MILLIS)).unwrap();
    for _ in 0..3 {
        run.nodes.all.get_mut(&NodeId(1)).unwrap().run_ahead_of_links(&mut run.nodes.network);
    }
    run.heal().unwrap();
    assert_eq!(run.placements().len(), before);
}

#[test]
fn a_dead_leaders_last_messages_do_not_keep_it_the_leader() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(1));
    let orders = run.placements()[0].queue.handle.id;
    run.pass(100).unwrap();
    run.nodes.node(NodeId(3)).frozen_until = run.nodes.now + 300;
    run.publish(user, "orders", 1);
    run.pass(40).unwrap();
    run.isolate(NodeId(1));
    run.pass(40).unwrap();
    run.nodes.crash(NodeId(1), Crash::Noticed);
    assert!(run.nodes.node(NodeId(3)).links.read_late(NodeId(1)));
    run.wait_until("another leads", |run| run.leader_of(orders).is_some()).unwrap();
}

#[test]
fn a_leader_that_should_make_way_passes_over_a_follower_whose_disk_has_failed() {
    for (failing, sound) in [(2, 3), (3, 2)].map(|(one, other)| (NodeId(one), NodeId(other))) {
        let mut run = Run::of_three(1);
        let orders = run.placements()[0].queue.handle.id;
        run.nodes.node(failing).world.fail_syncs(true);
        let _answer = run.nodes.node(NodeId(1)).propose(Change::Cluster(ClusterChange::Drain(NodeId(1), true)));
        run.wait_until("the sound one leads", |run| run.leader_of(orders) == Some(sound)).unwrap();
    }
}

#[test]
fn a_slow_node_that_was_away_catches_up_while_the_publishers_never_pause() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(1));
    let orders = run.placements()[0].queue.handle.id;
    run.nodes.crash(NodeId(3), Crash::Noticed);
    run.publish(user, "orders", 100);
    run.pass(3000).unwrap();
    run.nodes.node(NodeId(3)).start();
    let commit_index = |run: &mut Run, node| {
        let shards = run.nodes.node(NodeId(node)).world.shards.iter_mut();
        shards.filter_map(|shard| shard.broker.operator().group(orders)).map(|group| group.commit_index).sum::<u64>()
    };
    let goal = commit_index(&mut run, 1);
    let deadline = run.nodes.now + 3000;
    while commit_index(&mut run, 3) < goal {
        assert!(run.nodes.now < deadline, "it has not caught up");
        let now = run.nodes.now;
        let slow = run.nodes.node(NodeId(3));
        if now > slow.frozen_until + 5 {
            slow.frozen_until = now + 40;
        }
        run.publish(user, "orders", 1);
        run.step(1).unwrap();
    }
}

#[test]
fn publishes_are_nacked_if_a_majority_is_within_reach_but_cannot_write() {
    let mut run = Run::of_three(1);
    let user = run.connect(NodeId(1));
    run.pass(100).unwrap();
    for node in 2..=3 {
        run.nodes.node(NodeId(node)).world.fail_syncs(true);
    }
    run.publish(user, "orders", 1);
    run.await_answers();
    assert_eq!(run.ledger.confirmed, 0);
}

#[test]
fn the_last_replica_leads_after_a_crash_just_when_the_others_have_left() {
    for seed in 1..=4 {
        let mut run = Run::of_three(seed);
        let orders = run.placements()[0].queue.handle.id;
        let removal = |node| Change::Cluster(ClusterChange::RemoveReplica(orders, NodeId(node)));
        run.decide(NodeId(2), removal(3)).and_then(|()| run.settle()).unwrap();
        let _answer = run.nodes.node(NodeId(2)).propose(removal(2));
        run.wait_until("the other has left", |run| run.placements()[0].hosts.all().count() == 1).unwrap();
        run.nodes.crash(NodeId(1), Crash::Noticed);
        run.heal().unwrap();
    }
}

#[test]
fn a_follower_whose_disk_is_stuck_piles_up_no_answers() {
    let bytes_after_a_stall_of = |millis| {
        let mut run = Run::of_three(1);
        let user = run.connect(NodeId(1));
        run.pass(100).unwrap();
        // With both stuck neither counts as stalled, so they get heartbeats until the leader steps down.
        for node in 2..=3 {
            run.nodes.node(NodeId(node)).stalls.disk_until = run.nodes.now + millis;
        }
        run.publish(user, "orders", 1);
        run.pass(millis - 100).unwrap();
        run.nodes.network.message_bytes = 0;
        run.pass(300).map(|()| run.nodes.network.message_bytes).unwrap()
    };
    let short = bytes_after_a_stall_of(2000);
    let long = bytes_after_a_stall_of(LEADERLESS_MILLIS - 500);
    assert!(long < short + 1000, "{short} and {long} bytes");
}
