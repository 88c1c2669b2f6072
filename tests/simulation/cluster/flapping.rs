//! A link that breaks again and again, between a consumer's node and its queue's node.

use springhare::catalog::{Change, ClusterChange};
use springhare::id::NodeId;
use wire::amqp091::Method::{BasicCancel, QueueDeclare, QueueDelete};
use wire::value::{TableBuf, Value};

use super::message_ledger::Check;
use super::nodes::Crash;
use super::run::Run;
use crate::client::declare;

/// A quorum queue that drops a message at its third failed delivery, and an auto-delete classic queue.
const LIMITED: &str = "limited";
const AUTO_DELETE: &str = "auto-delete";
const MESSAGES: usize = 5;

impl Run {
    /// A consumer that rejects nothing must lose no message and no queue. `cut_millis` is how long a break lasts.
    pub fn flap_link(&mut self, breaks: usize, cut_millis: u64) -> Check {
        let mut ids = Vec::from_iter(self.nodes.all.keys().copied());
        // Neither node leads the catalog, so both keep their leases and neither closes its connections.
        ids.retain(|id| {
            self.nodes.node(*id).world.shards[0].broker.operator().cluster_status().unwrap().catalog.leader != Some(*id)
        });
        self.nodes.random.shuffle(&mut ids);
        let host = ids[0];
        let remote = ids[1];
        self.hang_up_all()?;
        let publisher = self.connect(host);
        let consumer = self.connect(remote);
        self.declare_on(host, publisher)?;
        for queue in [LIMITED, AUTO_DELETE] {
            self.publish(publisher, queue, MESSAGES);
            self.users[consumer].consume(queue, 0, &mut self.nodes.node(remote).world);
        }
        self.wait_until("all are delivered", |run| run.users[consumer].received.len() == 2 * MESSAGES)?;

        for _ in 0..breaks {
            let before = self.users[consumer].received.len();
            self.nodes.network.cuts.extend([(host, remote), (remote, host)]);
            self.nodes.disconnect(remote, host);
            self.pass(cut_millis)?;
            self.nodes.network.cuts.clear();
            self.wait_until("all are delivered again", |run| {
                run.users[consumer].received.len() >= before + 2 * MESSAGES
            })?;
        }

        let world = &mut self.nodes.node(remote).world;
        self.users[consumer].ack_all(&mut self.ledger, world);
        let client = &self.users[consumer].client;
        client.send(world, BasicCancel { consumer_tag: AUTO_DELETE, nowait: false });
        client.send(world, QueueDelete { queue: LIMITED, if_unused: false, if_empty: false, nowait: false });
        self.wait_until("both queues are deleted", |run| !run.has_queue(LIMITED) && !run.has_queue(AUTO_DELETE))
    }

    fn declare_on(&mut self, host: NodeId, user: usize) -> Check {
        let quorum = TableBuf::default()
            .with("x-queue-type", Value::text("quorum"))
            .with("x-queue-leader-locator", Value::text("client-local"))
            .with("x-delivery-limit", Value::I64(2));
        for (queue, auto_delete, arguments) in [(LIMITED, false, quorum), (AUTO_DELETE, true, TableBuf::default())] {
            let declare = QueueDeclare {
                queue,
                passive: false,
                durable: true,
                exclusive: false,
                auto_delete,
                nowait: false,
                arguments: arguments.as_table(),
            };
            self.users[user].client.send(&mut self.nodes.node(host).world, declare);
        }
        self.wait_until("they are declared", |run| {
            run.users[user].heard.iter().filter(|method| **method == "QueueDeclareOk").count() == 2
        })
    }

    fn has_queue(&mut self, name: &str) -> bool {
        self.placements().iter().any(|placement| placement.queue.definition.name.as_str() == name)
    }
}

