//! What a user needs for a session that exists already, and for a will.

use wire::mqtt::{Packet, ReasonCode};

use super::device::*;

#[test]
fn removing_a_subscription_takes_the_right_to_write_to_its_queue() {
    let broker = start_broker();
    broker.api().add_user("sensor", "");
    let mut device = lasting("d").with_user("sensor", "sensor").subscribed(&broker, "t", QOS_1);
    device.subscribe("$share/g/s", QOS_1);
    broker.api().grant("sensor", ".*", "qos0$", ".*");

    let reply = device.client.unsubscribe(["t", "$share/g/s", "none"]).unwrap();
    let Packet::UnsubAck(ack) = reply.packet() else { unreachable!() };
    assert_eq!(ack.codes, [0x87, 0x87, 0x11]);
    for topic in ["t", "s"] {
        clean("p").at(&broker).publish_all(topic, QOS_1, &[topic]);
        assert_eq!(device.take().text, topic);
    }
    assert_eq!(device.subscribe("t", QOS_0), ReasonCode::NotAuthorized);
}

#[test]
fn a_user_without_rights_to_a_shared_queue_cannot_take_or_end_the_session_of_a_member() {
    let broker = start_broker();
    broker.api().add_user("stranger", "");
    broker.api().grant("stranger", "", "", "");
    lasting("d").subscribed(&broker, "$share/g/t", QOS_1).disconnect();
    clean("p").at(&broker).publish_all("t", QOS_1, &["waiting", END]);
    for login in [clean("d"), expiring("d", 0)] {
        assert_eq!(login.with_user("stranger", "stranger").try_at(&broker).err(), Some(ReasonCode::NotAuthorized));
    }
    assert_eq!(lasting("d").at(&broker).texts(), ["waiting"]);
}

#[test]
fn a_will_is_dropped_if_its_user_has_lost_the_permission_or_has_been_deleted() {
    let broker = start_broker();
    let mut watcher = clean("watcher").subscribed(&broker, "wills", QOS_1);
    let connect = |user: &'static str| {
        broker.api().add_user(user, "");
        clean(user).with_user(user, user).with_will(message("wills", QOS_1, user).retained()).at(&broker)
    };
    let (restricted, deleted) = (connect("restricted"), connect("deleted"));
    broker.api().grant("restricted", ".*", "", ".*");
    restricted.vanish();
    broker.api().delete("users/deleted");
    assert_eq!(deleted.closing_code(), Some(ReasonCode::AdministrativeAction));

    assert_eq!(retained_for(&broker, "wills"), [""; 0]);
    connect("allowed").vanish();
    assert_eq!(watcher.take().text, "allowed");
}
