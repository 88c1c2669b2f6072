//! `$share/GROUP/FILTER`.

use wire::mqtt::{Property, ReasonCode};

use super::device::*;
use crate::harness::{Stop, eventually};

#[test]
fn a_member_is_granted_at_most_qos_1_and_gets_no_retained_message() {
    let broker = start_broker();
    let mut device = clean("d").at(&broker);
    device.publish(message("t", QOS_1, "retained").retained());
    assert_eq!(device.subscribe("$share/g/t", QOS_2), ReasonCode::GrantedQos1);
    device.publish(message("t", QOS_2, "new"));
    let got = device.take();
    assert_eq!((&*got.text, got.qos), ("new", QOS_1));
}

#[test]
fn a_member_that_is_busy_or_has_gone_leaves_its_messages_to_the_others() {
    let broker = start_broker();
    let mut busy = lasting("busy").with(Property::ReceiveMaximum(1)).subscribed(&broker, "$share/g/t", QOS_1);
    let mut publisher = clean("p").at(&broker);
    publisher.publish_all("t", QOS_1, &["held"]);
    busy.receive();
    let mut other = clean("other").subscribed(&broker, "$share/g/t", QOS_1);
    publisher.publish_all("t", QOS_1, &["one", "two", END]);
    assert_eq!(other.texts(), ["one", "two"]);
    busy.vanish();
    assert_eq!(other.take().text, "held");
}

#[test]
fn a_group_keeps_its_messages_through_a_kill_while_a_member_has_a_session() {
    let mut broker = start_broker();
    lasting("d").subscribed(&broker, "$share/g/t/+", QOS_1).disconnect();
    let _connected = clean("e").subscribed(&broker, "$share/short-lived/t/+", QOS_1);
    clean("p").at(&broker).publish_all("t/a.b", QOS_1, &["waiting", END]);
    broker.restart(Stop::Kill);
    let mut device = lasting("d").at(&broker);
    assert_eq!(device.texts(), ["waiting"]);
    device.client.unsubscribe(["$share/g/t/+"]).unwrap();
    eventually("no group has a queue", || broker.api().get("queues").as_array().unwrap().is_empty());
}

#[test]
fn one_name_with_two_filters_is_two_groups() {
    let broker = start_broker();
    let members = ["$share/g/a/+", "$share/g/a/#"].map(|filter| clean("").subscribed(&broker, filter, QOS_0));
    clean("p").at(&broker).publish_all("a/b", QOS_0, &["for both"]);
    assert_eq!(members.map(|mut member| member.take().text), ["for both"; 2]);
}
