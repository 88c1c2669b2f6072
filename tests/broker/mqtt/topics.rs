//! Topics between MQTT clients, where they are never altered, and between MQTT and AMQP.

use wire::mqtt::{Property, ReasonCode, topic};

use super::device::*;
use crate::harness::Stop;
use crate::harness::methods::{bind, declare};

const TOPICS: [&str; 17] = [
    "a", "a/b", "a.b", "a.b/c", "a/b.c", "a/*", "*", "*/b", "a/", "/a", "/", "a//b", ".", "$SYS/a", "a/$b", "é/ü", " ",
];

#[test]
fn a_subscriber_gets_exactly_the_topics_that_its_filter_matches_and_gets_them_unchanged() {
    let broker = start_broker();
    let wildcards = ["#", "+", "+/+", "a/#", "a/+", "+/b", "a.b/#", "*/#", "/#", "+/", "a/+/b", "$SYS/#", "+/a"];
    for qos in [QOS_0, QOS_1] {
        let filters = || TOPICS.into_iter().chain(wildcards);
        let mut subscribers = Vec::from_iter(filters().map(|filter| clean("").subscribed(&broker, filter, qos)));
        for subscriber in &mut subscribers {
            subscriber.subscribe("$end", qos);
        }
        let mut publisher = clean("p").at(&broker);
        for name in TOPICS.into_iter().chain(["$end"]) {
            publisher.publish(message(name, qos, ""));
        }
        for (filter, subscriber) in filters().zip(&mut subscribers) {
            let got =
                Vec::from_iter(std::iter::repeat_with(|| subscriber.take().topic).take_while(|name| name != "$end"));
            assert_eq!(got, Vec::from_iter(TOPICS.into_iter().filter(|name| topic::matches(filter, name))), "{filter}");
        }
    }
}

#[test]
fn a_message_that_only_resembles_a_filter_has_no_matching_subscriber() {
    let broker = start_broker();
    let mut device = clean("d").subscribed(&broker, "a/b", QOS_1);
    device.subscribe("*", QOS_1);
    for name in ["a.b", "x"] {
        assert_eq!(device.publish(message(name, QOS_1, "")), ReasonCode::NoMatchingSubscribers, "{name}");
    }
}

#[test]
fn topics_and_filters_may_be_longer_than_a_routing_key() {
    let mut broker = start_broker();
    let stem = "é".repeat(500);
    let [one, other, deep] = ["one", "other", "x/one"].map(|end| format!("{stem}/{end}"));
    lasting("exact").subscribed(&broker, &one, QOS_1).disconnect();
    lasting("wild").subscribed(&broker, &format!("{stem}/+"), QOS_1).disconnect();
    let mut publisher = clean("p").at(&broker);
    for (name, text) in [(&other, "other"), (&deep, "deep"), (&one, "one")] {
        publisher.publish(message(name, QOS_1, text).retained());
    }
    broker.restart(Stop::Kill);
    clean("p").at(&broker).publish_all(&one, QOS_1, &[END]);
    assert_eq!(lasting("wild").at(&broker).texts(), ["other", "one"]);
    assert_eq!(lasting("exact").at(&broker).take().topic, one);
    assert_eq!(retained_for(&broker, "+/x/+"), [format!("{deep}=deep")]);
}

#[test]
fn amqp_sees_dots_for_slashes_and_reaches_a_filter_with_either() {
    let broker = start_broker();
    let mut amqp = broker.connect();
    amqp.call(declare("q"));
    amqp.call(bind("q", "amq.topic", "room.*.heat"));
    clean("p").at(&broker).publish_all("room/1/heat", QOS_1, &["21"]);
    assert_eq!(amqp.drain("q"), ["21"]);

    let subscribers = ["room/+/light", "room.1.light"].map(|filter| clean("").subscribed(&broker, filter, QOS_0));
    amqp.publish("amq.topic", "room.1.light", "on");
    amqp.flush();
    assert_eq!(subscribers.map(|mut subscriber| subscriber.take().text), ["on"; 2]);
}

#[test]
fn an_invalid_filter_is_refused_alone_and_a_wildcard_in_a_topic_closes_the_connection() {
    let broker = start_broker();
    let mut device = clean("d").at(&broker);
    for filter in ["", "a/#/b", "a+", "$share/g", "$share//a"] {
        assert_eq!(device.subscribe(filter, QOS_0), ReasonCode::TopicFilterInvalid, "{filter}");
    }
    device.post(&message("a/+", QOS_0, ""));
    assert_eq!(device.closing_code(), Some(ReasonCode::TopicNameInvalid));
}

#[test]
fn an_alias_can_be_given_to_another_topic_and_never_reaches_a_subscriber_that_allows_none() {
    let broker = start_broker();
    let mut subscriber = clean("s").subscribed(&broker, "#", QOS_1);
    let mut publisher = clean("p").at(&broker);
    for (given, meant) in [("a.b", "a.b"), ("", "a.b"), ("c", "c"), ("", "c")] {
        publisher.publish(message(given, QOS_1, "").with(Property::TopicAlias(1)).with(Property::User("k", "v")));
        let got = subscriber.take();
        assert_eq!((&*got.topic, got.properties()), (meant, vec![Property::User("k", "v")]));
    }
}
