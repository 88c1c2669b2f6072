//! Long jobs, held messages and deleted queues, where the queues are replicated and the catalog is a Raft group.

use springhare::catalog::{Binding, Change, Destination};
use springhare::id::NodeId;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use super::message_ledger::LATER;
use super::nodes::Crash;
use super::run::Run;
use crate::client::{Client, declare};
use crate::steps::{bind, dead_letters_to, delete, persistent};
use crate::world::World;

/// The length of each job, and the most effort that a turn may take meanwhile.
const LENGTH: usize = 20_000;
const MOST_EFFORT: usize = 16_000;
const NODES: [NodeId; 3] = [NodeId(1), NodeId(2), NodeId(3)];
/// The node of every client here. The founder has the queue `classic`.
const NEAR: NodeId = NodeId(2);
const QUORUM: (&str, Value<'static>) = ("x-queue-type", Value::String(b"quorum"));

impl Run {
    fn with_ample_memory() -> Self {
        let mut run = Self::of_three(1);
        for node in run.nodes.all.values_mut() {
            node.world.memory_bytes = 64 << 20;
        }
        run.cut_all_power();
        run
    }

    fn cut_all_power(&mut self) {
        for node in NODES {
            self.nodes.crash(node, Crash::Noticed);
        }
        self.heal().unwrap();
    }

    fn near(&mut self) -> &mut World {
        &mut self.nodes.node(NEAR).world
    }

    fn efforts(&self) -> Vec<usize> {
        self.nodes.all.values().flat_map(|node| &node.world.shards).map(|shard| shard.broker.effort()).collect()
    }

    /// Moves the cluster until `is_done`, and checks every turn.
    fn run_in_short_turns(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let mut before = self.efforts();
        let outcome = self.wait_until("the job ends", |run| {
            let earlier = std::mem::replace(&mut before, run.efforts());
            let most = before.iter().zip(earlier).map(|(now, earlier)| now - earlier).max().unwrap();
            assert!(most <= MOST_EFFORT, "a turn took an effort of {most}");
            is_done(run)
        });
        outcome.unwrap();
    }

    fn call(&mut self, client: &mut Client, method: Method<'_>, reply: &str) {
        client.send(self.near(), method);
        self.run_in_short_turns(|run| client.heard(run.near()).contains(&reply));
    }

    fn declare(&mut self, client: &mut Client, queue: &str, arguments: &[(&str, Value<'_>)]) {
        let arguments = TableBuf::from_iter(arguments.iter().copied());
        self.call(client, declare(queue, true, arguments.as_table()), "QueueDeclareOk");
    }

    /// How many messages are ready and unacked, if the queue runs anywhere.
    fn counts(&mut self, queue: &str) -> Option<(u64, u64)> {
        let shards = self.nodes.all.values_mut().flat_map(|node| &mut node.world.shards);
        let mut queues = shards.flat_map(|shard| shard.broker.operator().queues(0).0);
        queues
            .find(|found| found.placed.definition.name.as_str() == queue)
            .map(|found| (found.ready.count, found.unacked.count))
    }

    fn await_counts(&mut self, queue: &str, counts: (u64, u64)) {
        self.wait_until("the queue has its messages", |run| run.counts(queue) == Some(counts)).unwrap();
    }

    /// How many bindings the catalog of each node has.
    fn binding_counts(&mut self) -> Vec<usize> {
        let nodes = self.nodes.all.values_mut();
        nodes.map(|node| node.world.shards[0].broker.operator().catalog().bindings().count()).collect()
    }
}

fn consume(queue: &str, no_ack: bool) -> Method<'_> {
    BasicConsume {
        queue,
        consumer_tag: "",
        no_local: false,
        no_ack,
        exclusive: false,
        nowait: false,
        arguments: Table::EMPTY,
    }
}

#[test]
fn a_channel_with_many_unacked_messages_of_a_quorum_queue_closes() {
    let run = &mut Run::with_ample_memory();
    let client = &mut Client::dial(run.near(), 0);
    run.call(client, consume("orders", false), "BasicConsumeOk");
    for _ in 0..LENGTH {
        client.publish(run.near(), "", "orders", persistent(), b"");
    }
    run.await_counts("orders", (0, LENGTH as u64));
    run.pass(500).unwrap();
    run.call(client, ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 }, "ChannelCloseOk");
    assert_eq!(run.counts("orders"), Some((LENGTH as u64, 0)));
}

#[test]
fn a_consumer_that_lags_gets_its_messages_in_order_and_a_power_cut_keeps_only_the_rest() {
    let run = &mut Run::with_ample_memory();
    let [publisher, consumer] = &mut [(); 2].map(|()| Client::dial(run.near(), 0));
    // The bodies fill several steps of the replay, and are more than the queue keeps in its cache.
    for number in 0..200 {
        publisher.publish(run.near(), "", "orders", persistent(), &vec![number; 70_000]);
    }
    run.await_counts("orders", (200, 0));
    let take = |run: &mut Run, consumer: &mut Client, numbers: std::ops::Range<u8>| {
        for number in numbers {
            consumer.send(run.near(), BasicGet { queue: "orders", no_ack: true });
            let body = vec![number; 70_000];
            run.run_in_short_turns(|run| consumer.try_receive(run.near()).is_some_and(|reply| reply.body == body));
        }
    };
    take(run, consumer, 0..120);
    run.pass(500).unwrap();
    run.cut_all_power();
    run.await_counts("orders", (80, 0));
    let consumer = &mut Client::dial(run.near(), 0);
    take(run, consumer, 120..200);
}

#[test]
fn many_bindings_are_put_into_snapshots_and_deleted_while_every_node_keeps_its_lease() {
    let run = &mut Run::with_ample_memory();
    let binding = |key: usize| {
        let queue = Destination::Queue("orders".into());
        let key = key.to_string();
        Binding::new("/".into(), "amq.direct".into(), queue, key.as_str().into(), Table::EMPTY).into()
    };
    // The third node gets them all from a snapshot.
    run.nodes.crash(NodeId(3), Crash::Noticed);
    for first in (0..2 * LENGTH).step_by(500) {
        let batch = (first..first + 500).map(|key| Change::Bind { binding: binding(key), by: None });
        let answer = run.nodes.node(NEAR).propose(Change::Batch(batch.collect()));
        run.run_in_short_turns(|_| answer.try_recv().is_ok());
    }
    run.heal().unwrap();
    assert_eq!(run.binding_counts(), [2 * LENGTH + 1; 3]);
    run.cut_all_power();
    assert_eq!(run.binding_counts(), [2 * LENGTH + 1; 3]);

    let client = &mut Client::dial(run.near(), 0);
    run.call(client, delete("orders"), "QueueDeleteOk");
    assert_eq!(run.binding_counts(), [1; 3]);
    run.run_in_short_turns(|run| {
        let mut first_shards = run.nodes.all.values_mut().map(|node| &mut node.world.shards[0].broker);
        assert!(first_shards.all(|broker| broker.operator().cluster_status().unwrap().has_lease));
        !run.near().shards[0].broker.operator().catalog().needs_cleanup()
    });
}

#[test]
fn due_messages_wait_for_room_in_a_quorum_queue_and_outlast_a_power_cut() {
    let run = &mut Run::with_ample_memory();
    let client = &mut Client::dial(run.near(), 0);
    run.declare(
        client,
        "small",
        &[QUORUM, ("x-max-length", Value::I64(5)), ("x-overflow", Value::text("reject-publish"))],
    );
    run.call(client, bind("small", LATER, ""), "QueueBindOk");
    let headers = TableBuf::default().with("x-delay", Value::I64(10));
    let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
    for number in 0..20 {
        client.publish(run.near(), LATER, "", properties, &[number]);
    }
    run.await_counts("landing", (20, 0));
    run.pass(1000).unwrap();
    run.cut_all_power();
    assert_eq!((run.counts("small"), run.counts("landing")), (Some((5, 0)), Some((20, 0))));

    let consumer = &mut Client::dial(run.near(), 0);
    let mut received = Vec::new();
    consumer.send(run.near(), consume("small", true));
    run.run_in_short_turns(|run| {
        received.extend(std::iter::from_fn(|| consumer.try_receive(run.near())).flat_map(|reply| reply.body));
        received.len() == 20
    });
    assert_eq!(received, Vec::from_iter(0..20));
}

#[test]
fn the_dead_letters_of_a_deleted_quorum_queue_outlast_a_power_cut() {
    let run = &mut Run::with_ample_memory();
    let client = &mut Client::dial(run.near(), 0);
    run.declare(
        client,
        "source",
        &[&dead_letters_to("classic")[..], &[QUORUM, ("x-message-ttl", Value::I64(0))]].concat(),
    );
    run.nodes.crash(NodeId(1), Crash::Noticed);
    for _ in 0..100 {
        client.publish(run.near(), "", "source", persistent(), b"");
    }
    run.pass(5000).unwrap();
    run.call(client, delete("source"), "QueueDeleteOk");
    run.pass(3000).unwrap();
    run.cut_all_power();
    run.await_counts("classic", (100, 0));
    let is_forgotten =
        |run: &mut Run| !run.placements().iter().any(|placement| placement.queue.definition.is_deleted());
    run.wait_until("the hidden queue is forgotten", is_forgotten).unwrap();
}
