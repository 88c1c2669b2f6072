//! What each `mqtt.*` setting changes.

use serde_json::json;
use wire::mqtt::{Property, ReasonCode, Version};
use wire::value::Value;

use super::device::*;
use crate::harness::methods::{bind, declare, declare_exchange};
use crate::harness::{Api, ConfiguredServer};

fn api(server: &ConfiguredServer) -> Api {
    Api::new(server.addresses("http")[0]).logged_in("guest", "guest")
}

fn add_vhost(server: &ConfiguredServer, name: &str) {
    api(server).put(&format!("vhosts/{name}"), json!({}));
    api(server).put(&format!("permissions/{name}/guest"), json!({ "configure": ".*", "write": ".*", "read": ".*" }));
}

fn has_session(server: &ConfiguredServer, vhost: &str, client_id: &str) -> bool {
    api(server).send("GET", &format!("queues/{vhost}/mqtt-subscription-{client_id}qos1"), "").status == 200
}

#[test]
fn the_vhost_comes_from_the_user_name_or_the_port_or_the_setting() {
    let server = start_server("mqtt.vhost = default");
    for name in ["default", "named", "mapped"] {
        add_vhost(&server, name);
    }
    lasting("a").subscribed(&server, "t", QOS_1);
    let by_port = json!({ "value": { server.addresses("mqtt")[0].port().to_string(): "mapped" } });
    api(&server).put("global-parameters/mqtt_port_to_vhost_mapping", by_port);
    lasting("b").subscribed(&server, "t", QOS_1);
    lasting("c").with_user("named:guest", "guest").subscribed(&server, "t", QOS_1);
    for (vhost, client_id) in [("default", "a"), ("mapped", "b"), ("named", "c")] {
        assert!(has_session(&server, vhost, client_id), "{vhost}");
    }
}

#[test]
fn anonymous_clients_can_be_kept_out_and_a_colon_can_be_part_of_a_name() {
    let server = start_server("mqtt.allow_anonymous = false\nmqtt.ignore_colons_in_username = true");
    for version in Version::ALL {
        assert_eq!(clean("d").speaking(version).try_at(&server).err(), Some(ReasonCode::BadUserNameOrPassword));
    }
    api(&server).add_user("aa:bb", "");
    assert!(clean("d").with_user("aa:bb", "aa:bb").try_at(&server).is_ok());
}

#[test]
fn messages_go_through_the_chosen_exchange_with_the_client_id_and_sparkplugs_names() {
    let server = start_server(
        "mqtt.exchange = devices\nmqtt.sparkplug = true
        mqtt.message_interceptors.incoming.set_client_id_annotation.enabled = true",
    );
    let mut amqp = server.connect();
    amqp.call(declare_exchange("devices", "topic"));
    amqp.call(declare("q"));
    amqp.call(bind("q", "devices", "spBv1___0.*"));
    let mut device = clean("d").subscribed(&server, "spBv1.0/+", QOS_1);
    device.publish(message("spBv1.0/a", QOS_1, ""));
    assert_eq!(device.take().topic, "spBv1.0/a");
    assert_eq!(amqp.await_message("q").header("x-opt-mqtt-client-id"), Some(Value::text("d")));
}

#[test]
fn a_client_is_told_the_limits_and_held_to_them() {
    let server = start_server(
        "mqtt.max_session_expiry_interval_seconds = 60\nmqtt.topic_alias_maximum = 2\nmqtt.prefetch = 1
        mqtt.max_packet_size_authenticated = 1000\nmqtt.max_packet_size_unauthenticated = 100",
    );
    let mut device = lasting("d").subscribed(&server, "t", QOS_1);
    for limit in
        [Property::SessionExpiryInterval(60), Property::TopicAliasMaximum(2), Property::MaximumPacketSize(1000)]
    {
        assert!(device.is_offered(limit), "{limit:?}");
    }
    clean("p").at(&server).publish_all("t", QOS_1, &["x".repeat(991), "waits".into()]);
    device.receive();
    assert!(device.has_nothing_more());
    for (too_much, code) in [
        (message("t", QOS_1, &"x".repeat(992)), ReasonCode::PacketTooLarge),
        (message("t", QOS_0, "").with(Property::TopicAlias(3)), ReasonCode::TopicAliasInvalid),
    ] {
        let mut publisher = clean("p").at(&server);
        publisher.post(&too_much);
        assert_eq!(publisher.closing_code(), Some(code));
    }
    assert!(server.dial_mqtt().after(&[0x10, 99]).ends());
}

#[test]
fn a_refused_client_can_stay_connected_and_retains_nothing() {
    let server = start_server("mqtt.disconnect_on_unauthorized = false");
    api(&server).add_user("sensor", "");
    let own_topics = json!({ "exchange": "amq.topic", "write": "^own\\.{client_id}$", "read": "^own\\." });
    api(&server).put("topic-permissions/%2F/sensor", own_topics);
    let mut device = clean("d").with_user("sensor", "sensor").subscribed(&server, "own/#", QOS_1);
    for filter in ["other", "$share/g/other", "#"] {
        assert_eq!(device.subscribe(filter, QOS_1), ReasonCode::NotAuthorized, "{filter}");
    }
    for forbidden in
        [message("own/e", QOS_1, "no"), message("own/e", QOS_2, "no"), message("own/e", QOS_1, "no").retained()]
    {
        assert_eq!(device.publish(forbidden), ReasonCode::NotAuthorized);
    }
    device.publish_all("own/d", QOS_1, &["yes", END]);
    assert_eq!(device.texts(), ["yes"]);
    assert_eq!(retained_for(&server, "#"), [""; 0]);
}

#[test]
fn retaining_can_be_turned_off_and_a_silent_client_has_little_time() {
    let server =
        start_server("mqtt.retained_message_store = rabbit_mqtt_retained_msg_store_noop\nmqtt.login_timeout = 1000");
    let mut older = clean("o").speaking(Version::V311).at(&server);
    older.publish(message("t", QOS_1, "only routed").retained());
    let mut device = clean("d").subscribed(&server, "t", QOS_1);
    older.publish_all("t", QOS_1, &[END]);
    assert!(device.texts().is_empty() && device.is_offered(Property::RetainAvailable(false)));
    device.post(&message("t", QOS_1, "refused").retained());
    assert_eq!(device.closing_code(), Some(ReasonCode::RetainNotSupported));
    assert!(server.dial_mqtt().ends());
}

#[test]
fn the_default_queue_type_does_not_apply_to_a_session() {
    let server = start_server("default_queue_type = quorum");
    let mut device = lasting("d").subscribed(&server, "t", QOS_1);
    device.publish(message("t", QOS_1, "arrives"));
    assert_eq!(device.take().text, "arrives");
    assert_eq!(api(&server).get("queues/%2F/mqtt-subscription-dqos1")["type"], "classic");
}
