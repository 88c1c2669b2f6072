//! What sets a quorum queue apart from a classic one.

use wire::amqp091::Properties;
use wire::value::Value;

use crate::harness::methods::*;
use crate::harness::{Stop, on_each_broker, table, with_each_stop};

#[test]
fn it_must_be_durable_shared_and_lasting_and_keeps_its_type() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let quorum = table!("x-queue-type": "quorum");
        let transient = declare_with("q", &quorum);
        for method in [transient, exclusive(durable(transient)), auto_delete(durable(transient))] {
            assert_eq!(client.refusal(method), 406, "{method:?}");
        }
        client.call(durable(transient));
        assert_eq!(client.refusal(durable(declare_with("q", &table!("x-queue-type": "classic")))), 406);
    });
}

#[test]
fn transient_messages_survive_too() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.create("q", table!("x-queue-type": "quorum"));
        client.put("q", Properties::default(), &["a", "b"]);
        client.close();
        broker.restart(stop);
        assert_eq!(broker.connect().drain("q"), ["a", "b"]);
    });
}

#[test]
fn two_urgent_messages_go_for_each_normal_one() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-queue-type": "quorum"));
        client.put("q", with_priority(4), &["a", "b", "c"]);
        client.put("q", with_priority(5), &["A", "B", "C"]);
        client.put("q", with_priority(9), &["D"]);
        assert_eq!(client.drain("q").concat(), "ABaCDbc");
    });
}

#[test]
fn requeues_are_counted_and_the_twenty_first_is_the_last() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        client.create_with_dead_letter_queue("dead", "q", table!("x-queue-type": "quorum"));
        client.put("q", persistent(), &["poison"]);
        for count in 0..=20 {
            let message = client.settle_next("q", if count % 2 == 0 { reject } else { nack });
            assert_eq!(message.header("x-delivery-count").and_then(Value::as_integer).unwrap_or(0), count);
        }
        assert_eq!(client.await_message("dead").deaths(), ["q delivery_limit 1"]);
    });
}

#[test]
fn a_negative_limit_is_none() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-queue-type": "quorum", "x-delivery-limit": -1));
        client.put("q", persistent(), &["patient"]);
        for _ in 0..30 {
            _ = client.settle_next("q", reject);
        }
        assert_eq!(client.await_message("q").header("x-delivery-count").and_then(Value::as_integer), Some(30));
    });
}

#[test]
fn a_lost_connection_counts_and_the_count_survives_a_kill() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-queue-type": "quorum"));
        client.put("q", persistent(), &["poison"]);
        for _ in 0..2 {
            let mut crashing = broker.connect();
            crashing.await_message("q");
            crashing.hang_up();
        }
        client.await_depth("q", 1);
        client.put("q", persistent(), &["its confirm shows that the count is synced"]);
        broker.restart(Stop::Kill);
        let message = broker.connect().await_message("q");
        assert_eq!(message.header("x-delivery-count").and_then(Value::as_integer), Some(2));
    });
}
