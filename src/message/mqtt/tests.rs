use wire::amqp091;
use wire::mqtt::{Properties, Property, Qos};
use wire::value::{TableBuf, Value};

use super::*;
use crate::message::Message;

fn topic_of(message: &Message) -> String {
    Envelope::of(message).unwrap_or_default().topic_of(message)
}

fn delivered_properties(message: &Message, now: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_properties(&mut bytes, message, &Envelope::of(message).unwrap_or_default(), "amq.topic", now);
    bytes
}

#[test]
fn a_topic_is_never_altered() {
    for topic in ["a/b", "a.b/c", "$SYS/x", "*", "/", &"é/".repeat(150)] {
        let message = PublishedMessage::plain(topic, b"m").to_message(b"amq.topic", 0).unwrap();
        assert_eq!(topic_of(&message), topic);
        assert!(routing_key_of(topic).as_bytes().starts_with(message.address().1));
    }
}

#[test]
fn a_new_routing_key_replaces_the_topic() {
    let message = PublishedMessage::plain("v1.2/x", b"m").to_message(b"amq.topic", 0).unwrap();
    assert_eq!(topic_of(&message.rewritten((b"dead", b"lost.found"), &message.properties())), "lost/found");
}

#[test]
fn properties_reach_mqtt_unchanged_and_amqp_without_the_envelope() {
    let forwarded = [Property::User("z", "1"), Property::User("CC", "x"), Property::User("z", "2")];
    let mut buffer = Vec::new();
    let given = forwarded.into_iter().chain([Property::MessageExpiryInterval(60), Property::TopicAlias(1)]);
    let published = PublishedMessage {
        qos: Qos::AtLeastOnce,
        properties: Properties::write(&mut buffer, given),
        ..PublishedMessage::plain("t", b"m")
    };
    let message = with_expiry_from(published.to_message(b"amq.topic", 0).unwrap(), 5000);

    let delivered = delivered_properties(&message, 15_000);
    assert!(Properties::new(&delivered).iter().eq([Property::MessageExpiryInterval(50)].into_iter().chain(forwarded)));
    let for_amqp = message.properties_for_consumer().unwrap();
    let headers = amqp091::Properties::decode(&for_amqp).unwrap().headers.unwrap();
    assert_eq!(Vec::from_iter(headers.iter()), [(&b"z"[..], Value::text("1"))]);
}

#[test]
fn only_a_message_from_mqtt_has_an_envelope() {
    let envelope = Envelope { retain: true, topic: Some("a.b"), ..Envelope::default() }.encode();
    let headers = TableBuf::default().with(ENVELOPE_HEADER, Value::Bytes(&envelope)).with("bad", Value::text("\0"));
    let properties = amqp091::Properties { headers: Some(headers.as_table()), ..Default::default() };
    let message = Message::new(b"amq.topic", b"a.b", &properties.to_bytes(), b"m").unwrap();
    assert_eq!((Envelope::of(&message), topic_of(&message)), (None, "a/b".into()));
    assert!(delivered_properties(&message, 0).is_empty());
}
