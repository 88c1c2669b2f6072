//! A connection moves to the shard of the first queue that it uses, and its client notices nothing.

use serde_json::Value;
use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Broker, eventually, numbered, receives};

/// The shards of all connections.
fn shards_of_connections(broker: &Broker) -> Vec<Value> {
    broker.api().get("connections").as_array().unwrap().iter().map(|it| it["shard"].clone()).collect()
}

fn shard_of(queue: &str, broker: &Broker) -> Value {
    broker.api().get(&format!("queues/%2F/{queue}"))["shard"].clone()
}

fn declare_four(broker: &Broker) {
    let mut client = broker.connect();
    for queue in ["q0", "q1", "q2", "q3"] {
        _ = client.call(declare(queue));
    }
    client.close();
}

#[test]
fn publishers_and_consumers_end_up_with_their_queue_and_keep_their_settings() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    let mut publisher = broker.connect();
    let mut consumer = broker.connect();
    let bodies = numbered(3, 20);
    publisher.put("q3", persistent(), &bodies);
    consumer.call(prefetch(1));
    consumer.call(consume("q3"));
    assert_eq!(consumer.receive().text(), bodies[0]);
    assert_eq!(publisher.depth("q3"), 2);
    consumer.send(ack(1));
    assert_eq!(consumer.receive().text(), bodies[1]);

    assert_eq!(shards_of_connections(&broker), [shard_of("q3", &broker), shard_of("q3", &broker)]);
    assert_eq!(broker.api().get("overview")["message_stats"]["publish"], 3);
}

#[test]
fn a_connection_stays_with_its_exclusive_queue() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    let mut client = broker.connect();
    client.call(exclusive(declare("own")));
    client.put("q3", persistent(), &["request"]);
    assert_ne!(shard_of("own", &broker), shard_of("q3", &broker));
    assert_eq!(shards_of_connections(&broker), [shard_of("own", &broker)]);
}

#[test]
fn a_client_that_publishes_and_hangs_up_at_once_loses_nothing() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    for mut client in (0..8).map(|_| broker.connect()) {
        for _ in 0..100 {
            client.publish("", "q2", "body");
        }
        client.hang_up();
    }
    broker.connect().await_depth("q2", 800);
}

#[test]
fn an_operator_can_close_a_connection_that_has_moved() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    let mut client = broker.connect();
    client.call(consume("q3"));
    broker.api().call("DELETE", "connections/username/guest", Value::Null);
    receives!(client, ConnectionClose { reply_code: 320, .. });
}

#[test]
fn no_connection_escapes_an_operator_by_moving() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    let mut clients = Vec::from_iter((0..100).map(|_| broker.connect()));
    let api = broker.api();
    let homes = ["q3", "q0", "q1", "q2"];
    std::thread::scope(|scope| {
        scope.spawn(|| api.delete("connections/username/guest"));
        for (client, queue) in clients.iter_mut().zip(homes.iter().cycle()) {
            client.publish("", queue, "");
            client.flush();
        }
    });
    for client in &mut clients {
        receives!(client, ConnectionClose { reply_code: 320, .. });
    }
}

#[test]
fn what_a_connection_sent_before_it_moved_does_not_count_towards_its_rate_again() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    let rate = || broker.api().get("connections")[0]["recv_oct_details"]["rate"].as_f64().unwrap();
    let mut client = broker.connect();
    for _ in 0..1000 {
        _ = client.call(prefetch(1));
    }
    eventually("the rate is zero", || rate() == 0.0);
    let before = shards_of_connections(&broker);
    client.call(consume("q3"));
    assert_ne!(shards_of_connections(&broker), before);
    assert!(rate() < 100.0);
}

#[test]
fn publishes_that_follow_an_ack_in_one_read_are_all_confirmed() {
    let broker = Broker::start(4, &[]);
    declare_four(&broker);
    for mut client in (0..4).map(|_| broker.connect()) {
        client.call(CONFIRM);
        client.send(BasicAck { delivery_tag: 0, multiple: true });
        client.publish("", "q2", "first");
        client.send(BasicQos { prefetch_size: 0, prefetch_count: 1, global: false });
        client.publish("", "q2", "second");
        while !matches!(client.receive().method(), BasicAck { delivery_tag: 2, .. }) {}
    }
}
