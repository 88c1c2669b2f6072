//! MQTT sessions and retained messages in the backups of running brokers.

use super::*;
use crate::mqtt::device::*;

/// Returns the sensor, which is connected, and whose last message awaits its PUBREL.
fn populate(host: &impl MqttHost) -> Device {
    lasting("reader").subscribed(host, "heat", QOS_2).disconnect();
    let mut sensor = lasting("sensor").with_will(message("state", QOS_1, "gone").retained()).at(host);
    sensor.publish(message("heat", QOS_2, "first").retained());
    sensor.post(&message("heat", QOS_2, "second").numbered(9));
    sensor.await_ack(wire::mqtt::AckKind::PubRec, 9);
    sensor
}

fn assert_goes_on(host: &impl MqttHost, api: &Api) {
    eventually("the will is published", || api.get("mqtt/retained/%2F")["total"] == 2);
    assert_eq!(retained_for(host, "#"), ["heat=first", "state=gone"]);
    let mut sensor = lasting("sensor").at(host);
    sensor.publish(message("heat", QOS_2, "second").numbered(9).repeated());
    sensor.publish_all("heat", QOS_2, &["third", END]);
    assert_eq!(lasting("reader").at(host).texts(), ["first", "second", "third"]);
}

#[test]
fn sessions_go_on_after_a_restore_and_a_client_that_was_connected_counts_as_lost() {
    let (broker, scratch) = (start_broker(), Scratch::new());
    let (_sensor, _passing) = (populate(&broker), clean("passing").subscribed(&broker, "other", QOS_1));
    let report = scratch.back_up(&url_of(&broker)).unwrap();
    assert!(report.ends_with("messages: 2; MQTT sessions: 2; retained messages: 1\n"), "{report}");
    scratch.restore().unwrap();
    let restored = Broker::restore(&scratch.path("data"), 2, &MQTT_PORT);
    assert_goes_on(&restored, &restored.api());
}

#[test]
fn the_sessions_of_a_cluster_go_on_in_a_new_cluster() {
    let (old, scratch) = (start_cluster("mqtt.durable_queue_type = quorum"), Scratch::new());
    let _sensor = populate(&old[0]);
    scratch.back_up(&url_of_server(&old[1])).unwrap();
    drop(old);

    let mut new = nodes::planned::<3>();
    scratch.restore().unwrap();
    fs::rename(scratch.path("data"), new[0].path("springhare-data")).unwrap();
    new[1].configure("mqtt.listeners.tcp.default = 127.0.0.1:0");
    nodes::start_all(&mut new);
    assert_goes_on(&new[1], &api_of(&new[1]));
}

#[test]
fn retained_messages_that_fill_many_blocks_are_all_restored() {
    let (broker, scratch) = (start_broker(), Scratch::new());
    let (texts, mut sensor) = (numbered(3000, 1000), clean("sensor").at(&broker));
    for (number, text) in texts.iter().enumerate() {
        sensor.post(&message(&format!("t/{number:04}"), QOS_0, text).retained());
    }
    sensor.publish(message("last", QOS_1, "last").retained());
    scratch.back_up(&url_of(&broker)).unwrap();
    let restored = scratch.restored_broker();
    let listed = scratch.run(&["ctl", "-s", "--url", &url_of(&restored), "list_retained_messages", "payload"]).unwrap();
    assert_same(&Vec::from_iter(listed.lines().skip(1).map(String::from)), &texts);
}
