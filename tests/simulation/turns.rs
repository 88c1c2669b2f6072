//! Jobs whose length a client decides. However long one is, no turn of a shard does more than a small part of it.

use springhare::catalog::{Binding, Change, Definition, Destination, QueueDefinition};
use springhare::command::Callback;
use springhare::id::Name;
use springhare::queue::QueueFacts;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use crate::client::{Client, declare};
use crate::steps::*;
use crate::world::World;

/// The length of each job, and the most effort that a turn may take meanwhile. Effort is measured in commands.
const LENGTH: usize = 60_000;
const MOST_EFFORT: usize = 16_000;

/// Moves the world until `is_done`, and checks every turn.
fn run_in_short_turns(world: &mut World, mut is_done: impl FnMut(&mut World) -> bool) {
    let effort = |world: &World| world.shards.iter().map(|shard| shard.broker.effort()).sum::<usize>();
    for _ in 0..100_000 {
        if is_done(world) {
            return;
        }
        let before = effort(world);
        world.step().unwrap();
        assert!(effort(world) - before <= MOST_EFFORT, "a turn took an effort of {}", effort(world) - before);
    }
    panic!("the job does not end");
}

fn call_in_short_turns(world: &mut World, client: &mut Client, method: Method<'_>, reply: &str) {
    client.send(world, method);
    run_in_short_turns(world, |world| client.heard(world).contains(&reply));
}

fn is_idle(world: &mut World) -> bool {
    world.shards.iter().all(|shard| shard.broker.next_deadline().is_none_or(|deadline| deadline > world.now))
}

