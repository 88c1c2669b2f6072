//! Messages and queues whose time runs out.

use std::time::Instant;

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{
    HOUR, Stop, assert_same, numbered, on_each_broker, receives, sleep_millis, table, with_each_stop,
};

#[test]
fn the_shorter_of_the_queues_and_the_messages_ttl_counts() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        for (queue, queue_ttl, own_ttl) in [("a", 200, "3600000"), ("b", HOUR, "200")] {
            client.create(queue, table!("x-message-ttl": queue_ttl));
            let start = Instant::now();
            client.put(queue, expiring(own_ttl), &["short-lived"]);
            client.await_depth(queue, 0);
            assert!(start.elapsed().as_millis() >= 200);
        }
    });
}

#[test]
fn a_ttl_of_zero_reaches_only_a_consumer_that_is_waiting() {
    on_each_broker(|broker| {
        let mut publisher = broker.connect();
        let mut consumer = broker.connect();
        publisher.create("q", table!("x-message-ttl": 0));
        publisher.put("q", persistent(), &["missed"]);
        sleep_millis(20);
        consumer.call(consume("q"));
        publisher.put("q", persistent(), &["caught"]);
        assert_eq!(consumer.receive().text(), "caught");
    });
}

#[test]
fn an_unacked_message_keeps_its_deadline_and_expires_when_it_is_requeued() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        client.create_with_dead_letter_queue("dead", "q", table!("x-message-ttl": 500));
        client.call(consume("q"));
        broker.connect().put("q", persistent(), &["held"]);
        receives!(client, BasicDeliver { .. });
        sleep_millis(600);
        assert_eq!(client.depth("dead"), 0);
        client.send(reject(1));
        assert_eq!(client.await_message("dead").deaths(), ["q expired 1"]);
    });
}

#[test]
fn an_expired_message_behind_a_living_one_waits_there_and_is_never_delivered() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("q", table!());
        client.put("q", persistent(), &["first"]);
        client.put("q", expiring("10"), &["expired"]);
        client.put("q", persistent(), &["last"]);
        sleep_millis(100);
        assert_eq!(client.depth("q"), 3);
        assert_eq!(client.drain("q"), ["first", "last"]);
    });
}

#[test]
fn with_exact_expiry_messages_expire_by_deadline_and_the_others_keep_their_order() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("dead", table!());
        client.create_with_dead_letter_queue("dead", "q", table!("x-exact-expiry": true));
        let ttls = ["3600000", "1500", "", "100", "600000"];
        client.confirmed(ttls.len(), |client, number| match ttls[number] {
            "" => client.publish_persistent("", "q", "lasting"),
            ttl => client.publish_with("", "q", expiring(ttl), ttl),
        });
        client.await_depth("dead", 2);
        assert_eq!(client.drain("dead"), ["100", "1500"]);
        assert_eq!(client.drain("q"), ["3600000", "lasting", "600000"]);
    });
}

#[test]
fn deadlines_pass_while_the_broker_is_down() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        client.create("by-queue", table!("x-message-ttl": 1500));
        client.create("by-message", table!());
        client.put("by-queue", persistent(), &["expired"]);
        client.put("by-message", expiring("1500"), &["expired"]);
        client.put("by-message", expiring("3600000"), &["alive"]);
        client.close();
        broker.stop(stop);
        sleep_millis(1500);
        broker.start_again(2);
        let mut client = broker.connect();
        assert!(client.get("by-queue").is_none());
        assert_eq!(client.drain("by-message"), ["alive"]);
    });
}

#[test]
fn after_a_restart_messages_expire_without_being_asked_for() {
    with_each_stop(&[], |broker, stop| {
        let mut client = broker.connect();
        let bodies = numbered(50, 10);
        for (queue, target, is_exact) in [("plain", "a", false), ("exact", "b", true)] {
            client.create(target, table!("x-deduplication-window": HOUR));
            client.create_with_dead_letter_queue(target, queue, table!("x-exact-expiry": is_exact));
        }
        client.put("exact", expiring("3600000"), &["in front"]);
        for queue in ["plain", "exact"] {
            // A slow start may let them expire before a kill, which could then double them.
            client.confirmed(bodies.len(), |client, number| {
                let mut properties = expiring("1500");
                properties.message_id = Some(bodies[number].as_bytes());
                client.publish_with("", queue, properties, &bodies[number]);
            });
        }
        client.close();
        broker.restart(stop);
        let mut client = broker.connect();
        for target in ["a", "b"] {
            client.await_depth(target, 50);
            assert_same(&client.drain(target), &bodies);
        }
        assert_eq!(client.drain("exact"), ["in front"]);
    });
}

#[test]
fn an_unused_queue_is_deleted_and_one_with_a_consumer_only_when_that_has_left() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.create("used", table!("x-expires": 1000));
        client.call(consume("used"));
        client.create("idle", table!("x-expires": 1000));
        sleep_millis(1600);
        assert_eq!(client.depth("used"), 0);
        assert_eq!(broker.connect().refusal(passive(declare("idle"))), 404);
        client.call(cancel("used"));
        sleep_millis(1600);
        assert_eq!(client.refusal(passive(declare("used"))), 404);
    });
}

#[test]
fn a_get_or_a_declare_renews_a_queues_lease() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        for queue in ["polled", "declared"] {
            client.create(queue, table!("x-expires": 1500));
        }
        client.put("declared", persistent(), &["kept"]);
        for _ in 0..20 {
            sleep_millis(100);
            assert!(client.get("polled").is_none());
            client.create("declared", table!("x-expires": 1500));
        }
        assert_eq!(client.drain("declared"), ["kept"]);
    });
}

#[test]
fn an_unused_queue_also_expires_after_a_restart() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!("x-expires": 500));
        broker.restart(Stop::Kill);
        sleep_millis(1500);
        assert_eq!(broker.connect().refusal(passive(declare("q"))), 404);
    });
}
