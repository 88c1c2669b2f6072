//! Listing and deleting sessions.

use wire::mqtt::{Property, ReasonCode};

use super::*;

#[test]
fn sessions_are_listed_with_their_subscriptions_and_their_ends() {
    let server = start_server("");
    let api = api_of(&server);
    let will = message("state", QOS_0, "secret").with(Property::WillDelayInterval(30));
    let mut away = expiring("away", 60).with_will(will).subscribed(&server, "a/+", QOS_2);
    away.subscribe("$share/workers/jobs/#", QOS_1);
    away.vanish();
    let _here = clean("here").subscribed(&server, "b", QOS_0);
    eventually("the client is away", || api.get("mqtt/sessions/%2F/away")["connected"] == false);

    let listed = api.get("mqtt/sessions");
    let since = listed[0]["disconnected_at"].as_u64().unwrap();
    assert_eq!(column(&listed, "expires_at"), [&json!(since + 60_000), &Value::Null]);
    let will = json!({ "topic": "state", "retain": false, "delay_interval": 30, "due_at": since + 30_000 });
    assert_eq!(listed[0]["will"], will);
    let page = api.get("mqtt/sessions/%2F?page=1&page_size=1&name=her&columns=client_id,connected");
    assert_eq!(page["items"], json!([{ "client_id": "here", "connected": true }]));
    assert_eq!(server.ctl("-s list_mqtt_sessions client_id connected").unwrap(), "away\tfalse\nhere\ttrue\n");
    let subscriptions = server.ctl("-s list_mqtt_subscriptions").unwrap();
    assert_eq!(subscriptions, "away\t$share/workers/jobs/#\t1\naway\ta/+\t2\nhere\tb\t0\n");
    assert_eq!(metric(&api, "/metrics", "springhare_mqtt_sessions"), 2);
}

#[test]
fn a_session_is_deleted_from_any_node_with_its_connection_and_its_queues() {
    let [a, b, _c] = start_cluster("");
    let api = api_of(&b);
    let mut watcher = clean("watcher").subscribed(&b, "state", QOS_1);
    let mut device = lasting("device").with_will(message("state", QOS_1, "gone")).subscribed(&a, "t", QOS_1);
    device.subscribe("$share/g/t", QOS_1);
    assert_eq!(api.get("mqtt/sessions/%2F/device")["node"], "a");

    b.ctl("delete_mqtt_session device").unwrap();
    assert_eq!(device.closing_code(), Some(ReasonCode::AdministrativeAction));
    assert_eq!(watcher.take().text, "gone");
    assert_eq!(column(&api.get("queues"), "name"), ["mqtt-subscription-watcherqos1"]);
    assert_eq!(api.send("DELETE", "mqtt/sessions/%2F/device", "").status, 404);
    assert!(!lasting("device").at(&a).connack().session_present);
}

#[test]
fn deleting_a_session_takes_the_right_to_delete_its_queues() {
    let broker = start_broker();
    let (api, long) = (broker.api(), "x".repeat(300));
    for client_id in ["ours", "theirs", &long] {
        lasting(client_id).subscribed(&broker, "t", QOS_1).disconnect();
    }
    let ann = api.add_user("ann", "management");
    api.grant("ann", "^mqtt-subscription-ours", ".*", ".*");
    assert_eq!(ann.send("DELETE", "mqtt/sessions/%2F/theirs", "").status, 401);
    ann.delete("mqtt/sessions/%2F/ours");
    api.delete(&format!("mqtt/sessions/%2F/{long}"));
    assert_eq!(column(&ann.get("mqtt/sessions"), "client_id"), ["theirs"]);

    api.delete("permissions/%2F/ann");
    assert_eq!(ann.get("mqtt/sessions"), json!([]));
    api.put("users/ann", json!({ "password": "ann", "tags": "monitoring" }));
    assert_eq!(ann.send("DELETE", "mqtt/sessions/%2F/theirs", "").status, 401);
}

#[test]
fn a_queue_shows_the_expiry_of_its_session_and_an_export_with_it_changes_nothing() {
    let server = start_server("mqtt.max_session_expiry_interval_seconds = infinity");
    let api = api_of(&server);
    for (seconds, shown) in [(60, json!(60_000)), (u32::MAX, Value::Null), (u32::MAX - 1, json!(315_360_000_000_u64))] {
        let mut device = expiring("c", seconds).subscribed(&server, "t", QOS_1);
        device.publish(message("kept", QOS_1, "m").retained());
        assert_eq!(api.get("queues/%2F/mqtt-subscription-cqos1")["arguments"]["x-expires"], shown);
        let export = api.get("definitions");
        assert_eq!(export["queues"][0]["arguments"]["x-expires"], shown);
        assert_eq!(api.send("POST", "definitions", export.to_string()).status, 204);
        assert_eq!(api.get("definitions"), export);
    }

    let other = start_broker();
    other.api().call("POST", "definitions", api.get("definitions"));
    clean("p").at(&other).publish_all("t", QOS_1, &["moved"]);
    assert_eq!(lasting("c").at(&other).take().text, "moved");
}
