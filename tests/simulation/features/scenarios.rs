//! Orders of events that the random runs seldom or never reach.

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use crate::client::{Client, declare};
use crate::world::World;

/// A broker with so little memory that stored messages leave it at once, and a client.
fn begin_with(shards: usize) -> (World, Client) {
    let mut world = World::new(1);
    world.memory_bytes = 0;
    world.start(shards, u64::MAX).unwrap();
    let mut client = Client::connect(&mut world, 0);
    client.call(&mut world, declare("dead", true, Default::default())).unwrap();
    (world, client)
}

fn declare_source(world: &mut World, client: &mut Client, arguments: &[(&str, Value<'_>)]) {
    let route = [("x-dead-letter-exchange", Value::text("")), ("x-dead-letter-routing-key", Value::text("dead"))];
    let arguments: TableBuf = route.iter().chain(arguments).copied().collect();
    client.call(world, declare("source", true, arguments.as_table())).unwrap();
}

fn publish(world: &mut World, client: &Client, body: &[u8]) {
    client.publish(world, "", "source", Properties { delivery_mode: Some(2), ..Properties::default() }, body);
}

fn dead_letters_after(millis: u64, world: &mut World, client: &mut Client) -> u32 {
    world.now += millis;
    for _ in 0..500 {
        world.step().unwrap();
    }
    let reply = client.call(world, declare("dead", true, Default::default())).unwrap();
    let QueueDeclareOk { message_count, .. } = reply.method() else { panic!("{:?}", reply.method()) };
    message_count
}

#[test]
fn a_requeued_message_that_has_left_memory_expires_on_time() {
    let (world, client) = &mut begin_with(1);
    declare_source(world, client, &[("x-exact-expiry", Value::Bool(true))]);
    for expiration in [None, Some(&b"5000"[..])] {
        let properties = Properties { delivery_mode: Some(2), expiration, ..Properties::default() };
        client.publish(world, "", "source", properties, b"");
        client.receive(world).unwrap();
        client.call(world, BasicGet { queue: "source", no_ack: false }).unwrap();
    }
    client.call(world, BasicRecover { requeue: true }).unwrap();
    assert_eq!(dead_letters_after(0, world, client), 0);
    assert_eq!(dead_letters_after(5000, world, client), 1);
}

#[test]
fn an_unused_queue_first_reads_back_and_dead_letters_what_has_expired() {
    let (world, client) = &mut begin_with(1);
    declare_source(world, client, &[("x-message-ttl", Value::I64(5000)), ("x-expires", Value::I64(6000))]);
    publish(world, client, b"");
    client.receive(world).unwrap();
    assert_eq!(dead_letters_after(7000, world, client), 1);
    let reply = client.call(world, BasicGet { queue: "source", no_ack: true }).unwrap();
    assert_eq!(reply.method().name(), "ChannelClose");
}

#[test]
fn a_publisher_whose_refused_messages_are_dead_lettered_waits_for_the_log() {
    let (world, client) = &mut begin_with(1);
    declare_source(
        world,
        client,
        &[("x-max-length", Value::I64(0)), ("x-overflow", Value::text("reject-publish-dlx"))],
    );
    // Turns without steps: the disk does nothing.
    for _ in 0..100 {
        publish(world, client, &[0; 50_000]);
        world.turn(0);
    }
    assert!(world.shards[0].broker.store().unwritten_bytes() < 1 << 20);
}

#[test]
fn deleting_a_queue_does_not_repeat_a_dead_letter_that_one_target_has_taken() {
    let (world, client) = &mut begin_with(1);
    let is_full = [("x-max-length", Value::I64(0)), ("x-overflow", Value::text("reject-publish"))];
    client.call(world, declare("full", true, TableBuf::from_iter(is_full).as_table())).unwrap();
    for queue in ["dead", "full"] {
        let exchange = "amq.fanout";
        let arguments = Default::default();
        client.call(world, QueueBind { queue, exchange, routing_key: "", nowait: false, arguments }).unwrap();
    }
    let arguments = TableBuf::from_iter([
        ("x-max-length", Value::I64(0)),
        ("x-dead-letter-exchange", Value::text("amq.fanout")),
        ("x-dead-letter-strategy", Value::text("at-least-once")),
    ]);
    client.call(world, declare("source", true, arguments.as_table())).unwrap();
    publish(world, client, b"");
    // Without the disk, the dead letter is still under way when the queue is deleted.
    for _ in 0..10 {
        world.turn(0);
    }
    client.send(world, QueueDelete { queue: "source", if_unused: false, if_empty: false, nowait: false });
    world.turn(0);
    while client.receive(world).unwrap().method().name() != "QueueDeleteOk" {}
    assert_eq!(dead_letters_after(0, world, client), 1);
}

#[test]
fn a_purge_drops_a_held_dead_letter_while_it_is_offered_again() {
    let (world, client) = &mut begin_with(2);
    let is_full = [("x-max-length", Value::I64(0)), ("x-overflow", Value::text("reject-publish"))];
    client.call(world, QueueDelete { queue: "dead", if_unused: false, if_empty: false, nowait: false }).unwrap();
    let holds = [("x-max-length", Value::I64(0)), ("x-dead-letter-strategy", Value::text("at-least-once"))];
    declare_source(world, client, &holds);
    client.call(world, declare("dead", true, TableBuf::from_iter(is_full).as_table())).unwrap();
    publish(world, client, b"");
    client.receive(world).unwrap();
    for _ in 0..20 {
        world.step().unwrap();
    }
    // The other shard gets no turn, and so does not answer the offer.
    world.now += 100;
    world.turn(0);
    client.send(world, QueuePurge { queue: "source", nowait: false });
    world.turn(0);
    for _ in 0..500 {
        world.step().unwrap();
    }
    assert!(world.shards.iter().all(|shard| shard.broker.memory().is_empty()));
}

#[test]
fn after_a_restart_a_message_expires_on_time_behind_one_that_was_unacked() {
    let (world, client) = &mut begin_with(1);
    // The two deadlines share a bucket of time.
    world.now = world.now.next_multiple_of(4096);
    declare_source(world, client, &[("x-exact-expiry", Value::Bool(true))]);
    let publish_expiring = |world: &mut World, client: &mut Client, millis: &[u8]| {
        let properties = Properties { delivery_mode: Some(2), expiration: Some(millis), ..Properties::default() };
        client.publish(world, "", "source", properties, b"");
        client.receive(world).unwrap();
    };
    publish_expiring(world, client, b"12000");
    client.call(world, BasicGet { queue: "source", no_ack: false }).unwrap();
    publish_expiring(world, client, b"9000");
    world.stop().unwrap();
    world.start(1, u64::MAX).unwrap();
    let client = &mut Client::connect(world, 0);
    assert_eq!(dead_letters_after(9000, world, client), 1);
}
