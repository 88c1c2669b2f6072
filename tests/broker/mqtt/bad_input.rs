//! Packets that break the protocol or a limit, and packets that come in pieces.

use std::io::Write;

use springhare::limits::{MQTT_SUBSCRIPTIONS, SHARED_SUBSCRIPTIONS, TOPIC_LEVELS};
use wire::client::mqtt::BlockingClient;
use wire::mqtt::{Connect, Packet, Properties, Publish, PublishHead, ReasonCode, Subscribe, Subscriptions, Version};

use super::device::*;

#[test]
fn a_bad_packet_closes_its_connection_with_the_reason_after_the_messages_before_it() {
    let broker = start_broker();
    let mut reader = clean("reader").subscribed(&broker, "t", QOS_0);
    for (bytes, code) in [
        (&b"\x30\x04\0\x01\xff\0"[..], ReasonCode::MalformedPacket),
        (b"\x30\xff\xff\xff\x7f", ReasonCode::PacketTooLarge),
        (b"\x30\x06\0\x01t\x02\x0b\x01", ReasonCode::ProtocolError),
        (b"\x82\x03\0\x01\0", ReasonCode::ProtocolError),
        (b"\xf0\0", ReasonCode::ProtocolError),
        (b"\x10\x0c\0\x04MQTT\x09\x02\0\0\0\0", ReasonCode::ProtocolError),
    ] {
        let mut device = clean("d").at(&broker);
        device.post(&message("t", QOS_0, "before"));
        device.client.output().extend_from_slice(bytes);
        device.post(&message("t", QOS_0, "after"));
        assert_eq!(device.closing_code(), Some(code), "{}", bytes.escape_ascii());
        assert_eq!(reader.take().text, "before");
    }
    let mut older = clean("o").speaking(Version::V311).at(&broker);
    older.client.output().extend_from_slice(b"\0\0");
    assert_eq!(older.closing_code(), None);
}

#[test]
fn packets_may_arrive_byte_by_byte() {
    let broker = start_broker();
    let (mut bytes, mut buffer) = (Vec::new(), Vec::new());
    Connect::new(Version::V5, "d").encode(&mut bytes);
    let subscriptions = Subscriptions::write(&mut buffer, [("t", QOS_0.into())]);
    Packet::Subscribe(Subscribe { packet_id: 1, properties: Properties::NONE, subscriptions })
        .encode(Version::V5, &mut bytes);
    let publish =
        Packet::Publish(Publish { head: PublishHead { topic: "t", ..PublishHead::default() }, payload: &[7; 130] });
    publish.encode(Version::V5, &mut bytes);
    let (mut stream, mut pacer) = (broker.dial_mqtt(), clean("pacer").at(&broker));
    for byte in bytes {
        stream.write_all(&[byte]).unwrap();
        // Meanwhile the broker most likely reads the byte by itself.
        pacer.ping();
    }
    BlockingClient::new(stream, Version::V5).await_packet(|packet| *packet == publish).unwrap();
}

#[test]
fn a_session_has_limits_on_its_subscriptions_and_on_the_levels_of_a_topic() {
    let broker = start_broker();
    let mut device = clean("d").at(&broker);
    let deepest = vec!["a"; TOPIC_LEVELS].join("/");
    assert_eq!(device.subscribe(&deepest, QOS_0), ReasonCode::Success);
    assert_eq!(device.subscribe(&format!("{deepest}/a"), QOS_0), ReasonCode::TopicFilterInvalid);
    for (prefix, room) in [("t", MQTT_SUBSCRIPTIONS - 1), ("$share/g/t", SHARED_SUBSCRIPTIONS)] {
        let filters = Vec::from_iter((0..=room).map(|number| format!("{prefix}/{number}")));
        let reply = device.client.subscribe(filters.iter().map(|it| (&**it, QOS_0.into())), Properties::NONE).unwrap();
        let Packet::SubAck(ack) = reply.packet() else { unreachable!() };
        assert_eq!(ack.reason_codes().position(ReasonCode::is_error), Some(room));
        assert_eq!(ack.codes[room], ReasonCode::QuotaExceeded.number());
    }
    device.post(&message(&format!("{deepest}/a"), QOS_0, ""));
    assert_eq!(device.closing_code(), Some(ReasonCode::TopicNameInvalid));
}
