//! Where dead-lettered messages go, and that none is lost on the way.

use std::collections::BTreeSet;

use wire::amqp091::Method::*;
use wire::amqp091::Properties;
use wire::value::{TableBuf, Value};

use crate::harness::methods::*;
use crate::harness::{Stop, assert_same, eventually, numbered, on_each_broker, sleep_millis, table, with_each_stop};

fn at_least_once() -> TableBuf {
    table!(
        "x-queue-type": "quorum",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
        "x-message-ttl": 0,
    )
}

#[test]
fn each_reason_is_named_in_the_dead_letter() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        for (reason, arguments, settlement) in [
            ("rejected", table!(), Some(discard as fn(_) -> _)),
            ("expired", table!("x-message-ttl": 1), None),
            ("maxlen", table!("x-max-length": 0), None),
            ("delivery_limit", table!("x-queue-type": "quorum", "x-delivery-limit": 0), Some(reject)),
        ] {
            client.create_with_dead_letter_queue("dead", reason, arguments);
            client.put(reason, persistent(), &["body"]);
            if let Some(settlement) = settlement {
                client.settle_next(reason, settlement);
            }
            assert_eq!(client.await_message("dead").deaths(), [format!("{reason} {reason} 1")]);
            assert_eq!(client.depth(reason), 0);
        }
    });
}

#[test]
fn a_dead_letter_keeps_its_key_and_headers_and_loses_its_expiration() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!("x-dead-letter-exchange": "amq.fanout"));
        client.call(bind("q", "amq.topic", "#"));
        let targets = broker.four_queues();
        for target in targets.iter() {
            _ = client.call(bind(target, "amq.fanout", ""));
        }
        let headers = table!("colour": "red");
        client.publish_with("amq.topic", "a.b", Properties { headers: Some(headers.as_table()), ..expiring("1") }, "");

        for target in targets {
            let dead_letter = client.await_message(target);
            assert!(matches!(dead_letter.method(), BasicGetOk { exchange: b"amq.fanout", routing_key: b"a.b", .. }));
            assert_eq!(dead_letter.properties().expiration, None);
            for (name, text) in [
                ("colour", "red"),
                ("x-first-death-exchange", "amq.topic"),
                ("x-first-death-queue", "q"),
                ("x-last-death-reason", "expired"),
            ] {
                assert_eq!(dead_letter.header(name), Some(Value::text(text)), "{name}");
            }
            let Some(Value::Array(deaths)) = dead_letter.header("x-death") else { panic!("no x-death") };
            let Some(Value::Table(death)) = deaths.iter().next() else { panic!("no death") };
            assert_eq!(death.get("original-expiration"), Some(Value::text("1")));
        }
    });
}

#[test]
fn a_dead_letter_cycle_with_a_rejection_goes_on_and_is_counted() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create_with_dead_letter_queue("wait", "work", table!());
        client.create_with_dead_letter_queue("work", "wait", table!("x-message-ttl": 5));
        client.put("work", persistent(), &["job"]);
        for _ in 0..3 {
            _ = client.settle_next("work", discard);
        }
        assert_eq!(client.await_message("work").deaths(), ["wait expired 3", "work rejected 3"]);
    });
}

#[test]
fn a_dead_letter_cycle_without_a_rejection_ends_after_one_round() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create_with_dead_letter_queue("b", "a", table!("x-message-ttl": 1));
        client.create("b", table!("x-message-ttl": 1, "x-dead-letter-exchange": "amq.fanout"));
        client.create("witness", table!());
        for queue in ["a", "witness"] {
            _ = client.call(bind(queue, "amq.fanout", ""));
        }
        client.put("a", persistent(), &["once"]);
        assert_eq!(client.await_message("witness").deaths(), ["b expired 1", "a expired 1"]);
        sleep_millis(200);
        assert_eq!(["a", "b", "witness"].map(|queue| client.depth(queue)), [0; 3]);
    });
}

