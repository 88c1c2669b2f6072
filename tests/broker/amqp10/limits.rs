//! What a client cannot make the broker keep, send or believe.

use std::io::Write;

use wire::amqp10::condition::*;
use wire::amqp10::*;

use super::frame_writer::{FrameWriter, data, encoded, receiver, section_of, sender};
use super::raw_client::{RawClient, Shutdown};
use crate::harness::{Stream, on_each_broker, table};

#[test]
fn a_long_link_name_ends_the_session() {
    on_each_broker(|broker| {
        let mut client = RawClient::connect(broker.address());
        client.attach(Attach { name: &"n".repeat(2048), ..sender(0, "/exchanges/amq.direct") });
        client.out.put(&Attach { name: &"n".repeat(2049), ..sender(1, "/exchanges/amq.direct") });
        assert_eq!(client.await_shutdown(), Shutdown::Session(RESOURCE_LIMIT_EXCEEDED.into()));
    });
}

#[test]
fn an_attach_whose_answer_would_not_fit_in_a_frame_closes_the_connection() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!());
        // The first fits in a frame, and only the answer does not.
        for name_bytes in [420, 600] {
            let mut out = FrameWriter::default();
            out.sasl("PLAIN", b"\0guest\0guest");
            out.bytes.extend(PROTOCOL_HEADER);
            out.put(&Open { container_id: "test", max_frame_size: Some(512), ..Open::default() });
            out.begin();
            out.put(&Attach { name: &"n".repeat(name_bytes), ..receiver(0, "/queues/q") });
            let mut stream = Stream::to(broker.address());
            stream.write_all(&out.bytes).unwrap();
            let mut client = RawClient::after_sasl(stream);
            assert_eq!(client.await_shutdown(), Shutdown::Connection(FRAME_SIZE_TOO_SMALL.into()));
        }
    });
}

#[test]
fn large_responses_that_get_no_credit_end_the_session() {
    on_each_broker(|broker| {
        let mut client = RawClient::connect(broker.address());
        client.attach_management();
        client.out.grant(1, 0, 0);
        let id = "i".repeat(120_000);
        let request = MessageProperties { message_id: Value::String(&id), ..MessageProperties::default() };
        for _ in 0..150 {
            client.out.send_settled(0, &encoded(&request));
        }
        assert_eq!(client.await_shutdown(), Shutdown::Session(RESOURCE_LIMIT_EXCEEDED.into()));
    });
}

#[test]
fn responses_that_have_been_sent_no_longer_count_against_the_limit() {
    on_each_broker(|broker| {
        let mut client = RawClient::connect(broker.address());
        client.attach_management();
        client.out.grant(1, 0, 150);
        let id = "i".repeat(120_000);
        let request = MessageProperties { message_id: Value::String(&id), ..MessageProperties::default() };
        for _ in 0..150 {
            client.out.send_settled(0, &encoded(&request));
            assert_eq!(client.delivery().sections().properties().unwrap().subject, Some("400"));
        }
    });
}

#[test]
fn an_application_property_does_not_become_a_delivery_count() {
    on_each_broker(|broker| {
        broker.connect().create("q", table!("x-queue-type": "quorum"));
        let mut client = RawClient::connect(broker.address());
        client.attach_sender(0, "/queues/q");
        let count = |map: &mut Compound<'_>| map.entry(Value::String("x-delivery-count"), Value::Long(9));
        let properties = ValueBuf::with(|out| put_map(out, count));
        client.publish(0, &[section_of(section::APPLICATION_PROPERTIES, properties.as_value()), data("job")].concat());
        client.attach_receiver(1, "/queues/q", 1);
        let delivery = client.delivery();
        assert_eq!(delivery.annotation("x-delivery-count"), None);
        assert_eq!(delivery.sections().application_properties().unwrap().get("x-delivery-count"), Some(Value::Long(9)));
    });
}