/// A client that has all messages of the queue `work` unacked, and no consumer. With two shards, the queue is on the other.
fn client_with_all_unacked(shards: usize, arguments: &[(&str, Value<'_>)]) -> (World, Client) {
    let (mut world, mut publisher) = begin(shards, 64 << 20);
    declare_with(&mut world, &mut publisher, "dead", &[]);
    declare_with(&mut world, &mut publisher, "work", arguments);
    let mut hoarder = Client::connect(&mut world, 0);
    hoarder.send(&mut world, consumer("work", "hoarder"));
    for number in 0..LENGTH {
        publisher.publish(&mut world, "", "work", persistent(), &number.to_be_bytes());
    }
    while ready_and_unacked(&mut world, "work").1 < LENGTH as u64 {
        run(&mut world, 10);
    }
    hoarder.send(&mut world, BasicCancel { consumer_tag: "hoarder", nowait: false });
    while !hoarder.heard(&mut world).contains(&"BasicCancelOk") {
        run(&mut world, 10);
    }
    (world, hoarder)
}

fn consumer<'a>(queue: &'a str, consumer_tag: &'a str) -> Method<'a> {
    let arguments = Table::EMPTY;
    BasicConsume { queue, consumer_tag, no_local: false, no_ack: false, exclusive: false, nowait: false, arguments }
}

const CLOSE: Method<'static> = ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
const QOS: Method<'static> = BasicQos { prefetch_size: 0, prefetch_count: 0, global: false };

#[test]
fn a_closed_channel_requeues_everything_in_order_before_it_says_so() {
    for (shards, kind) in [(1, "classic"), (2, "quorum")] {
        let (world, hoarder) = &mut client_with_all_unacked(shards, &[("x-queue-type", Value::text(kind))]);
        call_in_short_turns(world, hoarder, CLOSE, "ChannelCloseOk");
        assert_eq!(ready_and_unacked(world, "work"), (LENGTH as u64, 0));
        let mut next = consume(world, "work", 0, true);
        await_reply(world, &mut next, "BasicQosOk");
        await_reply(world, &mut next, "BasicConsumeOk");
        assert!((0..LENGTH).all(|number| next.receive(world).unwrap().body == number.to_be_bytes()));
    }
}

#[test]
fn a_lost_connection_requeues_everything() {
    let (world, hoarder) = &mut client_with_all_unacked(1, &[]);
    let before = world.shards[0].broker.effort();
    hoarder.hang_up(world);
    assert!(world.shards[0].broker.effort() - before < 100);
    run_in_short_turns(world, |world| hoarder.finds_socket_closed(world));
    assert_eq!(ready_and_unacked(world, "work"), (LENGTH as u64, 0));
}

#[test]
fn settlements_wait_for_a_queue_whose_shard_is_behind() {
    let (world, hoarder) = &mut client_with_all_unacked(2, &[]);
    hoarder.send(world, CLOSE);
    run_only(world, 0, 200);
    assert!(std::iter::repeat_with(|| world.carry(0, 1)).take(200).sum::<usize>() < MOST_EFFORT);
}

#[test]
fn one_ack_nack_or_recover_settles_everything_before_the_next_method() {
    let all = LENGTH as u64;
    for (method, ready, dead) in [
        (BasicAck { delivery_tag: all, multiple: true }, 0, 0),
        (BasicNack { delivery_tag: 0, multiple: true, requeue: true }, all, 0),
        (BasicNack { delivery_tag: all, multiple: true, requeue: false }, 0, all),
        (BasicRecover { requeue: true }, all, 0),
    ] {
        let (world, hoarder) = &mut client_with_all_unacked(1, &dead_letters_to("dead"));
        hoarder.send(world, method);
        call_in_short_turns(world, hoarder, QOS, "BasicQosOk");
        assert_eq!(ready_and_unacked(world, "work"), (ready, 0));
        run_in_short_turns(world, |world| facts(world, "dead").ready.count == dead);
    }
}

#[test]
fn a_turn_copies_only_some_of_many_large_dead_letters() {
    let (world, client) = &mut begin(1, 256 << 20);
    declare_with(world, client, "dead", &[]);
    declare_with(world, client, "work", &dead_letters_to("dead"));
    client.send(world, consumer("work", ""));
    for _ in 0..48 {
        client.publish(world, "", "work", Properties::default(), &vec![0; 1 << 20]);
    }
    run_in_short_turns(world, |world| ready_and_unacked(world, "work") == (0, 48));
    client.send(world, BasicNack { delivery_tag: 0, multiple: true, requeue: false });
    client.send(world, QOS);
    let mut most_copied = 0;
    while facts(world, "dead").ready.count < 48 {
        let before = world.shards[0].broker.copied_bytes();
        run(world, 1);
        most_copied = most_copied.max(world.shards[0].broker.copied_bytes() - before);
    }
    assert!((1 << 20..20 << 20).contains(&most_copied), "a turn copied {most_copied} bytes");
}

#[test]
fn a_transaction_holds_rolls_back_and_commits_an_ack_of_everything() {
    let (world, hoarder) = &mut client_with_all_unacked(1, &[]);
    hoarder.send(world, CLOSE);
    hoarder.send(world, ChannelOpen {});
    hoarder.send(world, TxSelect {});
    hoarder.send(world, consumer("work", "again"));
    run_in_short_turns(world, |world| ready_and_unacked(world, "work").0 > 0);
    while ready_and_unacked(world, "work").1 < LENGTH as u64 || !is_idle(world) {
        run(world, 10);
    }
    for (end, reply, unacked) in [(TxRollback {}, "TxRollbackOk", LENGTH as u64), (TxCommit {}, "TxCommitOk", 0)] {
        hoarder.send(world, BasicAck { delivery_tag: LENGTH as u64, multiple: true });
        call_in_short_turns(world, hoarder, end, reply);
        assert_eq!(ready_and_unacked(world, "work"), (0, unacked));
    }
}

#[test]
fn a_purge_of_requeued_messages_is_answered_only_when_none_can_come_back() {
    let (world, hoarder) = &mut client_with_all_unacked(1, &[("x-queue-type", Value::text("quorum"))]);
    hoarder.send(world, BasicRecover { requeue: true });
    call_in_short_turns(world, hoarder, QueuePurge { queue: "work", nowait: false }, "QueuePurgeOk");
    crash(world);
    assert_eq!(ready_and_unacked(world, "work"), (0, 0));
    assert!(is_empty(world, 0));
}

#[test]
fn a_purge_leaves_no_delivery_count_behind() {
    let (world, hoarder) = &mut client_with_all_unacked(1, &[("x-queue-type", Value::text("quorum"))]);
    hoarder.send(world, BasicRecover { requeue: true });
    hoarder.send(world, QueuePurge { queue: "work", nowait: false });
    run_in_short_turns(world, |world| is_empty(world, 0));
}

fn consume_many_times() -> (World, Client) {
    let (mut world, mut client) = begin(1, 64 << 20);
    declare_with(&mut world, &mut client, "work", &[]);
    for _ in 0..LENGTH / 2 {
        client.send(&mut world, consumer("work", ""));
    }
    client.send(&mut world, QOS);
    while !client.heard(&mut world).contains(&"BasicQosOk") {
        run(&mut world, 10);
    }
    (world, client)
}

#[test]
fn a_global_prefetch_reaches_many_consumers() {
    let (world, client) = &mut consume_many_times();
    let qos = |prefetch_count| BasicQos { prefetch_size: 0, prefetch_count, global: true };
    call_in_short_turns(world, client, qos(3), "BasicQosOk");
    publish(world, client, "work", 10, Properties::default());
    run(world, 100);
    assert_eq!(ready_and_unacked(world, "work"), (7, 3));
    call_in_short_turns(world, client, qos(0), "BasicQosOk");
    run_in_short_turns(world, |world| ready_and_unacked(world, "work") == (0, 10));
}

#[test]
fn a_queue_with_many_consumers_is_deleted_while_their_channel_closes_or_stays() {
    for closes in [false, true] {
        let (world, client) = &mut consume_many_times();
        if closes {
            client.send(world, CLOSE);
        }
        let deleter = &mut Client::connect(world, 0);
        call_in_short_turns(world, deleter, delete("work"), "QueueDeleteOk");
        run_in_short_turns(world, |world| {
            let (connections, _) = world.shards[0].broker.operator().connections(0);
            connections.iter().flat_map(|it| &it.client.sessions).all(|channel| channel.consumers.is_empty())
        });
        run_in_short_turns(world, |world| !closes || client.heard(world).contains(&"ChannelCloseOk"));
    }
}

#[test]
fn a_channel_with_many_consumers_closes() {
    let (world, client) = &mut consume_many_times();
    call_in_short_turns(world, client, CLOSE, "ChannelCloseOk");
    assert_eq!(facts(world, "work").consumers, 0);
}

fn all_queues(world: &mut World) -> Vec<QueueFacts> {
    let mut all = Vec::new();
    for operator in world.shards.iter_mut().map(|shard| shard.broker.operator()) {
        let parts = std::iter::successors(Some(operator.queues(0)), |(_, next)| next.map(|from| operator.queues(from)));
        all.extend(parts.flat_map(|(queues, _)| queues));
    }
    all
}

fn count_queues(world: &mut World) -> usize {
    all_queues(world).len()
}

fn declare_many_queues(world: &mut World, client: &mut Client) {
    let exclusive = true;
    let nowait = true;
    let arguments = Table::EMPTY;
    let declare =
        QueueDeclare { queue: "", passive: false, durable: false, exclusive, auto_delete: false, nowait, arguments };
    for _ in 0..2 * MOST_EFFORT {
        client.send(world, declare);
    }
    client.send(world, QOS);
    while !client.heard(world).contains(&"BasicQosOk") {
        run(world, 10);
    }
}

#[test]
fn a_connection_with_many_exclusive_queues_closes() {
    let (world, client) = &mut begin(1, 64 << 20);
    declare_many_queues(world, client);
    client.hang_up(world);
    run_in_short_turns(world, |world| client.finds_socket_closed(world));
    assert_eq!(count_queues(world), 0);
}

#[test]
fn a_message_reaches_many_queues_before_it_is_confirmed_or_committed() {
    let (world, client) = &mut begin(2, 64 << 20);
    for first in (0..MOST_EFFORT + 1000).step_by(1000) {
        let changes = (first..first + 1000).flat_map(|number| {
            let vhost = Name::from("/");
            let name = Name::from(number.to_string().as_str());
            let destination = Destination::Queue(name.clone());
            let arguments = TableBuf::default();
            let binding = Binding::new(vhost.clone(), "amq.fanout".into(), destination, "".into(), Table::EMPTY);
            let queue = QueueDefinition { vhost, name, durable: false, auto_delete: false, owner: None, arguments };
            [Change::DeclareQueue(queue.into()), Change::Bind { binding: binding.into(), by: None }]
        });
        propose(world, Change::Batch(changes.collect()));
    }
    declare_with(world, client, "last", &[]);
    let count_messages = |world: &mut World| all_queues(world).iter().map(|it| it.ready.count as usize).sum::<usize>();

    client.publish(world, "amq.fanout", "", Properties::default(), b"");
    run_in_short_turns(world, |world| client.heard(world) == ["BasicAck"]);
    assert_eq!(count_messages(world), MOST_EFFORT + 1000);

    client.send(world, CLOSE);
    client.send(world, ChannelOpen {});
    client.send(world, TxSelect {});
    client.publish(world, "amq.fanout", "", Properties::default(), b"");
    call_in_short_turns(world, client, TxCommit {}, "TxCommitOk");
    assert_eq!(count_messages(world), 2 * (MOST_EFFORT + 1000));
}

fn propose(world: &mut World, change: Change) {
    world.shards[0].broker.operator().propose(change, Callback::new(drop));
}

fn default_vhost() -> Definition {
    Definition::defaults().swap_remove(0)
}

#[test]
fn a_vhost_with_many_queues_is_deleted() {
    let (world, client) = &mut begin(1, 64 << 20);
    declare_many_queues(world, client);
    propose(world, Change::Remove(default_vhost()));
    run_in_short_turns(world, |world| client.finds_socket_closed(world) || is_idle(world) && count_queues(world) == 0);
    assert_eq!(count_queues(world), 0);
}

/// The queue `bound` has very many bindings to the exchange `wide`, whose alternate is `amq.fanout`.
fn bind_many(kind: &str, auto_delete: bool) -> (World, Client) {
    let (mut world, mut client) = begin(2, 64 << 20);
    let alternate = TableBuf::default().with("alternate-exchange", Value::text("amq.fanout"));
    client.call(&mut world, declare_exchange("wide", kind, auto_delete, alternate.as_table())).unwrap();
    declare_with(&mut world, &mut client, "bound", &[]);
    declare_with(&mut world, &mut client, "other", &[]);
    let keys = Vec::from_iter((1..=LENGTH / 2).map(|number| number.to_string()));
    for keys in keys.chunks(1000) {
        let bindings = keys.iter().map(|key| {
            let destination = Destination::Queue("bound".into());
            let binding = Binding::new("/".into(), "wide".into(), destination, key.as_str().into(), Table::EMPTY);
            Change::Bind { binding: binding.into(), by: None }
        });
        propose(&mut world, Change::Batch(bindings.collect()));
    }
    declare_with(&mut world, &mut client, "last", &[]);
    (world, client)
}

fn count_bindings(world: &mut World) -> usize {
    world.shards[0].broker.operator().catalog().definitions().filter(|it| matches!(it, Definition::Binding(_))).count()
}

fn is_sweeping(world: &mut World) -> bool {
    world.shards[0].broker.operator().catalog().needs_cleanup()
}

#[test]
fn a_deleted_queue_is_routed_to_no_more_while_its_bindings_are_removed() {
    for (kind, exchange, key) in
        [("direct", "amq.fanout", ""), ("topic", "amq.fanout", ""), ("x-consistent-hash", "wide", "1")]
    {
        let (world, client) = &mut bind_many(kind, false);
        client.call(world, bind("other", exchange, key)).unwrap();
        call_in_short_turns(world, client, delete("bound"), "QueueDeleteOk");
        for key in 1..=20 {
            client.publish(world, "wide", &key.to_string(), Properties::default(), b"");
        }
        world.turn(0);
        assert!(is_sweeping(world));
        assert_eq!(count_bindings(world), 1);
        run_in_short_turns(world, |world| !is_sweeping(world));
        run(world, 100);
        assert_eq!(facts(world, "other").ready.count, 20, "{kind}");
    }
}

#[test]
fn an_auto_delete_exchange_goes_at_once_with_the_queue_that_had_all_its_bindings() {
    let (world, client) = &mut bind_many("direct", true);
    call_in_short_turns(world, client, delete("bound"), "QueueDeleteOk");
    assert!(is_sweeping(world));
    assert!(world.shards[0].broker.operator().catalog().topology("/").unwrap().find_exchange(b"wide").is_none());
    run_in_short_turns(world, |world| !is_sweeping(world));
}

#[test]
fn no_crash_gives_the_bindings_of_a_deleted_queue_or_exchange_to_its_successor() {
    let delete_exchange = ExchangeDelete { exchange: "wide", if_unused: false, nowait: false };
    for (delete, declare, reply) in [
        (delete("bound"), declare("bound", true, Table::EMPTY), "QueueDeclareOk"),
        (delete_exchange, declare_exchange("wide", "direct", false, Table::EMPTY), "ExchangeDeclareOk"),
    ] {
        let (world, client) = &mut bind_many("direct", false);
        client.send(world, delete);
        call_in_short_turns(world, client, declare, reply);
        crash(world);
        assert_eq!(count_bindings(world), 0);
    }
}

#[test]
fn no_crash_gives_the_contents_of_a_deleted_vhost_to_its_successor() {
    let (world, _) = &mut bind_many("direct", false);
    propose(world, Change::Remove(default_vhost()));
    propose(world, Change::Put(default_vhost()));
    for is_there in [false, true] {
        run_in_short_turns(world, |world| world.shards[0].broker.operator().catalog().vhost("/").is_ok() == is_there);
    }
    world.cut_power();
    world.start(2, u64::MAX).unwrap();
    assert_eq!(world.shards[0].broker.operator().catalog().vhost("/").unwrap().contents().count(), 0);
}
