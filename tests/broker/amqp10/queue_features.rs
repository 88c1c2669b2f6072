//! TTLs, priorities, delays, retries and deduplication, as AMQP 1.0 messages ask for them.

use std::time::Instant;

use fe2o3_amqp::types::messaging::{Data, Header, Message, MessageAnnotations, MessageId, Modified, Properties};
use fe2o3_amqp::types::primitives::Value;

use super::library_client::{LibraryClient, delivery_count, message, with_header};
use super::raw_client::RawClient;
use crate::harness::methods::{bind, declare_exchange, durable, with_arguments};
use crate::harness::{HOUR, Stop, on_each_broker, table};

fn annotated(name: &str, value: impl Into<Value>, body: &str) -> Message<Data> {
    Message { message_annotations: Some(MessageAnnotations::builder().insert(name, value).build()), ..message(body) }
}

#[test]
fn a_message_expires_after_the_ttl_in_its_header() {
    on_each_broker(|broker| {
        broker.connect().create("dead", table!());
        broker.connect().create_with_dead_letter_queue("dead", "q", table!());
        let mut client = LibraryClient::connect(broker.address());
        let living = |millis, body| with_header(Header { ttl: Some(millis), ..Header::default() }, body);
        client.publish("/queues/q", [living(20, "short"), living(HOUR as u32, "long")]);
        let letter = RawClient::dead_letter(broker.address());
        assert_eq!((letter.text().as_str(), letter.sections().header.ttl), ("short", None));
        assert_eq!(letter.annotation("x-first-death-reason").and_then(|it| it.as_text()), Some("expired"));
        assert_eq!(client.consume("/queues/q", 1), ["long"]);
    });
}

#[test]
fn the_highest_priority_comes_first_also_after_a_restart() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!("x-max-priority": 9));
        let ranked = |priority: u8| {
            with_header(Header { priority: priority.into(), ..Header::default() }, &priority.to_string())
        };
        LibraryClient::connect(broker.address()).publish("/queues/q", [1, 9, 5, 2, 7].map(ranked));
        assert_eq!(broker.connect().await_message("q").text(), "9");
        broker.restart(Stop::Kill);
        assert_eq!(LibraryClient::connect(broker.address()).consume("/queues/q", 5), ["9", "7", "5", "2", "1"]);
    });
}

#[test]
fn a_delayed_exchange_keeps_a_message_for_its_x_delay() {
    on_each_broker(|broker| {
        let mut owner = broker.connect();
        let arguments = table!("x-delayed-type": "direct");
        owner.call(with_arguments(durable(declare_exchange("later", "x-delayed-message")), &arguments));
        owner.create("q", table!());
        owner.call(bind("q", "later", "key"));
        let mut client = LibraryClient::connect(broker.address());
        let start = Instant::now();
        client.publish("/exchanges/later/key", [annotated("x-delay", HOUR, "late"), annotated("x-delay", 200, "soon")]);
        assert_eq!(client.consume("/queues/q", 1), ["soon"]);
        assert!(start.elapsed().as_millis() >= 200);
        assert_eq!(owner.depth("q"), 0);
    });
}

#[test]
fn a_failed_message_waits_before_each_retry_until_the_delivery_limit() {
    on_each_broker(|broker| {
        let arguments = table!(
            "x-queue-type": "quorum",
            "x-delayed-retry-type": "failed",
            "x-delayed-retry-min": 100,
            "x-delivery-limit": 2,
        );
        broker.connect().create("dead", table!());
        broker.connect().create_with_dead_letter_queue("dead", "q", arguments);
        let mut client = LibraryClient::connect(broker.address());
        client.publish("/queues/q", [message("job")]);
        let mut receiver = client.receiver("/queues/q");
        let failed = Modified { delivery_failed: Some(true), undeliverable_here: None, message_annotations: None };
        let mut job = client.take(&mut receiver);
        for count in [1, 2] {
            let start = Instant::now();
            client.wait(receiver.modify(&job, failed.clone()));
            job = client.take(&mut receiver);
            assert!(start.elapsed().as_millis() >= 100, "retry {count} came after {:?}", start.elapsed());
            assert_eq!(delivery_count(&job), count);
        }
        client.wait(receiver.modify(&job, failed));
        let letter = RawClient::dead_letter(broker.address());
        assert_eq!(letter.annotation("x-first-death-reason").and_then(|it| it.as_text()), Some("delivery_limit"));
    });
}

#[test]
fn duplicates_are_known_by_their_annotation_or_else_their_message_id() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!("x-deduplication-window": HOUR));
        let with_id = |id: MessageId, body| Message {
            properties: Some(Properties { message_id: Some(id), ..Properties::default() }),
            ..message(body)
        };
        let messages = |body| {
            [
                with_id(MessageId::String("id".into()), body),
                with_id(MessageId::Ulong(7), body),
                with_id(MessageId::Uuid([7; 16].into()), body),
                annotated("x-deduplication-header", "key", body),
            ]
        };
        let mut client = LibraryClient::connect(broker.address());
        client.publish("/queues/q", messages("first"));
        client.publish("/queues/q", messages("dropped"));
        broker.restart(Stop::Kill);
        LibraryClient::connect(broker.address()).publish("/queues/q", messages("dropped after a restart"));
        assert_eq!(broker.connect().drain("q"), ["first"; 4]);
    });
}
