//! When a will is published, and when it is not.

use wire::mqtt::{Packet, Property, ReasonCode};

use super::device::*;
use crate::harness::{Stop, with_each_stop};

fn will(text: &str, delay_seconds: u32) -> Message {
    message("wills", QOS_1, text).with(Property::WillDelayInterval(delay_seconds))
}

#[test]
fn a_will_is_published_after_every_end_but_a_normal_disconnect() {
    let broker = start_broker();
    let mut watcher = clean("watcher").subscribed(&broker, "wills", QOS_1);
    let connect = |name| clean(name).with_will(will(name, 0)).at(&broker);
    connect("normal").disconnect();

    connect("vanished").vanish();
    assert_eq!(watcher.take().text, "vanished");
    for (name, last_packet) in
        [("asked", Packet::Disconnect(ReasonCode::DisconnectWithWill.into())), ("bad", Packet::PingResp)]
    {
        let mut device = connect(name);
        device.client.send(last_packet);
        device.closing_code();
        assert_eq!(watcher.take().text, name);
    }
    let _both = [connect("taken over"), clean("taken over").at(&broker)];
    assert_eq!(watcher.take().text, "taken over");
}

#[test]
fn a_delayed_will_is_dropped_if_its_client_returns_and_published_if_its_session_ends() {
    let broker = start_broker();
    let mut watcher = clean("watcher").subscribed(&broker, "wills", QOS_1);
    let _taken_over = lasting("a").with_will(will("returned", 1)).at(&broker);
    let _returned = lasting("a").at(&broker);
    lasting("b").with_will(will("started afresh", 3600)).at(&broker).vanish();
    let _afresh = clean("b").at(&broker);
    assert_eq!(watcher.take().text, "started afresh");

    expiring("c", 1).with_will(will("expired", 3600)).at(&broker).vanish();
    lasting("d").with_will(will(END, 2)).at(&broker).vanish();
    assert_eq!(watcher.texts(), ["expired"]);
}

#[test]
fn the_will_of_a_lasting_session_is_published_once_through_a_restart() {
    with_each_stop(&MQTT_PORT, |broker, stop| {
        lasting("watcher").subscribed(broker, "wills", QOS_1).disconnect();
        lasting("before").with_will(will("published before", 0)).at(broker).vanish();
        let _connected = lasting("connected").with_will(will("connected", 1)).at(broker);
        lasting("away").with_will(will("away", 1)).at(broker).vanish();
        broker.restart(stop);

        let mut watcher = lasting("watcher").at(broker);
        let mut texts = [(); 3].map(|()| watcher.take().text);
        texts.sort();
        assert_eq!(texts, ["away", "connected", "published before"]);
        watcher.publish_all("wills", QOS_1, &[END]);
        assert_eq!(watcher.texts(), [""; 0]);
    });
}

#[test]
fn a_retained_will_keeps_its_properties_and_survives_a_kill() {
    let mut broker = start_broker();
    let properties = [Property::ContentType("text/plain"), Property::User("b", "1"), Property::User("a", "2")];
    let last_words = properties.into_iter().fold(message("status/a.b", QOS_2, "gone").retained(), Message::with);
    clean("d").with_will(last_words).at(&broker).vanish();
    assert_eq!(retained_for(&broker, "status/+"), ["status/a.b=gone"]);
    broker.restart(Stop::Kill);
    let got = clean("late").subscribed(&broker, "status/#", QOS_2).take();
    assert_eq!((got.qos, got.properties()), (QOS_2, properties.into()));
}

#[test]
fn a_will_with_a_wildcard_keeps_its_client_out() {
    let refusal = clean("d").with_will(message("a/+", QOS_0, "")).try_at(&start_broker()).err();
    assert_eq!(refusal, Some(ReasonCode::TopicNameInvalid));
}
