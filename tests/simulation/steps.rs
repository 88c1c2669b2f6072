//! The steps that tests of a single node share: declaring, publishing, and inspecting a queue.

use springhare::queue::QueueFacts;
use wire::amqp091::Method::{self, *};
use wire::amqp091::Properties;
use wire::value::{Table, TableBuf, Value};

use crate::client::{Client, declare};
use crate::world::World;

/// A broker with this many shards and this memory budget for each, and a client on the first shard.
pub fn begin(shards: usize, memory_bytes: usize) -> (World, Client) {
    let mut world = World::new(1);
    world.memory_bytes = memory_bytes;
    world.start(shards, u64::MAX).unwrap();
    let client = Client::connect(&mut world, 0);
    (world, client)
}

/// Cuts the power, starts again, and returns a new client.
pub fn crash(world: &mut World) -> Client {
    let shards = world.shards.len();
    world.cut_power();
    world.start(shards, u64::MAX).unwrap();
    Client::connect(world, 0)
}

pub fn declare_with(world: &mut World, client: &mut Client, queue: &str, arguments: &[(&str, Value<'_>)]) {
    let arguments: TableBuf = arguments.iter().copied().collect();
    client.send(world, declare(queue, true, arguments.as_table()));
    await_reply(world, client, "QueueDeclareOk");
}

pub fn declare_exchange<'a>(exchange: &'a str, kind: &'a str, auto_delete: bool, arguments: Table<'a>) -> Method<'a> {
    let passive = false;
    let durable = true;
    let internal = false;
    let nowait = false;
    ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, nowait, arguments }
}

pub fn bind<'a>(queue: &'a str, exchange: &'a str, routing_key: &'a str) -> Method<'a> {
    QueueBind { queue, exchange, routing_key, nowait: false, arguments: Table::EMPTY }
}

pub fn delete(queue: &str) -> Method<'_> {
    QueueDelete { queue, if_unused: false, if_empty: false, nowait: false }
}

/// Waits for the method of this name, and skips confirms and deliveries.
pub fn await_reply(world: &mut World, client: &mut Client, name: &str) {
    loop {
        match client.receive(world).unwrap().method() {
            method if method.name() == name => return,
            BasicAck { .. } | BasicDeliver { .. } => {}
            other => panic!("{other:?} instead of {name}"),
        }
    }
}

pub fn dead_letters_to(queue: &str) -> [(&str, Value<'_>); 2] {
    [("x-dead-letter-exchange", Value::text("")), ("x-dead-letter-routing-key", Value::text(queue))]
}

pub fn publish(world: &mut World, client: &Client, key: &str, count: usize, properties: Properties<'_>) {
    for _ in 0..count {
        client.publish(world, "", key, properties, b"");
    }
}

pub fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(2), ..Properties::default() }
}

pub fn consume(world: &mut World, queue: &str, prefetch_count: u16, no_ack: bool) -> Client {
    let client = Client::connect(world, 0);
    client.send(world, BasicQos { prefetch_size: 0, prefetch_count, global: false });
    let arguments = Table::EMPTY;
    client.send(
        world,
        BasicConsume { queue, consumer_tag: "", no_local: false, no_ack, exclusive: false, nowait: false, arguments },
    );
    client
}

pub fn facts(world: &mut World, queue: &str) -> QueueFacts {
    let mut all = world.shards.iter_mut().flat_map(|shard| shard.broker.operator().queues(0).0);
    all.find(|facts| facts.placed.definition.name.as_str() == queue).unwrap()
}

pub fn ready_and_unacked(world: &mut World, queue: &str) -> (u64, u64) {
    let facts = facts(world, queue);
    (facts.ready.count, facts.unacked.count)
}

pub fn run(world: &mut World, steps: usize) {
    for _ in 0..steps {
        world.step().unwrap();
    }
}

/// Gives one shard and its disk this many milliseconds, while the others stand still.
pub fn run_only(world: &mut World, shard: usize, millis: usize) {
    for _ in 0..millis {
        world.now += 1;
        world.work_disk(shard);
        for from in 0..world.shards.len() {
            _ = world.carry(from, shard);
        }
        world.turn(shard);
    }
}

/// Whether the shard has no message or note of any queue, in memory or in its log.
pub fn is_empty(world: &mut World, shard: usize) -> bool {
    let broker = &mut world.shards[shard].broker;
    broker.memory().is_empty() && broker.store().lanes().all(|(stream, _)| stream.owner == 0)
}
