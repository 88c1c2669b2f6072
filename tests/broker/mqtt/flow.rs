//! Clients that read slowly or not at all, and clients that do not wait for answers.

use wire::mqtt::{
    AckKind, Connect, Packet, Properties, Property, Publish, PublishHead, Subscribe, Subscriptions, Version,
};

use super::device::*;
use crate::harness::{assert_same, numbered};

/// Publishes 32 MiB at QoS 0, which is more than the sockets hold.
fn flood(host: &impl MqttHost) -> Vec<String> {
    let (texts, mut publisher) = (numbered(2000, 16 << 10), clean("p").at(host));
    for text in &texts {
        publisher.post(&message("t", QOS_0, text));
    }
    publisher.ping();
    texts
}

#[test]
fn qos_0_messages_are_dropped_for_a_client_that_does_not_read_and_has_no_lasting_session() {
    let server = start_server("");
    let mut stalled = clean("stalled").subscribed(&server, "t", QOS_0);
    let mut away = lasting("away").subscribed(&server, "t", QOS_0);
    let texts = flood(&server);
    server.await_log("dropping QoS 0 messages");
    assert_same(&Vec::from_iter(texts.iter().map(|_| away.take().text)), &texts);

    // The answer comes after all that was not dropped, so there is room again.
    stalled.ping();
    clean("p").at(&server).publish_all("t", QOS_0, &[END]);
    let got = stalled.texts();
    assert!(got.is_sorted() && (200..texts.len()).contains(&got.len()), "{} have arrived", got.len());
}

#[test]
fn nothing_is_dropped_without_a_soft_limit() {
    let server = start_server("mqtt.mailbox_soft_limit = 0");
    let mut stalled = clean("stalled").subscribed(&server, "t", QOS_0);
    let texts = flood(&server);
    assert_same(&Vec::from_iter(texts.iter().map(|_| stalled.take().text)), &texts);
}

#[test]
fn a_message_that_is_too_large_for_a_subscriber_is_skipped_and_holds_up_no_other() {
    let broker = start_broker();
    for qos in [QOS_0, QOS_1, QOS_2] {
        let limits = clean("d").with(Property::MaximumPacketSize(100)).with(Property::ReceiveMaximum(1));
        let mut device = limits.subscribed(&broker, "t", qos);
        clean("p").at(&broker).publish_all("t", qos, &["x".repeat(100), "small".into(), END.into()]);
        assert_eq!(device.texts(), ["small"]);
    }
}

#[test]
fn a_sensor_may_connect_publish_and_hang_up_without_reading_anything() {
    let broker = start_broker();
    let mut reader = clean("reader").subscribed(&broker, "t", QOS_1);
    for (retain, says_goodbye) in [(false, true), (false, false), (true, true), (true, false)] {
        let mut bytes = Vec::new();
        Connect::new(Version::V311, "sensor").encode(&mut bytes);
        let head = PublishHead { topic: "t", retain, ..PublishHead::default() };
        Publish { head, payload: b"21" }.encode(Version::V311, &mut bytes);
        if says_goodbye {
            Packet::Disconnect(Default::default()).encode(Version::V311, &mut bytes);
        }
        drop(broker.dial_mqtt().after(&bytes));
        assert_eq!(reader.take().text, "21");
    }
}

#[test]
fn messages_of_every_kind_keep_their_order_and_so_do_their_acknowledgements() {
    let broker = start_broker();
    let mut reader = lasting("reader").subscribed(&broker, "t", QOS_1);
    let (texts, mut publisher, mut expected) = (numbered(90, 8), lasting("p").at(&broker), Vec::new());
    for (number, text) in texts.iter().enumerate() {
        let mut next = message("t", [QOS_1, QOS_0, QOS_2][number % 3], text);
        next.retain = number % 7 == 0;
        let packet_id = publisher.post(&next);
        expected.extend((next.qos == QOS_1).then_some(packet_id));
    }
    for packet_id in expected {
        let reply = publisher.client.await_packet(|it| matches!(it, Packet::Ack(ack) if ack.kind == AckKind::PubAck));
        assert!(matches!(reply.unwrap().packet(), Packet::Ack(ack) if ack.packet_id == packet_id));
    }
    publisher.publish_all("t", QOS_1, &[END]);
    assert_eq!(reader.texts(), texts);
}

#[test]
fn an_answer_that_is_too_large_for_a_client_is_left_out() {
    let broker = start_broker();
    let mut device = clean("d").with(Property::MaximumPacketSize(20)).at(&broker);
    let mut buffer = Vec::new();
    let subscriptions = Subscriptions::write(&mut buffer, [("t", QOS_0.into()); 20]);
    device.client.send(Packet::Subscribe(Subscribe { packet_id: 1, properties: Properties::NONE, subscriptions }));
    assert!(device.has_nothing_more());
}
