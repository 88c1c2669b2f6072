//! What operators do to data directories: a single node's becomes a founder's, one is not mounted, one is put back
//! from a copy, and a majority of them is lost for good.

use springhare::catalog::{Change, ClusterChange};
use springhare::cluster::AdmissionRefusal;
use springhare::id::NodeId;
use springhare::limits::LEADERLESS_MILLIS;

use super::message_ledger::Check;
use super::nodes::Crash;
use super::run::Run;

const FOUNDER: NodeId = NodeId(1);

impl Run {
    /// The single node is left with a few old unacked messages, after many later ones have been acked.
    pub fn use_single_node(&mut self) -> Check {
        let user = self.connect(FOUNDER);
        let count = self.nodes.random.usize(20..400);
        self.publish(user, "orders", count);
        self.users[user].consume("orders", 0, &mut self.nodes.node(FOUNDER).world);
        self.wait_until("all are delivered", |run| run.users[user].received.len() == count)?;
        self.users[user].ack_all_but(10, &mut self.ledger, &mut self.nodes.node(FOUNDER).world);
        self.pass(200)
    }

    /// Publishes through a node that serves, and waits until the publishes are answered.
    fn publish_through(&mut self, node: NodeId, count: usize) -> Check {
        let user = self.connect(node);
        let id = self.users[user].id;
        self.publish(user, "orders", count);
        self.wait_until("the publishes are answered", |run| {
            run.users.iter().all(|user| user.id != id || user.has_hung_up || user.open.is_empty())
        })
    }

    fn two_nodes(&mut self) -> (NodeId, NodeId) {
        let mut ids = Vec::from_iter(self.nodes.all.keys().copied());
        self.nodes.random.shuffle(&mut ids);
        (ids[0], ids[1])
    }

    /// Starts a member once on an empty directory, which must be refused, and then on its own directory again.
    pub fn start_without_volume(&mut self) -> Check {
        let (victim, sponsor) = self.two_nodes();
        let name = self.name_of(victim);
        self.nodes.crash(victim, Crash::Noticed);
        if self.admit_through(sponsor, &name).is_ok() {
            return Err("an empty node has replaced a member without an operator's permission".into());
        }
        self.nodes.node(victim).start();
        Ok(())
    }

    /// Starts a member from a copy that lacks confirmed messages, beside another member that lacks them too.
    pub fn start_from_older_copy(&mut self) -> Check {
        let (victim, lagging) = self.two_nodes();
        let is_from_earlier_start = self.nodes.random.bool();
        let ids = Vec::from_iter(self.nodes.all.keys().copied());
        let copy = self.nodes.node(victim).copy_directory();
        if is_from_earlier_start {
            self.nodes.crash(victim, Crash::Noticed);
        } else {
            // Any change of the catalog makes the victim write.
            self.decide(victim, Change::Cluster(ClusterChange::Drain(victim, true)))?;
        }
        self.heal()?;
        self.nodes.crash(lagging, Crash::Noticed);
        self.publish_through(victim, 20)?;
        for node in ids {
            self.nodes.crash(node, Crash::Silent);
        }

        let current = self.nodes.node(victim).swap_directory(copy);
        self.nodes.node(victim).has_older_copy = true;
        self.nodes.node(lagging).start();
        for _ in 0..3 {
            self.nodes.node(victim).start();
            self.pass(1000)?;
            if self.nodes.node(victim).refusal.take() != Some(AdmissionRefusal::OlderCopy) {
                return Err("a member with an older copy of its directory has been let in".into());
            }
        }
        self.nodes.node(victim).swap_directory(current);
        self.nodes.node(victim).has_older_copy = false;
        self.heal()
    }

    fn lose_for_good(&mut self, node: NodeId) {
        self.nodes.crash(node, Crash::Noticed);
        self.nodes.all.remove(&node);
    }
}

#[test]
fn a_founder_that_leads_again_has_what_was_confirmed_under_another_leader() {
    for seed in 1..=4 {
        let mut run = Run::grown(seed, 3).unwrap();
        let orders = run.placements()[0].queue.handle.id;
        for leader in [NodeId(2), FOUNDER] {
            run.decide(FOUNDER, Change::Cluster(ClusterChange::Prefer(orders, leader))).unwrap();
            run.wait_until("it leads", |run| run.leader_of(orders) == Some(leader)).unwrap();
            run.publish_through(leader, 20).and_then(|()| run.pass(1500)).unwrap();
        }
        assert_eq!(run.finish(), Ok(()));
    }
}

#[test]
fn members_that_start_in_turn_without_their_volumes_lose_nothing() {
    let mut run = Run::of_three(1);
    run.publish_through(FOUNDER, 10).unwrap();
    for _ in 0..3 {
        run.start_without_volume().and_then(|()| run.heal()).unwrap();
    }
    assert_eq!(run.finish(), Ok(()));
}

