//! Policies and operator policies on living queues.

use serde_json::{Value, json};
use springhare::protocol::Method::*;
use springhare::protocol::{self, Properties, TableBuf};

use crate::harness::methods::*;
use crate::harness::{Api, on_each_broker, receives, with_each_stop};

fn set(api: &Api, path: &str, definition: Value) {
    api.put(path, json!({ "pattern": "^q", "definition": definition }));
}

#[test]
fn an_operator_policy_caps_both_policy_and_argument() {
    on_each_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.create("q", TableBuf::from_iter([("x-max-length", protocol::Value::I32(4))]));
        set(&api, "policies/%2F/p", json!({ "max-length": 3, "message-ttl": 60_000 }));
        set(&api, "operator-policies/%2F/o", json!({ "max-length": 2, "message-ttl": 90_000 }));
        client.put("q", persistent(), &["a", "b", "c", "d"]);
        assert_eq!(client.drain("q"), ["c", "d"]);
        let shown = api.get("queues/%2F/q?columns=policy,operator_policy,effective_policy_definition");
        let effective = json!({ "max-length": 2, "message-ttl": 60_000 });
        assert_eq!(shown, json!({ "policy": "p", "operator_policy": "o", "effective_policy_definition": effective }));
    });
}

#[test]
fn a_policy_has_reached_every_queue_when_it_is_answered() {
    on_each_broker(|broker| {
        let mut client = broker.connect();
        (0..1500).for_each(|number| client.send(nowait(declare(&format!("q{number}")))));
        client.depth("q1499");
        set(&broker.api(), "policies/%2F/p", json!({ "max-length": 0, "overflow": "reject-publish" }));
        assert!(!client.offer("q1499", Properties::default(), "refused"));
    });
}

#[test]
fn our_own_arguments_have_policy_keys_too() {
    with_each_stop(&[], |broker, stop| {
        let definition = json!({ "deduplication-window": 600_000, "delayed-retry-type": "all", "delayed-retry-min": 600_000, "delivery-limit": 5 });
        set(&broker.api(), "policies/%2F/p", definition);
        let with_id = Properties { message_id: Some(b"1"), ..persistent() };
        broker.connect().store("q", &["plain"]);
        broker.restart(stop);
        let mut client = broker.connect();
        client.put("q", with_id, &["first", "again"]);
        client.settle_next("q", nack);
        assert_eq!(client.drain("q"), ["first"]);
        assert_eq!(broker.api().get("queues/%2F/q")["messages_delayed"], 1);
    });
}

#[test]
fn a_policy_sets_the_ack_timeout() {
    on_each_broker(|broker| {
        set(&broker.api(), "policies/%2F/p", json!({ "consumer-timeout": 50 }));
        let mut client = broker.connect();
        client.store("q", &["slow"]);
        client.call(consume("q"));
        receives!(client, BasicDeliver { .. });
        assert!(client.closure().1.contains("50 ms"));
    });
}

#[test]
fn a_policy_with_a_key_for_quorum_queues_passes_classic_ones_by() {
    on_each_broker(|broker| {
        let api = broker.api();
        api.put("queues/%2F/q-classic", json!({ "durable": true }));
        api.put("queues/%2F/q-quorum", json!({ "durable": true, "arguments": { "x-queue-type": "quorum" } }));
        set(&api, "policies/%2F/p", json!({ "delivery-limit": 3 }));
        assert_eq!(
            api.get("queues?columns=policy,delivery_limit"),
            json!([{}, { "policy": "p", "delivery_limit": 3 }])
        );
    });
}

#[test]
fn mirroring_is_refused_with_a_pointer_to_quorum_queues() {
    on_each_broker(|broker| {
        let policy = json!({ "pattern": "", "definition": { "ha-mode": "all" } });
        let response = broker.api().send("PUT", "policies/%2F/ha", policy.to_string());
        assert!(response.status == 400 && response.text.contains("quorum queues"), "{response:?}");
    });
}
