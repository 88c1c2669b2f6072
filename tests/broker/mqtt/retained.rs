//! Retained messages.

use serde_json::json;
use wire::mqtt::{AckKind, Property};

use super::device::*;
use crate::harness::{Stop, eventually, with_each_stop};

#[test]
fn what_was_acknowledged_is_retained_replaced_or_removed_after_a_restart() {
    with_each_stop(&MQTT_PORT, |broker, stop| {
        let mut publisher = clean("p").at(broker);
        for (topic, qos, text) in [("a/1", QOS_0, "old"), ("a/2", QOS_1, "kept"), ("b", QOS_1, "removed")] {
            publisher.publish(message(topic, qos, text).retained());
        }
        publisher.publish(message("a/1", QOS_2, "new").retained());
        publisher.publish(message("a/2", QOS_1, "not retained"));
        publisher.publish(message("b", QOS_1, "").retained());
        broker.restart(stop);
        assert_eq!(retained_for(broker, "#"), ["a/1=new", "a/2=kept"]);
    });
}

#[test]
fn a_filter_finds_exactly_the_topics_that_it_matches() {
    let broker = start_broker();
    let topics = ["$SYS/a", "/", "/a", "a", "a.b", "a/", "a/*", "a//c", "a/b", "a/b/c", "ab", "b/b"];
    let mut publisher = clean("p").at(&broker);
    for topic in topics {
        publisher.publish(message(topic, QOS_1, "v").retained());
    }
    for filter in ["#", "+", "+/+", "a/#", "a/+", "a/+/c", "+/b/#", "/#", "a.b", "a/*", "$SYS/#", "+/a", "c/#"] {
        let matching = topics.iter().filter(|topic| wire::mqtt::topic::matches(filter, topic));
        let mut expected = Vec::from_iter(matching.map(|topic| format!("{topic}=v")));
        expected.sort();
        assert_eq!(retained_for(&broker, filter), expected, "{filter}");
    }
}

#[test]
fn many_retained_messages_keep_to_a_small_receive_maximum() {
    let broker = start_broker();
    let mut publisher = clean("p").at(&broker);
    let ids =
        Vec::from_iter((0..600).map(|number| publisher.post(&message(&format!("t/{number}"), QOS_1, "v").retained())));
    publisher.await_ack(AckKind::PubAck, ids[599]);

    let mut reader = clean("r").with(Property::ReceiveMaximum(2)).subscribed(&broker, "t/#", QOS_1);
    let mut topics = std::collections::BTreeSet::new();
    for _ in 0..300 {
        let pair = [reader.receive(), reader.receive()];
        assert!(reader.has_nothing_more());
        for got in pair {
            reader.send_ack(AckKind::PubAck, got.packet_id);
            topics.insert(got.topic);
        }
    }
    assert_eq!(topics.len(), 600);
}

#[test]
fn a_retained_message_ages_and_expires_through_a_restart() {
    let mut broker = start_broker();
    let mut publisher = clean("p").at(&broker);
    publisher.publish(message("t/long", QOS_1, "v").retained().with(Property::MessageExpiryInterval(1000)));
    publisher.publish(message("t/short", QOS_1, "v").retained().with(Property::MessageExpiryInterval(2)));
    broker.restart(Stop::Kill);
    eventually("one message has expired", || retained_for(&broker, "t/+") == ["t/long=v"]);
    let got = clean("r").subscribed(&broker, "t/long", QOS_0).take();
    assert!(matches!(got.properties()[..], [Property::MessageExpiryInterval(900..1000)]), "{got:?}");
}

#[test]
fn each_vhost_has_its_own_retained_messages_which_go_with_it() {
    let broker = start_broker();
    let add_vhost = || {
        broker.api().put("vhosts/v", json!({}));
        broker.api().put("permissions/v/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" }));
        clean("d").with_user("v:guest", "guest").at(&broker)
    };
    add_vhost().publish(message("t", QOS_1, "in v").retained());
    assert_eq!(retained_for(&broker, "#"), [""; 0]);
    broker.api().delete("vhosts/v");
    let mut device = add_vhost();
    device.subscribe("t", QOS_1);
    device.publish_all("t", QOS_1, &[END]);
    assert_eq!(device.texts(), [""; 0]);
}
