//! The connections of MQTT and STOMP.

use super::*;
use crate::harness::topic_client::{TOPIC_PORTS, TOPIC_SCHEMES};

#[test]
fn each_connection_is_listed_with_its_protocol_and_only_stomp_has_a_channel() {
    let server = ConfiguredServer::running(TOPIC_PORTS);
    let mut clients = TOPIC_SCHEMES.map(|scheme| server.dial(scheme).log_in_by(scheme, scheme, None).unwrap());
    assert!(clients.iter_mut().all(|client| client.subscribe("heat")));
    let api = api_of(&server);
    let listed = api.get("connections?sort=protocol");
    assert_eq!(column(&listed, "protocol"), ["MQTT 5-0", "STOMP 1.0", "Web MQTT 5-0", "Web STOMP 1.0"]);
    assert_eq!(column(&listed, "channels"), [0, 1, 0, 1]);
    let totals = &api.get("overview")["object_totals"];
    assert_eq!([&totals["connections"], &totals["channels"], &totals["consumers"]], [4, 2, 4]);
    assert_eq!(column(&api.get("consumers?sort=consumer_tag"), "consumer_tag"), ["T_heat", "T_heat", "mqtt", "mqtt"]);
    assert_eq!(metric(&api, "/metrics", "rabbitmq_global_consumers{protocol=\"mqtt50\"}"), 2);

    assert_eq!(server.ctl("-s list_mqtt_connections client_id clean_sess subscriptions").unwrap(), "mqtt\ttrue\t1\n");
    assert_eq!(server.ctl("-s list_web_mqtt_connections client_id").unwrap(), "mqtt+ws\n");
    let stomp = server.ctl("-s list_stomp_connections version auth_login session_id").unwrap();
    assert_eq!(stomp.lines().filter(|line| line.starts_with("1.0\tguest\tsession-")).count(), 2, "{stomp}");
}

#[test]
fn a_connection_shows_its_session_its_subscriptions_and_what_was_dropped_for_it() {
    let broker = start_broker();
    let api = broker.api();
    let _stalled = clean("stalled").subscribed(&broker, "v1.2/+", QOS_0);
    let mut sensor = expiring("sensor", 60).at(&broker);
    for _ in 0..2000 {
        sensor.post(&message("v1.2/heat", QOS_0, &"x".repeat(16 << 10)));
    }
    sensor.publish(message("v1.2/heat", QOS_1, END));
    let listed = api.get("connections?sort=client_id");
    assert_eq!(column(&listed, "session_expiry_interval"), [60, 0]);

    let path = format!("connections/{}", listed[1]["name"].as_str().unwrap().replace(' ', "%20").replace('>', "%3E"));
    assert_eq!(column(&api.get(&path)["subscription_details"], "filter"), ["v1.2/+"]);
    let series = "rabbitmq_global_messages_dead_lettered_maxlen_total\
        {queue_type=\"rabbit_mqtt_qos0_queue\",dead_letter_strategy=\"disabled\"}";
    let dropped = api.get(&path)["messages_dropped"].as_u64().unwrap();
    api.delete(&path);
    assert!(dropped > 0 && metric(&api, "/metrics", series) >= dropped, "{dropped}");
}