#[test]
fn dead_letters_that_multiply_among_many_queues_hold_up_no_other_queue() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        // A dead letter takes every path that visits no queue twice, and twelve queues have a hundred million such
        // paths.
        let tangle = Vec::from_iter((0..12).map(|number| format!("tangle-{number}")));
        for queue in &tangle {
            client.call(declare_with(queue, &table!("x-max-length": 0, "x-dead-letter-exchange": "amq.fanout")));
            client.call(bind(queue, "amq.fanout", ""));
        }
        client.call(declare_with("witness", &table!("x-max-length": 1)));
        client.call(bind("witness", "amq.fanout", ""));
        let quiet = broker.four_queues();
        let mut other = broker.connect();
        for queue in quiet.iter() {
            _ = other.call(no_ack(consume(queue)));
        }
        client.publish("", &tangle[0], "spark");
        eventually("the letters have multiplied", || client.await_message("witness").deaths().len() >= 5);

        for queue in quiet.iter() {
            other.publish("", queue, "through");
        }
        assert_eq!(quiet.map(|_| other.receive().text()), ["through"; 4]);
    });
}

#[test]
fn kills_lose_no_dead_letter_between_shards() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(2000, 100);
        for (queue, target) in [("q0", "q1"), ("q1", "q2"), ("q2", "end")] {
            client.create_with_dead_letter_queue(target, queue, table!("x-message-ttl": 20));
        }
        client.create("end", table!());
        for (batch, millis) in bodies.chunks(400).zip([0, 20, 40, 60, 90]) {
            broker.connect().put("q0", persistent(), batch);
            sleep_millis(millis);
            broker.restart(Stop::Kill);
        }
        let mut client = broker.connect();
        let mut missing = BTreeSet::from_iter(bodies);
        client.call(no_ack(consume("end")));
        while !missing.is_empty() {
            missing.remove(&client.receive().text());
        }
    });
}

#[test]
fn a_clean_stop_neither_loses_nor_doubles_a_dead_letter() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(2000, 100);
        client.create("dead", table!());
        client.create_with_dead_letter_queue("dead", "q", table!("x-message-ttl": 10));
        client.put("q", persistent(), &bodies);
        client.close();
        broker.restart(Stop::Clean);
        let mut client = broker.connect();
        eventually("all have arrived", || client.depth("dead") >= 2000);
        assert_same(&client.drain("dead"), &bodies);
    });
}

#[test]
fn only_at_least_once_holds_dead_letters_until_their_target_exists() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.create_with_dead_letter_queue("late", "careless", table!("x-message-ttl": 0));
        client.create_with_dead_letter_queue("late", "careful", at_least_once());
        client.put("careless", Properties::default(), &["dropped"]);
        client.put("careful", persistent(), &["a", "b"]);
        client.await_depth("careful", 0);
        client.close();
        broker.restart(stop);

        let mut client = broker.connect();
        client.create("late", table!());
        client.await_depth("late", 2);
        assert_eq!(client.drain("late"), ["a", "b"]);
    });
}

#[test]
fn at_least_once_waits_for_a_full_target_and_serves_the_others_once() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        let bodies = numbered(5, 10);
        client.create("q", at_least_once().with("x-dead-letter-exchange", Value::text("amq.fanout")));
        client.create("narrow", table!("x-max-length": 2, "x-overflow": "reject-publish"));
        client.create("wide", table!());
        for queue in ["narrow", "wide"] {
            _ = client.call(bind(queue, "amq.fanout", ""));
        }
        client.put("q", persistent(), &bodies);
        client.await_depth("wide", 5);

        let mut arrived = Vec::from_iter((0..5).map(|_| client.settle_next("narrow", ack).text()));
        arrived.sort();
        assert_same(&arrived, &bodies);
        assert_same(&client.drain("wide"), &bodies);
    });
}

#[test]
fn held_dead_letters_count_towards_the_length_limit() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create_with_dead_letter_queue("late", "q", at_least_once().with("x-max-length", Value::I64(2)));
        client.put("q", persistent(), &["a", "b"]);
        client.await_depth("q", 0);
        assert!(!client.offer("q", persistent(), "c"));
        client.create("late", table!());
        eventually("there is room again", || client.offer("q", persistent(), "d"));
    });
}