#[test]
fn the_permission_to_replace_a_member_ends_when_that_member_starts_again() {
    let mut run = Run::of_three(1);
    run.nodes.crash(NodeId(3), Crash::Noticed);
    run.decide(FOUNDER, Change::Cluster(ClusterChange::AllowReplacement(NodeId(3)))).unwrap();
    run.heal().unwrap();
    run.nodes.crash(NodeId(3), Crash::Noticed);
    assert!(run.admit_through(FOUNDER, "3").unwrap_err().contains("replace_cluster_node 3"));
}

#[test]
fn a_replacement_is_ready_only_when_all_its_replicas_have_caught_up() {
    let mut run = Run::of_three(1);
    run.publish_through(FOUNDER, 2000).unwrap();
    run.lose_for_good(NodeId(3));
    run.decide(FOUNDER, Change::Cluster(ClusterChange::AllowReplacement(NodeId(3)))).unwrap();
    run.admit_through(FOUNDER, "3").unwrap();
    run.wait_until("it is ready", |run| run.nodes.node(NodeId(4)).is_ready).unwrap();
    run.nodes.crash(FOUNDER, Crash::Noticed);
    run.publish_through(NodeId(4), 5).unwrap();
    assert_eq!(run.ledger.confirmed, 2005);
}

#[test]
fn a_member_with_an_older_copy_is_refused_and_its_current_directory_is_not() {
    for seed in 1..=6 {
        let mut run = Run::of_three(seed);
        assert_eq!(run.start_from_older_copy().and_then(|()| run.finish()), Ok(()));
    }
}

#[test]
fn idle_members_do_not_keep_each_other_writing() {
    let mut run = Run::of_three(1);
    let fresh_seqs = |run: &mut Run| {
        run.pass(5000).unwrap();
        let shards = run.nodes.all.values_mut().flat_map(|node| &mut node.world.shards);
        Vec::from_iter(shards.flat_map(|shard| Vec::from_iter(shard.broker.store().lanes().map(|(_, live)| live.seqs))))
    };
    assert_eq!(fresh_seqs(&mut run), fresh_seqs(&mut run));
}

#[test]
fn a_survivor_goes_on_alone_with_all_that_it_has_and_grows_again() {
    for seed in 1..=6 {
        let mut run = Run::of_three(seed);
        let survivor = NodeId(2);
        let lagging = NodeId(3);
        run.nodes.crash(lagging, Crash::Noticed);
        run.publish_through(FOUNDER, 50).unwrap();
        for node in [FOUNDER, lagging] {
            run.lose_for_good(node);
        }
        run.nodes.crash(survivor, Crash::Silent);
        run.step(1).unwrap();

        let losses = run.nodes.node(survivor).remove_other_members();
        assert_eq!((losses.removed_members.len(), losses.maybe_behind.len(), losses.emptied.len()), (2, 5, 1));
        run.heal().unwrap();
        for name in ["1", "3"] {
            run.admit_through(survivor, name).unwrap();
        }
        run.settle().and_then(|()| run.publish_through(NodeId(4), 5)).unwrap();
        assert!(
            run.placements()
                .iter()
                .all(|placement| placement.hosts.replicas.len() == if placement.is_replicated { 3 } else { 1 })
        );
        assert_eq!((run.finish(), run.ledger.confirmed), (Ok(()), 55));
    }
}

#[test]
fn a_queue_that_has_lost_its_majority_goes_on_with_the_replica_that_an_operator_names() {
    for seed in 1..=4 {
        let mut run = Run::of_three(seed);
        let orders = run.placements()[0].queue.handle.id;
        run.decide(FOUNDER, Change::Cluster(ClusterChange::RemoveReplica(orders, NodeId(2)))).unwrap();
        run.settle().and_then(|()| run.publish_through(FOUNDER, 50)).unwrap();
        run.lose_for_good(NodeId(3));
        run.decide(FOUNDER, Change::Cluster(ClusterChange::AllowReplacement(NodeId(3)))).unwrap();
        run.admit_through(FOUNDER, "3").unwrap();
        run.pass(2 * LEADERLESS_MILLIS).unwrap();
        assert!(run.leader_of(orders).is_none() && run.nodes.node(NodeId(4)).is_ready);

        run.decide(FOUNDER, Change::Cluster(ClusterChange::ForceReplica(orders, FOUNDER))).unwrap();
        run.nodes.crash(FOUNDER, Crash::Noticed);
        run.heal().and_then(|()| run.publish_through(NodeId(4), 5)).unwrap();
        assert_eq!((run.finish(), run.ledger.confirmed), (Ok(()), 55));
    }
}
