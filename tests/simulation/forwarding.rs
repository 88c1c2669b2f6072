//! Delayed messages and at-least-once dead letters whose targets have no room, do not answer, or do not exist.

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use crate::client::{Client, TIMEOUT_STEPS};
use crate::steps::*;
use crate::world::World;

/// More than may be under way at once.
const MANY: u32 = 5000;

fn room_for(messages: i64) -> [(&'static str, Value<'static>); 2] {
    [("x-max-length", Value::I64(messages)), ("x-overflow", Value::text("reject-publish"))]
}

/// The two ways in which the broker forwards under a promise. Both route through the exchange `onward`.
#[derive(Clone, Copy)]
enum Mechanism {
    Delay,
    DeadLetter,
}

impl Mechanism {
    const BOTH: [Self; 2] = [Self::Delay, Self::DeadLetter];

    fn begin(self, shards: usize) -> (World, Client) {
        let (mut world, mut client) = begin(shards, 256 << 10);
        let delayed = TableBuf::default().with("x-delayed-type", Value::text("direct"));
        let kind = if let Self::Delay = self { "x-delayed-message" } else { "direct" };
        client.call(&mut world, declare_exchange("onward", kind, false, delayed.as_table())).unwrap();
        if let Self::DeadLetter = self {
            let arguments = [
                ("x-dead-letter-exchange", Value::text("onward")),
                ("x-dead-letter-strategy", Value::text("at-least-once")),
                ("x-message-ttl", Value::I64(10)),
            ];
            declare_with(&mut world, &mut client, "source", &arguments);
            client.call(&mut world, bind("source", "amq.fanout", "")).unwrap();
        }
        (world, client)
    }

    fn send(self, world: &mut World, client: &Client, key: &str, numbers: std::ops::Range<u32>) {
        let headers = TableBuf::default().with("x-delay", Value::I64(10));
        let exchange = if let Self::Delay = self { "onward" } else { "amq.fanout" };
        let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
        for number in numbers {
            client.publish(world, exchange, key, properties, &number.to_be_bytes());
        }
    }
}

