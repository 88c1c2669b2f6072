//! Who is blocked while the disk is short of room, and who goes on.

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Broker, Client, on_each_broker_with, receives};

/// No disk has this much room.
const SHORT_OF_DISK: &[&str] = &["--disk-free-limit", "1000000GiB"];

/// A client in confirm mode that is told when it is blocked.
fn publisher(broker: &Broker) -> Client {
    let mut client = broker.connect_with(&["connection.blocked"]);
    client.call(CONFIRM);
    client
}

/// Publishes to a queue without consumers until the broker blocks the connection. Returns the number of publishes.
fn publish_until_blocked(client: &mut Client) -> u64 {
    client.call(durable(declare("backlog")));
    for sent in 1..10_000 {
        client.publish_persistent("", "backlog", sent.to_string());
        match client.receive().method() {
            BasicAck { .. } => {}
            ConnectionBlocked { reason } if reason.contains("disk") => return sent,
            other => panic!("expected a confirm or a block, got {other:?}"),
        }
    }
    panic!("the publisher was never blocked");
}

#[test]
fn a_publisher_that_feeds_a_backlog_is_blocked_until_the_queue_is_drained() {
    on_each_broker_with(SHORT_OF_DISK, |broker| {
        let mut blocked = publisher(broker);
        let mut consumer = broker.connect();
        let last = publish_until_blocked(&mut blocked) + 1;
        blocked.publish_persistent("", "backlog", last.to_string());
        blocked.flush();
        consumer.store("elsewhere", &["a round trip to the disk"]);
        assert!(u64::from(consumer.depth("backlog")) < last, "a blocked publish was taken");

        consumer.call(no_ack(consume("backlog")));
        for number in 1..=last {
            assert_eq!(consumer.receive().text(), number.to_string());
        }
        let mut is_blocked = true;
        let mut confirmed = 0;
        while is_blocked || confirmed < last {
            match blocked.receive().method() {
                ConnectionUnblocked {} => is_blocked = false,
                BasicAck { delivery_tag, .. } => confirmed = delivery_tag,
                other => panic!("expected a confirm or the end of the block, got {other:?}"),
            }
        }
    });
}

#[test]
fn a_blocked_connection_still_consumes_and_acks_and_a_drained_queue_still_takes_publishes() {
    on_each_broker_with(SHORT_OF_DISK, |broker| {
        let mut blocked = publisher(broker);
        let mut other = publisher(broker);
        blocked.call(durable(declare("work")));
        blocked.call(prefetch(1));
        blocked.call(consume("work"));
        publish_until_blocked(&mut blocked);
        blocked.publish_persistent("", "backlog", "set aside");

        for job in (0..20).map(|job| job.to_string()) {
            other.publish_persistent("", "work", &job);
            receives!(other, BasicAck { .. });
            // The confirm of the publish that caused the block may still come.
            let mut replies = std::iter::repeat_with(|| blocked.receive());
            let delivery = replies.find(|reply| !matches!(reply.method(), BasicAck { .. })).unwrap();
            assert_eq!(delivery.text(), job);
            blocked.send(ack(delivery.delivery().0));
            blocked.flush();
        }
    });
}
