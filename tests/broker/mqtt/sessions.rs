//! What a session keeps, and for how long.

use serde_json::json;
use wire::mqtt::{Packet, Properties, Property, Reason, ReasonCode, SubscriptionOptions, Version};

use super::device::*;
use crate::harness::methods::delete;
use crate::harness::{Broker, Stop, eventually, with_each_stop};

fn queue_names(broker: &Broker) -> Vec<String> {
    let queues = broker.api().get("queues");
    queues.as_array().unwrap().iter().map(|queue| queue["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_session_keeps_its_subscriptions_and_its_messages_through_a_restart() {
    with_each_stop(&MQTT_PORT, |broker, stop| {
        let logins = Version::ALL.map(|version| lasting(&version.to_string()).speaking(version));
        let _connected = logins.each_ref().map(|login| login.subscribed(broker, "t/+", QOS_1));
        clean("p").at(broker).publish_all("t/a", QOS_1, &["one", "two"]);
        broker.restart(stop);

        clean("p").at(broker).publish_all("t/b", QOS_1, &["three", END]);
        for login in &logins {
            let mut device = login.at(broker);
            assert_eq!(device.connack().session_present, login.connect.version != Version::V31);
            assert_eq!(device.texts(), ["one", "two", "three"]);
        }
    });
}

#[test]
fn the_options_of_a_subscription_survive_a_kill_and_an_unsubscribe_does_too() {
    let mut broker = start_broker();
    let mut device = lasting("d").subscribed(&broker, "gone", QOS_1);
    let options = SubscriptionOptions { no_local: true, retain_as_published: true, ..QOS_1.into() };
    device.subscribe_with("kept", options, &[Property::SubscriptionIdentifier(7)]);
    device.client.unsubscribe(["gone"]).unwrap();
    broker.restart(Stop::Kill);

    let (mut device, mut other) = (lasting("d").at(&broker), clean("p").at(&broker));
    device.publish(message("kept", QOS_1, "its own"));
    assert_eq!(other.publish(message("gone", QOS_1, "unwanted")), ReasonCode::NoMatchingSubscribers);
    other.publish(message("kept", QOS_1, "wanted").retained());
    let got = device.take();
    assert_eq!((&*got.text, got.retain), ("wanted", true));
    assert_eq!(got.properties(), [Property::SubscriptionIdentifier(7)]);
}

#[test]
fn an_unacknowledged_message_comes_again_under_its_packet_identifier() {
    let broker = start_broker();
    let mut device = lasting("d").subscribed(&broker, "t", QOS_1);
    clean("p").at(&broker).publish_all("t", QOS_1, &["acknowledged", "open"]);
    device.take();
    let first = device.receive();
    device.vanish();
    assert_eq!(lasting("d").at(&broker).receive(), first.repeated());
}

#[test]
fn a_lasting_session_has_rabbitmqs_queues_and_keeps_qos_0_messages_too() {
    let broker = start_broker();
    let mut device = lasting("d").subscribed(&broker, "low", QOS_0);
    device.subscribe("high", QOS_1);
    device.disconnect();
    assert_eq!(queue_names(&broker), ["mqtt-subscription-dqos0", "mqtt-subscription-dqos1"]);
    clean("p").at(&broker).publish_all("low", QOS_0, &["waiting", END]);
    assert_eq!(lasting("d").at(&broker).texts(), ["waiting"]);

    assert!(!clean("d").at(&broker).connack().session_present);
    assert_eq!(queue_names(&broker), [""; 0]);
}

#[test]
fn a_session_that_ends_with_its_connection_leaves_nothing_after_a_kill() {
    let mut broker = start_broker();
    let _connected = clean("d").subscribed(&broker, "t", QOS_1);
    assert_eq!(broker.api().get("queues/%2F/mqtt-subscription-dqos1")["exclusive"], true);
    broker.restart(Stop::Kill);
    assert_eq!(queue_names(&broker), [""; 0]);
    assert!(!lasting("d").at(&broker).connack().session_present);
}

#[test]
fn a_session_expires_even_if_the_broker_was_killed_while_its_client_was_connected() {
    let mut broker = start_broker();
    let _connected = expiring("d", 1).subscribed(&broker, "t", QOS_1);
    broker.restart(Stop::Kill);
    eventually("the session's queue is gone", || queue_names(&broker).is_empty());
    assert!(!lasting("d").at(&broker).connack().session_present);
}

#[test]
fn a_disconnect_may_end_a_lasting_session_but_not_make_one_last() {
    let broker = start_broker();
    let leave = |mut device: Device, seconds| {
        let mut buffer = Vec::new();
        let properties = Properties::write(&mut buffer, [Property::SessionExpiryInterval(seconds)]);
        device.client.send(Packet::Disconnect(Reason { properties, ..Reason::default() }));
        device.closing_code()
    };
    assert_eq!(leave(lasting("d").subscribed(&broker, "t", QOS_1), 0), None);
    assert_eq!(leave(clean("e").subscribed(&broker, "t", QOS_1), 60), Some(ReasonCode::ProtocolError));
    eventually("both queues are gone", || queue_names(&broker).is_empty());
}

#[test]
fn overlapping_filters_yield_one_copy_from_each_queue() {
    let broker = start_broker();
    let mut device = clean("d").at(&broker);
    for (number, filter, qos) in [(1, "a/+", QOS_1), (2, "a/#", QOS_1), (3, "+/b", QOS_0)] {
        device.subscribe_with(filter, qos.into(), &[Property::SubscriptionIdentifier(number)]);
    }
    device.publish(message("a/b", QOS_1, "once"));
    let mut copies = [device.take(), device.take()];
    copies.sort_by_key(|copy| copy.qos);
    assert_eq!(copies[0].properties(), [Property::SubscriptionIdentifier(3)]);
    let identifiers = copies[1].properties();
    assert!(
        identifiers.len() == 2 && [1, 2].iter().all(|it| identifiers.contains(&Property::SubscriptionIdentifier(*it)))
    );
}

#[test]
fn deleting_its_queue_closes_a_connection_and_the_client_can_subscribe_again() {
    let broker = start_broker();
    let device = lasting("d").subscribed(&broker, "t", QOS_1);
    broker.connect().call(delete("mqtt-subscription-dqos1"));
    assert!(device.closing_code().is_some_and(ReasonCode::is_error));
    let mut device = lasting("d").at(&broker);
    assert!(!device.connack().session_present, "a client that is told that its session is there does not subscribe");
    device.subscribe("t", QOS_1);
    device.publish(message("t", QOS_1, "again"));
    assert_eq!(device.take().text, "again");
}

#[test]
fn a_policy_applies_to_a_session_and_only_a_client_of_5_0_is_told_of_a_refusal() {
    let broker = start_broker();
    let definition = json!({ "max-length": 1, "overflow": "reject-publish" });
    broker.api().put("policies/%2F/short", json!({ "pattern": "^mqtt-subscription-", "definition": definition }));
    lasting("d").subscribed(&broker, "t", QOS_1).disconnect();
    let mut publisher = clean("p").at(&broker);
    let codes = [QOS_1, QOS_1, QOS_2].map(|qos| publisher.publish(message("t", qos, "m")));
    assert_eq!(codes.map(ReasonCode::number), [0, 0x83, 0x83]);

    let mut older = clean("o").speaking(Version::V311).at(&broker);
    older.post(&message("t", QOS_1, "refused"));
    let accepted = older.post(&message("other", QOS_1, "accepted"));
    assert!(matches!(older.client.receive().unwrap().packet(), Packet::Ack(ack) if ack.packet_id == accepted));
}

#[test]
fn a_client_identifier_may_be_longer_than_a_queues_name() {
    let mut broker = start_broker();
    let logins = ["a", "b"].map(|end| lasting(&format!("{}{end}", "é".repeat(300))));
    logins[0].subscribed(&broker, "a", QOS_1).disconnect();
    logins[1].subscribed(&broker, "b", QOS_1).disconnect();
    broker.restart(Stop::Kill);
    for (login, topic) in logins.iter().zip(["a", "b"]) {
        clean("p").at(&broker).publish_all(topic, QOS_1, &[topic, END]);
        assert_eq!(login.at(&broker).texts(), [topic]);
    }
}
