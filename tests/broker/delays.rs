//! The exchange that keeps messages until they are due.

use std::collections::BTreeSet;
use std::time::Instant;

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, HOUR, assert_same, numbered, on_each_broker, receives, table, with_each_stop};

fn declare_later(client: &mut Client, kind: &str) {
    let arguments = table!("x-delayed-type": kind);
    client.call(with_arguments(durable(declare_exchange("later", "x-delayed-message")), &arguments));
}

fn set_up(client: &mut Client) {
    declare_later(client, "topic");
    client.create("q", table!());
    client.call(bind("q", "later", "wanted.*"));
}

fn publish_delayed(client: &mut Client, millis: i64, body: &str) {
    client.publish_with("later", "wanted.key", with_headers(&table!("x-delay": millis)), body);
}

#[test]
fn no_message_is_early_or_waits_for_one_with_a_longer_delay() {
    on_each_broker(|broker| {
        let mut publisher = broker.connect();
        let mut consumer = broker.connect();
        set_up(&mut publisher);
        consumer.call(no_ack(consume("q")));
        let start = Instant::now();
        let delays = Vec::from_iter((0..200).map(|number| number * 373 % 1000));
        publish_delayed(&mut publisher, HOUR, "3600000");
        for &millis in delays.iter() {
            publish_delayed(&mut publisher, millis, &millis.to_string());
        }
        publisher.flush();

        let mut awaited = BTreeSet::from_iter(delays);
        while !awaited.is_empty() {
            let message = consumer.receive();
            let millis = message.text().parse().unwrap();
            let elapsed = start.elapsed();
            assert!(elapsed.as_millis() as i64 >= millis, "a delay of {millis} ms ended after {elapsed:?}");
            assert!(awaited.remove(&millis), "{millis} came twice");
            assert!(matches!(message.method(), BasicDeliver { exchange: b"later", routing_key: b"wanted.key", .. }));
        }
    });
}

#[test]
fn equal_delays_keep_their_order() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(1000, 10);
        set_up(&mut client);
        client.confirmed(bodies.len(), |client, number| publish_delayed(client, 200, &bodies[number]));
        client.await_depth("q", 1000);
        assert_same(&client.drain("q"), &bodies);
    });
}

#[test]
fn a_confirmed_message_survives_and_is_still_not_early() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        let start = Instant::now();
        set_up(&mut client);
        client.confirmed(2, |client, number| publish_delayed(client, [HOUR, 2000][number], ["far", "near"][number]));
        client.close();
        broker.stop(stop);
        broker.start_again(3);
        assert_eq!(broker.connect().await_message("q").text(), "near");
        assert!(start.elapsed().as_millis() >= 2000);
    });
}

#[test]
fn a_delayed_message_is_not_returned_and_takes_the_bindings_of_its_due_time() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        declare_later(&mut client, "direct");
        client.create("q", table!());
        client.confirmed(1, |client, _| {
            client.send(mandatory(publish("later", "key")));
            client.send_header(0, with_headers(&table!("x-delay": 1500)));
        });
        client.call(bind("q", "later", "key"));
        client.await_depth("q", 1);
    });
}

#[test]
fn a_message_without_a_delay_is_routed_or_returned_at_once() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client);
        client.confirmed(1, |client, _| client.publish("later", "wanted.key", "plain"));
        client.confirmed(2, |client, number| publish_delayed(client, [0, -5][number], "due"));
        assert_eq!(client.drain("q"), ["plain", "due", "due"]);
        client.send(mandatory(publish("later", "unwanted")));
        client.send_content("");
        receives!(client, BasicReturn { reply_code: 312, .. });
    });
}

#[test]
fn messages_are_deleted_with_their_exchange() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        set_up(&mut client);
        client.confirmed(1, |client, _| publish_delayed(client, 1500, "old"));
        client.call(ExchangeDelete { exchange: "later", if_unused: false, nowait: false });
        set_up(&mut client);
        client.confirmed(1, |client, _| publish_delayed(client, 1500, "new"));
        assert_eq!(client.await_message("q").text(), "new");
    });
}
