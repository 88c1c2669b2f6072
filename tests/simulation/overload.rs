//! Clients and queues that ask for more and more. What that takes in memory or time stays bounded.

use springhare::limits::{UNACKED_CAP, UNACKED_MESSAGES};
use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{Table, Value};

use crate::client::Client;
use crate::steps::*;
use crate::world::World;

#[test]
fn a_consumer_that_never_acks_is_stopped_and_the_others_go_on() {
    let (world, client) = &mut begin(1, 8 << 20);
    let queues = ["hog", "no prefetch", "prefetch", "no ack"];
    for queue in queues {
        declare_with(world, client, queue, &[]);
    }
    let hog = consume(world, "hog", 0, false);
    consume(world, "no prefetch", 0, false);
    publish(world, client, "hog", UNACKED_MESSAGES + 10_000, Properties::default());
    run(world, 1000);
    let (ready, unacked) = ready_and_unacked(world, "hog");
    assert!(ready > 0 && unacked > UNACKED_MESSAGES as u64, "{ready} ready, {unacked} unacked");

    consume(world, "prefetch", 1500, false);
    consume(world, "no ack", 0, true);
    for queue in queues[1..].iter() {
        publish(world, client, queue, 2000, persistent());
    }
    run(world, 1000);
    let cap = u64::from(UNACKED_CAP);
    let figures = queues.map(|queue| ready_and_unacked(world, queue));
    assert_eq!(figures, [(ready, unacked), (2000 - cap, cap), (500, 1500), (0, 0)]);

    hog.send(world, BasicAck { delivery_tag: 40_000, multiple: true });
    run(world, 1000);
    assert_eq!((facts(world, "hog").ready.count, ready_and_unacked(world, "no prefetch")), (0, (0, 2000)));
}

#[test]
fn gets_that_are_never_acked_are_refused_once_memory_is_short_and_lose_nothing() {
    let (world, hog) = &mut begin(1, 8 << 20);
    let mut modest = Client::connect(world, 0);
    let total = UNACKED_MESSAGES + 10_000;
    let get = BasicGet { queue: "jobs", no_ack: false };
    declare_with(world, &mut modest, "jobs", &[]);
    let publisher = Client::connect(world, 0);
    publish(world, &publisher, "jobs", total, Properties::default());
    run(world, 1000);
    while ready_and_unacked(world, "jobs").1 <= UNACKED_MESSAGES as u64 {
        assert!(matches!(hog.call(world, get).unwrap().method(), BasicGetOk { .. }));
    }
    run(world, 10);

    assert!(matches!(modest.call(world, get).unwrap().method(), BasicGetOk { .. }));
    assert!(matches!(hog.call(world, get).unwrap().method(), ChannelClose { reply_code: 406, .. }));
    assert_eq!(ready_and_unacked(world, "jobs"), (total as u64 - 1, 1));
}

#[test]
fn requeued_messages_leave_memory_though_each_is_the_first_of_its_queue() {
    for arguments in [&[][..], &[("x-message-ttl", Value::I64(60_000))]] {
        let (world, client) = &mut begin(1, 64 << 10);
        for queue in ["a", "b", "c"] {
            declare_with(world, client, queue, arguments);
            client.publish(world, "", queue, Properties::default(), &[0; 50_000]);
            client.send(world, BasicGet { queue, no_ack: false });
            client.send(world, BasicRecover { requeue: true });
            run(world, 100);
            assert!(client.heard(world).contains(&"BasicGetOk"), "the publisher is blocked");
        }
        for _ in 0..100 {
            run(world, 1);
            assert!(!world.shards[0].broker.memory().is_exhausted());
        }
        assert_eq!(client.call(world, BasicGet { queue: "a", no_ack: true }).unwrap().body, [0; 50_000]);
    }
}

/// One rejected message has to be read back, and the disk does nothing. Returns how many dead letters then wait for it.
fn pile_up_behind_a_slow_disk(expiration: Option<&[u8]>, mut cause_deaths: impl FnMut(&mut World)) -> u64 {
    let (world, client) = &mut begin(1, 4 << 20);
    declare_with(world, client, "dead", &[]);
    declare_with(world, client, "source", &dead_letters_to("dead"));
    // So large that it leaves memory when it is delivered.
    client.publish(world, "", "source", persistent(), &[0; 1 << 20]);
    publish(world, client, "source", 5000, Properties { expiration, ..Properties::default() });
    run(world, 200);
    client.send(world, BasicGet { queue: "source", no_ack: false });
    run(world, 200);
    client.send(world, BasicReject { delivery_tag: 1, requeue: false });
    world.turn(0);
    for _ in 0..100 {
        cause_deaths(world);
        world.turn(0);
    }
    let piled_up = facts(world, "source").outgoing.count;
    for _ in 0..500 {
        cause_deaths(world);
        run(world, 1);
    }
    assert_eq!(facts(world, "dead").ready.count, 5001);
    piled_up
}

#[test]
fn messages_expire_no_faster_than_they_can_be_dead_lettered() {
    assert_eq!(pile_up_behind_a_slow_disk(Some(b"5000"), |world| world.now += 100), 1024);
}

#[test]
fn a_consumer_that_rejects_everything_gets_no_more_than_can_be_dead_lettered() {
    let mut consumer = None;
    let piled_up = pile_up_behind_a_slow_disk(None, |world| {
        let consumer = consumer.get_or_insert_with(|| consume(world, "source", 100, false));
        consumer.send(world, BasicNack { delivery_tag: 0, multiple: true, requeue: false });
    });
    assert!((1024..1024 + 100).contains(&piled_up), "{piled_up}");
}

#[test]
fn a_full_queue_that_is_its_own_target_takes_its_dead_letters_back() {
    let (world, client) = &mut begin(1, 4 << 20);
    let holds = [
        ("x-max-length", Value::I64(2)),
        ("x-overflow", Value::text("reject-publish")),
        ("x-dead-letter-strategy", Value::text("at-least-once")),
    ];
    declare_with(world, client, "q", &[&holds[..], &dead_letters_to("q")].concat());
    publish(world, client, "q", 2, persistent());
    for _ in 0..2 {
        client.send(world, BasicGet { queue: "q", no_ack: false });
    }
    client.send(world, BasicNack { delivery_tag: 2, multiple: true, requeue: false });
    run(world, 500);
    let facts = facts(world, "q");
    assert_eq!((facts.ready.count, facts.outgoing.count), (2, 0));
}

#[test]
fn deleting_a_queue_in_a_dead_letter_loop_is_answered_while_the_loop_goes_on() {
    let (world, client) = &mut begin(1, 64 << 20);
    let arguments = [("x-dead-letter-exchange", Value::text("amq.fanout")), ("x-max-length", Value::I64(0))];
    for queue in (0..12).map(|number| number.to_string()) {
        declare_with(world, client, &queue, &arguments);
        let exchange = "amq.fanout";
        let arguments = Table::EMPTY;
        client.call(world, QueueBind { queue: &queue, exchange, routing_key: "", nowait: false, arguments }).unwrap();
    }
    publish(world, client, "0", 1, Properties::default());
    while facts(world, "11").outgoing.count < 1000 {
        run(world, 1);
    }
    client.send(world, QueueDelete { queue: "11", if_unused: false, if_empty: false, nowait: false });
    run(world, 1);
    world.now += 1000;
    run(world, 20);
    assert_eq!(client.heard(world).last(), Some(&"QueueDeleteOk"));
}
