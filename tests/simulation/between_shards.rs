//! The rules between shards that need a chosen order of events. Here the test decides when a batch arrives.

use springhare::id::ShardId;
use wire::amqp091::{Method, Properties};
use wire::value::Table;

use crate::client::{Client, declare};
use crate::world::World;

fn world_of(shards: usize) -> World {
    let mut world = World::new(1);
    world.start(shards, u64::MAX).unwrap();
    world
}

/// Delivers what one shard has sent to another. Returns the number of commands.
fn deliver_batches(world: &mut World, from: usize, to: usize) -> usize {
    let commands = std::iter::from_fn(|| Some(world.carry(from, to)).filter(|count| *count > 0)).sum();
    world.turn(to);
    commands
}

fn publish(world: &mut World, client: &Client, queue: &str, count: usize) {
    for _ in 0..count {
        client.publish(world, "", queue, Properties::default(), b"");
    }
    world.turn(client.shard);
}

#[test]
fn a_change_is_answered_only_when_every_shard_has_applied_it() {
    let world = &mut world_of(3);
    let mut client = Client::connect(world, 0);
    client.send(world, declare("q", false, Table::EMPTY));
    world.turn(0);
    deliver_batches(world, 0, 1);
    deliver_batches(world, 1, 0);
    assert!(client.heard(world).is_empty());
    deliver_batches(world, 0, 2);
    deliver_batches(world, 2, 0);
    assert_eq!(client.heard(world), ["QueueDeclareOk"]);
}

#[test]
fn a_shard_that_is_behind_holds_a_publish_until_it_knows_the_queue() {
    let world = &mut world_of(3);
    let mut declarer = Client::connect(world, 0);
    let mut publisher = Client::connect(world, 2);
    declarer.call(world, declare("on shard 0", false, Table::EMPTY)).unwrap();
    declarer.send(world, declare("on shard 1", false, Table::EMPTY));
    world.turn(0);
    deliver_batches(world, 0, 2);
    publish(world, &publisher, "on shard 1", 1);
    assert_eq!((deliver_batches(world, 2, 1), deliver_batches(world, 1, 2)), (1, 0));
    assert_eq!(publisher.receive(world).unwrap().method().name(), "BasicAck");
    let reply = publisher.call(world, Method::BasicGet { queue: "on shard 1", no_ack: true }).unwrap();
    assert_eq!(reply.method().name(), "BasicGetOk");
}

#[test]
fn a_full_ring_holds_back_only_those_who_publish_into_it() {
    let world = &mut world_of(2);
    let mut local = Client::connect(world, 0);
    let remote = Client::connect(world, 0);
    for queue in ["on shard 0", "on shard 1"] {
        local.call(world, declare(queue, false, Table::EMPTY)).unwrap();
    }
    world.shards[0].broker.set_overflow(ShardId(1), 1);
    publish(world, &remote, "on shard 1", 10);
    publish(world, &local, "on shard 0", 10);
    assert_eq!(local.heard(world), ["BasicAck"]);
    assert_eq!(deliver_batches(world, 0, 1), 1);
    world.shards[0].broker.set_overflow(ShardId(1), 0);
    assert_eq!(world.shards[0].broker.next_deadline(), Some(world.now));
    world.turn(0);
    assert_eq!(deliver_batches(world, 0, 1), 9);
}

#[test]
fn a_publisher_goes_on_when_its_own_batch_has_left_though_others_keep_the_ring_full() {
    let world = &mut world_of(2);
    let mut first = Client::connect(world, 0);
    let second = Client::connect(world, 0);
    for queue in ["on shard 0", "on shard 1"] {
        first.call(world, declare(queue, false, Table::EMPTY)).unwrap();
    }
    // Only the latest batch waits, whichever that is.
    world.shards[0].broker.set_overflow(ShardId(1), 1);
    publish(world, &first, "on shard 1", 2);
    world.turn(0);
    assert_eq!(deliver_batches(world, 0, 1), 1);
    publish(world, &second, "on shard 1", 1);
    world.turn(0);
    assert_eq!(deliver_batches(world, 0, 1), 2);
}

#[test]
fn a_global_prefetch_gets_back_what_it_has_lent_to_a_queue_that_is_gone() {
    let world = &mut world_of(2);
    let mut consumer = Client::connect(world, 0);
    let owner = Client::connect(world, 1);
    consumer.call(world, Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: true }).unwrap();
    for queue in ["on shard 0", "on shard 1"] {
        let no_local = false;
        let no_ack = false;
        let exclusive = false;
        let nowait = false;
        let arguments = Table::EMPTY;
        let consume =
            Method::BasicConsume { queue, consumer_tag: queue, no_local, no_ack, exclusive, nowait, arguments };
        consumer.call(world, declare(queue, false, arguments)).and_then(|_| consumer.call(world, consume)).unwrap();
    }
    publish(world, &owner, "on shard 1", 1);
    deliver_batches(world, 1, 0);
    owner.send(world, Method::QueueDelete { queue: "on shard 1", if_unused: false, if_empty: false, nowait: false });
    world.turn(1);
    deliver_batches(world, 0, 1);
    deliver_batches(world, 1, 0);

    publish(world, &consumer, "on shard 0", 1);
    assert!(consumer.heard(world).contains(&"BasicDeliver"));
}

#[test]
fn a_durable_queue_takes_no_message_before_its_definition_is_synced() {
    let world = &mut world_of(1);
    let mut declarer = Client::connect(world, 0);
    let mut other = Client::connect(world, 0);
    declarer.send(world, declare("q", true, Table::EMPTY));
    for _ in 0..10 {
        world.turn(0);
    }
    other.send(world, Method::BasicGet { queue: "q", no_ack: true });
    world.turn(0);
    assert_eq!((declarer.heard(world), other.heard(world)), (vec![], vec!["ChannelClose"]));
    assert_eq!(declarer.receive(world).unwrap().method().name(), "QueueDeclareOk");
}

#[test]
fn guest_logs_in_from_loopback_only() {
    let world = &mut world_of(1);
    for (peer, admitted) in [("127.0.0.9:1", true), ("[::ffff:127.0.0.1]:1", true), ("192.0.2.1:1", false)] {
        let mut client = Client::log_in(world, 0, peer);
        world.turn(0);
        assert_eq!(client.heard(world).contains(&"ConnectionTune"), admitted, "{peer}");
    }
}
