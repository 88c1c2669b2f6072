//! A bare message and its footer reach a consumer byte for byte, wherever they have been.

use std::net::SocketAddr;

use wire::amqp10::{DeliveryState, Rejected, Value};

use super::frame_writer::{data, durable};
use super::raw_client::{RawClient, ReceivedFrame};
use crate::harness::methods::{declare, persistent};
use crate::harness::{nodes, numbered, on_each_broker, on_each_broker_with, table, with_each_stop};

/// Bare messages with encodings that are longer than they need be, and with types that AMQP 0-9-1 lacks. Decoding and
/// encoding would change each of them.
pub fn bare_messages() -> [Vec<u8>; 3] {
    // A message-id of 7 as an eight-byte ulong and two nulls, in a list with four-byte sizes.
    let properties = b"\x00\x53\x73\xd0\0\0\0\x0f\0\0\0\x03\x80\0\0\0\0\0\0\0\x07\x40\x40";
    // `z` is a char and `a` is a decimal.
    let application_properties = b"\x00\x53\x74\xc1\x11\x04\xa1\x01z\x73\0\0\0\x41\xa1\x01a\x74\x01\x02\x03\x04";
    let footer = b"\x00\x53\x78\xc1\x0a\x02\xa3\x05x-sum\x52\x09";
    let value = b"\x00\xa3\x11amqp:amqp-value:*\xb1\0\0\0\x02hi";
    let sequence = b"\x00\x53\x76\xc0\x03\x02\x41\x42";
    [
        [&properties[..], application_properties, &data("one"), &data([7; 3000]), footer].concat(),
        value.into(),
        [&application_properties[..], sequence, sequence, footer].concat(),
    ]
}

fn publish(address: SocketAddr, queue: &str, with_header: fn(&[u8]) -> Vec<u8>) {
    let mut client = RawClient::connect(address);
    client.attach_sender(0, &format!("/queues/{queue}"));
    for bare in bare_messages() {
        client.publish(0, &with_header(&bare));
    }
}

/// Receives the messages and compares them. They stay unsettled.
#[track_caller]
fn assert_unchanged(address: SocketAddr, queue: &str) -> (RawClient, [ReceivedFrame; 3]) {
    let mut client = RawClient::connect(address);
    client.attach_receiver(0, &format!("/queues/{queue}"), 3);
    let deliveries = [(); 3].map(|()| client.delivery());
    for (delivery, bare) in deliveries.iter().zip(bare_messages()) {
        assert_eq!(delivery.sections().bare_and_footer, bare, "in {queue}");
    }
    (client, deliveries)
}

#[test]
fn it_is_unchanged_after_a_restart() {
    with_each_stop(&[], |broker, stop| {
        for kind in ["classic", "quorum"] {
            broker.connect().create(kind, table!("x-queue-type": kind));
            publish(broker.address(), kind, durable);
        }
        broker.restart(stop);
        for kind in ["classic", "quorum"] {
            let (_, deliveries) = assert_unchanged(broker.address(), kind);
            assert!(deliveries.iter().all(|delivery| delivery.sections().header.durable));
        }
    });
}

#[test]
fn it_is_unchanged_after_paging() {
    let half_of_backlog = numbered(600, 64 << 10);
    on_each_broker_with(&["--memory-limit", "64MiB"], |broker| {
        let mut client = broker.connect();
        client.call(crate::harness::methods::durable(declare("q")));
        let mut fill = || half_of_backlog.chunks(60).for_each(|batch| client.put("q", persistent(), batch));
        fill();
        publish(broker.address(), "q", durable);
        publish(broker.address(), "q", <[u8]>::to_vec);
        fill();
        for _ in &half_of_backlog {
            client.get("q").unwrap();
        }
        let (_holder, _) = assert_unchanged(broker.address(), "q");
        let (_, transient) = assert_unchanged(broker.address(), "q");
        assert!(transient.iter().all(|delivery| !delivery.sections().header.durable));
    });
}

#[test]
fn it_is_unchanged_after_dead_lettering() {
    on_each_broker(|broker| {
        for kind in ["classic", "quorum"] {
            let dead = format!("dead-{kind}");
            let mut client = broker.connect();
            client.create(&dead, table!());
            client.create_with_dead_letter_queue(&dead, kind, table!("x-queue-type": kind));
            publish(broker.address(), kind, durable);
            let (mut consumer, deliveries) = assert_unchanged(broker.address(), kind);
            for delivery in deliveries {
                consumer.out.settle(delivery.delivery_id(), DeliveryState::Rejected(Rejected::default()));
            }
            consumer.flush();
            for letter in assert_unchanged(broker.address(), &dead).1 {
                assert_eq!(letter.annotation("x-first-death-queue").and_then(Value::as_text), Some(kind));
                assert_eq!(letter.annotation("x-last-death-reason").and_then(Value::as_text), Some("rejected"));
            }
        }
    });
}

#[test]
fn it_is_unchanged_on_other_nodes_and_after_the_leader_dies() {
    let [mut a, b, c] = nodes::running();
    a.lead("quorum");
    a.connect().create("classic", table!());
    a.await_replicas("quorum", "abc");
    for queue in ["classic", "quorum"] {
        publish(b.addresses("amqp")[0], queue, durable);
    }
    assert_unchanged(c.addresses("amqp")[0], "classic");
    a.kill();
    assert_unchanged(c.addresses("amqp")[0], "quorum");
}