fn add_target(world: &mut World, client: &mut Client, queue: &str, key: &str, arguments: &[(&str, Value<'_>)]) {
    declare_with(world, client, queue, arguments);
    client.call(world, bind(queue, "onward", key)).unwrap();
}

/// The numbers of all messages that reach the queue, when they are taken one by one.
fn drain(world: &mut World, queue: &str) -> Vec<u32> {
    let mut client = Client::connect(world, 0);
    let mut numbers = Vec::new();
    let mut quiet_since = world.now;
    while world.now < quiet_since + 2000 {
        let reply = client.call(world, BasicGet { queue, no_ack: true }).unwrap();
        if let Some(number) = reply.body.first_chunk() {
            numbers.push(u32::from_be_bytes(*number));
            quiet_since = world.now;
        }
    }
    numbers
}

/// Lets `pass` move the world until the queue has this many messages ready.
fn await_ready(world: &mut World, queue: &str, count: u64, pass: impl Fn(&mut World)) {
    let start = world.now;
    while facts(world, queue).ready.count != count {
        assert!(world.now < start + TIMEOUT_STEPS as u64, "{queue} is held up");
        pass(world);
    }
}

fn assert_all_empty(world: &mut World) {
    let is_message = |(_, summary): (_, springhare::store::LaneSummary)| summary.weight > 0;
    assert!(
        world.shards.iter_mut().all(|it| it.broker.memory().is_empty() && !it.broker.store().lanes().any(is_message))
    );
}

#[test]
fn a_full_target_gets_every_message_in_order_as_it_has_room() {
    for (mechanism, shards) in Mechanism::BOTH.into_iter().flat_map(|mechanism| [(mechanism, 1), (mechanism, 2)]) {
        let (world, client) = &mut mechanism.begin(shards);
        add_target(world, client, "small", "key", &room_for(5));
        mechanism.send(world, client, "key", 0..MANY);
        run(world, 3000);
        assert!(drain(world, "small").into_iter().eq(0..MANY));
        assert_all_empty(world);
    }
}

#[test]
fn a_full_target_holds_up_no_other_and_takes_little_memory() {
    for mechanism in Mechanism::BOTH {
        let (world, client) = &mut mechanism.begin(1);
        add_target(world, client, "full", "first", &room_for(0));
        add_target(world, client, "free", "second", &[]);
        mechanism.send(world, client, "first", 0..2 * MANY);
        mechanism.send(world, client, "second", 0..10);
        await_ready(world, "free", 10, |world| run(world, 100));
        assert!(world.shards[0].broker.memory().resident_bytes() < 100 << 10);
    }
}

#[test]
fn a_target_that_took_a_message_does_not_get_it_again_after_a_stop_a_crash_or_a_change_of_shards() {
    for mechanism in Mechanism::BOTH {
        let (world, client) = &mut mechanism.begin(2);
        add_target(world, client, "small", "key", &room_for(5));
        add_target(world, client, "smaller", "key", &room_for(2));
        add_target(world, client, "free", "key", &[]);
        mechanism.send(world, client, "key", 0..200);
        run(world, 2000);
        crash(world);
        run(world, 500);
        world.stop().unwrap();
        world.start(1, u64::MAX).unwrap();
        for queue in ["free", "small", "smaller"] {
            assert_eq!(drain(world, queue), Vec::from_iter(0..200), "{queue}");
        }
        assert_all_empty(world);
    }
}

#[test]
fn a_target_that_does_not_answer_holds_up_the_others_only_for_a_moment() {
    for mechanism in Mechanism::BOTH {
        let (world, client) = &mut mechanism.begin(2);
        add_target(world, client, "stalled", "first", &[]);
        add_target(world, client, "near", "second", &[]);
        assert_eq!(["stalled", "near"].map(|queue| facts(world, queue).placed.handle.shard.0), [1, 0]);
        mechanism.send(world, client, "first", 0..MANY);
        mechanism.send(world, client, "second", 0..10);
        await_ready(world, "near", 10, |world| run_only(world, 0, 100));
        run(world, 3000);
        assert!(drain(world, "stalled").into_iter().eq(0..MANY));
    }
}

#[test]
fn messages_for_one_full_target_follow_its_binding_to_another_queue() {
    for mechanism in Mechanism::BOTH {
        let (world, client) = &mut mechanism.begin(1);
        add_target(world, client, "full", "key", &room_for(0));
        mechanism.send(world, client, "key", 0..100);
        run(world, 500);
        client.heard(world);
        add_target(world, client, "larger", "key", &[]);
        client.call(world, delete("full")).unwrap();
        assert_eq!(drain(world, "larger"), Vec::from_iter(0..100));
        assert_all_empty(world);
    }
}

#[test]
fn the_copies_for_a_deleted_target_go_to_no_queue_that_has_the_message() {
    for mechanism in Mechanism::BOTH {
        let (world, client) = &mut mechanism.begin(1);
        add_target(world, client, "full", "key", &room_for(0));
        add_target(world, client, "free", "key", &[]);
        mechanism.send(world, client, "key", 0..100);
        run(world, 500);
        crash(world).call(world, delete("full")).unwrap();
        assert_eq!(drain(world, "free"), Vec::from_iter(0..100));
        assert_all_empty(world);
    }
}

#[test]
fn dead_letters_that_get_a_target_pass_those_that_still_have_none() {
    let (world, client) = &mut Mechanism::DeadLetter.begin(1);
    Mechanism::DeadLetter.send(world, client, "first", 0..MANY);
    Mechanism::DeadLetter.send(world, client, "second", 0..10);
    run(world, 8000);
    add_target(world, client, "second", "second", &[]);
    await_ready(world, "second", 10, |world| run(world, 100));
    assert_eq!(drain(world, "second"), Vec::from_iter(0..10));
    add_target(world, client, "first", "first", &[]);
    assert!(drain(world, "first").into_iter().eq(0..MANY));
    assert_all_empty(world);
}