#[test]
fn breaks_of_a_link_count_as_no_delivery_and_delete_no_queue() {
    for (seed, breaks, cut_millis) in [(1, 25, 1), (2, 5, 2000), (3, 1, 30_000)] {
        let mut run = Run::of_three(seed);
        assert_eq!(run.flap_link(breaks, cut_millis), Ok(()));
    }
}

#[test]
fn an_auto_delete_queue_goes_when_its_consumers_have_gone_during_a_break() {
    for does_node_die in [false, true] {
        let mut run = Run::of_three(1);
        let host = NodeId(2);
        let remote = NodeId(3);
        let publisher = run.connect(host);
        let consumer = run.connect(remote);
        run.declare_on(host, publisher).unwrap();
        run.users[consumer].consume(AUTO_DELETE, 0, &mut run.nodes.node(remote).world);
        run.wait_until("it consumes", |run| run.users[consumer].heard.contains(&"BasicConsumeOk")).unwrap();
        run.nodes.network.cuts.extend([(host, remote), (remote, host)]);
        run.pass(3000).unwrap();
        assert!(run.has_queue(AUTO_DELETE));

        if does_node_die {
            run.nodes.crash(remote, Crash::Silent);
        } else {
            run.users[consumer].hang_up(&mut run.nodes.node(remote).world);
            run.pass(1000).unwrap();
            run.nodes.network.cuts.clear();
        }
        run.wait_until("it is deleted", |run| !run.has_queue(AUTO_DELETE)).unwrap();
    }
}

#[test]
fn a_queue_does_not_expire_while_its_consumer_is_cut_off_from_a_new_leader() {
    let mut run = Run::of_three(1);
    let host = NodeId(2);
    let remote = NodeId(3);
    let publisher = run.connect(host);
    let consumer = run.connect(remote);
    let arguments = TableBuf::default()
        .with("x-queue-type", Value::text("quorum"))
        .with("x-queue-leader-locator", Value::text("client-local"))
        .with("x-expires", Value::I64(1000));
    run.users[publisher].client.send(&mut run.nodes.node(host).world, declare(LIMITED, true, arguments.as_table()));
    run.wait_until("it is declared", |run| run.users[publisher].heard.contains(&"QueueDeclareOk")).unwrap();
    run.users[consumer].consume(LIMITED, 0, &mut run.nodes.node(remote).world);
    run.wait_until("it consumes", |run| run.users[consumer].heard.contains(&"BasicConsumeOk")).unwrap();

    let queue = run.placements().last().unwrap().queue.handle.id;
    for leader in [NodeId(1), host] {
        run.nodes.network.cuts.extend([(host, remote), (remote, host)]);
        run.decide(NodeId(1), Change::Cluster(ClusterChange::Prefer(queue, leader))).unwrap();
        run.wait_until("it has moved", |run| run.leader_of(queue) == Some(leader)).unwrap();
    }
    run.pass(30_000).unwrap();
    assert!(run.has_queue(LIMITED));

    run.nodes.network.cuts.clear();
    run.users[consumer].hang_up(&mut run.nodes.node(remote).world);
    run.wait_until("it expires", |run| !run.has_queue(LIMITED)).unwrap();
}

#[test]
fn more_unacked_messages_than_one_turn_requeues_come_again_in_order() {
    let mut run = Run::of_three(1);
    let host = NodeId(2);
    let remote = NodeId(3);
    let count = 5000;
    let publisher = run.connect(host);
    let consumer = run.connect(remote);
    run.declare_on(host, publisher).unwrap();
    run.users[consumer].consume(LIMITED, u16::MAX, &mut run.nodes.node(remote).world);
    run.publish(publisher, LIMITED, count);
    run.wait_until("all are delivered", |run| run.users[consumer].received.len() == count).unwrap();
    run.nodes.disconnect(remote, host);
    run.wait_until("all are delivered again", |run| run.users[consumer].received.len() == 2 * count).unwrap();
    let (first, again) = run.users[consumer].received.split_at(count);
    assert!(first == again);
}
