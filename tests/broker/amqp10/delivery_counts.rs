//! What the outcomes do to a message's delivery count and annotations in a quorum queue.

use std::net::SocketAddr;

use fe2o3_amqp::types::messaging::Modified;
use fe2o3_amqp::types::primitives::Value;
use wire::amqp10::{self, DeliveryState, ValueBuf};

use super::library_client::{LibraryClient, annotation, delivery_count, message, text};
use super::raw_client::RawClient;
use crate::harness::{assert_same, nodes, numbered, on_each_broker, on_each_broker_with, table, with_each_stop};

fn modified(name: &str, value: &str) -> Modified {
    let annotations = [(name.into(), Value::from(value))].into_iter().collect();
    Modified { delivery_failed: None, undeliverable_here: None, message_annotations: Some(annotations) }
}

fn failed(name: &str, value: &str) -> Modified {
    Modified { delivery_failed: Some(true), ..modified(name, value) }
}

/// Publishes a job to `q` and gives it back in several ways. It ends ready, with two failures and two annotations.
#[track_caller]
fn fail_twice(address: SocketAddr) {
    let mut client = LibraryClient::connect(address);
    client.publish("/queues/q", [message("job")]);
    let mut receiver = client.receiver("/queues/q");
    let mut delivery = client.take(&mut receiver);
    assert!(delivery.message().header.as_ref().unwrap().first_acquirer);
    for (outcome, count, reason) in [
        (None, 0, None),
        (Some(failed("x-opt-reason", "first")), 1, Some("first")),
        (Some(modified("x-opt-worker", "ada")), 1, Some("first")),
        (None, 1, Some("first")),
        (Some(failed("x-opt-reason", "second")), 2, Some("second")),
    ] {
        match outcome {
            Some(modified) => client.wait(receiver.modify(&delivery, modified)),
            None => client.wait(receiver.release(&delivery)),
        }
        delivery = client.take(&mut receiver);
        assert_eq!(
            (delivery_count(&delivery), annotation(&delivery, "x-opt-reason")),
            (count, reason.map(Value::from))
        );
        assert!(!delivery.message().header.as_ref().unwrap().first_acquirer);
    }
    client.wait(receiver.release(&delivery));
    client.wait(receiver.close());
    // Once a later message is accepted, what the queue wrote before it is on the disk too.
    client.publish("/queues/q", [message("later")]);
    client.close();
}

#[track_caller]
fn assert_failed_twice(address: SocketAddr) {
    let mut client = LibraryClient::connect(address);
    let mut receiver = client.receiver("/queues/q");
    let job = client.take(&mut receiver);
    assert_eq!((text(&job).as_str(), delivery_count(&job)), ("job", 2));
    assert_eq!(annotation(&job, "x-opt-reason"), Some("second".into()));
    assert_eq!(annotation(&job, "x-opt-worker"), Some("ada".into()));
    assert_eq!(text(&client.take(&mut receiver)), "later");
}

#[test]
fn failures_and_annotations_survive_a_restart() {
    with_each_stop(&[], |broker, stop| {
        broker.connect().create("q", table!("x-queue-type": "quorum"));
        fail_twice(broker.address());
        broker.restart(stop);
        assert_failed_twice(broker.address());
    });
}

#[test]
fn failures_and_annotations_survive_the_leader() {
    let [mut a, b, c] = nodes::running();
    a.lead("q");
    a.await_replicas("q", "abc");
    fail_twice(b.addresses("amqp")[0]);
    a.kill();
    assert_failed_twice(c.addresses("amqp")[0]);
}

#[test]
fn a_lost_connection_and_a_closed_link_count_as_failures() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!("x-queue-type": "quorum"));
        let mut lost = LibraryClient::connect(broker.address());
        lost.publish("/queues/q", [message("job")]);
        let mut lost_receiver = lost.receiver("/queues/q");
        assert_eq!(delivery_count(&lost.take(&mut lost_receiver)), 0);
        drop(lost);

        let mut client = LibraryClient::connect(broker.address());
        for count in [1, 2] {
            let mut receiver = client.receiver("/queues/q");
            assert_eq!(delivery_count(&client.take(&mut receiver)), count);
            client.wait(receiver.close());
        }
    });
}

#[test]
fn an_undeliverable_message_takes_its_annotations_to_the_dead_letter_queue() {
    on_each_broker(|broker| {
        broker.connect().create("dead", table!());
        broker.connect().create_with_dead_letter_queue("dead", "q", table!("x-queue-type": "quorum"));
        let mut client = LibraryClient::connect(broker.address());
        client.publish("/queues/q", [message("job")]);
        let mut receiver = client.receiver("/queues/q");
        let job = client.take(&mut receiver);
        client.wait(receiver.modify(&job, Modified { undeliverable_here: Some(true), ..failed("x-opt-why", "bad") }));
        let letter = RawClient::dead_letter(broker.address());
        assert_eq!(letter.annotation("x-opt-why"), Some(amqp10::Value::String("bad")));
        assert_eq!(letter.sections().header.delivery_count, Some(1));
    });
}

#[test]
fn messages_whose_bodies_have_left_memory_are_modified_too() {
    let bodies = numbered(1200, 64 << 10);
    on_each_broker_with(&["--memory-limit", "64MiB"], |broker| {
        broker.connect().create("q", table!("x-queue-type": "quorum"));
        let mut publisher = LibraryClient::connect(broker.address());
        let mut consumer = RawClient::connect(broker.address());
        consumer.attach_receiver(0, "/queues/q", bodies.len() as u32);
        let mut ids = Vec::new();
        for batch in bodies.chunks(40) {
            publisher.publish("/queues/q", batch.iter().map(|body| message(body)));
            ids.extend(batch.iter().map(|_| consumer.delivery().delivery_id()));
        }
        for (id, body) in ids.into_iter().zip(&bodies) {
            let annotations = ValueBuf::fields([("x-opt-start", amqp10::Value::String(&body[..8]))]);
            let message_annotations = annotations.as_map();
            let modified = amqp10::Modified { delivery_failed: true, undeliverable_here: false, message_annotations };
            consumer.out.settle(id, DeliveryState::Modified(modified));
        }
        consumer.out.grant(0, bodies.len() as u32, bodies.len() as u32);
        let mut returned = Vec::from_iter(bodies.iter().map(|_| {
            let delivery = consumer.delivery();
            let body = delivery.text();
            assert_eq!(delivery.annotation("x-opt-start"), Some(amqp10::Value::String(&body[..8])));
            assert_eq!(delivery.sections().header.delivery_count, Some(1));
            body
        }));
        returned.sort();
        assert_same(&returned, &bodies);
    });
}
