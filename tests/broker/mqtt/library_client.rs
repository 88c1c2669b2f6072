//! rumqttc, a client that others have written, which answers the broker by itself.

use rumqttc::v5::mqttbytes::v5::{Packet, PublishProperties};
use rumqttc::{Client, Event, Incoming, LastWill, MqttOptions, QoS, v5};

use super::device::*;
use crate::harness::{TIMEOUT, numbered};

#[test]
fn a_client_of_3_1_1_gets_back_what_it_publishes_at_each_qos_and_leaves_a_will() {
    let broker = start_broker();
    let mut watcher = clean("watcher").subscribed(&broker, "status", QOS_1);
    let mut options = MqttOptions::new("d", "127.0.0.1", broker.address_for("mqtt").port());
    options.set_clean_session(false).set_credentials("guest", "guest");
    options.set_last_will(LastWill::new("status", "gone", QoS::AtLeastOnce, false));
    let (client, mut connection) = Client::new(options, 100);
    client.subscribe("t/+", QoS::ExactlyOnce).unwrap();
    let sent = Vec::from_iter(
        numbered(60, 8).into_iter().zip([QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce].repeat(20)),
    );
    for (text, qos) in &sent {
        client.publish("t/a.b", *qos, false, text.clone()).unwrap();
    }
    let mut received = Vec::new();
    while received.len() < sent.len() {
        if let Event::Incoming(Incoming::Publish(got)) = connection.recv_timeout(TIMEOUT).unwrap().unwrap() {
            received.push((String::from_utf8(got.payload.into()).unwrap(), got.qos));
        }
    }
    assert_eq!(received, sent);
    drop(connection);
    assert_eq!(watcher.take().text, "gone");
}

#[test]
fn a_client_of_5_0_gets_the_topics_and_properties_of_its_messages_back() {
    let broker = start_broker();
    let mut options = v5::MqttOptions::new("d", "127.0.0.1", broker.address_for("mqtt").port());
    options.set_topic_alias_max(Some(2));
    let (client, mut connection) = v5::Client::new(options, 100);
    let properties = PublishProperties {
        response_topic: Some("answers/d".into()),
        correlation_data: Some(vec![0, 255].into()),
        user_properties: vec![("k".into(), "2".into()), ("k".into(), "1".into())],
        ..PublishProperties::default()
    };
    let (topics, qos) = (["t/a", "t/b", "t/a", "t/c", "t/b", "t/c"], v5::mqttbytes::QoS::ExactlyOnce);
    client.subscribe("t/#", qos).unwrap();
    for topic in topics {
        client.publish_with_properties(topic, qos, false, "m", properties.clone()).unwrap();
    }
    // The event has the topic as it was on the wire, where an alias may stand for it.
    let (mut aliases, mut received) = (std::collections::HashMap::new(), Vec::new());
    while received.len() < topics.len() {
        if let v5::Event::Incoming(Packet::Publish(got)) = connection.recv_timeout(TIMEOUT).unwrap().unwrap() {
            let with = got.properties.unwrap();
            if !got.topic.is_empty() {
                aliases.insert(with.topic_alias, got.topic);
            }
            received.push(aliases[&with.topic_alias].clone());
            assert_eq!(PublishProperties { topic_alias: None, ..with }, properties);
        }
    }
    assert_eq!(received, topics);
}
