//! Sessions, wills and retained messages across the nodes of a cluster.

use wire::mqtt::{AckKind, ReasonCode};

use super::device::*;
use super::exactly_once::Receiver;
use crate::harness::{ConfiguredServer, eventually, numbered};

/// Connects as a device does, again and again until the broker is ready for it.
#[track_caller]
fn reconnect(login: &Login, server: &ConfiguredServer) -> Device {
    let mut device = None;
    eventually("the client is let in", || {
        device = login.try_at(server).ok();
        device.is_some()
    });
    device.unwrap()
}

#[test]
fn a_client_finds_its_session_the_retained_messages_and_its_group_on_any_node() {
    let [a, b, c] = &start_cluster("");
    let mut first = lasting("d").subscribed(a, "t", QOS_1);
    let mut publisher = clean("p").at(c);
    publisher.publish_all("t", QOS_1, &["unacknowledged"]);
    first.receive();
    let mut second = lasting("d").at(b);
    assert_eq!(first.closing_code(), Some(ReasonCode::SessionTakenOver));
    assert!(second.connack().session_present);
    publisher.publish_all("t", QOS_1, &["later", END]);
    assert_eq!(second.texts(), ["unacknowledged", "later"]);

    let first = clean("e").subscribed(a, "old", QOS_0);
    let mut second = clean("e").subscribed(b, "new", QOS_0);
    assert_eq!(first.closing_code(), Some(ReasonCode::SessionTakenOver));
    publisher.publish_all("old", QOS_0, &["unwanted"]);
    publisher.publish_all("new", QOS_0, &["wanted", END]);
    assert_eq!(second.texts(), ["wanted"]);

    publisher.publish(message("state/a.b", QOS_1, "on").retained());
    for node in [a, b] {
        assert_eq!(retained_for(node, "state/#"), ["state/a.b=on"]);
    }

    let mut leaving = clean("m1").subscribed(a, "$share/g/jobs", QOS_1);
    publisher.publish_all("jobs", QOS_1, &["job"]);
    leaving.receive();
    let mut staying = clean("m2").subscribed(b, "$share/g/jobs", QOS_1);
    leaving.vanish();
    assert_eq!(staying.take().text, "job");
}

#[test]
fn after_the_loss_of_a_node_its_sessions_go_on_elsewhere_and_its_clients_wills_are_published() {
    let [mut a, b, c] = start_cluster("mqtt.durable_queue_type = quorum");
    let mut watcher = clean("watcher").subscribed(&b, "status/+", QOS_1);
    let _sensor = clean("sensor").with_will(message("status/sensor", QOS_1, "gone").retained()).at(&a);
    let mut subscriber = lasting("d").subscribed(&a, "t", QOS_2);
    assert_eq!(b.queue("mqtt-subscription-dqos1")["type"], "quorum");
    let (texts, mut publisher) = (numbered(21, 8), lasting("p").at(&a));
    publisher.publish(message("state", QOS_1, "on").retained());
    publisher.publish_all("t", QOS_2, &texts[..20]);
    let unreleased = message("t", QOS_2, &texts[20]).numbered(999);
    publisher.post(&unreleased);
    publisher.await_ack(AckKind::PubRec, 999);
    let mut receiver = Receiver::default();
    receiver.take_up_to(13, &mut subscriber);
    a.kill();

    let mut publisher = reconnect(&lasting("p"), &c);
    assert_eq!(publisher.publish(unreleased.repeated()), ReasonCode::Success);
    publisher.publish_all("t", QOS_2, &[END]);
    receiver.take_up_to(22, &mut reconnect(&lasting("d"), &b));
    assert_eq!(receiver.texts, [&texts[..], &[END.into()]].concat());
    assert_eq!(watcher.take().text, "gone");
    assert_eq!(retained_for(&c, "#"), ["state=on", "status/sensor=gone"]);
}
