//! What the tools that were written for RabbitMQ's API count on.

use serde_json::{Value, json};

use crate::harness::methods::{consume, declare};
use crate::harness::{Stop, on_each_broker};

#[test]
fn a_protected_vhost_is_deleted_only_once_that_is_lifted() {
    on_each_broker(|broker| {
        broker.api().put("vhosts/shop", json!({}));
        broker.api().call("POST", "vhosts/shop/deletion/protection", Value::Null);
        broker.restart(Stop::Kill);
        let api = broker.api();
        assert_eq!(api.send("DELETE", "vhosts/shop", "").status, 412);
        api.delete("vhosts/shop/deletion/protection");
        api.delete("vhosts/shop");
    });
}

#[test]
fn a_probe_needs_no_rights_for_the_aliveness_test() {
    on_each_broker(|broker| {
        let probe = broker.api().add_user("probe", "management");
        broker.api().grant("probe", "", "", "");
        assert_eq!(probe.get("aliveness-test/%2F")["status"], "ok");
        broker.api().put("vhosts/other", json!({}));
        assert_eq!(probe.send("GET", "aliveness-test/other", "").status, 401);
    });
}

#[test]
fn the_consumers_of_others_are_listed_only_for_monitoring() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        client.call(declare("orders"));
        client.call(consume("orders"));
        for (tag, count) in [("management", 0), ("monitoring", 1)] {
            assert_eq!(broker.api().add_user(tag, tag).get("consumers").as_array().unwrap().len(), count);
        }
    });
}

#[test]
fn the_overview_counts_each_declare_of_a_queue() {
    on_each_broker(|broker| {
        for client in broker.four_clients().iter_mut() {
            _ = client.call(declare("orders"));
        }
        let churn = &broker.api().get("overview")["churn_rates"];
        assert_eq!([&churn["queue_declared"], &churn["queue_created"]], [4, 1]);
    });
}

#[test]
fn a_single_parameter_is_found_or_not() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("vhost-limits/%2F/max-queues", json!({ "value": 5 }));
        assert_eq!(api.get("parameters/vhost-limits/%2F/limits")["value"], json!({ "max-queues": 5 }));
        assert_eq!(["GET", "DELETE"].map(|method| api.send(method, "parameters/shovel/%2F/dig", "").status), [404; 2]);
    });
}

#[test]
fn a_made_up_history_replays_nothing_into_a_delayed_exchange() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put(
            "exchanges/%2F/later",
            json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "direct" } }),
        );
        api.put("queues/%2F/dead", json!({}));
        let death = json!({ "queue": "\nlater", "exchange": "later", "routing-keys": ["key"] });
        let message = json!({ "routing_key": "dead", "payload": "", "payload_encoding": "string",
            "properties": { "headers": { "x-death": [death], "x-delay": 60_000 } } });
        api.call("POST", "exchanges/%2F/amq.default/publish", message);
        let expected = json!({ "moved": 0, "left": 1, "reason": "queue '\nlater' does not exist" });
        assert_eq!(api.call("POST", "queues/%2F/dead/replay", json!({})), expected);
    });
}
