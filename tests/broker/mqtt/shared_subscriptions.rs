//! `$share/GROUP/FILTER`.

use wire::mqtt::{Ack, AckKind, Packet, Property, ReasonCode};

use super::device::*;
use crate::harness::{Stop, eventually};

#[test]
fn a_lasting_member_is_granted_at_most_qos_1_and_gets_no_retained_message() {
    let broker = start_broker();
    let mut device = lasting("d").at(&broker);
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

#[test]
fn a_message_that_one_member_has_been_sent_at_qos_2_goes_to_no_other() {
    let broker = start_broker();
    let mut first = clean("first").subscribed(&broker, "$share/g/t", QOS_2);
    let mut publisher = clean("p").at(&broker);
    publisher.publish_all("t", QOS_2, &["completed"]);
    assert_eq!(first.take().qos, QOS_2);
    publisher.publish_all("t", QOS_2, &["recorded", "unanswered"]);
    publisher.publish_all("t", QOS_1, &["at least once"]);
    let [recorded, ..] = [(); 3].map(|()| first.receive());
    let mut second = clean("second").subscribed(&broker, "$share/g/t", QOS_2);
    first.client.send(Packet::Ack(Ack::new(AckKind::PubRec, recorded.packet_id, ReasonCode::Success)));
    first.disconnect();

    assert_eq!(second.take().text, "at least once");
    publisher.publish_all("t", QOS_2, &[END]);
    assert_eq!(second.texts(), [""; 0]);
}

#[test]
fn a_member_whose_window_is_full_holds_few_large_messages() {
    let broker = start_broker();
    let mut busy = clean("busy").subscribed(&broker, "small", QOS_1);
    busy.subscribe("$share/g/large", QOS_1);
    let mut publisher = clean("p").at(&broker);
    publisher.publish_all("small", QOS_1, &["unacknowledged"; 10]);
    let unacknowledged = [(); 10].map(|()| busy.receive());
    publisher.publish_all("large", QOS_1, &vec!["x".repeat(2 << 20); 6]);
    publisher.publish_all("large", QOS_1, &[END]);
    let mut other = clean("other").subscribed(&broker, "$share/g/large", QOS_1);
    assert_eq!(other.texts().len(), 5);
    other.disconnect();

    for message in unacknowledged {
        busy.send_ack(AckKind::PubAck, message.packet_id);
    }
    publisher.publish_all("large", QOS_1, &[END]);
    assert_eq!(busy.texts().len(), 1);
}
