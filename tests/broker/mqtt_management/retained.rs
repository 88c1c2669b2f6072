//! Showing and deleting retained messages.

use wire::mqtt::Property;

use super::*;
use crate::harness::Stop;

fn retain(host: &impl MqttHost, topics: &[&str]) {
    let mut sensor = clean("").at(host);
    for topic in topics {
        sensor.publish(message(topic, QOS_1, "21").retained());
    }
}

#[test]
fn retained_messages_are_found_by_a_filter_a_page_at_a_time() {
    let broker = start_broker();
    let api = broker.api();
    retain(&broker, &["a/1/heat", "a/1/heat/old", "a/2/heat", "a/2/wind", "a/3/heat", "$own/heat"]);
    let first = api.get("mqtt/retained/%2F?filter=a/%2B/heat&count=2");
    assert_eq!(column(&first["messages"], "topic"), ["a/1/heat", "a/2/heat"]);
    assert_eq!((&first["total"], &first["next_after"]), (&json!(6), &json!("a/2/heat")));
    let second = api.get("mqtt/retained/%2F?filter=a/%2B/heat&count=2&after=a/2/heat");
    assert_eq!(column(&second["messages"], "topic"), ["a/3/heat"]);
    assert_eq!(second["next_after"], Value::Null);
    assert_eq!(column(&api.get("mqtt/retained/%2F?filter=$own/%23")["messages"], "topic"), ["$own/heat"]);
    for invalid in ["?filter=a%23", "?count=1001", "?topic=a", "/a%2F%2B"] {
        assert_eq!(api.send("GET", &format!("mqtt/retained/%2F{invalid}"), "").status, 400, "{invalid}");
    }
    assert_eq!(metric(&api, "/metrics/per-object", "springhare_mqtt_retained_messages{vhost=\"/\"}"), 6);
    assert!(metric(&api, "/metrics", "springhare_mqtt_retained_bytes") > 0);
}

#[test]
fn a_retained_message_is_shown_as_a_subscriber_would_get_it() {
    let server = start_server("mqtt.sparkplug = true");
    let sent = message("spBv1.0/a.b", QOS_2, "21 °C").retained().with(Property::ContentType("text/plain"));
    clean("").at(&server).publish(sent.with(Property::User("k", "1")).with(Property::User("k", "2")));
    let shown = json!({
        "topic": "spBv1.0/a.b", "qos": 2, "expires_at": null,
        "properties": { "content_type": "text/plain", "user_properties": [["k", "1"], ["k", "2"]] },
        "payload": "21", "payload_bytes": 6, "payload_encoding": "string",
    });
    assert_eq!(api_of(&server).get("mqtt/retained/%2F/spBv1.0%2Fa.b?truncate=2"), shown);
    assert_eq!(server.ctl("-s list_retained_messages --filter spBv1.0/+").unwrap(), "spBv1.0/a.b\t2\t6\n");
    assert_eq!(server.ctl("-q delete_retained_messages spBv1.0/#").unwrap(), "Retained messages deleted: 1\n");
}

#[test]
fn a_deletion_removes_what_it_names_and_outlives_a_kill() {
    let mut broker = start_broker();
    let (api, long) = (broker.api(), "x".repeat(300));
    retain(&broker, &["a/1", "a/2", "a.1", "b/1", "c", &long]);
    for without_filter in ["", "?filter=", "/"] {
        assert_eq!(api.send("DELETE", &format!("mqtt/retained/%2F{without_filter}"), "").status, 400);
    }
    assert_eq!(api.delete("mqtt/retained/%2F?filter=a/%23"), json!({ "deleted": 2 }));
    api.delete("mqtt/retained/%2F/b%2F1");
    api.delete(&format!("mqtt/retained/%2F/{long}"));
    assert_eq!(api.send("DELETE", "mqtt/retained/%2F/b%2F1", "").status, 404);
    broker.restart(Stop::Kill);
    assert_eq!(retained_for(&broker, "#"), ["a.1=21", "c=21"]);
}

#[test]
fn a_user_reads_only_what_a_subscription_would_give_and_deletes_only_what_a_publish_could_replace() {
    let broker = start_broker();
    let api = broker.api();
    retain(&broker, &["open/ann", "open/bob", "secret/1"]);
    let ann = api.add_user("ann", "monitoring");
    let status = |method, path: &str| ann.send(method, &format!("mqtt/retained/%2F{path}"), "").status;
    let topics = json!({ "exchange": "amq.topic", "read": "^open\\.", "write": "^open\\.{username}$" });
    api.put("topic-permissions/%2F/ann", topics);
    assert_eq!([status("GET", "?filter=open/%23"), status("GET", "/open%2Fbob")], [200; 2]);
    for path in ["", "?filter=%2B/1", "/secret%2F1", "/secret%2Fnone"] {
        assert_eq!(status("GET", path), 401, "{path}");
    }
    for path in ["/open%2Fbob", "?filter=open/%23", "?filter=secret/none"] {
        assert_eq!(status("DELETE", path), 401, "{path}");
    }

    api.grant("ann", ".*", "^$", "^$");
    assert_eq!([status("GET", "/open%2Fann"), status("DELETE", "/open%2Fann")], [401; 2]);
    api.grant("ann", "^$", ".*", ".*");
    assert_eq!(status("DELETE", "/open%2Fann"), 204);
    api.delete("permissions/%2F/ann");
    assert_eq!(status("GET", "/open%2Fbob"), 401);
    assert_eq!(retained_for(&broker, "#"), ["open/bob=21", "secret/1=21"]);
}
